"""One pass over a capture's events, which keeps the device's work and little of the host's."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from rl_insight_tui.base.intervals import NO_TIME, Intervals, Ints, ints
from rl_insight_tui.formats.event_names import Call, call_of
from rl_insight_tui.formats.model import DEVICE_WORK, ON_DEVICE, Kind, Label, Numbering
from rl_insight_tui.loader.workers.launches import Events
from rl_insight_tui.loader.workers.thresholds import HOST_PAUSE_NS

_VENDOR_WORK = (Kind.VENDOR_COMPUTE, Kind.VENDOR_COMM)
_GRAPH_MARKS = (Call.BEGIN_GRAPH, Call.END_GRAPH)
_HOST_WORK = (Kind.OPERATOR, Kind.HOST_COMM)
_HOST_CALLS = (Kind.OPERATOR, Kind.HOST_COMM, Kind.LAUNCH, Kind.PYTHON, Kind.COMM_ANNOTATION)


class Aggregator:
    def __init__(self, labels: list[Label], kind_of_label: Ints) -> None:
        self.kind_of_label = kind_of_label
        self.call_of_label = ints([call_of(label) for label in labels])
        self.track_of_label = Numbering[str]().numbers((label.track for label in labels), len(labels))
        self.kinds = set(kind_of_label.tolist())
        self.host_only = self.kinds.isdisjoint(ON_DEVICE)
        # The kinds that decide compute and comm in place of kernels, if any.
        self.stand_ins = (
            _HOST_WORK if self.host_only else () if self.kinds.isdisjoint(_VENDOR_WORK) else _VENDOR_WORK
        )
        drivers = self._driving_tracks(labels)
        self.drives = np.array([label.track in drivers for label in labels], dtype=bool)
        self._is_host_call = self.drives & np.array([label.kind in _HOST_CALLS for label in labels], bool)
        self.bounds_ns: list[int] = []
        self.device_work: list[Events] = []
        self.ranges: list[Events] = []
        self.collectives: list[Events] = []
        self.calls: list[Events] = []  # those that `Call` has a word for
        self.launches: list[Ints] = []  # the link, start and end of host events
        self.device_links: list[Ints] = []  # of all that ran there, whether or not it counts as work
        self.host_calls: list[Intervals] = []
        self._times: defaultdict[Kind, list[Intervals]] = defaultdict(list)

    def _driving_tracks(self, labels: list[Label]) -> set[str]:
        """Returns the threads that drive the device.

        With stacks, every helper thread is asleep in some frame that covers every gap.
        """
        calls = zip(labels, self.call_of_label.tolist(), strict=True)
        return (
            {label.track for label, call in calls if label.kind is Kind.OPERATOR or call == Call.LAUNCH}
            or {label.track for label in labels if label.kind is Kind.LAUNCH}
            or {label.track for label in labels}
        )

    def add(self, events: Events) -> None:
        kind = self.kind_of_label[events.label]

        def time_of(rows: Ints) -> Intervals:
            return Intervals.of(events.start_ns[rows], events.end_ns[rows])

        if (in_bounds := kind != Kind.COUNTER).any():
            self.bounds_ns += [int(events.start_ns[in_bounds].min()), int(events.end_ns[in_bounds].max())]
        for each in (*self.stand_ins, Kind.PROFILER, Kind.OVERHEAD):
            if each in self.kinds:
                self._times[each].append(time_of((kind == each).nonzero()[0]))
        self.host_calls.append(
            time_of(np.flatnonzero(self._is_host_call[events.label])).bridged(HOST_PAUSE_NS)
        )
        self.device_work.append(events.where(kind <= max(DEVICE_WORK)))
        self.device_links.append(events.link[kind <= max(ON_DEVICE)])
        self.ranges.append(events.where((kind == Kind.ANNOTATION) | (kind == Kind.STEP)))
        self.collectives.append(events.where(kind == (Kind.HOST_COMM if self.host_only else Kind.COMM)))
        self.calls.append(events.where(self.call_of_label[events.label] != Call.OTHER))
        linked = np.flatnonzero((kind > max(ON_DEVICE)) & (events.link >= 0))
        self.launches.append(np.array([events.link[linked], events.start_ns[linked], events.end_ns[linked]]))

    @cached_property
    def graph_captures(self) -> Intervals:
        """Returns when the host recorded its launches into a graph. The profiler may start or stop in one."""
        marks = [part.where(np.isin(self.call_of_label[part.label], _GRAPH_MARKS)) for part in self.calls]
        if not any(len(part.label) for part in marks):
            return NO_TIME
        calls = Events.join(marks)
        calls = calls.where(calls.start_ns.argsort(kind="stable"))
        # Each stretch runs from one of these calls to the next.
        begins = self.call_of_label[calls.label] == Call.BEGIN_GRAPH
        is_open = np.append(~begins[0], begins | np.append(~begins[1:], False))
        starts_ns = np.append(min(self.bounds_ns), calls.start_ns)
        return Intervals.of(starts_ns[is_open], np.append(calls.end_ns, max(self.bounds_ns))[is_open])

    def time_of(self, kind: Kind) -> Intervals:
        """Returns the time of a stand-in, of the profiler's span or of its overhead."""
        return Intervals.union(self._times[kind])
