"""Draws the list of runs, with the selected one's verdict below it, or the charts of the marked ones."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from rich.text import Text
from textual.strip import Strip

from rl_insight_tui.app.runs.state import ListState
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.widgets.line_widget import LineWidget
from rl_insight_tui.render import palette
from rl_insight_tui.render.charts.overlay import letter, overlay_lines
from rl_insight_tui.render.charts.steps import printed_step_chart
from rl_insight_tui.render.clipping import clip
from rl_insight_tui.render.screen import TALL_LINES, WIDE_CELLS, scrolled
from rl_insight_tui.render.table import Layout, lay_out
from rl_insight_tui.report.document import Block, LineChart, Sentence, StepChart

_GUTTER_CELLS = 2
_LEAST_ROWS = 3
_CHART_LINES, _MOST_CHART_LINES = 9, 16


class ListView(LineWidget):
    DEFAULT_CSS = "ListView { height: 1fr; }"

    def __init__(self, session: Session, state: ListState) -> None:
        super().__init__(session)
        self.state = state
        self.progress = ""
        self.about: Sequence[Block] = ()  # These are the selected run's verdict and its chart.
        self.charts: Sequence[Sequence[LineChart | None]] = ()  # Each has a line for each marked run.
        self.first_chart = 0
        self.hints: Sequence[tuple[str, str]] = ()
        self.in_colour = True
        self.fields: Layout | None = None  # as last drawn
        self.title_line = 0
        self.page_rows = 1

    def draw(self) -> Iterable[Strip]:
        panes, heading = self.session.panes, palette.as_text(self.state.shown.heading.text)
        asides = [f"filter: {' '.join(self.state.words)}" if self.state.words else "", self.progress]
        heading = Text(" · ").join([heading, *(Text(each, palette.DIM) for each in asides if each)])
        room = max(0, panes.height - 2)
        body = list(self._overlay(room) if self.charts else self._list(room))[:room]
        lines = [_band(Text(" ") + heading, panes.width), *body, *[Text()] * (room - len(body)), self._keys()]
        return map(self.strip, lines)

    def _keys(self) -> Text:
        if self.session.notice:
            return Text(f" {self.session.notice}", palette.STRONG)
        hints = list(self.hints)
        while (
            len(hints) > 2 and sum(len(key + word) + 3 for key, word in hints) > self.session.panes.width + 1
        ):
            del hints[-3]  # Help and quit always fit.
        return Text(" ") + Text("  ").join(Text.assemble((k, palette.STRONG), f" {w}") for k, w in hints)

    def _paragraph(self, text: Text, most_lines: int) -> list[Text]:
        lines = self.wrapped(text, self.session.panes.width - 2)
        if len(lines) > most_lines > 0:
            lines[most_lines - 1].rstrip()
            lines[most_lines - 1].truncate(self.session.panes.width - 4)
            lines[most_lines - 1].append(" …")
        return [Text(" ") + line for line in lines[: max(0, most_lines)]]

    def _list(self, room: int) -> Iterator[Text]:
        state, is_tall = self.state, self.session.panes.height >= TALL_LINES
        said = [
            line for each in state.shown.highlights for line in self._paragraph(palette.as_text(each.text), 3)
        ]
        said += [Text()] if said and is_tall else []
        below = max(7 if is_tall else 6, room - len(said) - 1 - max(1, len(state.frame)))
        if room - len(said) - below - 1 < _LEAST_ROWS and len(state.frame) >= _LEAST_ROWS:
            said, below = [], 0
        self.title_line, self.page_rows = 1 + len(said), max(1, room - len(said) - below - 1)
        rows = self._rows()
        yield from (*said, *rows, *[Text()] * (self.page_rows + 1 - len(rows)), *self._selected(below))

    def _rows(self) -> list[Text]:
        state, width = self.state, self.session.panes.width
        if state.frame.is_empty():
            return [
                Text(" No run matches the filter." if state.shown.rows else " Looking for runs…", palette.DIM)
            ]
        state.top = scrolled(state.top, state.row, self.page_rows, len(state.frame))
        self.fields = fields = lay_out(state.shown.table, width - _GUTTER_CELLS - 1).within(
            width - _GUTTER_CELLS
        )
        lines = [Text(" " * _GUTTER_CELLS) + fields.header(state.sort)]
        name_cells = next((cells for column, cells in fields.fields if column.sort_by == "name"), width)
        for index, row in enumerate(state.frame.slice(state.top, self.page_rows).to_dicts(), state.top):
            listed, mark = state.shown.rows[row["at"]], Text(" ")
            row["name"] = state.shown.name_of(listed, name_cells)
            if listed in state.marked:
                mark = Text(letter(state.marked.index(listed)), palette.MARKED)
            lines.append(line := Text.assemble("▶" if index == state.row else " ", mark, fields.line(row)))
            if index == state.row:
                line.truncate(width, pad=True)
                line.stylize_before(palette.SELECTED)
        return lines

    def _selected(self, room: int) -> list[Text]:
        state, width = self.state, self.session.panes.width
        if not (row := state.selected) or not room:
            return []
        place = f"{state.row + 1:,} of {len(state.frame):,} " if len(state.frame) > self.page_rows else ""
        facts = clip(state.shown.facts(row, width // 3), max(8, width - len(place) - 3))
        title = Text.assemble(f" {facts}", (place.rjust(width - 1 - Text(facts).cell_len), palette.DIM))
        settings = []
        if unusual := state.shown.unusual(row, with_usual=True):
            text = Text.assemble(("Settings: ", palette.DIM), ", ".join(unusual))
            settings = self._paragraph(text, max(2, room // 3))
        verdict = " ".join(block.plain for block in self.about if isinstance(block, Sentence))
        lines = [_band(title, width), *self._paragraph(Text(verdict), room - 1 - len(settings)), *settings]
        chart = next((block for block in self.about if isinstance(block, StepChart)), None)
        if chart and (free := room - len(lines) - 1) >= _CHART_LINES:
            drawn = printed_step_chart(chart, width - 2, min(free, _MOST_CHART_LINES), self.in_colour)
            lines += [Text(), *(Text(" ") + line for line in drawn)]
        return lines

    def _overlay(self, room: int) -> Iterator[Text]:
        state, width = self.state, self.session.panes.width
        for at, row in enumerate(state.marked):
            line = Text(f" {letter(at)} run {row.number}, {state.shown.name_of(row)}  ", palette.ink(at))
            line.append(" ".join(state.shown.unusual(row)), palette.DIM)
            line.truncate(width - 1, overflow="ellipsis")
            yield line
        room, across = room - len(state.marked), 2 if width >= WIDE_CELLS and len(self.charts) > 2 else 1
        down = max(1, min(room // _CHART_LINES, -(-len(self.charts) // across)))
        self.first_chart = max(0, min(self.first_chart, len(self.charts) - down * across))
        charts = self.charts[self.first_chart : self.first_chart + down * across]
        drawn = [overlay_lines(own, width // across - 1, room // down, self.in_colour) for own in charts]
        for first in range(0, len(drawn), across):
            for parts in zip_longest(*drawn[first : first + across], fillvalue=Text()):
                for part in parts:
                    part.truncate(width // across, overflow="ellipsis", pad=True)
                yield Text().join(parts)


def _band(line: Text, width: int) -> Text:
    line.truncate(width, overflow="ellipsis", pad=True)
    line.stylize_before(palette.BAND)
    return line
