"""The waits for a busier peer that leave no event: a rank idles inside a phase, as at a barrier on the host.

They are no part of a rank's own time, so the groups in which ranks are compared are completed here.
"""

from collections import Counter
from collections.abc import Iterator
from statistics import median_low
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.collectives.clocks import clock_offset_ns
from rl_insight_tui.analysis.ranks.phase_groups import (
    PhaseGroup,
    RankPhase,
    ahead_of_ns,
    by_phase,
    long_gaps,
    noise_ns,
    phase_groups,
)
from rl_insight_tui.analysis.waits import thresholds
from rl_insight_tui.analysis.waits.calls import CallIndex, call_index
from rl_insight_tui.analysis.waits.schema import Kind, Member, members_frame
from rl_insight_tui.base.intervals import Intervals, Ints, concat, ints
from rl_insight_tui.base.memo import memoize, memoize_by_key
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.store.idle_causes import idle_for_profiler
from rl_insight_tui.store.run import NONE, Lane, Run

_SyncPoint = list[Member]  # their `sync` is not set yet


class _Found(NamedTuple):
    groups: list[PhaseGroup]
    waits: pl.DataFrame


def groups_of(run: Run) -> list[PhaseGroup]:
    """Returns the phase groups, with idle waits, late starts and the profiler's pauses accounted for."""
    return _found(run).groups


@memoize
def meets_only_in_calls(run: Run) -> bool:
    """Whether ranks pass from phase to phase on their own, with no driver to start each for all of them."""
    return bool(run.phases) and not any(map(known_stage, run.phases)) and bool(call_index(run).lost_ns.any())


def whole_step_groups(run: Run) -> list[PhaseGroup]:
    """Returns the same for whole steps, whatever phases they hold."""
    return _completed(run, phase_groups(run, whole_steps=True)).groups


def inside_phases(run: Run) -> pl.DataFrame:
    return _found(run).waits


@memoize
def _found(run: Run) -> _Found:
    return _completed(run, phase_groups(run))


def _completed(run: Run, groups: list[PhaseGroup]) -> _Found:
    points = list[_SyncPoint]()
    for group in groups:
        catching_up = list(_catching_up(run, group))
        points += [*_host_barriers(run, group), *catching_up]
    for steps in by_phase(groups).values():
        _count_late_starts(run, steps)
    for group in groups:
        _excuse_the_profiler(run, group)
    members = [member._replace(sync=sync) for sync, point in enumerate(points) for member in point]
    return _Found(groups, members_frame(members, Kind.HOST_BARRIER))


def _catching_up(run: Run, group: PhaseGroup) -> Iterator[_SyncPoint]:
    """A gap is a wait if the busiest peer spent it on work that this rank did not have.

    That is also what a stall looks like. So the gap must end the rank's work, or most ranks must have one.
    """
    busiest = max(group.ranks, key=lambda rank: rank.busy_ns)
    min_ns = max(group.noise_ns, thresholds.MIN_SHARE_OF_PHASE * busiest.took_ns)
    idlers = [rank for rank in group.ranks if min(rank.idle_ns, busiest.busy_ns - rank.busy_ns) >= min_ns]
    if group.is_between_phases or not idlers:
        return
    active = busiest.working - _gaps(busiest) - (busiest.working & busiest.lane.timeline.comm)
    found = {}
    for rank in idlers:
        gaps, peer = _gaps(rank), active.shifted(ahead_of_ns(run, rank, busiest))
        keep = peer.time_within(gaps.starts, gaps.ends) >= thresholds.COVERED_SHARE * gaps.lengths_ns
        waits = gaps.where(keep)
        spare_ns = active.total_ns - (rank.took_ns - rank.comm_ns - gaps.total_ns)
        if min_ns <= waits.total_ns <= spare_ns / thresholds.COVERED_SHARE:
            found[rank] = waits
    for rank, waits in found.items():
        if 2 * len(found) <= len(group.ranks):
            waits = _closing(rank, waits)
        if len(waits):
            rank.idle_waits, rank.waited_for = waits, busiest.lane
        waiter, peer_number = (run.lane_numbers[each.lane.label] for each in (rank, busiest))
        ahead_ns = ahead_of_ns(run, rank, busiest)
        for start_ns, end_ns in waits.pairs():
            yield [
                Member(NONE, waiter, start_ns, end_ns, True),
                Member.arriving(NONE, peer_number, end_ns - ahead_ns),
            ]


