"""Grouping for lists and arrays, where a frame would be too slow or cannot hold the items."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import pairwise
from typing import TypeVar

import numpy as np

from rl_insight_tui.base.intervals import Ints, ints

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """Groups items by a key. Keys and items keep their order."""
    found: dict[_Key, list[_Item]] = {}
    for item in items:
        found.setdefault(key(item), []).append(item)
    return found


def runs_of(numbers: Ints) -> Iterator[tuple[int, slice]]:
    """Yields each value of a sorted array, and where it is."""
    stops = [*(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), len(numbers)]
    if not len(numbers):
        return
    for first, stop in pairwise([0, *stops]):
        yield int(numbers[first]), slice(first, stop)


def counting_from(firsts: Ints, counts: Ints) -> Ints:
    """Returns the ranges that begin at `firsts` and have these lengths, end to end."""
    return ints(np.arange(counts.sum()) + np.repeat(firsts - (counts.cumsum() - counts), counts))
