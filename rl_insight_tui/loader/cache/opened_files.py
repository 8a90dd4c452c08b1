"""The files that a format plugin opens beside its input. A change to one outdates the shard."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeAlias

# By path: the inode, size and times, or nothing for a file that was looked for in vain.
Versions: TypeAlias = dict[bytes, list[int]]
_watched: ContextVar[Versions | None] = ContextVar("watched", default=None)
_NO_DATA = (b".py", b".pyc", b".so")


def _version(path: bytes) -> list[int]:
    try:
        status = os.stat(path)
    except OSError:
        return []
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def are_current(versions: Versions) -> bool:
    return all(_version(path) == version for path, version in versions.items())


def _on_audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (versions := _watched.get()) is not None and not isinstance(arguments[0], int):
        path, flags = os.path.abspath(os.fsencode(arguments[0])), arguments[2]
        is_input = not flags & (os.O_WRONLY | os.O_RDWR) and not path.startswith(
            (b"/proc/", b"/sys/", b"/dev/")
        )
        if is_input and not path.endswith(_NO_DATA) and not os.path.isdir(path):
            versions.setdefault(path, _version(path))


@cache
def _install_hook() -> None:
    """Installs the audit hook. It cannot be removed, so only a process that meets a plugin gets it."""
    sys.addaudithook(_on_audit)


@contextmanager
def watching(versions: Versions) -> Iterator[None]:
    _install_hook()
    token = _watched.set(versions)
    try:
        yield
    finally:
        _watched.reset(token)
