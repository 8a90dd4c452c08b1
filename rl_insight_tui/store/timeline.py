"""The states of one lane, indexed so that any stretch's totals take two binary searches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rl_insight_tui.base.intervals import NO_TIME, Intervals, Ints, concat, ints, times_before
from rl_insight_tui.loader.capture import Capture


@dataclass(frozen=True, eq=False)
class Timeline:
    """The states of a lane over time.

    `compute`, `comm` and `copy` are disjoint and lie inside `captured`. The rest of it is idle.
    """

    captured: Intervals
    compute: Intervals
    comm: Intervals
    copy: Intervals
    overlap: Intervals  # communication under compute
    unknown: Intervals = NO_TIME  # inside a capture whose records for it were lost, and so not in `captured`

    @staticmethod
    def from_work(captured: Intervals, compute: Intervals, comm: Intervals, copy: Intervals) -> "Timeline":
        return Timeline(captured, compute, comm - compute, copy - compute - comm, comm & compute)

    @staticmethod
    def from_captures(captures: Sequence[Capture], origin_ns: int) -> "Timeline":
        def extent(some: Sequence[Capture]) -> Intervals:
            return Intervals.of([c.start_ns - origin_ns for c in some], [c.end_ns - origin_ns for c in some])

        stored = {capture: capture.work() for capture in captures}

        def work(some: Sequence[Capture], state: int) -> Intervals:
            return Intervals.union(stored[c][state].shifted(c.offset_ns - origin_ns) for c in some)

        on_device = [capture for capture in captures if not capture.summary.host_only]
        on_host = [capture for capture in captures if capture.summary.host_only]
        # Operators stand in for kernels only where no capture saw the device.
        seen = extent(on_device)
        states = (
            Intervals.union([work(on_device, state), work(on_host, state) - seen]) for state in range(3)
        )
        captured, unknown = extent(captures), _unknown(captures, origin_ns)
        timeline = Timeline.from_work(captured, *states)
        # Another capture of the lane may have seen work there.
        return timeline.without(unknown - timeline.compute - timeline.comm - timeline.copy)

    def without(self, time: Intervals) -> "Timeline":
        """Returns the timeline with that time unknown, where it was captured."""
        if not len(time := time & self.captured):
            return self
        parts = (self.captured, self.compute, self.comm, self.copy, self.overlap)
        kept = Timeline(*(part - time for part in parts))
        return replace(kept, unknown=Intervals.union([self.unknown, time]))

    def within(self, kept: Intervals) -> "Timeline":
        parts = (self.captured, self.compute, self.comm, self.copy, self.overlap, self.unknown)
        return Timeline(*(part & kept for part in parts))

    def idle_in(self, time: Intervals) -> Intervals:
        return self.within(time).idle

    @property
    def idle(self) -> Intervals:
        """Returns the lane's gaps. They are as many as its kernels, so they are worked out and not kept."""
        # Work is disjoint, so a gap runs from each end or capture start to the next start or capture end.
        work = (self.compute, self.comm, self.copy)
        starts = np.sort(concat([self.captured.starts, *(part.ends for part in work)]), kind="stable")
        ends = np.sort(concat([self.captured.ends, *(part.starts for part in work)]), kind="stable")
        keep = ends > starts
        return Intervals(starts, ends).where(keep)

    def states_before(self, times_ns: Ints) -> Ints:
        """Returns rows of compute, comm, copy and idle time before each instant."""
        return ints(states_before([self], times_ns)[0])

    def states_within(self, starts_ns: Ints, ends_ns: Ints) -> Ints:
        return self.states_before(ends_ns) - self.states_before(starts_ns)

    def states_between(self, start_ns: int, end_ns: int) -> list[int]:
        return list(np.diff(self.states_before(ints([start_ns, end_ns])))[:, 0].tolist())

    def work_bounds(self, starts_ns: Ints, ends_ns: Ints) -> tuple[Ints, Ints]:
        """Returns when work first begins and last ends in each interval. With no work, first >= last."""
        first_ns, last_ns = ends_ns, starts_ns
        for part in (self.compute, self.comm, self.copy):
            if len(part):
                low, high = part.ends.searchsorted(starts_ns, "right"), part.starts.searchsorted(ends_ns)
                first_ns = np.where(high > low, np.minimum(first_ns, part.starts[low % len(part)]), first_ns)
                last_ns = np.where(high > low, np.maximum(last_ns, part.ends[high - 1]), last_ns)
        return np.maximum(first_ns, starts_ns), np.minimum(last_ns, ends_ns)

    def state_at(self, time_ns: int) -> str | None:
        parts = {"compute": self.compute, "comm": self.comm, "copy": self.copy, "idle": self.captured}
        return next((state for state, part in parts.items() if part.contains(time_ns)), None)


def states_before(timelines: Sequence[Timeline], times_ns: Ints) -> Ints:
    """Returns each timeline's rows of `Timeline.states_before`."""
    sets = [part for each in timelines for part in (each.compute, each.comm, each.copy, each.captured)]
    before_ns = times_before(sets, times_ns).reshape(len(timelines), 4, len(times_ns))
    before_ns[:, 3] -= before_ns[:, :3].sum(axis=1)
    return before_ns


def _unknown(captures: Sequence[Capture], origin_ns: int) -> Intervals:
    """Returns the time whose state is unknown.

    A lane with no states at all keeps its time, as a log does, so that its phases still show.
    """
    if not any(capture.summary.has_states for capture in captures):
        return NO_TIME
    return Intervals.union(c.unknown().shifted(c.offset_ns - origin_ns) for c in captures)
