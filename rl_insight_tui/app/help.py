"""The help screen, made from the bindings themselves so that it cannot drift from them."""

from collections.abc import Sequence
from typing import ClassVar

from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.keys import format_key
from textual.screen import ModalScreen
from textual.widgets import Static

from rl_insight_tui.render import palette
from rl_insight_tui.render.cells import UNICODE

_READING = (
    ("colour", "the phase"),
    (UNICODE.heights[:-1], "how much of the cell's captured time is busy"),
    (f"{UNICODE.comm} {UNICODE.sparse_comm}", "mostly communication, which includes waiting for peers"),
    (UNICODE.copy, "mostly memory copies"),
    (UNICODE.idle, "idle"),
    ("blank", "not captured, which is never counted as idle"),
    ("r2 58%", "the lane's compute share of its captured time on screen"),
    ("~3", "a step number that was inferred"),
    ("slowest", "most time of its own beyond the median rank's, waits left out"),
)


class Help(ModalScreen[None]):
    DEFAULT_CSS = """
    Help { align: center middle; }
    Help > VerticalScroll { width: 78; max-width: 100%; height: auto; max-height: 100%; padding: 0 1;
        border: round #8a8a8a; background: #1c1c1c; scrollbar-size-vertical: 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,question_mark,q", "dismiss", "Close")]

    def __init__(self, sections: dict[str, Sequence[BindingType]]) -> None:
        super().__init__()
        self._sections = sections

    def compose(self) -> ComposeResult:
        with VerticalScroll() as box:
            box.border_title, box.border_subtitle = "Help", "↑↓ scroll · esc close"
            yield Static(_grid("Reading the lanes", [list(row) for row in _READING]))
            for title, bindings in self._sections.items():
                cells = [
                    text
                    for b in bindings
                    if isinstance(b, Binding) and b.description
                    for text in _describe(b)
                ]
                yield Static(_grid(title, [cells[at : at + 4] for at in range(0, len(cells), 4)]))


def _describe(binding: Binding) -> tuple[str, str]:
    return binding.key_display or " ".join(map(format_key, binding.key.split(",")[:2])), binding.description


def _grid(title: str, rows: list[list[str]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.title, grid.title_justify = Text(title, palette.ink(0)), "left"
    for row in rows:
        grid.add_row(
            *(Text(cell, palette.PLAIN if index % 2 else palette.STRONG) for index, cell in enumerate(row))
        )
    return grid
