"""The application: lays the widgets out, feeds them the run as it loads, and hands keys to actions."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from textual import events
from textual.app import App, ComposeResult, SystemCommand
from textual.filter import LineFilter
from textual.screen import Screen

from rl_insight_tui.analysis.live import LiveLoad
from rl_insight_tui.analysis.scope import Report
from rl_insight_tui.app import arranging, sharing
from rl_insight_tui.app.actions import WHILE_EMPTY, WITHOUT_LANES, Action
from rl_insight_tui.app.bars import Footer, Header, Legend, Status
from rl_insight_tui.app.jobs import Job
from rl_insight_tui.app.keymap import Keymap
from rl_insight_tui.app.links import LastArrival
from rl_insight_tui.app.look import LookFilter
from rl_insight_tui.app.minimap import Minimap
from rl_insight_tui.app.prompt import Prompt
from rl_insight_tui.app.ruler import Ruler
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.table_pane import TablePane
from rl_insight_tui.app.tabs import TABS
from rl_insight_tui.app.timeline import Timeline
from rl_insight_tui.base.bookmark import Bookmark
from rl_insight_tui.base.config import Config
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.render.rows import TrackRow
from rl_insight_tui.render.screen import FIXED_LINES
from rl_insight_tui.render.theme import Colours, Look, terminal_theme

_BAR_LINES = 3  # header, status and hints


class Explorer(App[None], inherit_bindings=False):
    CSS = """
    Screen { overflow: hidden; }
    CommandList > .option-list--option-highlighted { background: #3a3a3a; color: #ffffff; }
    """
    timeline: Timeline
    tables: TablePane
    last_arrival: LastArrival

    def __init__(
        self,
        load: LiveLoad,
        config: Config | None = None,
        *,
        only_ascii: bool = False,
        bookmark: Bookmark | None = None,
        command: Sequence[str] = (),
    ) -> None:
        """`command` opens the same run, and is what a shared view begins with."""
        config = config or Config()
        self._look = LookFilter(Look())
        super().__init__()
        self.animation_level = "none"  # animation resends the screen many times over
        self.keymap = Keymap(config.keys)
        self.command = list(command) or ["rl-insight-tui", *map(os.path.abspath, load.paths)]
        self.shared_command = ""
        self.prompt: Prompt | None = None
        self._load, self._bookmark = load, bookmark
        self._redraw_due = self._load_due = self._any_key = False
        self._set_look(Look(config.theme or terminal_theme(), self._colours(), only_ascii))

        self.session = session = Session(self.call_later, self._changed)
        session.following = load.follow
        self.last_arrival = LastArrival(session)
        self.timeline, self.tables = Timeline(session), TablePane(session, load.options)
        footer = Footer(
            session, lambda w: self.prompt.line(w) if self.prompt else self.keymap.hints(session, w)
        )
        above, below = (
            (Header(session), Minimap(session), Ruler(session)),
            (Legend(session), Status(session)),
        )
        self._parts = (*above, self.timeline, *below, self.tables, footer)

    def compose(self) -> ComposeResult:
        yield from self._parts

    def on_mount(self) -> None:
        self.session.set_size(*self.size)
        self._load.on_change = self._load_changed
        self._take_load()
        self._redraw()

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
        state, session = self._load.state, self.session
        run = state.run
        is_empty = not (run and (run.lanes or run.attachments))
        if state.finished and (self._load.error or (is_empty and not session.following)):
            self.exit()  # the command says why, where the message stays on screen
            return
        session.progress = None if state.finished else (state.loaded.indexed, state.loaded.to_index)
        if run and run is not session.run and (run.lanes or state.finished):
            session.notice = session.notice if session.rows else ""
            session.set_run(run)
            if not run.lanes:
                session.in_tables = True
                worst = next((p for p in run.problems if p.severity is not Severity.NOTE), None)
                session.notice = f"{worst.path}: {worst.message}" if worst else ""
            if session.has_tables and self.tables.tab not in self.tables.tabs:
                self.tables.tab = self.tables.tabs[0]
        if state.finished and self._bookmark and session.rows:
            sharing.restore(session, self._bookmark)
            self.tables.show(self._bookmark.table)
            self._bookmark = None
        session.changed()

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
        session = self.session
        only_tables = session.has_tables and not session.rows
        for part in self._parts:
            if isinstance(part, Minimap | Ruler | Legend) and part.display == only_tables:
                part.display = not only_tables
            part.redraw()
            if part is self.timeline:
                # Tracks come and go with the view, and must not move the tables about.
                most = min(len(session.rows) + 1, session.timeline_lines)
                lines = (
                    most
                    if session.arrangement.opened
                    else len(self.timeline.row_at) or session.timeline_lines
                )
                lines = 0 if only_tables else lines
                if part.styles.height is None or part.styles.height.value != lines:
                    part.styles.height = lines
                self.tables.lines = session.height - (_BAR_LINES if only_tables else FIXED_LINES) - lines
        # With no finding to choose, the keys belong to the timeline.
        findings = self.tables.state.table if self.tables.tab is TABS[0] else None
        if (
            session.rows
            and session.in_tables
            and not self._any_key
            and findings is not None
            and not len(findings)
        ):
            session.in_tables, self._any_key = False, True
            session.changed()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key) and event.key in ("ctrl+c", "ctrl+q"):
            self.exit()
        elif isinstance(event, events.Key | events.Paste) and len(self.screen_stack) == 1:
            self._any_key, self.session.notice = True, ""
            if isinstance(event, events.Key):
                self._press(
                    event.character if event.is_printable and "+" not in event.key else None, event.key
                )
            elif self.prompt:
                self.prompt.type(event.text.strip("\r\n"))
            self.session.changed()
        else:
            await super().on_event(event)

    def _press(self, character: str | None, key: str) -> None:
        if (prompt := self.prompt) is None:
            in_tables = self.session.in_tables
            if action := self.keymap.find(character or key, in_tables) or self.keymap.find(key, in_tables):
                self.perform(action)
        elif character:
            prompt.type(character)
        elif key in ("enter", "escape"):
            self.prompt = None
            if key == "enter":
                prompt.submit(prompt.text)
        else:
            prompt.edit(key)

    def perform(self, action: Action) -> None:
        needs_no_lane = action.name in WITHOUT_LANES or (
            action.pane == "tables" and action.name != "open_row"
        )
        if self.session.rows or action.name in WHILE_EMPTY or (needs_no_lane and self.session.has_tables):
            if action.pane != "any":
                self.session.in_tables = action.pane == "tables"
            action.perform(self)
        self.session.changed()

    def get_system_commands(self, screen: Screen[Any]) -> Iterator[SystemCommand]:
        for action in self.keymap.actions.values():
            if action.name != "palette":
                title = f"{'Table: ' if action.pane == 'tables' else ''}{action.description}"
                yield SystemCommand(
                    title, f"{' '.join(action.key_names)}  ({action.name})", partial(self.perform, action)
                )

    def ask(self, label: str, example: str, submit: Callable[[str], None]) -> None:
        self.prompt = Prompt(label, example, submit)

    def when_done(self, work: Callable[[Report], str], then: Callable[[str], None]) -> None:
        job: Job[str] = Job(self.session.jobs, lambda: then(job.latest or ""))
        job.get(True, work)

    def switch_pane(self) -> None:
        self.session.in_tables = not self.session.in_tables
        self.tables.show(self.tables.tab.title)

    def open_selection(self) -> None:
        if isinstance(self.session.row, TrackRow):
            self.tables.show("Details")
        else:
            arranging.open_row(self.session)
        self.session.changed()

    def on_timeline_double_clicked(self) -> None:
        self.open_selection()

    def show_help(self) -> None:
        from rl_insight_tui.app.help import Help

        self.push_screen(Help(self.keymap))

    def _colours(self) -> Colours:
        if self.no_color or self.console.color_system is None:
            return "none"
        return "sixteen" if self.console.color_system == "standard" else "many"

    def _set_look(self, look: Look) -> None:
        self._look = LookFilter(look)
        self.theme = f"textual-{look.theme}"

    def switch_theme(self) -> None:
        look = self._look.look
        self._set_look(replace(look, theme="light" if look.theme == "dark" else "dark"))
        for part in self._parts:
            part.refresh()

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [self._look] if self._look.enabled else []
