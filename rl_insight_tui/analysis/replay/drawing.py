"""A replay as something to draw: a run with its times moved, and the critical path across its lanes."""

from dataclasses import replace

import numpy as np

from rl_insight_tui.analysis.replay.change import NO_CHANGE, Change
from rl_insight_tui.analysis.replay.graph import Times, graph_of
from rl_insight_tui.analysis.replay.result import times_of
from rl_insight_tui.base.grouping import runs_of
from rl_insight_tui.base.intervals import NEVER_NS, Intervals, Ints, concat, ints
from rl_insight_tui.store.lane_time import LaneTime
from rl_insight_tui.store.run import NONE, Lane, Run
from rl_insight_tui.store.warp import warped


def replayed_run(run: Run, change: Change) -> Run:
    """Returns the run with new timelines and spans. Its events stay where they were recorded."""
    times = times_of(graph_of(run), change)
    graph, lanes = times.graph, list(run.lanes)
    points = np.flatnonzero(graph.segments.lane_step != NONE)
    # A step's end is apart from the next one's start, though they were recorded as one instant.
    old_ns = concat([graph.segments.at_ns[points], graph.lane_steps.end_ns - 1])
    new_ns = concat([_drawn_ns(times, points, True), _drawn_ns(times, graph.lane_step_end, False) - 1])
    lane = concat([graph.segments.lane[points], graph.lane_steps.lane])
    order = np.lexsort((old_ns, lane))
    for (number, rows), (_, own) in zip(runs_of(lane[order]), runs_of(graph.lane_steps.lane), strict=True):
        seams = Intervals.of(graph.lane_steps.end_ns[own] - 1, graph.lane_steps.end_ns[own])
        lanes[number] = _moved(lanes[number], old_ns[order[rows]], new_ns[order[rows]], seams)
    return replace(run, lanes=tuple(lanes))


def _drawn_ns(times: Times, points: Ints, opens: bool) -> Ints:
    """Returns times on each lane's clock. A step begins when it did, unless earlier ones have grown."""
    graph = times.graph
    grown_ns = (times.steps_ns - graph.unchanged.steps_ns).clip(0)
    step = graph.steps.searchsorted(graph.lane_steps.step)[graph.segments.lane_step[points - (not opens)]]
    ahead_ns = (grown_ns.cumsum() - grown_ns)[step] + graph.offsets_ns[graph.segments.lane[points]]
    return ints(times.at(points, opens).round()) + ints(ahead_ns)


def _moved(lane: Lane, old_ns: Ints, new_ns: Ints, seams: Intervals) -> Lane:
    shifts_ns = np.maximum.accumulate(new_ns) - old_ns

    def move(starts_ns: Ints, ends_ns: Ints) -> tuple[Ints, Ints]:
        starts_ns, ends_ns = (
            ns + ints(np.interp(ns, old_ns, shifts_ns).round()) for ns in (starts_ns, ends_ns)
        )
        return starts_ns, ends_ns

    return warped(lane, Intervals.between(-NEVER_NS, NEVER_NS) - seams, move)


def critical_path(run: Run, change: Change = NO_CHANGE) -> dict[str, Intervals]:
    """Returns by lane the chain of work and transfers that sets each step's length.

    With no change it lies on the recorded run's times, and otherwise on those of `replayed_run`.
    """
    times = times_of(graph_of(run), change)
    graph = times.graph
    binding = np.full(len(times.nodes_ns), NONE)
    reached_ns = times.nodes_ns[graph.sources] + times.weights_ns
    edges = reached_ns.argsort(kind="stable")  # so the latest edge of each node is written last
    binding[graph.targets[edges]] = edges
    by_end = np.lexsort((-times.at(graph.lane_step_end), graph.lane_steps.step))
    ends = graph.lane_step_end[by_end[np.unique(graph.lane_steps.step[by_end], return_index=True)[1]]]
    nodes, anchors = graph.node_at(ends, False)
    stretches, seen = list(zip(anchors.tolist(), ends.tolist(), strict=True)), set[int]()
    for node in nodes.tolist():
        while (edge := int(binding[node])) != NONE and node not in seen:
            seen.add(node)
            if edge < len(graph.edge_to):
                stretches.append((int(graph.edge_from[edge]), int(graph.edge_until[edge])))
            node = int(graph.sources[edge])
    firsts, lasts = ints(stretches).T
    starts_ns, ends_ns = graph.segments.at_ns[firsts], graph.segments.at_ns[lasts]
    if not change.is_empty:
        starts_ns, ends_ns = _drawn_ns(times, firsts, True), _drawn_ns(times, lasts, False)
    time = LaneTime(graph.segments.lane[lasts], starts_ns, np.where(lasts > firsts, ends_ns, starts_ns))
    return {
        run.lanes[number].label: Intervals.of(time.starts_ns[rows], time.ends_ns[rows])
        for number, rows in time.rows_by_lane()
    }
