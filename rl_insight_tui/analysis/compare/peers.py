"""One rank's kernels beside those of a typical rank that did the same job."""

from dataclasses import replace
from typing import NamedTuple

import polars as pl

from rl_insight_tui.analysis.kernels.ops import ops_in
from rl_insight_tui.analysis.scope import EVENT_KEY, OnProgress, Scope, spans_in
from rl_insight_tui.analysis.summary import phase_times
from rl_insight_tui.store.run import Lane
from rl_insight_tui.store.schema import STATE_COLUMNS, WORK_KINDS


class Pair(NamedTuple):
    lane: Lane
    typical: Lane
    steps: frozenset[int] | None  # that both recorded


def lane_totals(scope: Scope) -> pl.DataFrame:
    """Returns each lane's states, and its own time against its pool's median in the same steps and phases."""
    pools = {lane.label: lane.pool for lane in scope.lanes}
    times = phase_times(spans_in(scope)).with_columns(
        pool=pl.col("lane").replace_strict(pools, return_dtype=pl.String)
    )
    lead_ns = pl.col("own_ns") - pl.col("own_ns").median().over("pool", "step", "phase").cast(pl.Int64)
    is_judged = pl.col("phase").is_not_null() | (pl.col("phase").count() == 0)  # between phases, all wait
    sums = [pl.when(pl.col(name).count() > 0).then(pl.col(name).sum()) for name in STATE_COLUMNS]
    return (
        times.with_columns(lead_ns=pl.when(is_judged).then(lead_ns).otherwise(0))
        .group_by("lane", "pool", maintain_order=True)
        .agg(pl.min("start_ns"), pl.max("end_ns"), pl.sum("duration_ns", "own_ns", "lead_ns"), *sums)
        .sort("lead_ns", descending=True, maintain_order=True)
    )


def pair_in(scope: Scope) -> Pair | None:
    """Returns the slowest of the scope's lanes, and the median one of the others in its pool."""
    run = scope.run
    totals = lane_totals(replace(scope, lanes=run.drawn_lanes)).filter(pl.len().over("pool") > 1)
    own = totals.filter(pl.col("lane").is_in([lane.label for lane in scope.lanes]))
    if own.is_empty():
        return None
    lane = run.lane(own["lane"][0])
    others = totals.filter(pl.col("pool") == lane.pool, pl.col("lane") != lane.label)["lane"]
    typical = run.lane(others[len(others) // 2])
    mine, theirs = (frozenset(scope.spans_of(each).step.tolist()) for each in (lane, typical))
    return Pair(lane, typical, scope.steps if mine == theirs else mine & theirs)


def kernels_of(scope: Scope, pair: Pair, report: OnProgress) -> pl.DataFrame:
    """Returns the self times of the work on both lanes, by how much longer it took on `pair.lane`."""

    def work(lane: Lane, done: float) -> pl.DataFrame:
        own = replace(scope, lanes=(lane,), steps=pair.steps)
        return ops_in(own, lambda part: report(done + part / 2)).filter(
            pl.col("kind").is_in(WORK_KINDS) | lane.host_only
        )

    joined = work(pair.lane, 0).join(
        work(pair.typical, 0.5), ["name", "kind"], "full", suffix="_typical", coalesce=True
    )
    return (
        joined.select(
            "name",
            "kind",
            pl.col("count", "count_typical", "self_ns").fill_null(0),
            *(pl.coalesce(key, f"{key}_typical") for key in EVENT_KEY),
            typical_ns=pl.col("self_ns_typical").fill_null(0),
        )
        .with_columns(delta_ns=pl.col("self_ns") - pl.col("typical_ns"))
        .sort("delta_ns", "name", descending=[True, False])
    )
