"""Totals of a run's spans, by phase, span, lane, step, host or pool."""

import polars as pl

from rl_insight_tui.analysis import steps
from rl_insight_tui.analysis.ranks.own_time import clear_lead_ns, phase_times as phase_times
from rl_insight_tui.analysis.ranks.thresholds import LEAD_SHARE_OF_RUN
from rl_insight_tui.frameworks.phases import SHUT_DOWN, START_UP
from rl_insight_tui.store.run import Run
from rl_insight_tui.store.schema import DURATION_NS as DURATION_NS, STATE_COLUMNS, totals as totals


def _median_ns(column: str) -> pl.Expr:
    return pl.col(column).median().floor().cast(pl.Int64)


def by_span(spans: pl.DataFrame) -> pl.DataFrame:
    return spans.drop("first_work_ns", "last_work_ns")


def by_phase(spans: pl.DataFrame) -> pl.DataFrame:
    times = phase_times(spans)
    # Against the step's own median, so that a lane is not slow for having recorded the longer steps.
    slowest = (
        times.filter(~pl.col("phase").is_in([START_UP, SHUT_DOWN]))  # nor time in no phase
        .with_columns(excess_ns=pl.col("own_ns") - _median_ns("own_ns").over("phase", "step"))
        .group_by("phase", "lane", maintain_order=True)
        .agg(
            slowest_excess_ns=pl.col("excess_ns").sum(),
            slowest_step_excess_ns=pl.col("excess_ns").max(),
            slowest_step=pl.col("step").get(pl.col("excess_ns").arg_max()),
        )
        .sort("slowest_excess_ns", descending=True, maintain_order=True)
        .unique("phase", keep="first")
        .rename({"lane": "slowest_lane"})
    )
    lead_ns, total_ns = pl.col("slowest_excess_ns") * pl.col("lanes"), pl.col("total_ns")
    return (
        times.group_by("phase", maintain_order=True)
        .agg(
            *totals(*STATE_COLUMNS, "overlap_ns"),
            count=pl.len().cast(pl.Int64),
            lanes=pl.col("lane").n_unique().cast(pl.Int64),
            min_ns=pl.col("duration_ns").min(),
            median_ns=_median_ns("duration_ns"),
            max_ns=pl.col("duration_ns").max(),
            total_ns=pl.col("duration_ns").sum(),
            first_ns=pl.col("start_ns").min(),
        )
        .join(slowest, on="phase", how="left")
        .sort(pl.col("phase").is_null(), "first_ns", "phase")
        .select(
            *("phase", "count", "lanes", "min_ns", "median_ns", "max_ns", "total_ns"),
            *("slowest_lane", "slowest_step", "slowest_excess_ns", "slowest_step_excess_ns"),
            ((lead_ns >= clear_lead_ns(total_ns)) & (lead_ns >= LEAD_SHARE_OF_RUN * total_ns.sum())).alias(
                "slowest_stands_out"
            ),
            (total_ns / total_ns.sum()).alias("share"),
            *STATE_COLUMNS,
            "overlap_ns",
        )
    )


def lanes_frame(run: Run) -> pl.DataFrame:
    schema = {"lane": pl.String, "rank": pl.Int64, "pool": pl.String, "host": pl.String}
    flags = {"host_only": pl.Boolean, "partial": pl.Boolean}
    rows = [
        (lane.label, lane.rank, lane.pool, lane.host, lane.host_only and lane.has_states, lane.partial)
        for lane in run.drawn_lanes
    ]
    return pl.DataFrame(rows, schema | flags, orient="row")


def by_lane(run: Run) -> pl.DataFrame:
    work_span_ns = (pl.col("last_work_ns").max() - pl.col("first_work_ns").min()).fill_null(0)
    summed = run.spans.group_by("lane").agg(
        DURATION_NS.sum().alias("captured_ns"),
        pl.when(pl.col("idle_ns").count() > 0).then(work_span_ns).alias("work_span_ns"),
        *totals(*STATE_COLUMNS, "overlap_ns"),
    )
    return lanes_frame(run).join(summed, on="lane", how="left", maintain_order="left")


def by_group(run: Run, key: str) -> pl.DataFrame:
    """Returns lane-time by `host` or `pool`. The name is null where the traces give no host."""
    return (
        by_lane(run)
        .group_by(pl.col(key).alias("name"), maintain_order=True)
        .agg(pl.len().cast(pl.Int64).alias("lanes"), *totals("captured_ns", *STATE_COLUMNS, "overlap_ns"))
    )


def step_bounds(spans: pl.DataFrame) -> pl.DataFrame:
    """Returns each step from its first instant on any lane to its last.

    Pass `Run.step_spans`, as to `by_step`, so that a step lasts through its unknown time.
    """
    return steps.step_bounds(spans, inferred=pl.col("step_inferred").all())


def by_step(spans: pl.DataFrame) -> pl.DataFrame:
    """Returns a row for each step.

    `phases` lists each phase's time on the lane where it took longest, since the step waits for that.
    """
    longest = (
        phase_times(spans)
        .filter(pl.col("phase").is_not_null())
        .group_by("step", "phase")
        .agg(pl.col("duration_ns").max(), pl.col("start_ns").min())
        .sort("start_ns", "phase")
        .group_by("step")
        .agg(phases=pl.struct("phase", "duration_ns"))
    )
    states = spans.group_by("step").agg(*totals(*STATE_COLUMNS))
    return (
        step_bounds(spans)
        .with_columns(duration_ns=DURATION_NS)
        .join(longest, on="step", how="left", maintain_order="left")
        .join(states, on="step", how="left", maintain_order="left")
    )


def state_totals(spans: pl.DataFrame) -> dict[str, int]:
    """Returns lane-time in each state, by column name."""
    return spans.select(pl.col(*STATE_COLUMNS).sum()).row(0, named=True)
