"""The same series of several runs in one chart, each as a line in its own colour and with its letter."""

from collections.abc import Sequence
from string import ascii_uppercase

import numpy as np
from rich.style import Style
from rich.text import Text

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.render import palette
from rl_insight_tui.report.charts import unit_text, value_text
from rl_insight_tui.report.document import LineChart, far_values

MOST_LINES = len(palette.INKS)
_SCALE_CELLS, _DASH_CELLS = 8, 3
_LEAST_RANGE = 0.25  # of the largest value, so that a steady series looks steady


def letter(line: int) -> str:
    return ascii_uppercase[line]


def overlay_lines(charts: Sequence[LineChart | None], width: int, height: int, in_colour: bool) -> list[Text]:
    """Draws a chart with its title and axis. A run that lacks the series is None."""
    drawn = {at: each for at, each in enumerate(charts) if each and np.isfinite(each.values).any()}
    if not drawn:
        return []
    first, rows, cells = next(iter(drawn.values())), max(1, height - 2), max(2, width - _SCALE_CELLS - 2)
    # One stall would flatten every line, so what lies far off is drawn at the edge.
    usual = np.concatenate([c.values[~np.logical_or(*far_values(c.values))] for c in drawn.values()])
    high = float(np.nanmax(usual))
    low = min(float(np.nanmin(usual)), high - _LEAST_RANGE * abs(high))
    steps = min(int(c.steps[0]) for c in drawn.values()), max(int(c.steps[-1]) for c in drawn.values())
    owners, ends = np.full((2 * rows, cells + 1), -1), dict[tuple[int, int], int]()
    for count, (at, chart) in enumerate(drawn.items(), 1):
        xs, ys = _dots(chart, steps, (low, high), cells, 2 * rows)
        is_shown = (owners[ys, xs] < 0) | (xs // _DASH_CELLS % count == 0)  # Lines that coincide take turns.
        owners[ys[is_shown], xs[is_shown]] = at
        cell = int(xs[-1]) + 1
        ends[min(range(rows), key=lambda row: ((row, cell) in ends, abs(row - ys[-1] // 2))), cell] = at
    lines = [_title(first, drawn)]
    for row in reversed(range(rows)):
        mark = value_text(first, high if row else low) if row in (0, rows - 1) else ""
        lines.append(line := Text.assemble((f"{mark:>{_SCALE_CELLS}}│", palette.DIM)))
        for cell, (below, above) in enumerate(owners[2 * row : 2 * row + 2].T.tolist()):
            if (row, cell) in ends:
                line.append(letter(ends[row, cell]), palette.ink(ends[row, cell]))
            else:
                line.append(*_cell(above, below, in_colour))
    start = f"{'step':>{_SCALE_CELLS}} {steps[0]:,}"
    return [*lines, Text(start + f"{steps[1]:,}".rjust(_SCALE_CELLS + cells + 1 - len(start)), palette.DIM)]


def _cell(above: int, below: int, in_colour: bool) -> tuple[str, Style | None]:
    """Returns the glyph and style for two dots. Half blocks are in every font, which braille is not."""
    if (owner := max(above, below)) < 0:
        return " ", None
    if not in_colour:
        return letter(owner).lower(), palette.ink(owner)
    if min(above, below) < 0:
        return "▀" if below < 0 else "▄", palette.ink(owner)
    return "▄", palette.ink(below) + Style(bgcolor=palette.INKS[above])


def _title(first: LineChart, drawn: dict[int, LineChart]) -> Text:
    title = Text.assemble((f" {first.title}", palette.STRONG), (f" {unit_text(first)}".rstrip(), palette.DIM))
    title.append("  median", palette.DIM)
    for at, chart in drawn.items():
        title.append(
            f"  {letter(at)} {value_text(chart, float(np.nanmedian(chart.values)))}", palette.ink(at)
        )
    return title


def _dots(
    chart: LineChart, steps: tuple[int, int], scale: tuple[float, float], across: int, up: int
) -> tuple[Ints, Ints]:
    """Returns the dots of a line that joins the mean of each column to the next."""
    is_known = np.isfinite(chart.values)
    places = (chart.steps[is_known] - steps[0]) / max(1, steps[1] - steps[0]) * (across - 1)
    columns, inverse = np.unique(places.round().astype(int), return_inverse=True)
    means = np.bincount(inverse, chart.values[is_known]) / np.bincount(inverse)
    heights = ((means - scale[0]) / ((scale[1] - scale[0]) or 1)).clip(0, 1) * (up - 1)
    along = np.linspace(columns[0], columns[-1], (columns[-1] - columns[0]) * up + 1)
    return along.round().astype(int), np.interp(along, columns, heights).round().astype(int)
