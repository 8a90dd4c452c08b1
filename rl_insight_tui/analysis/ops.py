"""How events nest on their track, and the totals of each operator."""

import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import Ints, ints

NO_PARENT = -1
# Kernels that overlap on a stream run side by side: one is never a part of the other.
_LEAF_KINDS = ("compute", "comm", "copy")


def parents(track: Ints, end_ns: Ints) -> Ints:
    """The innermost event that contains each one. Events are sorted by track, start and falling end."""
    parent = np.arange(len(end_ns), dtype=np.int64) - 1
    parent[1:][track[1:] != track[:-1]] = NO_PARENT
    open_rows = np.flatnonzero(parent != NO_PARENT)
    while len(open_rows := open_rows[end_ns[parent[open_rows]] < end_ns[open_rows]]):
        # Whatever a candidate that ends too early has ruled out also ends too early.
        parent[open_rows] = parent[parent[open_rows]]
        open_rows = open_rows[parent[open_rows] != NO_PARENT]
    return parent


def self_times(start_ns: Ints, end_ns: Ints, parent: Ints) -> Ints:
    """Each event's time less the union of its children's."""
    child = np.flatnonzero(parent != NO_PARENT)
    child = child[parent[child].argsort(kind="stable")]
    owner, from_ns = parent[child], start_ns[child]
    follows = np.flatnonzero(owner[1:] == owner[:-1]) + 1
    from_ns[follows] = np.maximum(from_ns[follows], end_ns[child[follows - 1]])
    self_ns = end_ns - start_ns
    np.subtract.at(self_ns, owner, end_ns[child] - from_ns)
    return self_ns


def with_self_time(events: pl.DataFrame, window_ns: tuple[int, int] | None = None) -> pl.DataFrame:
    """EVENTS rows by capture, track and start, with `parent`, and `total_ns` and `self_ns` in the window."""
    ordered = events.sort(
        "capture", "track", "start_ns", "end_ns", descending=[False, False, False, True], maintain_order=True
    )
    track = ints(ordered.select(pl.struct("capture", "track").rle_id()).to_series().to_numpy())
    start_ns, end_ns = ints(ordered["start_ns"].to_numpy()), ints(ordered["end_ns"].to_numpy())
    parent = parents(track, end_ns)
    if window_ns:
        start_ns, end_ns = start_ns.clip(*window_ns), end_ns.clip(*window_ns)
    return ordered.with_columns(
        parent=parent, total_ns=end_ns - start_ns, self_ns=self_times(start_ns, end_ns, parent)
    ).with_columns(self_ns=pl.when(pl.col("kind").is_in(_LEAF_KINDS)).then("total_ns").otherwise("self_ns"))


def op_totals(events: pl.DataFrame) -> pl.DataFrame:
    """Count, total, self and mean time of each name and kind, by falling self time."""
    return merge_totals(with_self_time(events).with_columns(count=pl.lit(1, pl.Int64)))


def merge_totals(totals: pl.DataFrame) -> pl.DataFrame:
    """Adds up rows of `op_totals`, so that a large run can be read a capture at a time."""
    return (
        totals.group_by("name", "kind")
        .agg(pl.col("count", "total_ns", "self_ns").sum())
        .with_columns(mean_ns=pl.col("total_ns") // pl.col("count"))
        .sort("self_ns", "name", "kind", descending=[True, False, False])
    )
