"""Turns one source into one shard. This is all that a worker process does."""

import gc
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

from msgspec.structs import replace

from rl_insight_tui.base.problems import InputError, Problem, ProblemLog, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats import plugins
from rl_insight_tui.formats.model import Attachment, Batch, Format, Reading
from rl_insight_tui.formats.registry import detect
from rl_insight_tui.loader.cache.folder import UNFINISHED_SUFFIX
from rl_insight_tui.loader.cache.opened_files import Versions, watching
from rl_insight_tui.loader.cache.shard import BlocksByKind, CaptureSummary, Header, ShardWriter
from rl_insight_tui.loader.workers.capture_writer import CaptureWriter


def format_or_refusal(file: Path) -> Format | Problem:
    """Tells from a file's first bytes how to read it, or why it is not worth indexing."""
    try:
        return detect(file)
    except InputError as error:
        return Problem("", error.kind, 1, str(error), Severity.LOSS)
    except OSError as error:
        return Problem("", "unreadable_file", 1, error.strerror or str(error), Severity.LOSS)


def write_shard(
    source: str,
    files: Sequence[Path],
    shard: Path,
    checkpoint: Callable[[], None],
    helpers: int = 0,
    found: Format | None = None,
) -> None:
    """Indexes one of `files`, which are forms of the same capture, best first.

    Bad input ends up among the shard's problems. An OSError means that nothing was written. `checkpoint` is
    called between batches, and may raise to abandon the work. With `helpers`, that many further processes may
    parse a large file. The shard is the same. `found` is the format of a lone file, if that is known.
    """
    descriptor, unfinished = tempfile.mkstemp(UNFINISHED_SUFFIX, f"{os.getpid()}-", shard.parent)
    try:
        with open(descriptor, "w+b") as file, _collector_paused():
            writer = ShardWriter(file)
            opened: Versions = {}
            with watching(opened) if plugins.releases() else nullcontext():
                header = _best_reading(source, files, writer, checkpoint, helpers, found)
            writer.finish(replace(header, opened=opened))
        os.replace(unfinished, shard)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(unfinished)
        raise


def _best_reading(
    source: str,
    files: Sequence[Path],
    writer: ShardWriter,
    checkpoint: Callable[[], None],
    helpers: int,
    found: Format | None,
) -> Header:
    """Reads the first whole form, or else the first that yields anything."""
    readings: list[Header] = []
    for file in files:
        problems, summaries, attachments = (
            ProblemLog(source),
            list[CaptureSummary](),
            dict[str, BlocksByKind](),
        )
        try:
            with _reading(found or detect(file), file, problems, helpers) as items:
                summaries, attachments = _summary(items, writer, problems, checkpoint)
        except InputError as error:
            problems.add(error.kind, str(error), Severity.LOSS)
        name = f"{file.name}: " if len(files) > 1 else ""
        named = [replace(problem, message=printable(name + problem.message)) for problem in problems]
        readings.append(Header(source, summaries, named, attachments))
        if summaries and not any(summary.partial for summary in summaries):
            best = readings[-1]
            break
    else:
        best = next((reading for reading in readings if reading.summaries), readings[-1])
    severity = Severity.WARNING if best.summaries else Severity.LOSS
    passed_over = [
        replace(problem, severity=severity)
        for reading in readings
        for problem in reading.problems
        if reading is not best and problem.severity is Severity.LOSS
    ]
    return replace(best, problems=passed_over + best.problems)


@contextmanager
def _reading(found: Format, file: Path, problems: ProblemLog, helpers: int) -> Iterator[Reading]:
    if not helpers or not found.read_with_helpers:
        yield found.read(file, problems)
        return
    from rl_insight_tui.loader.workers.helpers import HelperProcesses

    with closing(HelperProcesses(helpers)) as processes:
        yield found.read_with_helpers(file, problems, processes)


def _summary(
    items: Reading, writer: ShardWriter, problems: ProblemLog, checkpoint: Callable[[], None]
) -> tuple[list[CaptureSummary], dict[str, BlocksByKind]]:
    summaries, loose = [], dict[str, BlocksByKind]()
    capture = CaptureWriter(writer, problems)
    for item in items:
        checkpoint()
        if isinstance(item, Batch):
            capture.add(item)
        elif isinstance(item, Attachment) and item.origin:
            loose.setdefault(item.origin, {}).setdefault(item.kind, []).append(writer.value(item.value))
        elif isinstance(item, Attachment):
            capture.attach(item)
        else:
            summaries.append(capture.finish(item))
            capture = CaptureWriter(writer, problems)
    if capture.attachments:
        loose[""] = capture.attachments
    if not any(summaries) and not loose:
        raise InputError("no_events", "the trace holds no event with a usable time")
    return [summary for summary in summaries if summary], loose


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pauses the garbage collector. Parsing makes millions of short-lived objects and no cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
