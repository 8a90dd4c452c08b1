"""What changed in the timers and measures of two logs."""

from typing import Any

import polars as pl

from rl_insight_tui.analysis.compare.samples import Samples, compare, judged
from rl_insight_tui.analysis.compare.sides import Side, has_many_steps


def diff_timers(before: Side, after: Side) -> pl.DataFrame | None:
    """Compares the timers, in the order of B's tree and then those that only A has.

    It is None unless both have a log of one kind.
    """
    if not before.timers or not after.timers or before.timers[0]["timer"][0] != after.timers[0]["timer"][0]:
        return None
    keys = ["timer", "name", "parent", "depth", "stacked"]

    def samples(side: Side, tree: pl.DataFrame) -> Samples:
        # As in its mean, a part of the step counts as 0 where it did not run, and any other timer not at all.
        each = tree.select(*keys, time_ns="times_ns").explode("time_ns")
        each = each.filter(pl.col("stacked") | pl.col("time_ns").is_not_null())
        return Samples(
            tree.select(*keys, "basis", time_ns="mean_ns"),
            each.with_columns(pl.col("time_ns").fill_null(0)),
        )

    rows = compare(samples(before, before.timers[0]), samples(after, after.timers[0]), keys)
    return judged(rows, has_many_steps(before, after))


def diff_measures(before: Side, after: Side) -> list[dict[str, Any]]:
    """Compares the medians of throughput and the like, where both sides have them."""
    if not before.timers or not after.timers:
        return []
    return [
        {"name": one["name"], "unit": one["unit"], "before": one["median"], "after": other["median"]}
        for one in before.timers[1]
        for other in after.timers[1]
        if one["unit"] == other["unit"]
    ]


def diff_parts(before: Side, after: Side) -> list[dict[str, Any]]:
    """Compares the mean logged step as training, validation and checkpoints, without rare events."""
    if not (before.logged and after.logged and before.logged_step_ns and after.logged_step_ns):
        return []
    rows = []
    for name in before.logged.parts | after.logged.parts:
        one, other = (round(each.usual_mean_ns(name)) for each in (before.logged, after.logged))
        if one or other:
            rows.append({"name": name, "before_ns": one, "after_ns": other, "delta_ns": other - one})
    return rows
