"""The cache's file format: checksummed, compressed blocks, then a footer that locates the header."""

import builtins
import io
import os
import struct
import sys
import threading
from array import array
from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeAlias, TypeVar, cast

import msgspec
import numpy as np
import zstandard

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.machine import give_way
from rl_insight_tui.base.problems import Problem
from rl_insight_tui.formats.model import Identity, RecordedRange

Block: TypeAlias = tuple[int, int]  # offset and size in bytes
BlocksByKind: TypeAlias = dict[str, list[Block]]
Value = TypeVar("Value")

_MAGIC = b"RLITSHRD"
_FOOTER = struct.Struct("<QQ8s")
_FAST_LEVEL = -3  # a third larger than level 1 on trace JSON, in 70% of the time


class CorruptShard(Exception):
    pass


class EventColumns(NamedTuple):
    start_ns: Ints
    duration_ns: Ints
    label: Ints  # a position in the capture's labels
    link: Ints
    record: Ints  # a position in the batch's records


class CollectiveColumns(NamedTuple):
    start_ns: Ints
    end_ns: Ints
    launch_ns: Ints  # -1 if unknown
    label: Ints
    event: Ints
    detail: Ints  # a position in `Collectives.details`


class IntervalColumns(NamedTuple):
    starts_ns: Ints
    ends_ns: Ints


class IdleCause(IntEnum):
    """The causes of idle time, which store/idle_causes.py describes."""

    PROFILER = 0
    LAUNCH = 1
    QUEUED = 2
    UNRECORDED = 3
    HOST = 4
    EDGES = 5
    UNLAUNCHED = 6
    GRAPH_CAPTURE = 7


class CauseColumns(NamedTuple):
    """Stretches whose idle time has one cause. They reach across work, which keeps them few."""

    starts_ns: Ints
    ends_ns: Ints
    cause: Ints


Table = TypeVar("Table", EventColumns, CollectiveColumns, IntervalColumns, CauseColumns)


class EventGroup(msgspec.Struct, array_like=True, gc=False):
    """A group of batches that are stored together. Their time bounds let a window skip them."""

    columns: Block  # EventColumns
    records: list[tuple[Block, int]]  # of each batch, with its number of rows
    rows: int
    start_ns: int
    end_ns: int


class Ranges(msgspec.Struct):
    """The host ranges that phases and steps are made from, by start."""

    names: list[str] = []
    starts_ns: Sequence[int] = []
    ends_ns: Sequence[int] = []
    begins_ns: Sequence[int] = []  # when the range had begun, and the device work launched before had ended
    settled_ns: Sequence[int] = []  # when the range, and all the device work that it launched, had ended
    recorded: list[RecordedRange] = []
    nested: bool = False

    def compact(self) -> "Ranges":
        """Returns the ranges in a sixth of the memory, since a run keeps those of all its captures."""
        times = (array("q", each) for each in (self.starts_ns, self.ends_ns, self.begins_ns, self.settled_ns))
        starts_ns, ends_ns, begins_ns, settled_ns = times
        names = list(map(sys.intern, self.names))
        return Ranges(names, starts_ns, ends_ns, begins_ns, settled_ns, self.recorded, self.nested)


class Collectives(msgspec.Struct):
    """A capture's communication events, by start."""

    columns: Block  # CollectiveColumns
    details: Block  # list[Collective]


class CaptureSummary(msgspec.Struct):
    """The summary of one capture in a shard. Times leave out `base_ns`."""

    format: str
    identity: Identity
    base_ns: int | None
    partial: bool
    start_ns: int
    end_ns: int
    valid_ns: tuple[int, int]  # events that reach outside these times are absurd
    events: int
    fingerprint: int  # equal for two copies of a capture
    opening: int  # the same for the first few events, which a cut copy also has
    host_only: bool
    has_states: bool
    work: tuple[Block, Block, Block]  # merged compute, comm and copy intervals
    compute_ns: int
    ranges: Block
    collectives: Collectives
    labels: Block
    groups: Block
    reconstructed: bool
    causes: Block  # CauseColumns
    unknown: Block | None  # IntervalColumns: time whose state the capture cannot tell. It holds no work
    holes: int  # the stretches of `unknown`
    states_lost: bool  # all of it is unknown
    left_out: list[int]  # events whose duration cannot be true
    attachments: BlocksByKind = {}


class Header(msgspec.Struct):
    source: str
    summaries: list[CaptureSummary]
    problems: list[Problem]
    attachments: dict[str, BlocksByKind] = {}  # those of no capture, by origin
    opened: dict[bytes, list[int]] = {}  # see opened_files.py


class _OfThread(threading.local):
    """A thread's own decompressor. Making one takes longer than reading a small capture."""

    def __init__(self) -> None:
        self.decompress = zstandard.ZstdDecompressor().decompress


_THREAD = _OfThread()
_decoder = cache(msgspec.msgpack.Decoder)


class ShardReader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def bytes(self, block: Block) -> bytes:
        give_way()
        try:
            return _THREAD.decompress(os.pread(self._file.fileno(), block[1], block[0]))
        except (zstandard.ZstdError, MemoryError, OverflowError) as error:
            raise CorruptShard(str(error)) from error

    def columns(self, block: Block, table: type[Table]) -> Table:
        return table(*np.frombuffer(self.bytes(block), "<i8").reshape(len(table._fields), -1))

    def value(self, block: Block, value_type: type[Value]) -> Value:
        try:
            return cast(Value, _decoder(cast(Hashable, value_type)).decode(self.bytes(block)))
        except msgspec.DecodeError as error:
            raise CorruptShard(str(error)) from error

    def header(self) -> Header:
        footer_at = os.fstat(self._file.fileno()).st_size - _FOOTER.size
        if footer_at < 0:
            raise CorruptShard("no footer")
        offset, size, magic = _FOOTER.unpack(os.pread(self._file.fileno(), _FOOTER.size, footer_at))
        if magic != _MAGIC or offset + size != footer_at:
            raise CorruptShard("no footer")
        return self.value((offset, size), Header)


def compressor() -> Callable[[bytes | memoryview], bytes]:
    return zstandard.ZstdCompressor(level=_FAST_LEVEL, write_checksum=True).compress


class ShardWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._compress = compressor()

    def bytes(self, data: bytes | memoryview) -> Block:
        return self.packed(self._compress(data))

    def packed(self, data: builtins.bytes) -> Block:
        """Writes what a `compressor` has already made."""
        return self._file.tell(), self._file.write(data)

    def columns(self, columns: Table) -> Block:
        return self.bytes(np.array(columns, "<i8").tobytes())

    def value(self, value: object) -> Block:
        return self.bytes(msgspec.msgpack.encode(value))

    def reader(self) -> ShardReader:
        """Reads back what has been written so far."""
        self._file.flush()
        return ShardReader(self._file)

    def finish(self, header: Header) -> None:
        self._file.write(_FOOTER.pack(*self.value(header), _MAGIC))
        self._file.flush()


def open_shard(path: Path) -> BinaryIO:
    return io.FileIO(path)
