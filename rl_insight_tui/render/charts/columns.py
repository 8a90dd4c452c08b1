"""Which steps each column of a chart shows. All the charts of a screen share it, and so line up."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby

import msgspec
import numpy as np
from numpy.typing import NDArray
from rich.style import Style
from rich.text import Text

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.render import palette

EIGHTHS = " ▁▂▃▄▅▆▇█"
ABOVE, BELOW = "▲", "▼"
_CELLS_FOR_A_GAP = 4  # of a step, before one of them is left blank to part it from the next


class Columns(msgspec.Struct, frozen=True, eq=False, dict=True):
    """The steps that each column of a chart shows. `first` and `cursor` are positions among the steps."""

    first: int
    count: int
    cells: int
    cursor: int | None = None

    @cached_property
    def starts(self) -> Ints:
        return ints(self.first + np.arange(self.cells) * self.count // self.cells)

    @cached_property
    def stops(self) -> Ints:
        return ints(np.append(self.starts[1:], self.first + self.count).clip(self.starts + 1))

    @cached_property
    def is_gap(self) -> NDArray[np.bool_]:
        is_last = np.append(self.starts[1:] != self.starts[:-1], True)
        return np.asarray(is_last & (self.cells >= _CELLS_FOR_A_GAP * self.count))

    @cached_property
    def cursor_cell(self) -> int | None:
        return None if self.cursor is None else self.cell_of(self.cursor)

    def cell_of(self, position: int) -> int | None:
        """Returns the middle one of the cells that show a step."""
        own = np.flatnonzero((self.starts <= position) & (position < self.stops))
        return int(own[(len(own) - 1) // 2]) if len(own) else None

    def sums(self, running: NDArray[np.float64]) -> Floats:
        """Returns each column's sum from running totals that begin with 0, so the number of steps costs
        nothing.
        """
        return running[..., self.stops] - running[..., self.starts]

    def line(self, glyphs: Sequence[str], styles: Sequence[Style]) -> Text:
        cells, text = list(zip(glyphs, styles, strict=True)), Text()
        if (at := self.cursor_cell) is not None:
            glyph, style = cells[at]
            # A full block would hide the cursor's background, and so would a cell of two colours.
            glyph = EIGHTHS[-1] if style.bgcolor else glyph
            cells[at] = ("┃" if glyph == EIGHTHS[-1] else glyph, style + palette.CURSOR_COLUMN)
        for style, group in groupby(cells, lambda cell: cell[1]):
            text.append("".join(glyph for glyph, _ in group), style)
        return text

    def axis(self, steps: Ints) -> Text:
        """Returns round step numbers, each beginning at its own column."""
        low, high = int(steps[self.first]), int(steps[self.first + self.count - 1])
        least = max(1, (high - low + 1) * (len(str(high)) + 4) / self.cells)
        every = next(m * 10**p for p in range(20) for m in (1, 2, 5) if m * 10**p >= least)
        positions = steps.searchsorted(np.arange(-(-low // every) * every, high + 1, every))
        text = ""
        for position in dict.fromkeys([self.first, *positions.tolist()]):
            cell, label = int(self.stops.searchsorted(position, "right")), f"│{steps[position]}"
            if (not text or cell > len(text)) and cell + len(label) <= self.cells:
                text = text.ljust(cell) + label
        return self.line(text.ljust(self.cells), [palette.DIM] * self.cells)


def running(values: NDArray[np.float64] | NDArray[np.bool_]) -> Floats:
    return np.concatenate([np.zeros((*values.shape[:-1], 1)), values.cumsum(axis=-1)], axis=-1)


def eighths(shares: Floats, height: int) -> Ints:
    """Returns, for each line from the top, how many eighths of each cell a bar fills.

    An unknown value is blank.
    """
    filled = np.where(
        np.isnan(shares), 0, np.maximum(1, (np.nan_to_num(shares).clip(0, 1) * 8 * height).round())
    )
    return ints((filled - 8 * np.arange(height)[::-1, None]).clip(0, 8))
