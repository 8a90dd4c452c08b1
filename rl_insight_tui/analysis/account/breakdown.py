"""A run's mean step, by phase."""

import polars as pl

from rl_insight_tui.analysis.collectives.clocks import on_common_clock
from rl_insight_tui.analysis.series.usual import counted_rows, set_apart
from rl_insight_tui.analysis.steps import PoolSteps, mean_steps
from rl_insight_tui.analysis.summary import DURATION_NS, totals
from rl_insight_tui.assemble.coverage import incomplete_steps
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.base.text import numbered
from rl_insight_tui.store.run import Run
from rl_insight_tui.store.schema import STATE_COLUMNS

UNACCOUNTED, NOT_CAPTURED = "(unaccounted)", "(not captured)"
_USED = ("lane", "step", "phase", "start_ns", "end_ns", *STATE_COLUMNS)


def step_breakdown(run: Run) -> pl.DataFrame:
    """Returns each pool's mean step by phase. A run with no steps counts as one.

    A phase has its time on the lane where it took longest, since the step waits for that. `step_ns` is
    the pool's whole step, which the rows add up to unless different lanes ran two phases at once.
    """
    # A phase keeps the time in which its states are unknown, as when its engine was not recorded.
    is_kept = pl.col("phase").is_not_null() | _was_captured(run)
    spans = _of_the_mean(run, run.step_spans.lazy().filter(is_kept).select(_USED))
    if spans.is_empty():
        raise InputError("no_time", f"{run.name} holds no event that lasts any time")
    spans = spans.with_columns(
        on_common_clock(run, "start_ns", "end_ns"), pl.col("phase").fill_null(UNACCOUNTED)
    )
    pools = spans.partition_by("pool") if len(mean_steps(run)) > 1 else [spans]  # which spares a copy
    return pl.concat(_pool_breakdown(own, _counted_steps(run, own["pool"][0])) for own in pools)


def _counted_steps(run: Run, pool: str) -> PoolSteps:
    """Returns the steps that make a pool's mean. A log's mean step holds no rare checkpoint or validation."""
    steps = mean_steps(run)[pool]
    if run.log and run.is_log_only and set_apart(run.log):
        return steps.where(run.log.steps[counted_rows(run.log)].tolist())
    return steps


def _was_captured(run: Run) -> pl.Expr:
    return pl.col("idle_ns").is_not_null() | pl.col("lane").is_in(
        [a.label for a in run.drawn_lanes if not a.has_states]
    )


def chosen_spans(run: Run) -> pl.DataFrame:
    """Returns the SPANS rows of the steps that make the mean, with their `pool`."""
    return _of_the_mean(run, run.spans.lazy())


def _of_the_mean(run: Run, spans: pl.LazyFrame) -> pl.DataFrame:
    spans = spans.with_columns(pool=run.pool_of())
    if len(run.lane_steps):
        spans = spans.drop_nulls("step")
    if run.log and run.is_log_only and set_apart(run.log):
        spans = spans.filter(pl.col("step").is_in(run.log.steps[counted_rows(run.log)].tolist()))
    if rows := list(incomplete_steps(run)):
        left_out = pl.LazyFrame(rows, {"pool": pl.String, "step": pl.Int64}, orient="row")
        spans = spans.join(left_out, on=["pool", "step"], how="anti", maintain_order="left")
    return spans.collect()


def mean_step_notes(run: Run) -> list[str]:
    left_out = incomplete_steps(run)
    return [
        f"Left out of the mean step: {numbered('step', {step for _, step in own})} ({reason})."
        for reason, own in grouped(left_out, left_out.__getitem__).items()
    ]


def _pool_breakdown(spans: pl.DataFrame, bounds: PoolSteps) -> pl.DataFrame:
    steps, step_ns = bounds.steps, bounds.mean_ns
    named = spans.lazy().filter(pl.col("phase") != UNACCOUNTED).with_columns(time_ns=DURATION_NS)
    covered = spans.lazy().select(DURATION_NS.sum())
    if spans["lane"].n_unique() > 1:  # one lane's spans never overlap, which spares a long log these groups
        reached_ns = pl.max_horizontal("start_ns", pl.col("end_ns").cum_max().shift().over("step"))
        covered = spans.lazy().sort("start_ns").select((pl.col("end_ns") - reached_ns).clip(0).sum())
        named = (
            named.group_by("phase", "step", "lane")
            .agg(pl.min("start_ns"), pl.sum("time_ns"))
            .group_by("phase", "step")
            .agg(pl.min("start_ns"), pl.max("time_ns"))
        )
    captured_ns = covered.collect().item() // len(steps)
    phases = (
        named.group_by("phase")
        .agg(pl.min("start_ns"), pl.sum("time_ns") // len(steps))
        .sort("start_ns", "phase")
        .drop("start_ns")
        .collect()
    )
    rest_ns = captured_ns - int(phases["time_ns"].sum())
    if 0 < rest_ns <= len(phases):  # only what the means were rounded by
        phases, rest_ns = phases.with_columns(pl.col("time_ns") + (pl.int_range(pl.len()) < rest_ns)), 0
    rest = [(UNACCOUNTED, max(0, rest_ns))]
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
