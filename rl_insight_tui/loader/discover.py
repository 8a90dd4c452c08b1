"""Finds the candidate sources under the given paths, without opening any."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rl_insight_tui.base.problems import InputError, Problem, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats import ascend_folder
from rl_insight_tui.loader.paths import PathFacts, read_path


@dataclass(frozen=True)
class Source:
    """A file, or an Ascend folder."""

    path: Path
    facts: PathFacts
    files: tuple[Path, ...]  # forms of the same content, best first
    side_files: tuple[Path, ...] = ()
    named_by_user: bool = False

    @property
    def shown_path(self) -> str:
        return printable(str(self.path))


def natural_order(name: str) -> list[tuple[int, str]]:
    """Puts rank2 before rank10."""
    return [(len(part), part) if part.isdigit() else (0, part) for part in re.split(r"(\d+)", name)]


def discover(paths: Iterable[Path]) -> tuple[list[Source], list[Problem]]:
    walk = _Walk()
    return [source for path in paths for source in walk.sources(path)], walk.problems


class _Walk:
    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self._seen: set[tuple[int, int]] = set()

    def sources(self, root: Path) -> Iterator[Source]:
        # Links wait until the end, so that a capture is known by its own name where it has one.
        pending, links = [root], list[Path]()
        while pending or links:
            path = pending.pop() if pending else links.pop()
            try:
                status = path.stat()
                if (status.st_dev, status.st_ino) in self._seen:
                    self._note(path, "duplicate", "already loaded under another path", Severity.NOTE)
                    continue
                self._seen.add((status.st_dev, status.st_ino))
                if not stat.S_ISDIR(status.st_mode):
                    yield self._file(path, status, path is root)
                elif ascend_folder.is_capture_folder(path):
                    yield _ascend_source(path, ascend_folder.trace_files(path))
                elif path.name == ascend_folder.OUTPUT_FOLDER:
                    yield _ascend_source(path.parent, ascend_folder.trace_files(path.parent))
                else:
                    for entry in sorted(os.scandir(path), key=lambda e: natural_order(e.name), reverse=True):
                        if not (entry.name.startswith(".") and entry.is_dir()):
                            (links if entry.is_symlink() else pending).append(path / entry.name)
            except InputError as error:
                expected = path is root or error.kind != "foreign_file"
                self._note(path, error.kind, str(error), Severity.LOSS if expected else Severity.NOTE)
            except OSError as error:
                self._note(path, "unreadable_file", error.strerror or str(error), Severity.LOSS)

    def _file(self, path: Path, status: os.stat_result, named_by_user: bool) -> Source:
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would hang
            raise InputError("foreign_file", "not a regular file")
        if folder := ascend_folder.enclosing_folder(path.absolute()):
            return _ascend_source(folder, [path.absolute()])
        return Source(path, read_path(Path(os.path.abspath(path))), (path,), named_by_user=named_by_user)

    def _note(self, path: Path, kind: str, message: str, severity: Severity) -> None:
        self.problems.append(Problem(printable(str(path)), kind, 1, printable(message), severity))


def _ascend_source(folder: Path, files: list[Path]) -> Source:
    side_files = tuple(ascend_folder.side_files(files[0]))
    return Source(
        folder, read_path(Path(os.path.abspath(folder))), tuple(files), side_files, named_by_user=True
    )
