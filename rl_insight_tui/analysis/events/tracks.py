"""A lane's events, dealt into rows in which none overlap."""

import heapq
from collections.abc import Container
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from rl_insight_tui.analysis.events.nesting import depths, with_self_time
from rl_insight_tui.analysis.scope import TIMED_KINDS
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.formats.model import DEVICE_WORK, ON_DEVICE, Kind, Numbering
from rl_insight_tui.loader.discovery.walk import natural_order
from rl_insight_tui.store.events import capture_events, timer_events
from rl_insight_tui.store.run import Lane, Run

MAX_LANE_EVENTS = 1_000_000  # of a longer lane, about this many around the cursor are read
# Ranges and waits on a stream get rows of their own, so that its kernels stay on one.
_SUFFIXES = {"device_annotation": " ranges", "device_other": " other"}


class Event(NamedTuple):
    capture: int
    event: int
    kind: Kind
    name: str
    start_ns: int
    end_ns: int
    link: int | None
    self_ns: int


class Level(msgspec.Struct, frozen=True, eq=False):
    """A row of a track: the events from `first` on, by start."""

    track: str
    depth: int
    first: int
    starts: Ints
    ends: Ints

    def touches(self, start_ns: int, end_ns: int) -> bool:
        index = int(self.ends.searchsorted(start_ns))
        return index < len(self.starts) and bool(self.starts[index] < end_ns)

    def near(self, time_ns: int, reach_ns: int) -> int | None:
        """Returns the event that holds an instant, else the nearest within reach."""
        after = int(self.starts.searchsorted(time_ns, "right"))
        distances = [(max(0, time_ns - int(self.ends[after - 1])), after - 1)] if after else []
        if after < len(self.starts):
            distances.append((int(self.starts[after]) - time_ns, after))
        distance_ns, index = min(distances)
        return self.first + index if distance_ns <= reach_ns else None


class Tracks(msgspec.Struct, frozen=True, eq=False, dict=True):
    frame: pl.DataFrame  # Event's columns, level after level; `name` is a position in `names`
    names: pl.Series
    levels: list[Level]
    window_ns: tuple[int, int] | None  # what was read, if not the whole lane

    @cached_property
    def kinds(self) -> Ints:
        return self.frame["kind"].to_numpy()

    @cached_property
    def name_numbers(self) -> Ints:
        return self.frame["name"].to_numpy()

    def event(self, index: int) -> Event:
        capture, event, kind, name, *rest = self.frame.row(index)
        return Event(capture, event, Kind(kind), self.names[name], *rest)

    def level_of(self, index: int) -> Level:
        return next(level for level in reversed(self.levels) if level.first <= index)

    def find(self, capture: int, event: int) -> int | None:
        return self._earliest((pl.col("capture") == capture) & (pl.col("event") == event))

    def counterpart(self, index: int) -> int | None:
        """Returns the call that launched a device event, or the first device event that a call launched."""
        event = self.event(index)
        in_capture, is_work = pl.col("capture") == event.capture, pl.col("kind") <= int(max(DEVICE_WORK))
        on_host = pl.col("kind") > int(max(ON_DEVICE))
        if event.kind in ON_DEVICE:
            linked = pl.col("link") == event.link if event.link is not None else pl.lit(False)
            launch = self._earliest(in_capture & on_host & linked)
            return None if launch is None else self._lasting(launch)
        track = self.level_of(index).track
        own = [level for level in self.levels if level.track == track]
        inside = self.frame[own[0].first : own[-1].first + len(own[-1].starts)].filter(
            in_capture, pl.col("start_ns") >= event.start_ns, pl.col("end_ns") <= event.end_ns
        )
        return self._earliest(
            in_capture & is_work & pl.col("link").is_in(inside["link"].drop_nulls().implode())
        )

    def _lasting(self, index: int) -> int:
        """Returns the call that a launch belongs to.

        Ascend's text export marks a launch with an instant. The call is the innermost event around it.
        """
        event, own = self.event(index), self.level_of(index)
        if event.end_ns == event.start_ns:
            for level in reversed(self.levels):
                around = level.near(event.start_ns, 0) if level.track == own.track else None
                if around is not None and (found := self.event(around)).end_ns > max(
                    found.start_ns, event.start_ns
                ):
                    return around
        return index

    def _earliest(self, condition: pl.Expr) -> int | None:
        rows = self.frame.select(pl.arg_where(condition)).to_series()
        return int(rows[self.frame["start_ns"].gather(rows).arg_min() or 0]) if len(rows) else None


def lane_events(lane: Lane) -> int:
    return sum(capture.summary.events for capture in lane.captures)


