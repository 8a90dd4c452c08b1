"""The small charts: one series over steps, and the tokens of one MoE layer's experts."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from rich.style import Style
from rich.text import Text

from rl_insight_tui.render import palette
from rl_insight_tui.render.charts.columns import ABOVE, BELOW, EIGHTHS, Columns, eighths, running
from rl_insight_tui.render.charts.steps import SCALE_CELLS, labelled, printed_columns, scaled
from rl_insight_tui.render.timeline.cells import HEIGHTS
from rl_insight_tui.report.charts import unit_text, value_text
from rl_insight_tui.report.document import LineChart, far_values
from rl_insight_tui.report.experts import expert_bins, heat

_LEAST_RANGE = 0.25  # of the largest value, so that a steady series looks steady


class SmallChart:
    def __init__(self, plot: LineChart) -> None:
        self.plot, self._values = plot, plot.values
        is_known = ~np.isnan(self._values)
        is_below, is_above = far_values(self._values)
        is_usual = is_known & ~is_above & ~is_below
        self._running = running(np.array([np.where(is_usual, self._values, 0), is_usual, is_above, is_below]))

    def text(self, value: float) -> str:
        return value_text(self.plot, value)

    def value(self, position: int | None) -> str:
        """Words the value at the cursor, or with no cursor the median."""
        known = self._values[~np.isnan(self._values)] if position is None else self._values[[position]]
        return self.text(float(np.median(known)) if len(known) else np.nan)

    def lines(
        self, columns: Columns, width: int, height: int, ink: Style, title: str | None = None
    ) -> list[Text]:
        """Draws the chart with its name and its value at the cursor on the left."""
        name = Text(self.plot.title if title is None else title, ink)
        value, unit = self.value(columns.cursor), unit_text(self.plot)
        if height == 1 and unit == "GiB":  # No line is left for the unit, and the name does not tell it.
            value += f" {unit}"
        lefts = [(name, value), (Text(unit, palette.DIM), ""), *[(Text(), "")] * height]
        rows = self._rows(columns, height, ink)
        return [labelled(width, *left, *row) for left, row in zip(lefts, rows, strict=False)]

    def panel(self, columns: Columns, height: int, ink: Style) -> list[Text]:
        """Draws the chart with its name and its value at the cursor on a line above."""
        value = self.value(columns.cursor)
        title = Text.assemble(
            " " * SCALE_CELLS,
            (self.plot.title, ink),
            (f"  {value} ", palette.STRONG),
            (unit_text(self.plot), palette.DIM),
        )
        return [title, *(scaled(*row) for row in self._rows(columns, height - 1, ink))]

    def _rows(self, columns: Columns, height: int, ink: Style) -> list[tuple[str, Text]]:
        """Returns each line's mark on the scale, and its bars."""
        sums, usual, above, below = columns.sums(self._running)
        means = np.where(columns.is_gap | (usual == 0), np.nan, sums / np.maximum(usual, 1))
        known = means[~np.isnan(means)]
        low, high = (known.min(), known.max()) if len(known) else (np.nan, np.nan)
        low = min(low, high - _LEAST_RANGE * abs(high))
        shares = (means - low) / (high - low) if high > low else means * 0
        shares = np.where((usual == 0) & (above > 0) & ~columns.is_gap, 1, shares)
        # The top stays an eighth short, which parts a chart from the one above it.
        filled, lines = eighths(shares * (1 - 1 / (8 * height)), height), []
        for line, own in enumerate(filled.tolist()):
            glyphs, styles = [EIGHTHS[n] for n in own], [ink] * columns.cells
            for mark, counts, at in ((BELOW, below, height - 1), (ABOVE, above, 0)):
                if line == at:
                    for cell in np.flatnonzero(counts * ~columns.is_gap).tolist():
                        glyphs[cell], styles[cell] = mark, palette.ALERT
            scale = self.text(high) if line == 0 else self.text(low) if line == height - 1 else ""
            lines.append((scale, columns.line(glyphs, styles)))
        return lines


def printed_line_chart(chart: LineChart, width: int, height: int) -> list[Text]:
    """Draws all the steps, with the median."""
    if not len(chart.steps):
        return []
    columns = printed_columns(len(chart.steps), width)
    axis = labelled(width, Text(), "", "step", columns.axis(chart.steps))
    return [*SmallChart(chart).lines(columns, width, height, palette.PLAIN), axis]


def load_chart(loads: Sequence[int], width: int, height: int) -> list[Text]:
    """Draws one layer's tokens as upright bars, with a line to spare above and the experts' numbers below."""
    scale = [f"{max(loads):,} tokens ┤", "│"]
    margin, lines = len(scale[0]), height - 2
    bins = expert_bins(len(loads), max(1, width - margin))
    hottest = [max(loads[first:stop]) for first, stop in pairwise(bins)]
    cells, mean = max(1, (width - margin) // len(hottest)), sum(loads) / len(loads) or 1
    chart = [Text()]
    for y in reversed(range(lines)):
        chart.append(line := Text.assemble((scale[y < lines - 1].rjust(margin), palette.DIM)))
        for load in hottest:
            eighths = max(0, min(8, math.ceil(8 * lines * load / max(*hottest, 1)) - 8 * y))
            bar = f" {HEIGHTS}"[eighths] * (cells - (cells > 1))
            line.append(bar.ljust(cells), palette.style(heat(load / mean).ink))
    every = -(-(len(str(len(loads))) + 1) // cells)
    numbers = "".join(str(first).ljust(every * cells) for first in bins[:-1:every])
    return [*chart, Text("expert ".rjust(margin) + numbers, palette.DIM)]
