"""Where sources are found and indexed: on this machine, or else on a Ray cluster (loader/cluster)."""

import os
import pickle
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Protocol

from rl_insight_tui.base.machine import default_workers
from rl_insight_tui.base.problems import Problem
from rl_insight_tui.formats.io.streams import DamagedStream, is_compressed, read_head
from rl_insight_tui.formats.io.table_rows import PARQUET_MAGIC
from rl_insight_tui.loader.cache import folder as cache
from rl_insight_tui.loader.discovery.refusals import Refusals
from rl_insight_tui.loader.discovery.survey import SourceVersion, Survey, refusal, survey
from rl_insight_tui.loader.discovery.walk import Unpack
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.loader.workers.pool import keep_ready, run_jobs
from rl_insight_tui.loader.workers.worker import Job, Outcome

# Less than this is indexed sooner than a worker process starts.
_IN_PROCESS_BYTES = 1_500_000
_SMALL_BYTES = 100_000
_MANY_SOURCES = 100
_FIRST_FEW = 12
_SHARED_BYTES = 100_000_000  # of text; a smaller file is nearly read before its helpers have started
_USUAL_INFLATION = 15
_MAX_HELPERS = 8  # with more, the worker's own inflating and storing set the pace

Outcomes = Generator[tuple[int, Outcome], None, None]  # by position, as they finish


class Backend(Protocol):
    def survey(self, paths: Sequence[Path]) -> Survey: ...

    def refusal(self, found: SourceVersion) -> Problem | None:
        """Returns what can be said against a source without a worker."""

    def index(self, pending: Sequence[SourceVersion], folders: Sequence[Path]) -> Outcomes:
        """Puts each source's shard into the first of this machine's `folders` that takes it."""

    def whereabouts(self, found: SourceVersion) -> str:
        """Ends a message about a source, if its path alone would not lead the user to it."""

    def close(self) -> None: ...


def shard_places(found: SourceVersion, folders: Sequence[Path]) -> list[bytes]:
    return [_absolute(folder, found.shard_name) for folder in folders]


def _absolute(path: Path, *names: str) -> bytes:
    return os.fsencode(os.path.join(path.absolute(), *names))


def helpers_for(size_bytes: int, total_bytes: int, cores: int, is_packed: Callable[[], bool]) -> int:
    """Returns how many helpers a file gets.

    A file that would still be read long after the others gets its share of the cores, less its worker.
    """
    if (share := round(cores * size_bytes / max(total_bytes, 1))) < 2:
        return 0
    text_bytes = size_bytes * (_USUAL_INFLATION if is_packed() else 1)
    return min(share - 1, _MAX_HELPERS) if text_bytes >= _SHARED_BYTES else 0


def first_few(pending: Sequence[SourceVersion]) -> int:
    """Returns how many of a list's files this process reads itself, so that its first rows come at once."""
    is_many = len(pending) >= _MANY_SOURCES
    is_quick = is_many and all(
        _is_small_file(each) and not _may_abort(each) for each in pending[-_FIRST_FEW:]
    )
    return _FIRST_FEW if is_quick else 0


class LocalBackend:
    def __init__(self, options: LoadOptions, checkpoint: Callable[[], None], is_list: bool = False) -> None:
        self._searches, self._use_cache, self._is_list = options.searches, options.use_cache, is_list
        self._jobs, self._checkpoint, self._niceness = options.jobs, checkpoint, options.niceness
        self._unpacker: Unpack | None = None
        self._refusals: Refusals | None = None
        self._accepted = 0  # It counts the sources that `index` will get next.

    def survey(self, paths: Sequence[Path]) -> Survey:
        if self._use_cache and not self._refusals:
            self._refusals = Refusals(cache.refusals_file(paths), _MANY_SOURCES)
        return survey(paths, self._unpack, self._searches)

    def _unpack(self, archive: Path, named_by_user: bool) -> tuple[Path, list[Problem]]:
        from rl_insight_tui.loader.discovery.unpack import Unpacker

        self._unpacker = self._unpacker or Unpacker(cache.scratch_folder(), self._checkpoint, self._use_cache)
        return self._unpacker(archive, named_by_user)

    def refusal(self, found: SourceVersion) -> Problem | None:
        problem = self._refusals.known(found) if self._refusals else None
        # So many files are worth workers, which can look into the further small ones themselves.
        if not problem and not (self._accepted >= _MANY_SOURCES and _is_small_file(found)):
            problem = refusal(found.source, self._checkpoint)
        if problem and self._refusals:
            self._refusals.add(found, problem)
        self._accepted += not problem
        return problem

    def index(self, pending: Sequence[SourceVersion], folders: Sequence[Path]) -> Outcomes:
        cores, total_bytes = self._jobs or default_workers(), sum(found.size_bytes for found in pending)
        jobs = [
            Job(
                found.source.shown_path,
                [_absolute(file) for file in found.source.files],
                shard_places(found, folders),
                helpers_for(found.size_bytes, total_bytes, cores, partial(_is_packed, found)),
                found.size_bytes < _SMALL_BYTES,
                self._accepted >= _MANY_SOURCES and _is_small_file(found),
            )
            for found in pending
        ]
        workers, self._accepted = min(cores, len(jobs)), 0
        if self._jobs is None and total_bytes < _IN_PROCESS_BYTES:
            # Damaged Parquet and a hostile pickle can end a process, which must only be a worker.
            workers = int(any(_may_abort(found) for found in pending))
        failed = []
        own = first_few(pending) if self._is_list else 0
        with closing(run_jobs(jobs, workers, self._checkpoint, self._niceness, own, own > 0)) as outcomes:
            for index, outcome in outcomes:
                if outcome.refusal and self._refusals:
                    self._refusals.add(pending[index], outcome.refusal)
                if outcome.shard or outcome.refusal or not workers:
                    yield index, outcome
                else:
                    failed.append(index)
        if failed:  # a worker that was killed for want of memory may well succeed alone
            keep_ready(0)
            with closing(run_jobs([jobs[index] for index in failed], 1, self._checkpoint)) as outcomes:
                yield from ((failed[index], outcome) for index, outcome in outcomes)

    def whereabouts(self, found: SourceVersion) -> str:
        return ""

    def close(self) -> None:
        if self._refusals:
            self._refusals.store()


def _is_small_file(found: SourceVersion) -> bool:
    return found.size_bytes < _SMALL_BYTES and len(found.source.files) == 1 and not found.source.archive


def _is_packed(found: SourceVersion) -> bool:
    try:
        return is_compressed(found.source.files[0])
    except OSError:  # indexing will say so
        return False


def _may_abort(found: SourceVersion) -> bool:
    try:
        return read_head(found.source.files[0], len(PARQUET_MAGIC)).startswith((PARQUET_MAGIC, pickle.PROTO))
    except (OSError, DamagedStream):  # indexing will say so
        return False
