"""One line of typed input. It takes keys straight from the app, so that none typed ahead go astray."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from rich.text import Text

from rl_insight_tui.base.text import printable
from rl_insight_tui.render import palette

_MAX_CHARACTERS = 2000


@dataclass
class Prompt:
    label: str
    example: str
    submit: Callable[[str], None]
    text: str = ""

    def type(self, text: str) -> None:
        self.text = (self.text + printable(text))[:_MAX_CHARACTERS]

    def edit(self, key: str) -> None:
        if key == "backspace":
            self.text = self.text[:-1]
        elif key == "ctrl+w":
            self.text = re.sub(r"\S*\s*$", "", self.text, count=1)
        elif key == "ctrl+u":
            self.text = ""

    def line(self, width: int) -> Text:
        room = max(1, width - len(self.label) - 2)
        typed = Text(self.text[-room:])
        while typed.cell_len > room:
            typed = typed[1:]
        example = "" if self.text else f" {self.example}"
        return Text.assemble(
            (self.label, palette.STRONG), " ", typed, (" ", palette.CURSOR), (example, palette.DIM)
        )
