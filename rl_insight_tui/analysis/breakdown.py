"""A run's mean step, by phase and by operator."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import polars as pl

from rl_insight_tui.analysis.clocks import corrections_ns, estimate_clocks
from rl_insight_tui.analysis.ops import merge_totals, op_totals, with_self_time
from rl_insight_tui.analysis.summary import DURATION_NS, totals
from rl_insight_tui.base.intervals import Intervals, ints, locate
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.formats.model import DEVICE_WORK, Kind
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.events import capture_events
from rl_insight_tui.store.run import Lane, Run
from rl_insight_tui.store.schema import EVENTS, STATE_COLUMNS

UNACCOUNTED, NOT_CAPTURED = "(unaccounted)", "(not captured)"
EVENTS_AT_ONCE = 400_000
_OPERATORS = (*DEVICE_WORK, Kind.OPERATOR, Kind.HOST_COMM)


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
    spans = _in_steps(run.spans, run, step).with_columns(
        pl.col("start_ns", "end_ns") - offset_ns,
        pl.col("phase").fill_null(UNACCOUNTED),
        pool=pl.col("lane").replace_strict(pools, return_dtype=pl.String),
    )
    return pl.concat(_pool_breakdown(own) for own in spans.partition_by("pool"))


def _in_steps(rows: pl.DataFrame, run: Run, step: int | None) -> pl.DataFrame:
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


def _windows(run: Run, lane: Lane) -> Iterator[tuple[Capture, tuple[int, int]]]:
    """Each capture in equal stretches of time, so that a huge one is never in memory whole."""
    for capture in lane.captures:
        start_ns, length_ns = capture.start_ns - run.origin_ns, capture.end_ns - capture.start_ns + 1
        parts = capture.digest.events // EVENTS_AT_ONCE + 1
        for window_ns in pairwise(start_ns + length_ns * part // parts for part in range(parts + 1)):
            yield capture, window_ns


def _op_rows(run: Run) -> Iterator[pl.DataFrame]:
    """Totals by operator, step and phase, a window at a time. An event counts where it starts."""
    names = pl.Series([None, *run.phases], dtype=pl.String)
    for lane in run.lanes:
        spans = lane.spans
        for capture, window_ns in _windows(run, lane) if len(spans) else ():
            # Runtime calls are read only so that the waiting in them leaves their operators' self time.
            events = capture_events(run, lane, capture, window_ns, (*_OPERATORS, Kind.LAUNCH))
            events = with_self_time(events, window_ns).filter(pl.col("kind") != "launch")
            starts_here = pl.col("start_ns").is_between(*window_ns, closed="left")
            index = locate(spans.starts, spans.ends, ints(events["start_ns"]))
            yield (
                events.with_columns(step=spans.step[index], phase=names.gather(spans.phase[index] + 1))
                .filter(index >= 0)
                .group_by("name", "kind", "step", "phase")
                .agg(pl.sum("self_ns"), pl.sum("total_ns"), count=starts_here.sum().cast(pl.Int64))
                .with_columns(pl.when(pl.col("step") >= 0).then("step"), pool=pl.lit(lane.pool))
            )


def by_op(run: Run) -> pl.DataFrame:
    """Kernels and host operators over all lanes, by falling self time."""
    return merge_totals(pl.concat(list(_op_rows(run)) or [op_totals(EVENTS.to_frame())]))


def op_breakdown(run: Run, step: int | None = None) -> pl.DataFrame:
    """Each operator's self time in each phase, for a mean lane of its pool in a mean step."""
    turns: defaultdict[str, int] = defaultdict(int)
    for (label,) in _in_steps(run.spans, run, step).unique(["lane", "step"]).select("lane").rows():
        turns[run.lanes[run.lane_numbers[label]].pool] += 1
    per_turn_ns = pl.col("self_ns") / pl.col("pool").replace_strict(turns, return_dtype=pl.Int64)
    return (
        pl.concat(_in_steps(rows, run, step) for rows in _op_rows(run))
        .group_by("name", "kind", "phase")
        .agg(time_ns=per_turn_ns.sum().round().cast(pl.Int64))
    )
