"""The two rows above the lanes: step marks and times."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from operator import attrgetter
from typing import NamedTuple

from rich.segment import Segment

from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.text import CLOCK_FROM_NS, duration, instant
from rl_insight_tui.render import palette
from rl_insight_tui.render.timeline.viewport import Viewport

BREAK = "≈"
_ROUND_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_START = attrgetter("start_ns")


class StepMark(NamedTuple):
    step: int
    start_ns: int
    end_ns: int
    inferred: bool
    beside: int | None = None  # in a comparison, the other side's step

    @property
    def number(self) -> str:
        return f"{'~' * self.inferred}{self.step}{'' if self.beside is None else f'/{self.beside}'}"


def round_numbers() -> Iterator[int]:
    return (digit * 10**exponent for exponent in range(19) for digit in (1, 2, 5))


def _round_times_ns(largest_ns: int) -> Iterator[int]:
    if largest_ns < CLOCK_FROM_NS:
        return round_numbers()
    seconds = chain(_ROUND_SECONDS, (86_400 * days for days in round_numbers()))
    return chain(takewhile(lambda ns: ns < 10**9, round_numbers()), (each * 10**9 for each in seconds))


def ticks(view: Viewport) -> list[tuple[int, str]]:
    """Returns columns and labels at round times, as close as their labels allow. A fold has none."""
    end_ns = view.end_ns
    every_ns = next(
        (
            every_ns
            for every_ns in _round_times_ns(end_ns)
            if every_ns >= view.cell_ns and every_ns >= view.cell_ns * (len(instant(end_ns, every_ns)) + 4)
        ),
        10**19,
    )
    bounds_ns = [view.start_ns, *(bound for fold in _folds(view) for bound in fold), end_ns]
    return [
        (view.column_of(time_ns), instant(time_ns, every_ns, end_ns))
        for first_ns, last_ns in zip(bounds_ns[::2], bounds_ns[1::2], strict=True)
        # A short piece after a fold may hold no round time, and is then labelled at its start.
        for time_ns in range(-(-first_ns // every_ns) * every_ns, last_ns, every_ns)
        or range(first_ns, last_ns)[:1]
    ]


def _folds(view: Viewport) -> list[tuple[int, int]]:
    end_ns = view.end_ns
    return [fold for fold in view.axis.folds if fold[1] > view.start_ns and fold[0] < end_ns]


def time_row(view: Viewport) -> str:
    row = [" "] * view.columns
    for start_ns, end_ns in _folds(view):
        first, last = view.nearest_edges(ints([start_ns, end_ns])).tolist()
        first = min(first, view.columns - 1)
        cells, label = max(1, last - first), f" {duration(end_ns - start_ns)} "
        row[first : first + cells] = (label if len(label) + 2 <= cells else "").center(cells, BREAK)
    for column, label in ticks(view):
        for text in (f"│{label}", "│"):
            if row[column : column + len(text)] == [" "] * len(text):
                row[column : column + len(text)] = text
                break
    return "".join(row)


def step_row(steps: Sequence[StepMark], view: Viewport) -> str:
    """Draws the step marks. `steps` are in order of start. Where two overlap, the later one takes over."""
    end_ns, row = view.end_ns, [" "] * view.columns
    low, high = (bisect_left(steps, time_ns, key=_START) for time_ns in (view.start_ns + 1, end_ns))
    low -= low > 0 and steps[low - 1].end_ns > view.start_ns
    is_crowded = high > low and (high - low) * (len(steps[high - 1].number) + 2) > view.columns
    if is_crowded:  # only the last to begin in a column can be wide
        row = ["─"] * view.columns
        lasts = {bisect_left(steps, edge_ns, key=_START) - 1 for edge_ns in view.edges_ns[1:].tolist()}
    for index in sorted(lasts - {low - 1}) if is_crowded else range(low, high):
        step = steps[index]
        first, last = view.column_of(step.start_ns), view.column_of(step.end_ns - 1)
        if index + 1 < high:
            last = min(last, view.column_of(steps[index + 1].start_ns) - 1)
        left, right = "├" if first >= 0 else "─", "┤" if last < view.columns else "─"
        first, last = max(first, 0), min(last, view.columns - 1)
        inner = last - first - 1
        if last < first or (is_crowded and inner < len(step.number)):
            continue
        took = duration(step.end_ns - step.start_ns)
        options = (f" step {step.number} · {took} ", f" step {step.number} ", step.number, "")
        label = next((text for text in options if len(text) <= inner), "")
        row[first : last + 1] = f"{left}{label:─<{inner}}{right}" if inner >= 0 else left
    return _with_round_steps("".join(row), steps, low, high, view) if is_crowded else "".join(row)


def _with_round_steps(row: str, steps: Sequence[StepMark], low: int, high: int, view: Viewport) -> str:
    """Adds marks to a row of steps.

    Among steps too narrow for their numbers, round ones mark where they begin, but never on a wide one.
    """
    room = (high - low) * (len(steps[high - 1].number) + 8) / max(1, row.count("─"))
    every = next(size for size in round_numbers() if size >= room)
    first = next((at for at in range(low, high) if steps[at].step % every == 0), low)
    for step in steps[first:high:every]:
        column, label = view.column_of(step.start_ns), f"├ step {step.number} "
        if column >= 0 and row[column : column + len(label)] == "─" * len(label):
            row = row[:column] + label + row[column + len(label) :]
    return row


def with_window(line: list[Segment], whole: Viewport, view: Viewport) -> list[Segment]:
    """Returns the minimap's line, with brackets around the part that `view` shows."""
    if view.cell_ns >= whole.cell_ns or whole.columns < 3:
        return line
    first = min(max(0, whole.column_of(view.start_ns)), whole.columns - 2)
    last = min(max(first + 1, whole.column_of(view.end_ns - 1)), whole.columns - 1)
    before, _, inside, _, after = [
        *Segment.divide(line, [first, first + 1, last, last + 1, whole.columns + 1]),
        [],
    ][:5]
    shown = Segment.apply_style(inside, post_style=palette.CURSOR_COLUMN)
    return [*before, Segment("[", palette.CURSOR), *shown, Segment("]", palette.CURSOR), *after]
