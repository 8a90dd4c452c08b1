"""Asks each rule for its claims, settles those that overlap, and ranks the findings."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from rl_insight_tui.analysis.ranks.evidence import Evidence, evidence_of
from rl_insight_tui.analysis.ranks.phase_groups import RankPhase
from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.replay.result import Replay, replay
from rl_insight_tui.base.grouping import counting_from, grouped
from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.base.memo import once_each
from rl_insight_tui.findings import (
    bubble,
    clock_skew,
    exposed_comm,
    host_sync,
    idle_actors,
    imbalance,
    launch_bound,
    logs,
    long_tail,
    pipeline_bubble,
    slow_link,
    slow_runner,
    slow_step,
    stall,
    starved_pool,
    straggler,
    thresholds,
)
from rl_insight_tui.findings.model import Claim, Finding, lanes_of
from rl_insight_tui.findings.savings import saving_of
from rl_insight_tui.store.lane_time import LaneTime
from rl_insight_tui.store.run import Run

# A rule changes nothing. It sees the evidence that is still unexplained, and the claims settled so far.
Rule: TypeAlias = Callable[[Evidence, Sequence[Claim]], Iterable[Claim]]
# Time goes to the first rule that claims it, so the more specific explanations come first.
RULES: tuple[Rule, ...] = (
    stall.claims_of,
    host_sync.claims_of,
    launch_bound.claims_of,
    slow_link.claims_of,
    pipeline_bubble.claims_of,
    straggler.claims_of,
    imbalance.claims_of,
    long_tail.claims_of,
    exposed_comm.claims_of,
    bubble.claims_of,
    slow_step.claims_of,
    starved_pool.claims_of,
    clock_skew.claims_of,
    slow_runner.claims_of,
    logs.claims_of,
    slow_step.slow_iterations,
    idle_actors.claims_of,
)
_ALWAYS_SHOWN = {clock_skew.KIND}


@once_each
def find(run: Run) -> list[Finding]:
    """The greatest saving first. Where that is unknown, the share of the step stands in for it."""
    return [] if run.spans.is_empty() else _ranked(*_settled(run))


@once_each
def together(run: Run) -> Replay | None:
    """The replay with every finding repaired, which saves more or less than their sum. None: no replay."""
    changes = [finding.change for finding in find(run) if finding.change]
    return replay(run, Change.joined(changes)) if changes else None


@once_each
def _settled(run: Run) -> tuple[Evidence, list[Claim]]:
    evidence, settled = evidence_of(run), list[Claim]()
    for rule in RULES:
        if claims := list(rule(evidence, tuple(settled))):
            time = LaneTime.joined([claim.time for claim in claims])
            settled = _entered(settled, claims, _fresh_ns(evidence, claims, time))
            own_ns: Counter[RankPhase] = Counter()
            for claim in claims:
                own_ns.update(claim.own_ns)
            evidence = evidence.after(time, own_ns)
    return evidence, settled


def _fresh_ns(evidence: Evidence, claims: list[Claim], time: LaneTime) -> Ints:
    """For each claim, its time that neither an earlier rule nor an earlier claim of this one has taken."""
    owner = np.repeat(np.arange(len(claims)), [len(claim.time.lane) for claim in claims])
    fresh_ns = np.zeros(len(claims) + 1, np.int64)  # the last is for time between the claims
    for number, rows in time.rows_by_lane():
        cuts_ns = np.unique(concat([time.starts_ns[rows], time.ends_ns[rows]]))
        first = cuts_ns.searchsorted(time.starts_ns[rows])
        counts = cuts_ns.searchsorted(time.ends_ns[rows]) - first
        pieces = counting_from(first, counts)
        winner = np.full(len(cuts_ns) - 1, len(claims))
        np.minimum.at(winner, pieces, np.repeat(owner[rows], counts))
        taken_ns = evidence.charged[evidence.run.lanes[number]].time_before(cuts_ns)
        np.add.at(fresh_ns, winner, np.diff(cuts_ns - taken_ns))
    return ints(fresh_ns[:-1])


def _entered(settled: list[Claim], claims: list[Claim], fresh_ns: Ints) -> list[Claim]:
    lost_ns = {claim: claim.lost_ns for claim in settled}
    for claim, own_ns in zip(claims, fresh_ns.tolist(), strict=True):
        own_ns += claim.lost_ns + sum(lost_ns.pop(old) for old in claim.replaces)
        owner = claim.extends or claim
        lost_ns[owner] = lost_ns.get(owner, 0) + own_ns
    return [claim if claim.lost_ns == ns else replace(claim, lost_ns=ns) for claim, ns in lost_ns.items()]


def _ranked(evidence: Evidence, claims: list[Claim]) -> list[Finding]:
    worst_first = sorted(claims, key=lambda claim: -claim.lost_ns)
    captured_ns = sum(lane.timeline.captured.total_ns for lane in evidence.run.lanes)
    # A rank may wait after its capture has closed. Counting that keeps the shares within 100%.
    whole_ns = captured_ns + sum(
        (t - lane.timeline.captured).total_ns for lane, t in evidence.charged.items()
    )
    findings = [
        _merge(evidence, own, whole_ns)
        for own in grouped(worst_first, lambda claim: (claim.kind, claim.cause)).values()
        if own[0].kind in _ALWAYS_SHOWN
        or sum(each.lost_ns for each in own) >= thresholds.MIN_SHARE * captured_ns
    ]
    step_ns = sum(evidence.steps_ns.values()) / max(1, len(evidence.steps_ns))

    def worth_ns(finding: Finding) -> float:
        return finding.share * step_ns if finding.saves_ns is None else finding.saves_ns

    return sorted(findings, key=lambda finding: (-worth_ns(finding), -finding.lost_ns, finding.start_ns))


def _merge(evidence: Evidence, claims: list[Claim], whole_ns: int) -> Finding:
    worst, lost_ns = claims[0], sum(each.lost_ns for each in claims)
    lanes = sorted(
        lanes_of(each for each in claims if each.names_lanes),
        key=lambda lane: evidence.run.lane_numbers[lane.label],
    )
    steps = sorted(
        {each.step for each in claims if each.step is not None}.union(*(each.steps for each in claims))
    )
    by_phase: Counter[str | None] = Counter()
    for each in claims:
        by_phase[each.phase] += each.lost_ns
    phase, in_phase_ns = by_phase.most_common(1)[0]
    message, hint = worst.explain(claims)
    return Finding(
        worst.kind,
        tuple(sorted({lane.rank for lane in lanes if lane.rank is not None})),
        tuple(lane.label for lane in lanes),
        tuple(steps),
        phase if in_phase_ns >= thresholds.ONE_PHASE_SHARE * lost_ns else None,
        worst.start_ns,
        worst.end_ns - worst.start_ns,
        lost_ns,
        lost_ns / max(whole_ns, 1),
        message,
        hint,
        # Two pools never keep the same pace, so one of them will always wait a little.
        is_ceiling=worst.kind == starved_pool.KIND or any(each.is_ceiling for each in claims),
        **saving_of(evidence, claims, steps)._asdict(),
    )
