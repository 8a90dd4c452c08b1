"""TensorBoard's event files: records with checksums, of which we keep the scalars."""

import json
import math
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import google_crc32c
import numpy as np

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.formats.logs.growing import copy_problems, fed
from rl_insight_tui.formats.logs.protobuf import DAMAGE, fields, varint
from rl_insight_tui.formats.logs.settings import listed
from rl_insight_tui.formats.model import Attachment, Format, Reading
from rl_insight_tui.frameworks.counting import with_own_count
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.registry import FRAMEWORKS
from rl_insight_tui.frameworks.series import (
    ELAPSED,
    MAX_STEP,
    ROWS,
    Column,
    LoggedRows,
    Row,
    Series,
    SeriesBuilder,
)
from rl_insight_tui.frameworks.settings import SETTINGS, Meaning, Stated, Value

NAME = "tensorboard"
MAX_RECORD_BYTES = 256_000_000
_HEADER_BYTES, _CRC_BYTES = 12, 4
_PACK_CRC = struct.Struct("<I").pack
_SESSION_LOG, _SESSION_START = 7, b"\x08\x01"
_ANY_HEADER = regex(rb"(?=.{4}\0{4}.{4}\x09)", re.DOTALL)  # an event begins with its time
# Nearly every event is a time, a step, and one tag with one float.
_USUAL = regex(rb"\x09(.{8})(?:\x10([\x80-\xff]{0,9}[\0-\x7f]))?(\x2a.{1,400}\x15)(.{4})", re.DOTALL)
# CleanRL and its many descendants log their arguments as a table in Markdown.
_TABLE_TAG, _TABLE_ROW = b"hyperparameters/text_summary", regex(r"(?m)^\|(\w{1,80})\|([^|\n]{1,200})\|$")
_DOUBLE, _FLOAT = struct.Struct("<d").unpack, struct.Struct("<f").unpack
# By a tensor's dtype: the field that may hold its value, and how its content is packed.
_TENSORS = {1: (5, "<f"), 2: (6, "<d"), 3: (7, "<i"), 9: (10, "<q")}
_CONFIG_TAGS = {each.logs.config_tag.encode(): each for each in FRAMEWORKS if each.logs.config_tag}
# A run's total is logged under its last step, but only after the last checkpoint.
_TOTALS = {key for each in FRAMEWORKS for key in each.logs.keys.get(Key.RUNTIME, ())}


