"""A pipeline's own bubble: the waiting that remains when its stages are replayed as equals."""

import numpy as np

from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.replay.changed import times_with
from rl_insight_tui.analysis.replay.graph import can_replay, graph_of
from rl_insight_tui.analysis.replay.meetings import Meeting
from rl_insight_tui.analysis.replay.pieces import runs_of
from rl_insight_tui.analysis.replay.stages import pipeline_stages as pipeline_stages
from rl_insight_tui.analysis.replay.stages import pipelines_of
from rl_insight_tui.base.intervals import Intervals, ints
from rl_insight_tui.base.memo import once_each
from rl_insight_tui.store.run import NONE, Lane, Run


@once_each
def pipeline_time(run: Run) -> dict[Lane, Intervals]:
    """For each lane in a pipeline: communication or idle time, in receives, collectives and barriers."""
    pipelines = pipelines_of(run)
    if not (pipelines.stages and can_replay(run)):
        return {}
    graph, phases = graph_of(run), {phase for _, phase in pipelines.phases}
    equal = times_with(graph, Change(balance=tuple(phases)))
    is_call, lags_ns = graph.kind <= Meeting.MESSAGE, graph.lags_ns[graph.meeting]
    starts_ns, ends_ns = graph.column("start_ns"), graph.column("end_ns")
    remains_ns = equal.waited_ns(graph.arrival, graph.need, is_call) - lags_ns
    waits_ns = ints(np.minimum(remains_ns, ends_ns - starts_ns - lags_ns))
    # A barrier belongs to the phase that has just ended.
    numbers = [NONE if phase is None else run.phases.index(phase) for phase in phases]
    waits_ns *= graph.waits & np.isin(graph.pieces.phase[graph.arrival - ~is_call], numbers)
    waits_ns *= graph.kind != Meeting.HANDOVER
    found = {}
    for number, rows in runs_of(graph.column("number")):
        lane = run.lanes[number]
        if lane.label in pipelines.stages:
            time = Intervals.of(ends_ns[rows] - waits_ns[rows], ends_ns[rows]) & lane.timeline.captured
            found[lane] = time - (time & lane.timeline.compute) - lane.timeline.copy
    return found
