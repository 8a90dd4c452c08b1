"""The stretch of time on screen, with the cursor. Every move returns a new viewport."""

from dataclasses import dataclass, replace

import numpy as np

from rl_insight_tui.base.intervals import Ints


@dataclass(frozen=True)
class Viewport:
    start_ns: int = 0
    cell_ns: int = 1  # whole, so that panning never moves a cell's edges
    columns: int = 1
    cursor_ns: int = 0
    lane: int = 0

    @property
    def span_ns(self) -> int:
        return self.cell_ns * self.columns

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.span_ns

    @property
    def cursor_column(self) -> int:
        return self.column_of(self.cursor_ns)

    @property
    def window(self) -> tuple[int, int, int]:
        """What decides the picture, the cursor aside."""
        return self.start_ns, self.cell_ns, self.columns

    def column_of(self, time_ns: int) -> int:
        return (time_ns - self.start_ns) // self.cell_ns

    def time_of(self, column: int) -> int:
        """The middle of a column."""
        return self.start_ns + column * self.cell_ns + self.cell_ns // 2

    def edges_ns(self) -> Ints:
        return self.start_ns + self.cell_ns * np.arange(self.columns + 1, dtype=np.int64)

    def fit(self, start_ns: int, end_ns: int, margin: float = 0.0) -> "Viewport":
        """Show a stretch whole, with a share of its length to spare on each side."""
        spare_ns = int((end_ns - start_ns) * margin)
        cell_ns = max(1, -(-(end_ns - start_ns + 2 * spare_ns) // self.columns))
        cursor_ns = self.cursor_ns if start_ns <= self.cursor_ns < end_ns else start_ns
        return replace(self, start_ns=start_ns - spare_ns, cell_ns=cell_ns, cursor_ns=cursor_ns)

    def zoom(self, factor: float) -> "Viewport":
        """Multiply the time per cell, keeping the cursor in its column."""
        cell_ns = max(1, round(self.cell_ns * factor))
        if cell_ns == self.cell_ns and factor > 1:
            cell_ns += 1
        return replace(
            self, cell_ns=cell_ns, start_ns=self.cursor_ns - self.cursor_column * cell_ns - cell_ns // 2
        )

    def pan(self, columns: int) -> "Viewport":
        by_ns = columns * self.cell_ns
        return replace(self, start_ns=self.start_ns + by_ns, cursor_ns=self.cursor_ns + by_ns)

    def move_cursor(self, time_ns: int) -> "Viewport":
        """Leaving the screen scrolls by a quarter of it, so that a held key seldom repaints the lanes."""
        moved = replace(self, cursor_ns=time_ns)
        column = moved.cursor_column
        if 0 <= column < self.columns:
            return moved
        goal = self.columns // 4 if column < 0 else (self.columns - 1) * 3 // 4
        return replace(moved, start_ns=self.start_ns + (column - goal) * self.cell_ns)

    def resize(self, columns: int) -> "Viewport":
        columns = max(1, columns)
        if columns == self.columns:
            return self
        return replace(self, columns=columns, cell_ns=max(1, -(-self.span_ns // columns)))

    def clamp(self, start_ns: int, end_ns: int, lanes: int) -> "Viewport":
        """Keep the view inside the run, and the cursor inside both."""
        cell_ns = min(self.cell_ns, max(1, -(-(end_ns - start_ns) // self.columns)))
        first_ns = max(start_ns, min(self.start_ns, end_ns - cell_ns * self.columns))
        last_ns = min(end_ns, first_ns + cell_ns * self.columns) - 1
        cursor_ns = max(first_ns, min(self.cursor_ns, last_ns))
        return Viewport(first_ns, cell_ns, self.columns, cursor_ns, max(0, min(self.lane, lanes - 1)))
