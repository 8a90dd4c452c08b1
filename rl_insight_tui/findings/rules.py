"""Asks each rule for its claims, settles those that overlap, and ranks the findings."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rl_insight_tui.analysis.ranks.phase_groups import RankPhase
from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.replay.result import Replay, replay
from rl_insight_tui.assemble.coverage import warm_up_steps
from rl_insight_tui.base.grouping import counting_from, grouped
from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.findings import (
    bubble,
    clock_skew,
    exposed_comm,
    host_sync,
    idle_actors,
    imbalance,
    launch_bound,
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
from rl_insight_tui.findings.claim import Claim, KnockOn, Ledger, Rule, lanes_of
from rl_insight_tui.findings.evidence import Evidence, evidence_of
from rl_insight_tui.findings.model import Course, Finding
from rl_insight_tui.findings.savings import saving_of
from rl_insight_tui.findings.steps.rules import step_findings
from rl_insight_tui.store.lane_time import LaneTime
from rl_insight_tui.store.run import Run

# Time goes to the first rule that claims it, so the more specific explanations come first.
RULES: tuple[Rule[Any], ...] = (
    stall.RULE,
    stall.IN_WHOLE_STEPS,
    host_sync.RULE,
    launch_bound.RULE,
    slow_link.RULE,
    pipeline_bubble.RULE,
    straggler.IN_WHOLE_STEPS,
    straggler.RULE,
    imbalance.RULE,
    straggler.IN_OTHER_PHASES,
    long_tail.RULE,
    exposed_comm.RULE,
    bubble.RULE,
    slow_step.IN_PHASES,
    starved_pool.RULE,
    clock_skew.RULE,
    slow_runner.RULE,
    slow_step.OF_ITERATIONS,
    idle_actors.RULE,
)


class Settled(NamedTuple):
    """What the rules have made of a run."""

    evidence: Evidence  # that no claim explains
    ledger: Ledger
    rules: dict[Claim[object], Rule[Any]]  # that made each claim


@memoize
def find(run: Run) -> list[Finding]:
    """Returns the findings, the greatest saving first.

    Where that is unknown, the share of the step stands in for it.
    """
    if run.spans.is_empty():
        return []
    if run.log_lane:
        whole_ns = run.log_lane.timeline.captured.total_ns
        return _ranked(step_findings(run, {}, {}, whole_ns), whole_ns / len(run.lane_steps))
    settled = settle(run)
    steps_ns = settled.evidence.steps_ns
    return _ranked(_findings(settled), sum(steps_ns.values()) / max(1, len(steps_ns)))


@memoize
def together(run: Run) -> Replay | None:
    """Returns the replay with every finding repaired, if there is one.

    It may save more or less than their sum.
    """
    changes = [finding.change for finding in find(run) if finding.change]
    return replay(run, Change.joined(changes)) if changes else None


@memoize
def settle(run: Run) -> Settled:
    """Asks each rule in turn, and charges each nanosecond to the first claim that wants it."""
    evidence, ledger, rules = evidence_of(run), dict[Claim[object], int](), {}
    for rule in RULES:
        if not (claims := list(rule.claims(evidence, dict(ledger)))):
            continue
        time, own_ns = LaneTime.joined([claim.time for claim in claims]), Counter[RankPhase]()
        for claim, lost_ns in zip(claims, _fresh_ns(evidence, claims, time).tolist(), strict=True):
            if isinstance(claim, KnockOn):
                ledger[claim.claim] += lost_ns
                continue
            ledger[claim], rules[claim] = lost_ns, rule
            own_ns.update(claim.own_ns)
        evidence = evidence.after(time, own_ns)
    return Settled(evidence, ledger, rules)


def _fresh_ns(evidence: Evidence, claims: Sequence[Claim[object] | KnockOn], time: LaneTime) -> Ints:
    """Returns each claim's time that neither an earlier rule nor an earlier claim of this one has taken."""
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


def _findings(settled: Settled) -> list[Finding]:
    evidence, ledger, rules = settled
    warm_ups = {step for _, step in warm_up_steps(evidence.run)}  # Their losses are paid only once.
    worst_first = sorted((c for c in ledger if c.step not in warm_ups), key=lambda claim: -ledger[claim])
    captured_ns = sum(lane.timeline.captured.total_ns for lane in evidence.run.lanes)
    # A rank may wait after its capture has closed. Counting that keeps the shares within 100%.
    whole_ns = captured_ns + sum(
        (t - lane.timeline.captured).total_ns for lane, t in evidence.charged.items()
    )
    findings = [
        starved_pool.priced_by_split(evidence.run, _merge(settled, own, whole_ns))
        for own in grouped(worst_first, lambda claim: (claim.kind, claim.cause)).values()
        if rules[own[0]].is_always_shown
        or sum(ledger[each] for each in own) >= thresholds.MIN_SHARE * captured_ns
    ]
    return findings + step_findings(evidence.run, ledger, evidence.charged, whole_ns)


def _ranked(findings: list[Finding], step_ns: float) -> list[Finding]:
    def worth_ns(finding: Finding) -> float:
        if not finding.lost_ns and finding.course is not Course.STEADY:
            return np.inf  # A collapse or growing memory costs no time yet, and matters most.
        if finding.is_rare:
            return 0
        return finding.share * step_ns if finding.saves_ns is None else finding.saves_ns

    return sorted(findings, key=lambda finding: (-worth_ns(finding), -finding.lost_ns, finding.start_ns))


def _merge(settled: Settled, claims: list[Claim[object]], whole_ns: int) -> Finding:
    evidence, ledger, rules = settled
    worst, rule, lost_ns = claims[0], rules[claims[0]], sum(ledger[each] for each in claims)
    named = lanes_of(claims) if rule.names_lanes else []
    lanes = sorted(named, key=lambda lane: evidence.run.lane_numbers[lane.label])
    steps = sorted({c.step for c in claims if c.step is not None})
    by_phase: Counter[str | None] = Counter()
    for each in claims:
        by_phase[each.phase] += ledger[each]
    phase, in_phase_ns = by_phase.most_common(1)[0]
    message, hint = rule.explain(evidence, claims)
    saving = saving_of(evidence, claims, steps)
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
        **saving._replace(is_ceiling=saving.is_ceiling or rule.is_ceiling)._asdict(),
    )
