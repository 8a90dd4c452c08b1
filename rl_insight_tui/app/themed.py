"""What the explorer and the list of runs share: a session, the theme, and how much the terminal can draw."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from textual import events
from textual.app import App
from textual.filter import LineFilter
from textual.reactive import reactive

from rl_insight_tui.app.session import Session
from rl_insight_tui.app.widgets.line_widget import AppearanceFilter, LineWidget
from rl_insight_tui.base.config import Config
from rl_insight_tui.render.theme import Appearance, Colours, terminal_theme

_Result = TypeVar("_Result")


class ThemedApp(App[_Result], inherit_bindings=False):
    session: Session
    appearance: reactive[Appearance] = reactive(Appearance(), init=False)

    def __init__(self, config: Config, only_ascii: bool) -> None:
        self._appearance = AppearanceFilter(Appearance())
        super().__init__()
        self.animation_level = "none"  # animation resends the screen many times over
        appearance = Appearance(config.theme or terminal_theme(), self._colours(), only_ascii)
        self.set_reactive(ThemedApp.appearance, appearance)
        self._apply_appearance()

    def on_ready(self) -> None:
        if not self.is_headless:
            self.set_interval(1, self._leave_a_closed_terminal)

    def _leave_a_closed_terminal(self) -> None:
        """A detached process gets no SIGHUP, and Textual would read the closed terminal in a busy loop."""
        if not os.isatty(0):
            self.exit(return_code=1)

    def on_unmount(self) -> None:
        self.session.jobs.close()

    def on_resize(self, event: events.Resize) -> None:
        self.session.set_size(*event.size)

    def _colours(self) -> Colours:
        if self.no_color or self.console.color_system is None:
            return "none"
        return "sixteen" if self.console.color_system == "standard" else "many"

    def _apply_appearance(self) -> None:
        self._appearance = AppearanceFilter(self.appearance)
        self.theme = f"textual-{self.appearance.theme}"

    def watch_appearance(self) -> None:
        self._apply_appearance()
        self.screen_stack[0].query(LineWidget).refresh()

    def switch_theme(self) -> None:
        self.appearance = replace(
            self.appearance, theme="light" if self.appearance.theme == "dark" else "dark"
        )

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [self._appearance] if self._appearance.enabled else []
