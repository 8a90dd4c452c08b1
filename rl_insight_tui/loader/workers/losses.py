"""Finds the time that a capture cannot speak for. Lost records would otherwise pass for idleness."""

import msgspec
import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.base.intervals import NO_TIME, Intervals, Ints, concat, ints, locate
from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.base.text import duration
from rl_insight_tui.formats.event_names import Call
from rl_insight_tui.formats.model import DEVICE_WORK, EVERYTHING, NO_LINK, Kind, Recording
from rl_insight_tui.loader.workers import thresholds
from rl_insight_tui.loader.workers.aggregator import Aggregator
from rl_insight_tui.loader.workers.launches import DeviceWork, Events, LaunchTimes


class Known(msgspec.Struct):
    """What a capture can be trusted for."""

    start_ns: int
    end_ns: int
    device: DeviceWork
    states: list[Intervals]  # compute, comm and copy, which may overlap
    busy: Intervals  # their union
    left_out: Ints  # events
    unknown: Intervals = NO_TIME
    is_nothing: bool = False  # no state of it is known, and it has only phases

    @property
    def extent(self) -> Intervals:
        return Intervals.between(self.start_ns, self.end_ns)


def what_is_known(
    recording: Recording, aggregator: Aggregator, launch_times: LaunchTimes, problems: ProblemLog
) -> Known:
    recorded = Events.join(aggregator.device_work)
    aggregator.device_work.clear()
    if origin := recording.identity.export_origin:
        # An export says what its run had lost. Judged again, its filters would look like more losses.
        known = _as_recorded(aggregator, launch_times.device_work(recorded))
        known.end_ns = max(known.start_ns, min(known.end_ns, origin.end_ns or known.end_ns))
    else:
        known = _judged(recorded, recording, aggregator, launch_times, problems)
    known.is_nothing |= EVERYTHING in recording.unknown
    stated = known.extent if known.is_nothing else Intervals.of(*ints(recording.unknown).reshape(-1, 2).T)
    known.states, known.busy = [state - stated for state in known.states], known.busy - stated
    known.unknown = Intervals.union([known.unknown, stated]) & known.extent
    return known


def _as_recorded(aggregator: Aggregator, device: DeviceWork) -> Known:
    states = _states(aggregator, device.events)
    return Known(
        min(aggregator.bounds_ns),
        max(aggregator.bounds_ns),
        device,
        states,
        Intervals.union(states),
        ints([]),
    )


def _judged(
    recorded: Events,
    recording: Recording,
    aggregator: Aggregator,
    launch_times: LaunchTimes,
    problems: ProblemLog,
) -> Known:
    span, is_cut = aggregator.time_of(Kind.PROFILER), recording.partial
    left_out, overrun = _overruns(recorded, aggregator.track_of_label, span, problems)
    known = _as_recorded(aggregator, launch_times.device_work(recorded.without(left_out)))
    busy = known.busy
    if len(left_out):
        others_ns = (each.end_ns.max(initial=0) for each in (known.device.events, *aggregator.ranges))
        ends_ns = (each.ends.max(initial=0) for each in (span, *aggregator.host_calls))
        known.left_out, known.end_ns = left_out, int(max(*others_ns, *ends_ns))
    stopped = _after_the_stop(known, int(span.ends[-1]), problems) if len(span) else NO_TIME
    all_calls = Events.join(aggregator.calls)
    calls = _calls_with_no_work(all_calls, Call.LAUNCH, aggregator)
    if aggregator.host_only and len(calls.event):
        cause = "the file is cut short" if is_cut else "check that the profiler can trace the device"
        message = (
            "the device's records are missing: the host launched kernels and none was recorded, "
            f"so this capture has phases and no states; {cause}"
        )
        problems.add("no_device_records", message, Severity.LOSS, len(calls.event))
        known.is_nothing = True
    elif aggregator.host_only and is_cut and recording.identity.device_name and not len(span):
        message = "it is cut before the records of its device, so this capture has phases and no states"
        problems.add("no_device_records", message, Severity.LOSS)
        known.is_nothing = True
    else:
        lost = [
            overrun,
            stopped,
            _lost_kernels(calls, known, busy, problems),
            _backlog(known, busy, problems),
            _after_the_cut(known, busy) if is_cut else NO_TIME,
        ]
        known.unknown = Intervals.union(lost) - busy
        if not aggregator.host_only:
            known.unknown = Intervals.union(
                [known.unknown, _lost_copies(all_calls, aggregator, known, problems)]
            )
    return known


def _states(aggregator: Aggregator, work: Events) -> list[Intervals]:
    if aggregator.stand_ins:
        return [*map(aggregator.time_of, aggregator.stand_ins), NO_TIME]
    kind = aggregator.kind_of_label[work.label]
    return [Intervals.of(work.start_ns[kind == each], work.end_ns[kind == each]) for each in DEVICE_WORK]


