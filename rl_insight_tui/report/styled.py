"""Text in inks that each medium maps to its own colours, and the inks of phases and causes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, NewType

import msgspec

from rl_insight_tui.analysis.account import causes

Ink = NewType("Ink", str)

PLAIN, STRONG, DIM, ALERT = Ink(""), Ink("strong"), Ink("dim"), Ink("alert")
# These are for all that is no phase. A medium with enough colours keeps them apart from the phases' inks.
HUES = tuple(map(Ink, ("blue", "orange", "teal", "pink", "yellow", "red", "violet", "ice", "lime")))
BLUE, ORANGE, TEAL, PINK, YELLOW, RED, VIOLET, ICE, LIME = HUES
# This fills the work in a bar of causes. A terminal draws it grey, so that a solid colour is always a phase.
WORK = Ink("work")

NO_PHASE_SLOT = len(HUES)
PHASE_INKS = tuple(Ink(f"phase{slot}") for slot in range(NO_PHASE_SLOT + 1))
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

# The glyphs stay apart in ASCII too. Work and communication have those of the timeline.
CAUSE_MARKS = {
    causes.COMPUTE: ("█", WORK),
    causes.COPY: ("≡", ICE),
    causes.TRANSFER: ("▒", BLUE),
    causes.COMM: ("░", BLUE),
    causes.WAIT_RANK: ("×", RED),
    causes.PIPELINE: ("›", VIOLET),
    causes.WAIT_POOL: ("≈", PINK),
    causes.LAUNCH: ("┊", YELLOW),
    causes.HOST: ("+", ORANGE),
    causes.DRIVER: ("─", LIME),
    causes.PROFILER: ("*", DIM),
    causes.NOT_CAPTURED: ("_", DIM),
    causes.UNEXPLAINED: ("?", DIM),
}


class Span(NamedTuple):
    text: str
    ink: Ink = PLAIN
    is_filled: bool = False  # the ink is the background
    is_swatch: bool = False  # the text is a glyph that stands for a part of a bar


class Styled:
    """A line of text whose spans have inks. It is never read as markup."""

    __slots__ = ("spans",)

    def __init__(self, text: str = "", ink: Ink = PLAIN) -> None:
        self.spans: tuple[Span, ...] = (Span(text, ink),)

    @staticmethod
    def of(*parts: "str | Span | Styled") -> "Styled":
        spans: list[Span] = []
        for part in parts:
            if isinstance(part, Styled):
                spans += part.spans
            else:
                spans.append(Span(part) if isinstance(part, str) else part)
        whole = Styled()
        whole.spans = tuple(spans)
        return whole

    @staticmethod
    def joined(separator: str, parts: Iterable["str | Styled"]) -> "Styled":
        return Styled.of(*[each for part in parts for each in (separator, part)][1:])

    @property
    def plain(self) -> str:
        return "".join(span.text for span in self.spans)

    def __repr__(self) -> str:
        return f"Styled({self.plain!r})"


def styled(text: str | Styled) -> Styled:
    return Styled(text) if isinstance(text, str) else text


def keyed(glyph: str, name: str, ink: Ink) -> Styled:
    """Returns a name after the glyph that fills its part of a bar."""
    return Styled.of(Span(f"{glyph} ", ink, is_swatch=True), Span(name, ink))


class PhaseColours(msgspec.Struct, frozen=True):
    """The colour of each phase. A known phase has the same one in every run, and others take the rest."""

    slots: dict[str | None, int]

    @staticmethod
    def of(phases: Sequence[str]) -> "PhaseColours":
        taken = {_USUAL_SLOTS[name] for name in phases if name in _USUAL_SLOTS}
        free = [slot for slot in range(NO_PHASE_SLOT) if slot not in taken]
        others = [name for name in phases if name not in _USUAL_SLOTS]
        slots: dict[str | None, int] = {name: free[index % len(free)] for index, name in enumerate(others)}
        slots.update((name, _USUAL_SLOTS[name]) for name in phases if name in _USUAL_SLOTS)
        return PhaseColours(slots)

    def slot(self, phase: str | None) -> int:
        return self.slots.get(phase, NO_PHASE_SLOT)

    def ink(self, phase: str | None) -> Ink:
        return PHASE_INKS[self.slot(phase)]
