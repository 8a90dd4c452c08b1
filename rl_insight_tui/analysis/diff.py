"""What changed between two runs, or two steps, per step and ranked by contribution."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from rl_insight_tui.analysis.breakdown import op_breakdown, step_breakdown, step_time_ns
from rl_insight_tui.store.run import Run

_DELTA_NS = pl.col("after_ns") - pl.col("before_ns")


@dataclass(frozen=True, eq=False)
class Side:
    run: Run
    step: int | None = None  # None: the mean of all

    @cached_property
    def breakdown(self) -> pl.DataFrame:
        return step_breakdown(self.run, self.step)

    @property
    def step_ns(self) -> int:
        return step_time_ns(self.breakdown)


def diff_phases(before: Side, after: Side) -> pl.DataFrame:
    """A phase is compared with itself even if it moved to another pool."""

    def times(side: Side) -> pl.DataFrame:
        paces = pl.col("step_ns") == pl.max("step_ns")
        own = side.breakdown.filter(paces | pl.col("phase").is_in(side.run.phases))
        return own.group_by(name="phase").agg(pl.max("time_ns"))

    return _ranked(_joined(times(before), times(after), ["name"]))


def diff_ops(before: Side, after: Side) -> pl.DataFrame:
    """`phase` is where the operator changed most."""
    times = [op_breakdown(side.run, side.step) for side in (before, after)]
    return _ranked(
        _joined(times[0], times[1], ["name", "kind", "phase"])
        .sort("phase")
        .group_by("name", "kind")
        .agg(pl.col("phase").get(_DELTA_NS.abs().arg_max()), pl.sum("before_ns", "after_ns"))
    )


def _joined(before: pl.DataFrame, after: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    return (
        before.rename({"time_ns": "before_ns"})
        .join(after.rename({"time_ns": "after_ns"}), on=keys, how="full", coalesce=True, nulls_equal=True)
        .with_columns(pl.col("before_ns", "after_ns").fill_null(0))
    )


def _ranked(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(delta_ns=_DELTA_NS).sort(-pl.col("delta_ns").abs(), "name")
