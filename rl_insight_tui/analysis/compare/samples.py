"""The one comparison: two sides' samples in, and rows with their change and its noise out."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from rl_insight_tui.analysis.compare import thresholds

DELTA_NS = pl.col("after_ns") - pl.col("before_ns")


class Samples(NamedTuple):
    """What one side spent on each thing. Both frames have the keys that name the things, and `time_ns`."""

    means: pl.DataFrame  # for the mean step. It may have `calls`, and may split a thing by `phase`
    by_step: pl.DataFrame | None = None  # a row for each step that counts; None gives no spread


def spread(times_ns: pl.Expr) -> pl.Expr:
    """Returns how much steps differ: the range of their middle half, or of all if they are few.

    It is null for one step.
    """
    middle_ns = times_ns.quantile(0.75, "higher") - times_ns.quantile(0.25, "lower")
    # What runs only now and then, such as validation, is 0 throughout the middle half.
    middle_ns = pl.max_horizontal(middle_ns, 2 * times_ns.std() / times_ns.len().sqrt())
    is_many = times_ns.len() >= thresholds.STEPS_FOR_QUARTILES
    found_ns = pl.when(is_many).then(middle_ns).otherwise(times_ns.max() - times_ns.min())
    return pl.when(times_ns.len() > 1).then(found_ns).cast(pl.Int64)


def in_every_step(by_step: pl.DataFrame, keys: Sequence[str], steps: Sequence[int]) -> pl.DataFrame:
    """Adds a time of 0 for each step in which a thing did not occur."""
    every = by_step.select(keys).unique().join(pl.DataFrame({"step": steps}, {"step": pl.Int64}), how="cross")
    found = every.join(by_step, on=["step", *keys], how="left", nulls_equal=True)
    return found.with_columns(pl.col("time_ns").fill_null(0))


def compare(before: Samples, after: Samples, keys: Sequence[str]) -> pl.DataFrame:
    """Returns a row for each thing, in B's order, with each side's columns under `before_` and `after_`.

    `phase` becomes the one in which the thing changed most. `judged` turns the two spreads into `noise`.
    """
    parts = [*keys, "phase"] if "phase" in before.means.columns else list(keys)

    def own(frame: pl.DataFrame, side: str) -> pl.DataFrame:
        return frame.rename(lambda name: name if name in parts else f"{side}_{name.removeprefix('time_')}")

    amounts = pl.col("^(before|after)_(ns|calls)$")
    rows = (
        own(after.means, "after")
        .join(
            own(before.means, "before"),
            parts,
            "full",
            coalesce=True,
            nulls_equal=True,
            maintain_order="left_right",
        )
        .with_columns(amounts.fill_null(0))
    )
    if "phase" in parts:
        most_in = pl.col("phase").get(DELTA_NS.abs().arg_max())
        rows = rows.sort("phase").group_by(keys).agg(most_in, amounts.sum())
    for side, samples in (("before", before), ("after", after)):
        name = f"{side}_spread_ns"
        if samples.by_step is None:
            rows = rows.with_columns(pl.lit(None, pl.Int64).alias(name))
        else:
            spreads = samples.by_step.group_by(keys).agg(spread(pl.col("time_ns")).alias(name))
            rows = rows.join(spreads, keys, "left", nulls_equal=True, maintain_order="left")
    return rows


def judged(rows: pl.DataFrame, by_steadier: bool) -> pl.DataFrame:
    """Adds `delta_ns`, `spread_ns` and `noise`, which is null where neither side has two steps."""
    spreads = ["before_spread_ns", "after_spread_ns"]
    choose = pl.min_horizontal if by_steadier else pl.max_horizontal
    return (
        rows.with_columns(delta_ns=DELTA_NS, spread_ns=choose(spreads))
        .with_columns(noise=pl.col("delta_ns").abs() <= pl.col("spread_ns"))
        .drop(spreads)
    )
