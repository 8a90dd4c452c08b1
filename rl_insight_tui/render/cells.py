"""What each cell of a lane holds, as exact numbers, and the glyph that stands for them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.base.intervals import Ints, concat, ints, locate
from rl_insight_tui.render.palette import SLOT_COUNT
from rl_insight_tui.store.run import Lane, Spans

NOT_CAPTURED = -1  # in `Cells.slot`


@dataclass(frozen=True)
class Glyphs:
    heights: str = "▁▂▃▄▅▆▇█"
    comm: str = "▒"
    sparse_comm: str = "░"
    copy: str = "≡"
    idle: str = "·"
    no_states: str = "━"


UNICODE = Glyphs()
_EIGHTHS = 8


@dataclass(frozen=True, eq=False)
class Cells:
    states_ns: Ints  # rows of compute, comm, copy and idle time
    slot: Ints  # the colour of the phase that fills most of the cell


def lane_cells(lane: Lane, edges_ns: Ints, slot_of_phase: Ints, phase: int | None = None) -> Cells:
    """`slot_of_phase` ends with the slot for no phase. Given a phase, the rest counts as not captured."""
    return summed_cells([lane], edges_ns, slot_of_phase, phase)


def summed_cells(
    lanes: Iterable[Lane], edges_ns: Ints, slot_of_phase: Ints, phase: int | None = None
) -> Cells:
    columns = len(edges_ns) - 1
    states_ns, slots_ns = np.zeros((4, columns), np.int64), np.zeros((columns, SLOT_COUNT))
    for lane in lanes:
        spans = lane.spans if phase is None else lane.spans.where(lane.spans.phase == phase)
        before_ns = lane.timeline.states_before(edges_ns) if phase is None else _inside(lane, spans, edges_ns)
        if lane.has_states:
            states_ns += before_ns[:, 1:] - before_ns[:, :-1]
        slots_ns += _slot_times(spans, edges_ns, slot_of_phase)
    return Cells(states_ns, np.where(slots_ns.any(axis=1), slots_ns.argmax(axis=1), NOT_CAPTURED))


def _inside(lane: Lane, spans: Spans, times_ns: Ints) -> Ints:
    """Like `Timeline.states_before`, but counting only the time in `spans`."""
    if not len(spans):
        return np.zeros((4, len(times_ns)), np.int64)
    running_ns = lane.timeline.states_within(spans.starts, spans.ends).cumsum(axis=1)
    span = spans.starts[1:].searchsorted(times_ns, "right")
    ends_ns = spans.ends[span]
    to_come_ns = lane.timeline.states_within(times_ns.clip(spans.starts[span], ends_ns), ends_ns)
    return ints(running_ns[:, span] - to_come_ns)


def visible(spans: Spans, start_ns: int, end_ns: int) -> slice:
    return slice(int(spans.ends.searchsorted(start_ns, "right")), int(spans.starts.searchsorted(end_ns)))


def _slot_times(spans: Spans, edges_ns: Ints, slot_of_phase: Ints) -> Ints:
    shown = visible(spans, edges_ns[0], edges_ns[-1])
    starts_ns, ends_ns, columns = spans.starts[shown], spans.ends[shown], len(edges_ns) - 1
    cuts_ns = np.sort(concat([edges_ns, starts_ns, ends_ns]).clip(edges_ns[0], edges_ns[-1]))
    span = locate(starts_ns, ends_ns, cuts_ns[:-1])
    piece = np.flatnonzero((span >= 0) & (cuts_ns[1:] > cuts_ns[:-1]))
    column = edges_ns.searchsorted(cuts_ns[piece], "right") - 1
    key = column * SLOT_COUNT + slot_of_phase[spans.phase[shown][span[piece]]]
    return ints(np.bincount(key, cuts_ns[piece + 1] - cuts_ns[piece], columns * SLOT_COUNT)).reshape(
        columns, -1
    )


def busy_levels(states_ns: Ints, levels: int) -> Ints:
    """The busy share of each cell's captured time. Any work at all is at least level 1."""

    busy_ns, captured_ns = states_ns[:3].sum(axis=0), states_ns.sum(axis=0)
    rounded = np.rint(busy_ns / np.maximum(captured_ns, 1) * levels).astype(np.int64)
    return np.where(busy_ns > 0, np.maximum(rounded, 1), 0)


def glyph_rows(states_ns: Ints, rows: int, glyphs: Glyphs = UNICODE) -> list[str]:
    """A lane's bars, top row first. The top eighth stays empty, to part it from the lane above."""
    compute_ns, comm_ns, copy_ns, idle_ns = states_ns
    level = busy_levels(states_ns, rows * _EIGHTHS - 1)
    is_comm = (comm_ns > compute_ns) & (comm_ns >= copy_ns)
    is_copy = (copy_ns > compute_ns) & (copy_ns > comm_ns)
    alphabet = " " + glyphs.heights + glyphs.comm + glyphs.sparse_comm + glyphs.copy + glyphs.idle
    comm, sparse_comm, copy, idle = range(_EIGHTHS + 1, _EIGHTHS + 5)
    codes = ints([ord(glyph) for glyph in alphabet]).astype("<u4")
    lines = []
    for row in reversed(range(rows)):
        height = (level - row * _EIGHTHS).clip(0, _EIGHTHS)
        # A texture fills its cell, so a cell that is mostly idle shows its height instead.
        textured: NDArray[np.bool_] = height > 2
        index = np.where(is_comm & textured, np.where(height > 5, comm, sparse_comm), height)
        index = np.where(is_copy & (height > 3), copy, index)
        if row == 0:
            index = np.where((level == 0) & (idle_ns > 0), idle, index)
        lines.append(codes[index].tobytes().decode("utf-32-le"))
    return lines
