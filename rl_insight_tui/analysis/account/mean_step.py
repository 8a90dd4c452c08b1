"""The steps that make each pool's mean step, and when each began and ended."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.collectives.clocks import corrections_ns, estimate_clocks
from rl_insight_tui.assemble.coverage import incomplete_steps
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.memo import once_each
from rl_insight_tui.store.run import NONE, Run


class PoolSteps(NamedTuple):
    """From the first lane's start to the last lane's end, on the common clock."""

    steps: Ints  # a run with no steps counts as the one step NONE
    starts_ns: Ints
    ends_ns: Ints

    def where(self, steps: Collection[int]) -> "PoolSteps":
        keep = np.isin(self.steps, list(steps))
        return PoolSteps(self.steps[keep], self.starts_ns[keep], self.ends_ns[keep])

    @property
    def mean_ns(self) -> int:
        return int((self.ends_ns - self.starts_ns).sum()) // len(self.steps)


@once_each
def offsets_ns(run: Run) -> dict[str, int]:
    """What to subtract from a lane's times to bring them onto the common clock."""
    return corrections_ns(estimate_clocks(run))


@once_each
def all_steps(run: Run) -> dict[str, PoolSteps]:
    """By pool, in the order of the lanes."""
    bounds = run.lane_steps if len(run.lane_steps) else run.spans.with_columns(step=NONE)
    pools = {lane.label: lane.pool for lane in run.lanes}
    offset_ns = pl.col("lane").replace_strict(offsets_ns(run), default=0, return_dtype=pl.Int64)
    found = (
        bounds.group_by(pl.col("lane").replace_strict(pools, return_dtype=pl.String).alias("pool"), "step")
        .agg((pl.col("start_ns") - offset_ns).min(), (pl.col("end_ns") - offset_ns).max())
        .sort("step")
        .partition_by("pool", as_dict=True, include_key=False)
    )
    return {
        pool: PoolSteps(*map(ints, found[pool,].iter_columns()))
        for pool in dict.fromkeys(pools.values())
        if (pool,) in found
    }


@once_each
def mean_steps(run: Run) -> dict[str, PoolSteps]:
    """Without the steps that would falsify a mean."""
    left_out = incomplete_steps(run)
    return {
        pool: own.where([step for step in own.steps.tolist() if (pool, step) not in left_out])
        for pool, own in all_steps(run).items()
    }
