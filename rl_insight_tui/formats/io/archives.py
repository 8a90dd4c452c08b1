"""Lists the members of a tar or zip archive as streams. Writes nothing."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, NamedTuple

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.formats.io.streams import DamagedStream, PieceStream, is_zip, read_head, read_pieces

# zipfile raises RuntimeError for a password, and ValueError for a damaged offset or name.
ERRORS = (
    DamagedStream, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError,
    ValueError,
)  # fmt: skip


class Member(NamedTuple):
    name: str
    size_bytes: int
    content: IO[bytes] | None  # None for a link or a device; readable until the next member


def members(path: Path) -> Iterator[Member]:
    """Yields an archive's members. Reading may raise one of ERRORS, after all that precedes the damage."""
    return _zip_members(path) if is_zip(read_head(path, 4)) else _tar_members(path)


def _zip_members(path: Path) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        if any(name.endswith("/data.pkl") for name in archive.namelist()[:8]):
            raise InputError("foreign_file", "a torch checkpoint, not a profile")
        for info in archive.infolist():
            if info.header_offset < 0:  # zipfile would fail as if the disk had
                raise zipfile.BadZipFile("a member's offset is corrupt")
            if not info.is_dir():
                with archive.open(info) as content:
                    yield Member(info.filename.replace("\\", "/"), info.file_size, content)


def _tar_members(path: Path) -> Iterator[Member]:
    with closing(read_pieces(path)) as pieces:
        stream = _Stream(pieces)
        with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 14) as archive:
            for info in archive:
                if not info.isdir():
                    yield Member(info.name, info.size, archive.extractfile(info) if info.isfile() else None)
            end_bytes = archive.offset + tarfile.BLOCKSIZE
        # tarfile takes a cut or damaged header for the end of the archive. The true end is zeros.
        while rest := stream.read(1 << 16):
            if rest.strip(b"\0"):
                raise DamagedStream("a member's header is corrupt", "corrupt_stream")
        if stream.read_bytes < end_bytes or stream.last_data_bytes > archive.offset:
            raise DamagedStream("the tar data is cut short")


class _Stream(PieceStream):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        super().__init__(self._noting_data(pieces))
        self.last_data_bytes = 0

    def _noting_data(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            if data_bytes := len(piece.rstrip(b"\0")):
                self.last_data_bytes = self.read_bytes + data_bytes
            yield piece
