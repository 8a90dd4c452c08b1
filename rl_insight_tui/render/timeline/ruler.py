"""The two rows above the lanes: step marks and times."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.segment import Segment

from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.text import duration, instant
from rl_insight_tui.render import palette
from rl_insight_tui.render.timeline.viewport import Viewport

BREAK = "≈"


class StepMark(NamedTuple):
    step: int
    start_ns: int
    end_ns: int
    inferred: bool

    @property
    def number(self) -> str:
        return f"~{self.step}" if self.inferred else str(self.step)


def round_numbers() -> Iterator[int]:
    return (digit * 10**exponent for exponent in range(19) for digit in (1, 2, 5))


def ticks(view: Viewport) -> list[tuple[int, str]]:
    """Columns and labels at round times, as close as their labels allow. A fold has none."""
    end_ns = view.end_ns
    every_ns = next(
        (
            every_ns
            for every_ns in round_numbers()
            if every_ns >= view.cell_ns * (len(instant(end_ns, every_ns)) + 4)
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
    """`steps` are in order of start. Where two overlap, the later one takes over."""
    row = [" "] * view.columns
    end_ns = view.end_ns
    shown = [step for step in steps if step.end_ns > view.start_ns and step.start_ns < end_ns]
    if shown and len(shown) * (len(shown[-1].number) + 2) > view.columns:
        return _crowded_step_row(shown, view)
    for index, step in enumerate(shown):
        first, last = view.column_of(step.start_ns), view.column_of(step.end_ns - 1)
        if index + 1 < len(shown):
            last = min(last, view.column_of(shown[index + 1].start_ns) - 1)
        left, right = "├" if first >= 0 else "─", "┤" if last < view.columns else "─"
        first, last = max(first, 0), min(last, view.columns - 1)
        inner = last - first - 1
        took = duration(step.end_ns - step.start_ns)
        options = (f" step {step.number} · {took} ", f" step {step.number} ", step.number, "")
        if last >= first:
            label = next((text for text in options if len(text) <= inner), "")
            row[first : last + 1] = f"{left}{label:─<{inner}}{right}" if inner >= 0 else left
    return "".join(row)


def _crowded_step_row(steps: Sequence[StepMark], view: Viewport) -> str:
    """With no room for every number, round ones mark where their steps begin."""
    room = len(steps) * (len(steps[-1].number) + 8) / view.columns
    every = next(size for size in round_numbers() if size >= room)
    row = ""
    for step in [step for step in steps if step.step % every == 0] or steps:
        column, label = view.column_of(step.start_ns), f"├ step {step.number} "
        if len(row) <= column <= view.columns - len(label):
            row = row.ljust(column, "─") + label
    return row.ljust(view.columns, "─")


def with_window(line: list[Segment], whole: Viewport, view: Viewport) -> list[Segment]:
    """The minimap's line, with brackets around the part that `view` shows."""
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
