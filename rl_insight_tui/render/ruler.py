"""The two rows above the lanes: step marks and times."""

from collections.abc import Sequence
from typing import NamedTuple

from rl_insight_tui.base.text import duration, instant
from rl_insight_tui.render.viewport import Viewport


class StepMark(NamedTuple):
    step: int
    start_ns: int
    end_ns: int
    inferred: bool

    @property
    def number(self) -> str:
        return f"~{self.step}" if self.inferred else str(self.step)


def ticks(view: Viewport) -> list[tuple[int, str]]:
    """Columns and labels at round times, as close as their labels allow."""
    for exponent in range(19):
        for digit in (1, 2, 5):
            every_ns = digit * 10**exponent
            if every_ns >= view.cell_ns * (len(instant(view.end_ns, every_ns)) + 4):
                first_ns = -(-view.start_ns // every_ns) * every_ns
                return [
                    (view.column_of(time_ns), instant(time_ns, every_ns, view.end_ns))
                    for time_ns in range(first_ns, view.end_ns, every_ns)
                ]
    return []


def time_row(view: Viewport) -> str:
    row = [" "] * view.columns
    for column, label in ticks(view):
        text = f"│{label}" if column + len(label) < view.columns else "│"
        row[column : column + len(text)] = text
    return "".join(row)


def step_row(steps: Sequence[StepMark], view: Viewport) -> str:
    """`steps` are in order of start. Where two overlap, the later one takes over."""
    row = [" "] * view.columns
    shown = [step for step in steps if step.end_ns > view.start_ns and step.start_ns < view.end_ns]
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
