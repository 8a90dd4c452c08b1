"""The claims of the rules on logs and on slow steps, which know their loss for each step."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.findings.claim import Claim, Ledger, Rule

Explain: TypeAlias = Callable[[Sequence["StepClaim"]], tuple[str, str]]


@dataclass(frozen=True, eq=False, kw_only=True)
class StepClaim(Claim[None]):
    facts: None = None
    explain: Explain
    counts: tuple[int, ...] = ()
    can_estimate: bool = True
    is_ceiling: bool = False
    steps: tuple[int, ...] = ()  # all that it struck, where one claim stands for many
    saves_ns: int | None = None  # off the mean step
    replaces: tuple[Claim[object], ...] = ()  # earlier claims on the same delay, which it explains better
    logged_ns: Mapping[int, float] = field(default_factory=dict)  # the loss, by the log's row


def saying(message: str, hint: str) -> Explain:
    return lambda claims: (message, hint)


def logged_claim(
    kind: str, cause: Hashable, logged_ns: Mapping[int, float], phase: str | None, message: str, hint: str
) -> StepClaim:
    """A loss that a log shows. It has no place on a lane until `logs.py` gives it one."""
    return StepClaim(kind, cause, phase=phase, explain=saying(message, hint), logged_ns=logged_ns)


def step_rule(claims_of: Callable[[Evidence, Ledger], Iterable[StepClaim]]) -> Rule[None]:
    def explain(evidence: Evidence, claims: Sequence[Claim[None]]) -> tuple[str, str]:
        own = [claim for claim in claims if isinstance(claim, StepClaim)]
        return own[0].explain(own)

    return Rule(claims_of, explain)
