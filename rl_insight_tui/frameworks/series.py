"""Logged numbers in columns. A scalar takes 12 bytes, however many keys and steps a log has."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.privacy import public_keys
from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.base.text import printable

ROWS, SERIES, GPU_SAMPLES = "logged_rows", "series", "gpu_samples"  # kinds of attachment
GPU_USE, GPU_MEMORY, GPU_POWER = "use", "memory", "power"  # a sample's key is `GPU/measure`
GPU_MEMORY_BYTES, HOST_USED, HOST_TOTAL = "memory_bytes", "used_bytes", "total_bytes"
ELAPSED = "(elapsed seconds)"  # This key is ours. It counts from the start of the launch's training.
AFTER_STEPS = "(seconds after the last step)"  # This one is ours too, and counts to the trainer's own end.
MAX_KEYS, MAX_KEY_CHARACTERS, MAX_STEP = 50_000, 1000, 10**15
MAX_VALUE = 1e30  # beyond it a value is taken for infinite, so that no sum or ratio overflows
Row: TypeAlias = tuple[int, float, dict[str, float]]  # a step, its time, and its values


class Column(msgspec.Struct):
    name: str
    packed_rows: bytes
    packed_values: bytes

    @staticmethod
    def of(name: str, rows: NDArray[Any], values: Floats) -> "Column":
        return Column(name, np.asarray(rows, "<i4").tobytes(), np.asarray(values, "<f8").tobytes())

    @property
    def rows(self) -> NDArray[np.int32]:
        return np.frombuffer(self.packed_rows, "<i4")

    @property
    def values(self) -> Floats:
        return np.frombuffer(self.packed_values, "<f8")


class Series(msgspec.Struct):
    """Rows with a step and a time, and for each key the rows that have it."""

    packed_steps: bytes = b""
    packed_times: bytes = b""
    columns: list[Column] = []

    @staticmethod
    def of(steps: Ints, times_s: Floats, columns: Iterable[Column]) -> "Series":
        filled = [column for column in columns if column.packed_rows]
        return Series(steps.astype("<i8").tobytes(), times_s.astype("<f8").tobytes(), filled)

    @property
    def steps(self) -> Ints:
        return np.frombuffer(self.packed_steps, "<i8")

    @property
    def times_s(self) -> Floats:
        """On the epoch clock; NaN in a form that has no times."""
        return np.frombuffer(self.packed_times, "<f8")

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def column(self, name: str) -> Column | None:
        for column in self.columns:
            if column.name == name:
                return column
        return None

    @property
    def fullest_column(self) -> Column | None:
        return max(self.columns, key=lambda column: len(column.packed_rows), default=None)

    def at(self, column: Column, steps: Ints) -> Floats:
        """A key's value in each of some steps, or NaN. The rows must have rising steps."""
        if (own := self.steps[column.rows]).tobytes() == ints(steps).tobytes():
            return column.values.copy()
        found = own.searchsorted(steps).clip(max=len(own) - 1)
        return np.where(own[found] == steps, column.values[found], np.nan)

    def latest(self, column: Column, steps: Ints, covers: Floats) -> Floats:
        """A key's last value in each of some stretches, which end at `steps` and have `covers` steps."""
        if (own := self.steps[column.rows]).tobytes() == ints(steps).tobytes():
            return column.values.copy()
        found = (own.searchsorted(steps, "right") - 1).clip(0)
        return np.where((own[found] <= steps) & (own[found] > steps - covers), column.values[found], np.nan)

    def means(self, column: Column, steps: Ints, covers: Floats) -> Floats:
        """The mean of a key's finite values in each such stretch."""
        if (covers == 1).all():
            return self.at(column, steps)
        is_usable = np.abs(column.values) < MAX_VALUE
        own, sums = self.steps[column.rows][is_usable], np.append(0, column.values[is_usable].cumsum())
        first, stop = own.searchsorted(steps - covers, "right"), own.searchsorted(steps, "right")
        means = (sums[stop] - sums[first]) / np.where(stop > first, stop - first, np.nan)
        return np.where(stop - first > 1, means, self.latest(column, steps, covers))

    def between(self, first: int, stop: int) -> "Series":
        """The rows from `first` up to `stop`."""

        def cut(column: Column) -> Column:
            own = slice(*column.rows.searchsorted([first, stop]))
            return Column.of(column.name, column.rows[own] - first, column.values[own])

        return Series.of(self.steps[first:stop], self.times_s[first:stop], map(cut, self.columns))

    def where(self, keep: NDArray[np.bool_]) -> "Series":
        if keep.all():
            return self
        new_row = keep.cumsum() - 1
        columns = (
            Column.of(each.name, new_row[each.rows[keep[each.rows]]], each.values[keep[each.rows]])
            for each in self.columns
        )
        return Series.of(self.steps[keep], self.times_s[keep], columns)