def _overruns(work: Events, tracks: Ints, span: Intervals, problems: ProblemLog) -> tuple[Ints, Intervals]:
    """Returns kernels that claim to outlast later launches of their stream, and when they may have run."""
    if not (work.end_ns - work.start_ns > thresholds.MIN_OVERRUN_NS).any():
        return ints([]), NO_TIME
    order = np.lexsort((work.start_ns, tracks[work.label]))
    track, end_ns, link = tracks[work.label[order]], work.end_ns[order], work.link[order]

    def outlasts(rows: Ints, ahead: int) -> Ints:
        rows = rows[rows + ahead < len(order)]
        later = rows + ahead
        # The kernels of one graph share a link, and may run side by side.
        is_behind = (track[later] == track[rows]) & (link[rows] >= 0) & (link[later] > link[rows])
        return ints(rows[is_behind & (end_ns[rows] - end_ns[later] > thresholds.MIN_OVERRUN_NS)])

    rows = outlasts(np.flatnonzero(end_ns[:-1] > end_ns[1:]), 1)
    stop_ns = int(span.ends[-1] if len(span) else end_ns.max())
    is_overrun = np.zeros(len(order), dtype=bool)
    is_overrun[rows[end_ns[rows] > stop_ns]] = True
    is_overrun[outlasts(rows, thresholds.MIN_OVERRUN_KERNELS)] = True
    # The last of a stream has none to cover. But a profiler waits for the device before it stops.
    start_ns, is_last = work.start_ns[order], np.append(track[1:] != track[:-1], True)
    beyond_ns = max(span.total_ns, thresholds.MIN_LONE_OVERRUN_NS)
    is_overrun |= is_last & (start_ns < stop_ns) & (end_ns - stop_ns > beyond_ns)
    until_ns = np.where(is_last, stop_ns, np.roll(start_ns, -1))
    message = "kernels whose duration cannot be true were left out, and their time is not counted"
    problems.add("overrun_kernel", message, Severity.LOSS, int(is_overrun.sum()))
    return work.event[order[is_overrun]], Intervals.of(start_ns[is_overrun], until_ns[is_overrun])


def _after_the_stop(known: Known, stop_ns: int, problems: ProblemLog) -> Intervals:
    """Returns the silent time after the profiler's stop.

    Some threads are still traced when the device no longer is. The capture ends with its last work.
    """
    silent = (Intervals.between(stop_ns, known.end_ns) - known.busy).at_least(thresholds.MIN_STRAY_NS)
    if len(silent):
        message = (
            f"events go on for {duration(known.end_ns - stop_ns)} after the profiler stopped; "
            "of that time, only recorded work is counted"
        )
        problems.add("after_profiler_stop", message, Severity.NOTE)
    known.end_ns = min(known.end_ns, int(known.busy.ends.max(initial=stop_ns)))
    return silent


def _calls_with_no_work(calls: Events, wanted: Call, aggregator: Aggregator) -> Events:
    """Returns those whose work is not in the capture, by start. Calls recorded into a graph have none."""
    if not len(calls.event):
        return calls
    call = aggregator.call_of_label[calls.label]
    is_lost = (call == wanted) & (calls.link >= 0) & ~_among(calls.link, concat(aggregator.device_links))
    if not is_lost.any():
        return calls.where(is_lost)
    graphs = aggregator.graph_captures
    in_graph = locate(graphs.starts, graphs.ends, calls.start_ns) >= 0
    # A runtime call and the driver call inside it are one launch, and only one has the kernel's link.
    paired = calls.where((call == wanted) & ~is_lost)
    lost = calls.where(is_lost & ~in_graph)
    lost = lost.where(~_nested(lost, paired, aggregator))
    return lost.where(lost.start_ns.argsort(kind="stable"))


def _among(values: Ints, others: Ints) -> NDArray[np.bool_]:
    """Does what `np.isin` does, which is several times slower on numbers that lie far apart."""
    others = np.append(np.sort(others), NO_LINK)
    return np.asarray(others[others[:-1].searchsorted(values)] == values)


def _nested(some: Events, others: Events, aggregator: Aggregator) -> NDArray[np.bool_]:
    """Whether each of `some` holds, or lies inside, one of `others` on its thread."""
    found = np.zeros(len(some.event), dtype=bool)
    track, other_track = aggregator.track_of_label[some.label], aggregator.track_of_label[others.label]
    for each in np.unique(track):
        time = Intervals.of(others.start_ns[other_track == each], others.end_ns[other_track == each])
        holds = time.time_within(some.start_ns, some.end_ns) > thresholds.ROUNDING_NS
        found |= (track == each) & holds
    return found


