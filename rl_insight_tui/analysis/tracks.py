"""A lane's events, dealt into rows in which none overlap."""

import heapq
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.ops import NO_PARENT, with_self_time
from rl_insight_tui.analysis.scope import TIMED_KINDS
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.formats.model import DEVICE_WORK, ON_DEVICE, Kind
from rl_insight_tui.loader.discover import natural_order
from rl_insight_tui.store.events import read_events
from rl_insight_tui.store.run import Lane, Run

MAX_LANE_EVENTS = 1_000_000  # of a longer lane, about this many around the cursor are read
# Ranges and waits on a stream get rows of their own, so that its kernels stay on one.
_SUFFIXES = {"device_annotation": " ranges", "device_other": " other"}
_KIND = pl.col("kind").cat.physical()


class Event(NamedTuple):
    capture: int
    event: int
    kind: Kind
    name: str
    start_ns: int
    end_ns: int
    link: int | None
    self_ns: int


@dataclass(frozen=True, eq=False)
class Level:
    """One row of a track: the events from `first` on, by start."""

    track: str
    depth: int
    first: int
    starts: Ints
    ends: Ints

    def touches(self, start_ns: int, end_ns: int) -> bool:
        index = int(self.ends.searchsorted(start_ns))
        return index < len(self.starts) and bool(self.starts[index] < end_ns)

    def near(self, time_ns: int, reach_ns: int) -> int | None:
        """The event that holds an instant, else the nearest within reach."""
        after = int(self.starts.searchsorted(time_ns, "right"))
        distances = [(max(0, time_ns - int(self.ends[after - 1])), after - 1)] if after else []
        if after < len(self.starts):
            distances.append((int(self.starts[after]) - time_ns, after))
        distance_ns, index = min(distances)
        return self.first + index if distance_ns <= reach_ns else None


@dataclass(frozen=True, eq=False)
class Tracks:
    frame: pl.DataFrame  # Event's columns, level after level; `name` is a position in `names`
    names: pl.Series
    levels: list[Level]
    window_ns: tuple[int, int] | None  # what was read, if not the whole lane

    def event(self, index: int) -> Event:
        capture, event, kind, name, *rest = self.frame.row(index)
        return Event(capture, event, Kind(kind), self.names[name], *rest)

    def level_of(self, index: int) -> Level:
        return next(level for level in reversed(self.levels) if level.first <= index)

    def find(self, capture: int, event: int) -> int | None:
        return self._earliest((pl.col("capture") == capture) & (pl.col("event") == event))

    def counterpart(self, index: int) -> int | None:
        """The call that launched a device event, or the first device event that a call launched."""
        event = self.event(index)
        in_capture, is_work = pl.col("capture") == event.capture, pl.col("kind") <= int(max(DEVICE_WORK))
        on_host = pl.col("kind") > int(max(ON_DEVICE))
        if event.kind in ON_DEVICE:
            return (
                None
                if event.link is None
                else self._earliest(in_capture & on_host & (pl.col("link") == event.link))
            )
        track = self.level_of(index).track
        own = [level for level in self.levels if level.track == track]
        inside = self.frame[own[0].first : own[-1].first + len(own[-1].starts)].filter(
            in_capture, pl.col("start_ns") >= event.start_ns, pl.col("end_ns") <= event.end_ns
        )
        return self._earliest(
            in_capture & is_work & pl.col("link").is_in(inside["link"].drop_nulls().implode())
        )

    def _earliest(self, condition: pl.Expr) -> int | None:
        rows = self.frame.select(pl.arg_where(condition)).to_series()
        return int(rows[self.frame["start_ns"].gather(rows).arg_min() or 0]) if len(rows) else None


def lane_events(lane: Lane) -> int:
    return sum(capture.digest.events for capture in lane.captures)


