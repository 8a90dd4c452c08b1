"""Finds the candidate sources under the given paths. Opens none but the named files and archives."""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import msgspec

from rl_insight_tui.base.problems import InputError, Problem, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.ascend import folder as ascend_folder
from rl_insight_tui.formats.io.sqlite import journals
from rl_insight_tui.formats.io.streams import DamagedStream, is_archive, read_head
from rl_insight_tui.formats.logs import folders as log_folders
from rl_insight_tui.formats.nsight.report import export_beside
from rl_insight_tui.formats.torch import expert_dump
from rl_insight_tui.frameworks.framework import NUMBER, PathFacts
from rl_insight_tui.frameworks.registry import path_facts
from rl_insight_tui.loader.cache import folder as cache
from rl_insight_tui.loader.discovery.pipes import copy_pipe, copy_standard_input
from rl_insight_tui.loader.discovery.search import search

STDIN = Path("-")
_NUMBER = re.compile(r"(\d+)")
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.zst")

# Given an archive and whether the user named it: the folder with its members, and its problems.
Unpack = Callable[[Path, bool], tuple[Path, list[Problem]]]
_STEP_FOLDER = re.compile(rf"(?:global_)?step[_-]?({NUMBER})")


def read_path(path: PurePath) -> PathFacts:
    """Returns what a path says about its capture.

    `path` is a trace file or an `*_ascend_pt` folder, and should be absolute.
    """
    if export := export_beside(path):
        return PathFacts(skip_reason=f"its export, {printable(export)}, is read instead")
    facts = path_facts(path)
    numbered = filter(None, (_STEP_FOLDER.fullmatch(name) for name in path.parts[-2:-4:-1]))
    if facts.step is None and (folder := next(numbered, None)):
        return replace(facts, step=int(folder[1]))
    return facts


@dataclass(frozen=True)
class Source:
    """A file, or an Ascend folder."""

    path: Path
    facts: PathFacts
    files: tuple[Path, ...]  # forms of the same content, best first
    side_files: tuple[Path, ...] = ()
    named_by_user: bool = False
    archive: Path | None = None  # the file that `files` were unpacked from
    member: bytes = b""  # its path in there
    unpacked: Path | None = None  # the folder of all the members

    @property
    def shown_path(self) -> str:
        return printable(str(self.path))

    def shard_name(self) -> str:
        """Returns a name that changes whenever the source does.

        An archive's members are new files in each process.
        """
        if self.archive:
            return cache.shard_name([self.archive], self.member + b"/" + os.fsencode(self.files[0].name))
        return cache.shard_name([*self.files, *self.side_files])

    def readable_files(self, checkpoint: Callable[[], None] = lambda: None) -> tuple[Path, ...]:
        """Returns `files`. Those of an archive that the cache knows are hollow until this is called."""
        if self.archive and self.unpacked:
            from rl_insight_tui.loader.discovery.unpack import fill

            fill(self.archive, self.unpacked, checkpoint)
        return self.files

    def part(self, origin: str) -> "Source":
        """Returns what an export holds of another file.

        Like an archive's member, it has a path under ours.
        """
        return replace(self, path=self.path / origin) if origin else self


def absolute(path: Path) -> Path:
    """Returns the path from the root, with no `..` in it. Its links stay as they are."""
    return Path(os.path.abspath(path)) if ".." in path.parts else path.absolute()


def natural_order(name: str) -> list[tuple[int, str]]:
    """Puts rank2 before rank10."""
    return [(len(part), part) if part.isdigit() else (0, part) for part in _NUMBER.split(name)]


def discover(
    paths: Iterable[Path], unpack: Unpack | None = None, searches: bool = False
) -> tuple[list[Source], list[Problem]]:
    """Finds the sources under some paths.

    With `searches`, it takes only what looks like a run's, and passes over environments and data.
    """
    walk = _Walk(unpack, searches)
    return [source for path in paths for source in walk.sources(path)], walk.problems


