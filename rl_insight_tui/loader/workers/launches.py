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
        rows = rows.nonzero()[0] if rows.dtype == bool else rows
        return Events._make([column[rows] for column in self])

    def without(self, events: Ints) -> "Events":
        return self.where(~np.isin(self.event, events)) if len(events) else self

    @staticmethod
    def join(parts: Sequence["Events"]) -> "Events":
        if len(parts) == 1:
            return parts[0]
        return Events(*(concat(part[index] for part in parts) for index in range(len(Events._fields))))


class LaunchTimes:
    def __init__(self, parts: list[Ints]) -> None:
        """Indexes the launches.

        Each part has rows of links, starts and ends. The list is emptied, to free them.
        """
        links, starts_ns, ends_ns = np.concatenate(parts, axis=1)
        parts.clear()
        order = links.argsort(kind="stable")
        # Several host events may share a link, and the first one launched the work.
        first = np.flatnonzero(np.diff(links[order], prepend=-1))
        self._links = links[order[first]]
        self._starts_ns = np.append(np.minimum.reduceat(starts_ns[order], first), -1)
        self._ends_ns = np.append(np.maximum.reduceat(ends_ns[order], first), -1)

    def of(self, links: Ints) -> Ints:
        """Returns when each link was launched, or -1."""
        return self._starts_ns[self._rows(links)]

    def device_work(self, events: Events) -> "DeviceWork":
        events = events.where(events.start_ns.argsort(kind="stable"))
        rows = self._rows(events.link)
        launch_ns = self._starts_ns[rows]
        return DeviceWork(events, launch_ns, self._ends_ns[rows], self._backlog_end_ns(events, launch_ns))

    def _backlog_end_ns(self, events: Events, launch_ns: Ints) -> int:
        """Returns when the work from before the capture ends.

        Work with no launch comes from before the capture if it leads the queue, or its link is older.
        """
        if (is_launched := launch_ns >= 0).all() or not is_launched.any():
            return 0
        # Links count up. Far into a capture, a low one is more likely counted by something else.
        is_early = events.start_ns - events.start_ns[0] < events.start_ns[-1] - events.start_ns
        is_older = (events.link >= 0) & (events.link < self._links[0])
        ahead = int(is_launched.argmax())
        is_early[:ahead] = True
        ahead_end_ns = events.end_ns[:ahead].max(initial=0)
        is_older[:ahead] |= launch_ns[ahead] - events.start_ns[0] < ahead_end_ns - launch_ns[ahead]
        # A kernel that stays resident throughout holds nothing up.
        is_older &= events.end_ns < events.end_ns[is_launched].max()
        return int(events.end_ns[is_older & is_early].max(initial=0))

    def _rows(self, links: Ints) -> Ints:
        index = self._links.searchsorted(links)
        return np.where(np.append(self._links, -1)[index] == links, index, -1)


class DeviceWork(NamedTuple):
    """A capture's kernels and copies, by start."""

    events: Events
    launch_ns: Ints  # when the call that launched each began, or -1
    launched_ns: Ints  # when that call returned, or -1
    backlog_end_ns: int  # when the work that was launched before the capture had ended, or 0

    def by_launch(self) -> Ints:
        """Returns the rows whose launch was recorded, in its order."""
        rows = np.flatnonzero(self.launch_ns >= 0)
        return rows[self.launch_ns[rows].argsort(kind="stable")]


def settled_ranges(events: Events, recording: Recording, work: DeviceWork) -> Ranges:
    events = events.where(np.lexsort((-events.end_ns, events.start_ns)))
    if not len(events.start_ns):
        return Ranges()
    order = work.by_launch()
    work_end_ns = work.events.end_ns[order]
    # Any thread counts: backward kernels are launched by the autograd thread, not the range's own.
    bounds_ns = events.start_ns, _launching_until_ns(events, recording)
    first, last = (work.launch_ns[order].searchsorted(bound) for bound in bounds_ns)
    latest_ns = np.maximum.reduceat(np.append(work_end_ns, 0), np.stack([first, last], axis=1).ravel())[::2]
    settled_ns = np.maximum(events.end_ns, np.where(last > first, latest_ns, 0))
    free_ns = np.maximum.accumulate(np.append(0, work_end_ns))[first]
    # Earlier work that outlasts all of a range's own ran beside it, on another stream.
    is_beside = (last > first) & (free_ns >= latest_ns)
    begins_ns = np.where(is_beside, 0, free_ns).clip(min=work.backlog_end_ns).clip(min=events.start_ns)
    names = [recording.labels[label].name for label in events.label.tolist()]
    return Ranges(names, *(each.tolist() for each in (*events[:2], begins_ns, settled_ns)))


def _launching_until_ns(ranges: Events, recording: Recording) -> Ints:
    """Returns until when each range owns launches.

    Rounding makes a thread's ranges overlap a little. A launch inside two belongs to the later one.
    """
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
