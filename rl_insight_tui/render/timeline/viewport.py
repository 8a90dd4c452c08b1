"""The stretch of time or of steps that is on screen, with the cursor. Every move returns a new viewport."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.render.timeline.axis import STRAIGHT, Axis


@dataclass(frozen=True)
class Viewport:
    """The window on screen.

    Instants are the run's own. `cell_ns` and `span_ns` are lengths on the axis, where a fold is short.
    """

    start_ns: int = 0
    cell_ns: int = 1  # whole, so that panning never moves a cell's edges
    columns: int = 1
    cursor_ns: int = 0
    lane: int = 0
    axis: Axis = STRAIGHT
    grain: int = 1  # the least that a move shifts it by. On a log's charts, that is one step

    @property
    def span_ns(self) -> int:
        return self.cell_ns * self.columns

    @cached_property
    def end_ns(self) -> int:
        return self.edge_of(self.columns)

    @cached_property
    def cursor_column(self) -> int:
        return self.column_of(self.cursor_ns)

    @property
    def cursor_cell_ns(self) -> tuple[int, int]:
        return self.edge_of(self.cursor_column), self.edge_of(self.cursor_column + 1)

    @property
    def window(self) -> tuple[int, int, int, Axis]:
        """Returns all that decides the picture, apart from the cursor."""
        return self.start_ns, self.cell_ns, self.columns, self.axis

    def column_of(self, time_ns: int) -> int:
        return (self.axis.place(time_ns) - self.axis.place(self.start_ns)) // self.cell_ns

    def nearest_edges(self, times_ns: Ints) -> Ints:
        """Returns the number of the cell edge on screen that is closest to each instant."""
        offsets = self.axis.places_of(times_ns) - self.axis.place(self.start_ns)
        return ((offsets + self.cell_ns // 2) // self.cell_ns).clip(0, self.columns)

    def edge_of(self, column: int) -> int:
        return self._shifted(self.start_ns, column * self.cell_ns)

    def time_of(self, column: int) -> int:
        """Returns the middle of a column."""
        return self._shifted(self.start_ns, column * self.cell_ns + self.cell_ns // 2)

    @cached_property
    def edges_ns(self) -> Ints:
        offsets = self.cell_ns * np.arange(self.columns + 1, dtype=np.int64)
        return self.axis.times_of(self.axis.place(self.start_ns) + offsets)

    def _shifted(self, time_ns: int, by: int) -> int:
        return self.axis.time(self.axis.place(time_ns) + by)

    def fit(self, start_ns: int, end_ns: int, margin: float = 0.0) -> "Viewport":
        """Shows a stretch whole, with a share of its length to spare on each side."""
        length = self.axis.place(end_ns) - self.axis.place(start_ns)
        spare = int(length * margin)
        cell_ns = max(1, -(-(length + 2 * spare) // self.columns))
        cursor_ns = self.cursor_ns if start_ns <= self.cursor_ns < end_ns else start_ns
        return replace(self, start_ns=self._shifted(start_ns, -spare), cell_ns=cell_ns, cursor_ns=cursor_ns)

    def on_axis(self, axis: Axis) -> "Viewport":
        return self if axis is self.axis else replace(self, axis=axis).fit(self.start_ns, self.end_ns)

    def zoom(self, factor: float) -> "Viewport":
        """Multiplies the time per cell, and keeps the cursor in its column."""
        cell_ns = max(1, round(self.cell_ns * factor))
        if cell_ns == self.cell_ns and factor > 1:
            cell_ns += 1
        start_ns = self._shifted(self.cursor_ns, -self.cursor_column * cell_ns - cell_ns // 2)
        return replace(self, cell_ns=cell_ns, start_ns=start_ns)

    def pan(self, columns: int) -> "Viewport":
        by = max(abs(columns) * self.cell_ns, self.grain) * int(np.sign(columns))
        return replace(
            self, start_ns=self._shifted(self.start_ns, by), cursor_ns=self._shifted(self.cursor_ns, by)
        )

    def next_column(self, direction: int) -> "Viewport":
        """Moves the cursor by a column, or by a grain where that is wider."""
        if self.grain > self.cell_ns:
            return self.move_cursor(self.cursor_ns + direction * self.grain)
        return self.move_cursor(self.time_of(self.cursor_column + direction))

    def move_cursor(self, time_ns: int) -> "Viewport":
        """Moves the cursor.

        Leaving the screen scrolls by a quarter of it, so that a held key seldom repaints the lanes.
        """
        moved = replace(self, cursor_ns=time_ns)
        column = moved.cursor_column
        if 0 <= column < self.columns:
            return moved
        goal = self.columns // 4 if column < 0 else (self.columns - 1) * 3 // 4
        return replace(moved, start_ns=self.edge_of(column - goal))

    def resize(self, columns: int) -> "Viewport":
        columns = max(1, columns)
        if columns == self.columns:
            return self
        return replace(self, columns=columns, cell_ns=max(1, -(-self.span_ns // columns)))

    def clamp(self, start_ns: int, end_ns: int, lanes: int) -> "Viewport":
        """Keeps the view inside the run, and the cursor inside both."""
        axis = self.axis
        low, high = axis.place(start_ns), axis.place(end_ns)
        cell_ns = min(self.cell_ns, max(1, -(-(high - low) // self.columns)))
        first = max(low, min(axis.place(self.start_ns), high - cell_ns * self.columns))
        first_ns, last_ns = axis.time(first), axis.time(min(high, first + cell_ns * self.columns)) - 1
        cursor_ns = max(first_ns, min(self.cursor_ns, last_ns))
        return Viewport(
            first_ns, cell_ns, self.columns, cursor_ns, max(0, min(self.lane, lanes - 1)), axis, self.grain
        )
