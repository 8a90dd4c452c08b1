"""Remembers, from one load to the next, which files were refused."""

from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import msgspec

from rl_insight_tui.base.problems import Problem
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats import plugins
from rl_insight_tui.loader.cache import folder as cache
from rl_insight_tui.loader.discovery.survey import SourceVersion, refusal_of

_LASTING_REFUSALS = ("foreign_file", "empty_file")
_Causes: TypeAlias = dict[str, tuple[str, str]]  # It has a kind and a message for each shard's name.


class Refusals:
    """The files that are of no format. The cache keeps them, as a project's folder has thousands.

    Otherwise a README in an archive would also have it unpacked on every load.
    """

    def __init__(self, file: Path, worth_storing: int) -> None:
        self._file, self._stored, self._found = file, _Causes(), _Causes()
        self._has_member, self._worth_storing = False, worth_storing
        with suppress(OSError, msgspec.DecodeError):
            self._stored = msgspec.msgpack.decode(file.read_bytes(), type=_Causes)

    def known(self, found: SourceVersion) -> Problem | None:
        cause = self._stored.get(found.shard_name)
        return refusal_of(found.source, *cause) if cause else None

    def add(self, found: SourceVersion, problem: Problem) -> None:
        # A plugin may judge a file by another, which can change.
        if problem.kind in _LASTING_REFUSALS and (found.source.archive or not plugins.releases()):
            self._found[found.shard_name] = problem.kind, printable(problem.message)
            self._has_member |= bool(found.source.archive)

    def store(self) -> None:
        if (self._has_member or len(self._found) >= self._worth_storing) and self._found != self._stored:
            cache.store(self._file, msgspec.msgpack.encode(self._found))
