"""What changed in the timers and measures of two logs."""

from typing import Any

import polars as pl

from rl_insight_tui.analysis.diff.sides import Side

_DELTA_NS = pl.col("after_ns") - pl.col("before_ns")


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
