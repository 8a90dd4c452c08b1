"""Applies the theme, the terminal's colours and ASCII to every line on its way out."""

from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter

from rl_insight_tui.render.theme import Look, restyled, to_ascii


class LookFilter(LineFilter):
    def __init__(self, look: Look) -> None:
        super().__init__(enabled=look != Look())
        self.look = look

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        look = self.look
        return [
            Segment(to_ascii(text) if look.ascii else text, restyled(style or Style(), look))
            for text, style, _ in segments
        ]
