"""The ends of logs: what was appended, for `--follow`, and the last lines of a long console."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PosixPath
from typing import BinaryIO

from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.formats.io.streams import PIECE_BYTES, is_compressed, read_head
from rl_insight_tui.formats.logs.console.detection import NAME as CONSOLE
from rl_insight_tui.formats.logs.growing import Growing
from rl_insight_tui.formats.logs.registry import GROWING
from rl_insight_tui.formats.model import Attachment, Reading
from rl_insight_tui.formats.registry import detect
from rl_insight_tui.loader.cache.folder import scratch_folder
from rl_insight_tui.loader.cache.shard import BlocksByKind, Header, ShardWriter
from rl_insight_tui.loader.capture import Attachments, read_shard
from rl_insight_tui.loader.discovery.survey import SourceVersion, as_expected
from rl_insight_tui.loader.discovery.walk import Source
from rl_insight_tui.loader.load import LoadedSource

_LAST_BYTES = 8_000_000
_CHECKED_BYTES = 256  # at each end of what was read, to tell a file that was written anew


class Tail:
    def __init__(self, reader: Growing) -> None:
        self._reader, self._read_bytes = reader, 0
        self._mark: tuple[int, bytes, bytes] | None = None
        self._changed_ns = 0

    @staticmethod
    def of(path: Path) -> "Tail | None":
        """Returns the tail of a log that can grow.

        It is None for any other file, and for a log that is compressed or not UTF-8.
        """
        new_reader = GROWING.get(detect(path).name)
        with path.open("rb") as file:
            is_plain = file.read(4) == read_head(path, 4)[:4]
        return Tail(new_reader(path)) if new_reader and is_plain else None

    def _mark_of(self, file: BinaryIO) -> tuple[int, bytes, bytes]:
        size = min(_CHECKED_BYTES, self._read_bytes)
        first, last = (os.pread(file.fileno(), size, at) for at in (0, self._read_bytes - size))
        return os.fstat(file.fileno()).st_ino, first, last

    def read(self, found: SourceVersion, checkpoint: Callable[[], None]) -> LoadedSource | None:
        """Reads the new lines. Returns None if the file is no longer what was read, with more after it."""
        with found.source.path.open("rb") as file:
            status = os.fstat(file.fileno())
            was_edited = status.st_size == self._read_bytes and status.st_mtime_ns != self._changed_ns
            if self._mark and (was_edited or self._mark != self._mark_of(file)):
                return None
            file.seek(self._read_bytes)
            while piece := file.read(min(PIECE_BYTES, max(0, status.st_size - self._read_bytes))):
                checkpoint()
                self._reader.feed(piece)
                self._read_bytes += len(piece)
            self._mark, self._changed_ns = self._mark_of(file), status.st_mtime_ns
        problems = ProblemLog(found.source.shown_path)
        shard = attachments_shard(found.source, self._reader.reading(problems), problems)
        _, attachments, found_problems = read_shard(found.source, shard, is_old=False)
        return LoadedSource(
            found, [as_expected(found.source, each) for each in found_problems], (), attachments, shard
        )


def last_lines(found: SourceVersion) -> list[Attachments]:
    """Returns what a console's last few megabytes hold, as if they were all of it.

    Any other file gives nothing.
    """
    path = found.source.files[0]
    if detect(path).name != CONSOLE or is_compressed(path):
        return []
    reader, problems = GROWING[CONSOLE](path), ProblemLog("")
    with path.open("rb") as file:
        file.seek(max(0, found.size_bytes - _LAST_BYTES))
        reader.feed(file.read(_LAST_BYTES).partition(b"\n")[2])
    shard = attachments_shard(found.source, reader.reading(problems), problems)
    return list(read_shard(found.source, shard, is_old=False)[1])


def read_on(
    tail: Tail | None, found: SourceVersion, checkpoint: Callable[[], None]
) -> tuple[Tail, LoadedSource] | None:
    """Reads on in a log that has grown.

    None leaves the source to the loader, which also says what is wrong with it.
    """
    try:
        if tail and (result := tail.read(found, checkpoint)):
            return tail, result
        if (tail := Tail.of(found.source.path)) and (result := tail.read(found, checkpoint)):
            return tail, result
    except (InputError, OSError):
        pass
    return None


class _ShardPath(PosixPath):
    """The path of a shard that is deleted with the last run that uses it.

    Unlike a plain path, it can be watched.
    """


@contextmanager
def _new_shard() -> Iterator[tuple[Path, ShardWriter]]:
    try:
        with tempfile.NamedTemporaryFile(dir=scratch_folder(), delete=False) as file:
            weakref.finalize(shard := _ShardPath(file.name), Path(file.name).unlink, True)
            yield shard, ShardWriter(file.file)  # type: ignore[arg-type]
    except OSError as error:
        raise InputError("no_space", f"no folder can hold the log's rows ({error}); set TMPDIR") from error


def attachments_shard(source: Source, reading: Reading, problems: ProblemLog) -> Path:
    with _new_shard() as (shard, writer):
        blocks: BlocksByKind = {}
        try:
            for item in reading:
                if isinstance(item, Attachment):
                    blocks.setdefault(item.kind, []).append(writer.value(item.value))
        except InputError as error:
            problems.add(error.kind, str(error), Severity.LOSS)
        writer.finish(Header(source.shown_path, [], list(problems), {"": blocks} if blocks else {}))
    return shard
