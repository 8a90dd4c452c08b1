"""The iterations of a rollout engine, placed where the device ran them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.analysis.events.nesting import NO_PARENT, Nest
from rl_insight_tui.analysis.kernels.launches import are, enclosing, launched_work
from rl_insight_tui.base.intervals import Ints, ints, locate
from rl_insight_tui.formats.event_names import is_graph_launch
from rl_insight_tui.formats.model import Kind, Label
from rl_insight_tui.frameworks.iterations import Iteration, is_iteration, iteration_of
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.events import Columns, capture_columns
from rl_insight_tui.store.run import Lane, Run

UNKNOWN = -1
_NO_ITERATION = Iteration(0, 0, 0)


class Iterations(NamedTuple):
    """The iterations of one capture, in order. They do not overlap on the device."""

    ranges: Columns  # on the host
    start_ns: Ints
    end_ns: Ints
    prefill_requests: Ints
    decode_requests: Ints
    prefill_tokens: Ints  # or UNKNOWN
    graph_launches: Ints  # UNKNOWN if no runtime call was recorded


class Running(NamedTuple):
    start_ns: Ints
    end_ns: Ints
    requests: Ints
    is_prefill: NDArray[np.bool_]


def has_iterations(run: Run) -> bool:
    """Whether an engine may have been recorded. It reads no events."""
    return run.has_states and (
        ROLLOUT in run.phases
        or any(map(is_iteration, set().union(*(each.ranges.names[:50] for each in run.captures))))
    )


def is_iteration_range(label: Label) -> bool:
    # Ascend files a range under operators.
    return label.kind in (Kind.ANNOTATION, Kind.OPERATOR, Kind.OTHER) and is_iteration(label.name)


def find_iterations(run: Run, capture: Capture) -> Iterations | None:
    nest = Nest(capture_columns(run, capture, is_iteration_range))
    # Two ranges may describe one iteration, and the outer has the details.
    ranges = nest.events.where(nest.parent == NO_PARENT)
    if not len(ranges.event):
        return None
    ranges = ranges.where(ranges.start_ns.argsort(kind="stable"))
    stated = [iteration_of(label.name) or _NO_ITERATION for label in ranges.labels]
    counts = ints([[UNKNOWN if count is None else count for count in each] for each in stated])[ranges.label]
    start_ns, end_ns = _on_device(run, capture, ranges)
    done_ns = np.maximum.accumulate(end_ns)
    start_ns[1:] = np.maximum(start_ns[1:], done_ns[:-1])
    prefills, decodes, tokens = counts.T
    return Iterations(
        ranges, start_ns, done_ns, prefills, decodes, tokens, _graph_launches(run, capture, ranges)
    )


def _on_device(run: Run, capture: Capture, ranges: Columns) -> tuple[Ints, Ints]:
    """Moves each range to where its kernels ran, since the host often runs an iteration ahead."""
    work, rows, launches = launched_work(run, capture)
    by_event = ranges.event.argsort()
    start_ns, end_ns = np.full(len(by_event), 2**62), np.full(len(by_event), -(2**62))
    # The next iteration's inputs are copied in while this one still runs.
    is_kernel = are(work, lambda label: label.kind is not Kind.COPY)[rows]
    rows, launches = rows[is_kernel], launches.where(is_kernel)
    for part, nest, innermost in enclosing(run, capture, launches, is_iteration_range):
        outermost = nest.nearest(nest.parent == NO_PARENT, innermost)
        own, event = rows[part][outermost != NO_PARENT], nest.events.event[outermost[outermost != NO_PARENT]]
        at = by_event[ranges.event[by_event].searchsorted(event).clip(max=len(by_event) - 1)]
        np.minimum.at(start_ns, at, work.start_ns[own])
        np.maximum.at(end_ns, at, work.end_ns[own])
    launched = end_ns >= start_ns
    if not launched.any():  # nothing ties kernels to the host, so the host's ranges must do
        return ranges.start_ns.copy(), ranges.end_ns
    return np.where(launched, start_ns, ranges.start_ns), np.where(launched, end_ns, ranges.start_ns)


def _is_graph_launch(label: Label) -> bool:
    return label.kind is Kind.LAUNCH and is_graph_launch(label.name)


def _graph_launches(run: Run, capture: Capture, ranges: Columns) -> Ints:
    calls = capture_columns(run, capture, _is_graph_launch)
    # Ascend ties kernels to operators even at a level that records no runtime calls.
    has_calls = any(label.kind is Kind.LAUNCH and "launch" in label.name.lower() for label in calls.labels)
    if not has_calls and not len(calls.event):
        return np.full(len(ranges.event), UNKNOWN)
    inside = locate(ranges.start_ns, ranges.end_ns, calls.start_ns)
    return np.bincount(inside[inside >= 0], minlength=len(ranges.event))


def running_requests(run: Run, lane: Lane) -> Running:
    """Returns how many requests each of a lane's iterations served. It reads events."""
    parts = [np.empty((4, 0), np.int64)]
    for capture in lane.captures:
        if found := find_iterations(run, capture):
            requests = found.prefill_requests + found.decode_requests
            parts.append(np.array([found.start_ns, found.end_ns, requests, found.prefill_requests]))
    columns = np.concatenate(parts, axis=1)
    columns = columns[:, columns[0].argsort(kind="stable")]
    columns[0, 1:] = np.maximum(columns[0, 1:], np.maximum.accumulate(columns[1])[:-1])
    kept = (columns[1] > columns[0]) & (locate(lane.spans.starts, lane.spans.ends, columns[0]) >= 0)
    start_ns, end_ns, requests, prefills = columns[:, kept]
    return Running(start_ns, end_ns, requests, prefills > 0)


def replays_graphs(run: Run, lane: Lane, window_ns: tuple[int, int]) -> bool:
    """Whether the lane launched a graph in that time. It reads events."""
    return any(len(capture_columns(run, each, _is_graph_launch, window_ns).event) for each in lane.captures)
