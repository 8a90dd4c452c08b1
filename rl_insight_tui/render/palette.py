"""Colours. Each is one of the 256 that any modern terminal has, so none shifts over SSH."""

from functools import cache

from rich.style import Style
from rich.text import Text

from rl_insight_tui.report import styled

# Near the Okabe-Ito hues, which stay apart for colour-blind readers.
INKS = ("#5fafff", "#ffaf00", "#00d7af", "#ff87d7", "#ffff5f", "#ff875f", "#af87ff", "#afd7d7", "#afd75f")
NO_PHASE_SLOT = styled.NO_PHASE_SLOT
SLOT_COUNT = NO_PHASE_SLOT + 1
FAINT_SLOT = SLOT_COUNT  # for what is beside the point, such as time off the critical path
_NO_PHASE_INK, _FAINT_INK = "#a8a8a8", "#6c6c6c"
_CAPTURED_PAPER, _CURSOR_PAPER, _DARK_INK = "#262626", "#585858", "#121212"

PLAIN = Style(color="#d0d0d0")
STRONG = Style(color="#ffffff", bold=True)
DIM = Style(color="#8a8a8a")
FAINT = Style(color=_FAINT_INK)  # rules, and what is switched off
CHOSEN = Style(color="#5fafff", bgcolor="#303030", bold=True)
ALERT = Style(color="#ff875f", bold=True)
SELECTED = Style(bgcolor="#3a3a3a")
CURSOR_COLUMN = Style(bgcolor=_CURSOR_PAPER)
CURSOR = Style(color=_DARK_INK, bgcolor="#ffffff")
CURSOR_ON_BAR = CURSOR + Style(reverse=True)  # dark ink would turn a full bar into a hole
PAGE = PLAIN + Style(bgcolor="#121212")
BAND = PLAIN + Style(bgcolor="#303030")
MATCH = Style(color=_DARK_INK, bgcolor="#ffd700")
MATCH_CELL = Style(bgcolor="#878700")
MARKED = Style(color="#eeeeee", bgcolor="#005faf")
FOLDED = Style(color="#a8a8a8", bgcolor=_CAPTURED_PAPER)

# Events are dark bars under light text, so that they are never taken for the phases' bright colours.
EVENT_STYLES = {
    name: Style(color="#eeeeee", bgcolor=paper)
    for name, paper in (
        ("kernel", "#005f87"),
        ("comm", "#875f00"),
        ("copy", "#5f5f87"),
        ("op", "#005f5f"),
        ("launch", "#875f87"),
        ("range", "#5f5f00"),
        ("other", "#4e4e4e"),
    )
}


def _colour(slot: int) -> str:
    return (*INKS, _NO_PHASE_INK, _FAINT_INK)[slot]


@cache
def ink(slot: int) -> Style:
    return Style(color=_colour(slot))


@cache
def bar(slot: int) -> Style:
    """Returns the style of a lane's bar.

    Captured time has its own background, so that idle differs from not captured.
    """
    return Style(color=_colour(slot), bgcolor=_CAPTURED_PAPER)


_STYLES = {
    styled.PLAIN: Style(),
    styled.STRONG: STRONG,
    styled.DIM: DIM,
    styled.ALERT: ALERT,
    styled.WORK: PLAIN,
    **{name: ink(slot) for inks in (styled.HUES, styled.PHASE_INKS) for slot, name in enumerate(inks)},
}
_FILLED = Style(reverse=True)


def style(name: styled.Ink) -> Style:
    return _STYLES[name]


def as_text(text: str | styled.Styled) -> Text:
    """Returns a report's text in the terminal's colours."""
    if isinstance(text, str):
        return Text(text)
    spans = [
        (span.text, _STYLES[span.ink] + _FILLED if span.is_filled else _STYLES[span.ink])
        for span in text.spans
    ]
    return Text(*spans[0]) if len(spans) == 1 else Text.assemble(*spans)
