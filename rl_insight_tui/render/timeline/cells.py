"""What each cell of a lane holds, as exact numbers, and the glyph that stands for them."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.render.palette import SLOT_COUNT
from rl_insight_tui.store.run import Lane, Spans
from rl_insight_tui.store.timeline import states_before

NOT_CAPTURED = -1  # in `Cells.slot`
Part = tuple[Lane, int | None]  # a lane, and perhaps a phase outside which it counts as not captured


HEIGHTS = "▁▂▃▄▅▆▇█"
COMM, SPARSE_COMM, COPY, IDLE, NO_STATES = "▒", "░", "≡", "·", "━"
_EIGHTHS = 8


class Cells(msgspec.Struct, frozen=True, eq=False):
    states_ns: Ints  # rows of compute, comm, copy and idle time
    slot: Ints  # the colour of the phase that fills most of the cell


def joined_cells(parts: Sequence[Part], edges_ns: Ints, slot_of_phase: Ints) -> Cells:
    """Returns the cells of one lane after another, since numpy's cost is per call at this size.

    `slot_of_phase` ends with the slot for no phase.
    """
    states_ns, slots_ns = _times(parts, edges_ns, slot_of_phase)
    return _cells(states_ns.transpose(1, 0, 2).reshape(4, -1), slots_ns.reshape(-1, SLOT_COUNT))


def summed_cells(parts: Sequence[Part], edges_ns: Ints, slot_of_phase: Ints) -> Cells:
    states_ns, slots_ns = _times(parts, edges_ns, slot_of_phase)
    return _cells(states_ns.sum(axis=0), slots_ns.sum(axis=0))


def _cells(states_ns: Ints, slots_ns: NDArray[np.float64]) -> Cells:
    slot = slots_ns.argmax(axis=1)
    return Cells(states_ns, np.where(slots_ns[np.arange(len(slot)), slot] > 0, slot, NOT_CAPTURED))


def _times(parts: Sequence[Part], edges_ns: Ints, slot_of_phase: Ints) -> tuple[Ints, NDArray[np.float64]]:
    """Returns the time by lane, state and column, and by lane, column and colour."""
    before_ns, shown = states_before([lane.timeline for lane, _ in parts], edges_ns), []
    first_ns, last_ns = int(edges_ns[0]), int(edges_ns[-1])
    for number, (lane, phase) in enumerate(parts):
        spans = lane.spans if phase is None else lane.spans.where(lane.spans.phase == phase)
        rows = visible(spans, first_ns, last_ns)
        shown.append((spans.starts[rows], spans.ends[rows], spans.phase[rows]))
        if not lane.has_states or rows.stop <= rows.start:
            before_ns[number] = 0
        elif phase is not None:
            before_ns[number] = _inside(lane, spans, edges_ns)
    starts_ns, ends_ns, phases = map(concat, zip(*shown, strict=True))
    owner, columns = np.repeat(np.arange(len(parts)), [len(each[0]) for each in shown]), len(edges_ns) - 1
    # One piece for each column that a span touches.
    first = edges_ns[1:].searchsorted(starts_ns, "right")
    counts = edges_ns[:-1].searchsorted(ends_ns) - first
    span = np.repeat(np.arange(len(counts)), counts)
    column = np.arange(len(span)) + (first - counts.cumsum() + counts)[span]
    piece_ns = np.minimum(ends_ns[span], edges_ns[column + 1]) - np.maximum(starts_ns[span], edges_ns[column])
    key = (owner * columns * SLOT_COUNT + slot_of_phase[phases])[span] + column * SLOT_COUNT
    slots_ns = np.bincount(key, piece_ns, len(parts) * columns * SLOT_COUNT).astype(np.float64, copy=False)
    return np.diff(before_ns), slots_ns.reshape(len(parts), columns, SLOT_COUNT)


def _inside(lane: Lane, spans: Spans, times_ns: Ints) -> Ints:
    """Returns what `Timeline.states_before` does, but counts only the time in `spans`."""
    running_ns = lane.timeline.states_within(spans.starts, spans.ends).cumsum(axis=1)
    span = spans.starts[1:].searchsorted(times_ns, "right")
    ends_ns = spans.ends[span]
    to_come_ns = lane.timeline.states_within(times_ns.clip(spans.starts[span], ends_ns), ends_ns)
    return ints(running_ns[:, span] - to_come_ns)


def visible(spans: Spans, start_ns: int, end_ns: int) -> slice:
    """Returns the spans on screen.

    Numpy's search would hand the interpreter's lock to a background job, for each lane.
    """
    return slice(bisect_right(spans.ends.data, start_ns), bisect_left(spans.starts.data, end_ns))


def busy_levels(states_ns: Ints, levels: int) -> Ints:
    """Returns the busy share of each cell's captured time. Any work at all is at least level 1."""

    busy_ns, captured_ns = states_ns[:3].sum(axis=0), states_ns.sum(axis=0)
    rounded = np.rint(busy_ns / np.maximum(captured_ns, 1) * levels).astype(np.int64)
    return np.where(busy_ns > 0, np.maximum(rounded, 1), 0)


def glyph_rows(states_ns: Ints, rows: int) -> list[str]:
    """Draws a lane's bars, top row first. The top eighth stays empty, to part it from the lane above."""
    compute_ns, comm_ns, copy_ns, idle_ns = states_ns
    level = busy_levels(states_ns, rows * _EIGHTHS - 1)
    is_comm = (comm_ns > compute_ns) & (comm_ns >= copy_ns)
    is_copy = (copy_ns > compute_ns) & (copy_ns > comm_ns)
    alphabet = " " + HEIGHTS + COMM + SPARSE_COMM + COPY + IDLE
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
