"""Where the step, phase and gap keys lead. None means that there is nothing further that way."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rl_insight_tui.analysis.ranks.side_by_side import state_bounds
from rl_insight_tui.analysis.summary import step_bounds
from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.render.timeline.ruler import StepMark
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.store.run import NONE, Lane, Run

SELECTION_MARGIN = 0.15
_EVENT_MARGIN = 1.5


def step_marks(run: Run) -> list[StepMark]:
    return [StepMark(*row) for row in step_bounds(run.step_spans).sort("start_ns", "step").iter_rows()]


def show(view: Viewport, start_ns: int, end_ns: int) -> Viewport:
    """Fits a stretch with some of its surroundings, and puts the cursor in it."""
    return replace(view.fit(start_ns, end_ns, SELECTION_MARGIN), cursor_ns=(start_ns + end_ns) // 2)


def show_event(view: Viewport, start_ns: int, end_ns: int) -> Viewport:
    """Puts the cursor at an event's start. The zoom changes only if the event could not be read at it."""
    if end_ns == start_ns or view.span_ns // 16 <= end_ns - start_ns <= view.span_ns // 2:
        shown = view.start_ns <= start_ns and end_ns <= view.end_ns
        view = view if shown else replace(view, start_ns=start_ns - view.span_ns // 4)
    else:
        view = view.fit(start_ns, end_ns, _EVENT_MARGIN)
    return replace(view, cursor_ns=start_ns)


def to_event(view: Viewport, starts_ns: Ints, selected: int | None, direction: int) -> Viewport | None:
    """Moves to the event beside the selected one, or else beside the cursor."""
    beside = int(starts_ns.searchsorted(view.cursor_ns)) - (direction < 0)
    index = beside if selected is None else selected + direction
    return view.move_cursor(int(starts_ns[index])) if 0 <= index < len(starts_ns) else None


def to_step(view: Viewport, steps: Sequence[StepMark], direction: int) -> Viewport | None:
    """Moves to the next or previous step.

    From a wider view, the first press fits the step that the cursor is in.
    """
    index = sum(step.start_ns <= view.cursor_ns for step in steps) - 1
    if index < 0 or view.cursor_ns >= steps[index].end_ns:
        index += direction > 0
    elif view.cell_ns <= view.fit(steps[index].start_ns, steps[index].end_ns).cell_ns:
        index += direction
    if not 0 <= index < len(steps):
        return None
    return replace(view.fit(steps[index].start_ns, steps[index].end_ns), cursor_ns=steps[index].start_ns)


def to_phase(view: Viewport, lane: Lane, direction: int) -> Viewport | None:
    in_phase = lane.spans.phase != NONE
    return _to_neighbour(view, lane.spans.starts[in_phase], lane.spans.ends[in_phase], direction)


def to_gap(view: Viewport, lane: Lane, direction: int) -> Viewport | None:
    """Stops at gaps of a cell or more, the ones that can be seen. If the lane has none, at its longest."""
    idle = lane.timeline.idle
    if not lane.has_states or not len(idle):
        return None
    duration_ns = idle.lengths_ns
    wide = np.flatnonzero(duration_ns >= min(view.cell_ns, duration_ns.max() // 2))
    return _to_neighbour(view, idle.starts[wide], idle.ends[wide], direction)


def _to_neighbour(view: Viewport, starts_ns: Ints, ends_ns: Ints, direction: int) -> Viewport | None:
    if direction > 0:
        index = int(starts_ns.searchsorted(view.cursor_ns, "right"))
    else:
        index = int(ends_ns.searchsorted(view.cursor_ns, "right")) - 1
    if not 0 <= index < len(starts_ns):
        return None
    # Half a cell in, so that the cursor's cell is one that the target fills.
    start_ns, end_ns = int(starts_ns[index]), int(ends_ns[index])
    return view.move_cursor(min(start_ns + view.cell_ns // 2, (start_ns + end_ns) // 2))


def phase_near(lane: Lane, time_ns: int) -> int | None:
    """Returns the span of the phase at an instant.

    Outside any, the one just left in this step, else the next.
    """
    spans = lane.spans
    in_phase = np.flatnonzero(spans.phase != NONE)
    if not len(in_phase):
        return None
    last, here = int(spans.starts[in_phase].searchsorted(time_ns, "right")) - 1, spans.index_at(time_ns)
    is_just_left = last >= 0 and here is not None and spans.step[here] == spans.step[in_phase[last]]
    return int(in_phase[last if is_just_left else min(last + 1, len(in_phase) - 1)])


def gap_at(lane: Lane, time_ns: int) -> tuple[int, int] | None:
    held = state_bounds(lane, time_ns)
    return held[1:] if held and held[0] == "idle" else None


def selection(view: Viewport, lane: Lane) -> tuple[int, int] | None:
    """Returns the gap under the cursor if it is wide enough to be meant, else the phase."""
    gap = gap_at(lane, view.cursor_ns)
    if gap and gap[1] - gap[0] >= view.cell_ns:
        return gap
    index = lane.spans.index_at(view.cursor_ns)
    return None if index is None else (int(lane.spans.starts[index]), int(lane.spans.ends[index]))
