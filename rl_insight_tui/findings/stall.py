"""One rank went idle inside a phase, far longer than its peers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from statistics import median_low
from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.account.host_activity import host_activity
from rl_insight_tui.analysis.ranks.phase_groups import PhaseGroup, RankPhase, ahead_of_ns, by_phase
from rl_insight_tui.analysis.waits.inside_phases import meets_only_in_calls, whole_step_groups
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.claim import Claim, Ledger, Rule, how_long
from rl_insight_tui.findings.evidence import Evidence, Waits
from rl_insight_tui.formats.event_names import may_wait_for_a_peer
from rl_insight_tui.store.lane_names import count_lanes, name_lanes
from rl_insight_tui.store.lane_time import LaneTime

KIND = "stall"
_MEANING = "One rank went idle inside a phase, for far longer than its peers."


class _Gap(NamedTuple):
    rank: RankPhase
    start_ns: int
    end_ns: int


class _Stall(NamedTuple):
    waiters: int  # the lanes that waited for the stalled ones


def _claims_of(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[_Stall]]:
    return _stalls(evidence, evidence.groups)


def _in_whole_steps(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[_Stall]]:
    """Yields the stalls that the others felt only at a collective of a later phase."""
    if meets_only_in_calls(evidence.run):
        known = {(lane, claim.step) for claim in earlier for lane in claim.lanes}
        for claim in _stalls(evidence, whole_step_groups(evidence.run), whole_steps=True):
            if claim.facts.waiters and known.isdisjoint((lane, claim.step) for lane in claim.lanes):
                yield replace(claim, own_ns={**claim.own_ns, **_in_its_phases(evidence, claim)})


def _in_its_phases(evidence: Evidence, claim: Claim[_Stall]) -> dict[RankPhase, int]:
    """Returns how much of a stall lies in each phase, whose rank is then not slow a second time."""
    groups = (group for group in evidence.groups if group.step == claim.step and not group.is_between_phases)
    ranks = (rank for group in groups for rank in group.ranks if rank.lane in claim.lanes)
    return {rank: rank.working.time_between(claim.start_ns, claim.end_ns) for rank in ranks}


def _stalls(
    evidence: Evidence, groups: list[PhaseGroup], whole_steps: bool = False
) -> Iterator[Claim[_Stall]]:
    of_phase = by_phase(groups)
    share = thresholds.STALL_SHARE_OF_STEP if whole_steps else thresholds.STALL_SHARE_OF_PHASE

    @cache
    def in_a_usual_step_ns(pool: str, phase: str | None) -> int:
        """Where every rank often stops, as for a slow loader, one step's luck singles out no rank."""
        steps = [each for each in of_phase[pool, phase] if each.step is not None] or of_phase[pool, phase]
        sampled = steps[:: 1 + (len(steps) - 1) // thresholds.STALL_STEPS_SAMPLED]
        gaps = {rank: own for each in sampled for rank, own in _own_gaps(each).items()}
        if not whole_steps:
            return _usual_longest_ns(gaps)
        # A whole step holds the loader, which is now and then far slower on any rank.
        of_lanes = grouped(gaps, lambda rank: rank.lane).values()
        return median_low([max(_longest_ns(gaps[rank]) for rank in own) for own in of_lanes])

    for group in groups:
        if group.is_between_phases or len(group.ranks) < 2:
            continue
        usual_ns = group.usual_own_ns()
        min_ns = max(group.noise_ns, int(share * usual_ns))
        busy_ns = median_low([rank.busy_ns for rank in group.ranks])
        # A gap either made its rank late, or took the place of work that the peers did.
        reach_ns = {t: 2 * max(group.own_ns(t) - usual_ns, busy_ns - t.busy_ns) for t in group.ranks}
        suspects = [rank for rank in group.ranks if min(rank.idle_ns, reach_ns[rank]) >= min_ns]
        if not suspects:
            continue
        gaps = _own_gaps(group)
        peers_ns = max(_usual_longest_ns(gaps), in_a_usual_step_ns(group.pool, group.phase))
        min_ns = max(min_ns, thresholds.STALL_TIMES_PEERS_GAP * peers_ns)
        long = [
            _Gap(rank, start_ns, end_ns)
            for rank in suspects
            for start_ns, end_ns in gaps[rank].pairs()
            if min_ns <= end_ns - start_ns <= reach_ns[rank]
        ]
        delaying = {g for g in long if g.end_ns - g.start_ns <= 2 * (group.own_ns(g.rank) - usual_ns)}
        for together in _simultaneous([gap for gap in long if gap in delaying]):
            yield from _stall(evidence, group, together)
        for together in _simultaneous([gap for gap in long if gap not in delaying]):
            yield from _lone_stall(evidence, group, together)


def _own_gaps(group: PhaseGroup) -> dict[RankPhase, Intervals]:
    return {rank: rank.gaps() - rank.idle_waits - rank.profiler_time for rank in group.ranks}


def _usual_longest_ns(gaps: dict[RankPhase, Intervals]) -> int:
    return median_low(map(_longest_ns, gaps.values()))


def _longest_ns(gaps: Intervals) -> int:
    return int(gaps.lengths_ns.max(initial=0))


def _simultaneous(gaps: list[_Gap]) -> list[list[_Gap]]:
    """Groups the gaps that happen together, as those of a replica's ranks do.

    Times count from the phase's start, so clocks do not matter.
    """

    def within_phase(gap: _Gap) -> tuple[int, int]:
        return gap.start_ns - gap.rank.start_ns, gap.end_ns - gap.rank.start_ns

    groups: list[list[_Gap]] = []
    for gap in sorted(gaps, key=within_phase):
        start_ns, end_ns = within_phase(gap)
        first_ns, last_ns = within_phase(groups[-1][0]) if groups else (0, 0)
        if (
            min(end_ns, last_ns) - start_ns
            < thresholds.STALL_SAME_GAP_SHARE * (max(end_ns, last_ns) - first_ns)
            or not groups
        ):
            groups.append([])
        groups[-1].append(gap)
    return groups


def _culprits(evidence: Evidence, gaps: list[_Gap]) -> list[_Gap]:
    """Returns the gaps whose host was busy in an operator: that rank kept the others waiting."""
    if not 1 < len(gaps) <= thresholds.STALL_HOSTS_READ:
        return gaps
    activities = [host_activity(evidence.run, gap.rank.lane, gap.start_ns, gap.end_ns) for gap in gaps]
    return [gap for gap, found in zip(gaps, activities, strict=True) if found and found.is_work] or gaps


def _stall(evidence: Evidence, group: PhaseGroup, gaps: list[_Gap]) -> Iterator[Claim[_Stall]]:
    ranks = [gap.rank for gap in gaps]
    gap_ns = min(gap.end_ns - gap.start_ns for gap in gaps)
    calls, rows = evidence.calls, evidence.calls.held_up_by(ranks)
    resumed_ns = np.zeros(len(evidence.run.lanes), np.int64)
    resumed_ns[calls.numbers(ranks)] = [gap.end_ns for gap in gaps]
    longest_ns, call = calls.longest_waits_ns(rows)
    rows = rows[(calls.root_ns[rows] >= resumed_ns[calls.root[rows]]) & (4 * longest_ns[call] >= gap_ns)]
    # Once a lane has waited about as long as the gap, its later waits have another cause.
    before_ns, lanes = calls.lost_ns[rows].cumsum() - calls.lost_ns[rows], calls.lane[rows]
    waited_ns = before_ns - before_ns[lanes.searchsorted(lanes)]
    waits = evidence.waits_for(group, ranks, rows[4 * waited_ns < 3 * gap_ns], at_most_ns=gap_ns)
    waiters = sum(4 * time.total_ns >= gap_ns for time in waits.values())
    if waiters:
        yield _claim(evidence, group, gaps, waits, waiters, min(gap_ns, group.lead_ns(ranks)))
    else:
        yield from _lone_stall(evidence, group, gaps)


def _lone_stall(evidence: Evidence, group: PhaseGroup, gaps: list[_Gap]) -> Iterator[Claim[_Stall]]:
    """Yields a stall that nobody waited for.

    The rank itself may have been waiting, so it must stop in mid-work, while most of its peers work.
    """
    rank, start_ns, end_ns = gaps[0]
    gap_ns = end_ns - start_ns

    def computed_ns(peer: RankPhase, first_ns: int, last_ns: int) -> int:
        ahead_ns = ahead_of_ns(evidence.run, peer, rank)
        return peer.lane.timeline.compute.time_between(first_ns + ahead_ns, last_ns + ahead_ns)

    if (
        start_ns <= rank.first_work_ns
        or computed_ns(rank, end_ns, rank.finish_ns) < thresholds.STALL_WORK_AFTER * gap_ns
    ):
        return
    working = sum(2 * computed_ns(peer, start_ns, end_ns) > gap_ns for peer in group.ranks)
    if 2 * working <= len(group.ranks):
        return
    activity = host_activity(evidence.run, rank.lane, start_ns, end_ns)
    if not (activity and may_wait_for_a_peer(activity.name)):
        yield _claim(evidence, group, gaps, {}, 0, 0)


def _claim(
    evidence: Evidence, group: PhaseGroup, gaps: list[_Gap], waits: Waits, waiters: int, delay_ns: int
) -> Claim[_Stall]:
    idle = {rank.lane: Intervals.between(first, last) for rank, first, last in gaps}
    own_ns: Counter[RankPhase] = Counter()
    if waiters:
        for gap in gaps:  # a lone stall did not lengthen the phase
            own_ns[gap.rank] += gap.end_ns - gap.start_ns
    culprits = _culprits(evidence, gaps)
    lanes = sorted(
        (gap.rank.lane for gap in culprits), key=lambda lane: evidence.run.lane_numbers[lane.label]
    )
    shown = next(gap for gap in culprits if gap.rank.lane is lanes[0])
    # A late start may lie before the phase that it held up.
    spans, middle_ns = shown.rank.lane.spans, (shown.start_ns + shown.end_ns) // 2
    index = spans.index_at(middle_ns)
    phase = group.phase if index is None else evidence.run.phase_name(int(spans.phase[index]))
    return Claim(
        KIND,
        (tuple(lanes), phase),
        _Stall(waiters + len(gaps) - len(culprits)),
        lanes=lanes,
        step=group.step,
        phase=phase,
        start_ns=shown.start_ns,
        end_ns=shown.end_ns,
        time=LaneTime.joined([evidence.lane_time(waits), evidence.lane_time(idle)]),
        delay_ns=delay_ns,
        own_ns=own_ns,
    )


def _explain(evidence: Evidence, claims: Sequence[Claim[_Stall]]) -> tuple[str, str]:
    worst = claims[0]
    lane, waiters = worst.lanes[0], worst.facts.waiters
    activity = host_activity(evidence.run, lane, worst.start_ns, worst.end_ns)
    inside = f" in {activity.name}" if activity else ""
    waiting = f" while {count_lanes(waiters, lane)} waited" if waiters else " while the other ranks worked"
    message = f"{name_lanes(worst.lanes)} sat idle {how_long(claims)}{inside}{waiting}"
    if activity:
        advice = "Find what blocks that call: data loading, a page fault, a lock or garbage collection."
        return message, advice
    return message, "Nothing recorded covers the gap. Profile with stacks to see what the host was doing."


RULE = Rule(_claims_of, _explain, {KIND: _MEANING})
IN_WHOLE_STEPS = Rule(_in_whole_steps, _explain)
