"""The cause of every instant of one lane. The account, the gaps and the findings are views of this."""

from collections.abc import Iterable, Iterator
from statistics import median_low
from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.account import causes, thresholds
from rl_insight_tui.analysis.collectives.clocks import clock_offset_ns
from rl_insight_tui.analysis.ranks.phase_groups import noise_ns
from rl_insight_tui.analysis.replay.pipelines import pipeline_time
from rl_insight_tui.analysis.waits import actors
from rl_insight_tui.analysis.waits.pools import NO_WAITS, device_pools, pool_waits
from rl_insight_tui.analysis.waits.schema import CALLS, Kind
from rl_insight_tui.analysis.waits.table import transferring, waiting, waiting_for_pools
from rl_insight_tui.base.intervals import NEVER_NS, NO_TIME, Intervals
from rl_insight_tui.base.memo import memoize, memoize_by_key
from rl_insight_tui.frameworks.iterations import is_iteration
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.store.idle_causes import IdleCauses, idle_causes, idle_for_profiler
from rl_insight_tui.store.run import NONE, Lane, Run

# In these the driver does the work: it calls tools, scores responses and moves weights.
DRIVEN_PHASES = (ROLLOUT, "reward", "update_weights")
KEPT_INTERVALS = 2_000_000  # These take about 40 MB. The causes of further lanes are worked out each time.
_ALWAYS = Intervals.between(-NEVER_NS, NEVER_NS)
_IDLE_WAITS = (Kind.AFTER_PHASE, Kind.HOST_BARRIER)
_Evidence = tuple[str, Intervals]


class Recorded(NamedTuple):
    times: dict[str, Intervals]  # in the order of CAUSES. `not_captured` lacks the time outside captures
    own: IdleCauses = IdleCauses()  # what the lane's records say by themselves, which is finer

    def size(self) -> int:
        """Counts the intervals that its lane does not hold anyway."""
        times = [time for cause, time in self.times.items() if cause not in (causes.COMPUTE, causes.COPY)]
        return sum(map(len, {*times, *self.own}))


@memoize
def _held_by_a_profiler(run: Run) -> dict[str, Intervals]:
    """Returns by pool when the profiler held some rank, on the common clock. A wait for it is its cost."""
    return {
        pool: Intervals.union(
            idle_for_profiler(run, lane).at_least(noise_ns(lane)).shifted(-clock_offset_ns(run, lane))
            for lane in lanes
        )
        for pool, lanes in device_pools(run).items()
        if len(lanes) > 1
    }


def _seen(lane: Lane) -> Intervals:
    return lane.timeline.captured if lane.has_states else NO_TIME


def _recorded(run: Run, lane: Lane) -> Recorded:
    times = dict.fromkeys(causes.CAUSES, NO_TIME)
    times[causes.PROFILER] = lane.profiler_time - _seen(lane)
    if not lane.has_states:
        return Recorded(times)

    def divide(left: Intervals, evidence: Iterable[_Evidence], rest: str) -> None:
        """Gives time to the first cause that has evidence for it."""
        if len(left):
            for cause, time in evidence:
                if len(own := left & time):
                    times[cause] = Intervals.union([times[cause], own])
                    if own.total_ns == left.total_ns:
                        return
                    left -= time
        times[rest] = left

    timeline, idle = lane.timeline, lane.timeline.idle
    times[causes.COMPUTE], times[causes.COPY] = timeline.compute, timeline.copy
    divide(timeline.comm, _of_communication(run, lane), causes.COMM)
    if lane.is_actor:
        divide(idle, _of_an_actor(run, lane, idle), causes.UNEXPLAINED)
        return Recorded(times)
    own = idle_causes(run, lane, idle)
    divide(idle, _of_a_device(run, lane, own), causes.UNEXPLAINED)
    if held := _held_by_a_profiler(run).get(lane.pool):
        held = held.shifted(clock_offset_ns(run, lane)) & times[causes.WAIT_RANK]
        times[causes.WAIT_RANK] -= held
        times[causes.PROFILER] = Intervals.union([times[causes.PROFILER], held])
    return Recorded(times, own)


