"""The geometry of a page's charts. Shapes stretch with the page, and their labels are text beside them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.report.charts import unit_text, value_text
from rl_insight_tui.report.document import LineChart, StepChart, far_values
from rl_insight_tui.report.names import short_name
from rl_insight_tui.report.styled import Ink

HEIGHT = 1000  # of a figure's own units; its width is its number of columns
_MOST_COLUMNS, _TICKS, _CUT_STEPS_NAMED = 400, 4, 3
_LEAST_NAMED_SHARE, _LEAST_RANGE = 0.002, 0.1
_HOUR_NS = 3600e9


class Shape(NamedTuple):
    name: str
    ink: Ink
    path: str
    figure: str = ""  # beside its name in the key


class Figure(NamedTuple):
    """A chart. Each tick has its share of the width or the height, and its label."""

    title: str
    shapes: list[Shape]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    cut: list[tuple[float, str]]  # the marks of values that lie off the scale
    readings: list[tuple[int, int, str]]  # for each column: its first and last step, and its values in words
    note: str = ""


class _Columns:
    """The steps of each column. One that has several shows the mean of their usual values."""

    def __init__(self, steps: Ints, noun: str) -> None:
        self._steps, self._noun = steps, noun
        self.count = min(len(steps), _MOST_COLUMNS)
        self.starts = ints(np.arange(self.count) * len(steps) // self.count)
        self.stops = np.append(self.starts[1:], len(steps))

    def means(self, values: Floats, is_usual: np.ndarray) -> Floats:
        """Returns NaN for a column with no value, and the mean of all where none is usual."""

        def mean(is_used: np.ndarray) -> Floats:
            sums = np.add.reduceat(np.where(is_used, values, 0), self.starts, axis=-1)
            counts = np.add.reduceat(is_used.astype(int), self.starts, axis=-1)
            return np.asarray(sums / np.where(counts, counts, np.nan))

        usual = mean(is_usual & ~np.isnan(values))
        return np.where(np.isnan(usual), mean(~np.isnan(values)), usual)

    def reading(self, column: int, text: str) -> tuple[int, int, str]:
        first, last = int(self._steps[self.starts[column]]), int(self._steps[self.stops[column] - 1])
        name = f"{self._noun} {first}" if first == last else f"mean of {self._noun}s {first}-{last}"
        return first, last, f"{name}: {text}"

    def place(self, position: int) -> float:
        return (int(self.starts.searchsorted(position, "right")) - 0.5) / self.count

    def marks(self, is_cut: np.ndarray, mark: str) -> list[tuple[float, str]]:
        return [(place, mark) for place in dict.fromkeys(map(self.place, np.flatnonzero(is_cut).tolist()))]

    def ticks(self) -> list[tuple[float, str]]:
        low, high = int(self._steps[0]), int(self._steps[-1])
        every = max(1, round(_round_above((high - low) / (2 * _TICKS))))
        positions = self._steps.searchsorted(np.arange(-(-low // every) * every, high + 1, every)).tolist()
        ticks: list[tuple[float, str]] = []
        for position in [0, *positions]:
            if not ticks or self.place(position) - ticks[-1][0] > 0.07:
                ticks.append((self.place(position), str(self._steps[position])))
        return ticks


def _round_above(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(max(least, 1e-300)))
    return next(power * digit for digit in (1, 2, 5, 10, 20) if power * digit >= least)


def _value_ticks(
    low: float, high: float, unit: float, text: Callable[[float], str]
) -> list[tuple[float, str]]:
    every = unit * _round_above((high - low) / unit / (_TICKS + 1))
    values = (every * number for number in range(math.ceil(low / every), math.floor(high / every) + 1))
    return [((value - low) / (high - low), text(value)) for value in values]


def step_figure(chart: StepChart) -> Figure:
    """Stacks the phases in one order and on one scale. A bar that is too high is cut off, never shrunk."""
    columns, top_ns = _Columns(chart.steps, chart.noun), chart.top_ns or chart.longest_usual_ns or 1
    is_cut = chart.whole_ns > top_ns
    times_ns = columns.means(chart.times_ns, ~is_cut)
    edges = np.rint(HEIGHT * (1 - np.vstack([0 * times_ns[0], times_ns.cumsum(axis=0)]) / top_ns).clip(0))
    names = [short_name(phase or chart.rest) for phase in chart.phases]
    wide, shapes = 0.85 if columns.count <= _MOST_COLUMNS // 4 else 1, []
    for at, phase in enumerate(chart.phases):
        boxes = enumerate(zip(ints(edges[at]).tolist(), ints(edges[at + 1]).tolist(), strict=True))
        path = "".join(
            f"M{x + (1 - wide) / 2:g} {low}V{high}h{wide}V{low}z" for x, (low, high) in boxes if high < low
        )
        if path:
            shapes.append(
                Shape(names[at], chart.colours.ink(phase), path, duration(chart.times_ns[at].mean()))
            )

    def reading(column: int) -> tuple[int, int, str]:
        own_ns = times_ns[:, column]
        parts = [
            f"{names[at]} {duration(own_ns[at])} ({percent(own_ns[at], own_ns.sum())})"
            for at in (-own_ns).argsort(kind="stable")[:8].tolist()
            if own_ns[at] > _LEAST_NAMED_SHARE * own_ns.sum()
        ]
        return columns.reading(column, " · ".join([duration(own_ns.sum()), *parts]))

    longest = (-chart.whole_ns).argsort()[: min(int(is_cut.sum()), _CUT_STEPS_NAMED)].tolist()
    cut = ", ".join(f"{chart.noun} {chart.steps[at]} took {duration(chart.whole_ns[at])}" for at in longest)
    more = f" and {is_cut.sum() - len(longest):,} more" if is_cut.sum() > len(longest) else ""
    marked = chart.marked()
    keys = list(dict.fromkeys(f"{mark.glyph} {mark.label}." for _, mark in marked))
    return Figure(
        " · ".join(filter(None, (chart.title, f"time by {chart.noun}; the key has the means"))),
        shapes,
        columns.ticks(),
        _value_ticks(0, top_ns, _HOUR_NS if top_ns >= 2 * _HOUR_NS else 1, duration),
        list((dict(columns.marks(is_cut, "▲")) | {columns.place(at): m.glyph for at, m in marked}).items()),
        [reading(column) for column in range(columns.count)],
        " ".join([f"▲ cut off: {cut}{more}.", *keys] if cut else keys),
    )


def line_figure(chart: LineChart) -> Figure | None:
    """Returns None for a series with no value."""
    values = np.where(np.isfinite(chart.values), chart.values, np.nan)
    if np.isnan(values).all():
        return None
    columns, (is_below, is_above) = _Columns(chart.steps, "step"), far_values(values)
    is_usual = ~is_below & ~is_above & ~np.isnan(values)
    means, low, high = columns.means(values, is_usual), values[is_usual].min(), values[is_usual].max()
    # A steady series looks steady, and a constant one lies in the middle.
    spare = max(0.05 * (high - low), (_LEAST_RANGE * max(abs(low), abs(high)) - (high - low)) / 2) or 1
    low, high = float(low - spare if low < 0 else max(0, low - spare)), float(high + spare)
    heights = (HEIGHT * (high - means) / (high - low)).clip(0, HEIGHT).tolist()
    points = [f"{x + 0.5} {y:.0f}" for x, y in enumerate(heights) if not math.isnan(y)]
    unit = unit_text(chart)
    return Figure(
        ", ".join(filter(None, (chart.title, unit))),
        [Shape(chart.title, Ink("line"), f"M{points[0]}L{' '.join(points)}")],
        columns.ticks(),
        _value_ticks(
            low, high, 2**30 if chart.unit == "bytes" else 1, lambda value: value_text(chart, value)
        ),
        [*columns.marks(is_above, "▲"), *columns.marks(is_below, "▼")],
        [columns.reading(at, f"{value_text(chart, mean)} {unit}".strip()) for at, mean in enumerate(means)],
    )
