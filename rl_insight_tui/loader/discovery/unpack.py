"""Unpacks the possible profiles in an archive into the cache, where they load like any folder."""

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
from rl_insight_tui.formats.io import archives, sqlite
from rl_insight_tui.formats.io.streams import DamagedStream, check_inflation, may_be_profile, read_head
from rl_insight_tui.formats.nsight import (
    database as nsight_db,
    jsonl as nsight_jsonl,
    report as nsight_report,
)
from rl_insight_tui.formats.torch import expert_dump
from rl_insight_tui.loader.cache import folder as cache

MAX_MEMBERS = 200_000
_MAX_PATH_PARTS = 64
_BULKY_BYTES = 64_000_000
_STEP_BYTES = 1 << 14  # a cut member loses at most this much that was readable
_CONTENT, _MANIFEST = "content", "manifest"


class _Manifest(msgspec.Struct):
    state: str  # of the unpacked files, so that a damaged copy is noticed
    problems: list[Problem]


class _NotForTheCache(Exception):
    """A member must not outlive this process."""


def unpack(
    archive: Path, named_by_user: bool, cache_folder: Path | None, checkpoint: Callable[[], None]
) -> tuple[Path, list[Problem]]:
    """The folder that holds the members, and what was wrong with the archive."""
    name = Path(cache.shard_name([archive])).with_suffix(cache.UNPACKED_SUFFIX)
    if cache_folder:
        with suppress(OSError, _NotForTheCache):  # indexing warns of an unwritable cache
            return _unpack_to(cache_folder.absolute() / name, archive, named_by_user, checkpoint, True)
    return _unpack_to(cache.scratch_folder() / name, archive, named_by_user, checkpoint, False)


def _unpack_to(
    folder: Path, archive: Path, named_by_user: bool, checkpoint: Callable[[], None], is_kept: bool
) -> tuple[Path, list[Problem]]:
    if (manifest := _current_manifest(folder)) is None:
        cache.prepare(folder.parent)
        unfinished = Path(tempfile.mkdtemp(cache.UNFINISHED_SUFFIX, f"{os.getpid()}-", folder.parent))
        try:
            problems = _Extraction(archive, unfinished / _CONTENT, checkpoint, is_kept).run(named_by_user)
            manifest = _Manifest(_state(unfinished), problems)
            (unfinished / _MANIFEST).write_bytes(msgspec.json.encode(manifest))
            if _current_manifest(folder) is None:  # or another process was quicker, and is reading its copy
                shutil.rmtree(folder, ignore_errors=True)
                unfinished.rename(folder)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
    cache.mark_used(folder)
    shown = printable(str(archive))
    return folder / _CONTENT, [msgspec.structs.replace(problem, path=shown) for problem in manifest.problems]


def _may_hold_environment(path: Path) -> bool:
    """An Nsight export has the job's secrets. So may any database, or its journal, that we cannot read."""
    try:
        head = read_head(path)
        if head.startswith(sqlite.MAGIC):
            return not sqlite.table_names(path, head) or nsight_db.FORMAT.matches(path, head)
    except (DamagedStream, InputError):
        return True
    return head.startswith(sqlite.WAL_MAGIC) or nsight_jsonl.FORMAT.matches(path, head)


def _state(folder: Path) -> str:
    return cache.shard_name(sorted(path for path in (folder / _CONTENT).rglob("*") if path.is_file()))


def _current_manifest(folder: Path) -> _Manifest | None:
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        manifest = msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=_Manifest)
        if manifest.state == _state(folder):
            return manifest
    return None


class _Extraction:
    def __init__(self, archive: Path, folder: Path, checkpoint: Callable[[], None], is_kept: bool) -> None:
        self._archive, self._folder, self._checkpoint = archive, folder, checkpoint
        self._archive_bytes = archive.stat().st_size
        self._is_kept = is_kept  # whether the folder outlives this process
        self._written_bytes = 0
        self._reports: list[PurePosixPath] = []
        self._copied: set[PurePosixPath] = set()
        self._problems = ProblemLog("")

    def run(self, named_by_user: bool) -> list[Problem]:
        self._folder.mkdir(mode=0o700)
        try:
            self._copy_members(named_by_user)
        except archives.ERRORS as error:
            kind = error.kind if isinstance(error, DamagedStream) else "corrupt_archive"
            message = printable(f"the archive cannot be read to its end: {error}")
            self._problems.add(kind, message, Severity.LOSS)
        for report in self._reports:
            if self._copied.isdisjoint(map(report.with_suffix, nsight_report.EXPORT_SUFFIXES)):
                message = f"Nsight reports such as {report} are not converted inside an archive; unpack it"
                self._problems.add("needs_nsys", printable(message), Severity.LOSS)
        return list(self._problems)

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
        # Only plain files and folders are ever made, so without ".." no name can lead outside.
        parts = [part for part in name.split("/") if part not in ("", ".", "..")]
        target = self._folder.joinpath(*parts)
        try:
            if len(parts) > _MAX_PATH_PARTS or any(len(os.fsencode(part)) > 255 for part in parts):
                raise ValueError
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        except (ValueError, FileExistsError, IsADirectoryError, NotADirectoryError):
            message = f"members whose names cannot be file names were left out, the first being {name[:200]}"
            self._problems.add("lost_member", printable(message), Severity.LOSS)
            return
        try:
            with open(descriptor, "wb") as file:
                while data:
                    self._checkpoint()
                    self._written_bytes += file.write(data)
                    check_inflation(self._archive_bytes, self._written_bytes)
                    data = content.read(_STEP_BYTES)
        except archives.ERRORS:
            self._refuse_secrets(target)  # what precedes the damage is kept
            raise
        self._refuse_secrets(target)

    def _refuse_secrets(self, member: Path) -> None:
        if self._is_kept and _may_hold_environment(member):
            raise _NotForTheCache
