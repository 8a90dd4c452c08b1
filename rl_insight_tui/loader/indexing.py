"""Turns one source into one shard. This is all that a worker process does."""

import gc
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.formats.model import Batch
from rl_insight_tui.formats.registry import detect
from rl_insight_tui.loader.cache import UNFINISHED_SUFFIX
from rl_insight_tui.loader.digest import CaptureWriter
from rl_insight_tui.loader.shard import Digest, Header, ShardWriter


def write_shard(source: str, files: Sequence[Path], shard: Path, checkpoint: Callable[[], None]) -> None:
    """Index the first of `files` that can be read; the others are the same capture in another form.

    Bad input ends up among the shard's problems. An OSError means that nothing was written.
    `checkpoint` is called between batches, and may raise to abandon the work.
    """
    descriptor, unfinished = tempfile.mkstemp(UNFINISHED_SUFFIX, f"{os.getpid()}-", shard.parent)
    try:
        with open(descriptor, "w+b") as file, _collector_paused():
            writer = ShardWriter(file)
            failures = ProblemLog(source)
            for candidate in files:
                problems = ProblemLog(source)
                try:
                    digests = _digest(candidate, writer, problems, checkpoint)
                except InputError as error:
                    name = "" if str(candidate) == source else f"{candidate.name}: "
                    severity = Severity.LOSS if candidate is files[-1] else Severity.WARNING
                    failures.add(error.kind, f"{name}{error}", severity)
                else:
                    writer.finish(Header(source, digests, [*failures, *problems]))
                    break
            else:
                writer.finish(Header(source, [], [*failures, *problems]))
        os.replace(unfinished, shard)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(unfinished)


def _digest(
    file: Path, writer: ShardWriter, problems: ProblemLog, checkpoint: Callable[[], None]
) -> list[Digest]:
    digests = []
    capture = CaptureWriter(writer, problems)
    for item in detect(file).read(file, problems):
        checkpoint()
        if isinstance(item, Batch):
            capture.add(item)
        else:
            digests.append(capture.finish(item))
            capture = CaptureWriter(writer, problems)
    if not any(digests):
        raise InputError("no_events", "the trace holds no event with a usable time")
    return [digest for digest in digests if digest]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Parsing makes millions of short-lived objects and no cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
