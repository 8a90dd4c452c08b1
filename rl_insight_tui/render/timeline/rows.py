"""The rows of the timeline. Each kind draws itself, so a new kind of track is one subclass of `Row`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from rich.text import Text

from rl_insight_tui.analysis.events.search import Matches, matching
from rl_insight_tui.analysis.events.tracks import Level, Tracks
from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.text import plural
from rl_insight_tui.render import palette
from rl_insight_tui.render.clipping import clip
from rl_insight_tui.render.timeline.arrangement import Arrangement, Group, Pick, grouped
from rl_insight_tui.render.timeline.cells import HEIGHTS, Cells
from rl_insight_tui.render.timeline.flame import FOLD, Piece, flame_line, pieces
from rl_insight_tui.render.timeline.lanes import Bars, LanePainter, Line
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.report.names import short_name
from rl_insight_tui.store.run import Run


@dataclass(frozen=True, eq=False)
class Canvas:
    """All that rows are drawn from."""

    painter: LanePainter
    view: Viewport
    query: str = ""
    matches: Matches | None = None
    sums: Mapping[Group, Cells] = field(default_factory=dict)
    picks: Mapping[tuple[int, ...], Pick] = field(default_factory=dict)
    _bars: dict[tuple[int, int | None], Bars] = field(default_factory=dict)
    pieces: dict[Level, list[Piece]] = field(default_factory=dict)

    def prepare(self, rows: Sequence["Row"], height: int) -> None:
        """Works out the lanes and the tracks of these rows in one go, which is several times quicker."""
        if levels := [row.level for row in rows if isinstance(row, TrackRow)]:
            found = pieces([(level.starts, level.ends) for level in levels], self.view.edges_ns)
            self.pieces.update(zip(levels, found, strict=True))
        wanted = [(row.lane(self), row.phase) for row in rows if isinstance(row, LaneRow | BandRow)]
        if parts := [(self.painter.run.drawn_lanes[lane], phase) for lane, phase in wanted]:
            self._bars.update(
                zip(wanted, self.painter.each(parts, self.view, max(1, height - 1)), strict=True)
            )

    def bars(self, row: "LaneRow | BandRow") -> Bars:
        """Returns a prepared row's bars, with the cells marked in which a match begins."""
        lines, share = self._bars[lane := row.lane(self), row.phase]
        return Bars([*lines[:-1], _with_matches(lines[-1], self, lane)], share)


class Drawing(NamedTuple):
    lines: list[Line]  # each exactly as wide as the view
    label: str  # beside the last line
    share: str = ""
    label_style: Style = palette.PLAIN
    is_lane: bool = False  # the end of such a label tells it from its peers


@dataclass(frozen=True, eq=False)
class Row:
    lanes: tuple[int, ...]  # that it stands for
    key: str  # with a lane, it finds the row again

    def draw(self, canvas: Canvas, height: int, selected: int | None) -> Drawing:
        """Draws the row. Only a `LaneRow` is ever higher than one line."""
        raise NotImplementedError

    def is_worth_a_line(self, start_ns: int, end_ns: int) -> bool:
        return True

    def at_cursor(self, view: Viewport) -> str:
        """Returns the status line of a row that shows neither a lane nor events."""
        return ""

    def legend(self) -> Text | None:
        """Returns a legend that takes the place of the lanes' own, if the row has one."""
        return None

    def lane(self, canvas: Canvas) -> int:
        """Returns the lane that the cursor takes on this row."""
        return canvas.view.lane if canvas.view.lane in self.lanes else self.lanes[0]


def restyle(line: Line, first: int, last: int, style: Style) -> Line:
    before, inside, after = [*Segment.divide(line, [first, last, 10**6]), [], [], []][:3]
    return [*before, *Segment.apply_style(inside, post_style=style), *after]


def with_cursor(line: Line, column: int, is_current: bool) -> Line:
    """Marks one cell as `restyle` would, but several times quicker, since every line needs it."""
    for at, (text, own, _) in enumerate(line):
        if column < (cells := cell_len(text)):
            on_bar = text[column : column + 1] in HEIGHTS[4:]
            style = (
                (palette.CURSOR_ON_BAR if on_bar else palette.CURSOR) if is_current else palette.CURSOR_COLUMN
            )
            if cells == len(text):
                cell = Segment(text[column], own + style if own else style)
                cut = [Segment(text[:column], own), cell, Segment(text[column + 1 :], own)]
            else:
                cut = restyle([line[at]], column, column + 1, style)
            return [*line[:at], *cut, *line[at + 1 :]]
        column -= cells
    return line


def _with_matches(line: Line, canvas: Canvas, lane: int) -> Line:
    if not canvas.matches:
        return line
    edges_ns = canvas.view.edges_ns
    hit = np.diff(canvas.matches.starts_on(lane).searchsorted(edges_ns)) > 0
    cuts = np.flatnonzero(np.diff(hit, prepend=False, append=False)).tolist()
    parts = Segment.divide(line, [*cuts, len(edges_ns)])
    return [
        segment
        for index, part in enumerate(parts)
        for segment in (Segment.apply_style(part, post_style=palette.MATCH_CELL) if index % 2 else part)
    ]


@dataclass(frozen=True, eq=False)
class LaneRow(Row):
    phase: int | None = None

    def draw(self, canvas: Canvas, height: int, selected: int | None) -> Drawing:
        lane, (lines, share) = canvas.painter.run.drawn_lanes[self.lanes[0]], canvas.bars(self)
        names = [canvas.painter.phase_names(lane, canvas.view)] if height > 1 else []
        return Drawing([*names, *lines], lane.label, share if lane.has_states else "", is_lane=True)