class LoggedRows(msgspec.Struct):
    """What one file logged, in the order in which it did. Steps may repeat."""

    format: str
    series: Series
    framework: str | None = None  # where the form of the lines tells
    # Digests, which say only whether two files share an id or a name.
    run_id: str = ""
    run_name: str = ""
    name: str = ""  # It is the heading under which a table has the run.
    cut_steps: list[int] = []  # those whose lines were cut
    is_excerpt: bool = False  # some rows of another file, in place of those lines
    is_snapshot: bool = False  # A checkpoint keeps it, with the rows of all launches so far.
    is_unnumbered: bool = False  # Nothing gave its rows their steps, so they are only counted.
    purge_step: int | None = None  # Its writer declared all earlier rows from this step on to be void.
    unit: str = "step"  # It is what the steps of a program that we do not know count.
    note: str = ""  # It says how they were counted, where that is not plain.


class SeriesBuilder:
    """Gathers rows into a series. Keys beyond the limit are left out, and `problems` is told."""

    def __init__(self, problems: ProblemLog) -> None:
        self._problems = problems
        self._steps, self._times_s = array("q"), array("d")
        self._columns: dict[str, tuple[array[int], array[float]]] = {}
        self._spellings: dict[str, tuple[array[int], array[float]]] = {}

    def _column(self, key: str) -> "tuple[array[int], array[float]]":
        if len(self._spellings) >= MAX_KEYS:
            message = f"the log has more than the limit of {MAX_KEYS:,} keys; the later ones were left out"
            self._problems.add("over_limit", message, Severity.LOSS)
            return array("i"), array("d")
        name = printable(key[:MAX_KEY_CHARACTERS])
        self._spellings[key] = self._columns.setdefault(name, (array("i"), array("d")))
        return self._spellings[key]

    def add(self, step: int, time_s: float, values: Mapping[str, float]) -> None:
        row, known = len(self._steps), self._spellings
        self._steps.append(step)
        self._times_s.append(time_s)
        for key, value in values.items():
            rows, numbers = known.get(key) or self._column(key)
            rows.append(row)
            numbers.append(value)

    def add_many(self, steps: Ints, times_s: Floats, columns: Iterable[tuple[str, Ints, Floats]]) -> None:
        """Adds rows by column. Each has its key, its rising rows among these, and their values."""
        first = len(self._steps)
        self._steps.frombytes(steps.tobytes())
        self._times_s.frombytes(times_s.tobytes())
        for key, own, values in columns:
            rows, numbers = self._spellings.get(key) or self._column(key)
            rows.frombytes((own + first).astype(np.int32).tobytes())
            numbers.frombytes(values.tobytes())

    def series(self, last: Sequence[Row] = ()) -> Series:
        """`last` are rows that may yet change, and so are not kept."""
        kept, tail = len(self._steps), SeriesBuilder(ProblemLog(""))
        for row in last:
            tail.add(*row)
        columns = []
        keys = list(dict.fromkeys([*self._columns, *tail._columns]))
        for key, name in zip(keys, public_keys(keys), strict=True):
            rows, values = map(np.asarray, self._columns.get(key, ((), ())))
            if more := tail._columns.get(key):
                rows, values = np.append(rows, ints(more[0]) + kept), np.append(values, more[1])
            columns.append(Column.of(name, rows, values))
        return Series.of(ints(self._steps + tail._steps), np.asarray(self._times_s + tail._times_s), columns)
