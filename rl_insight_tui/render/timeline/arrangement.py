"""Which lanes are shown, in which order and groups, and which of them stands for many on one row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rl_insight_tui.base.bookmark import Grouping, Order
from rl_insight_tui.base.grouping import grouped as grouped_by
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.loader.options import Numbers
from rl_insight_tui.store.run import Lane, Run


@dataclass(frozen=True)
class Arrangement:
    """How the lanes are laid out. Lanes go by label, which outlasts a run that is still loading."""

    grouping: Grouping = "none"
    order: Order = "rank"
    filter: str = ""
    dense: bool = False
    opened: tuple[str, ...] = ()  # oldest first
    pinned: tuple[str, ...] = ()
    collapsed: tuple[str, ...] = ()


class Group(NamedTuple):
    name: str
    lanes: tuple[int, ...]
    phase: int | None = None  # a role shows its own phase alone


def toggled(items: tuple[str, ...], item: str) -> tuple[str, ...]:
    return tuple(each for each in items if each != item) if item in items else (*items, item)


def filtered(run: Run, text: str) -> list[int]:
    """Returns the lanes that match ranks such as `0,4-7`, or else a part of a label, host or pool."""
    try:
        ranks = Numbers.parse(text)
    except ValueError:
        part = text.casefold()
        return [
            number
            for number, lane in enumerate(run.drawn_lanes)
            if any(part in name.casefold() for name in (lane.label, lane.host or "", lane.pool))
        ]
    return [number for number, lane in enumerate(run.drawn_lanes) if lane.rank in ranks]


def ordered(run: Run, lanes: Sequence[int], order: Order, bounds_ns: tuple[int, int]) -> list[int]:
    """Sorts lanes by their first work inside the bounds, or by falling idle share there."""
    start_ns, end_ns = ints(bounds_ns[:1]), ints(bounds_ns[1:])

    def first_work_ns(lane: Lane) -> float:
        if not lane.has_states:
            return int(lane.spans.starts[lane.spans.ends > start_ns].min(initial=bounds_ns[1]))
        return int(lane.timeline.work_bounds(start_ns, end_ns)[0][0])

    def busy_share(lane: Lane) -> float:
        states_ns = lane.timeline.states_between(*bounds_ns)
        return 1 - states_ns[3] / sum(states_ns) if lane.has_states and any(states_ns) else np.inf

    if order == "rank":
        return list(lanes)
    key = first_work_ns if order == "start" else busy_share
    return sorted(lanes, key=lambda number: key(run.drawn_lanes[number]))


def grouped(run: Run, lanes: Sequence[int], grouping: Grouping) -> list[Group]:
    if grouping == "role":
        present = {number: set(run.drawn_lanes[number].spans.phase.tolist()) for number in lanes}
        roles = [
            Group(name, tuple(number for number in lanes if phase in present[number]), phase)
            for phase, name in enumerate(run.phases)
        ]
        rest = Group("no role", tuple(number for number in lanes if max(present[number], default=-1) < 0))
        return [group for group in (*roles, rest) if group.lanes]
    names = {at: run.drawn_lanes[at].pool if grouping == "pool" else run.drawn_lanes[at].host for at in lanes}
    return [Group(name or "unknown host", tuple(own)) for name, own in grouped_by(lanes, names.get).items()]


# An outlier differs from the median lane by half a cell or more, and by several times what is usual.
_FLOOR, _TIMES_TYPICAL = 0.5, 4


class Pick(NamedTuple):
    lane: int
    stands_out: bool


def some_lanes(run: Run, named: Iterable[str], count: int) -> list[Lane]:
    """Picks the named lanes, and others spread over the run's pools and hosts."""
    chosen = {run.lane_numbers[label] for label in named}
    rest = [number for number in range(len(run.drawn_lanes)) if number not in chosen]
    spare = min(count - len(chosen), len(rest))
    chosen.update(rest[index * (len(rest) - 1) // max(spare - 1, 1)] for index in range(spare))
    return [run.drawn_lanes[number] for number in sorted(chosen)]


def most_unusual(run: Run, bands: Sequence[Sequence[int]], edges_ns: Ints) -> list[Pick]:
    """Picks from each band the lane whose cells are furthest from the median cells of its pool."""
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
