"""Two runs as one to look at: their lanes in pairs, with each pair of steps beginning together."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.compare.sides import Side
from rl_insight_tui.base.intervals import Intervals, Ints, ints, locate
from rl_insight_tui.store.run import NONE, Lane, Run
from rl_insight_tui.store.warp import warped

LETTERS = ("A", "B")
_SPACE_SHARE = 25  # of the usual step, left blank between two


class Slot(NamedTuple):
    """The place of the n-th step of both sides. A side with fewer steps has None."""

    steps: tuple[int | None, ...]
    start_ns: int
    end_ns: int


class Aligned(NamedTuple):
    run: Run  # its events have not moved, so none may be read from it
    slots: list[Slot]
    origins: dict[str, tuple[int, Lane]]  # of each lane: its side, and its lane there
    shifts_ns: list[dict[int, int]]  # of each side, by step


def _bounds(side: Side) -> list[tuple[int, int, int]]:
    """Returns the bounds of a side's steps. A run with no steps counts as one."""
    return side.step_bounds.rows() if side.steps else [(NONE, side.run.start_ns, side.run.end_ns)]


def _moved(lane: Lane, label: str, shifts_ns: dict[int, int], phases: Ints) -> Lane:
    is_whole = NONE in shifts_ns
    spans = lane.spans if is_whole else lane.spans.where(np.isin(lane.spans.step, list(shifts_ns)))
    by_ns = ints([shifts_ns[NONE if is_whole else step] for step in spans.step.tolist()])
    kept = Intervals(spans.starts, spans.ends)  # left apart where they touch, so that each cuts what it holds

    def move(starts_ns: Ints, ends_ns: Ints) -> tuple[Ints, Ints]:
        own_ns = by_ns[locate(spans.starts, spans.ends, starts_ns)]
        return starts_ns + own_ns, ends_ns + own_ns

    moved = warped(lane, kept, move)
    own = replace(moved.spans, phase=phases[moved.spans.phase])
    return replace(moved, label=label, pool=f"{label[0]} {lane.pool}", spans=own)


def align(sides: Sequence[Side]) -> Aligned:
    pairs = list(zip_longest(*map(_bounds, sides)))
    lengths_ns = [max(each[2] - each[1] for each in pair if each) for pair in pairs]
    space_ns, start_ns = int(np.median(lengths_ns)) // _SPACE_SHARE, 0
    slots, shifts_ns = [], [dict[int, int]() for _ in sides]
    for pair, length_ns in zip(pairs, lengths_ns, strict=True):
        steps = tuple(each[0] if each and each[0] != NONE else None for each in pair)
        slots.append(Slot(steps, start_ns, start_ns + length_ns))
        for own, each in zip(shifts_ns, pair, strict=True):
            if each:
                own[each[0]] = start_ns - each[1]
        start_ns += length_ns + space_ns

    phases = tuple(dict.fromkeys(phase for side in sides for phase in side.run.phases))
    numbers = [ints([*map(phases.index, side.run.phases), NONE]) for side in sides]
    labels = dict.fromkeys(lane.label for side in sides for lane in side.lanes)
    origins = {
        f"{LETTERS[at]} {label}": (at, side.run.lane(label))
        for label in labels
        for at, side in enumerate(sides)
        if label in side.run.lane_numbers
    }
    lanes = (_moved(lane, label, shifts_ns[at], numbers[at]) for label, (at, lane) in origins.items())
    run = Run("diff", 0, tuple(lane for lane in lanes if len(lane.spans)), phases, (), ())
    return Aligned(run, slots, origins, shifts_ns)
