"""wandb's samples of the GPUs and of the host's memory. They are most of a long run's file."""

import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from rl_insight_tui.base.intervals import Ints, concat, distinct_ints, ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.privacy import digest
from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.formats.logs.protobuf import fields, seconds
from rl_insight_tui.formats.logs.wandb_history import BATCH_BYTES, by_key, note_unparsed, record_numbers
from rl_insight_tui.formats.model import Numbering
from rl_insight_tui.frameworks import series
from rl_insight_tui.frameworks.series import Series, SeriesBuilder
from rl_insight_tui.frameworks.signs import ClockSpan

_TIME, _ITEMS = 2, 3  # They are fields of a sample.
_AVAILABLE = "proc.memory.availableMB"  # It is of the whole host, despite its name.
_HOST_KEYS = ("proc.memory.", "memory")  # They begin so.
_GPU_KEY = regex(r"gpu\.(\d{1,3})\.(gpu|memoryAllocated(?:Bytes)?|powerWatts)(?:/l:(.*))?")
_GPU_MEASURES = {
    "gpu": series.GPU_USE,
    "memoryAllocated": series.GPU_MEMORY,
    "memoryAllocatedBytes": series.GPU_MEMORY_BYTES,
    "powerWatts": series.GPU_POWER,
}
_Columns: TypeAlias = dict[str, tuple[Ints, Floats]]  # By key, they have some records and their values.


def _own_key(key: str) -> str | None:
    """Returns our key for a GPU's measure, and one of the host's memory as it is."""
    if match := _GPU_KEY.fullmatch(key):
        # A label tells the hosts of a shared run apart, and may be a host's name.
        return f"{digest((match[3] or '').encode())}:{int(match[1])}/{_GPU_MEASURES[match[2]]}"
    return key if key.startswith(_HOST_KEYS) else None


def _values_in(records: Ints, columns: _Columns, key: str, default: Floats | float) -> Floats:
    if key not in columns:
        return np.full(len(records), default)
    own, values = columns[key]
    at = own.searchsorted(records).clip(max=len(own) - 1)
    return np.where(own[at] == records, values[at], default)


def _host_memory(columns: _Columns) -> Iterator[tuple[str, tuple[Ints, Floats]]]:
    """The host's size follows from a process's share of it, or else from the share that is in use."""
    for label in (key[len(_AVAILABLE) :] for key in columns if key.startswith(_AVAILABLE)):
        records, free_mib = columns[_AVAILABLE + label]
        own_mib = _values_in(records, columns, f"proc.memory.rssMB{label}", 0.0)
        own = _values_in(records, columns, f"proc.memory.percent{label}", 0.0)
        used = _values_in(records, columns, f"memory{label}", 100.0)
        used = _values_in(records, columns, f"memory_percent{label}", used)
        with np.errstate(all="ignore"):
            # An old wandb rounds its shares to two decimals, which is too coarse for a small process.
            is_fine = (own > 0) & (own != own.round(2))
            total_mib = np.where(is_fine, 100 * own_mib / own, 100 * free_mib / (100 - used))
            total_bytes, used_bytes = total_mib * 2**20, (total_mib - free_mib) * 2**20
        host, keep = f"{digest(label.removeprefix('/l:').encode())}:host", is_fine | (used < 100)
        yield f"{host}/{series.HOST_TOTAL}", (records[keep], total_bytes[keep])
        yield f"{host}/{series.HOST_USED}", (records[keep], used_bytes[keep])


class Samples:
    """Takes the records one by one, and parses them in batches."""

    def __init__(self, problems: ProblemLog) -> None:
        self._problems, self._rows = problems, SeriesBuilder(problems)
        self._batch, self._times_s, self._batch_bytes = list[bytes](), list[float](), 0
        self._first_s = self._last_s = math.nan

    @property
    def span(self) -> ClockSpan:
        """Samples go on for as long as the process lives."""
        return ClockSpan(self._first_s, self._last_s, is_epoch=True)

    def add(self, record: bytes) -> None:
        stamp = next((content for number, content in fields(record) if number == _TIME), b"")
        if time_s := seconds(stamp):
            self._first_s, self._last_s = min(time_s, self._first_s), max(time_s, self._last_s)
        # A record that begins with its items is parsed far sooner.
        self._batch.append(record.removeprefix(b"\x12%c%b" % (len(stamp) & 0x7F, stamp)))
        self._times_s.append(time_s)
        self._batch_bytes += len(record)
        if self._batch_bytes >= BATCH_BYTES:
            self._add_batch()

    def _add_batch(self) -> None:
        keys, names = Numbering[str](), Numbering[str]()
        found = record_numbers(self._batch, keys, _ITEMS)
        note_unparsed(self._problems, len(found.damaged))
        name = ints([names[own] if (own := _own_key(key)) else -1 for key in keys])[found.key]
        listed, keep = list(names), name >= 0
        by_name = by_key(name[keep], found.record[keep], found.value[keep])
        columns = {listed[number]: (records, values) for number, records, values in by_name}
        kept = {key: each for key, each in columns.items() if not key.startswith(_HOST_KEYS)}
        kept.update(_host_memory(columns))
        records = distinct_ints(concat(own for own, _ in kept.values()))
        rows = ((key, records.searchsorted(own), values) for key, (own, values) in kept.items())
        self._rows.add_many(0 * records, np.array(self._times_s)[records], rows)
        self._batch, self._times_s, self._batch_bytes = [], [], 0

    def series(self) -> Series:
        if self._batch:
            self._add_batch()
        return self._rows.series()
