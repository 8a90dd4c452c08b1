"""When each traced step began and ended, and which steps make a pool's mean step."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.collectives.clocks import on_common_clock
from rl_insight_tui.assemble.coverage import incomplete_steps
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.store.run import NONE, Run
from rl_insight_tui.store.schema import DURATION_NS


def step_bounds(rows: pl.DataFrame, *keys: str, **more: pl.Expr) -> pl.DataFrame:
    """Returns each step's bounds, from the first lane's start to the last lane's end.

    `rows` are spans or lanes' steps.
    """
    bounds = rows.drop_nulls("step").group_by(*keys, "step").agg(pl.min("start_ns"), pl.max("end_ns"), **more)
    return bounds.sort("step", *keys)


@memoize
def steps_ns(run: Run) -> dict[int, int]:
    """Returns each step's length on the common clock."""
    bounds = step_bounds(run.lane_steps.with_columns(on_common_clock(run, "start_ns", "end_ns")))
    return dict(bounds.select("step", DURATION_NS).rows())


@memoize
def usual_step_ns(run: Run) -> int:
    """Returns the median of a lane's captured time in one step."""
    times = run.spans.group_by("lane", "step").agg(time_ns=DURATION_NS.sum())
    return int(times.select(pl.col("time_ns").median()).item() or 0)


class PoolSteps(NamedTuple):
    """The bounds of a pool's steps, on the common clock."""

    steps: Ints  # a run with no steps counts as the one step NONE
    starts_ns: Ints
    ends_ns: Ints

    def where(self, steps: Collection[int]) -> "PoolSteps":
        keep = np.isin(self.steps, list(steps))
        return PoolSteps(self.steps[keep], self.starts_ns[keep], self.ends_ns[keep])

    @property
    def mean_ns(self) -> int:
        return int((self.ends_ns - self.starts_ns).sum()) // len(self.steps)


@memoize
def all_steps(run: Run) -> dict[str, PoolSteps]:
    """Returns the steps of each pool, in the order of the lanes."""
    bounds = run.lane_steps if len(run.lane_steps) else run.spans.with_columns(step=NONE)
    bounds = bounds.with_columns(on_common_clock(run, "start_ns", "end_ns"), pool=run.pool_of())
    found = step_bounds(bounds, "pool").partition_by("pool", as_dict=True, include_key=False)
    return {
        pool: PoolSteps(*map(ints, found[pool,].iter_columns())) for pool in run.pools if (pool,) in found
    }


@memoize
def mean_steps(run: Run) -> dict[str, PoolSteps]:
    """Returns the steps of each pool without those that would falsify a mean."""
    left_out = incomplete_steps(run)
    return {
        pool: own.where([step for step in own.steps.tolist() if (pool, step) not in left_out])
        for pool, own in all_steps(run).items()
    }
