"""Works out why a capture's device was idle, while its events are still at hand."""

from collections.abc import Callable

import numpy as np

from rl_insight_tui.base.intervals import NO_TIME, Intervals, concat, ints
from rl_insight_tui.formats.model import Kind, Recording
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.loader.cache.shard import CauseColumns, IdleCause
from rl_insight_tui.loader.workers import thresholds
from rl_insight_tui.loader.workers.aggregator import Aggregator
from rl_insight_tui.loader.workers.launches import DeviceWork, Events
from rl_insight_tui.loader.workers.losses import Known

_NO_CAUSE = -1


def idle_causes(recording: Recording, aggregator: Aggregator, known: Known) -> CauseColumns:
    idle = known.extent - known.busy  # whole gaps, however much of them the lane will call unknown
    late, queued, held = _by_next_launch(idle, known.device)
    starved = late.at_least(thresholds.SHORT_GAP_NS)
    calls = Intervals.union(aggregator.host_calls).bridged(thresholds.HOST_PAUSE_NS)
    ranges = Events.join(aggregator.ranges)
    # Each is worked out only if some idle time is still without a cause.
    evidence: list[tuple[IdleCause, Callable[[], Intervals]]] = [
        (IdleCause.UNRECORDED, lambda: known.unknown),  # another capture of the lane may find it idle
        (IdleCause.PROFILER, lambda: aggregator.time_of(Kind.OVERHEAD)),
        (IdleCause.LAUNCH, lambda: late.where(late.lengths_ns < thresholds.SHORT_GAP_NS)),
        (IdleCause.QUEUED, lambda: queued),
        (IdleCause.UNRECORDED, lambda: held),
        (IdleCause.GRAPH_CAPTURE, lambda: aggregator.graph_captures),
        (IdleCause.HOST, lambda: calls),
        (IdleCause.HOST, lambda: _host_ranges(ranges, recording, aggregator, starved)),
        (IdleCause.UNRECORDED, lambda: _steps_with_no_operator(ranges, aggregator)),
        (IdleCause.EDGES, lambda: _edges(known, ranges, calls)),
        (IdleCause.UNLAUNCHED, lambda: starved),
    ]
    parts: list[tuple[int, Intervals]] = []
    for cause, find in evidence:
        if len(idle) and len(time := find()):
            parts.append((cause, idle & time))
            idle -= time
    return _stretches([*parts, (_NO_CAUSE, idle)])


def _stretches(parts: list[tuple[int, Intervals]]) -> CauseColumns:
    """Joins neighbours with one cause across the work between them."""
    starts_ns, ends_ns = concat(time.starts for _, time in parts), concat(time.ends for _, time in parts)
    order = starts_ns.argsort(kind="stable")
    cause = ints([cause for cause, _ in parts]).repeat([len(time) for _, time in parts])[order]
    changes = np.ones(len(cause) + 1, dtype=bool)
    changes[1:-1] = cause[1:] != cause[:-1]
    first, last = changes[:-1] & (cause != _NO_CAUSE), changes[1:] & (cause != _NO_CAUSE)
    return CauseColumns(starts_ns[order[first]], ends_ns[order[last]], cause[first])


def _by_next_launch(gaps: Intervals, device: DeviceWork) -> tuple[Intervals, Intervals, Intervals]:
    """Returns gaps with a late launch, tiny ones without, and the time that launched work did not begin."""
    starts_ns = device.events.start_ns
    if not len(starts_ns):
        return NO_TIME, NO_TIME, NO_TIME
    row = starts_ns.searchsorted(gaps.ends).clip(max=len(starts_ns) - 1)
    earlier = (row - 1).clip(min=0)  # a vendor's summary rounds its times
    row = np.where(gaps.ends - starts_ns[earlier] < abs(starts_ns[row] - gaps.ends), earlier, row)
    ends_in_work = abs(starts_ns[row] - gaps.ends) <= thresholds.LAUNCH_LATENCY_NS
    has_launch = ends_in_work & (device.launched_ns[row] >= 0)
    launched_ns = device.launched_ns[row]
    # A launch of no length only marks the operator, whose work another thread hands on later.
    is_mark = launched_ns == device.launch_ns[row]
    latency_ns = np.where(is_mark, thresholds.BACKLOG_NS, thresholds.LAUNCH_LATENCY_NS)
    is_late = has_launch & (launched_ns + latency_ns >= gaps.starts)
    is_held = has_launch & (~is_late | (gaps.ends - launched_ns > thresholds.BACKLOG_NS))
    return (
        gaps.where(is_late),
        gaps.where(ends_in_work & ~is_late & (gaps.lengths_ns < thresholds.DISPATCH_GAP_NS)),
        Intervals.of(np.maximum(gaps.starts, launched_ns)[is_held], gaps.ends[is_held]),
    )


def _host_ranges(
    ranges: Events, recording: Recording, aggregator: Aggregator, starved: Intervals
) -> Intervals:
    """Ranges name what the host did, but an RL stage covers any gap and so names nothing.

    Another outermost range counts only where the device is known to have waited for the host.
    """
    ranges = ranges.where(aggregator.kind_of_label[ranges.label] == Kind.ANNOTATION)
    if not len(ranges.label):
        return NO_TIME
    ranges = ranges.where(np.lexsort((-ranges.end_ns, ranges.start_ns)))
    is_inner = ranges.end_ns <= np.maximum.accumulate(np.append(-1, ranges.end_ns))[:-1]
    names = aggregator.drives.copy()
    names[[label for label in set(ranges.label.tolist()) if known_stage(recording.labels[label].name)]] = (
        False
    )
    counts = names[ranges.label]
    inner, every = (
        Intervals.of(ranges.start_ns[rows], ranges.end_ns[rows]) for rows in (counts & is_inner, counts)
    )
    return every if aggregator.host_only else Intervals.union([inner, every & starved])


def _steps_with_no_operator(ranges: Events, aggregator: Aggregator) -> Intervals:
    """Returns the steps that have no operator.

    No step is made without operators, so the profiler did not record them.
    """
    if not aggregator.host_only:
        return NO_TIME
    steps = ranges.where(aggregator.kind_of_label[ranges.label] == Kind.STEP)
    steps = steps.where(aggregator.time_of(Kind.OPERATOR).time_within(steps.start_ns, steps.end_ns) == 0)
    return Intervals.of(steps.start_ns, steps.end_ns)


def _edges(known: Known, ranges: Events, calls: Intervals) -> Intervals:
    active = [(each.starts, each.ends) for each in (calls, known.busy)] + [ranges[:2]]
    first_ns = int(min(starts_ns.min(initial=known.end_ns) for starts_ns, _ in active))
    last_ns = int(max(ends_ns.max(initial=known.start_ns) for _, ends_ns in active))
    silent = Intervals.of([known.start_ns, last_ns], [first_ns, known.end_ns])
    return silent.where(silent.lengths_ns <= thresholds.PROFILER_EDGE_NS)
