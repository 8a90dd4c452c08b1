"""Reads a file in pieces, decompressing by content and keeping whatever precedes damage."""

import zlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import zstandard
from isal import isal_zlib

PIECE_BYTES = 1 << 19
_GZIP_MAGIC, _ZSTD_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_GZIP_WINDOW = 31


class DamagedStream(Exception):
    """Raised after the last readable piece."""


def read_pieces(path: Path, piece_bytes: int = PIECE_BYTES) -> Generator[bytes, None, None]:
    with path.open("rb") as file:
        magic = file.read(4)
        file.seek(0)
        if magic.startswith(_GZIP_MAGIC):
            yield from _gunzip(file, piece_bytes)
        elif magic == _ZSTD_MAGIC:
            yield from _unzstd(file, piece_bytes)
        else:
            yield from iter(lambda: file.read(piece_bytes), b"")


def read_head(path: Path, size_bytes: int = 1 << 16) -> bytes:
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
        raise DamagedStream(f"the gzip data is corrupt ({error})") from error


def _inflate(file: BinaryIO, new_inflater: Callable[[int], Any], piece_bytes: int) -> Iterator[bytes]:
    inflater, data = new_inflater(_GZIP_WINDOW), b""
    while True:
        data = data or file.read(1 << 15)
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
    reader = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)
    try:
        yield from iter(lambda: reader.read1(piece_bytes), b"")
    except zstandard.ZstdError as error:
        raise DamagedStream(f"the zstd data is corrupt ({error})") from error
