"""Many lanes on one row: their sum, or the one that is least like the others."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.store.run import Lane, Run

# An outlier differs from the median lane by half a cell or more, and by several times what is usual.
_FLOOR, _TIMES_TYPICAL = 0.5, 4


class Pick(NamedTuple):
    lane: int
    stands_out: bool


def some_lanes(run: Run, named: Iterable[str], count: int) -> list[Lane]:
    """The named ones, and the rest spread over the run's pools and hosts."""
    chosen = {run.lane_numbers[label] for label in named}
    rest = [number for number in range(len(run.drawn_lanes)) if number not in chosen]
    spare = min(count - len(chosen), len(rest))
    chosen.update(rest[index * (len(rest) - 1) // max(spare - 1, 1)] for index in range(spare))
    return [run.drawn_lanes[number] for number in sorted(chosen)]


def most_unusual(run: Run, bands: Sequence[Sequence[int]], edges_ns: Ints) -> list[Pick]:
    """For each band, the lane whose cells are furthest from the median cells of its pool."""
    numbers = [number for band in bands for number in band]
    shares = np.empty((len(numbers), 4, len(edges_ns) - 1), np.float32)
    for row, number in enumerate(numbers):
        shares[row] = np.diff(run.drawn_lanes[number].timeline.states_before(edges_ns))
    shares /= np.maximum(np.diff(edges_ns), 1)
    pools = np.array([run.drawn_lanes[number].pool for number in numbers])
    distance, limit = np.zeros(len(numbers)), np.zeros(len(numbers))
    for pool in set(pools.tolist()):
        own = shares[pools == pool]
        distance[pools == pool] = apart = np.square(own - np.median(own, axis=0)).sum(axis=(1, 2))
        limit[pools == pool] = max(_FLOOR, _TIMES_TYPICAL * float(np.median(apart)))
    picks, first = [], 0
    for band in bands:
        row = first + int((distance / limit)[first : first + len(band)].argmax())
        picks.append(Pick(numbers[row], bool(distance[row] > limit[row])))
        first += len(band)
    return picks
