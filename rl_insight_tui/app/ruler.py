"""Step marks and times above the lanes."""

from rich.segment import Segment
from textual.strip import Strip

from rl_insight_tui.app.line_widget import LineWidget
from rl_insight_tui.base.text import duration
from rl_insight_tui.render import palette
from rl_insight_tui.render.lanes import clip
from rl_insight_tui.render.ruler import step_row, time_row
from rl_insight_tui.render.viewport import Viewport


class Ruler(LineWidget):
    DEFAULT_CSS = "Ruler { height: 2; }"

    def view_changed(self, previous: Viewport) -> None:
        if previous.window != self.session.view.window:
            self.refresh()

    def render_line(self, y: int) -> Strip:
        session, view = self.session, self.session.view
        if not session.run.lanes:
            return self.strip([])
        if y == 0:
            caption, row = duration(view.span_ns), Segment(step_row(session.steps, view), palette.PLAIN)
        else:
            caption, row = "compute", Segment(time_row(view), palette.DIM)
        gutter = clip(f"↔ {caption} " if y == 0 else f"{caption} ", session.gutter_cells, align_right=True)
        return self.strip([Segment(gutter, palette.DIM), row])
