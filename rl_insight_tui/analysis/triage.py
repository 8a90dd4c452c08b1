"""Everything that the triage report says: findings, the mean step by phase, and what stays unsure."""

from dataclasses import dataclass

import polars as pl

from rl_insight_tui.analysis.collectives import match_collectives
from rl_insight_tui.analysis.findings import MIN_SHARE, Finding, find
from rl_insight_tui.analysis.summary import DURATION_NS, totals
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import duration, percent, plural
from rl_insight_tui.store.run import Run
from rl_insight_tui.store.schema import STATE_COLUMNS

UNACCOUNTED = "(unaccounted)"


@dataclass(frozen=True, eq=False)
class Triage:
    findings: list[Finding]
    breakdown: pl.DataFrame
    step_ns: int | None
    notes: list[str]


def triage(run: Run) -> Triage:
    breakdown = step_breakdown(run)
    has_steps = run.spans["step"].count() > 0
    return Triage(find(run), breakdown, step_time_ns(breakdown) if has_steps else None, _notes(run))


def stepped_spans(run: Run) -> pl.DataFrame:
    """SPANS rows with their `pool`. Where a run has steps, time outside them is left out."""
    pools = {lane.label: lane.pool for lane in run.lanes}
    spans = run.spans.drop_nulls("step") if run.spans["step"].count() else run.spans
    return spans.with_columns(pool=pl.col("lane").replace_strict(pools, return_dtype=pl.String))


def step_breakdown(run: Run) -> pl.DataFrame:
    return breakdown_of(stepped_spans(run))


def breakdown_of(spans: pl.DataFrame) -> pl.DataFrame:
    """A mean lane's mean step, for each pool. Its rows add up to the step's captured time."""
    turns = pl.struct("lane", "step").n_unique().over("pool")
    frame = (
        spans.with_columns(pl.col("phase").fill_null(UNACCOUNTED), turns=turns)
        .group_by("pool", "phase")
        .agg(
            *totals(*STATE_COLUMNS),
            pl.col("start_ns").min(),
            pl.col("turns").first(),
            time_ns=DURATION_NS.sum(),
        )
        .with_columns(pl.col("time_ns", *STATE_COLUMNS) // pl.col("turns"))
    )
    missing = (
        frame.select("pool").unique().with_columns(phase=pl.lit(UNACCOUNTED), time_ns=pl.lit(0, pl.Int64))
    )
    return (
        pl.concat([frame, missing], how="diagonal")
        .unique(["pool", "phase"], keep="first", maintain_order=True)
        .sort("pool", pl.col("phase") == UNACCOUNTED, "start_ns", "phase")
        .with_columns(share=pl.col("time_ns") / pl.col("time_ns").sum().over("pool").clip(lower_bound=1))
        .select("pool", "phase", "time_ns", "share", *STATE_COLUMNS)
    )


def step_time_ns(breakdown: pl.DataFrame) -> int:
    """Pools run side by side, so the longest sets the pace."""
    return int(breakdown.group_by("pool").agg(pl.col("time_ns").sum()).select(pl.max("time_ns")).item() or 0)


def _notes(run: Run) -> list[str]:
    notes = []
    if unsure_ns := _unsure_comm_ns(run):
        captured_ns = sum(lane.timeline.captured.total_ns for lane in run.lanes)
        if unsure_ns >= MIN_SHARE * captured_ns:
            notes.append(
                f"Unsure: {duration(unsure_ns)} of exposed communication ({percent(unsure_ns, captured_ns)}) "
                "may be waiting or transfer, because its peers were not all recorded or could not be matched."
            )
    if partial := sum(capture.digest.partial for capture in run.captures):
        notes.append(f"Left out of the comparison between ranks: {plural(partial, 'partial capture')}.")
    return notes


def _unsure_comm_ns(run: Run) -> int:
    matches = match_collectives(run).with_columns(
        from_ns=pl.when("complete").then("start_ns").otherwise(pl.col("end_ns") - pl.col("wait_ns"))
    )
    unsure_ns = sum(lane.timeline.comm.total_ns for lane in run.lanes)
    for (label,), rows in matches.partition_by("lane", as_dict=True).items():
        known = Intervals.of(rows["from_ns"], rows["end_ns"])
        comm = run.lanes[run.lane_numbers[label]].timeline.comm
        unsure_ns -= int(comm.time_within(known.starts, known.ends).sum())
    return unsure_ns
