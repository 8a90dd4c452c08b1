"""Above the lanes: step marks and times."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from rich.segment import Segment
from textual import events
from textual.strip import Strip

from rl_insight_tui.app.widgets.line_widget import LineWidget
from rl_insight_tui.base.text import duration
from rl_insight_tui.render import palette
from rl_insight_tui.render.clipping import clip
from rl_insight_tui.render.timeline.rows import restyle
from rl_insight_tui.render.timeline.ruler import step_row, time_row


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
