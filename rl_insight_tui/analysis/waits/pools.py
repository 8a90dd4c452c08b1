"""When a whole pool was idle, and whether it was waiting for another pool. Times are on the common clock."""

from collections.abc import Iterator
from functools import cached_property
from statistics import median_low
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from rl_insight_tui.analysis.collectives.clocks import clock_offset_ns, pools_compare
from rl_insight_tui.analysis.ranks.phase_groups import long_gaps, noise_ns
from rl_insight_tui.analysis.steps import usual_step_ns
from rl_insight_tui.analysis.waits import thresholds
from rl_insight_tui.analysis.waits.barriers import worked
from rl_insight_tui.analysis.waits.pace import pace_of
from rl_insight_tui.analysis.waits.schema import Kind, Member, members_frame
from rl_insight_tui.assemble.coverage import cut_short
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import NEVER_NS, NO_TIME, Intervals, concat, ints, locate
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.frameworks.phases import ACTOR_UPDATE
from rl_insight_tui.store.run import NONE, Lane, Run, known_step


class Handover(NamedTuple):
    """A stretch in which no lane of `pool` worked, until `supplier` had finished a step's work."""

    pool: str
    supplier: str
    step: int | None  # the supplier's
    start_ns: int
    end_ns: int


class PoolWaits(msgspec.Struct, frozen=True):
    handovers: list[Handover]
    # No lane worked, and no other pool can be the cause.
    stops: Intervals  # long enough for a finding
    idle: Intervals  # of any length
    shortest_stop_ns: int = 0


NO_WAITS = PoolWaits([], NO_TIME, NO_TIME)


@memoize
def device_pools(run: Run) -> dict[str, list[Lane]]:
    """Returns the pools whose idle time can be judged. A Ray actor idles by design when nobody calls it."""
    return grouped((a for a in run.lanes if a.has_states and not a.is_actor), lambda lane: lane.pool)


def whole_captures(run: Run, lane: Lane) -> Intervals:
    """A partial capture may have lost its kernels, so its idle time proves nothing."""
    return lane.timeline.captured - cut_short(run, lane)


def world_size(lane: Lane) -> int:
    """The ranks of its job as its captures state it, or 0. An engine states only its replica's."""
    return max((c.world_size or 0 for c in lane.captures if c.facts.replica is None), default=0)


def lacks_ranks(run: Run, lane: Lane) -> bool:
    """Whether some ranks were not loaded. An idle pool may then be waiting for one of those."""
    return run.options.ranks is not None or len(run.lanes) < world_size(lane)


def usual_pause_ns(lane: Lane) -> int:
    """The time between two of a lane's captures that the profiler itself needs, to write its file."""
    captured = lane.timeline.captured
    return int(median_low((captured.starts[1:] - captured.ends[:-1]).tolist() or [0]))


class _Pool:
    """When a pool was recorded, when it worked, and its steps."""

    def __init__(self, run: Run, name: str, lanes: list[Lane]) -> None:
        self.name = name
        self.spans = worked(run).filter(~pl.col("is_bare"), pool=name)
        self.shortest_stop_ns = max(
            int(thresholds.STANDSTILL_SHARE_OF_STEP * usual_step_ns(run)), *map(noise_ns, lanes)
        )
        captured = {lane: whole_captures(run, lane) for lane in lanes}
        self.recorded = _mostly(
            [time.shifted(-clock_offset_ns(run, lane)) for lane, time in captured.items()]
        )
        # Gaps too short to matter count as activity, which keeps the sets small.
        self.active = Intervals.union(
            (time - long_gaps(lane).at_least(self.shortest_stop_ns)).shifted(-clock_offset_ns(run, lane))
            for lane, time in captured.items()
        )
        self.stops = (self.recorded - self.active).at_least(self.shortest_stop_ns)

        in_phase, first_ns, finish_ns = pl.col("phase").is_not_null(), pl.col("first_ns"), pl.col("finish_ns")
        self._steps = (
            self.spans.group_by("step")
            .agg(
                first_ns=pl.coalesce(first_ns.filter(in_phase).min(), first_ns.min()),
                finish_ns=pl.coalesce(finish_ns.filter(in_phase).max(), finish_ns.max()),
                last_ns=finish_ns.max(),
                has_phase=in_phase.any() | (not run.phases),
            )
            .sort("first_ns")
        )
        # A step runs from its first work in a phase to its last. `lasts_ns` has its last work of all.
        self.steps, self.firsts_ns, self.finishes_ns, self.lasts_ns = (
            ints(self._steps[name]) for name in ("step", "first_ns", "finish_ns", "last_ns")
        )

    @cached_property
    def extent(self) -> Intervals:
        return Intervals.of(self.recorded.starts[:1], self.recorded.ends[-1:])

    @cached_property
    def in_steps(self) -> Intervals:
        return Intervals.union([self.active, Intervals.of(self.firsts_ns, self.finishes_ns)])

    @cached_property
    def phased_steps(self) -> pl.DataFrame:
        return self._steps.filter("has_phase").select("step", "first_ns", "finish_ns")

    @property
    def usual_work_ns(self) -> float:
        return float(
            self.phased_steps.select((pl.col("finish_ns") - pl.col("first_ns")).median()).item() or 0
        )

    def between_steps(self, time: Intervals) -> Intervals:
        """Inputs are handed over between steps, so a stop inside one has another cause.

        A step may hold several updates, each with samples of its own, so the time after an update counts too.
        """
        following_ns = pl.col("first_ns").shift(-1).over("lane", "step")
        pauses = self.spans.drop_nulls("phase").sort("first_ns").with_columns(until_ns=following_ns)
        pauses = pauses.filter(pl.col("phase") == ACTOR_UPDATE).drop_nulls("until_ns")
        steps = Intervals.of(self.phased_steps["first_ns"], self.phased_steps["finish_ns"])
        return time - (steps - Intervals.of(pauses["finish_ns"], pauses["until_ns"]))