def checksum(data: bytes) -> bytes:
    """CRC-32C, masked as TensorFlow does."""
    crc = google_crc32c.value(data)
    return _PACK_CRC((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def _tensor_value(tensor: bytes) -> float | None:
    parts = dict(fields(tensor))
    number, packing = _TENSORS.get(varint(parts.get(1, b"\0"))[0], (0, ""))
    if not packing or parts.get(2):  # text, or a shape
        return None
    if 4 in parts or packing in ("<f", "<d"):
        return float(struct.unpack(packing, parts.get(4) or parts.get(number, b""))[0])
    return float(np.uint64(varint(parts.get(number, b"\0"))[0] % 2**64).astype(np.int64))


def _scalars(summary: bytes) -> Iterator[tuple[str, float]]:
    """Text, images and hyperparameters are passed over."""
    for number, value in fields(summary):
        parts = dict(fields(value)) if number == 1 else {}
        scalar = _FLOAT(parts[2])[0] if 2 in parts else _tensor_value(parts[8]) if 8 in parts else None
        if scalar is not None and (tag := parts.get(1)) and not tag.startswith(b"_hparams_"):
            yield tag.decode("utf-8", "replace"), scalar


class EventReader:
    def __init__(self) -> None:
        self._problems = ProblemLog("")
        self._rows, self._purge_step = SeriesBuilder(self._problems), list[int]()
        self._rest, self._wanted_bytes = bytearray(), 0
        self._lengths: dict[bytes, int] = {}  # by header, once its checksum has held
        self._tags: dict[bytes, str] = {}  # by the bytes of a usual event that lead up to its value
        self._is_lost = False  # in damage, until a header holds again
        self._step, self._time, self._row = 0, b"", dict[str, float]()
        self._packed_step: bytes | None = None
        self._table: dict[str, Value] = {}
        self._config: tuple[Framework, float, Stated] | None = None  # It has the time at which it was logged.

    def feed(self, data: bytes) -> None:
        self._rest += data
        if len(self._rest) < self._wanted_bytes:
            return
        data = bytes(self._rest)
        bounds, used_bytes = self._records(data)
        del self._rest[:used_bytes]
        match, tags = _USUAL.fullmatch, self._tags
        for start, end in bounds:
            if checksum(data[start:end]) != data[end : end + _CRC_BYTES]:
                self._note_damage()
                continue
            if usual := match(data, start, end):
                time, packed_step, lead, value = usual.groups()
                if tag := tags.get(lead):
                    self._add(time, packed_step, tag, _FLOAT(value)[0])
                    continue
            try:
                self._event(data, start, end, usual[3] if usual else b"")
            except DAMAGE:
                self._note_damage()

    def _note_damage(self) -> None:
        self._problems.add("bad_record", "damaged records were left out", Severity.LOSS)

    def _records(self, data: bytes) -> tuple[list[tuple[int, int]], int]:
        """Where each whole event lies, and how many bytes are done with."""
        bounds, at, self._wanted_bytes = [], 0, 0
        while (start := at + _HEADER_BYTES) < len(data):
            header = data[at:start]
            if (length := self._lengths.get(header)) is None:
                length = int.from_bytes(header[:8], "little")
                if length > MAX_RECORD_BYTES or checksum(header[:8]) != header[8:]:
                    if not self._is_lost:
                        self._note_damage()
                    self._is_lost, found = True, _ANY_HEADER.search(data, at + 1)
                    at = found.start() if found else max(at + 1, len(data) - _HEADER_BYTES)
                    continue
                self._lengths[header] = length
            self._is_lost = False
            if start + length + _CRC_BYTES > len(data):
                self._wanted_bytes = _HEADER_BYTES + length + _CRC_BYTES
                break
            bounds.append((start, start + length))
            at = start + length + _CRC_BYTES
        return bounds, at

    def _event(self, data: bytes, start: int, end: int, lead: bytes) -> None:
        event = dict(fields(data[start:end]))
        scalars = list(_scalars(event.get(5, b"")))
        if event.get(_SESSION_LOG, b"").startswith(_SESSION_START):
            self._purge_step.append(min(varint(event.get(2, b"\0"))[0], MAX_STEP))
        if len(scalars) == 1 and lead.endswith(scalars[0][0].encode() + b"\x15"):
            self._tags[lead] = scalars[0][0]
        if len(event.get(1, b"")) not in (0, 8):
            raise ValueError
        for tag, value in scalars:
            self._add(event.get(1, b""), event.get(2), tag, value)
        if not scalars and 1 in event and 5 in event and not self._config:
            parts = dict(fields(dict(fields(event[5])).get(1, b"")))
            if framework := _CONFIG_TAGS.get(parts.get(1, b"")):
                with suppress(ValueError, AttributeError, RecursionError):
                    values = listed(json.loads(dict(fields(parts.get(8, b""))).get(8, b"")).items())
                    self._config = framework, _DOUBLE(event[1])[0], Stated(values)
            elif parts.get(1) == _TABLE_TAG:
                text = dict(fields(parts.get(8, b""))).get(8, b"").decode("utf-8", "replace")
                self._table = listed(_TABLE_ROW.findall(text))

    def _with_first_row_timed(self, series: Series) -> Series:
        """The config is logged as training begins. A launch that resumes has an unknown first step."""
        assert self._config
        framework, began_s, stated = self._config
        stride = framework.settings_in(stated.values).count(Meaning.LOG_INTERVAL)
        if not (pace := framework.logs.pace_column(series)) or series.steps[pace.rows[0]] > (stride or 0):
            return series
        first = Column.of(ELAPSED, pace.rows[:1], series.times_s[pace.rows[:1]] - began_s)
        return Series.of(series.steps, series.times_s, [*series.columns, first])

    def _add(self, time: bytes, packed_step: bytes | None, tag: str, value: float) -> None:
        """A row is the scalars of one step that follow each other."""
        if packed_step != self._packed_step or tag in self._row or tag in _TOTALS:
            step = varint(packed_step)[0] if packed_step else 0
            if step > MAX_STEP:  # negative, as some loggers number what comes before training
                self._problems.add("bad_step", "scalars with a negative step were left out", Severity.NOTE)
                return
            if self._row and (step != self._step or tag in self._row or tag in _TOTALS):
                self._rows.add(*self._open_row())
                self._row = {}
            self._step, self._packed_step = step, packed_step
        self._time, self._row[tag] = time, value

    def _open_row(self) -> Row:
        return self._step, _DOUBLE(self._time)[0] if self._time else math.nan, self._row

    def reading(self, problems: ProblemLog) -> Reading:
        copy_problems(self._problems, problems)
        if self._rest and not self._is_lost:
            message = "it ends inside a record, as while a run goes on or after it was killed"
            problems.add("open_record", message, Severity.NOTE)
        series = self._rows.series([self._open_row()] if self._row else [])
        if self._config:
            series = self._with_first_row_timed(series)
            yield Attachment(SETTINGS, self._config[2])
        elif self._table:
            yield Attachment(SETTINGS, Stated(self._table))
        rows = LoggedRows(NAME, series, purge_step=min(self._purge_step, default=None))
        yield Attachment(ROWS, with_own_count(rows))


def _matches(path: Path, head: bytes) -> bool:
    has_header = len(head) > _HEADER_BYTES and checksum(head[:8]) == head[8:_HEADER_BYTES]
    return has_header and (b"brain.Event:" in head[:64] or "tfevents" in path.name)


FORMAT = Format(NAME, _matches, lambda path, problems: fed(EventReader(), path, problems))
