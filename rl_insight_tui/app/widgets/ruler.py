"""Above the lanes: the step marks and times, and the whole run on one line with the view marked on it."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial

from rich.segment import Segment
from textual import events
from textual.strip import Strip

from rl_insight_tui.analysis.scope import OnProgress
from rl_insight_tui.app.jobs import Job
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.widgets.line_widget import LineWidget
from rl_insight_tui.base.text import duration
from rl_insight_tui.render import palette
from rl_insight_tui.render.clipping import clip
from rl_insight_tui.render.timeline.lanes import LanePainter, Line
from rl_insight_tui.render.timeline.rows import restyle
from rl_insight_tui.render.timeline.ruler import step_row, time_row, with_window
from rl_insight_tui.render.timeline.viewport import Viewport


class Ruler(LineWidget):
    """A drag along it marks a range."""

    DEFAULT_CSS = "Ruler { height: 2; }"

    def depends_on(self) -> Hashable:
        return self.session.painter, self.session.view.window, self.session.mark_ns

    def draw(self) -> Iterator[Strip]:
        session, view, mark_ns = self.session, self.session.view, self.session.mark_ns
        if not session.rows:
            return
        times = [Segment(time_row(view), palette.DIM)]
        if mark_ns and mark_ns[1] >= view.start_ns and mark_ns[0] < view.end_ns:
            first, last = (
                max(0, view.column_of(mark_ns[0])),
                min(view.columns, view.column_of(mark_ns[1]) + 1),
            )
            times = restyle(times, first, last, palette.MARKED)
        steps = [Segment(step_row(session.steps, view), palette.PLAIN)]
        shares = "compute " if session.run.has_states else ""
        for caption, line in ((f"↔ {duration(view.end_ns - view.start_ns)} ", steps), (shares, times)):
            yield self.strip(
                [Segment(clip(caption, session.gutter_cells, align_right=True), palette.DIM), *line]
            )

    def _point(self, event: events.MouseEvent) -> None:
        session, view = self.session, self.session.view
        session.move(replace(view, cursor_ns=view.time_of(event.x - session.gutter_cells)))

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if self.session.rows:
            self.capture_mouse()
            self._point(event)
            self.session.anchor_ns = self.session.view.cursor_ns

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self.app.mouse_captured is self:
            self._point(event)

    def on_mouse_up(self, event: events.MouseUp) -> None:
        if self.app.mouse_captured is self:
            self.release_mouse()
            self._point(event)
            mark_ns, self.session.anchor_ns = self.session.mark_ns, None
            self.session.set_mark(
                mark_ns if mark_ns and mark_ns[0] < mark_ns[1] else self.session.scope.range_ns
            )


def _overview(painter: LanePainter, whole: Viewport, report: OnProgress) -> Line:
    return painter.paint(painter.cells(painter.run.drawn_lanes, whole))[0].lines[0]


class Minimap(LineWidget):
    """All lanes summed over the whole run. A click or a drag moves the view there."""

    DEFAULT_CSS = "Minimap { height: 1; }"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._job: Job[Line] = Job(session.jobs)

    def depends_on(self) -> Hashable:
        return self.session.painter.run, self.session.view.window, id(self._job.latest)

    def draw(self) -> Iterator[Strip]:
        session, whole = self.session, self.session.whole_run()
        if session.rows:
            line = self._job.get(
                (session.painter.run, whole.window), partial(_overview, session.painter, whole)
            )
            gutter = Segment(clip("run ", session.gutter_cells, align_right=True), palette.DIM)
            yield self.strip(
                [gutter, *with_window(line or [Segment(" " * whole.columns)], whole, session.view)]
            )

    def on_mouse_down(self, event: events.MouseEvent) -> None:
        session, view = self.session, self.session.view
        if session.rows:
            time_ns = session.whole_run().time_of(event.x - session.gutter_cells)
            session.move(replace(view.pan(view.column_of(time_ns) - view.columns // 2), cursor_ns=time_ns))

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if event.button:
            self.on_mouse_down(event)