def _mostly(times: list[Intervals]) -> Intervals:
    """Returns the time that more than half of these sets hold."""
    starts_ns, ends_ns = np.sort(concat(t.starts for t in times)), np.sort(concat(t.ends for t in times))
    cuts_ns = np.unique(concat([starts_ns, ends_ns]))
    counts = starts_ns.searchsorted(cuts_ns[:-1], "right") - ends_ns.searchsorted(cuts_ns[:-1], "right")
    keep = 2 * counts > len(times)
    return Intervals.of(cuts_ns[:-1][keep], cuts_ns[1:][keep])


@memoize
def _pools(run: Run) -> list[_Pool]:
    return [_Pool(run, name, lanes) for name, lanes in device_pools(run).items()]


@memoize
def pool_waits(run: Run) -> dict[str, PoolWaits]:
    found, finished = {}, _until_a_finish(run)
    for pool in _pools(run):
        others = [other for other in _pools(run) if other is not pool]
        unsure = [other for other in others if not _clocks_agree(run, pool, other, finished)]
        handovers = [each for each in finished if each.pool == pool.name]
        if others:
            handovers += list(_while_others_work(pool, others, unsure, handovers))
        pauses = pool.recorded - Intervals.of(pool.spans["first_ns"], pool.spans["finish_ns"])
        idle = Intervals.union([pool.stops, pauses]) - Intervals.covering(handovers)
        if unsure:
            idle -= pool.between_steps(idle)  # the other pool may have worked just then
        found[pool.name] = PoolWaits(handovers, idle & pool.stops, idle, pool.shortest_stop_ns)
    return found


@memoize
def _until_a_finish(run: Run) -> list[Handover]:
    """Returns the waits that end as another pool finishes a step."""
    if len(device_pools(run)) < 2:
        return []
    result = []
    for pool in _pools(run):
        stops = (pool.extent - pool.active).at_least(pool.shortest_stop_ns)
        is_inside = locate(pool.firsts_ns, pool.finishes_ns, stops.middles_ns) >= 0
        found, unseen = list[Handover](), list[Handover]()
        for start_ns, end_ns in stops.where(~is_inside).pairs():
            for other in (other for other in _pools(run) if other is not pool):
                wait = Handover(pool.name, other.name, None, start_ns, end_ns)
                if handover := _handover(pool, other, wait):
                    found.append(handover)
                    break
                if len(other.extent) and (start_ns + end_ns) // 2 < other.extent.starts[0]:
                    unseen.append(wait)
        # Before the supplier's profiler starts, a wait counts only if the same is seen later.
        suppliers = {handover.supplier for handover in found}
        result += found + [handover for handover in unseen if handover.supplier in suppliers]
    return result


def _handover(own: _Pool, other: _Pool, wait: Handover) -> Handover | None:
    slack_ns = thresholds.HANDOVER_SLACK * (wait.end_ns - wait.start_ns)
    fits = (other.lasts_ns > wait.start_ns) & (other.lasts_ns <= wait.end_ns + slack_ns)
    if len(following := own.steps[own.finishes_ns > wait.end_ns]):
        fits &= other.steps <= following[0]  # a step does not wait for a later one
    if not fits.any():
        return None
    index = np.flatnonzero(fits)[-1]
    finish_ns, step = int(other.lasts_ns[index]), int(other.steps[index])
    until_ns = wait.end_ns if wait.end_ns - finish_ns <= slack_ns else finish_ns
    if 2 * other.in_steps.time_between(wait.start_ns, until_ns) < until_ns - wait.start_ns:
        return None
    return wait._replace(step=known_step(step), end_ns=until_ns)


