"""The application: lays the widgets out, feeds them the run as it loads, and hands keys to actions."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from textual import events
from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.filter import LineFilter
from textual.reactive import reactive
from textual.screen import Screen

from rl_insight_tui.analysis.diff.sides import Side
from rl_insight_tui.analysis.kernels.views import has_device
from rl_insight_tui.analysis.live import LiveLoad
from rl_insight_tui.analysis.scope import Report
from rl_insight_tui.app import arranging, moves, sharing
from rl_insight_tui.app.about import about_cursor, about_row, meanings
from rl_insight_tui.app.actions import WHILE_EMPTY, WITHOUT_LANES, Action
from rl_insight_tui.app.charting import ON_CHARTS
from rl_insight_tui.app.comparing import OF_ONE_RUN, Comparing
from rl_insight_tui.app.controls import WriteReport
from rl_insight_tui.app.hints import useful
from rl_insight_tui.app.jobs import Job
from rl_insight_tui.app.keymap import Keymap, bindings
from rl_insight_tui.app.links import LastArrival
from rl_insight_tui.app.opened import is_small
from rl_insight_tui.app.overlays import Overlays
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tabs import account, details, findings
from rl_insight_tui.app.widgets.bars import Footer, Header, Legend, Status
from rl_insight_tui.app.widgets.charts import Charts
from rl_insight_tui.app.widgets.live import Live, last_written_s
from rl_insight_tui.app.widgets.look import LookFilter
from rl_insight_tui.app.widgets.minimap import Minimap
from rl_insight_tui.app.widgets.prompt import Prompt
from rl_insight_tui.app.widgets.ruler import Ruler
from rl_insight_tui.app.widgets.summary import Summary
from rl_insight_tui.app.widgets.table_pane import TablePane
from rl_insight_tui.app.widgets.timeline import Timeline
from rl_insight_tui.base.bookmark import Bookmark
from rl_insight_tui.base.config import Config
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.render.screen import TALL_LINES
from rl_insight_tui.render.theme import Colours, Look, terminal_theme
from rl_insight_tui.render.timeline.rows import GroupRow, TrackRow

_BAR_LINES = 3  # header, status and hints
_LINES_FOR_TRACKS = 40


class _Main(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = bindings("timeline", "any")


class Explorer(App[None], inherit_bindings=False):
    # The app is asked first, and `check_action` passes on a table's key while the timeline has the keys.
    BINDINGS: ClassVar[list[BindingType]] = [
        *bindings("tables"),
        Binding("ctrl+c,ctrl+q", "quit", priority=True),
    ]
    COMMAND_PALETTE_BINDING = "unbound"  # its keys are those of the `palette` action
    look: reactive[Look] = reactive(Look(), init=False)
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
        """`command` opens the same run, and is what a shared view begins with.

        With `sides`, it shows their comparison, and `load` is never started.
        """
        config = config or Config()
        self._look = LookFilter(Look())
        super().__init__()
        self.animation_level = "none"  # animation resends the screen many times over
        self.keymap = Keymap(config.keys)
        self.command = list(command) or ["rl-insight-tui", *map(os.path.abspath, load.paths)]
        self.shared_command = ""
        self.write_report: WriteReport | None = None
        self._load, self._bookmark = load, bookmark
        self._redraw_due = self._load_due = self._any_key = self._has_caught_up = False
        self.set_reactive(Explorer.look, Look(config.theme or terminal_theme(), self._colours(), only_ascii))
        self._apply_look()

        self.session = session = Session(self.call_later, self._changed)
        session.loading.following = load.follow
        self.last_arrival, self.overlays = LastArrival(session), Overlays(session)
        first_keys = {name: next(iter(each.key_names), "") for name, each in self.keymap.actions.items()}
        self.timeline, self.tables = Timeline(session), TablePane(session, load.options, first_keys)
        self.charts = Charts(session)
        self.comparing = Comparing(session, self.tables, self.overlays, load)
        self._comparison = sides and self.comparing.prepare(*sides)
        self.prompt = Prompt(session.changed)
        self._summary, self._minimap, self._ruler = Summary(session), Minimap(session), Ruler(session)
        self._legend, self._footer = (
            Legend(session),
            Footer(session, self.keymap, partial(useful, self)),
        )
        above = (Header(session), self._summary, self._minimap, self._ruler)
        live = [Live(session)] if load.follow else []
        below = (self._legend, Status(session, self.charts), self.tables, *live, self._footer)
        self._parts = (*above, self.charts, self.timeline, *below)

    def compose(self) -> ComposeResult:
        yield from (*self._parts, self.prompt)

    def get_default_screen(self) -> Screen[None]:
        return _Main()

    def on_mount(self) -> None:
        self.set_keymap(self.keymap.changes)
        self.session.set_size(*self.size)
        self._load.on_change = self._load_changed
        if self._comparison:
            self.session.loading.progress = None
            self.comparing.begin(self._comparison)
        self._take_load()
        self._redraw()
        if self._load.follow:
            self.set_interval(1, self._changed)  # for the time since anything arrived

    def on_unmount(self) -> None:
        self.session.jobs.close()

    def on_resize(self, event: events.Resize) -> None:
        self.session.set_size(*event.size)

    def _load_changed(self) -> None:
        if not self._load_due:
            self._load_due = True
            self.call_later(self._take_load)

    def _take_load(self) -> None:
        self._load_due = False
        if self.comparing.current:  # what arrives meanwhile is taken on going back
            return
        state, session = self._load.state, self.session
        run = state.run
        is_empty = not (run and (run.lanes or run.attachments))
        if state.finished and (self._load.error or (is_empty and not session.loading.following)):
            self.exit()  # the command says why, where the message stays on screen
            return
        session.loading.progress = None if state.finished else (state.loaded.indexed, state.loaded.to_index)
        if run and run is not session.run and (run.lanes or state.finished):
            session.notice = session.notice if session.rows else ""
            if self._load.follow and not is_empty:
                is_first = session.loading.arrived_s is None or not self._has_caught_up
                session.loading.arrived_s = last_written_s(run) if is_first else time.time()
            self._has_caught_up = state.finished
            session.set_run(run)
            if not run.lanes:
                session.panes.in_tables = True
                worst = next((p for p in run.problems if p.severity is not Severity.NOTE), None)
                session.notice = f"{worst.path}: {worst.message}" if worst else ""
        if state.finished and not (self._bookmark or self._any_key or self._load.follow):
            self._fill_for_one_lane()
        if state.finished and self._bookmark and session.rows:
            sharing.restore(session, self._bookmark)
            self.tables.show(self._bookmark.table)
            self.charts.is_wanted = self._bookmark.charts
            self.charts.view = replace(self.charts.view, keys=tuple(map(printable, self._bookmark.key)))
            self._bookmark, self._any_key = None, True
        session.changed()

    def _fill_for_one_lane(self) -> None:
        """One bar over a tall screen says little, so it opens. With no phases, classes give it colour."""
        session, run = self.session, self.session.run
        if len(run.lanes) == 1 and run.has_states and is_small(run):
            self.overlays.shows_classes = not run.phases and has_device(run)
            if session.panes.height >= _LINES_FOR_TRACKS:
                session.arrange(replace(session.arrangement, opened=(run.lanes[0].label,)))

    @property
    def is_settled(self) -> bool:
        """Whether the screen shows the outcome of everything asked so far."""
        return not (self._redraw_due or self._load_due or self.session.jobs.running)

    def _changed(self) -> None:
        """Drawing queues behind the keys that have already come, so a held key never runs on."""
        if not self._redraw_due:
            self._redraw_due = self.call_later(self._redraw)

    def _redraw(self) -> None:
        self._redraw_due = False
        with self.session.jobs.guard():
            self._lay_out()
        for part in self._parts:
            if part.display:
                part.redraw()
            if part is self.timeline:
                self._share_lines()
        if self.overlays.shows_classes:  # for the lanes that have just come on screen
            self.overlays.update(self.timeline.lanes_on_screen)
        self._leave_empty_findings()

    def _lay_out(self) -> None:
        """Decides which bars show, which leaves the lines that the timeline and the tables share."""
        session, panes = self.session, self.session.panes
        self.charts.display = panes.has_charts = self.charts.is_shown
        has_lanes = (bool(session.rows) or not session.has_tables) and not self.charts.display
        self.overlays.update(self.timeline.lanes_on_screen if self.overlays.shows_classes else ())
        self._summary.redraw()
        self._summary.set_lines(self._summary.drawn_lines)
        self._footer.display = not self.prompt.is_open
        self._minimap.display = has_lanes and (panes.height >= TALL_LINES or self._summary.gives_way)
        self._ruler.display = self._legend.display = self.timeline.display = has_lanes
        bars = (self._minimap, self._ruler, self._ruler, self._legend)  # the ruler has two lines
        lines = (
            _BAR_LINES
            + session.loading.following
            + self._summary.drawn_lines
            + sum(bar.display for bar in bars)
        )
        if lines != panes.bar_lines:
            panes.bar_lines = lines
            session.set_size(panes.width, panes.height)

    def _share_lines(self) -> None:
        session, panes = self.session, self.session.panes
        lines = self.timeline.drawn_lines or panes.timeline_lines
        if session.arrangement.opened:  # tracks come and go with the view, and must not move the tables about
            lines = max(lines, min(len(session.rows) + 1, panes.timeline_lines))
        if self.charts.display:
            self.charts.set_lines(lines := panes.timeline_lines)
        else:
            self.timeline.set_lines(lines := lines * self.timeline.display)
        self.tables.lines = panes.height - panes.bar_lines - lines

    def _leave_empty_findings(self) -> None:
        """With no finding to choose, the explorer opens on the account, and the timeline has the keys."""
        tables = self.tables
        if not self._any_key and tables.tab is findings.TAB and tables.state.table is not None:
            self._any_key = not self.session.loading.following
            if not len(tables.state.table) and self.session.rows:
                self.session.panes.in_tables, self._any_key = False, True
                tables.show(account.TAB.title)
                self.session.changed()

    async def on_event(self, event: events.Event) -> None:
        is_typed = isinstance(event, events.Key | events.Paste) and not event.is_forwarded
        if is_typed and len(self.screen_stack) == 1:
            self._any_key, self.session.notice = True, ""
            self.session.changed()
        await super().on_event(event)
        if is_typed and self.prompt.is_open:
            await self.prompt.catch_up()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action != "perform":
            return True
        is_for_a_table = self.keymap.actions[str(parameters[0])].pane == "tables"
        is_covered = self.prompt.is_open or len(self.screen_stack) > 1
        return not is_covered and (self.session.panes.in_tables or not is_for_a_table)

    def action_perform(self, name: str) -> None:
        self.perform(self.keymap.actions[name])

    def perform(self, action: Action) -> None:
        needs_no_lane = action.name in WITHOUT_LANES or (
            action.pane == "tables" and action.name != "open_row"
        )
        if self.comparing.shows_both and action.name in OF_ONE_RUN:
            self.session.say("This needs one run: Enter on a lane opens its own.")
        elif self.charts.is_shown and action.name in ON_CHARTS:
            self.session.panes.in_tables = False
            with self.session.jobs.guard():
                if board := self.charts.board:
                    ON_CHARTS[action.name](self, board)
        elif self.session.rows or action.name in WHILE_EMPTY or (needs_no_lane and self.session.has_tables):
            if action.pane != "any":
                self.session.panes.in_tables = action.pane == "tables"
            if action.pane == "timeline" and self.charts.is_shown:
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
        for question in self.tables.questions:
            for tab in self.tables.tabs_of(question):
                yield SystemCommand(
                    f"Show {question.title}: {tab.title}", "", partial(self._show_table, tab.title)
                )

    def _show_table(self, title: str) -> None:
        self.tables.enter(title)
        self.session.changed()

    def replay_finding(self) -> None:
        view = self.tables.view_of(findings.TAB)
        view.update(view.width)
        self.overlays.toggle_replay(findings.change_of(self.session.run, view.selected_row))

    def clear(self) -> None:
        self.overlays.end_replay()
        self.tables.leave_details()
        self.charts.view, self.charts.marked_from = replace(self.charts.view, keys=()), None
        moves.clear(self.session)

    def go_back(self) -> None:
        if self.overlays.is_replay:
            self.overlays.end_replay()
        elif self.tables.tab is details.TAB and self.session.panes.in_tables:
            self.session.panes.in_tables = False
        elif not self.session.can_go_back and self.comparing.go_back():
            self._take_load()
        else:
            self.session.go_back()
            if self.charts.is_wanted is False and not self.session.can_go_back:
                self.charts.is_wanted = None  # as the explorer opened
        self.tables.leave_details()

    def ask(self, label: str, example: str, submit: Callable[[str], None]) -> None:
        self.prompt.open(label, example, submit)

    def when_done(self, work: Callable[[Report], str], then: Callable[[str], None]) -> None:
        job: Job[str] = Job(self.session.jobs, lambda: then(job.latest or ""))
        job.get(True, work)

    def switch_pane(self) -> None:
        self.session.panes.in_tables = not self.session.panes.in_tables
        self.tables.show(self.tables.tab.title)

    def open_selection(self) -> None:
        if isinstance(self.session.row, TrackRow):
            self.tables.show(details.TAB.title)
        elif self.comparing.shows_both and not isinstance(self.session.row, GroupRow):
            self.comparing.open_side()
        else:
            arranging.open_row(self.session)
        self.session.changed()

    def on_timeline_double_clicked(self) -> None:
        self.open_selection()

    def show_help(self) -> None:
        from rl_insight_tui.app.widgets.help import Help

        tables, about = self.tables, []
        if self.session.panes.in_tables and (row := tables.selected_row) and tables.state.table:
            titles = [column.title for column in tables.state.table.columns]
            about = [*about_row(tables.tab, row, tables.state.table.columns), *meanings(titles)]
        elif self.session.rows and not self.charts.is_shown:
            about = about_cursor(self.session)
        self.push_screen(
            Help(self.keymap, "This row" if self.session.panes.in_tables else "Under the cursor", about)
        )

    def show_shared(self, command: str) -> None:
        from rl_insight_tui.app.widgets.help import Shared

        self.shared_command = command
        self.copy_to_clipboard(command)
        self.push_screen(Shared(command))

    def _colours(self) -> Colours:
        if self.no_color or self.console.color_system is None:
            return "none"
        return "sixteen" if self.console.color_system == "standard" else "many"

    def _apply_look(self) -> None:
        self._look = LookFilter(self.look)
        self.theme = f"textual-{self.look.theme}"

    def watch_look(self) -> None:
        self._apply_look()
        for part in self._parts:
            part.refresh()

    def switch_theme(self) -> None:
        self.look = replace(self.look, theme="light" if self.look.theme == "dark" else "dark")

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [self._look] if self._look.enabled else []