class _Walk:
    def __init__(self, unpack: Unpack | None, searches: bool = False) -> None:
        self.problems: list[Problem] = []
        self._unpack, self._searches = unpack, searches
        self._seen: set[tuple[int, int]] = set()

    def sources(self, root: Path) -> Iterator[Source]:
        if root == STDIN:
            yield from self._stream(Path("stdin"), copy_standard_input())
            return
        # Links wait until the end, so that a capture is known by its own name where it has one.
        pending, links = [root], list[Path]()
        if self._searches:
            found, problems = search(root)
            pending = sorted(found, key=lambda path: natural_order(str(path)), reverse=True)
            self.problems += problems
        while pending or links:
            path = pending.pop() if pending else links.pop()
            try:
                status = path.stat()
                if (status.st_dev, status.st_ino) in self._seen:
                    self._note(path, "duplicate", "already loaded under another path", Severity.NOTE)
                    continue
                self._seen.add((status.st_dev, status.st_ino))
                if stat.S_ISFIFO(status.st_mode) and path is root:
                    shown = (
                        Path(f"pipe{path.name}") if path.name.isdigit() else path
                    )  # the shell's /dev/fd/63
                    yield from self._stream(shown, copy_pipe(path))
                elif stat.S_ISREG(status.st_mode) and _is_archive(path, path is root):
                    yield from self._archive(path, path, path is root)
                elif not stat.S_ISDIR(status.st_mode):
                    yield self._file(path, status, path is root)
                elif ascend_folder.is_capture_folder(path):
                    yield _ascend_source(path, ascend_folder.trace_files(path))
                elif path.name == ascend_folder.OUTPUT_FOLDER:
                    yield _ascend_source(path.parent, ascend_folder.trace_files(path.parent))
                else:
                    entries = log_folders.without_clutter(path, list(os.scandir(path)))
                    others = [entry for entry in entries if not expert_dump.is_listed(entry)]
                    if len(others) < len(entries):
                        yield Source(path, PathFacts(), (path,), tuple(expert_dump.files_in(path)), True)
                    for entry in sorted(others, key=lambda e: natural_order(e.name), reverse=True):
                        if not (entry.name.startswith(".") and entry.is_dir()):
                            (links if entry.is_symlink() else pending).append(path / entry.name)
            except InputError as error:
                expected = path is root or error.kind not in ("foreign_file", "skipped_file")
                self._note(path, error.kind, str(error), Severity.LOSS if expected else Severity.NOTE)
            except OSError as error:
                # A link that leads nowhere hides no data, unless it is named like a trace.
                is_dead_link = error.errno in (errno.ELOOP, errno.ENOENT) and path is not root
                harmless = is_dead_link and not read_path(path).looks_like_trace
                severity = Severity.NOTE if harmless else Severity.LOSS
                self._note(path, "unreadable_file", error.strerror or str(error), severity)

    def _stream(self, path: Path, copy: Path) -> Iterator[Source]:
        if _is_archive(copy, True):
            yield from self._archive(path, copy, True)
        else:
            yield Source(path, PathFacts(), (copy,), named_by_user=True)

    def _archive(self, archive: Path, file: Path, named_by_user: bool) -> Iterator[Source]:
        """Yields the members, known by their paths under the archive's own."""
        if self._unpack is None:
            raise InputError(
                "nested_archive", "an archive inside an archive is not opened; unpack the outer one"
            )
        folder, problems = self._unpack(file, named_by_user)
        inner = _Walk(None)
        for source in inner.sources(folder):
            member = source.path.relative_to(folder)
            facts = read_path(absolute(archive / member))
            yield replace(
                source,
                path=archive / member,
                facts=facts,
                archive=file,
                member=bytes(member),
                unpacked=folder,
            )
        self.problems += [msgspec.structs.replace(each, path=printable(str(archive))) for each in problems]
        for problem in inner.problems:
            shown = problem.path.replace(printable(str(folder)), str(archive), 1)
            self._note(Path(shown), problem.kind, problem.message, problem.severity)

    def _file(self, path: Path, status: os.stat_result, named_by_user: bool) -> Source:
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would hang
            raise InputError("foreign_file", "not a regular file")
        if folder := ascend_folder.enclosing_folder(path.absolute()):
            return _ascend_source(folder, [path.absolute()])
        side_files = (*_journals(path), *log_folders.side_files(path))
        return Source(path, read_path(absolute(path)), (path,), side_files, named_by_user)

    def _note(self, path: Path, kind: str, message: str, severity: Severity) -> None:
        self.problems.append(Problem(printable(str(path)), kind, 1, printable(message), severity))


def _is_archive(path: Path, named_by_user: bool) -> bool:
    if named_by_user or path.name.lower().endswith(_ARCHIVE_SUFFIXES):
        with suppress(DamagedStream):  # reported when it is read as a trace
            head = read_head(path, 512)
            return is_archive(head) and not expert_dump.is_dump(path, head)
    return False


def _journals(file: Path) -> tuple[Path, ...]:
    return () if ".json" in file.name else tuple(journals(file))


def _ascend_source(folder: Path, files: list[Path]) -> Source:
    side_files = (*ascend_folder.side_files(files[0]), *_journals(files[0]))
    return Source(folder, read_path(absolute(folder)), tuple(files), side_files, named_by_user=True)