def _gaps(rank: RankPhase) -> Intervals:
    return (rank.working & long_gaps(rank.lane)).at_least(noise_ns(rank.lane))


def _closing(rank: RankPhase, gaps: Intervals) -> Intervals:
    timeline, finish_ns = rank.lane.timeline, ints([rank.finish_ns])
    after_ns = sum(work.time_within(gaps.ends, finish_ns) for work in (timeline.compute, timeline.copy))
    keep = after_ns <= thresholds.CLOSING_SHARE * gaps.lengths_ns
    return gaps.where(keep)


def _host_barriers(run: Run, group: PhaseGroup) -> Iterator[_SyncPoint]:
    """At a barrier on the host, ranks fall idle at different times and all go on together."""
    took_ns = max(rank.took_ns for rank in group.ranks)
    min_ns = max(2 * group.noise_ns, thresholds.BARRIER_SHARE_OF_PHASE * took_ns)
    idlers = [rank for rank in group.ranks if rank.idle_ns >= min_ns]
    fewest = max(thresholds.BARRIER_MIN_RANKS, thresholds.BARRIER_SHARE_OF_RANKS * len(group.ranks))
    if group.is_between_phases or len(idlers) < fewest:
        return
    gaps = [
        (rank.working & long_gaps(rank.lane)).at_least(min_ns).shifted(-clock_offset_ns(run, rank.lane))
        for rank in idlers
    ]
    owner = np.repeat(np.arange(len(idlers)), [len(own) for own in gaps])
    starts_ns, ends_ns = concat(own.starts for own in gaps), concat(own.ends for own in gaps)
    for rows in _ending_together(ends_ns, group.noise_ns, fewest):
        # Ranks that stop together are stalled together.
        if np.ptp(starts_ns[rows]) >= min_ns and np.ptp(ends_ns[rows]) < min_ns:
            quiet = dict(zip((idlers[each] for each in owner[rows]), starts_ns[rows].tolist(), strict=True))
            yield from _barrier(run, group, quiet, int(ends_ns[rows].min()))


def _ending_together(ends_ns: Ints, slack_ns: int, fewest: float) -> Iterator[Ints]:
    order = ends_ns.argsort(kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(ends_ns[order]) > slack_ns) + 1):
        if len(rows) >= fewest:
            yield rows


def _barrier(
    run: Run, group: PhaseGroup, quiet: dict[RankPhase, int], resume_ns: int
) -> Iterator[_SyncPoint]:
    """Times are on the common clock. The other ranks arrive when their last work before then ends."""
    arrivals_ns, busy = dict(quiet), 0
    for rank in group.ranks:
        if rank not in quiet:
            ahead_ns, compute = clock_offset_ns(run, rank.lane), rank.lane.timeline.compute
            last = int(compute.starts.searchsorted(resume_ns + ahead_ns)) - 1
            if last >= 0 and compute.ends[last] > rank.start_ns:
                arrivals_ns[rank] = min(resume_ns, int(compute.ends[last]) - ahead_ns)
                busy += arrivals_ns[rank] > resume_ns - group.noise_ns
    if busy > max(1, thresholds.BARRIER_SHARE_OF_RANKS * len(group.ranks)):
        return  # they went on working, so there was no barrier
    slowest = max(arrivals_ns, key=arrivals_ns.__getitem__)
    until_ns = arrivals_ns[slowest]
    for rank, start_ns in quiet.items():
        if start_ns < until_ns:
            wait = Intervals(ints([start_ns]), ints([until_ns])).shifted(clock_offset_ns(run, rank.lane))
            rank.idle_waits = Intervals.union([rank.idle_waits, wait])
            rank.waited_for = rank.waited_for or slowest.lane
    members = []
    for rank, at_ns in arrivals_ns.items():
        number, ahead_ns = run.lane_numbers[rank.lane.label], clock_offset_ns(run, rank.lane)
        members.append(Member.arriving(NONE, number, at_ns + ahead_ns))
        if rank in quiet:
            members.append(Member(NONE, number, at_ns + ahead_ns, until_ns + ahead_ns, True))
    yield members


