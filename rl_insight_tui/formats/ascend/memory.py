"""Ascend's memory records: two CSV files beside `trace_view.json`, or two tables of the database."""

import csv
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.ascend.folder import MEMORY_FILES, memory_files
from rl_insight_tui.formats.io.sqlite import BATCH_ROWS, Database
from rl_insight_tui.formats.io.text import csv_reader
from rl_insight_tui.formats.memory import (
    BLOCKS,
    MAX_BYTES,
    NEVER_FREED_NS,
    SAMPLES,
    UNKNOWN,
    Blocks,
    Samples,
    packed,
)
from rl_insight_tui.formats.model import Attachment
from rl_insight_tui.formats.times import MAX_TIME_NS, texts_to_ns

# The framework's allocator with the graph engine's, else the framework's alone. APP is the whole process.
_PRECEDENCE = {"PTA+GE": 0, "PTA": 1}
_FROM_BLOCKS = 2  # each block also has the totals at its allocation and at its release
_GRAPH_ENGINE = "cann::"  # whose blocks have that allocator's totals, not the framework's
_UNITS = {"b": 1, "kb": 2**10, "mb": 2**20, "gb": 2**30}
_TITLE = regex(r"([^(]*)(?:\((\w+)\))?")


class _Table(NamedTuple):
    """A table of memory records.

    Its columns go by plain names, which both exports share: lower case, with no unit or separator.
    """

    file: str
    name: str
    text: str
    times: tuple[str, ...]
    sizes: tuple[str, ...]

    @property
    def required(self) -> set[str]:
        return {self.text, self.times[0], self.sizes[0]}

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.text, "device", *self.times, *self.sizes)


_RECORDS = _Table(
    MEMORY_FILES[0], "MEMORY_RECORD", "component", ("timestamp",), ("totalallocated", "totalreserved")
)
_OPERATORS = _Table(
    MEMORY_FILES[1],
    "OP_MEMORY",
    "name",
    ("allocationtime", "releasetime"),
    ("size", *(f"{at}total{of}" for at in ("allocation", "release") for of in ("allocated", "reserved"))),
)
TABLES = (_RECORDS.name, _OPERATORS.name)
_Rows = tuple[list[str], list[str], Ints]  # texts, devices, and the times and sizes, with UNKNOWN for blanks


