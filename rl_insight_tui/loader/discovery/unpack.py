"""Unpacks the possible profiles in an archive, so that they load like any folder.

The members may hold secrets, so they lie in a temporary folder. Only their shards, names and sizes are
cached. A later load lays out hollow files in their place, and unpacks only if it must read one.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

import msgspec

from rl_insight_tui.base.problems import InputError, Problem, ProblemLog, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.io import archives
from rl_insight_tui.formats.io.streams import DamagedStream, check_inflation, may_be_profile
from rl_insight_tui.formats.nsight import report as nsight_report
from rl_insight_tui.formats.torch import expert_dump
from rl_insight_tui.loader.cache import folder as cache

MAX_MEMBERS = 200_000
_HOLLOW_SUFFIX = ".hollow"  # Such a file lies beside a folder whose members have no content yet.
_MAX_PATH_PARTS = 64
_BULKY_BYTES = 64_000_000
_STEP_BYTES = 1 << 14  # a cut member loses at most this much that was readable


class _Contents(msgspec.Struct):
    """What unpacking an archive came to."""

    sizes_bytes: dict[bytes, int]  # by each member's path in the folder
    problems: list[Problem]


class Unpacker:
    """Unpacks each version of an archive once, under a folder that its caller removes."""

    def __init__(self, parent: Path, checkpoint: Callable[[], None], use_cache: bool = False) -> None:
        self._parent, self._checkpoint, self._use_cache = parent, checkpoint, use_cache
        self._done: dict[Path, tuple[str, Path, list[Problem]]] = {}

    def __call__(self, archive: Path, named_by_user: bool) -> tuple[Path, list[Problem]]:
        """Returns the folder of an archive's members, which may be hollow, and what was wrong with it."""
        version = cache.shard_name([archive])
        if archive in self._done and self._done[archive][0] != version:
            shutil.rmtree(self._done.pop(archive)[1], ignore_errors=True)
        if archive not in self._done:
            folder = Path(tempfile.mkdtemp(dir=self._parent))
            try:
                problems = self._unpack(archive, folder, named_by_user)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            self._done[archive] = version, folder, problems
        return self._done[archive][1:]

    def _unpack(self, archive: Path, folder: Path, named_by_user: bool) -> list[Problem]:
        listed = cache.members_file(archive, named_by_user) if self._use_cache else None
        with suppress(OSError, msgspec.DecodeError):
            if listed:
                contents = msgspec.msgpack.decode(listed.read_bytes(), type=_Contents)
                _make_hollow(folder, contents)
                cache.mark_used(listed)
                return contents.problems
        contents = _Extraction(archive, folder, self._checkpoint).run(named_by_user)
        if listed:
            cache.store(listed, msgspec.msgpack.encode(contents))
        return contents.problems


def _make_hollow(folder: Path, contents: _Contents) -> None:
    """Makes files of the members' names and sizes that take no room. Discovery needs no more."""
    for name, size_bytes in contents.sizes_bytes.items():
        with open(_create(folder, os.fsdecode(name))[1], "wb") as file:
            file.truncate(size_bytes)
    folder.with_suffix(_HOLLOW_SUFFIX).touch()


def fill(archive: Path, folder: Path, checkpoint: Callable[[], None]) -> None:
    """Unpacks an archive after all, if its folder is hollow. Any thread or worker may ask."""
    mark = folder.with_suffix(_HOLLOW_SUFFIX)
    try:
        lock = mark.open("r+b")
    except FileNotFoundError:
        return
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if mark.exists():
            _Extraction(archive, folder, checkpoint).run(named_by_user=True)
            mark.unlink()


def _create(folder: Path, name: str) -> tuple[Path, int]:
    """Creates a member's file, and returns its path and its descriptor."""
    # Only plain files and folders are ever made, so without ".." no name can lead outside.
    parts = [part for part in name.split("/") if part not in ("", ".", "..")]
    if len(parts) > _MAX_PATH_PARTS or any(len(os.fsencode(part)) > 255 for part in parts):
        raise ValueError("no file can have that name")
    (target := folder.joinpath(*parts)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return target, os.open(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)


class _Extraction:
    def __init__(self, archive: Path, folder: Path, checkpoint: Callable[[], None]) -> None:
        self._archive, self._folder, self._checkpoint = archive, folder, checkpoint
        self._archive_bytes = archive.stat().st_size
        self._written_bytes = 0
        self._reports: list[PurePosixPath] = []
        self._copied: set[PurePosixPath] = set()
        self._sizes_bytes: dict[bytes, int] = {}
        self._problems = ProblemLog("")

    def run(self, named_by_user: bool) -> _Contents:
        try:
            self._copy_members(named_by_user)
        except archives.ERRORS as error:
            kind = error.kind if isinstance(error, DamagedStream) else "corrupt_archive"
            message = printable(f"the archive cannot be read to its end: {error}")
            self._problems.add(kind, message, Severity.LOSS)
        except OSError as error:
            if cache.is_full(error.strerror or ""):
                message = "the temporary folder has no room for its members; unpack it, or set TMPDIR"
                raise InputError("no_space", message) from error
            raise
        for report in self._reports:
            if self._copied.isdisjoint(map(report.with_suffix, nsight_report.EXPORT_SUFFIXES)):
                message = f"Nsight reports such as {report} are not converted inside an archive; unpack it"
                self._problems.add("needs_nsys", printable(message), Severity.LOSS)
        return _Contents(self._sizes_bytes, list(self._problems))

    def _copy_members(self, named_by_user: bool) -> None:
        wanted = named_by_user
        for number, member in enumerate(archives.members(self._archive)):
            self._checkpoint()
            if number == MAX_MEMBERS:
                raise DamagedStream(f"it has more than the limit of {MAX_MEMBERS:,} members", "over_limit")
            head = member.content.read(512) if member.content else b""
            name = PurePosixPath(member.name)
            if member.content and name.suffix in nsight_report.SUFFIXES:
                self._reports.append(name)
                wanted = True
            elif member.content and (may_be_profile(head) or member.name.endswith(expert_dump.SUFFIX)):
                self._copy(member.name, head, member.content)
                self._copied.add(name)
                wanted |= b"traceEvents" in head or any(m in member.name for m in (".json.", "trace", "_pt/"))
            elif member.size_bytes > _BULKY_BYTES and not wanted:
                raise InputError(
                    "skipped_file", "skipped: an archive of other data; name it to search it all"
                )
            else:
                message = f"links and binary members were passed over, the first being {member.name}"
                self._problems.add("skipped_member", printable(message), Severity.NOTE)

    def _copy(self, name: str, data: bytes, content: IO[bytes]) -> None:
        try:
            target, descriptor = _create(self._folder, name)
        except (ValueError, FileExistsError, IsADirectoryError, NotADirectoryError):
            message = f"members whose names cannot be file names were left out, the first being {name[:200]}"
            self._problems.add("lost_member", printable(message), Severity.LOSS)
            return
        key = bytes(target.relative_to(self._folder))
        self._sizes_bytes[key] = 0
        with open(descriptor, "wb") as file:
            while data:
                self._checkpoint()
                self._written_bytes += file.write(data)
                self._sizes_bytes[key] += len(data)
                check_inflation(self._archive_bytes, self._written_bytes)
                data = content.read(_STEP_BYTES)
