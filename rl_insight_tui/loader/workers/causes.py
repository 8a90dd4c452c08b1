"""Works out why a capture's device was idle, while its events are still at hand."""

import numpy as np

from rl_insight_tui.base.intervals import NO_TIME, Intervals, concat
from rl_insight_tui.formats.model import Kind, Recording
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.loader.cache.shard import CauseColumns, IdleCause
from rl_insight_tui.loader.workers import thresholds
from rl_insight_tui.loader.workers.launches import DeviceWork, Events
from rl_insight_tui.loader.workers.losses import Known
from rl_insight_tui.loader.workers.tally import Tally


def idle_causes(recording: Recording, tally: Tally, known: Known) -> CauseColumns:
    busy = Intervals.union(known.states)
    idle = known.extent - Intervals.union([busy, known.unknown])
    calls = Intervals.union(tally.host_calls).bridged(thresholds.HOST_PAUSE_NS)
    ranges = Events.join(tally.ranges)
    late, queued, held = _by_next_launch(idle, known.device)
    starved = late.at_least(thresholds.SHORT_GAP_NS)
    host = Intervals.union([calls, _host_ranges(ranges, recording, tally, starved)])
    active = Intervals.union([calls, busy, Intervals.of(ranges.start_ns, ranges.end_ns)])
    evidence = {
        IdleCause.PROFILER: tally.time_of(Kind.OVERHEAD),
        IdleCause.LAUNCH: late - starved,
        IdleCause.QUEUED: queued,
        IdleCause.UNRECORDED: _steps_with_no_operator(ranges, tally) - host if tally.host_only else held,
        IdleCause.HOST: host,
        IdleCause.EDGES: _edges(known.extent - active, known),
    }
    stretches, left = [], idle
    for time in evidence.values():
        own = left & time
        left -= own
        widened = known.extent - (idle - own) if len(own) else NO_TIME
        stretches.append(widened.where(own.time_within(widened.starts, widened.ends) > 0))
    return CauseColumns(
        concat(each.starts for each in stretches),
        concat(each.ends for each in stretches),
        np.repeat(list(evidence), [len(each) for each in stretches]),
    )


def _by_next_launch(gaps: Intervals, device: DeviceWork) -> tuple[Intervals, Intervals, Intervals]:
    """Gaps with a late launch, tiny ones without, and the time that launched work did not begin."""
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


def _host_ranges(ranges: Events, recording: Recording, tally: Tally, starved: Intervals) -> Intervals:
    """Ranges name what the host did, but an RL stage covers any gap and so names nothing.

    Another outermost range counts only where the device is known to have waited for the host.
    """
    labels = np.unique(ranges.label[tally.kind_of_label[ranges.label] == Kind.ANNOTATION])
    ranges = ranges.where(np.isin(ranges.label, labels))
    ranges = ranges.where(np.lexsort((-ranges.end_ns, ranges.start_ns)))
    is_inner = ranges.end_ns <= np.maximum.accumulate(np.append(-1, ranges.end_ns))[:-1]
    stages = [label for label in labels.tolist() if known_stage(recording.labels[label].name)]
    counts = tally.drives[ranges.label] & ~np.isin(ranges.label, stages)
    inner, every = (
        Intervals.of(ranges.start_ns[rows], ranges.end_ns[rows]) for rows in (counts & is_inner, counts)
    )
    return every if tally.host_only else Intervals.union([inner, every & starved])


def _steps_with_no_operator(ranges: Events, tally: Tally) -> Intervals:
    """No step is made without operators, so the profiler did not record them."""
    steps = ranges.where(tally.kind_of_label[ranges.label] == Kind.STEP)
    steps = steps.where(tally.time_of(Kind.OPERATOR).time_within(steps.start_ns, steps.end_ns) == 0)
    return Intervals.of(steps.start_ns, steps.end_ns)


def _edges(silent: Intervals, known: Known) -> Intervals:
    is_edge = (silent.starts == known.start_ns) | (silent.ends == known.end_ns)
    return silent.where(is_edge & (silent.lengths_ns <= thresholds.PROFILER_EDGE_NS))