def window_around(run: Run, lane: Lane, time_ns: int) -> tuple[int, int] | None:
    """What to read of a lane. Windows overlap, so that an instant is never at the edge of its own."""
    total = lane_events(lane)
    if total <= MAX_LANE_EVENTS:
        return None
    bounds_ns = ints([(c.start_ns, c.end_ns) for c in lane.captures]) - run.origin_ns
    times_ns = np.sort(bounds_ns.ravel())
    counts = sum(
        np.interp(times_ns, bounds, (0, capture.digest.events))
        for capture, bounds in zip(lane.captures, bounds_ns, strict=True)
    )
    third = MAX_LANE_EVENTS / 3
    middle = np.interp(time_ns, times_ns, counts) // third
    start_ns, end_ns = np.interp([(middle - 1) * third, (middle + 2) * third], counts, times_ns)
    return int(start_ns), int(end_ns)


def read_tracks(run: Run, lane: Lane, window_ns: tuple[int, int] | None = None) -> Tracks:
    events = read_events(run, [lane], window_ns, TIMED_KINDS).drop("lane")
    names = events["name"].unique()
    events = events.with_columns(pl.col("name").cast(pl.Enum(names)).cat.physical())
    suffix = pl.col("kind").cast(pl.String).replace_strict(_SUFFIXES, default="")
    titles = events.select("track", "kind").unique().with_columns(title=pl.col("track") + suffix)
    first_kinds = titles.group_by("title").agg(_KIND.min()).rows()
    first_kinds.sort(
        key=lambda row: (row[1] not in ON_DEVICE, row[1] > max(DEVICE_WORK), natural_order(row[0]))
    )
    tracks = [title for title, _ in first_kinds]
    titles = titles.with_columns(pl.col("title").cast(pl.Enum(tracks)).cat.physical())
    events = events.join(titles, on=("track", "kind"), maintain_order="left").drop("track")
    events = with_self_time(events.rename({"title": "track"}))

    depth = _depths(ints(events["parent"].to_numpy()))
    events = events.with_columns(_KIND, depth=depth).select("track", "depth", *Event._fields)
    events = events.sort("track", "depth", "start_ns")
    starts, ends = _times(events)
    spill = np.zeros(len(events), np.int32)
    for first, last in _runs(events, "track", "depth"):
        spill[first:last] = spread(starts[first:last], ends[first:last])
    events = events.with_columns(spill=spill)
    if spill.any():
        events = events.sort("track", "depth", "spill", "start_ns")
    events = events.rechunk()
    starts, ends = _times(events)
    levels: list[Level] = []
    for first, last in _runs(events, "track", "depth", "spill"):
        track = tracks[events["track"][first]]
        row = levels[-1].depth + 1 if levels and levels[-1].track == track else 0
        levels.append(Level(track, row, first, starts[first:last], ends[first:last]))
    return Tracks(events.select(Event._fields), names, levels, window_ns)


def _times(events: pl.DataFrame) -> tuple[Ints, Ints]:
    return ints(events["start_ns"].to_numpy()), ints(events["end_ns"].to_numpy())


def _runs(events: pl.DataFrame, *keys: str) -> list[tuple[int, int]]:
    run = events.select(pl.struct(*keys).rle_id()).to_series().to_numpy()
    return list(pairwise([*np.flatnonzero(np.diff(ints(run), prepend=-1)).tolist(), len(events)]))


def _depths(parent: Ints) -> Ints:
    depth, above = ints(parent != NO_PARENT), parent.copy()
    while len(rows := np.flatnonzero(above != NO_PARENT)):
        depth[rows] += depth[above[rows]]
        above[rows] = above[above[rows]]
    return depth


def spread(starts: Ints, ends: Ints) -> Ints:
    """The lowest row for each event, by start, in which it overlaps no other and starts apart."""
    ends = np.maximum(ends, starts + 1)
    overlaps = np.zeros(len(starts) + 1, bool)
    overlaps[1:-1] = starts[1:] < np.maximum.accumulate(ends)[:-1]
    crowded = np.flatnonzero(overlaps[:-1] | overlaps[1:])
    rows = np.zeros(len(starts), np.int64)
    busy: list[tuple[int, int]] = []
    free: list[int] = []
    for index, start, end in zip(
        crowded.tolist(), starts[crowded].tolist(), ends[crowded].tolist(), strict=True
    ):
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        rows[index] = row = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (end, row))
    return rows
