"""Sorts the events of a file that mixes several processes, in one pass and little memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, NamedTuple

import msgspec
import numpy as np

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.formats.model import Batch

MAX_PROCESSES = 16_384
_MEMORY_BYTES = 64_000_000  # the rest goes to a file that has no name
_BATCH_ROWS = 8192
_COLUMNS = 5


class _Part(NamedTuple):
    offset: int
    rows: int
    records: int
    record_bytes: int


class Spool:
    """Owners and labels are numbers, whose meaning the reader may learn only at the end of the file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._parts: defaultdict[int, list[_Part]] = defaultdict(list)
        self._labels: defaultdict[int, set[int]] = defaultdict(set)

    def add(self, owner: Ints, columns: Sequence[Ints], records: Sequence[bytes | msgspec.Raw]) -> None:
        """Adds events under their owners.

        `columns` are those of a Batch, and `records` holds each of its JSON objects.
        """
        table, order = np.array(columns, np.int64), owner.argsort(kind="stable")
        if len(order):
            for rows in np.split(order, np.flatnonzero(np.diff(owner[order])) + 1):
                part, number = table[:, rows], int(owner[rows[0]])
                used, part[4] = np.unique(part[4], return_inverse=True)
                text = b",".join([records[index] for index in used.tolist()])
                self._parts[number].append(_Part(self._file.tell(), len(rows), len(used), len(text)))
                self._labels[number].update(part[2].tolist())
                self._file.write(part.tobytes() + text)
        if len(self._parts) > MAX_PROCESSES:
            raise InputError("over_limit", f"it holds more than the limit of {MAX_PROCESSES:,} processes")

    def labels(self, owners: Iterable[int]) -> list[int]:
        return sorted(set[int]().union(*(self._labels[owner] for owner in owners)))

    def batches(self, owners: Sequence[int]) -> Iterator[Batch]:
        """Yields the owners' batches. Their `label` is an index into `labels(owners)`."""
        labels = ints(self.labels(owners))
        parts = sorted(part for owner in owners for part in self._parts[owner])
        tables, texts, rows, records = [], [], 0, 0
        for part in parts:
            self._file.seek(part.offset)
            table = np.frombuffer(self._file.read(8 * _COLUMNS * part.rows), np.int64).reshape(_COLUMNS, -1)
            tables.append(table + np.array([0, 0, 0, 0, records])[:, None])
            texts.append(self._file.read(part.record_bytes))
            rows, records = rows + part.rows, records + part.records
            if rows >= _BATCH_ROWS or part is parts[-1]:
                start_ns, duration_ns, label, link, record = np.concatenate(tables, axis=1)
                text = b"[" + b",".join(texts) + b"]"
                yield Batch(start_ns, duration_ns, ints(labels.searchsorted(label)), link, record, text)
                tables, texts, rows, records = [], [], 0, 0


@contextmanager
def open_spool() -> Iterator[Spool]:
    import tempfile

    with tempfile.SpooledTemporaryFile(_MEMORY_BYTES) as file:
        yield Spool(file)
