"""The whole run on one line, with the view marked on it."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial

from rich.segment import Segment
from textual import events
from textual.strip import Strip

from rl_insight_tui.analysis.scope import Report
from rl_insight_tui.app.jobs import Job
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.widgets.line_widget import LineWidget
from rl_insight_tui.render import palette
from rl_insight_tui.render.clipping import clip
from rl_insight_tui.render.timeline.lanes import LanePainter, Line
from rl_insight_tui.render.timeline.ruler import with_window
from rl_insight_tui.render.timeline.viewport import Viewport


def _overview(painter: LanePainter, whole: Viewport, report: Report) -> Line:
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
