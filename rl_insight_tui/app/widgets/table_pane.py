"""The tab strip and the table under it. Only the rows on screen are ever formatted."""

from collections.abc import Hashable, Iterator

from rich.style import Style
from rich.text import Text
from textual import events
from textual.strip import Strip

from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tabs import TABS
from rl_insight_tui.app.tabs.tab import Tab
from rl_insight_tui.app.widgets.line_widget import LineWidget
from rl_insight_tui.app.widgets.table_state import TableState
from rl_insight_tui.base.text import duration, plural
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.render import palette
from rl_insight_tui.render.screen import scrolled, tab_titles
from rl_insight_tui.render.tables.table import GAP_CELLS, Column, Layout, Row
from rl_insight_tui.store.run import Run

_EXPLAINING_LINES = 8
_WHEEL_ROWS = 3
_WITHOUT_LANES = ("Experts", "Timers", "Resources", "Problems")


class TablePane(LineWidget):
    DEFAULT_CSS = "TablePane { height: 1fr; }"

    def __init__(self, session: Session, options: LoadOptions | None = None) -> None:
        super().__init__(session)
        self.tab = TABS[0]
        self.lines = 0  # that the pane has
        self._states = {tab: TableState(session, tab, options or LoadOptions()) for tab in TABS}
        self._applying: tuple[Run | None, list[Tab]] = (None, [])
        self._layout_now: Layout | None = None
        self._page_rows = self._first_line = 1
        self._tab_ends: list[tuple[int, Tab]] = []

    @property
    def tabs(self) -> list[Tab]:
        if self._applying[0] is not (run := self.session.run):
            self._applying = (
                run,
                [tab for tab in TABS if tab.applies(run) and (run.lanes or tab.title in _WITHOUT_LANES)],
            )
        return self._applying[1]

    @property
    def state(self) -> TableState:
        return self._states[self.tab]

    @property
    def selected_row(self) -> Row | None:
        state = self.state
        state.update()
        if not state.is_current or state.frame.is_empty():
            return None
        return state.frame.row(min(state.row, len(state.frame) - 1), named=True)

    def show(self, title: str) -> None:
        self.tab = next((tab for tab in self.tabs if tab.title == title), self.tab)
        if self.session.panes.table_size == "hidden":
            self.session.panes.table_size = "normal"
            self.session.set_size(self.session.panes.width, self.session.panes.height)

    def go_to(self, index: int) -> None:
        if index < len(self.tabs):
            self.show(self.tabs[index].title)
            self.session.panes.in_tables = True

    def turn(self, direction: int) -> None:
        self.go_to((self.tabs.index(self.tab) + direction) % len(self.tabs) if self.tab in self.tabs else 0)

    def move_rows(self, by: int) -> None:
        self.state.row = max(0, min(self.state.row + by, len(self.state.frame) - 1))

    def move_pages(self, by: int) -> None:
        self.move_rows(by * self._page_rows)

    def sort_next(self) -> None:
        """By each column in turn, and then as built."""
        state, columns = self.state, [column for column in self._columns() if self._sorts(column)]
        keys = [column.sort_by for column in columns]
        index = keys.index(state.sort[0]) + 1 if state.sort and state.sort[0] in keys else 0
        if index < len(columns):
            state.sort_by(columns[index])
        else:
            state.set_sort(None)

    def reverse(self) -> None:
        if sort := self.state.sort:
            self.state.set_sort((sort[0], not sort[1]))
        else:
            self.sort_next()

    def open_row(self) -> None:
        row = self.selected_row
        if row is None:
            self.session.say(self.state.waiting_note or "This table has no row to show.")
        elif self.tab.open:
            self.tab.open(self.session, row)
            self.session.panes.in_tables = False

    def row_text(self) -> str:
        """The selected row in full."""
        state, row = self.state, self.selected_row
        if row is None or state.table is None:
            return ""
        if 0 <= state.row - state.top < self._page_rows:
            row = state.page(self._page_rows).row(
                min(state.row, len(state.frame) - 1) - state.top, named=True
            )
        cells = [(column.title, column.cell(row).plain.strip()) for column in state.table.columns]
        return "  ".join(f"{title}: {text}" if title else text for title, text in cells if text)

    def _columns(self) -> list[Column]:
        return [column for column, _ in self._layout_now.fields] if self._layout_now else []

    def _sorts(self, column: Column) -> bool:
        return bool(column.sort_by) and not (self.tab.enrich and column.sort_by == "cause")

    def depends_on(self) -> Hashable:
        session, state = self.session, self.state
        if not self.session.has_tables:
            return None
        state.update()
        if self.tab.enrich or self.tab.study or state.table is None:
            return None
        return (
            self.tab,
            state.table,
            state.sort,
            state.row,
            session.panes.in_tables,
            self.lines,
            session.scope,
        )

    def draw(self) -> Iterator[Strip]:
        state, self._layout_now = self.state, None
        if not self.session.has_tables or self.lines < 1:
            return
        if state.table is None or state.frame.is_empty():
            yield self.strip(self._tab_strip())
            note = Text(state.waiting_note if state.table is None else state.table.empty_note)
            yield from (self.strip(line) for line in self._wrapped(note))
            return
        has_titles = any(column.title for column in state.table.columns)
        self._first_line = 1 + has_titles
        state.row = min(state.row, len(state.frame) - 1)
        room = max(1, self.lines - self._first_line)
        explanation = self._explanation(room)
        self._page_rows = max(1, room - len(explanation))
        state.top = scrolled(state.top, state.row, self._page_rows, len(state.frame))
        page = state.page(self._page_rows)
        self._layout_now = layout = state.page_table(page).layout(self.session.panes.width - 2)
        yield self.strip(self._tab_strip())
        if has_titles:
            yield self.strip(Text(" ") + self._titles(layout))
        for index, row in enumerate(page.iter_rows(named=True), state.top):
            is_selected = index == state.row and self.session.panes.in_tables
            line = Text.assemble("▶" if is_selected else " ", layout.line(row))
            if is_selected:
                line.truncate(self.session.panes.width, pad=True)
                line.stylize(palette.SELECTED)
            yield self.strip(line)
        yield from map(self.strip, explanation)

    def _wrapped(self, text: Text) -> list[Text]:
        return [
            Text.assemble(" ", line)
            for line in text.wrap(self.app.console, max(8, self.session.panes.width - 2))
        ]

    def _explanation(self, room: int) -> list[Text]:
        """In the lines that the rows leave free, and in up to half of all while the table has the keys."""
        state, margin = self.state, (" │ ", palette.ink(0))
        if self.tab.study:
            # Its own length plays no part, so that the rows stay put while the selection moves.
            lines = max(
                room - len(state.frame), room - max(2, room // 3) if self.session.panes.in_tables else 0
            )
            studied = state.study(max(8, self.session.panes.width - 4))[:lines] if lines > 0 else []
            return [Text.assemble(margin, line) for line in studied] + [Text()] * (lines - len(studied))
        text = self.tab.explain(state.frame.row(state.row, named=True)) if self.tab.explain else None
        share = room // 2 if self.session.panes.in_tables and not self.tab.rows_first else 0
        lines = min(_EXPLAINING_LINES, max(room - len(state.frame), share))
        if not text or lines < 1:
            return []
        wrapped = list(
            text[: lines * self.session.panes.width].wrap(
                self.app.console, max(8, self.session.panes.width - 5)
            )
        )
        if len(wrapped) > lines:
            wrapped[lines - 1].append("…")
        return [Text.assemble(margin, line) for line in wrapped[:lines]]

    def _titles(self, layout: Layout) -> Text:
        """The arrow stands in the gap after the sorted column's title."""
        titles, sort, x = layout.header(), self.state.sort, 0
        for column, cells in layout.fields:
            if sort and column.sort_by == sort[0]:
                at = x + (min(len(column.title), cells) if column.is_text else cells)
                return Text.assemble(titles[:at], ("▼" if sort[1] else "▲", palette.STRONG), titles[at + 1 :])
            x += cells + GAP_CELLS
        return titles

    def _tab_strip(self) -> Text:
        session, scope, rows = self.session, self.session.scope, len(self.state.frame)
        right = Text()
        if self.tab.describes == "scope" and scope.range_ns:
            right.append(f" marked {duration(scope.range_ns[1] - scope.range_ns[0])} ", palette.MARKED)
        if self.tab.describes != "run" and len(scope.lanes) < len(session.run.lanes):
            right.append(f" {plural(len(scope.lanes), 'lane')} ", palette.MARKED)
        if rows > self._page_rows:
            right.append(f" {self.state.row + 1:,}/{rows:,} ", palette.DIM)
        room = session.panes.width - right.cell_len
        chosen = palette.STRONG + Style(
            reverse=session.panes.in_tables, underline=not session.panes.in_tables
        )
        titles, current = (
            [tab.title for tab in self.tabs],
            self.tabs.index(self.tab) if self.tab in self.tabs else 0,
        )
        line, self._tab_ends = Text(), []
        for index, before, title in tab_titles(titles, current, room - 1):
            line.append(before, palette.DIM).append(title, chosen if index == current else palette.PLAIN)
            self._tab_ends.append((line.cell_len, self.tabs[index]))
        return Text.assemble(line, " ", ("─" * (room - line.cell_len - 1), palette.DIM), right)

    def on_click(self, event: events.Click) -> None:
        session, state = self.session, self.state
        if not self.session.has_tables:
            return
        session.panes.in_tables = True
        if event.y == 0:
            self.show(next((tab for end, tab in self._tab_ends if event.x < end), self.tab).title)
        elif event.y < self._first_line and self._layout_now:
            x = 1
            for column, cells in self._layout_now.fields:
                if x <= event.x < (x := x + cells + GAP_CELLS) and self._sorts(column):
                    state.sort_by(column)
        elif event.y - self._first_line < self._page_rows:
            self.move_rows(state.top + event.y - self._first_line - state.row)
            if event.chain == 2:
                self.open_row()
        session.changed()

    def on_mouse_scroll_up(self) -> None:
        self._wheel(-1)

    def on_mouse_scroll_down(self) -> None:
        self._wheel(1)

    def _wheel(self, direction: int) -> None:
        self.session.panes.in_tables = True
        self.move_rows(direction * _WHEEL_ROWS)
        self.session.changed()
