"""Sets of time as sorted, disjoint, half-open intervals of integer nanoseconds."""

import struct
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Protocol, TypeAlias

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from rl_insight_tui.base.machine import give_way

Ints: TypeAlias = NDArray[np.int64]

NEVER_NS = 2**61  # later than any instant of a run, and still safe to add to
_NONE, _ZERO = np.empty(0, np.int64), np.zeros(1, np.int64)
_MIN_NS, _MAX_NS = _ZERO + np.iinfo(np.int64).min, _ZERO + np.iinfo(np.int64).max


def ints(values: ArrayLike) -> Ints:
    return np.asarray(values, dtype=np.int64)


def packed_ints(values: list[int]) -> Ints:
    """Converts a list to a read-only array, three times as fast as `ints`.

    Anything but integers raises struct.error.
    """
    return np.frombuffer(struct.pack(f"{len(values)}q", *values), np.int64)


def concat(parts: Iterable[Ints]) -> Ints:
    return np.concatenate([*parts, _NONE])


def distinct_ints(values: Ints) -> Ints:
    """Returns what `np.unique` does. That hashes, which takes ten times as long for times in sorted runs."""
    ordered = np.sort(values, kind="stable")
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]


class Stretch(Protocol):
    @property
    def start_ns(self) -> int: ...
    @property
    def end_ns(self) -> int: ...


