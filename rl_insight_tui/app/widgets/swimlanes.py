"""Draws the rows that are on screen, with the cursor and a scroll bar."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator
from functools import partial

from rich.segment import Segment
from textual.strip import Strip

from rl_insight_tui.analysis.scope import OnProgress
from rl_insight_tui.app.jobs import Job
from rl_insight_tui.app.session import SCROLLBAR_CELLS, Session
from rl_insight_tui.app.widgets.line_widget import LineWidget
from rl_insight_tui.render import palette, screen
from rl_insight_tui.render.clipping import clip, clip_label
from rl_insight_tui.render.timeline.arrangement import Group, Pick, most_unusual
from rl_insight_tui.render.timeline.cells import Cells
from rl_insight_tui.render.timeline.lanes import LanePainter
from rl_insight_tui.render.timeline.rows import (
    BandRow,
    Canvas,
    Drawing,
    GroupRow,
    LaneRow,
    Row,
    TrackRow,
    with_cursor,
)
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.store.run import Lane

_SUMMED_AT_ONCE = 40  # lanes; more take longer than a frame, and are summed in the background
_SCALED_LINES = 6  # a bar this high gets a scale
Picks = dict[tuple[int, ...], Pick]


def _sums(
    painter: LanePainter, view: Viewport, groups: tuple[Group, ...], report: OnProgress
) -> dict[Group, Cells]:
    return {
        g: painter.cells([painter.run.drawn_lanes[lane] for lane in g.lanes], view, g.phase) for g in groups
    }


def _picks(
    painter: LanePainter, view: Viewport, bands: tuple[tuple[int, ...], ...], report: OnProgress
) -> Picks:
    return dict(zip(bands, most_unusual(painter.run, bands, view.edges_ns), strict=True))


class Swimlanes(LineWidget):
    """The rows of the timeline.

    Tall lanes carry their own phase names. One-line lanes share a top line: the current lane's.
    """

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.canvas = Canvas(session.painter, session.view)
        self.row_at: list[int | None] = []  # by line
        self.page_rows = 1
        self._top = self._pinned = 0
        self._lane_lines = self._lanes = 1
        self._sums: Job[dict[Group, Cells]] = Job(session.jobs)
        self._picks: Job[Picks] = Job(session.jobs)
        self._picture: Hashable = None
        self._laid_out: tuple[list[Row], int] = ([], 0)
        self._listed: list[int] = []
        self._listed_from: object = None
        self._drawings: dict[tuple[Row, int | None], Drawing] = {}
        self._lines: dict[tuple[Row, int], tuple[object, Strip]] = {}

    @property
    def lanes_on_screen(self) -> tuple[Lane, ...]:
        rows, run = self.session.rows, self.session.run
        shown = [rows[at] for at in self.row_at if at is not None and at < len(rows)]
        return tuple(dict.fromkeys(run.drawn_lanes[row.lane(self.canvas)] for row in shown))

    @property
    def wanted_lines(self) -> int:
        """Returns the lines that all rows would take.

        Tracks come and go with the view, and must not move the tables about, so all of them count.
        """
        lines = len(self.session.rows) + max(1, self._lanes * (self._lane_lines - 1))
        return min(lines, self.session.panes.timeline_lines)

    def _height_of(self, row: Row) -> int:
        return self._lane_lines if isinstance(row, LaneRow) else 1

    def listed_rows(self) -> list[int]:
        """Returns the rows that get a line.

        Tracks with nothing within a screen of the view take no line. Most pans then shift none.
        """
        session, view = self.session, self.session.view
        if (inputs := (session.rows, view.window, session.row_number)) != self._listed_from:
            self._listed_from, self._listed = inputs, list(range(len(session.rows)))
            if session.arrangement.opened:
                near_ns = view.edge_of(-view.columns), view.edge_of(2 * view.columns)
                self._listed = [
                    number
                    for number, row in enumerate(session.rows)
                    if number == session.row_number or row.is_worth_a_line(*near_ns)
                ]
        return self._listed

    def _rows_on_screen(self) -> list[int]:
        session, rows, available = self.session, self.session.rows, self.session.panes.timeline_lines
        rearranged = rows is not self._laid_out[0] or available != self._laid_out[1]
        if rearranged:
            lanes = sum(isinstance(row, LaneRow) for row in rows)
            lines = screen.lane_lines(lanes, len(rows) - lanes, available, session.run.has_states)
            self._lane_lines = lines if lanes and not session.arrangement.dense else 1
            self._lanes = lanes
            self._laid_out = rows, available
        listed = self.listed_rows()
        room = max(1, available - max(1, self._lanes * (self._lane_lines - 1)))
        pinned = bisect_left(listed, session.pinned_rows)
        self._pinned = pinned = pinned if 2 * pinned <= room else 0
        self.page_rows, scrolling = room - pinned, listed[pinned:]
        goals = [session.row_number]
        if rearranged and session.lane.label in session.arrangement.opened:
            # As much of an opened lane as fits, from its own row down.
            own = [number for number in listed if rows[number].lanes == session.row.lanes]
            goals = [own[-1], own[0], *goals]
        for goal in goals:
            place = bisect_left(scrolling, goal) if scrolling and goal >= scrolling[0] else self._top
            self._top = screen.scrolled(self._top, place, self.page_rows, len(scrolling))
        return listed[:pinned] + scrolling[self._top : self._top + self.page_rows]

    def _prepare(self, rows: list[Row]) -> None:
        """Works out what the rows are drawn from.

        Until the background has caught up with the view, crowded rows keep their last result.
        """
        session, view = self.session, self.session.view
        groups = tuple(row.group for row in rows if isinstance(row, GroupRow) and row.collapsed)
        bands = tuple(row.lanes for row in rows if isinstance(row, BandRow))
        window = (session.painter, view.window)
        in_background = sum(len(group.lanes) for group in groups) > _SUMMED_AT_ONCE
        if in_background:
            self._sums.get((window, groups), partial(_sums, session.painter, view, groups))
        if bands:
            self._picks.get((window, bands), partial(_picks, session.painter, view, bands))
        matches, picks, sums = session.matches, self._picks.latest, self._sums.latest
        picture = (window, groups, self._lane_lines, session.search.query, matches, id(picks), id(sums))
        if picture == self._picture:
            sums = dict(self.canvas.sums)
        else:
            self._picture, self._drawings = picture, {}
            sums = sums if in_background else _sums(session.painter, view, groups, lambda done: None)
        self.canvas = Canvas(session.painter, view, session.search.query, matches, sums or {}, picks or {})

    def draw(self) -> Iterator[Strip]:
        session, view = self.session, self.session.view
        self.row_at = []
        if not session.rows:
            return
        numbers = self._rows_on_screen()
        self._prepare([session.rows[number] for number in numbers])
        if (lane := session.row.lane(self.canvas)) != view.lane:
            session.go_to_row(session.row_number, lane)
        if self._lane_lines == 1 and session.panes.timeline_lines > 1:
            self.row_at.append(None)
            label = clip_label(session.lane.label, session.painter.label_cells).rstrip()
            caption = Segment(clip(f"{label}: ", session.gutter_cells, True), palette.DIM)
            yield self.strip([caption, *session.painter.phase_names(session.drawn_lane, view)])
        drawings, self._drawings, lines, self._lines = self._drawings, {}, self._lines, {}
        keys = [(session.rows[at], session.selected if at == session.row_number else None) for at in numbers]
        self.canvas.prepare([key[0] for key in keys if key not in drawings], self._lane_lines)
        above: object = None
        geometry = view.cursor_column, session.gutter_cells, session.panes.width
        for place, (number, key) in enumerate(zip(numbers, keys, strict=True)):
            row, is_current = key[0], number == session.row_number
            drawing = drawings.get(key) or row.draw(self.canvas, self._height_of(row), key[1])
            self._drawings[key] = drawing
            # A track is named on the first of its rows that is on screen.
            track = (row.lanes, row.level.track) if isinstance(row, TrackRow) else row
            drawing, above = drawing._replace(label=" │") if track == above else drawing, track
            marks = self._marker(row, is_current), self._scroll_bar(place - self._pinned)
            for y in range(len(drawing.lines)):
                # Close in, most lines look the same from one view to the next.
                inputs = (drawing, marks, geometry, key[1])
                before = lines.get((row, y))
                strip = (
                    before[1]
                    if before and before[0] == inputs
                    else self._line(drawing, y, is_current, key[1], *marks)
                )
                self._lines[row, y] = inputs, strip
                self.row_at.append(number)
                yield strip

    def _marker(self, row: Row, is_current: bool) -> str:
        session, flag = self.session, " "
        if isinstance(row, LaneRow | BandRow) or (isinstance(row, GroupRow) and row.collapsed):
            shown = [row.lane(self.canvas)] if isinstance(row, BandRow) else row.lanes
            if session.flagged and not {session.run.drawn_lanes[lane].label for lane in shown}.isdisjoint(
                session.flagged
            ):
                flag = "●"
            elif session.run.drawn_lanes[row.lanes[0]].label in session.arrangement.pinned:
                flag = "◆"
        return ("▶" if is_current else " ") + flag

    def _line(
        self, drawing: Drawing, y: int, is_current: bool, selected: int | None, marker: str, bar: Segment
    ) -> Strip:
        view, cells, line = self.session.view, self.session.gutter_cells, drawing.lines[y]
        if (y or len(drawing.lines) == 1) and selected is None:
            line = with_cursor(line, view.cursor_column, is_current)
        gutter = Segment(" " * cells)
        if (bars := len(drawing.lines) - 1) >= _SCALED_LINES and 0 < y < bars and drawing.share:
            scale = {1: "100% ┤", (bars + 2) // 2: "50% ┤"}.get(y, "│")
            gutter = Segment(clip(scale, cells, True), palette.FAINT)
        if y == len(drawing.lines) - 1:
            share = f" {drawing.share:>4} " if drawing.share else " "
            style = palette.ALERT if "●" in marker else palette.STRONG if is_current else drawing.label_style
            label = (clip_label if drawing.is_lane else clip)(drawing.label, cells - 2 - len(share))
            gutter = Segment(clip(marker + label + share, cells), style)
        is_exact = cells + view.columns + SCROLLBAR_CELLS == self.session.panes.width  # not on a tiny screen
        return (self.exact_strip if is_exact else self.strip)([gutter, *line, bar])

    def _scroll_bar(self, y: int) -> Segment:
        rows, shown = len(self._listed) - self._pinned, self.page_rows
        if rows <= shown or y < 0:
            return Segment(" ")
        length = max(1, shown * shown // rows)
        first = round(self._top * (shown - length) / (rows - shown))
        return Segment("┃", palette.PLAIN) if first <= y < first + length else Segment("│", palette.DIM)