def _count_late_starts(run: Run, steps: list[PhaseGroup]) -> None:
    """Counts a late start as a part of the phase.

    With no driver some rank is always the last to start, so only one that is late in every step counts.
    """
    late = [dict(_late_starts(run, call_index(run), group)) for group in steps]
    times = Counter(rank.lane for own in late for rank in own)
    least = sum(group.step is not None for group in steps) if times and meets_only_in_calls(run) else 1
    for group, own in zip(steps, late, strict=True):
        group.ranks = [own.get(rank, rank) if times[rank.lane] >= least else rank for rank in group.ranks]


def _late_starts(run: Run, calls: CallIndex, group: PhaseGroup) -> Iterator[tuple[RankPhase, RankPhase]]:
    """Yields each late part, and the same moved back over idle time to when its peers began to work."""
    ranks = [rank for rank in group.ranks if rank.lane.has_states and rank.took_ns]
    if group.is_between_phases or len(ranks) < 2:
        return
    spans_ns = sorted(rank.finish_ns - rank.first_work_ns for rank in ranks)
    usual_ns = spans_ns[len(spans_ns) // 2]
    min_ns = max(group.noise_ns, thresholds.MIN_SHARE_OF_PHASE * usual_ns)
    first_ns = median_low([rank.first_work_ns - clock_offset_ns(run, rank.lane) for rank in ranks])
    lead_in_ns = median_low([rank.lead_in_ns for rank in ranks])
    by_number = dict(zip(calls.numbers(ranks), ranks, strict=True))
    for rank in ranks:
        # The range shows it, and the clock agrees: a range that only opened early delays nobody.
        late_ns = min(
            rank.lead_in_ns - lead_in_ns, rank.first_work_ns - clock_offset_ns(run, rank.lane) - first_ns
        )
        # Ranks that meet in collectives finish together, so a late starter has the shorter part.
        if len(calls.match) and usual_ns - (rank.finish_ns - rank.first_work_ns) >= min_ns:
            late_ns = max(late_ns, _kept_waiting_ns(calls, rank, by_number))
        if late_ns < min_ns:
            continue
        before = rank.lane.timeline.idle_in(
            Intervals.between(rank.first_work_ns - late_ns, rank.first_work_ns)
        )
        if len(before) and before.ends[-1] == rank.first_work_ns:
            yield rank, rank.starting_at(int(before.starts[-1]))


def _kept_waiting_ns(calls: CallIndex, rank: RankPhase, by_number: dict[int, RankPhase]) -> int:
    """How much later it began than those who waited in its first collective. All leave that together."""
    own, waiters = calls.of([rank]), calls.held_up_by([rank])
    if not len(own):
        return 0
    took_ns = calls.end_ns[own[0]] - rank.first_work_ns
    late_ns = [
        int(min(calls.wait_ns[row], calls.end_ns[row] - peer.first_work_ns - took_ns))
        for row in waiters[calls.match[waiters] == calls.match[own[0]]]
        if (peer := by_number.get(calls.lane[row]))
    ]
    return median_low(late_ns) if late_ns else 0


@memoize_by_key
def _held_by_profiler(run: Run, lane: Lane) -> Intervals:
    return Intervals.union([lane.profiler_time, idle_for_profiler(run, lane) & long_gaps(lane)])


def _excuse_the_profiler(run: Run, group: PhaseGroup) -> None:
    """Time that the profiler took from a rank is not that rank's own."""
    own_ns = [group.own_ns(rank) for rank in group.ranks]
    if group.is_between_phases or max(own_ns) - min(own_ns) < group.noise_ns:
        return
    for rank in group.ranks:
        if rank.idle_ns < max(group.noise_ns, thresholds.MIN_SHARE_OF_PHASE * rank.took_ns):
            continue
        if len(held := _held_by_profiler(run, rank.lane) & rank.working):
            rank.profiler_time = rank.lane.timeline.idle_in(held) - rank.idle_waits
            rank.explained_ns += rank.profiler_time.total_ns
