"""The screens that open over the explorer. Help is made from the actions, and so cannot drift."""

from collections.abc import Iterable
from typing import ClassVar

from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from rl_insight_tui.app.actions import SECTIONS
from rl_insight_tui.app.keymap import Keymap
from rl_insight_tui.render import palette
from rl_insight_tui.render.timeline.cells import COMM, COPY, HEIGHTS, IDLE, SPARSE_COMM
from rl_insight_tui.render.timeline.flame import FOLD
from rl_insight_tui.render.timeline.ruler import BREAK

_READING = (
    ("colour", "the phase"),
    (HEIGHTS[:-1], "how much of the cell's captured time is busy"),
    (f"{COMM} {SPARSE_COMM}", "mostly communication, which includes waiting for peers"),
    (f"{COPY}  {IDLE}", "mostly memory copies; idle"),
    ("blank", "not captured, which is never counted as idle"),
    (BREAK * 3, "a folded stretch that no lane captured"),
    (f"{FOLD}×12{FOLD}", "12 events too small to see; zoom in"),
    ("r2 58%", "the lane's compute share of its captured time on screen"),
    ("● ◆", "named by the finding; pinned"),
    ("!r9 +7", "dense mode: the most unusual of 8 lanes; ! if it is an outlier"),
    ("~3", "a step number that was inferred"),
    ("slowest", "most time of its own, waits left out; its lead in its worst step"),
)
_MOUSE = (
    ("click", "select; twice to open. On a column's title, sort"),
    ("drag", "pan. On the ruler, mark a range. On the minimap, move the view"),
    ("wheel", "change row. With Ctrl, zoom. With Shift, pan"),
)


class _Overlay(ModalScreen[None]):
    DEFAULT_CSS = """
    _Overlay { align: center middle; background: transparent; }
    _Overlay > VerticalScroll { width: 84; max-width: 100%; height: auto; max-height: 100%; padding: 0 1;
        border: round #8a8a8a; background: #121212; color: #d0d0d0; scrollbar-size-vertical: 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,question_mark,q,enter", "dismiss"),
        Binding("j", "scroll(1)"),
        Binding("k", "scroll(-1)"),
    ]

    def action_scroll(self, lines: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=lines, animate=False)


class Help(_Overlay):
    def __init__(self, keymap: Keymap, subject: str, about: list[Text]) -> None:
        super().__init__()
        self._subject, self._about = subject, about
        self._actions = keymap.actions

    def compose(self) -> ComposeResult:
        with VerticalScroll() as box:
            box.border_title, box.border_subtitle = "Help", "↑↓ scroll · esc close"
            if self._about:
                yield Static(Text("\n").join([Text(self._subject, palette.ink(0)), *self._about, Text()]))
            yield Static(_grid("Reading the lanes", _READING))
            for title, defaults in SECTIONS.items():
                actions = [self._actions[each.name] for each in defaults]
                pairs = [
                    (
                        " ".join(
                            key
                            for key in each.key_names[:2]
                            if "+" not in key[1:] or key == each.key_names[0]
                        ),
                        each.description,
                    )
                    for each in actions
                ]
                cells = [text for pair in pairs for text in pair]
                yield Static(_grid(title, [cells[at : at + 4] for at in range(0, len(cells), 4)]))
            yield Static(_grid("Mouse", _MOUSE))


class Lines(_Overlay):
    """Lines that were laid out for the width of the screen."""

    DEFAULT_CSS = "Lines > VerticalScroll { width: 100%; height: 100%; }"

    def __init__(self, title: str, lines: list[Text]) -> None:
        super().__init__()
        self._title, self._lines = title, lines

    def compose(self) -> ComposeResult:
        with VerticalScroll() as box:
            box.border_title, box.border_subtitle = self._title, "↑↓ scroll · esc close"
            yield Static(Text("\n", no_wrap=True).join(self._lines))


class Shared(_Overlay):
    DEFAULT_CSS = (
        "Shared > VerticalScroll { width: 100%; padding: 1 0; border-left: none; border-right: none; }"
    )

    def __init__(self, command: str) -> None:
        super().__init__()
        self._command = command

    def compose(self) -> ComposeResult:
        with VerticalScroll() as box:
            box.border_title = "This command reopens the view"
            box.border_subtitle = "copied if the terminal allows · printed when you quit · esc close"
            yield Static(Text(self._command, overflow="fold"))


def _grid(title: str, rows: Iterable[Iterable[str]]) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.title, grid.title_justify = Text(title, palette.ink(0)), "left"
    for row in rows:
        grid.add_row(
            *(Text(cell, palette.PLAIN if index % 2 else palette.STRONG) for index, cell in enumerate(row))
        )
    return grid
