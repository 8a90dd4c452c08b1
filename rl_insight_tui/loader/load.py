"""From paths to captures: discover, take what the cache has, and index the rest."""

import errno
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path

import msgspec

from rl_insight_tui.base.problems import InputError, Problem, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.loader.cache import folder as cache
from rl_insight_tui.loader.cache.shard import CorruptShard
from rl_insight_tui.loader.capture import Attachments, Capture, read_shard
from rl_insight_tui.loader.discovery.survey import (
    SourceVersion,
    as_expected,
    is_worth_saying,
    problem_of,
    refusal_of,
    select,
)
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.loader.workers.backend import Backend, LocalBackend, first_few
from rl_insight_tui.loader.workers.worker import Outcome

_LONG_BYTES = 500_000_000
_MAX_SHARD_FACTOR = 3  # of its source's size: a shard is packed less tightly than gzip

MAX_HOLES = 10_000  # in a run
MIN_HOLES = 4  # that a capture keeps, however many captures have some


@dataclass
class Loaded:
    """The state of a load, which grows as sources finish."""

    paths: tuple[Path, ...] = ()  # as the user gave them
    captures: list[Capture] = field(default_factory=list)
    attachments: list[Attachments] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    to_index: int = 0
    indexed: int = 0
    first_few: int = 0  # So many are indexed at once, ahead of the rest.
    from_cache: int = 0
    filtered_out: int = 0
    long_file: SourceVersion | None = None  # the newest of those that take seconds to index

    def add(self, result: "LoadedSource") -> None:
        self.captures += result.captures
        self.attachments += result.attachments
        self.problems += [each for each in result.problems if is_worth_saying(result.found.source, each)]


@dataclass(frozen=True, eq=False)
class LoadedSource:
    """What one version of a source came to."""

    found: SourceVersion
    problems: Sequence[Problem]
    captures: Sequence[Capture] = ()
    attachments: Sequence[Attachments] = ()
    shard: Path | None = None


def load_captures(
    paths: Sequence[Path],
    options: LoadOptions,
    on_progress: Callable[[Loaded], None] = lambda loaded: None,
    checkpoint: Callable[[], None] = lambda: None,
    is_list: bool = False,
) -> Loaded:
    """Loads the paths. `checkpoint` is called often, and may raise to abandon the load.

    For a list of many files, the first few do not wait for the workers, and those stay for `Listing`.
    """
    with closing(Loader(options, checkpoint, is_list)) as loader:
        loaded = Loaded()
        found, missing = loader.look(paths, loaded)
        absent = (
            "no such file or folder on any node that answered" if options.ray else os.strerror(errno.ENOENT)
        )
        loaded.problems += [
            Problem(printable(str(path)), "unreadable_file", 1, absent, Severity.LOSS) for path in missing
        ]
        results = []
        for result in loader.read(found, loaded, on_progress):
            loaded.add(result)
            results.append(result)
        loaded.captures, limits = with_few_holes(loaded.captures)
        loaded.problems += [*limits, *loader.cache_problems]
        if loaded.indexed:
            loader.trim_cache(results)
        return loaded


