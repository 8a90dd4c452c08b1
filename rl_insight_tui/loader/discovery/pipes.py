"""Standard input, and pipes that the user names. They are copied, since a reader looks at its input twice."""

import os
import select
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.loader.cache.folder import scratch_folder

_WRITER_WAIT_MS = 2000  # for a program that was started beside us to open the pipe
_copies: dict[tuple[int, int, int], Path] = {}  # a pipe can be read only once


def copy_standard_input() -> Path:
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("no_input", "- reads standard input, as in: cat train.log | rl-insight-tui -")
    return _copy(sys.stdin.buffer)


def copy_pipe(path: Path) -> Path:
    if known := _copies.get(_version(path.stat())):
        return known
    # A plain open would wait for ever on a pipe that nobody writes.
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        poll, first = select.poll(), b""
        poll.register(pipe, select.POLLIN)
        poll.poll(_WRITER_WAIT_MS)
        with suppress(BlockingIOError):  # its writer has yet to write
            if not (first := os.read(pipe.fileno(), 1)):
                raise InputError("empty_file", "the pipe is empty, and no program is writing to it")
        os.set_blocking(pipe.fileno(), True)
        copy = _copy(pipe, first)
        _copies[_version(os.fstat(pipe.fileno()))] = copy
    return copy


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_dev, status.st_ino, status.st_mtime_ns


def _copy(stream: BinaryIO, first: bytes = b"") -> Path:
    with tempfile.NamedTemporaryFile(dir=scratch_folder(), delete=False) as copy:
        copy.write(first)
        shutil.copyfileobj(stream, copy)
    return Path(copy.name)
