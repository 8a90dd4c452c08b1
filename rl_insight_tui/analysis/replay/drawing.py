"""A replay as something to draw: a run with its times moved, and the critical path across its lanes."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import fields, replace

import numpy as np

from rl_insight_tui.analysis.replay.change import NO_CHANGE, Change
from rl_insight_tui.analysis.replay.graph import Times, graph_of
from rl_insight_tui.analysis.replay.longest_path import Floats
from rl_insight_tui.analysis.replay.result import times_of
from rl_insight_tui.base.intervals import Intervals, Ints, ints
from rl_insight_tui.store.run import NONE, Lane, Run, Spans


def replayed_run(run: Run, change: Change) -> Run:
    """Its lanes have new timelines and spans. Its events stay where they were recorded."""
    times = times_of(graph_of(run), change)
    graph, points_ns = times.graph, _points_ns(times)
    lanes = list(run.lanes)
    for number, points in graph.lane_points.items():
        lanes[number] = _moved(lanes[number], graph.pieces.at_ns[points], points_ns[points])
    return replace(run, lanes=tuple(lanes))


def _delays_ns(times: Times) -> Ints:
    """For each leg. A step begins when it did, unless the steps before it have grown."""
    graph = times.graph
    grown_ns = (times.steps_ns - graph.unchanged.steps_ns).clip(0)
    return ints((grown_ns.cumsum() - grown_ns)[graph.steps.searchsorted(graph.legs.step)])


def _points_ns(times: Times) -> Floats:
    """Each point's new time, on its lane's clock. Between two steps it is NaN."""
    graph, pieces = times.graph, times.graph.pieces
    delays_ns = _delays_ns(times)
    inside_ns = times.at(np.arange(len(pieces.leg)), True) + delays_ns[pieces.leg]
    found_ns = np.where(pieces.leg == NONE, np.nan, inside_ns)
    is_last = pieces.leg[graph.leg_end] == NONE
    found_ns[graph.leg_end[is_last]] = (times.at(graph.leg_end) + delays_ns)[is_last]
    return np.asarray(found_ns + graph.offsets_ns[pieces.lane])


def _moved(lane: Lane, old_ns: Ints, new_ns: Floats) -> Lane:
    is_known = ~np.isnan(new_ns)
    old_ns, new_ns = old_ns[is_known], np.maximum.accumulate(new_ns[is_known])

    def move(times_ns: Ints) -> Ints:
        return times_ns + ints(np.interp(times_ns, old_ns, new_ns - old_ns).round())

    def moved(time: Intervals) -> Intervals:
        return Intervals.of(move(time.starts), move(time.ends))

    timeline = {each.name: moved(getattr(lane.timeline, each.name)) for each in fields(lane.timeline)}
    return replace(
        lane,
        timeline=replace(lane.timeline, **timeline),
        spans=_moved_spans(lane.spans, move),
        unknown_spans=_moved_spans(lane.unknown_spans, move),
        profiler_time=moved(lane.profiler_time),
    )


def _moved_spans(spans: Spans, move: Callable[[Ints], Ints]) -> Spans:
    moved = replace(spans, starts=move(spans.starts), ends=move(spans.ends))
    return moved.where(moved.ends > moved.starts)


def critical_path(run: Run, change: Change = NO_CHANGE) -> dict[str, Intervals]:
    """By lane, the chain of work and transfers that sets each step's length.

    With no change it lies on the recorded run's times, and otherwise on those of `replayed_run`.
    """
    times = times_of(graph_of(run), change)
    graph = times.graph
    binding = np.full(len(times.nodes_ns), NONE)
    reached_ns = times.nodes_ns[graph.sources] + times.weights_ns
    edges = reached_ns.argsort(kind="stable")  # so the latest edge of each node is written last
    binding[graph.targets[edges]] = edges
    by_end = np.lexsort((-times.at(graph.leg_end), graph.legs.step))
    ends = graph.leg_end[by_end[np.unique(graph.legs.step[by_end], return_index=True)[1]]]
    nodes, anchors = graph.node_at(ends, False)
    stretches, seen = list(zip(anchors.tolist(), ends.tolist(), strict=True)), set[int]()
    for node in nodes.tolist():
        while (edge := int(binding[node])) != NONE and node not in seen:
            seen.add(node)
            if edge < len(graph.edge_to):
                stretches.append((int(graph.edge_from[edge]), int(graph.edge_until[edge])))
            node = int(graph.sources[edge])
    points_ns = graph.pieces.at_ns if change.is_empty else _points_ns(times)
    by_lane = defaultdict(list)
    for first, last in stretches:
        by_lane[run.lanes[graph.pieces.lane[last]].label].append((points_ns[first], points_ns[last]))
    bounds = {label: np.nan_to_num(own) for label, own in by_lane.items()}
    return {label: Intervals.of(own[:, 0], own[:, 1]) for label, own in bounds.items()}