class Loader:
    """The steps of a load, which `--follow` takes again and again."""

    def __init__(self, options: LoadOptions, checkpoint: Callable[[], None], is_list: bool = False) -> None:
        self._options, self._checkpoint, self._is_list = options, checkpoint, is_list and not options.ray
        self._folder = cache.cache_folder() if options.use_cache else None
        self.cache_problems: list[Problem] = []
        self._needed: set[Path] = set()  # the shards of the load in progress
        self._backend: Backend
        if options.ray:
            from rl_insight_tui.loader.cluster.backend import Cluster

            self._backend = Cluster(options.ray, options.jobs, checkpoint)
        else:
            self._backend = LocalBackend(options, checkpoint, is_list)

    def close(self) -> None:
        self._backend.close()

    def look(self, paths: Sequence[Path], loaded: Loaded) -> tuple[list[SourceVersion], list[Path]]:
        """Returns the sources that may pass the filters, and the paths that do not exist."""
        survey = self._backend.survey(paths)
        wanted = set(select([found.source for found in survey.found], self._options))
        chosen = [found for found in survey.found if found.source in wanted]
        loaded.paths = tuple(paths)
        loaded.problems += survey.problems
        loaded.filtered_out = len(survey.found) - len(chosen)
        return chosen, survey.missing

    def read(
        self, wanted: Sequence[SourceVersion], loaded: Loaded, on_progress: Callable[[Loaded], None]
    ) -> Iterator[LoadedSource]:
        """Keeps the counts in `loaded`. The caller adds the results that it wants."""
        pending = []
        self._needed = (
            {self._folder.absolute() / each.shard_name for each in wanted} if self._folder else set()
        )
        for found in wanted:
            self._checkpoint()
            if found.unread:
                yield LoadedSource(found, [found.unread])
            elif self._folder and (result := self._take(found, self._folder / found.shard_name, is_old=True)):
                if not loaded.from_cache:
                    on_progress(loaded)
                loaded.from_cache += 1
                cache.mark_used(self._folder / found.shard_name)
                yield result
            elif problem := self._backend.refusal(found):
                yield LoadedSource(found, [problem])
            else:
                pending.append(found)
        if not pending:
            return
        cache.limit_bytes()  # a bad setting is reported before the work, not after
        folders = self._shard_folders()
        loaded.to_index = loaded.indexed + len(pending)
        loaded.first_few = first_few(pending) if self._is_list else 0
        long = (each for each in pending if each.size_bytes >= _LONG_BYTES and not self._options.ray)
        loaded.long_file = max(long, key=lambda each: each.changed_s, default=None)
        on_progress(loaded)
        fitting = self._make_room(pending) if len(folders) > 1 else len(pending)
        for some, places in ((pending[:fitting], folders), (pending[fitting:], folders[-1:])):
            with closing(self._backend.index(some, places)) as outcomes:
                for index, outcome in outcomes:
                    yield self._finish(some[index], outcome)
                    if outcome.refusal:
                        loaded.to_index -= 1
                    else:
                        loaded.indexed += 1
                        on_progress(loaded)

    def _make_room(self, pending: Sequence[SourceVersion]) -> int:
        """Returns how many sources the cache's disk can take.

        The shards of the rest last only for this process.
        """
        assert self._folder
        sizes_bytes = list(accumulate(_MAX_SHARD_FACTOR * found.size_bytes for found in pending))
        if sizes_bytes[-1] > cache.free_bytes(self._folder) // 2:
            self._evict(cache.limit_bytes() - sizes_bytes[-1])
        fitting = bisect_right(sizes_bytes, cache.free_bytes(self._folder) // 2)
        if fitting < len(pending):
            self._warn_of_cache("its disk has too little room")
        return fitting

    def _evict(self, max_bytes: int) -> None:
        if self._folder:
            cache.evict(self._folder.absolute(), max_bytes, self._needed)

    def in_use(self, results: Iterable[LoadedSource]) -> set[Path]:
        """Returns the shards that these results need."""
        return {result.shard.absolute() for result in results if result.shard}

    def trim_cache(self, results: Iterable[LoadedSource]) -> None:
        if self._folder:
            cache.evict(self._folder.absolute(), cache.limit_bytes(), self.in_use(results))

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

    def _finish(self, found: SourceVersion, outcome: Outcome) -> LoadedSource:
        if outcome.shard and (result := self._take(found, Path(os.fsdecode(outcome.shard)))):
            if outcome.error and cache.is_full(outcome.error):  # a quota does not show in the free space
                self._evict(0)
            if outcome.error:
                self._warn_of_cache(outcome.error)
            return result
        if outcome.refusal:
            problem = refusal_of(found.source, outcome.refusal.kind, outcome.refusal.message)
            return LoadedSource(found, [self._located(found, problem)])
        message = f"not loaded: {outcome.error or 'its index could not be read back'}"
        return LoadedSource(found, [problem_of(found.source, "load_failed", message)])

    def _take(self, found: SourceVersion, shard: Path, is_old: bool = False) -> LoadedSource | None:
        try:
            captures, attachments, problems = read_shard(found.source, shard, is_old)
        except (OSError, CorruptShard):
            return None
        located = [self._located(found, problem) for problem in problems]
        return LoadedSource(found, located, captures, attachments, shard)

    def _located(self, found: SourceVersion, problem: Problem) -> Problem:
        """Gives a problem its source's path. A shard may have been made through another path."""
        message = printable(problem.message + self._backend.whereabouts(found))
        problem = as_expected(found.source, problem)
        return msgspec.structs.replace(problem, path=found.source.shown_path, message=message)

    def _warn_of_cache(self, cause: str) -> None:
        if not self.cache_problems:
            message = f"the cache cannot be written ({cause}), so the next load will be as slow"
            self.cache_problems.append(
                Problem(printable(str(self._folder)), "cache_unwritable", 1, message, Severity.WARNING)
            )


def with_few_holes(captures: list[Capture]) -> tuple[list[Capture], list[Problem]]:
    """Limits the holes of all captures together.

    Captures with fewer holes than their even share of the limit keep them all.
    """
    counts = sorted(capture.summary.holes for capture in captures)
    left = MAX_HOLES
    for position, count in enumerate(counts):
        if count > (share := left // (len(counts) - position)):
            break
        left -= count
    else:
        return captures, []
    limit = max(share, MIN_HOLES)
    # An export holds only the holes that its run kept.
    over = [c for c in captures if c.summary.holes > limit and not c.summary.identity.export_origin]
    message = (
        f"lost records leave more than the limit of {MAX_HOLES:,} holes in the run, so each such capture "
        f"keeps {limit:,}; the shortest stretches between them count as not captured too"
    )
    problems = [Problem(first.path, "many_holes", len(over), message, Severity.WARNING) for first in over[:1]]
    limited = {capture: replace(capture, max_holes=limit) for capture in over}
    return [limited.get(capture, capture) for capture in captures], problems
