"""Adapts what is drawn in the dark palette and in Unicode to other terminals."""

import locale
import os
import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, TypeAlias

from rich.cells import cell_len
from rich.color import Color
from rich.style import Style

from rl_insight_tui.base.config import Theme
from rl_insight_tui.base.memo import regex
from rl_insight_tui.render import palette

Colours: TypeAlias = Literal["many", "sixteen", "none"]

# Each colour of the dark palette: on a light page, and among the terminal's own sixteen.
_INKS = {
    "#5fafff": ("#005fd7", "cyan"),
    "#ffaf00": ("#d75f00", "yellow"),
    "#00d7af": ("#00875f", "green"),
    "#ff87d7": ("#d70087", "bright_magenta"),
    "#ffff5f": ("#878700", "bright_yellow"),
    "#ff875f": ("#af0000", "bright_red"),
    "#af87ff": ("#5f00d7", "magenta"),
    "#afd7d7": ("#5f8787", "bright_cyan"),
    "#afd75f": ("#005f00", "bright_blue"),
    "#a8a8a8": ("#626262", "default"),
    "#d0d0d0": ("#262626", "default"),
    "#ffffff": ("#000000", "default"),
    "#8a8a8a": ("#6c6c6c", "default"),
    "#6c6c6c": ("#808080", "default"),
    "#eeeeee": ("#eeeeee", "bright_white"),
    "#121212": ("#080808", "black"),
}
# And what stands in for a background where there is no colour.
_REVERSE, _UNDERLINE, _NOTHING = Style(reverse=True), Style(underline=True), Style()
_PAPERS = {
    "#121212": ("#ffffff", "default", _NOTHING),
    "#262626": ("#eeeeee", "default", _NOTHING),
    "#303030": ("#e4e4e4", "default", _NOTHING),
    "#3a3a3a": ("#d0d0d0", None, _REVERSE),
    "#585858": ("#bcbcbc", "bright_black", _UNDERLINE),
    "#ffffff": ("#5fd7ff", None, _REVERSE),
    "#ffd700": ("#ffd700", "bright_yellow", _REVERSE + _UNDERLINE),
    "#878700": ("#ffd75f", None, _REVERSE),
    "#005faf": ("#005faf", "blue", _REVERSE),
    "#005f87": ("#005f87", "blue", _UNDERLINE),
    "#875f00": ("#875f00", "red", _UNDERLINE),
    "#5f5f87": ("#5f5f87", "magenta", _UNDERLINE),
    "#005f5f": ("#005f5f", "cyan", _UNDERLINE),
    "#875f87": ("#875f87", "magenta", _UNDERLINE),
    "#5f5f00": ("#5f5f00", "green", _UNDERLINE),
    "#4e4e4e": ("#4e4e4e", "bright_black", _UNDERLINE),
}
# A chart draws the border between two phases inside a cell, with one of them as the background.
_PAPERS |= {ink: (*_INKS[ink], _NOTHING) for ink in (*palette.INKS, "#a8a8a8", "#6c6c6c")}
_ASCII = str.maketrans(
    {
        glyph: plain
        for glyphs, plain in (
            ("▁▂", "_"), ("▃▄─−–—▔", "-"), ("▅▆━", "="), ("▇█┃■", "#"), ("▒", "%"), ("░", "/"), ("≡", "c"),
            ("·", "."), ("│├┤▏▎▊▌", "|"), ("┊", ":"), ("≈…", "~"), ("▶▸→›", ">"), ("←‹⌫≤", "<"), ("↑▲", "^"),
            ("↓▾▼", "v"), ("↔", " "), ("µ", "u"), ("×", "x"), ("●", "!"), ("◆", "*"), ("╭╮╰╯┬", "+"),
            ("▓", "@"), ("🔎", "> "),
        )
        for glyph in glyphs
    }
)  # fmt: skip
_NOT_ASCII = regex(r"[^\x00-\x7f]")


@dataclass(frozen=True)
class Appearance:
    theme: Theme = "dark"
    colours: Colours = "many"
    ascii: bool = False


def terminal_theme() -> Theme:
    """Guesses the theme from COLORFGBG, in which some terminals give their background's colour number."""
    return "light" if os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15") else "dark"


def terminal_is_utf8() -> bool:
    # Python moves a plain C locale to UTF-8 by itself, and then sets the flag.
    asked_for_c = (
        sys.flags.utf8_mode and not os.environ.get("LC_ALL") and os.environ.get("LANG") in ("C", "POSIX")
    )
    encodings = (locale.getencoding(), sys.stdout.encoding or "")
    return not asked_for_c and all(name.lower().replace("-", "") == "utf8" for name in encodings)


def to_ascii(text: str) -> str:
    """Returns a text in ASCII, as many cells wide as before."""
    if text.isascii():
        return text
    return _NOT_ASCII.sub(lambda match: "?" * cell_len(match[0]), text.translate(_ASCII))


@lru_cache(maxsize=1024)
def restyled(style: Style, appearance: Appearance) -> Style:
    ink, paper = (colour.get_truecolor().hex if colour else "" for colour in (style.color, style.bgcolor))
    if appearance.colours == "many":
        if (
            appearance.theme == "dark" or paper not in _PAPERS
        ):  # Textual's own widgets bring their light theme
            return style
        return style + Style(color=_INKS[ink][0] if ink in _INKS else None, bgcolor=_PAPERS[paper][0])
    _, own_paper, stand_in = _PAPERS.get(paper, ("", "default", _NOTHING))
    bare = style.without_color + Style(dim=style.color in (palette.DIM.color, palette.FAINT.color) or None)
    if appearance.colours == "none" or own_paper is None:
        return bare + stand_in
    names = _INKS[ink][1] if ink in _INKS else "default", own_paper
    return bare + Style.from_color(*(None if name == "default" else Color.parse(name) for name in names))