# Once the rules have their part of every lane, only the few lanes that a verdict cites are asked about again.
recorded = memoize_by_key(_recorded, Recorded.size, KEPT_INTERVALS // 2)


def _of_communication(run: Run, lane: Lane) -> Iterator[_Evidence]:
    yield causes.PIPELINE, pipeline_time(run).get(lane, NO_TIME)
    yield causes.WAIT_POOL, Intervals.union(waiting_for_pools(run, CALLS).get(lane, {}).values())
    yield causes.WAIT_RANK, waiting(run, CALLS).get(lane, NO_TIME)
    yield causes.TRANSFER, transferring(run, CALLS).get(lane, NO_TIME)
    yield causes.TRANSFER, transferring(run, (Kind.TRANSIT,)).get(lane, NO_TIME)
    yield causes.WAIT_RANK, waiting(run, (Kind.TRANSIT,)).get(lane, NO_TIME)


def _of_a_device(run: Run, lane: Lane, own: IdleCauses) -> Iterator[_Evidence]:
    """Yields the evidence for a device's idle time.

    A host that waits is in some call too, so waits come first, unless they are mere jitter.
    """
    offset_ns, pool = clock_offset_ns(run, lane), pool_waits(run).get(lane.pool, NO_WAITS)
    waits, all_idle = waiting(run, _IDLE_WAITS).get(lane, NO_TIME), pool.idle.shifted(offset_ns)
    between = all_idle & _time_in(lane, [NONE]) if run.phases and len(all_idle) else NO_TIME
    yield causes.PROFILER, own.profiler
    yield causes.PIPELINE, pipeline_time(run).get(lane, NO_TIME)
    yield causes.WAIT_RANK, waits.at_least(noise_ns(lane))
    yield causes.PROFILER, lane.profiler_time
    yield causes.WAIT_POOL, waiting(run, (Kind.STARVED,)).get(lane, NO_TIME)
    yield causes.NOT_CAPTURED, own.unrecorded
    yield causes.LAUNCH, own.launch
    yield causes.PROFILER, own.edges - waits
    if has_a_driver(run):
        yield causes.DRIVER, between
    yield causes.HOST, own.host
    yield causes.WAIT_RANK, waits
    if not has_a_driver(run):
        yield causes.DRIVER, between
    if ROLLOUT in run.phases and len(own.unlaunched):
        pauses = own.unlaunched & _time_in(lane, [run.phases.index(ROLLOUT)])
        lengths_ns = own.unlaunched.lengths_ns
        limit_ns = thresholds.SCHEDULING_NS
        if pauses.lengths_ns.max(initial=0) >= limit_ns:
            limit_ns = max(limit_ns, _iteration_ns(lane))
        yield causes.LAUNCH, pauses & own.unlaunched.where(lengths_ns < limit_ns)
    driven = [number for number, name in enumerate(run.phases) if name in DRIVEN_PHASES]
    yield (
        causes.DRIVER,
        pool.stops.shifted(offset_ns) & _time_in(lane, driven) if len(pool.stops) else NO_TIME,
    )
    yield causes.LAUNCH, own.unlaunched.where(own.unlaunched.lengths_ns < pool.shortest_stop_ns)


def _iteration_ns(lane: Lane) -> int:
    """Returns the usual length of its engine's iterations, or 0.

    A pause that is shorter only parts two of them.
    """
    ranges = (zip(c.ranges.names, c.ranges.starts_ns, c.ranges.ends_ns, strict=True) for c in lane.captures)
    lengths_ns = [end_ns - start_ns for own in ranges for name, start_ns, end_ns in own if is_iteration(name)]
    return median_low(lengths_ns or [0])


def _of_an_actor(run: Run, lane: Lane, idle: Intervals) -> Iterator[_Evidence]:
    others = actors.meanwhile(run)[lane]
    yield causes.WAIT_RANK, actors.for_peers(idle, others.own_pool)
    yield causes.WAIT_POOL, others.any_other_pool
    yield causes.DRIVER, _ALWAYS - others.unknown  # nobody that it could wait for works, and no call comes


@memoize
def has_a_driver(run: Run) -> bool:
    """Whether another process has the say between the phases, as it does between those of an RL step."""
    return any(map(known_stage, run.phases))


def _time_in(lane: Lane, phases: list[int]) -> Intervals:
    return lane.spans.where((lane.spans.phase[:, None] == np.array(phases, np.int64)).any(axis=1)).time
