"""The ranks that finished a phase late while the others waited. A long tail and a straggler both do that."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple, TypeVar

from rl_insight_tui.analysis.ranks.own_time import clear_lead_ns
from rl_insight_tui.analysis.ranks.phase_groups import PhaseGroup, RankPhase
from rl_insight_tui.analysis.replay.change import Change, Fix
from rl_insight_tui.analysis.replay.stages import pipelines_of
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.claim import Claim
from rl_insight_tui.findings.evidence import Evidence, Waits

_Facts = TypeVar("_Facts")


class Tail(NamedTuple):
    group: PhaseGroup
    late: list[RankPhase]
    usual_ns: int  # the own time of the median rank, or of the quickest quarter if `most_are_late`
    lead_ns: int  # of the latest rank over that
    most_are_late: bool
    waits: Waits
    waiters: int


def tails(evidence: Evidence) -> Iterator[Tail]:
    pipelines = pipelines_of(evidence.run).phases  # their stages finish one after another by design
    for group in evidence.groups:
        if group.phase is None or (group.pool, group.phase) in pipelines:
            continue
        worst = max(group.ranks, key=group.own_ns)
        early_ns = _early_own_ns(group, worst)
        usual_ns = group.usual_own_ns() if early_ns is None else early_ns
        lead_ns = group.own_ns(worst) - usual_ns
        min_ns = max(group.noise_ns, clear_lead_ns(usual_ns), lead_ns / 2)
        late = [rank for rank in group.ranks if group.own_ns(rank) - usual_ns >= min_ns]
        if not late:
            continue
        waits = evidence.waits_for(group, late, evidence.calls.held_up_by(late))
        waiters = sum(time.total_ns >= min_ns for time in waits.values())
        if waiters and 2 * waiters >= len(group.ranks) - len(late):  # or else they went on to other work
            yield Tail(group, late, usual_ns, lead_ns, early_ns is not None, waits, waiters)


def _early_own_ns(group: PhaseGroup, worst: RankPhase) -> int | None:
    """Returns the own time of the quickest quarter, if the median rank is itself late for
    having more work.
    """
    by_time = sorted(group.ranks, key=group.own_ns)
    early, median = by_time[(len(by_time) - 1) // 4], by_time[(len(by_time) - 1) // 2]
    early_ns, median_ns = group.own_ns(early), group.own_ns(median)
    is_late = median_ns >= max(
        thresholds.TAIL_FACTOR_OF_MOST * early_ns, (early_ns + group.own_ns(worst)) / 2
    )
    return early_ns if is_late and median.busy_ns > thresholds.TAIL_FACTOR_OF_MOST * early.busy_ns else None


def tail_claim(evidence: Evidence, tail: Tail, kind: str, cause: Hashable, facts: _Facts) -> Claim[_Facts]:
    group, lanes = tail.group, [rank.lane for rank in tail.late]
    worst = max(group.ranks, key=group.own_ns)
    return Claim(
        kind,
        cause,
        facts,
        lanes=lanes,
        step=group.step,
        phase=group.phase,
        start_ns=max(worst.start_ns, worst.finish_ns - tail.lead_ns),
        end_ns=worst.finish_ns,
        time=evidence.lane_time(tail.waits),
        delay_ns=group.lead_ns(tail.late),
        repair=Change(fixes=(Fix(frozenset(lane.label for lane in lanes), group.phase, group.step),)),
        own_ns=group.unevenness_ns(),
    )
