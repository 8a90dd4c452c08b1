"""A pipeline's own bubble: the waiting that remains when its stages are replayed as equals."""

import numpy as np
import polars as pl

from rl_insight_tui.analysis.replay import thresholds
from rl_insight_tui.analysis.replay.apply_change import times_with
from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.replay.graph import can_replay, graph_of
from rl_insight_tui.analysis.replay.stages import pipelines_of
from rl_insight_tui.analysis.waits.schema import Kind
from rl_insight_tui.base.grouping import runs_of
from rl_insight_tui.base.intervals import NO_TIME, Intervals, Ints, concat, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.store.run import NONE, Lane, Run


@memoize
def pipeline_time(run: Run) -> dict[Lane, Intervals]:
    """Returns each stage's bubble: communication or idle time in receives, collectives and barriers."""
    pipelines = pipelines_of(run)
    if not (pipelines.stages and can_replay(run)):
        return {}
    graph, phases = graph_of(run), {phase for _, phase in pipelines.phases}
    equal = times_with(graph, Change(balance=tuple(phases)))
    is_call, lags_ns = graph.kind <= Kind.MESSAGE, graph.lags_ns[graph.sync]
    starts_ns, ends_ns = graph.column("start_ns"), graph.column("end_ns")
    remains_ns = equal.waited_ns(graph.arrival, graph.need, is_call) - lags_ns
    waits_ns = ints(np.minimum(remains_ns, ends_ns - starts_ns - lags_ns))
    # A barrier belongs to the phase that has just ended.
    numbers = [NONE if phase is None else run.phases.index(phase) for phase in phases]
    waits_ns *= graph.waits & np.isin(graph.segments.phase[graph.arrival - ~is_call], numbers)
    waits_ns *= graph.kind != Kind.HANDOVER
    found = {}
    for number, rows in runs_of(graph.column("number")):
        lane = run.lanes[number]
        if lane.label in pipelines.stages:
            found[lane] = _exposed(lane, ends_ns[rows] - waits_ns[rows], ends_ns[rows])
    return found


@memoize
def avoidable_waits(run: Run) -> dict[Lane, Intervals]:
    """Returns each lane's waits for other ranks that no work hides, without a pipeline's bubble."""
    graph, bubbles, found = graph_of(run), pipeline_time(run), {}
    ends_ns = graph.column("end_ns")
    waits = graph.waits & (graph.kind != Kind.HANDOVER)
    starts_ns = np.where(waits, graph.column("start_ns") + graph.column("lag_ns"), ends_ns)
    for number, rows in runs_of(graph.column("number")):
        lane = run.lanes[number]
        found[lane] = _exposed(lane, starts_ns[rows], ends_ns[rows]) - bubbles.get(lane, NO_TIME)
    return found


def _exposed(lane: Lane, starts_ns: Ints, ends_ns: Ints) -> Intervals:
    return (
        (Intervals.of(starts_ns, ends_ns) & lane.timeline.captured)
        - lane.timeline.compute
        - lane.timeline.copy
    )


def micro_batches(run: Run, last_stage: Lane, step: int | None, phase: str | None) -> int:
    """Counts a pipeline's micro-batches.

    The last stage takes a micro-batch forward and back with no message in between.
    """
    place = (
        pl.col("step").eq_missing(step),
        pl.col("phase").eq_missing(phase),
        pl.col("lane") == last_stage.label,
    )
    inputs = pipelines_of(run).messages.filter(*place, pl.col("direction").ne_missing("send"))
    ends_ns = np.sort(ints(inputs["end_ns"]))
    finish_ns = ints(run.spans.filter(*place)["end_ns"])[-1:]
    work_ns = last_stage.timeline.compute.time_within(
        ends_ns, concat([ends_ns[1:], finish_ns])[: len(ends_ns)]
    )
    if len(work_ns) < 2 or not work_ns[:-1].any():
        return int(work_ns.any())
    usual_ns = np.average(work_ns[:-1], weights=work_ns[:-1])
    # What follows the last message is a micro-batch in a forward pass, and otherwise the optimizer.
    is_last_one = (
        inputs["direction"].count() > 0
        or 1 / thresholds.LIKE_A_MICRO_BATCH <= work_ns[-1] / usual_ns <= thresholds.LIKE_A_MICRO_BATCH
    )
    return int((work_ns[:-1] >= thresholds.MICRO_BATCH_SHARE * usual_ns).sum() + is_last_one)
