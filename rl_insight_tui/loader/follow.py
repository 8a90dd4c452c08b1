"""Keeps a load current while training writes. It polls, since NFS tells of no other machine's writes."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from rl_insight_tui.base.problems import InputError, Severity
from rl_insight_tui.formats.logs.growing import OPEN_LINE
from rl_insight_tui.loader.discovery.survey import SourceVersion, problem_of
from rl_insight_tui.loader.discovery.walk import STDIN
from rl_insight_tui.loader.load import Loaded, LoadedSource, Loader
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.loader.tails import Tail, read_on

POLL_S, CLUSTER_POLL_S = 1.0, 5.0
PATIENCE_S = 60.0  # a half-written file that rests this long is taken to be damaged
_BATCH_S = 30.0  # the longest that a finished trace waits for those still being written
_TIME_SHARE = 0.2  # of our time may go on looking, and as much on rereading a growing file
_MAX_PAUSE_S = 60.0
_LIVE_S = 6 * 3600  # a log that has rested longer comes from the cache, until it grows
_LASTING = ("load_failed", "unreadable_file")  # problems that are no sign of a write in progress


class _Watched(msgspec.Struct):
    found: SourceVersion
    changed_s: float
    latest: LoadedSource | None = None
    shown: LoadedSource | None = None
    next_read_s: float = 0.0
    tail: Tail | None = None

    @property
    def is_due(self) -> bool:
        return self.latest is None or self.latest.found != self.found


class Follower:
    def __init__(
        self,
        paths: Sequence[Path],
        options: LoadOptions,
        checkpoint: Callable[[], None] = lambda: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        if STDIN in paths:
            raise InputError("no_input", "--follow needs a file or folder, not standard input")
        self._paths, self._options, self._clock = list(paths), options, clock
        self._loader = Loader(options, checkpoint)
        self._checkpoint = checkpoint
        self.pause_s = POLL_S  # until the next poll
        self._watched: dict[tuple[Path, Path], _Watched] = {}
        self._inodes: dict[Path, int] = {}
        self._told: object = None
        self._in_use: set[Path] = set()
        self._superseded: set[Path] = set()

    def close(self) -> None:
        self._remove_superseded()
        self._loader.close()

    def poll(self, on_progress: Callable[[Loaded], None] = lambda loaded: None) -> Loaded | None:
        """Returns everything that there is now, or None if that is what the last poll gave."""
        self._remove_superseded()  # a poll late, when nobody is showing them any more
        is_first, began_s, loaded = self._told is None, self._clock(), Loaded()
        self._follow_rotations()
        found, _ = self._loader.look(self._paths, loaded)
        now_s = self._clock()
        least_s = CLUSTER_POLL_S if self._options.ray else POLL_S
        self.pause_s = least_s if is_first else max(least_s, _pause_s(now_s - began_s))
        self._note_versions(found, now_s, is_first)

        progress = Loaded()
        for result in self._read(self._due(now_s, is_first), progress, on_progress):
            watched = self._watched[_key(result.found)]
            watched.latest = result
            watched.next_read_s = now_s + (0 if is_first else _pause_s(self._clock() - now_s))
            if not _is_half_written(result):
                progress.add(result)

        for watched in self._watched.values():
            self._choose(watched, now_s, loaded)
        loaded.problems += self._loader.cache_problems
        self._retire(trim=progress.indexed > 0)
        told = loaded.captures, loaded.attachments, loaded.problems, loaded.filtered_out
        is_news, self._told = told != self._told, told
        return loaded if is_news else None

    def _read(
        self, due: list[SourceVersion], progress: Loaded, on_progress: Callable[[Loaded], None]
    ) -> Iterator[LoadedSource]:
        others, paths = [], {os.path.abspath(path) for path, _ in self._watched}
        for found in due:
            watched, source = self._watched[_key(found)], found.source
            is_own_file = not self._options.ray and source.files == (source.path,) and not found.unread
            # Only the loader takes cut lines from a `.wandb` that is not itself being followed.
            is_alone = all(str(each) in paths for each in source.side_files if each.suffix == ".wandb")
            may_grow = watched.latest is not None or time.time() - found.changed_s < _LIVE_S
            is_log = is_own_file and is_alone and may_grow and not source.facts.looks_like_trace
            read = read_on(watched.tail, found, self._checkpoint) if is_log else None
            watched.tail = read[0] if read else None
            if read:
                yield read[1]
            else:
                others.append(found)
        yield from self._loader.read(others, progress, on_progress)

    def _note_versions(self, found: list[SourceVersion], now_s: float, is_first: bool) -> None:
        before, self._watched = self._watched, {}
        for each in found:
            age_s = abs(time.time() - each.changed_s) if is_first else 0.0
            watched = before.get(_key(each)) or _Watched(each, now_s - age_s)
            if watched.found != each:
                watched.found, watched.changed_s = each, now_s
            self._watched[_key(each)] = watched

    def _due(self, now_s: float, is_first: bool) -> list[SourceVersion]:
        """Returns the sources to read now.

        A log is read as it grows. Traces wait until they rest, and for each other, so that the ranks of a
        step are compared together.
        """
        due = [watched for watched in self._watched.values() if watched.is_due]
        if is_first:
            return [watched.found for watched in due]
        ages_s = [now_s - w.changed_s for w in due if w.found.source.facts.looks_like_trace]
        batch_is_due = bool(ages_s) and (min(ages_s) > 0 or max(ages_s) >= _BATCH_S)
        return [
            w.found
            for w in due
            if (batch_is_due and w.changed_s < now_s)
            or (not w.found.source.facts.looks_like_trace and w.next_read_s <= now_s)
        ]

    def _choose(self, watched: _Watched, now_s: float, loaded: Loaded) -> None:
        latest, is_fresh = watched.latest, now_s - watched.changed_s < PATIENCE_S
        if latest and is_fresh and _is_half_written(latest):
            message = "it seems to be half-written, and is read when it is complete"
            loaded.problems.append(problem_of(latest.found.source, "being_written", message, Severity.NOTE))
        elif latest and not (watched.shown and _adds_nothing(latest, watched.shown)):
            watched.shown = latest
        if shown := watched.shown:
            # A buffered writer leaves a log in mid-line nearly all the time, and nothing is lost by that.
            problems = [each for each in shown.problems if not (is_fresh and each.kind == "truncated")]
            loaded.add(replace(shown, problems=problems))

    def _follow_rotations(self) -> None:
        """Keeps a named log in the run when it is renamed within its folder."""
        if self._options.ray:
            return
        for path, inode in list(self._inodes.items()):
            with suppress(OSError):
                if not path.exists() or path.stat().st_ino != inode:
                    moved = [path.parent / e.name for e in os.scandir(path.parent) if e.inode() == inode]
                    self._paths += [each for each in moved if each not in self._paths]
        self._inodes = {}
        for path in self._paths:
            with suppress(OSError):
                if path.is_file():
                    self._inodes[path] = path.stat().st_ino

    def _retire(self, trim: bool) -> None:
        results = [each for w in self._watched.values() for each in (w.latest, w.shown) if each]
        in_use = self._loader.in_use(results)
        self._superseded, self._in_use = self._in_use - in_use, in_use
        if trim:
            self._loader.trim_cache(results)

    def _remove_superseded(self) -> None:
        for path in self._superseded:
            with suppress(OSError):
                path.unlink()
        self._superseded = set()


def _key(found: SourceVersion) -> tuple[Path, Path]:
    return found.source.path, found.source.files[0]


def _pause_s(took_s: float) -> float:
    return min(took_s / _TIME_SHARE, _MAX_PAUSE_S)


def _is_half_written(result: LoadedSource) -> bool:
    """Whether a file is still being written.

    A log is never whole, and the steps reconstructed from its finished lines are good.
    """
    if any(problem.kind == OPEN_LINE for problem in result.problems):
        return True
    if result.captures or result.attachments:
        return any(each.summary.partial for each in result.captures)
    return any(p.severity is Severity.LOSS and p.kind not in _LASTING for p in result.problems)


def _adds_nothing(new: LoadedSource, old: LoadedSource) -> bool:
    """Whether a file has grown by nothing of use.

    Most lines of a log are no step, and must not have the run worked out anew.
    """

    def content(result: LoadedSource) -> object:
        summaries = [capture.summary for capture in result.captures]
        held = [each.read(kind, msgspec.Raw) for each in result.attachments for kind in each.blocks]
        return summaries, held, result.problems

    return new is old or (new.found.size_bytes > old.found.size_bytes and content(new) == content(old))
