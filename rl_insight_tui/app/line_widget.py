"""The base of our widgets: they draw whole lines from the session, and never parse markup."""

from collections.abc import Iterable

from rich.segment import Segment
from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget

from rl_insight_tui.app.session import Session
from rl_insight_tui.render import palette
from rl_insight_tui.render.viewport import Viewport


class LineWidget(Widget):
    ALLOW_SELECT = False

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        session.on_view.append(self.view_changed)
        session.on_run.append(self.run_changed)

    def view_changed(self, previous: Viewport) -> None:
        """Textual resends all that is refreshed, so refresh only what changed."""

    def run_changed(self) -> None:
        self.refresh()

    def strip(self, content: Text | Iterable[Segment]) -> Strip:
        """Padded to the widget. Every segment gets a style, which Textual needs under NO_COLOR."""
        segments = content.render(self.app.console) if isinstance(content, Text) else content
        base = self.rich_style + palette.PLAIN
        return Strip(Segment.apply_style(segments, base)).adjust_cell_length(self.size.width, base).simplify()