def _clocks_agree(run: Run, one: _Pool, other: _Pool, finished: list[Handover]) -> bool:
    """The clocks were measured, or one pool is seen to go on just as the other finishes."""
    if pools_compare(run, one.name, other.name):
        return True
    return any(
        np.isin(
            [h.end_ns for h in finished if (h.pool, h.supplier) == (a.name, b.name)], a.active.starts
        ).any()
        for a, b in ((one, other), (other, one))
    )


def _while_others_work(
    pool: _Pool, others: list[_Pool], unsure: list[_Pool], finished: list[Handover]
) -> Iterator[Handover]:
    """Yields the waits that no finish ends, as when trainers empty an asynchronous rollout's queue."""
    taken = Intervals.covering(finished)
    waits = pool.between_steps(pool.stops)
    # On sure clocks, what follows the supplier's finish is no wait for it.
    waits = waits - taken if unsure else waits.where(taken.time_within(waits.starts, waits.ends) == 0)
    # Where no step of the supplier holds a wait, it goes by the step that the pool waited to begin.
    following = ints([*pool.phased_steps["step"], NONE])
    for other in others:
        needed_ns = thresholds.BUSY_SHARE * waits.lengths_ns
        fits = other.active.time_within(waits.starts, waits.ends) >= needed_ns
        if other in unsure:  # durations hold on any clock: the pools overlap, or they take turns
            fits |= other.usual_work_ns - pool.usual_work_ns >= needed_ns
            fits |= (
                abs(waits.lengths_ns - other.usual_work_ns) <= thresholds.SAME_LENGTH_SHARE * waits.lengths_ns
            )
        own, waits = waits.where(fits), waits.where(~fits)
        theirs, firsts_ns, finishes_ns = map(ints, other.phased_steps.iter_columns())
        during = locate(firsts_ns, finishes_ns, own.middles_ns)
        awaited = following[ints(pool.phased_steps["finish_ns"]).searchsorted(own.ends)]
        steps = np.where(during < 0, awaited, np.append(theirs, NONE)[during])
        for step, bounds_ns in zip(steps.tolist(), own.pairs(), strict=True):
            yield Handover(pool.name, other.name, known_step(step), *bounds_ns)


def starved(run: Run) -> pl.DataFrame:
    """Returns a WAITS row for each lane in each of its pool's waits for another."""
    members = []
    for pool, own in pool_waits(run).items():
        for lane in device_pools(run)[pool]:
            number, ahead_ns = run.lane_numbers[lane.label], clock_offset_ns(run, lane)
            members += [
                Member(NONE, number, each.start_ns + ahead_ns, each.end_ns + ahead_ns, True, each.supplier)
                for each in own.handovers
            ]
    return members_frame(members, Kind.STARVED)


def at_handovers(run: Run) -> pl.DataFrame:
    """Returns the sync points at which a pool waits until the last lane of another has finished."""
    members, numbers = [], run.lane_numbers
    for sync, handover in enumerate(_until_a_finish(run)):
        if handover.supplier in pace_of(run).never_pausing:
            continue
        finishes_ns = {}
        for lane in device_pools(run)[handover.supplier]:
            ahead_ns, spans = clock_offset_ns(run, lane), lane.spans
            own = spans.starts[spans.step == handover.step][:1]
            first_ns, last_ns = lane.timeline.work_bounds(own, np.full_like(own, handover.end_ns + ahead_ns))
            if (first_ns < last_ns).any():
                finishes_ns[lane] = int(last_ns[0])
        until_ns = max((ns - clock_offset_ns(run, a) for a, ns in finishes_ns.items()), default=-NEVER_NS)
        if until_ns <= handover.start_ns:
            continue
        members += [Member.arriving(sync, numbers[lane.label], at_ns) for lane, at_ns in finishes_ns.items()]
        for lane in device_pools(run)[handover.pool]:
            start_ns, end_ns = (ns + clock_offset_ns(run, lane) for ns in (handover.start_ns, until_ns))
            members.append(Member(sync, numbers[lane.label], start_ns, end_ns, True, handover.supplier))
    return members_frame(members, Kind.HANDOVER)
