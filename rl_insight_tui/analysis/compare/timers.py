"""What changed in the timers and measures of two logs."""

from typing import Any

import polars as pl

from rl_insight_tui.analysis.compare.sides import Side, spread, with_noise


def diff_timers(before: Side, after: Side) -> pl.DataFrame | None:
    """In the order of B's tree, then those that only A has. None unless both have a log of one kind."""
    if not before.timers or not after.timers or before.timers[0]["timer"][0] != after.timers[0]["timer"][0]:
        return None
    keys = ["timer", "name", "parent", "depth", "stacked"]
    # As in its mean, a part of the step counts as 0 where it did not run, and any other timer not at all.
    times_ns = pl.col("times_ns")
    times_ns = (
        pl.when("stacked")
        .then(times_ns.list.eval(pl.element().fill_null(0)))
        .otherwise(times_ns.list.drop_nulls())
    )
    spread_ns = times_ns.list.eval(spread(pl.element())).list.first()

    def side(tree: pl.DataFrame, name: str) -> pl.DataFrame:
        own = tree.select(*keys, "basis", ns="mean_ns", spread_ns=spread_ns)
        return own.rename(lambda column: column if column in keys else f"{name}_{column}")

    rows = side(after.timers[0], "after").join(
        side(before.timers[0], "before"),
        keys,
        "full",
        coalesce=True,
        nulls_equal=True,
        maintain_order="left_right",
    )
    return with_noise(before, after, rows.with_columns(pl.col("before_ns", "after_ns").fill_null(0)))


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
