"""Which of a thread's nested events was open at an instant."""

import numpy as np

from rl_insight_tui.analysis.ops import NO_PARENT, parents
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.formats.model import Numbering
from rl_insight_tui.store.events import Columns


class Nest:
    """Events by track and start, each after the one that contains it."""

    def __init__(self, events: Columns) -> None:
        tracks: Numbering[str] = Numbering()
        self._track_of_label = ints([tracks[label.track] for label in events.labels])
        order = np.lexsort((-events.end_ns, events.start_ns, self._track_of_label[events.label]))
        self.events = events.where(order)
        self._track = self._track_of_label[self.events.label]
        self.parent = parents(self._track, self.events.end_ns)

    def innermost(self, label: Ints, time_ns: Ints) -> Ints:
        """For each instant on the track of a label, the event that holds it, or NO_PARENT."""
        found = np.full(len(time_ns), NO_PARENT)
        for track in np.unique(self._track).tolist():
            first, stop = self._track.searchsorted([track, track + 1])
            own = self._track_of_label[label] == track
            begun = self.events.start_ns[first:stop].searchsorted(time_ns[own], "right")
            found[own] = np.where(begun > 0, first + begun - 1, NO_PARENT)
        rows = np.flatnonzero(found != NO_PARENT)
        while len(rows := rows[self.events.end_ns[found[rows]] < time_ns[rows]]):
            found[rows] = self.parent[found[rows]]
            rows = rows[found[rows] != NO_PARENT]
        return found

    def name(self, row: int) -> str:
        return self.events.labels[int(self.events.label[row])].name

    def outwards(self, row: int) -> list[int]:
        """An event and those around it, innermost first."""
        rows = []
        while row != NO_PARENT:
            rows.append(row)
            row = int(self.parent[row])
        return rows