def from_files(trace: Path, problems: ProblemLog) -> Iterator[Attachment]:
    for file in memory_files(trace):
        table = _RECORDS if file.name == _RECORDS.file else _OPERATORS
        try:
            yield from _attachments(table, _file_rows(file, table, problems), problems)
        except (OSError, csv.Error, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            problems.add(f"unreadable_{file.stem}", f"{file.name} is unreadable: {cause}", Severity.LOSS)


def from_database(db: Database, text: Callable[[Any], str], problems: ProblemLog) -> Iterator[Attachment]:
    for table in (_RECORDS, _OPERATORS):
        try:
            if table.name in db.tables:
                yield from _attachments(table, _table_rows(db, table, text), problems)
        except sqlite3.Error as error:
            problems.add("corrupt_table", f"table {table.name} is unreadable: {error}", Severity.LOSS)


def _plain(title: str) -> tuple[str, str]:
    """Returns a column's plain name and its unit."""
    match = _TITLE.match(title.lower())
    assert match, "both parts are optional"
    name = re.sub("[^a-z]", "", match[1])
    return "device" if name in ("devicetype", "deviceid") else name, match[2] or ""


def _table_rows(db: Database, table: _Table, text: Callable[[Any], str]) -> Iterator[_Rows]:
    found = {_plain(name)[0]: name for name in db.columns(table.name) if name.isidentifier()}
    if missing := table.required - set(found):
        raise sqlite3.Error(f"it has no column for {', '.join(sorted(missing))}")
    name, device, *numbers = (found.get(column, "NULL") for column in table.columns)
    casts = ", ".join(f"IFNULL(CAST({column} AS INTEGER), {UNKNOWN})" for column in numbers)
    for rows in db.batches(f"SELECT {name}, {device}, {casts} FROM {table.name}"):
        names, devices, *columns = zip(*rows, strict=True)
        yield list(map(text, names)), [f"npu:{whole_number(each) or 0}" for each in devices], ints(columns)


def _file_rows(file: Path, table: _Table, problems: ProblemLog) -> Iterator[_Rows]:
    with file.open(encoding="utf-8-sig", errors="replace", newline="") as lines:
        reader = (row for row in csv_reader(lines.readline(), lines) if any(map(str.strip, row)))
        if not (header := next(reader, None)):
            return  # the profiler leaves it empty when nothing was allocated
        found = {name: (index, unit) for index, (name, unit) in enumerate(map(_plain, header))}
        if missing := table.required - set(found):
            raise csv.Error(
                f"its first line has no column for {', '.join(sorted(missing))}; "
                "use the file that the profiler wrote"
            )
        if unknown := [name for name in table.sizes if name in found and found[name][1] not in _UNITS]:
            raise csv.Error(f"its column {header[found[unknown[0]][0]]!r} has no unit such as (MB)")
        while rows := list(islice(reader, BATCH_ROWS)):
            whole = [row for row in rows if len(row) == len(header)]
            _left_out(table.file, len(rows) - len(whole), problems)
            cells = {
                name: [row[found[name][0]].strip() for row in whole] if name in found else [""] * len(whole)
                for name in table.columns
            }
            numbers = [_times_ns(cells[name]) for name in table.times]
            numbers += [_sizes(cells[name], found.get(name, (0, ""))[1]) for name in table.sizes]
            devices = [printable(device.lower()) or "npu:0" for device in cells["device"]]
            yield list(map(printable, cells[table.text])), devices, ints(numbers)


def _times_ns(texts_us: list[str]) -> Ints:
    times_ns, given = np.full(len(texts_us), UNKNOWN), np.array(list(map(bool, texts_us)), bool)
    parsed_ns = texts_to_ns([text[:64] for text in texts_us if text])
    times_ns[given] = np.where(parsed_ns < 0, UNKNOWN - 1, parsed_ns)
    return times_ns


def _sizes(texts: list[str], unit: str) -> Ints:
    def size(text: str) -> int:
        try:
            return min(max(round(float(text) * _UNITS.get(unit, 1)), UNKNOWN - 1), MAX_BYTES)
        except (ValueError, OverflowError):
            return UNKNOWN - 1 if text else UNKNOWN

    return ints(list(map(size, texts)))


def _left_out(where: str, count: int, problems: ProblemLog) -> None:
    message = f"memory records with a missing or absurd size or time were left out, first in {where}"
    problems.add("bad_memory_record", message, Severity.LOSS, count)


def _attachments(table: _Table, parts: Iterable[_Rows], problems: ProblemLog) -> Iterator[Attachment]:
    for texts, devices, numbers in parts:
        times_ns, sizes = numbers[: len(table.times)], numbers[len(table.times) :]
        usable = (numbers >= UNKNOWN).all(axis=0) & (times_ns >= 0).any(axis=0)
        usable &= (times_ns <= MAX_TIME_NS).all(axis=0) & (sizes < MAX_BYTES).all(axis=0)
        if table is _OPERATORS:  # the other table has rows of the whole process, with no allocated total
            usable &= sizes[0] != UNKNOWN
        _left_out(table.name.lower(), int((~usable).sum()), problems)
        names, device_of = np.array(texts, object), np.array(devices, object)
        for device in sorted(set(devices)):
            own = usable & (device_of == device)
            if table is _OPERATORS:
                yield from _blocks(device, names[own].tolist(), numbers[:, own])
                continue
            for component, precedence in _PRECEDENCE.items():
                yield from _samples(device, list(numbers[:, own & (names == component)]), precedence)


def _blocks(device: str, names: list[str], numbers: Ints) -> Iterator[Attachment]:
    from_ns, to_ns, size, *totals = numbers
    if names:
        columns = packed([from_ns, np.where(to_ns < 0, NEVER_FREED_NS, to_ns), size])
        yield Attachment(BLOCKS, Blocks(device, columns, names))
    own = np.array([not name.startswith(_GRAPH_ENGINE) for name in names], bool)
    for columns_at in ((from_ns, *totals[:2]), (to_ns, *totals[2:])):
        yield from _samples(device, [column[own] for column in columns_at], _FROM_BLOCKS)


def _samples(device: str, columns: Sequence[Ints], precedence: int) -> Iterator[Attachment]:
    time_ns, allocated, _ = columns
    if (known := (time_ns >= 0) & (allocated >= 0)).any():
        no_block = [np.full(int(known.sum()), value) for value in (0, UNKNOWN, UNKNOWN)]
        rows = [column[known] for column in columns]
        yield Attachment(SAMPLES, Samples(device, packed([*rows, *no_block]), precedence))
