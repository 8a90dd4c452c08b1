"""Which lanes are shown, in which order and in which groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rl_insight_tui.base.bookmark import Grouping, Order
from rl_insight_tui.base.grouping import grouped as grouped_by
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.loader.options import Numbers
from rl_insight_tui.store.run import Lane, Run


@dataclass(frozen=True)
class Arrangement:
    """Lanes go by label, which outlasts a run that is still loading."""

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
    """Ranks such as `0,4-7`, or else a part of a lane's label, host or pool."""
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
    """By the first work inside the bounds, or by falling idle share there."""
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
