"""Idle time before a rank's last work that is a wait for a busier peer, as at a barrier on the host."""

from collections.abc import Callable

from rl_insight_tui.analysis.findings.cohorts import Cohort, Turn
from rl_insight_tui.base.intervals import Intervals, ints

MIN_SHARE_OF_PHASE = 0.05
_COVERED_SHARE = 0.8  # of the gap, by the peer's work
_CLOSING_SHARE = 0.05  # of the gap: less work than this after it only closes the phase


def mark_idle_waits(cohort: Cohort, ahead_ns: Callable[[Turn, Turn], int]) -> None:
    """A gap is a wait if the busiest peer spent it on work that this rank did not have.

    That is also what a stall looks like. So the gap must end the rank's work, or most ranks must have one.
    """
    busiest = max(cohort.turns, key=lambda turn: turn.busy_ns)
    min_ns = max(cohort.noise_ns, MIN_SHARE_OF_PHASE * busiest.took_ns)
    idlers = [turn for turn in cohort.turns if min(turn.idle_ns, busiest.busy_ns - turn.busy_ns) >= min_ns]
    if cohort.is_between_phases or not idlers:
        return
    active = _active(cohort, busiest)
    found = {}
    for turn in idlers:
        gaps, peer = _long_gaps(cohort, turn), active.shifted(ahead_ns(turn, busiest))
        keep = peer.time_within(gaps.starts, gaps.ends) >= _COVERED_SHARE * gaps.lengths_ns
        waits = gaps.where(keep)
        spare_ns = active.total_ns - (turn.took_ns - turn.comm_ns - gaps.total_ns)
        if min_ns <= waits.total_ns <= spare_ns / _COVERED_SHARE:
            found[turn] = waits
    for turn, waits in found.items():
        if 2 * len(found) <= len(cohort.turns):
            waits = _closing(turn, waits)
        if len(waits):
            turn.idle_waits, turn.waited_for = waits, busiest


def _long_gaps(cohort: Cohort, turn: Turn) -> Intervals:
    return turn.gaps().at_least(cohort.noise_ns)


def _active(cohort: Cohort, turn: Turn) -> Intervals:
    return turn.working - _long_gaps(cohort, turn) - (turn.working & turn.lane.timeline.comm)


def _closing(turn: Turn, gaps: Intervals) -> Intervals:
    timeline, finish_ns = turn.lane.timeline, ints([turn.finish_ns])
    after_ns = sum(part.time_within(gaps.ends, finish_ns) for part in (timeline.compute, timeline.copy))
    keep = after_ns <= _CLOSING_SHARE * gaps.lengths_ns
    return gaps.where(keep)
