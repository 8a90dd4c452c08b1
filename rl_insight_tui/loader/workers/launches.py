"""Ties device work to the host events that launched it, and so finds when each host range has settled."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.formats.model import Recording
from rl_insight_tui.loader.cache.shard import Ranges


class Events(NamedTuple):
    start_ns: Ints
    end_ns: Ints
    label: Ints
    link: Ints
    event: Ints  # position in the capture

    def where(self, rows: NDArray[np.bool_] | Ints) -> "Events":
        return Events(*(column[rows] for column in self))

    @staticmethod
    def join(parts: Sequence["Events"]) -> "Events":
        return Events(*(concat(part[index] for part in parts) for index in range(len(Events._fields))))


class LaunchTimes:
    def __init__(self, parts: list[Ints]) -> None:
        links, starts_ns = np.concatenate(parts, axis=1)
        parts.clear()
        order = links.argsort(kind="stable")
        self._links, self._starts_ns = links[order], starts_ns[order]
        if len(order):  # several host events may share a link, and the first one launched the work
            first = np.flatnonzero(np.diff(self._links, prepend=-1))
            self._links, self._starts_ns = self._links[first], np.minimum.reduceat(self._starts_ns, first)

    def of(self, links: Ints) -> Ints:
        """When each link was launched, or -1."""
        if not len(self._links):
            return np.full_like(links, -1)
        index = self._links.searchsorted(links).clip(max=len(self._links) - 1)
        return np.where(self._links[index] == links, self._starts_ns[index], -1)


def settled_ranges(
    events: Events, recording: Recording, launch_times: LaunchTimes, on_device: list[Ints]
) -> Ranges:
    events = events.where(np.lexsort((-events.end_ns, events.start_ns)))
    if not len(events.start_ns):
        return Ranges()
    links, work_end_ns = np.concatenate(on_device, axis=1)
    launch_ns = launch_times.of(links)
    order = launch_ns.argsort()
    # Any thread counts: backward kernels are launched by the autograd thread, not the range's own.
    bounds_ns = events.start_ns, _launching_until_ns(events, recording)
    first, last = (launch_ns[order].searchsorted(bound) for bound in bounds_ns)
    latest_ns = np.maximum.reduceat(
        np.append(work_end_ns[order], 0), np.stack([first, last], axis=1).ravel()
    )[::2]
    settled_ns = np.maximum(events.end_ns, np.where(last > first, latest_ns, 0))
    names = [recording.labels[label].name for label in events.label.tolist()]
    return Ranges(names, events.start_ns.tolist(), events.end_ns.tolist(), settled_ns.tolist())


def _launching_until_ns(ranges: Events, recording: Recording) -> Ints:
    """Rounding makes a thread's ranges overlap a little. A launch inside two belongs to the later one."""
    ends_ns = ranges.end_ns.tolist()
    open_rows: defaultdict[str, list[int]] = defaultdict(list)
    for row, (start_ns, label) in enumerate(
        zip(ranges.start_ns.tolist(), ranges.label.tolist(), strict=True)
    ):
        stack = open_rows[recording.labels[label].track]
        # A range that is mostly inside another is its child, even if it sticks out.
        while stack and ends_ns[stack[-1]] - start_ns < ends_ns[row] - ends_ns[stack[-1]]:
            earlier = stack.pop()
            ends_ns[earlier] = min(ends_ns[earlier], start_ns)
        stack.append(row)
    return ints(ends_ns)
