"""Lanes as a sentence names them."""

from collections.abc import Sequence

from rl_insight_tui.base.text import number_ranges, plural
from rl_insight_tui.store.run import Lane

_LANES_NAMED = 3


def name_lanes(lanes: Sequence[Lane]) -> str:
    """Names lanes as `r2, r3`, or `ranks 0-15` when there are many."""
    if len(lanes) <= _LANES_NAMED:
        return ", ".join(lane.label for lane in lanes)
    ranks = number_ranges(lane.rank for lane in lanes if lane.rank is not None)
    if any(lane.rank is None for lane in lanes) or ranks.count(",") > _LANES_NAMED:
        return f"{lanes[0].label} and {len(lanes) - 1:,} more"
    return f"{lanes[0].label.rpartition('-')[0]} ranks {ranks}".lstrip()


def count_lanes(count: int, like: Lane) -> str:
    return plural(count, "lane" if like.rank is None else "rank")
