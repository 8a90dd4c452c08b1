"""Shards that the main process writes for itself, of what no single file holds. They are never cached."""

import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PosixPath

from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.formats.model import Attachment, Reading
from rl_insight_tui.loader.cache.folder import scratch_folder
from rl_insight_tui.loader.cache.shard import BlocksByKind, Header, ShardWriter
from rl_insight_tui.loader.discovery.walk import Source


class _ShardPath(PosixPath):
    """Unlike a plain path it can be watched, so its file goes with the last run that uses it."""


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