@dataclass(frozen=True, eq=False)
class GroupRow(Row):
    group: Group
    collapsed: bool

    def draw(self, canvas: Canvas, height: int, selected: int | None) -> Drawing:
        name, count = self.group.name, plural(len(self.lanes), "lane")
        label = name if self.group.phase is None else short_name(name)
        cells = canvas.sums.get(self.group)
        if not self.collapsed or cells is None:
            title = f"{count} " if label == name else f"{name} · {count} "
            line = [
                Segment(
                    clip(title + "─" * (canvas.view.columns - len(title)), canvas.view.columns), palette.DIM
                )
            ]
            return Drawing([line], f"{'▸' if self.collapsed else '▾'} {label}", "", palette.STRONG)
        label = f"▸ {label} ×{len(self.lanes)}"
        lines, share = canvas.painter.paint(cells)[0]
        return Drawing(lines, label, share, palette.STRONG)


@dataclass(frozen=True, eq=False)
class BandRow(Row):
    """A row that stands for many lanes in dense mode, and shows the most unusual one."""

    phase = None

    def lane(self, canvas: Canvas) -> int:
        return canvas.picks.get(self.lanes, Pick(self.lanes[0], False)).lane

    def draw(self, canvas: Canvas, height: int, selected: int | None) -> Drawing:
        pick = canvas.picks.get(self.lanes)
        if pick is None:
            return Drawing([[Segment(" " * canvas.view.columns)]], "…")
        lane = canvas.painter.run.drawn_lanes[pick.lane]
        lines, share = canvas.bars(self)
        label = lane.label + (f" +{len(self.lanes) - 1}" if len(self.lanes) > 1 else "")
        style = palette.ALERT if pick.stands_out else palette.PLAIN
        return Drawing(lines, f"{'!' if pick.stands_out else ' '}{label}", share, style, is_lane=True)


@dataclass(frozen=True, eq=False)
class NoteRow(Row):
    text: str

    def draw(self, canvas: Canvas, height: int, selected: int | None) -> Drawing:
        return Drawing([[Segment(clip(self.text, canvas.view.columns), palette.DIM)]], "")


@dataclass(frozen=True, eq=False)
class TrackRow(Row):
    tracks: Tracks
    level: Level
    _matches: dict[str, Ints] = field(default_factory=dict)

    def draw(self, canvas: Canvas, height: int, selected: int | None) -> Drawing:
        level = self.level
        line = flame_line(self.tracks, level, canvas.pieces[level], selected, self._matching(canvas.query))
        if window_ns := self.tracks.window_ns:
            first, last = canvas.view.nearest_edges(np.array(window_ns)).tolist()
            read = [*Segment.divide(line, [first, last]), [], []][1]
            line = [_unread(first), *read, _unread(canvas.view.columns - last)]
        return Drawing([line], f" {level.track}", "", palette.DIM)

    def is_worth_a_line(self, start_ns: int, end_ns: int) -> bool:
        return self.level.touches(start_ns, end_ns) or not self.level.first

    def legend(self) -> Text:
        kinds = [Text(f" {name} ", style) for name, style in palette.EVENT_STYLES.items()]
        return Text.assemble(*kinds, " ", (f"{FOLD}×9{FOLD}", palette.FOLDED), " 9 too small to see")

    def _matching(self, query: str) -> Ints | None:
        if query and query not in self._matches:
            level = self.level
            names = self.tracks.name_numbers[level.first : level.first + len(level.starts)]
            self._matches.clear()
            self._matches[query] = level.first + np.flatnonzero(
                matching(self.tracks.names, query).to_numpy()[names]
            )
        return self._matches.get(query)


def _unread(cells: int) -> Segment:
    text = " read when the cursor comes here "
    return Segment((text if len(text) <= cells else "").center(cells, "?"), palette.DIM)


def build_rows(
    run: Run,
    arrangement: Arrangement,
    lanes: Sequence[int],
    height: int,
    inside: Callable[[int], Sequence[Row]],
    under: Mapping[int, Sequence[Row]],
) -> tuple[list[Row], int]:
    """Returns the rows for `lanes`, and how many of the first are pinned.

    `inside` gives an opened lane's rows, and `under` those that some lanes always have.
    """
    pinned = [run.lane_numbers[label] for label in arrangement.pinned if label in run.lane_numbers]
    others = [number for number in lanes if number not in pinned]
    unopened = set() if arrangement.dense else set(arrangement.opened)

    def lane_rows(numbers: Sequence[int], key: str = "", phase: int | None = None) -> Iterator[Row]:
        for number in numbers:
            yield LaneRow((number,), key, phase)
            yield from under.get(number, ()) if phase is None else ()
            if (label := run.drawn_lanes[number].label) in unopened:
                unopened.remove(label)  # under the first of its roles only
                yield from inside(number)

    rows = list(lane_rows(pinned))
    pinned_rows = len(rows)
    if arrangement.dense:
        size = max(1, -(-len(others) // max(1, height - pinned_rows)))
        rows += [BandRow(tuple(others[at : at + size]), "") for at in range(0, len(others), size)]
    elif arrangement.grouping == "none":
        rows += lane_rows(others)
    else:
        for group in grouped(run, others, arrangement.grouping):
            collapsed = group.name in arrangement.collapsed
            rows.append(GroupRow(group.lanes, f"group:{group.name}", group, collapsed))
            if not collapsed:
                rows += lane_rows(
                    group.lanes, "" if group.phase is None else f"role:{group.name}", group.phase
                )
    return rows, pinned_rows
