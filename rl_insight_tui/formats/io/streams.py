"""Reads a file in pieces, decompressing by content and keeping whatever precedes damage."""

import codecs
import io
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import zstandard
from isal import isal_zlib

from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.formats.io import sqlite

PIECE_BYTES = 1 << 18  # with the objects that it is parsed into, about a core's own cache
HEAD_BYTES = 1 << 16  # what a format is detected from
MAX_INFLATION = 250  # real traces shrink 10 to 30 times
FREE_INFLATION_BYTES = 32_000_000
_GZIP_MAGIC, _ZSTD_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_ZSTD_SKIPPABLE_MAGIC = b"\x2a\x4d\x18"  # pzstd starts with such a frame
_GZIP_WINDOW = 31
_ZSTD_WINDOW_BYTES = 1 << 31  # the most that `zstd --long` writes; only what a file fills takes memory
_ZSTD_STEP_BYTES = 1 << 10  # inflates to 32 MB at most


class DamagedStream(Exception):
    """The error that a damaged stream raises after its last readable piece."""

    def __init__(self, message: str, kind: str = "truncated") -> None:
        super().__init__(message)
        self.kind = kind


def check_inflation(packed_bytes: int, unpacked_bytes: int) -> None:
    if unpacked_bytes > FREE_INFLATION_BYTES + MAX_INFLATION * packed_bytes:
        message = (
            f"it inflates past the limit of {MAX_INFLATION} times its size (unpack it, if that is right)"
        )
        raise DamagedStream(message, "over_limit")


def is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\3\4", b"PK\5\6"))


def is_archive(head: bytes) -> bool:
    return is_zip(head) or head[257:262] == b"ustar"


def may_be_profile(raw_head: bytes) -> bool:
    """Whether a file's first bytes are text, a database, Parquet, a flight-recorder dump, or compressed."""
    marks = (_GZIP_MAGIC, _ZSTD_MAGIC, sqlite.MAGIC, sqlite.WAL_MAGIC, codecs.BOM_UTF16_LE)
    is_metrics = raw_head.startswith(b":W&B") or b"brain.Event:" in raw_head[:64]  # wandb's, TensorBoard's
    is_dump = raw_head.startswith(b"\x80") and (b"pg_config" in raw_head or b"entries" in raw_head)
    return raw_head.startswith((*marks, b"PAR1")) or is_metrics or is_dump or b"\0" not in raw_head


def is_compressed(path: Path) -> bool:
    with path.open("rb") as file:
        magic = file.read(4)
    return magic.startswith((_GZIP_MAGIC, _ZSTD_MAGIC)) or magic[1:] == _ZSTD_SKIPPABLE_MAGIC


def read_pieces(path: Path, piece_bytes: int = PIECE_BYTES) -> Generator[bytes, None, None]:
    """Yields the content, decompressed and without a byte-order mark. A mark that says UTF-16 is obeyed."""
    with path.open("rb") as file:
        pieces = _unpacked(file, piece_bytes)
        first = next(pieces, b"")
        if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            yield from map(str.encode, codecs.iterdecode(chain([first], pieces), "utf-16", "replace"))
        elif first:
            yield first.removeprefix(codecs.BOM_UTF8) or next(pieces, b"")
            yield from pieces


def _unpacked(file: BinaryIO, piece_bytes: int) -> Iterator[bytes]:
    magic = file.read(4)
    file.seek(0)
    if magic.startswith(_GZIP_MAGIC):
        pieces = _gunzip(file, piece_bytes)
    elif magic == _ZSTD_MAGIC or magic[1:] == _ZSTD_SKIPPABLE_MAGIC:
        pieces = _unzstd(file, piece_bytes)
    else:
        yield from iter(lambda: file.read(piece_bytes), b"")
        return
    size_bytes = 0
    for piece in pieces:
        size_bytes += len(piece)
        check_inflation(file.tell(), size_bytes)
        yield piece


def read_head(path: Path, size_bytes: int = HEAD_BYTES) -> bytes:
    head = b""
    pieces = read_pieces(path, size_bytes)
    try:
        while len(head) < size_bytes and (piece := next(pieces, b"")):
            head += piece
    except DamagedStream:
        if not head:
            raise
    finally:
        pieces.close()
    return head