def window_around(run: Run, lane: Lane, time_ns: int) -> tuple[int, int] | None:
    """Returns the window to read of a lane.

    Windows overlap, so that an instant is never at the edge of its own.
    """
    total = lane_events(lane)
    if total <= MAX_LANE_EVENTS:
        return None
    bounds_ns = ints([(c.start_ns, c.end_ns) for c in lane.captures]) - run.origin_ns
    times_ns = np.sort(bounds_ns.ravel())
    counts = sum(
        np.interp(times_ns, bounds, (0, capture.summary.events))
        for capture, bounds in zip(lane.captures, bounds_ns, strict=True)
    )
    third = MAX_LANE_EVENTS / 3
    middle = np.interp(time_ns, times_ns, counts) // third
    start_ns, end_ns = np.interp([(middle - 1) * third, (middle + 2) * third], counts, times_ns)
    return int(start_ns), int(end_ns)


def _numbered(column: pl.Series, numbering: Numbering[str]) -> pl.Series:
    distinct = column.unique()
    numbers = pl.Series(column.name, [numbering[each] for each in distinct], pl.UInt32)
    return numbers.gather(column.cast(pl.Enum(distinct)).cat.physical())


def _nested(events: pl.DataFrame, names: Numbering[str], tracks: Numbering[str]) -> pl.DataFrame:
    """Returns one capture's events with their depth. Numbers stand for text, to save memory."""
    suffix = pl.col("kind").replace_strict(_SUFFIXES, default="", return_dtype=pl.String)
    events = events.with_columns(pl.col("track") + suffix).drop("lane")
    events = with_self_time(
        events.with_columns(_numbered(events["name"], names), _numbered(events["track"], tracks))
    )
    depth = depths(ints(events["parent"].to_numpy())).astype(np.int32)
    return events.with_columns(pl.col("kind").cat.physical(), depth=depth).select(
        "track", "depth", *Event._fields
    )


def read_tracks(run: Run, lane: Lane, window_ns: tuple[int, int] | None = None) -> Tracks:
    """Streams with work come first, then the device's other tracks, then the host's."""
    names: Numbering[str] = Numbering()
    numbers: Numbering[str] = Numbering()
    if lane.is_log and run.log:
        events = _nested(timer_events(run.log, lane), names, numbers)
    else:
        events = pl.concat(
            _nested(capture_events(run, lane, capture, window_ns, TIMED_KINDS), names, numbers)
            for capture in lane.captures
        )
    kinds = dict(events.group_by("track").agg(pl.col("kind").min()).rows())

    def place(track: str) -> tuple[object, ...]:
        kind = kinds[numbers[track]]
        return kind not in ON_DEVICE, kind not in DEVICE_WORK, natural_order(track)

    tracks = sorted(numbers, key=place)
    places = np.argsort([numbers[track] for track in tracks]).astype(np.int32)
    # Each column goes as soon as it has been copied, so that the events are never held twice.
    events = pl.DataFrame([events.drop_in_place(name).rechunk() for name in events.columns])
    order, dealt = _dealt(events, places)
    frame = pl.DataFrame([events.drop_in_place(name).gather(order) for name in Event._fields])
    starts, ends = frame["start_ns"].to_numpy(), frame["end_ns"].to_numpy()
    levels: list[Level] = []
    for track, count in dealt:
        title = _title(tracks[track], numbers)
        first = levels[-1].first + len(levels[-1].starts) if levels else 0
        row = levels[-1].depth + 1 if levels and levels[-1].track == title else 0
        own = slice(first, first + count)
        levels.append(Level(title, row, first, starts[own], ends[own]))
    return Tracks(frame, pl.Series(list(names), dtype=pl.String), levels, window_ns)


def _dealt(events: pl.DataFrame, places: NDArray[np.int32]) -> tuple[pl.Series, list[tuple[int, int]]]:
    """Returns the events' positions by level and start, and each level's track and number of events."""
    track, depth = places[events["track"].to_numpy()], events["depth"].to_numpy()
    starts, ends = events["start_ns"].to_numpy(), events["end_ns"].to_numpy()
    order = np.lexsort((starts, depth, track))
    track, depth = track[order], depth[order]
    changes = np.flatnonzero((track[1:] != track[:-1]) | (depth[1:] != depth[:-1])) + 1
    dealt = []
    for first, last in pairwise([0, *changes.tolist(), len(order)] if len(order) else []):
        rows = order[first:last]
        spill = spread(starts[rows], ends[rows])
        rows[:] = rows[spill.argsort(kind="stable")]
        dealt += [(int(track[first]), count) for count in np.bincount(spill).tolist()]
    return pl.Series(order, dtype=pl.UInt32), dealt


def _title(track: str, tracks: Container[str]) -> str:
    """Returns a track's title. A suffix is needed only beside the track's own work."""
    plain = track.removesuffix(_SUFFIXES["device_other"])
    return track if plain in tracks else plain


def spread(starts: Ints, ends: Ints) -> Ints:
    """Returns the lowest row for each event, by start, in which it overlaps no other and starts apart."""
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
