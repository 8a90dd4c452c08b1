"""The steps that make each pool's mean step, and when each began and ended."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.collectives.clocks import on_common_clock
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
def all_steps(run: Run) -> dict[str, PoolSteps]:
    """By pool, in the order of the lanes."""
    bounds = run.lane_steps if len(run.lane_steps) else run.spans.with_columns(step=NONE)
    found = (
        bounds.with_columns(on_common_clock(run, "start_ns", "end_ns"), pool=run.pool_of())
        .group_by("pool", "step")
        .agg(pl.min("start_ns"), pl.max("end_ns"))
        .sort("step")
        .partition_by("pool", as_dict=True, include_key=False)
    )
    return {
        pool: PoolSteps(*map(ints, found[pool,].iter_columns())) for pool in run.pools if (pool,) in found
    }


@once_each
def mean_steps(run: Run) -> dict[str, PoolSteps]:
    """Without the steps that would falsify a mean."""
    left_out = incomplete_steps(run)
    return {
        pool: own.where([step for step in own.steps.tolist() if (pool, step) not in left_out])
        for pool, own in all_steps(run).items()
    }
