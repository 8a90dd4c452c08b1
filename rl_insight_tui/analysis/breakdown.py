"""A run's mean step, by phase."""

import polars as pl

from rl_insight_tui.analysis.clocks import corrections_ns, estimate_clocks
from rl_insight_tui.analysis.summary import DURATION_NS, totals
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.store.run import Run
from rl_insight_tui.store.schema import STATE_COLUMNS

UNACCOUNTED, NOT_CAPTURED = "(unaccounted)", "(not captured)"


def step_breakdown(run: Run, step: int | None = None) -> pl.DataFrame:
    """Each pool's mean step, or one step. A run with no steps counts as one.

    A phase has its time on the lane where it took longest, since the step waits for that. `step_ns` is
    the pool's whole step, which the rows add up to unless different lanes ran two phases at once.
    """
    if run.spans.is_empty():
        raise InputError("no_time", f"{run.name} holds no event that lasts any time")
    pools = {lane.label: lane.pool for lane in run.lanes}
    offsets_ns = corrections_ns(estimate_clocks(run))
    offset_ns = pl.col("lane").replace_strict(offsets_ns, default=0, return_dtype=pl.Int64)
    spans = in_steps(run.spans, run, step).with_columns(
        pl.col("start_ns", "end_ns") - offset_ns,
        pl.col("phase").fill_null(UNACCOUNTED),
        pool=pl.col("lane").replace_strict(pools, return_dtype=pl.String),
    )
    return pl.concat(_pool_breakdown(own) for own in spans.partition_by("pool"))


def in_steps(rows: pl.DataFrame, run: Run, step: int | None) -> pl.DataFrame:
    if step is not None:
        return rows.filter(pl.col("step") == step)
    return rows.drop_nulls("step") if run.spans["step"].count() else rows


def _pool_breakdown(spans: pl.DataFrame) -> pl.DataFrame:
    steps = [Intervals.of(own["start_ns"], own["end_ns"]) for own in spans.partition_by("step")]
    step_ns = sum(int(own.ends[-1] - own.starts[0]) for own in steps) // len(steps)
    captured_ns = sum(own.total_ns for own in steps) // len(steps)
    phases = (
        spans.filter(pl.col("phase") != UNACCOUNTED)
        .group_by("phase", "step", "lane")
        .agg(pl.col("start_ns").min(), time_ns=DURATION_NS.sum())
        .group_by("phase", "step")
        .agg(pl.min("start_ns"), pl.max("time_ns"))
        .group_by("phase")
        .agg(pl.min("start_ns"), pl.sum("time_ns") // len(steps))
        .sort("start_ns", "phase")
        .drop("start_ns")
    )
    rest = [(UNACCOUNTED, max(0, captured_ns - int(phases["time_ns"].sum())))]
    rest += [(NOT_CAPTURED, step_ns - captured_ns)] if step_ns > captured_ns else []
    states = spans.group_by("phase").agg(*totals(*STATE_COLUMNS))
    return (
        pl.concat([phases, pl.DataFrame(rest, phases.schema, orient="row")])
        .join(states, on="phase", how="left", maintain_order="left")
        .select(
            pl.lit(spans["pool"][0]).alias("pool"),
            "phase",
            "time_ns",
            (pl.col("time_ns") / step_ns).alias("share"),
            pl.lit(step_ns, pl.Int64).alias("step_ns"),
            *STATE_COLUMNS,
        )
    )


def step_time_ns(breakdown: pl.DataFrame) -> int:
    """Pools run side by side, so the longest sets the pace."""
    return int(breakdown.select(pl.max("step_ns")).item())
