"""The threads of a lane in a Chrome trace.

Perfetto drops a slice that partly overlaps another on its thread. Kernels on one stream do that, as do
annotations and Python frames, and two captures of a lane. So a track gets as many threads as it needs.
"""

from collections import defaultdict
from heapq import heappop, heappush

import numpy as np

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.formats.model import Numbering
from rl_insight_tui.store.events import Columns

_NESTING_LAYERS = 8  # tried for each event, which then takes any thread that is wholly free


class _Pool:
    """Numbers that are each lent until some time. The lowest free one goes first."""

    def __init__(self) -> None:
        self._free: list[int] = []
        self._lent: list[tuple[int, int]] = []

    def take(self, start_ns: int, end_ns: int, new: int) -> int:
        while self._lent and self._lent[0][0] <= start_ns:
            heappush(self._free, heappop(self._lent)[1])
        number = heappop(self._free) if self._free else new
        heappush(self._lent, (end_ns, number))
        return number

    def __len__(self) -> int:
        return len(self._free) + len(self._lent)


class Threads:
    def __init__(self, *own: str) -> None:
        self.names = list(own)  # by number
        self._by_end: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)

    def take(self, track: str, start_ns: int, end_ns: int) -> int:
        """A thread of the track that has nothing from `start_ns` on. Calls may come in any order."""
        by_end = self._by_end[track]
        if by_end and by_end[0][0] <= start_ns:
            number = heappop(by_end)[1]
        else:
            number = len(self.names)
            self.names.append(track)
        heappush(by_end, (end_ns, number))
        return number

    def of_events(self, events: Columns) -> Ints:
        """The thread of each event of one capture."""
        tracks: Numbering[str] = Numbering()
        track = tracks.numbers((label.track for label in events.labels), len(events.labels))[events.label]
        order = np.lexsort((-events.end_ns, events.start_ns, track))
        thread, names = np.empty_like(order), list(tracks)
        parts = np.split(order, np.flatnonzero(np.diff(track[order])) + 1) if len(order) else []
        for rows in sorted(parts, key=lambda rows: events.start_ns[rows[0]]):
            starts_ns, ends_ns = events.start_ns[rows], events.end_ns[rows]
            _, first, layer = np.unique(_layers(starts_ns, ends_ns), return_index=True, return_inverse=True)
            last_ns = ends_ns[first]
            np.maximum.at(last_ns, layer, ends_ns)
            bounds = zip(starts_ns[first].tolist(), last_ns.tolist(), strict=True)
            thread[rows] = np.array([self.take(names[track[rows[0]]], *each) for each in bounds])[layer]
        return thread


def _layers(starts_ns: Ints, ends_ns: Ints) -> list[int]:
    """For each event of a track, by start, the first layer in which it nests."""
    stacks: list[list[int]] = [[] for _ in range(_NESTING_LAYERS)]  # of the ends of open events
    further, layers = _Pool(), []
    for start_ns, end_ns in zip(starts_ns.tolist(), ends_ns.tolist(), strict=True):
        for layer, stack in enumerate(stacks):
            while stack and stack[-1] <= start_ns:
                stack.pop()
            if not stack or end_ns <= stack[-1]:
                stack.append(end_ns)
                layers.append(layer)
                break
        else:
            layers.append(_NESTING_LAYERS + further.take(start_ns, end_ns, len(further)))
    return layers