def _where_they_ran(calls: Events, known: Known) -> tuple[Ints, Ints, Ints]:
    """Returns the bounds of each call's lost work, and whether any recorded work was launched after it.

    Work ran after its call and the work launched before it, and before the work launched next.
    """
    device, order = known.device, known.device.by_launch()
    position = device.launch_ns[order].searchsorted(calls.start_ns)
    after_ns = np.append(0, device.events.end_ns[order])[position]
    before_ns = np.append(device.events.start_ns[order], known.end_ns)[position]
    return np.maximum(calls.start_ns, after_ns), before_ns, ints(position < len(order))


def _matters(unknown: Intervals, known: Known) -> bool:
    limit_ns = min(thresholds.MIN_LOSS_NS, thresholds.MIN_LOSS_SHARE * (known.end_ns - known.start_ns))
    return unknown.total_ns >= limit_ns


def _lost_copies(calls: Events, aggregator: Aggregator, known: Known, problems: ProblemLog) -> Intervals:
    """Returns the time of copies whose records were lost.

    An empty copy leaves no record either, so a loss needs more evidence. Several calls in a row must lack
    their copy, or the host must have been blocked on the device meanwhile.
    """
    lost = _calls_with_no_work(calls, Call.COPY, aggregator)
    lost = lost.where(lost.start_ns < known.end_ns)
    if not len(lost.event):
        return NO_TIME
    call = aggregator.call_of_label[calls.label]
    recorded_ns = np.sort(
        calls.start_ns[(call == Call.COPY) & _among(calls.link, concat(aggregator.device_links))]
    )
    streak = recorded_ns.searchsorted(lost.start_ns)
    in_a_row = np.bincount(streak)[streak] >= thresholds.LOST_COPIES_IN_A_ROW
    starts_ns, ends_ns, _ = _where_they_ran(lost, known)
    blocking = calls.where((call == Call.COPY) | (call == Call.WAIT))
    blocked = Intervals.of(blocking.start_ns, blocking.end_ns).at_least(thresholds.MIN_BLOCKED_NS)
    unknown = Intervals.union(
        [Intervals.of(starts_ns[in_a_row], ends_ns[in_a_row]), Intervals.of(starts_ns, ends_ns) & blocked]
    )
    unknown = unknown - known.busy - known.unknown
    if not _matters(unknown, known):
        return NO_TIME
    message = (
        f"the profiler lost the records of some copies; the {duration(unknown.total_ns)} "
        "in which they may have run is not counted"
    )
    problems.add("lost_copies", message, Severity.LOSS, len(lost.event))
    return unknown


def _lost_kernels(calls: Events, known: Known, busy: Intervals, problems: ProblemLog) -> Intervals:
    calls = calls.where(calls.start_ns < known.end_ns)
    if not len(calls.event):
        return NO_TIME
    starts_ns, ends_ns, is_followed = _where_they_ran(calls, known)
    unknown = Intervals.of(starts_ns, ends_ns) - busy
    if _matters(unknown, known):
        message = (
            f"the profiler lost the kernels of some launches; the {duration(unknown.total_ns)} "
            "in which they may have run is not counted"
        )
        problems.add("lost_kernels", message, Severity.LOSS, len(calls.event))
        return unknown
    # The last launches of a capture often run only after it.
    message = "some launches have no kernel in the trace; too little time is in doubt to matter"
    problems.add("launch_without_kernel", message, Severity.NOTE, int(is_followed.sum()))
    return NO_TIME


def _backlog(known: Known, busy: Intervals, problems: ProblemLog) -> Intervals:
    """Returns the time spent on work from before the capture.

    First work that began long after its launch stood behind work from before the capture.
    """
    if not (known.device.events.start_ns - known.device.launched_ns > thresholds.BACKLOG_NS).any():
        return NO_TIME
    device, gaps = known.device, (known.extent - busy).at_least(thresholds.BACKLOG_NS)
    if not len(gaps) or (row := device.events.start_ns.searchsorted(gaps.ends[0])) == len(device.launch_ns):
        return NO_TIME
    start_ns, end_ns, launched_ns = int(gaps.starts[0]), int(gaps.ends[0]), int(device.launched_ns[row])
    wait_ns = end_ns - launched_ns
    if (
        launched_ns < 0
        or wait_ns <= max(thresholds.BACKLOG_NS, launched_ns - known.start_ns)
        or busy.time_between(known.start_ns, start_ns) > thresholds.BACKLOG_WORK_SHARE * wait_ns
    ):
        return NO_TIME
    message = (
        f"its first kernels waited {duration(wait_ns)} behind work that was queued before the capture "
        "and is not in it; that time is not counted"
    )
    problems.add("queued_before_capture", message, Severity.NOTE)
    return Intervals.between(known.start_ns, end_ns)


def _after_the_cut(known: Known, busy: Intervals) -> Intervals:
    """Returns a cut file's time after its last work. Files list the host's events before the device's."""
    return Intervals.between(int(busy.ends[-1]), known.end_ns) if len(busy) else NO_TIME
