"""The cause of every instant of one lane. The account, the gaps and the findings are views of this."""

from rl_insight_tui.analysis.account import causes
from rl_insight_tui.analysis.account.waits import Calls, calls, waits_of
from rl_insight_tui.base.intervals import NO_TIME, Intervals
from rl_insight_tui.store.run import Lane, Run

_ALWAYS = Intervals.between(-(2**61), 2**61)


def cause_time(run: Run, lane: Lane) -> dict[str, Intervals]:
    """Every cause's time on the lane's clock. They are disjoint, and cover the run from start to end."""
    found = recorded_causes(run, lane)
    whole = Intervals.between(run.start_ns, run.end_ns)
    found[causes.NOT_CAPTURED] = whole - _seen(lane) - found[causes.PROFILER]
    return found


def _seen(lane: Lane) -> Intervals:
    return lane.timeline.captured if lane.has_states else NO_TIME


def recorded_causes(run: Run, lane: Lane) -> dict[str, Intervals]:
    """The same without `not_captured`, which is all other time."""
    found = dict.fromkeys(causes.CAUSES, NO_TIME)
    found[causes.PROFILER] = lane.profiler_time - _seen(lane)
    if not lane.has_states:
        return found
    timeline, waits, matched = lane.timeline, waits_of(run), calls(run).get(lane.label, Calls())
    found[causes.COMPUTE], found[causes.COPY] = timeline.compute, timeline.copy

    def divide(left: Intervals, *evidence: tuple[str, Intervals]) -> None:
        """Time goes to the first cause that has evidence for it."""
        for cause, time in evidence:
            if len(own := left & time):
                found[cause], left = Intervals.union([found[cause], own]), left - time

    divide(
        timeline.comm,
        (causes.TRANSFER, matched.moving),
        (causes.WAIT_RANK, matched.waiting),
        (causes.COMM, _ALWAYS),
    )
    divide(
        timeline.idle,
        (causes.PROFILER, lane.profiler_time),
        (causes.WAIT_RANK, waits.for_rank(lane)),
        (causes.WAIT_POOL, waits.for_pool(lane)),
        (causes.DRIVER, waits.for_driver(lane)),
        (causes.UNEXPLAINED, _ALWAYS),
    )
    return found
