"""The base of our widgets, which draw whole lines and never parse markup, and the filter that themes them."""

import re
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import zip_longest

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.color import TRANSPARENT, Color
from textual.filter import LineFilter
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from rl_insight_tui.app.session import Session
from rl_insight_tui.render import palette
from rl_insight_tui.render.screen import same_end_cells
from rl_insight_tui.render.theme import Appearance, restyled, to_ascii

_BEFORE_UNIT, _TIE = re.compile(r"(?<=\d) (?=(?:[mµn]?s|h)\b)"), "\ue000"
_KEPT_STYLES = 1024
_NEARLY_ALL = 0.6  # of a line. Cutting the rest off costs more time than its bytes do


class _WholeStrip(Strip):
    def divide(self, cuts: Iterable[int]) -> Sequence[Strip]:
        """Cuts the strip, but returns a whole one as it is.

        Textual would cache the strip in itself, and collecting such cycles holds up a frame.
        """
        cuts = list(cuts)
        return [self] if cuts == [self.cell_length] else super().divide(cuts)


class LineWidget(Widget):
    """A widget that refreshes only its changed cells, since Textual resends all that is refreshed."""

    ALLOW_SELECT = False
    PAPER = palette.PAGE

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self._strips: list[Strip] = []
        self._drawn_from: Hashable = None
        # By identity, since hashing styles was a tenth of a frame. Keeping each style keeps its id taken.
        self._on_paper: dict[int, tuple[Style, Style | None]] = {}

    def draw(self) -> Iterable[Strip]:
        raise NotImplementedError

    async def on_event(self, event: events.Event) -> None:
        with self.session.jobs.guard():  # for the mouse, whose handlers are no actions
            await super().on_event(event)

    def depends_on(self) -> Hashable:
        """Returns all that the drawing depends on besides the size, or None to draw after every change."""
        return None

    def redraw(self) -> None:
        old, width = self._strips, self.session.panes.width
        try:
            if (inputs := self.depends_on()) is not None and (inputs, width) == self._drawn_from:
                return
            self._strips, self._drawn_from = list(self.draw()), (inputs, width)
        except Exception as error:  # shown in this pane, while the others go on
            note = Text(f" {self.session.jobs.describe(error)}", palette.ALERT)
            self._strips, self._drawn_from = [self.strip(note)], None
        regions, top = [], self.region.y
        for y, (before, after) in enumerate(zip_longest(old, self._strips), top):
            if before is None or after is None or before.cell_length != width:
                regions.append(Region(0, y, width, 1))
            elif before is not after and before != after:
                # Textual resends a line from its start, whatever the region.
                cells = width - same_end_cells(list(before), list(after))
                regions.append(Region(0, y, width if cells > _NEARLY_ALL * width else max(1, cells), 1))
        if regions:
            # Widgets that refresh themselves report one by one, and the late ones miss the frame.
            self.screen.refresh(*regions)

    @property
    def drawn_lines(self) -> int:
        return len(self._strips)

    def set_lines(self, lines: int) -> None:
        if self.styles.height is None or self.styles.height.value != lines:
            self.styles.height = lines

    def render_lines(self, crop: Region) -> list[Strip]:
        """Returns our finished lines, and skips Textual's styling of each one."""
        lines = []
        for y in crop.line_range:
            strip = self._strips[y] if y < len(self._strips) else self.strip([])
            strip = (
                strip.crop_extend(crop.x, crop.right, self.PAPER)
                if crop.width != strip.cell_length
                else strip
            )
            for each in self.app.get_line_filters():
                strip = _WholeStrip(strip.apply_filter(each, TRANSPARENT), strip.cell_length)
            lines.append(strip)
        return lines

    def segments(self, text: Text) -> Iterable[Segment]:
        if text.style and not text.spans:
            return [Segment(text.plain, self.app.console.get_style(text.style))]
        return text.render(self.app.console)

    def wrapped(self, text: Text, width: int) -> list[Text]:
        """Wraps a text, and keeps each number on the line of its unit."""
        text = text.copy()
        text.plain = _BEFORE_UNIT.sub(_TIE, text.plain)
        lines = list(text.wrap(self.app.console, max(8, width)))
        for line in lines:
            line.plain = line.plain.replace(_TIE, " ")
        return lines

    def strip(self, content: Text | Iterable[Segment]) -> Strip:
        """Returns a line padded to the width of the screen."""
        segments = list(self.segments(content) if isinstance(content, Text) else content)
        return self.exact_strip(Segment.adjust_line_length(segments, self.session.panes.width))

    def exact_strip(self, segments: Iterable[Segment]) -> Strip:
        """Joins segments that are as wide as the screen. Each gets a style, which Textual's filters need."""
        merged: list[Segment] = []
        last, known = None, self._on_paper
        for segment in segments:
            text, own, _ = segment
            if (found := known.get(id(own))) is None:
                found = self._learn(own)
            if found[0] is last:  # each change of style costs bytes on the wire
                merged[-1] = Segment(merged[-1].text + text, last)
            elif text:
                merged.append(segment if (last := found[0]) is own else Segment(text, last))
        return _WholeStrip(merged, self.session.panes.width)

    def _learn(self, own: Style | None) -> tuple[Style, Style | None]:
        if len(self._on_paper) > _KEPT_STYLES:
            self._on_paper.clear()
        style = self.PAPER + own
        self._on_paper[id(own)] = found = _shared(own if own and own == style else style), own
        return found


@lru_cache(maxsize=_KEPT_STYLES)
def _shared(style: Style) -> Style:
    """Returns one object for all equal styles."""
    return style


class AppearanceFilter(LineFilter):
    def __init__(self, appearance: Appearance) -> None:
        super().__init__(enabled=appearance != Appearance())
        self.appearance = appearance

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        appearance = self.appearance
        return [
            Segment(to_ascii(text) if appearance.ascii else text, restyled(style or Style(), appearance))
            for text, style, _ in segments
        ]
