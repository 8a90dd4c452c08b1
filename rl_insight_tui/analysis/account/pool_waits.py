"""When a whole pool stood still, and whether that was for another pool or for the driver."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from rl_insight_tui.analysis.account import thresholds
from rl_insight_tui.analysis.account.rank_waits import worked
from rl_insight_tui.analysis.collectives.clocks import pools_compare
from rl_insight_tui.analysis.ranks import pools
from rl_insight_tui.analysis.ranks.evidence import evidence_of
from rl_insight_tui.analysis.ranks.pools import Handover
from rl_insight_tui.base.intervals import NO_TIME, Intervals, ints, locate
from rl_insight_tui.base.memo import once_each
from rl_insight_tui.frameworks.phases import ACTOR_UPDATE
from rl_insight_tui.store.run import NONE, Lane, Run, known_step


@dataclass(frozen=True)
class PoolWaits:
    """On the common clock."""

    handovers: list[Handover]
    for_pool: Intervals
    # No lane worked, and no other pool can be the cause.
    still: Intervals  # long enough for a finding
    resting: Intervals  # of any length
    shortest_stop_ns: int = 0  # in `still`


NO_WAITS = PoolWaits([], NO_TIME, NO_TIME, NO_TIME)


@dataclass(frozen=True, eq=False)
class _Pool:
    name: str
    recorded: Intervals
    active: Intervals
    still: Intervals
    steps: pl.DataFrame  # each from its first work in a phase to its last
    between_rounds: Intervals  # a step may hold several updates, each with samples of its own

    @property
    def usual_work_ns(self) -> float:
        return float(self.steps.select((pl.col("finish_ns") - pl.col("first_ns")).median()).item() or 0)

    def between_steps(self, time: Intervals) -> Intervals:
        """Inputs are handed over between steps, so a standstill inside one has another cause."""
        return time - (Intervals.of(self.steps["first_ns"], self.steps["finish_ns"]) - self.between_rounds)


def world_size(lane: Lane) -> int:
    """The ranks of its job as its captures state it, or 0. An engine states only its replica's."""
    return max((c.world_size or 0 for c in lane.captures if c.facts.replica is None), default=0)


def lacks_ranks(run: Run, lane: Lane) -> bool:
    """If so, a pool that stands still may be waiting for one of those."""
    return run.options.ranks is not None or len(run.lanes) < world_size(lane)


@once_each
def pool_waits(run: Run) -> dict[str, PoolWaits]:
    evidence, found = evidence_of(run), {}
    spans = worked(run).partition_by("pool", as_dict=True)
    known = []
    for name, lanes in evidence.pools.items():
        recorded, active = pools.mostly_captured(evidence, lanes), pools.anyone_active(evidence, lanes)
        own = spans.get((name,), worked(run).clear())
        steps = (own.drop_nulls("phase") if run.phases else own).group_by("step")
        bounds = steps.agg(pl.min("first_ns"), pl.max("finish_ns")).sort("first_ns")
        still = (recorded - active).at_least(pools.min_standstill_ns(evidence, lanes))
        known.append(_Pool(name, recorded, active, still, bounds, _between_rounds(own)))
    finished = list(pools.handovers(evidence))
    for pool in known:
        others = [other for other in known if other is not pool]
        unsure = [other for other in others if not _clocks_agree(run, pool, other, finished)]
        handovers = [each for each in finished if each.pool == pool.name]
        handovers += list(_while_others_work(pool, others, unsure, handovers))
        for_pool = Intervals.covering(handovers)
        own = spans.get((pool.name,), worked(run).clear())
        pauses = pool.recorded - Intervals.of(own["first_ns"], own["finish_ns"])
        resting = Intervals.union([pool.still, pauses]) - for_pool
        if unsure:
            resting -= pool.between_steps(resting)  # the other pool may have worked just then
        shortest_ns = pools.min_standstill_ns(evidence, evidence.pools[pool.name])
        found[pool.name] = PoolWaits(handovers, for_pool, resting & pool.still, resting, shortest_ns)
    return found


def _between_rounds(spans: pl.DataFrame) -> Intervals:
    """From the end of an update to the next work in a phase of the same step."""
    following = pl.col("first_ns").shift(-1).over("lane", "step")
    waits = spans.drop_nulls("phase").sort("first_ns").with_columns(until_ns=following)
    waits = waits.filter(pl.col("phase") == ACTOR_UPDATE).drop_nulls("until_ns")
    return Intervals.of(waits["finish_ns"], waits["until_ns"])


def _clocks_agree(run: Run, one: _Pool, other: _Pool, finished: list[Handover]) -> bool:
    """They were measured, or one pool is seen to go on just as the other finishes."""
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
    """Waits that no finish ends, as when an asynchronous rollout fills a queue that the trainers empty."""
    taken = Intervals.covering(finished)
    waits = pool.between_steps(pool.still)
    # On sure clocks, what follows the supplier's finish is no wait for it.
    waits = waits - taken if unsure else waits.where(taken.time_within(waits.starts, waits.ends) == 0)
    # Where no step of the supplier holds a wait, it goes by the step that the pool waited to begin.
    following = ints([*pool.steps["step"], NONE])
    for other in others:
        needed_ns = thresholds.BUSY_SHARE * waits.lengths_ns
        fits = other.active.time_within(waits.starts, waits.ends) >= needed_ns
        if other in unsure:  # durations hold on any clock: the pools overlap, or they take turns
            fits |= other.usual_work_ns - pool.usual_work_ns >= needed_ns
            fits |= (
                abs(waits.lengths_ns - other.usual_work_ns) <= thresholds.SAME_LENGTH_SHARE * waits.lengths_ns
            )
        own, waits = waits.where(fits), waits.where(~fits)
        theirs, firsts_ns, finishes_ns = map(ints, other.steps.iter_columns())
        during = locate(firsts_ns, finishes_ns, own.middles_ns)
        awaited = following[ints(pool.steps["finish_ns"]).searchsorted(own.ends)]
        steps = np.where(during < 0, awaited, np.append(theirs, NONE)[during])
        for step, bounds_ns in zip(steps.tolist(), own.pairs(), strict=True):
            yield Handover(pool.name, other.name, known_step(step), *bounds_ns)
