"""Ranks wait for each other, but the last to arrive changes from one micro-batch to the next."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.account.lane_causes import has_a_driver
from rl_insight_tui.analysis.ranks.phase_groups import PhaseGroup, by_phase
from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.replay.rounds import Place, works_of
from rl_insight_tui.base.text import duration
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.claim import Claim, Ledger, Rule
from rl_insight_tui.findings.evidence import Evidence
from rl_insight_tui.frameworks.advice import advice
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.store.run import Lane

KIND = "imbalance"
_MEANING = "Ranks wait for one another, but the last to arrive keeps changing, so no rank is to blame."


class _Unevenness(NamedTuple):
    factor: float  # the slowest rank's time in a round over the mean
    slowest: int  # how many ranks were the slowest of some round


def _claims_of(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[_Unevenness]]:
    if evidence.matches.is_empty() or not _some_wait(evidence):
        return
    # Responses always differ in length, and that is a tail.
    judged = (g for g in evidence.groups if g.phase != ROLLOUT and len(g.ranks) > 1)
    behind: set[tuple[Lane, int | None]] = set()
    if has_a_driver(evidence.run):
        judged = (group for group in judged if not group.is_between_phases)
    else:  # The time in no phase may be the whole backward pass, and a delay lasts into the next phases.
        behind = {(rank.lane, claim.step) for claim in earlier for rank in claim.own_ns}
    for groups in by_phase(judged).values():
        if found := _unevenness(evidence, groups, behind):
            yield from _claims(evidence, groups, found)


def _some_wait(evidence: Evidence) -> bool:
    """Whether there is enough waiting for a finding.

    Most runs have too little, and that is known without a graph.
    """
    waited_ns = evidence.calls.lost_ns.sum() + sum(
        rank.idle_waits.total_ns for group in evidence.groups for rank in group.ranks if rank.waited_for
    )
    return bool(
        2 * waited_ns >= thresholds.MIN_SHARE * sum(a.timeline.captured.total_ns for a in evidence.run.lanes)
    )


def _unevenness(
    evidence: Evidence, groups: list[PhaseGroup], behind: set[tuple[Lane, int | None]]
) -> _Unevenness | None:
    """Returns None if the phase's rounds are even, or if one rank or one round makes them uneven."""
    works, numbers = works_of(evidence.run), evidence.run.lane_numbers
    leads_ns = np.zeros(len(numbers))  # of each lane over the mean, in all its rounds
    extras_ns, mean_ns, slowest = [], 0.0, set[int]()
    # The more ranks there are, the further out the slowest is by jitter alone.
    by_jitter = thresholds.ROUND_JITTER * math.sqrt(2 * math.log(len(groups[0].ranks)))
    busiest: dict[int | None, int] = {}  # in each step that is uneven as a whole
    for group in groups:
        if (place := Place(group.pool, group.step, group.phase)) not in works.places:
            continue
        work = works[place]
        ranks = (rank for rank in group.ranks if (rank.lane, group.step) not in behind)
        unexplained = {numbers[rank.lane.label] for rank in ranks if not rank.explained_ns}
        judged = np.array([lane in unexplained for lane in work.lanes.tolist()])
        for alike in (each[judged[each]] for each in work.alike):
            if len(alike) > 1:
                rounds_ns = work.recorded_ns[work.grid(alike)]
                over_ns = rounds_ns - rounds_ns.mean(axis=0)
                own_ns, each_ns = over_ns.sum(axis=1), rounds_ns.sum() / len(alike)
                leads_ns[work.lanes[alike]] += own_ns
                extras_ns += over_ns.max(axis=0).tolist()
                mean_ns += each_ns
                slowest.update(work.lanes[alike][over_ns.argmax(axis=0)].tolist())
                if own_ns.max() > by_jitter * each_ns:
                    busiest[group.step] = int(work.lanes[alike][own_ns.argmax()])
    extra_ns = sum(extras_ns)
    if extra_ns <= by_jitter * mean_ns:
        return None
    # With one collective a step there are few rounds, and chance alone gives one of them a large share.
    takes_turns = len(busiest) == len(groups) >= thresholds.HABIT_STEPS and (
        2 * max(Counter(busiest.values()).values()) <= len(groups)
    )
    share = thresholds.ONE_STEP_SHARE if takes_turns else thresholds.ONE_CAUSE_SHARE
    if max(leads_ns.max(), *extras_ns) > share * extra_ns:
        return None
    return _Unevenness(1 + extra_ns / mean_ns, len(slowest))


def _claims(evidence: Evidence, groups: list[PhaseGroup], facts: _Unevenness) -> Iterator[Claim[_Unevenness]]:
    waits = [evidence.avoidable_waits(group, group.ranks) for group in groups]
    waited_ns = [sum(time.total_ns for time in own.values()) // len(own) for own in waits]
    took_ns = sum(max(rank.took_ns for rank in group.ranks) for group in groups)
    if sum(waited_ns) < max(thresholds.IMBALANCE_SHARE_OF_PHASE * took_ns, groups[0].noise_ns):
        return
    change = Change(balance=(groups[0].phase,))
    for group, own, each_ns in zip(groups, waits, waited_ns, strict=True):
        yield Claim(
            KIND,
            (group.pool, group.phase),
            facts,
            lanes=list(own),
            step=group.step,
            phase=group.phase,
            start_ns=group.ranks[0].start_ns,
            end_ns=group.ranks[0].finish_ns,
            time=evidence.lane_time(own),
            delay_ns=each_ns,
            repair=change,
            own_ns=group.unevenness_ns(),  # uneven batches leave some rank last by chance, which is no tail
        )


def _explain(evidence: Evidence, claims: Sequence[Claim[_Unevenness]]) -> tuple[str, str]:
    waited_ns, (factor, slowest) = sum(claim.delay_ns for claim in claims), claims[0].facts
    message = (
        f"the ranks waited {duration(waited_ns / len(claims))} a step for each other, "
        f"and no one rank is slow: {slowest:,} took turns at being last"
    )
    fact = f"Between two calls, the busiest rank works {factor:.2f} times as long as the mean."
    return message, f"{fact} {advice(evidence.run.framework, KIND, evidence.run.job.settings)}"


RULE = Rule(_claims_of, _explain, {KIND: _MEANING}, names_lanes=False)
