"""Barriers on the host, which leave no event: ranks fall idle at different times, and all go on together."""

from collections.abc import Iterator

import numpy as np

from rl_insight_tui.analysis.collectives.clocks import clock_offset_ns
from rl_insight_tui.analysis.ranks import thresholds
from rl_insight_tui.analysis.ranks.phase_groups import HostBarrier, PhaseGroup, RankPhase, long_gaps
from rl_insight_tui.base.intervals import Intervals, Ints, concat, ints
from rl_insight_tui.store.run import Run


def mark_host_barriers(run: Run, group: PhaseGroup) -> None:
    took_ns = max(part.took_ns for part in group.parts)
    min_ns = max(2 * group.noise_ns, thresholds.BARRIER_SHARE_OF_PHASE * took_ns)
    idlers = [part for part in group.parts if part.idle_ns >= min_ns]
    fewest = max(thresholds.BARRIER_MIN_RANKS, thresholds.BARRIER_SHARE_OF_RANKS * len(group.parts))
    if group.is_between_phases or len(idlers) < fewest:
        return
    gaps = [
        (part.working & long_gaps(part.lane)).at_least(min_ns).shifted(-clock_offset_ns(run, part.lane))
        for part in idlers
    ]
    owner = np.repeat(np.arange(len(idlers)), [len(own) for own in gaps])
    starts_ns, ends_ns = concat(own.starts for own in gaps), concat(own.ends for own in gaps)
    for rows in _ending_together(ends_ns, group.noise_ns, fewest):
        # Ranks that stop together are stalled together.
        if np.ptp(starts_ns[rows]) >= min_ns and np.ptp(ends_ns[rows]) < min_ns:
            quiet = dict(zip((idlers[each] for each in owner[rows]), starts_ns[rows].tolist(), strict=True))
            _mark(run, group, quiet, int(ends_ns[rows].min()))


def _ending_together(ends_ns: Ints, slack_ns: int, fewest: float) -> Iterator[Ints]:
    order = ends_ns.argsort(kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(ends_ns[order]) > slack_ns) + 1):
        if len(rows) >= fewest:
            yield rows


def _mark(run: Run, group: PhaseGroup, quiet: dict[RankPhase, int], resume_ns: int) -> None:
    """Times are on the common clock. The other ranks arrive when their last work before then ends."""
    arrivals_ns, busy = dict(quiet), 0
    for part in group.parts:
        if part not in quiet:
            ahead_ns, compute = clock_offset_ns(run, part.lane), part.lane.timeline.compute
            last = int(compute.starts.searchsorted(resume_ns + ahead_ns)) - 1
            if last >= 0 and compute.ends[last] > part.start_ns:
                arrivals_ns[part] = min(resume_ns, int(compute.ends[last]) - ahead_ns)
                busy += arrivals_ns[part] > resume_ns - group.noise_ns
    if busy > max(1, thresholds.BARRIER_SHARE_OF_RANKS * len(group.parts)):
        return  # they went on working, so there was no barrier
    slowest = max(arrivals_ns, key=arrivals_ns.__getitem__)
    until_ns = arrivals_ns[slowest]
    for part, start_ns in quiet.items():
        if start_ns < until_ns:
            wait = Intervals(ints([start_ns]), ints([until_ns])).shifted(clock_offset_ns(run, part.lane))
            part.idle_waits = Intervals.union([part.idle_waits, wait])
            part.waited_for = part.waited_for or slowest.lane
    group.barriers.append(
        HostBarrier({part.lane: at_ns for part, at_ns in arrivals_ns.items()}, {part.lane for part in quiet})
    )
