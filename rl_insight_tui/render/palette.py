"""Colours. Each is one of the 256 that any modern terminal has, so none shifts over SSH."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from rich.style import Style

from rl_insight_tui.frameworks.phases import SHORT_NAMES
from rl_insight_tui.render.names import undecorated

# Near the Okabe-Ito hues, which stay apart for colour-blind readers.
INKS = ("#5fafff", "#ffaf00", "#00d7af", "#ff87d7", "#ffff5f", "#ff875f", "#af87ff", "#afd7d7", "#afd75f")
_USUAL_SLOTS = {
    "rollout_generate": 0,
    "actor_update": 1,
    "actor_compute_log_prob": 2,
    "ref_compute_log_prob": 3,
    "reward": 4,
    "critic_update": 5,
    "compute_values": 6,
    "update_weights": 7,
}
NO_PHASE_SLOT = len(INKS)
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


@dataclass(frozen=True)
class PhaseColours:
    """A known phase has the same colour in every run. Others take the free ones, then repeat."""

    slots: dict[str | None, int]

    @staticmethod
    def of(phases: Sequence[str]) -> "PhaseColours":
        taken = {_USUAL_SLOTS[name] for name in phases if name in _USUAL_SLOTS}
        free = [slot for slot in range(len(INKS)) if slot not in taken]
        others = [name for name in phases if name not in _USUAL_SLOTS]
        slots: dict[str | None, int] = {name: free[index % len(free)] for index, name in enumerate(others)}
        slots.update((name, _USUAL_SLOTS[name]) for name in phases if name in _USUAL_SLOTS)
        return PhaseColours(slots)

    def slot(self, phase: str | None) -> int:
        return self.slots.get(phase, NO_PHASE_SLOT)

    def ink(self, phase: str | None) -> Style:
        return ink(self.slot(phase))


def _colour(slot: int) -> str:
    return (*INKS, _NO_PHASE_INK, _FAINT_INK)[slot]


@cache
def ink(slot: int) -> Style:
    return Style(color=_colour(slot))


@cache
def bar(slot: int) -> Style:
    """Captured time has its own background, so that idle differs from not captured."""
    return Style(color=_colour(slot), bgcolor=_CAPTURED_PAPER)


def short_name(phase: str) -> str:
    return SHORT_NAMES.get(phase) or undecorated(phase)
