"""One line of typed input, in the place of the key hints."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Input, Static

from rl_insight_tui.base.text import printable

_MAX_CHARACTERS = 2000


class _Field(Input):
    # With priority, so that an editing key does not overtake the letters that were typed after it.
    BINDINGS: ClassVar[list[BindingType]] = [
        replace(each, priority=True)
        for each in Input.BINDINGS
        if isinstance(each, Binding) and each.key != "enter"
    ]


class Prompt(Horizontal):
    DEFAULT_CSS = """
    Prompt { height: 1; display: none; background: #262626; padding-left: 1; }
    Prompt > Static { width: auto; padding-right: 1; color: #ffffff; text-style: bold; }
    Prompt > Input, Prompt > Input:focus { width: 1fr; background: #262626; background-tint: #262626 0%; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "close(True)", priority=True),
        Binding("escape", "close(False)", priority=True),
    ]

    def __init__(self, on_close: Callable[[], None]) -> None:
        super().__init__()
        self._label = Static(markup=False)
        self.field = _Field(max_length=_MAX_CHARACTERS, compact=True, select_on_focus=False)
        self.field.cursor_blink = False  # blinking resends the line
        self._on_close = on_close
        self._submit: Callable[[str], None] | None = None

    @property
    def is_open(self) -> bool:
        return self._submit is not None

    def compose(self) -> ComposeResult:
        yield from (self._label, self.field)

    def open(self, label: str, example: str, submit: Callable[[str], None]) -> None:
        self._label.update(label)
        self.field.value, self.field.placeholder, self._submit = "", example, submit
        self.display = True
        self.screen.set_focus(self.field, scroll_visible=False)

    async def catch_up(self) -> None:
        """Waits until the field has taken the keys that it was sent."""
        done = asyncio.Event()
        if self.field.call_later(done.set):
            await done.wait()

    def action_close(self, accepted: bool) -> None:
        submit, self._submit = self._submit, None
        self.screen.set_focus(None)
        self.display = False
        if accepted and submit:
            submit(printable(self.field.value))
        self._on_close()
