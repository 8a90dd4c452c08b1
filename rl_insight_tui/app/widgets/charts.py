"""A log's charts, in the place of the lanes. They share the timeline's cursor, and move it by steps."""

from collections.abc import Hashable, Iterator

import numpy as np
from rich.text import Text
from textual import events
from textual.strip import Strip

from rl_insight_tui.app.jobs import Job
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.widgets.line_widget import LineWidget
from rl_insight_tui.render.charts.dashboard import Dashboard
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.report.styled import PhaseColours
from rl_insight_tui.store.log import Log


class Charts(LineWidget):
    DEFAULT_CSS = "Charts { display: none; }"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.is_wanted: bool | None = None  # None: if the run has no traces
        self.view = Viewport()
        self.keys: tuple[str, ...] = ()  # those that the user has asked to chart, the latest first
        self.found: list[str] = []  # the keys that match the search
        self.marked_from: int | None = None  # the step at which a mark began
        self.compared: tuple[Dashboard, Dashboard] | None = None  # two logs, while their comparison is shown
        self._job: Job[Dashboard] = Job(session.jobs)
        self._dashboard: Dashboard | None = None
        self._cursor_ns: int | None = None  # the timeline's, when the two last agreed

    @property
    def shown_log(self) -> Log | None:
        log = self.session.run.log
        return log if log and log.kept else None

    @property
    def is_shown(self) -> bool:
        if self.is_wanted is False or self.shown_log is None:
            return self.is_wanted is not False and self.compared is not None
        return self.is_wanted or self.session.run.is_log_only

    @property
    def dashboard(self) -> Dashboard | None:
        """Returns the shown log's charts. While those of a followed log are made anew, the last ones stay."""
        if (log := self.shown_log) is None:
            return None
        colours = PhaseColours.of(self.session.run.phases)
        self._job.get(id(log), lambda report: Dashboard(log, colours))
        if (dashboard := self._job.latest) and dashboard is not self._dashboard:
            self._take(dashboard)
        if self._dashboard and self.session.rows and self.session.view.cursor_ns != self._cursor_ns:
            self._follow_timeline(self._dashboard)
        self.view = self._clamped(self.view)
        return self._dashboard

    def _clamped(self, view: Viewport) -> Viewport:
        panes = self.session.panes
        return (
            self._dashboard.clamp(view, max(1, panes.width - 2), panes.timeline_lines)
            if self._dashboard
            else view
        )

    def _take(self, dashboard: Dashboard) -> None:
        old, view, self._dashboard = self._dashboard, self.view, dashboard
        if old is None or old.columns(view).count >= len(old.steps):
            self.view = dashboard.whole()
        if old and (old.step(view) < old.steps[-1] or not self.session.loading.following):
            self.view = dashboard.at_step(self.view, old.step(view))
        else:
            self.view = dashboard.moved(self.view, len(dashboard.steps))
        if old is None and self.session.view.cursor_ns == self.session.run.start_ns:
            self.show(self.view)  # the newest step is the one to open on

    def _follow_timeline(self, dashboard: Dashboard) -> None:
        spans, self._cursor_ns = self.session.lane.spans, self.session.view.cursor_ns
        if (index := spans.index_at(self._cursor_ns)) is not None and spans.step[index] >= 0:
            self.view = dashboard.at_step(self.view, int(spans.step[index]))

    def step_ns(self) -> tuple[int, int] | None:
        """Returns where the cursor's step lies on the lane."""
        if not (self._dashboard and self.session.rows):
            return None
        spans = self.session.lane.spans
        own = np.flatnonzero(spans.step == self._dashboard.step(self.view))
        return (int(spans.starts[own[0]]), int(spans.ends[own[-1]])) if len(own) else None

    def show(self, view: Viewport) -> None:
        self.view, session = self._clamped(view), self.session
        if bounds_ns := self.step_ns():
            session.move(session.view.move_cursor(sum(bounds_ns) // 2))
        self._cursor_ns = session.view.cursor_ns
        session.changed()

    def depends_on(self) -> Hashable:
        return (
            self.dashboard,
            self.compared,
            self.view,
            self.keys,
            self.session.panes.timeline_lines,
            self.session.panes.in_colour,
        )

    def draw(self) -> Iterator[Strip]:
        panes = self.session.panes
        size, lines = (max(1, panes.width - 2), panes.timeline_lines, panes.in_colour), []
        if self.compared:
            lines = self.compared[0].compared(self.compared[1], *size)
        elif self._dashboard:
            lines = self._dashboard.lines(self.view, *size, self.keys)
        yield from (self.strip(Text.assemble(" ", line)) for line in lines)

    def on_mouse_down(self, event: events.MouseEvent) -> None:
        panes = self.session.panes
        if self._dashboard and not self.compared:
            panes.in_tables = False
            self.show(self._dashboard.clicked(self.view, event.x - 1, panes.width - 2, panes.timeline_lines))

    def on_mouse_scroll_up(self) -> None:
        self._zoom(0.5)

    def on_mouse_scroll_down(self) -> None:
        self._zoom(2)

    def _zoom(self, factor: float) -> None:
        if self._dashboard and not self.compared:
            self.show(self.view.zoom(factor))
