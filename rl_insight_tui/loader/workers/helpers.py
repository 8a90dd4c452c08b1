"""Helper processes that parse the runs of one large file for the worker that reads it."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, cycle, repeat
from pathlib import Path
from pkgutil import resolve_name

import msgspec

from rl_insight_tui.formats.io.read_ahead import identity, likely_runs
from rl_insight_tui.formats.model import Prepared, Preparing
from rl_insight_tui.loader.cache.shard import compressor

ALONE_PIECES = 150  # are read in the time that a helper takes to start
_ROUNDS = 4  # the worker also stores every run, so for each helper it sits out one round of these
_WORKER = -1
_START = (
    "import gc, sys; gc.set_threshold(50_000); job, *sys.path[:] = sys.argv[1:]; "
    "from rl_insight_tui.loader.workers.helpers import main; main(job)"
)
_SIZE_BYTES = 8
_PIPE_BYTES = 1 << 19  # lets a helper get some ten runs ahead
_DECODE = msgspec.msgpack.Decoder(Prepared).decode


class _Job(msgspec.Struct):
    path: bytes
    start: str
    alone_pieces: int
    helpers: int
    number: int


def _turns(alone_pieces: int, helpers: int) -> Iterator[int]:
    """Yields who parses the run that ends in each piece."""
    rounds = [range(_WORKER if each >= helpers else 0, helpers) for each in range(_ROUNDS)]
    return chain(repeat(_WORKER, alone_pieces), cycle(chain(*rounds)))


class HelperProcesses:
    """A `Helpers`. The worker itself parses whatever a helper does not answer for."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._processes: list[subprocess.Popen[bytes]] = []

    def answers(self, path: Path, start: Callable[[], Preparing]) -> Iterator[tuple[int, Prepared] | None]:
        name = f"{start.__module__}:{start.__name__}"
        with suppress(OSError):  # too many processes: the worker does with fewer
            for number in range(self._size):
                job = msgspec.json.encode(_Job(os.fsencode(path), name, ALONE_PIECES, self._size, number))
                command = [sys.executable, "-c", _START, job.decode(), *sys.path]
                self._processes.append(
                    subprocess.Popen(command, stdout=subprocess.PIPE, pipesize=_PIPE_BYTES)
                )
        return map(self._answer, _turns(ALONE_PIECES, self._size))

    def _answer(self, number: int) -> tuple[int, Prepared] | None:
        if not 0 <= number < len(self._processes):
            return None
        pipe = self._processes[number].stdout
        assert pipe
        try:
            return number, _DECODE(pipe.read(int.from_bytes(pipe.read(_SIZE_BYTES))))
        except msgspec.DecodeError:  # no answer, or the helper has gone
            return None

    def close(self) -> None:
        for process in self._processes:
            with suppress(OSError), process:  # closes its pipe, and waits
                process.kill()


def main(job_text: str) -> None:
    """Ends when its output closes, however the worker ends."""
    job = msgspec.json.decode(job_text, type=_Job)
    prepare, compress = resolve_name(job.start)(), compressor()
    runs = zip(_turns(job.alone_pieces, job.helpers), likely_runs(Path(os.fsdecode(job.path))), strict=False)
    with suppress(Exception):  # a damaged stream, which the worker will meet and report
        for text in (text for number, text in runs if number == job.number):
            answer = b""
            with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                if run := prepare(text):
                    run.text, run.packed = identity(text), compress(text)
                    answer = msgspec.msgpack.encode(run)
            sys.stdout.buffer.write(len(answer).to_bytes(_SIZE_BYTES) + answer)
            sys.stdout.buffer.flush()
