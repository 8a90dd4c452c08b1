"""The base of our widgets: they draw whole lines from the session, and never parse markup."""

from collections.abc import Hashable, Iterable
from functools import lru_cache
from itertools import zip_longest

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.color import TRANSPARENT
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from rl_insight_tui.app.session import Session
from rl_insight_tui.render import palette
from rl_insight_tui.render.screen import changed_cells


class LineWidget(Widget):
    """Textual resends all that is refreshed, so only the cells that differ from the last drawing are."""

    ALLOW_SELECT = False
    PAPER = palette.PAGE

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self._strips: list[Strip] = []
        self._drawn_from: Hashable = None

    def draw(self) -> Iterable[Strip]:
        raise NotImplementedError

    def depends_on(self) -> Hashable:
        """All that the drawing depends on besides the size, or None to draw after every change."""
        return None

    def redraw(self) -> None:
        inputs, width = self.depends_on(), self.session.panes.width
        if inputs is not None and (inputs, width) == self._drawn_from:
            return
        old, self._strips, self._drawn_from = self._strips, list(self.draw()), (inputs, width)
        regions = []
        for y, (before, after) in enumerate(zip_longest(old, self._strips)):
            if before is None or after is None or before.cell_length != width:
                regions.append(Region(0, y, width, 1))
            elif before != after:
                first, last = changed_cells(list(before), list(after), width)
                regions.append(Region(first, y, max(1, last - first), 1))
        if regions:
            self.refresh(*regions)

    def render_lines(self, crop: Region) -> list[Strip]:
        """Our lines are finished, so Textual's styling of each one is skipped."""
        lines = []
        for y in crop.line_range:
            strip = self._strips[y] if y < len(self._strips) else self.strip([])
            strip = (
                strip.crop_extend(crop.x, crop.right, self.PAPER)
                if crop.width != strip.cell_length
                else strip
            )
            for each in self.app.get_line_filters():
                strip = strip.apply_filter(each, TRANSPARENT)
            lines.append(strip)
        return lines

    def strip(self, content: Text | Iterable[Segment]) -> Strip:
        """Padded to the screen. Every segment gets a style, which Textual's filters need."""
        paper, width = self.PAPER, self.session.panes.width
        segments = content.render(self.app.console) if isinstance(content, Text) else content
        if isinstance(content, Text) and content.style and not content.spans:
            segments = [Segment(content.plain, self.app.console.get_style(content.style))]
        styled = [Segment(text, _on_paper(paper, style)) for text, style, _ in segments if text]
        return Strip(Segment.simplify(Segment.adjust_line_length(styled, width, paper)), width)


@lru_cache(maxsize=1024)
def _on_paper(paper: Style, style: Style | None) -> Style:
    return paper + style