def _gunzip(file: BinaryIO, piece_bytes: int) -> Iterator[bytes]:
    done_bytes = 0
    try:
        for piece in _inflate(file, isal_zlib.decompressobj, piece_bytes):
            done_bytes += len(piece)
            yield piece
    except isal_zlib.error as error:  # type: ignore[misc]
        # The failing call threw its output away, so read up to the damage again in small steps.
        file.seek(0)
        salvaged = bytearray()
        try:
            for piece in _inflate(file, zlib.decompressobj, 256):
                salvaged += piece[max(done_bytes, 0) :]
                done_bytes -= len(piece)
        except (zlib.error, DamagedStream):
            pass
        if salvaged:
            yield bytes(salvaged)
        raise DamagedStream(f"the gzip data is corrupt ({error})", "corrupt_stream") from error


def _inflate(file: BinaryIO, new_inflater: Callable[[int], Any], piece_bytes: int) -> Iterator[bytes]:
    inflater, data = new_inflater(_GZIP_WINDOW), b""
    while True:
        data = data or file.read(1 << 16)
        if inflater.eof:  # another member may follow, after any padding
            if not data:
                return
            if not (data := data.lstrip(b"\0")):
                continue
            inflater = new_inflater(_GZIP_WINDOW)
        piece = inflater.decompress(data, piece_bytes)
        if piece:
            yield piece
        elif not data and not inflater.eof:
            raise DamagedStream("the gzip data is cut short")
        data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail


def _unzstd(file: BinaryIO, piece_bytes: int) -> Iterator[bytes]:
    # zstandard's stream reader takes a cut frame for the end of the file, so frames are fed by hand.
    decompressor = zstandard.ZstdDecompressor(max_window_size=_ZSTD_WINDOW_BYTES)
    frame, data, ready = decompressor.decompressobj(), b"", bytearray()
    damage = None
    try:
        while data := data or file.read(_ZSTD_STEP_BYTES):
            if frame.eof:
                frame = decompressor.decompressobj()
            ready += frame.decompress(data)
            data = frame.unused_data if frame.eof else b""
            while len(ready) >= piece_bytes:
                yield bytes(ready[:piece_bytes])
                del ready[:piece_bytes]
    except zstandard.ZstdError as error:
        damage = DamagedStream(f"the zstd data is corrupt ({error})", "corrupt_stream")
        if "memory" in str(error):
            message = (
                "its zstd window is over the limit of 2 GiB, or of memory; unpack it with zstd -d --long=31"
            )
            damage = DamagedStream(message, "over_limit")
    if ready:
        yield bytes(ready)
    if damage or not frame.eof:
        raise damage or DamagedStream("the zstd data is cut short")


def contains(path: Path, pattern: re.Pattern[bytes], within_bytes: int) -> bool:
    """Whether a short pattern occurs in the first `within_bytes` of the content."""
    carried = b""
    with closing(read_pieces(path)) as pieces, suppress(DamagedStream):
        for piece in pieces:
            if pattern.search(carried + piece):
                return True
            carried, within_bytes = piece[-256:], within_bytes - len(piece)
            if within_bytes <= 0:
                break
    return False


class PieceStream(io.RawIOBase):
    """Pieces as a file, for the libraries that want one."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._piece = pieces, memoryview(b"")
        self.read_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._piece = self._piece or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(self._piece))
        buffer[:size], self._piece = self._piece[:size], self._piece[size:]
        self.read_bytes += size
        return size


@contextmanager
def plain_copy(path: Path, problems: ProblemLog) -> Iterator[tuple[Path, bool]]:
    """Makes a plain copy in a private folder that goes afterwards, and says whether it is cut short."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="rl-insight-tui-") as folder:
        copy, is_cut = Path(folder, path.name), False
        with copy.open("wb") as file:
            try:
                file.writelines(read_pieces(path))
            except DamagedStream as error:
                is_cut = True
                problems.add(error.kind, f"{error}; kept what came before", Severity.LOSS)
        yield copy, is_cut
