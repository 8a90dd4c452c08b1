"""The tab strip and the table under it. Only the rows on screen are ever formatted."""

from typing import ClassVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.strip import Strip

from rl_insight_tui.app.line_widget import LineWidget
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tabs import TABS, Tab
from rl_insight_tui.render import palette
from rl_insight_tui.render.table import Layout

HEADING_ROWS = 2  # tabs and column titles


class TablePane(LineWidget, can_focus=True):
    DEFAULT_CSS = "TablePane { height: 1fr; }"
    HINTS = (("↑↓", "row"), ("←→", "table"), ("enter", "show on the timeline"), ("tab", "timeline"))
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("k,up", "row(-1)", "Row above", id="row_up"),
        Binding("j,down", "row(1)", "Row below", id="row_down"),
        Binding("pageup", "page(-1)", "A page up", id="rows_up"),
        Binding("pagedown", "page(1)", "A page down", id="rows_down"),
        Binding("h,left", "turn(-1)", "Previous table", id="previous_table"),
        Binding("l,right", "turn(1)", "Next table", id="next_table"),
        Binding("enter", "open", "Show the row on the timeline", id="open_row"),
    ]

    class Opened(Message):
        """A row has moved the timeline."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.tab = TABS[0]
        self._rows: dict[Tab, int] = {}
        self._top_row = 0
        self._layouts: dict[Tab, Layout] = {}

    @property
    def tabs(self) -> list[Tab]:
        return [tab for tab in TABS if tab.applies(self.session.run)]

    @property
    def table_layout(self) -> Layout:
        if self.tab not in self._layouts:
            self._layouts[self.tab] = self.tab.build(self.session).layout(self.size.width - 2)
        return self._layouts[self.tab]

    @property
    def row(self) -> int:
        return max(0, min(self._rows.get(self.tab, 0), len(self.table_layout.table) - 1))

    @property
    def _page_rows(self) -> int:
        return max(1, self.size.height - HEADING_ROWS)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return bool(self.session.run.lanes)

    def run_changed(self) -> None:
        self._layouts.clear()
        self.refresh()

    def on_resize(self) -> None:
        self._layouts = {tab: old.table.layout(self.size.width - 2) for tab, old in self._layouts.items()}

    def show_tab(self, index: int) -> None:
        if index < len(self.tabs):
            self.tab = self.tabs[index]
            self.refresh()

    def action_turn(self, direction: int) -> None:
        self.show_tab((self.tabs.index(self.tab) + direction) % len(self.tabs))

    def action_row(self, by: int) -> None:
        self._rows[self.tab] = self.row + by
        self.refresh()

    def action_page(self, direction: int) -> None:
        self.action_row(direction * self._page_rows)

    def action_open(self) -> None:
        table = self.table_layout.table
        if len(table):
            self.session.jump(self.tab.target(self.session, table.row(self.row)))
            self.post_message(self.Opened())

    def on_click(self, event: events.Click) -> None:
        if "tab" in event.style.meta:
            self.show_tab(event.style.meta["tab"])
        elif event.y >= HEADING_ROWS and self.session.run.lanes:
            self.action_row(self._top_row + event.y - HEADING_ROWS - self.row)
            if event.chain > 1:
                self.action_open()

    def render_line(self, y: int) -> Strip:
        if not self.session.run.lanes:
            return self.strip([])
        layout = self.table_layout
        if y == 0:
            return self.strip(self._tab_strip())
        if y == 1:
            return self.strip(Text(" ") + (layout.header() if len(layout.table) else layout.table.empty_note))
        self._top_row = min(max(self._top_row, self.row - self._page_rows + 1), self.row)
        index = self._top_row + y - HEADING_ROWS
        if index >= len(layout.table):
            return self.strip([])
        is_selected = index == self.row and self.has_focus
        line = Text.assemble("▶" if is_selected else " ", layout.line(layout.table.row(index)))
        if is_selected:
            line.truncate(self.size.width, pad=True)
            line.stylize(palette.SELECTED)
        return self.strip(line)

    def _tab_strip(self) -> Text:
        line = Text("─", palette.DIM)
        for index, tab in enumerate(self.tabs):
            chosen = palette.STRONG + Style(reverse=self.has_focus, underline=not self.has_focus)
            line.append(
                f" {index + 1} {tab.title} ",
                (chosen if tab is self.tab else palette.PLAIN) + Style(meta={"tab": index}),
            )
            line.append("─")
        rows = len(self.table_layout.table)
        place = f" {self.row + 1:,} of {rows:,} ─" if rows > self._page_rows else ""
        return Text.assemble(
            line, ("─" * (self.size.width - line.cell_len - len(place)) + place, palette.DIM)
        )