class Intervals(msgspec.Struct, frozen=True, eq=False, dict=True):
    """A set of sorted intervals of time.

    No interval is empty and no two touch. Build from unordered spans with `of`.
    """

    starts: Ints
    ends: Ints

    @staticmethod
    def of(starts: ArrayLike, ends: ArrayLike) -> "Intervals":
        """Returns the union of spans in any order."""
        first, last = ints(starts), ints(ends)
        if not len(first):
            return NO_TIME
        keep = last > first
        first, last = first[keep], last[keep]
        first.sort()
        last.sort()
        return Intervals._of_sorted(first, last)

    @staticmethod
    def _of_sorted(first: Ints, last: Ints) -> "Intervals":
        """Sorted apart, the i-th end precedes the next start only where nothing is open."""
        if len(first) < 2:
            return Intervals(first, last)
        breaks = np.ones(len(first) + 1, dtype=bool)
        breaks[1:-1] = first[1:] > last[:-1]
        return Intervals(first[breaks[:-1]], last[breaks[1:]])

    @staticmethod
    def covering(stretches: Iterable[Stretch]) -> "Intervals":
        """Returns the union of anything with a start and an end, such as captures or phases."""
        return Intervals.of(*ints([(each.start_ns, each.end_ns) for each in stretches]).reshape(-1, 2).T)

    @staticmethod
    def between(start_ns: int, end_ns: int) -> "Intervals":
        return Intervals(ints([start_ns]), ints([end_ns])) if end_ns > start_ns else NO_TIME

    @staticmethod
    def union(parts: Iterable["Intervals"]) -> "Intervals":
        filled = [part for part in parts if len(part.starts)]
        if len(filled) < 2:
            return filled[0] if filled else NO_TIME
        starts, ends = concat(p.starts for p in filled), concat(p.ends for p in filled)
        if all(one.ends[-1] < other.starts[0] for one, other in pairwise(filled)):
            return Intervals(starts, ends)  # as the captures of a lane usually are
        starts.sort(kind="stable")  # This kind merges sorted runs, in an eighth of the time.
        ends.sort(kind="stable")
        return Intervals._of_sorted(starts, ends)

    def __len__(self) -> int:
        return len(self.starts)

    def __and__(self, other: "Intervals") -> "Intervals":
        give_way()
        few, many = (self, other) if len(self.starts) < len(other.starts) else (other, self)
        if not len(few.starts):
            return NO_TIME
        low, high = many.ends.searchsorted(few.starts, "right"), many.starts.searchsorted(few.ends, "left")
        if len(low) == 1:  # as a window or a capture is; a run of many lanes asks this very often
            own = slice(low[0], high[0])
            return Intervals(np.maximum(many.starts[own], few.starts), np.minimum(many.ends[own], few.ends))
        counts = high - low
        running = counts.cumsum()
        if not running[-1]:
            return NO_TIME
        of_many = np.arange(running[-1]) + (high - running).repeat(counts)
        return Intervals(
            np.maximum(few.starts.repeat(counts), many.starts[of_many]),
            np.minimum(few.ends.repeat(counts), many.ends[of_many]),
        )

    def __sub__(self, other: "Intervals") -> "Intervals":
        if not len(self.starts) or not len(other.starts):
            return self
        return self & Intervals(
            np.concatenate((_MIN_NS, other.ends)), np.concatenate((other.starts, _MAX_NS))
        )

    def shifted(self, by_ns: int) -> "Intervals":
        return Intervals(self.starts + by_ns, self.ends + by_ns)

    def where(self, keep: NDArray[np.bool_] | slice) -> "Intervals":
        return Intervals(self.starts[keep], self.ends[keep])

    def at_least(self, length_ns: float) -> "Intervals":
        return self.where(self.lengths_ns >= length_ns)

    def bridged(self, hole_ns: int) -> "Intervals":
        """Returns the intervals with every hole of up to `hole_ns` filled."""
        if len(self) < 2:
            return self
        is_open = self.starts[1:] - self.ends[:-1] > hole_ns
        return Intervals(self.starts[np.append(True, is_open)], self.ends[np.append(is_open, True)])

    def last(self, length_ns: int) -> "Intervals":
        """Returns the final `length_ns` of the covered time."""
        after_ns = self.total_ns - self.lengths_ns.cumsum()
        return Intervals.of(np.maximum(self.starts, self.ends - (length_ns - after_ns)), self.ends)

    def pairs(self) -> list[tuple[int, int]]:
        return list(zip(self.starts.tolist(), self.ends.tolist(), strict=True))

    @property
    def middles_ns(self) -> Ints:
        return (self.starts + self.ends) // 2

    @property
    def lengths_ns(self) -> Ints:
        return self.ends - self.starts

    @property
    def total_ns(self) -> int:
        return int(self.lengths_ns.sum())

    @cached_property
    def _running_ns(self) -> Ints:
        return np.concatenate((_ZERO, self.lengths_ns.cumsum()))

    def time_before(self, times_ns: Ints) -> Ints:
        """Returns the covered time before each instant, by one binary search each."""
        give_way()
        if not len(self.starts):
            return np.zeros(times_ns.shape, np.int64)
        begun = self.starts.searchsorted(times_ns, "right")
        still_to_run_ns = np.maximum(self.ends[begun - 1] - times_ns, 0)
        return self._running_ns[begun] - np.where(begun > 0, still_to_run_ns, 0)

    def time_within(self, starts_ns: Ints, ends_ns: Ints) -> Ints:
        return self.time_before(ends_ns) - self.time_before(starts_ns)

    def time_between(self, start_ns: int, end_ns: int) -> int:
        return int(self.time_within(ints([start_ns]), ints([end_ns]))[0])

    def contains(self, time_ns: int) -> bool:
        index = int(self.ends.searchsorted(time_ns, "right"))
        return index < len(self) and bool(self.starts[index] <= time_ns)


NO_TIME = Intervals(ints([]), ints([]))


def times_before(sets: Sequence[Intervals], times_ns: Ints) -> Ints:
    """Returns a row of `time_before` for each set.

    It takes half the calls to numpy, which are a frame's largest cost.
    """
    ends_ns, before_ns = np.zeros((2, len(sets), len(times_ns)), np.int64)
    last = np.full(before_ns.shape, -1)
    for row, each in enumerate(sets):
        if len(each.starts):
            begun = each.starts.searchsorted(times_ns, "right")
            before_ns[row], ends_ns[row] = (
                each._running_ns[begun],
                each.ends[np.subtract(begun, 1, last[row])],
            )
    return ints(before_ns - np.maximum(ends_ns - times_ns, 0) * (last >= 0))


def locate(starts_ns: Ints, ends_ns: Ints, times_ns: Ints) -> Ints:
    """Returns the index of the span that holds each instant, or -1. Spans are sorted and may touch."""
    if not len(starts_ns):
        return np.full_like(times_ns, -1)
    index = starts_ns.searchsorted(times_ns, "right") - 1
    return np.where(times_ns < ends_ns[index], index, -1)
