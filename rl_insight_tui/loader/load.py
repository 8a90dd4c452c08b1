"""From paths to captures: discover, take what the cache has, and index the rest."""

import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec

from rl_insight_tui.base.machine import default_workers
from rl_insight_tui.base.problems import InputError, Problem, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.registry import detect
from rl_insight_tui.loader import cache
from rl_insight_tui.loader.capture import Attachments, Capture, read_captures
from rl_insight_tui.loader.discover import Source, discover
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.loader.pool import run_jobs
from rl_insight_tui.loader.selection import select
from rl_insight_tui.loader.shard import CorruptShard
from rl_insight_tui.loader.worker import Job, Outcome

# Less than this is indexed sooner than a worker process starts.
_IN_PROCESS_BYTES = 1_500_000


@dataclass
class Loaded:
    """The state of a load, which grows as sources finish."""

    captures: list[Capture] = field(default_factory=list)
    attachments: list[Attachments] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    to_index: int = 0
    indexed: int = 0
    from_cache: int = 0
    filtered_out: int = 0


def load_captures(
    paths: Sequence[Path],
    options: LoadOptions,
    on_progress: Callable[[Loaded], None] = lambda loaded: None,
    checkpoint: Callable[[], None] = lambda: None,
) -> Loaded:
    """`checkpoint` is called often, and may raise to abandon the load."""
    load = _Load(Loaded(), options)
    found, load.loaded.problems = discover(paths, partial(load.unpack, checkpoint=checkpoint))
    sources = select(found, options)
    load.loaded.filtered_out = len(found) - len(sources)
    pending = []
    for source in sources:
        checkpoint()
        if name := load.take_or_defer(source):
            pending.append((source, name))
    if pending:
        load.index(pending, on_progress, checkpoint)
    return load.loaded


class _Load:
    def __init__(self, loaded: Loaded, options: LoadOptions) -> None:
        self.loaded, self._options = loaded, options
        self._folder = cache.cache_folder() if options.use_cache else None
        self._in_use: set[Path] = set()
        self._warned_of_cache = False

    def unpack(
        self, archive: Path, named_by_user: bool, checkpoint: Callable[[], None]
    ) -> tuple[Path, list[Problem]]:
        from rl_insight_tui.loader.unpack import unpack  # most loads need neither tarfile nor zipfile

        folder, problems = unpack(archive, named_by_user, self._folder, checkpoint)
        self._in_use.add(folder.parent)
        return folder, problems

    def take_or_defer(self, source: Source) -> str | None:
        """The name of the shard to make, or None if the source needs no indexing."""
        if source.facts.skip_reason and not source.named_by_user:
            self._report(source, "skipped_file", f"skipped: {source.facts.skip_reason}", Severity.NOTE)
            return None
        try:
            name = cache.shard_name([*source.files, *source.side_files])
            if self._folder and self._take(source, self._folder / name):
                self.loaded.from_cache += 1
                cache.mark_used(self._folder / name)
                return None
            if len(source.files) == 1:  # so that checkpoints and the like never reach a worker
                detect(source.files[0])
        except InputError as error:
            expected = (
                source.named_by_user or source.facts.looks_like_trace or error.kind == "unreadable_file"
            )
            # A job that died before its first write leaves an empty trace under any name.
            expected |= error.kind == "empty_file" and source.path.suffix == ".json"
            self._report(source, error.kind, str(error), Severity.LOSS if expected else Severity.NOTE)
        except OSError as error:
            self._report(source, "unreadable_file", error.strerror or str(error), Severity.LOSS)
        else:
            return name
        return None

    def index(
        self,
        pending: list[tuple[Source, str]],
        on_progress: Callable[[Loaded], None],
        checkpoint: Callable[[], None],
    ) -> None:
        max_bytes = cache.limit_bytes()
        folders = self._shard_folders()
        jobs = [
            Job(
                source.shown_path,
                [os.fsencode(file.absolute()) for file in source.files],
                [os.fsencode(folder.absolute() / name) for folder in folders],
            )
            for source, name in pending
        ]
        workers = min(self._options.jobs or default_workers(), len(jobs))
        if (
            self._options.jobs is None
            and sum(_size_bytes(source) for source, _ in pending) < _IN_PROCESS_BYTES
        ):
            workers = 0
        self.loaded.to_index = len(jobs)
        on_progress(self.loaded)
        with closing(_run_with_retry(jobs, workers, checkpoint)) as outcomes:
            for index, outcome in outcomes:
                self._finish(pending[index][0], outcome)
                self.loaded.indexed += 1
                on_progress(self.loaded)
        if self._folder:
            cache.evict(self._folder.absolute(), max_bytes, self._in_use)

    def _shard_folders(self) -> list[Path]:
        folders = []
        if self._folder:
            try:
                cache.prepare(self._folder)
                folders.append(self._folder)
            except OSError as error:
                self._warn_of_cache(error.strerror or str(error))
        try:
            folders.append(cache.scratch_folder())
        except OSError as error:
            if not folders:
                message = f"no folder can hold the index ({error}); set {cache.FOLDER_VARIABLE} or TMPDIR"
                raise InputError("no_space", message) from error
        return folders

    def _finish(self, source: Source, outcome: Outcome) -> None:
        if outcome.shard and self._take(source, Path(os.fsdecode(outcome.shard))):
            if outcome.error:
                self._warn_of_cache(outcome.error)
        else:
            message = f"not loaded: {outcome.error or 'its index could not be read back'}"
            self._report(source, "load_failed", message, Severity.LOSS)

    def _take(self, source: Source, shard: Path) -> bool:
        try:
            captures, header = read_captures(source, shard)
        except (OSError, CorruptShard):
            return False
        self._in_use.add(shard.absolute())
        self.loaded.captures += captures
        if header.attachments:
            self.loaded.attachments.append(Attachments(source, shard, header.attachments))
        for problem in header.problems:  # the shard may have been made through another path
            shown = msgspec.structs.replace(
                problem, path=source.shown_path, message=printable(problem.message)
            )
            self.loaded.problems.append(shown)
        return True

    def _warn_of_cache(self, cause: str) -> None:
        if not self._warned_of_cache:
            self._warned_of_cache = True
            message = f"the cache cannot be written ({cause}), so the next load will be as slow"
            self.loaded.problems.append(
                Problem(printable(str(self._folder)), "cache_unwritable", 1, message, Severity.WARNING)
            )

    def _report(self, source: Source, kind: str, message: str, severity: Severity) -> None:
        self.loaded.problems.append(Problem(source.shown_path, kind, 1, printable(message), severity))


def _run_with_retry(
    jobs: list[Job], workers: int, checkpoint: Callable[[], None]
) -> Generator[tuple[int, Outcome], None, None]:
    """A worker that was killed for want of memory may well succeed alone."""
    failed = []
    with closing(run_jobs(jobs, workers, checkpoint)) as outcomes:
        for index, outcome in outcomes:
            if outcome.shard or not workers:
                yield index, outcome
            else:
                failed.append(index)
    if failed:
        with closing(run_jobs([jobs[index] for index in failed], 1, checkpoint)) as outcomes:
            yield from ((failed[index], outcome) for index, outcome in outcomes)


def _size_bytes(source: Source) -> int:
    try:
        return source.files[0].stat().st_size
    except OSError:  # gone since it was found; indexing will say so
        return 0
