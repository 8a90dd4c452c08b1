"""Idle time before a rank's last work that is a wait for a busier peer, as at a barrier on the host."""

from rl_insight_tui.analysis.ranks import thresholds
from rl_insight_tui.analysis.ranks.phase_groups import (
    CatchingUp,
    PhaseGroup,
    RankPhase,
    ahead_of_ns,
    long_gaps,
    noise_ns,
)
from rl_insight_tui.base.intervals import Intervals, ints
from rl_insight_tui.store.run import Run


def mark_idle_waits(run: Run, group: PhaseGroup) -> None:
    """A gap is a wait if the busiest peer spent it on work that this rank did not have.

    That is also what a stall looks like. So the gap must end the rank's work, or most ranks must have one.
    """
    busiest = max(group.parts, key=lambda part: part.busy_ns)
    min_ns = max(group.noise_ns, thresholds.MIN_SHARE_OF_PHASE * busiest.took_ns)
    idlers = [part for part in group.parts if min(part.idle_ns, busiest.busy_ns - part.busy_ns) >= min_ns]
    if group.is_between_phases or not idlers:
        return
    active = busiest.working - _gaps(busiest) - (busiest.working & busiest.lane.timeline.comm)
    found = {}
    for part in idlers:
        gaps, peer = _gaps(part), active.shifted(ahead_of_ns(run, part, busiest))
        keep = peer.time_within(gaps.starts, gaps.ends) >= thresholds.COVERED_SHARE * gaps.lengths_ns
        waits = gaps.where(keep)
        spare_ns = active.total_ns - (part.took_ns - part.comm_ns - gaps.total_ns)
        if min_ns <= waits.total_ns <= spare_ns / thresholds.COVERED_SHARE:
            found[part] = waits
    for part, waits in found.items():
        if 2 * len(found) <= len(group.parts):
            waits = _closing(part, waits)
        if len(waits):
            part.idle_waits, part.waited_for = waits, busiest.lane
            group.catching_up.append(CatchingUp(part, waits, busiest))


def _gaps(part: RankPhase) -> Intervals:
    return (part.working & long_gaps(part.lane)).at_least(noise_ns(part.lane))


def _closing(part: RankPhase, gaps: Intervals) -> Intervals:
    timeline, finish_ns = part.lane.timeline, ints([part.finish_ns])
    after_ns = sum(part.time_within(gaps.ends, finish_ns) for part in (timeline.compute, timeline.copy))
    keep = after_ns <= thresholds.CLOSING_SHARE * gaps.lengths_ns
    return gaps.where(keep)
