"""What changed between two runs, or two steps, per step and ranked by contribution."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from rl_insight_tui.analysis.account.breakdown import (
    NOT_CAPTURED,
    mean_step_notes,
    step_breakdown,
    step_time_ns,
)
from rl_insight_tui.analysis.kernels.ops import op_breakdown
from rl_insight_tui.analysis.timers.tree import measures, timer_tree
from rl_insight_tui.assemble.logs import logs_of
from rl_insight_tui.store.run import Run

_DELTA_NS = pl.col("after_ns") - pl.col("before_ns")


@dataclass(frozen=True, eq=False)
class Side:
    run: Run
    step: int | None = None  # None: the mean of all

    @cached_property
    def breakdown(self) -> pl.DataFrame:
        """Without the time between captures, which is mostly the profiler writing its files."""
        unseen = pl.col("phase") == NOT_CAPTURED
        return (
            step_breakdown(self.run, self.step)
            .with_columns(pl.col("step_ns") - pl.col("time_ns").filter(unseen).sum().over("pool"))
            .filter(~unseen)
        )

    @property
    def notes(self) -> list[str]:
        return mean_step_notes(self.run) if self.step is None else []

    @property
    def step_ns(self) -> int:
        return step_time_ns(self.breakdown)

    @cached_property
    def timers(self) -> tuple[pl.DataFrame, list[dict[str, Any]]] | None:
        """The tree and the measures of its log, if it has just one."""
        logs = [log for log in logs_of(self.run) if log.run_steps]
        if len(logs) != 1:
            return None
        rows = [row for row, step in logs[0].run_steps.items() if self.step in (None, step)]
        return (timer_tree(self.run, logs[0], rows), measures(logs[0], rows)) if rows else None


def diff_phases(before: Side, after: Side) -> pl.DataFrame:
    """A phase is compared with itself even if it moved to another pool."""

    def times(side: Side) -> pl.DataFrame:
        paces = pl.col("step_ns") == pl.max("step_ns")
        is_phase = pl.col("phase").is_in(side.run.phases)
        # Among pools that keep one pace, what one leaves unaccounted may be another's phase.
        time_ns = pl.when(is_phase.first()).then(pl.max("time_ns")).otherwise(pl.min("time_ns"))
        return side.breakdown.filter(paces | is_phase).group_by(name="phase").agg(time_ns=time_ns)

    return _ranked(_joined(times(before), times(after), ["name"]))


def diff_ops(before: Side, after: Side) -> pl.DataFrame:
    """`phase` is where the operator changed most."""
    times = [op_breakdown(side.run, side.step) for side in (before, after)]
    if not all(map(len, times)):  # a side that recorded no operators did not spend 0 in each
        times = [each.clear() for each in times]
    return _ranked(
        _joined(times[0], times[1], ["name", "kind", "phase"])
        .sort("phase")
        .group_by("name", "kind")
        .agg(pl.col("phase").get(_DELTA_NS.abs().arg_max()), pl.sum("before_ns", "after_ns"))
    )


def diff_timers(before: Side, after: Side) -> pl.DataFrame | None:
    """In the order of B's tree, then those that only A has. None unless both have a log of one kind."""
    if not before.timers or not after.timers or before.timers[0]["timer"][0] != after.timers[0]["timer"][0]:
        return None
    keys = ["timer", "name", "parent", "depth", "stacked"]
    one, other = (tree.select(*keys, "basis", "mean_ns") for tree in (before.timers[0], after.timers[0]))
    return (
        other.rename({"mean_ns": "after_ns"})
        .join(
            one.rename({"mean_ns": "before_ns"}),
            keys,
            "full",
            coalesce=True,
            nulls_equal=True,
            maintain_order="left_right",
        )
        .select(
            *keys,
            pl.col("before_ns", "after_ns").fill_null(0),
            before_basis="basis_right",
            after_basis="basis",
        )
        .with_columns(delta_ns=_DELTA_NS)
    )


def diff_measures(before: Side, after: Side) -> list[dict[str, Any]]:
    """The medians of throughput and the like, where both sides have them."""
    if not before.timers or not after.timers:
        return []
    return [
        {"name": one["name"], "unit": one["unit"], "before": one["median"], "after": other["median"]}
        for one in before.timers[1]
        for other in after.timers[1]
        if one["unit"] == other["unit"]
    ]


def _joined(before: pl.DataFrame, after: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    return (
        before.rename({"time_ns": "before_ns"})
        .join(after.rename({"time_ns": "after_ns"}), on=keys, how="full", coalesce=True, nulls_equal=True)
        .with_columns(pl.col("before_ns", "after_ns").fill_null(0))
    )


def _ranked(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(delta_ns=_DELTA_NS).sort(-pl.col("delta_ns").abs(), "name")
