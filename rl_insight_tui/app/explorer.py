"""The application: lays the widgets out, and feeds them the run as it loads."""

from typing import ClassVar

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message

from rl_insight_tui.analysis.live import LiveLoad
from rl_insight_tui.app.bars import Header, Hints, Legend, Status
from rl_insight_tui.app.help import Help
from rl_insight_tui.app.ruler import Ruler
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.swimlanes import wanted_height
from rl_insight_tui.app.table_pane import HEADING_ROWS, TablePane
from rl_insight_tui.app.timeline import Timeline

_FIXED_ROWS = 6  # header, ruler, legend, status and hints
_MIN_TABLE_ROWS = 5


class Explorer(App[None]):
    CSS = "Screen { overflow: hidden; }"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "focus_next", "Timeline or tables", id="switch_pane"),
        Binding("1", "table(0)", "Go to a table", key_display="1-9"),
        *(Binding(str(index + 1), f"table({index})") for index in range(1, 9)),
        Binding("backspace", "back", "Go back", id="back"),
        Binding("question_mark", "help", "Help", id="help"),
        Binding("q", "quit", "Quit", id="quit"),
        Binding("ctrl+c", "quit", priority=True),
    ]

    class LoadChanged(Message):
        def can_replace(self, message: Message) -> bool:
            return isinstance(message, Explorer.LoadChanged)

    def __init__(self, load: LiveLoad) -> None:
        super().__init__()
        self.animation_level = "none"  # animation resends the screen many times over
        self.session = Session()
        self._load = load
        self.header, self.timeline, self.tables = (
            Header(self.session),
            Timeline(self.session),
            TablePane(self.session),
        )

    def compose(self) -> ComposeResult:
        session = self.session
        yield from (self.header, Ruler(session), self.timeline, Legend(session), Status(session))
        yield from (self.tables, Hints(session))

    def on_mount(self) -> None:
        self._load.on_change = lambda: self.post_message(self.LoadChanged())
        self.on_explorer_load_changed()

    def on_explorer_load_changed(self) -> None:
        state = self._load.state
        if state.finished and (self._load.error or not (state.run and state.run.lanes)):
            self.exit()  # the command says why, where the message stays on screen
            return
        self.header.show_progress(None if state.finished else (state.loaded.indexed, state.loaded.to_index))
        if state.run and state.run.lanes and state.run is not self.session.run:
            self.session.set_run(state.run)
            self._share_height(self.size.height)

    def on_resize(self, event: events.Resize) -> None:
        self.session.set_width(event.size.width)
        self._share_height(event.size.height)

    def _share_height(self, height: int) -> None:
        free = height - _FIXED_ROWS
        for_tables = min(free // 2, max(_MIN_TABLE_ROWS + HEADING_ROWS, free // 5))
        self.timeline.styles.height = max(1, wanted_height(len(self.session.run.lanes), free - for_tables))

    def on_table_pane_opened(self) -> None:
        self.timeline.focus()

    def action_table(self, index: int) -> None:
        self.tables.show_tab(index)
        self.tables.focus()

    async def action_back(self) -> None:
        self.session.go_back()

    def action_help(self) -> None:
        self.push_screen(
            Help({"Timeline": Timeline.BINDINGS, "Tables": TablePane.BINDINGS, "Anywhere": self.BINDINGS})
        )
