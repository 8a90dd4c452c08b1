"""Takes the run from the loader as it grows, and chooses what the explorer opens on."""

import time
from collections.abc import Callable
from dataclasses import replace

from rl_insight_tui.analysis.live import LiveLoad
from rl_insight_tui.app import sharing
from rl_insight_tui.app.controls import Controls
from rl_insight_tui.app.open_lanes import is_small
from rl_insight_tui.app.tables import why
from rl_insight_tui.base.bookmark import Bookmark
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.report.views.view import has_device
from rl_insight_tui.store.run import Run

_LINES_FOR_TRACKS, _MOST_BARE_LANES = 40, 2


class RunUpdates:
    def __init__(
        self,
        app: Controls,
        load: LiveLoad,
        bookmark: Bookmark | None,
        post: Callable[[Callable[[], None]], object],
    ) -> None:
        self._app, self._load, self._bookmark, self._post = app, load, bookmark, post
        self.is_due = False
        self.is_untouched = bookmark is None  # until the user presses a key

    def ask(self) -> None:
        """Asks for the newest run to be taken. Any thread may call it."""
        if not self.is_due:
            self.is_due = True
            self._post(self.take)

    def take(self) -> None:
        self.is_due = False
        app, session, state = self._app, self._app.session, self._load.state
        if app.comparing.current:  # what arrives meanwhile is taken on going back
            return
        run = state.run
        is_empty = not (run and (run.drawn_lanes or run.attachments))
        if state.runs:
            app.exit()  # The command goes on with the list of runs.
            return
        if state.finished and (self._load.error or (is_empty and not session.loading.following)):
            app.exit()  # the command says why, where the message stays on screen
            return
        session.loading.progress = None if state.finished else (state.loaded.indexed, state.loaded.to_index)
        if early := self._load.early_ending:
            session.notice = "" if state.finished else early
            self._load.early_ending = session.notice
        if run and run is not session.run and (run.drawn_lanes or state.finished):
            if self._load.follow and state.finished:
                session.loading.watch.update(run, time.time())
            self._set_run(run)
        if state.finished and self._bookmark and session.rows:
            sharing.restore(app, self._bookmark)
            self._bookmark = None
        elif state.finished and self.is_untouched and not self._load.follow:
            self._choose_opening_view()
        session.changed()

    def _set_run(self, run: Run) -> None:
        session = self._app.session
        session.notice = session.notice if session.rows else ""
        session.set_run(run)
        if not run.drawn_lanes:
            session.panes.in_tables = True
            worst = next((problem for problem in run.problems if problem.severity is not Severity.NOTE), None)
            session.notice = f"{worst.path}: {worst.message}" if worst else ""

    def _choose_opening_view(self) -> None:
        """Chooses the first colours, and whether a lane begins opened.

        Grey bars say little, so classes colour a run with no phases. On a tall screen a lane opens if it is
        the only one, or if its own row has no states to show.
        """
        session, run = self._app.session, self._app.session.run
        if run.drawn_lanes and is_small(run) and not run.is_log_only:
            self._app.overlays.shows_classes = not run.phases and has_device(run)
            is_bare = not run.has_states and len(run.drawn_lanes) <= _MOST_BARE_LANES
            if (len(run.drawn_lanes) == 1 or is_bare) and session.panes.height >= _LINES_FOR_TRACKS:
                session.arrange(
                    replace(session.arrangement, opened=tuple(each.label for each in run.drawn_lanes))
                )

    def leave_empty_findings(self) -> None:
        """Gives the timeline the keys if there is no finding to choose, and opens traces on their account."""
        session, tables = self._app.session, self._app.tables
        table = tables.state.table if tables.spec is why.FINDINGS else None
        if self.is_untouched and session.rows and table is not None and not len(table):
            session.panes.in_tables = self.is_untouched = False
            if why.ACCOUNT in tables.specs:
                tables.show(why.ACCOUNT.title)
            session.changed()
