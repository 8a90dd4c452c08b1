"""How events nest on their track."""

from collections.abc import Callable, Iterable
from itertools import zip_longest

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rl_insight_tui.base.intervals import Ints, distinct_ints, ints
from rl_insight_tui.formats.model import Numbering
from rl_insight_tui.store.events import Columns
from rl_insight_tui.store.schema import WORK_KINDS

NO_PARENT = -1


def parents(track: Ints, end_ns: Ints) -> Ints:
    """Returns the innermost event that contains each one.

    Events are sorted by track, start and falling end.
    """
    parent = np.arange(len(end_ns), dtype=np.int64) - 1
    parent[1:][track[1:] != track[:-1]] = NO_PARENT
    open_rows = np.flatnonzero(parent != NO_PARENT)
    while len(open_rows := open_rows[end_ns[parent[open_rows]] < end_ns[open_rows]]):
        # Whatever a candidate that ends too early has ruled out also ends too early.
        parent[open_rows] = parent[parent[open_rows]]
        open_rows = open_rows[parent[open_rows] != NO_PARENT]
    return parent


def self_times(start_ns: Ints, end_ns: Ints, parent: Ints) -> Ints:
    """Returns each event's time less the union of its children's."""
    child = np.flatnonzero(parent != NO_PARENT)
    child = child[parent[child].argsort(kind="stable")]
    owner, from_ns = parent[child], start_ns[child]
    follows = np.flatnonzero(owner[1:] == owner[:-1]) + 1
    from_ns[follows] = np.maximum(from_ns[follows], end_ns[child[follows - 1]])
    self_ns = end_ns - start_ns
    np.subtract.at(self_ns, owner, end_ns[child] - from_ns)
    return self_ns


def with_self_time(events: pl.DataFrame, window_ns: tuple[int, int] | None = None) -> pl.DataFrame:
    """Returns EVENTS rows by capture, track and start, with `parent`, `total_ns` and
    `self_ns` in the window.
    """
    ordered = events.sort(
        "capture", "track", "start_ns", "end_ns", descending=[False, False, False, True], maintain_order=True
    )
    track = ints(ordered.select(pl.struct("capture", "track").rle_id()).to_series().to_numpy())
    start_ns, end_ns = ints(ordered["start_ns"].to_numpy()), ints(ordered["end_ns"].to_numpy())
    parent = parents(track, end_ns)
    if window_ns:
        start_ns, end_ns = start_ns.clip(*window_ns), end_ns.clip(*window_ns)
    # Kernels that overlap on a stream run side by side: one is never a part of the other.
    return ordered.with_columns(
        parent=parent, total_ns=end_ns - start_ns, self_ns=self_times(start_ns, end_ns, parent)
    ).with_columns(self_ns=pl.when(pl.col("kind").is_in(WORK_KINDS)).then("total_ns").otherwise("self_ns"))


class Nest:
    """Which of a thread's events was open at an instant. They are by track and start, parents first."""

    def __init__(
        self, events: Columns, track_key: Callable[[str], str] = str, parts: Iterable[int] = ()
    ) -> None:
        """Nests events.

        If the events were joined from several captures, `parts` says which one each label is of.
        """
        tracks: Numbering[tuple[int, str]] = Numbering()
        owned = zip_longest(events.labels, parts)
        self._track_of_label = ints([tracks[part, track_key(label.track)] for label, part in owned])
        order = np.lexsort((-events.end_ns, events.start_ns, self._track_of_label[events.label]))
        self.events = events.where(order)
        self._track = self._track_of_label[self.events.label]
        self.parent = parents(self._track, self.events.end_ns)

    def innermost(self, label: Ints, time_ns: Ints) -> Ints:
        """Returns for each instant on the track of a label the event that holds it, or NO_PARENT."""
        found = np.full(len(time_ns), NO_PARENT)
        for track in distinct_ints(self._track).tolist():
            first, stop = self._track.searchsorted([track, track + 1])
            own = self._track_of_label[label] == track
            begun = self.events.start_ns[first:stop].searchsorted(time_ns[own], "right")
            found[own] = np.where(begun > 0, first + begun - 1, NO_PARENT)
        rows = np.flatnonzero(found != NO_PARENT)
        while len(rows := rows[self.events.end_ns[found[rows]] < time_ns[rows]]):
            found[rows] = self.parent[found[rows]]
            rows = rows[found[rows] != NO_PARENT]
        return found

    def nearest(self, marked: NDArray[np.bool_], rows: Ints) -> Ints:
        """Returns for each row itself or the innermost marked event around it, or NO_PARENT."""
        found = np.append(np.where(marked, np.arange(len(marked)), self.parent), NO_PARENT)
        while not np.array_equal(further := found[found], found):  # each pass doubles the reach
            found = further
        return ints(found[rows])

    def name(self, row: int) -> str:
        return self.events.labels[int(self.events.label[row])].name

    def outwards(self, row: int, most: int | None = None) -> list[int]:
        """Returns an event and those around it, innermost first."""
        rows: list[int] = []
        while row != NO_PARENT and len(rows) != most:
            rows.append(row)
            row = int(self.parent[row])
        return rows


def depths(parent: Ints) -> Ints:
    """Returns how many events lie around each, given the row of its parent."""
    above = np.append(parent, NO_PARENT)
    depth = ints(above != NO_PARENT)
    while (above != NO_PARENT).any():  # each pass doubles the reach
        depth, above = depth + depth[above], above[above]
    return depth[:-1]
