"""The application: ties the session to its widgets and its loader, and hands keys to actions."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.screen import Screen
from textual.strip import Strip

from rl_insight_tui.analysis.compare.sides import Side
from rl_insight_tui.analysis.job.console_text import Place
from rl_insight_tui.analysis.live import LiveLoad
from rl_insight_tui.analysis.scope import OnProgress
from rl_insight_tui.app.actions import WHILE_EMPTY, WITHOUT_LANES, Action
from rl_insight_tui.app.chart_actions import OF_TRACES, ON_CHARTS
from rl_insight_tui.app.comparison import OF_ONE_RUN, Comparing
from rl_insight_tui.app.controls import WriteReport
from rl_insight_tui.app.event_actions import LastArrival
from rl_insight_tui.app.explanations import about_cursor, about_row, meanings
from rl_insight_tui.app.jobs import Job, Result
from rl_insight_tui.app.keymap import Keymap, bindings, useful
from rl_insight_tui.app.layout import Layout
from rl_insight_tui.app.overlays import Overlays
from rl_insight_tui.app.run_updates import RunUpdates
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.themed import ThemedApp
from rl_insight_tui.app.widgets.charts import Charts
from rl_insight_tui.app.widgets.table_pane import TablePane
from rl_insight_tui.app.widgets.timeline import Timeline
from rl_insight_tui.base.bookmark import Bookmark
from rl_insight_tui.base.config import Config
from rl_insight_tui.base.machine import go_first
from rl_insight_tui.loader.discovery.walk import Source
from rl_insight_tui.render import palette

_FRAME_S = 0.02


class _Main(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = bindings("timeline", "any")

    def render_lines(self, crop: Region) -> list[Strip]:
        """Returns blank lines, which the widgets cover. Styling them would take a seventh of a frame."""
        return [Strip.blank(crop.width, palette.PAGE)] * crop.height


class Explorer(ThemedApp[None], inherit_bindings=False):
    # The app is asked first, and `check_action` passes on a table's key while the timeline has the keys.
    BINDINGS: ClassVar[list[BindingType]] = [
        *bindings("tables"),
        Binding("ctrl+c,ctrl+q", "quit", priority=True),
    ]
    COMMAND_PALETTE_BINDING = "unbound"  # its keys are those of the `palette` action
    CSS = """
    Screen { overflow: hidden; }
    CommandList > .option-list--option-highlighted { background: #3a3a3a; color: #ffffff; }
    """
    timeline: Timeline
    charts: Charts
    comparing: Comparing
    tables: TablePane
    last_arrival: LastArrival
    overlays: Overlays

    def __init__(
        self,
        load: LiveLoad,
        config: Config | None = None,
        *,
        only_ascii: bool = False,
        bookmark: Bookmark | None = None,
        command: Sequence[str] = (),
        sides: tuple[Side, Side] | None = None,
    ) -> None:
        """Builds the explorer on a load, or with `sides` on their comparison.

        In that case `load` is never started. `command` opens the same run, and is what a shared view begins
        with.
        """
        config = config or Config()
        super().__init__(config, only_ascii)
        self.keymap = Keymap(config.keys)
        self.command = list(command) or ["rl-insight-tui", *map(os.path.abspath, load.paths)]
        self.shared_command = ""
        self.write_report: WriteReport | None = None
        self._load, self._redraw_due = load, False
        self.is_from_list = self.goes_back = False

        self.session = session = Session(self.call_later, self._changed)
        session.loading.following, session.panes.is_in_use = load.follow, bookmark is not None
        session.panes.in_colour = self.appearance.colours == "many" and not only_ascii
        self._stack = parts = Layout(session, self.keymap, load.options, partial(useful, self))
        self.timeline, self.charts, self.tables = parts.timeline, parts.charts, parts.tables
        self.prompt, self.overlays, self.last_arrival = parts.prompt, parts.overlays, LastArrival(session)
        self.comparing = Comparing(session, self.tables, self.charts, self.overlays, load)
        self._comparison = sides and self.comparing.prepare(*sides)
        self._updates = RunUpdates(self, load, bookmark, self.call_later)

    def compose(self) -> ComposeResult:
        yield from (*self._stack.parts, self.prompt)

    def get_default_screen(self) -> Screen[None]:
        return _Main()

    def on_mount(self) -> None:
        self.set_keymap(self.keymap.changes)
        self.session.set_size(*self.size)
        self._load.on_change = self._updates.ask
        if self._comparison:
            self.session.loading.progress = None
            self.comparing.begin(self._comparison)
        self._updates.take()
        self._redraw()
        if self._load.follow:
            self.set_interval(1, self._changed)  # for the time since anything arrived

    @property
    def is_settled(self) -> bool:
        """Whether the screen shows the outcome of everything asked so far."""
        if not getattr(self.screen, "is_settled", True):
            return False
        return not (self._redraw_due or self._updates.is_due or self.session.jobs.running)

    def _changed(self) -> None:
        """Queues a redraw behind the keys that have already come, so that a held key never runs on."""
        if not self._redraw_due:
            self._redraw_due = self.call_later(self._redraw)

    def _redraw(self) -> None:
        self._redraw_due = False
        self._stack.redraw()
        self._updates.leave_empty_findings()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown | events.MouseScrollUp | events.MouseScrollDown):
            self.session.panes.is_in_use = True
            go_first(_FRAME_S)
        is_typed = isinstance(event, events.Key | events.Paste) and not event.is_forwarded
        if is_typed and len(self.screen_stack) == 1:
            self._updates.is_untouched, self.session.notice = False, ""
            self.session.changed()
        await super().on_event(event)
        if is_typed and (prompt := getattr(self.screen, "prompt", self.prompt)).is_open:
            await prompt.catch_up()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action != "perform":
            return True
        is_for_a_table = self.keymap.actions[str(parameters[0])].pane == "tables"
        is_covered = self.prompt.is_open or len(self.screen_stack) > 1
        return not is_covered and (self.session.panes.in_tables or not is_for_a_table)

    def action_perform(self, name: str) -> None:
        self.perform(self.keymap.actions[name])

    def perform(self, action: Action) -> None:
        needs_no_lane = action.name in WITHOUT_LANES or action.pane == "tables"
        if self.comparing.shows_both and action.name in OF_ONE_RUN:
            self.session.say("This needs one run: Enter on a lane opens its own.")
        elif self.charts.is_shown and not self.charts.compared and action.name in ON_CHARTS:
            self.session.panes.in_tables = False
            with self.session.jobs.guard():
                if dashboard := self.charts.dashboard:
                    ON_CHARTS[action.name](self, dashboard)
        elif self.charts.is_shown and self.session.run.is_log_only and action.name in OF_TRACES:
            self.session.say("That needs a profile: a log has no ranks and no events.")
        elif self.session.rows or action.name in WHILE_EMPTY or (needs_no_lane and self.session.has_tables):
            if action.pane != "any":
                self.session.panes.in_tables = action.pane == "tables"
            needs_lanes = action.pane == "timeline" or (action.name == "open_row" and self.charts.compared)
            if needs_lanes and self.charts.is_shown:
                self.charts.is_wanted = False
            with self.session.jobs.guard():
                action.perform(self)
        self.session.changed()

    def get_system_commands(self, screen: Screen[Any]) -> Iterator[SystemCommand]:
        for action in self.keymap.actions.values():
            if action.name != "palette":
                title = f"{'Table: ' if action.pane == 'tables' else ''}{action.description}"
                yield SystemCommand(
                    title, f"{' '.join(action.key_names)}  ({action.name})", partial(self.perform, action)
                )
        for tab in self.tables.tabs:
            for spec in self.tables.specs_of(tab):
                yield SystemCommand(
                    f"Show {tab.title}: {spec.title}", "", partial(self._show_table, spec.title)
                )

    def _show_table(self, title: str) -> None:
        self.tables.enter(title)
        self.session.changed()

    def ask(self, label: str, example: str, submit: Callable[[str], None]) -> None:
        self.prompt.open(label, example, submit)

    def when_done(self, work: Callable[[OnProgress], Result], then: Callable[[Result], None]) -> None:
        job: Job[Result] = Job(self.session.jobs, lambda: None if job.latest is None else then(job.latest))
        job.get(True, work)

    def on_timeline_double_clicked(self) -> None:
        self.perform(self.keymap.actions["open"])

    def show_help(self) -> None:
        from rl_insight_tui.app.widgets.screens import Help

        tables, about = self.tables, []
        on_row = self.session.panes.in_tables and not tables.shows_details
        if on_row and (row := tables.selected_row) and tables.state.table:
            titles = [column.title for column in tables.state.table.columns]
            about = about_row(
                tables.spec, row, tables.state.table.columns, [*tables.spec.terms(row), *titles]
            )
        elif self.charts.is_shown and (dashboard := self.charts.dashboard):
            about = meanings(dashboard.terms)
        elif self.session.rows:
            about = about_cursor(self.session)
        self.push_screen(Help(self.keymap, "This row" if on_row else "Under the cursor", about))

    def show_lines(self, title: str, lines: list[Text]) -> None:
        from rl_insight_tui.app.widgets.screens import Lines

        self.session.say("")
        self.push_screen(Lines(title, lines))

    def show_console(self, sources: list[Source], place: Place) -> None:
        from rl_insight_tui.app.widgets.console import Console

        self.push_screen(Console(self.session.run, sources, place))

    def show_shared(self, command: str) -> None:
        from rl_insight_tui.app.widgets.screens import Shared

        self.shared_command = command
        self.copy_to_clipboard(command)
        self.push_screen(Shared(command))
