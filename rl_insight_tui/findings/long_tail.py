"""Ranks that finished a phase sat waiting for the last ones."""

from collections.abc import Iterator, Sequence

from rl_insight_tui.analysis.series.rollout import Rollout
from rl_insight_tui.base.text import duration
from rl_insight_tui.findings.claim import Claim, Ledger, Rule
from rl_insight_tui.findings.evidence import Evidence
from rl_insight_tui.findings.tails import Tail, tail_claim, tails
from rl_insight_tui.frameworks.advice import advice
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.store.lane_names import count_lanes, name_lanes
from rl_insight_tui.store.run import Run

KIND = "long_tail"
_MEANING = "Ranks that had finished a phase sat waiting for the last ones."
_HINT = "Spread this phase's work more evenly over the ranks."


def _claims_of(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[Tail]]:
    for tail in tails(evidence):
        yield tail_claim(evidence, tail, KIND, (tail.group.pool, tail.group.phase), tail)


def _explain(evidence: Evidence, claims: Sequence[Claim[Tail]]) -> tuple[str, str]:
    worst = claims[0]
    tail = worst.facts
    usual = "the first to finish" if tail.most_are_late else "the median"
    message = (
        f"{name_lanes(worst.lanes)} ran {duration(tail.lead_ns)} past {usual} "
        f"while {count_lanes(tail.waiters, worst.lanes[0])} waited"
    )
    if len(claims) > 1:
        message += f" in step {worst.step}, the worst of {len(claims)}"
    return message, _rollout_hint(evidence.run) if worst.phase == ROLLOUT else _HINT


def _rollout_hint(run: Run) -> str:
    if run.log and run.log.kept:
        return Rollout(run.log, run.log.kept).tail_advice()
    return advice(run.framework, "rollout_tail", run.job.settings)


RULE = Rule(_claims_of, _explain, {KIND: _MEANING})
