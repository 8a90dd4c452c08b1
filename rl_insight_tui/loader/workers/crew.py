"""Helper processes that parse the runs of one large file for the worker that reads it."""

import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pkgutil import resolve_name
from queue import SimpleQueue
from typing import IO

import msgspec

from rl_insight_tui.formats.model import Prepared, Preparing
from rl_insight_tui.loader.cache.shard import compressor

_START = (
    "import gc, sys; gc.set_threshold(50_000); sys.path[:] = sys.argv[1:]; "
    "import rl_insight_tui.formats.registry; "
    "from rl_insight_tui.loader.workers.crew import main; main()"
)
_SIZE_BYTES = 8
_PIPE_BYTES = 1 << 19  # holds most runs whole
_DECODE = msgspec.msgpack.Decoder(Prepared).decode


def _send(pipe: IO[bytes], *messages: bytes) -> None:
    for message in messages:
        pipe.write(len(message).to_bytes(_SIZE_BYTES))
        pipe.write(message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes:
    """Empty once the other side has gone."""
    return pipe.read(int.from_bytes(pipe.read(_SIZE_BYTES)))


class Helpers:
    """A `Crew`. Its processes start at once, and a thread waits on the pipes of each busy one."""

    def __init__(self, size: int) -> None:
        self.size, self._threads = size, ThreadPoolExecutor(size)
        self._processes: list[subprocess.Popen[bytes]] = []
        self._free: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
        command = [sys.executable, "-c", _START, *sys.path]
        with suppress(OSError):  # too many processes: the worker does with fewer
            for _ in range(size):
                self._processes.append(
                    subprocess.Popen(
                        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pipesize=_PIPE_BYTES
                    )
                )
                self._free.put(self._processes[-1])

    def submit(self, prepare: Preparing, text: bytes) -> Callable[[], Prepared | None]:
        if not self._processes:
            return lambda: None
        return self._threads.submit(self._ask, f"{prepare.__module__}:{prepare.__name__}", text).result

    def _ask(self, function: str, text: bytes) -> Prepared | None:
        """Whatever goes wrong, the worker parses that run itself."""
        process = self._free.get()
        assert process.stdin and process.stdout
        try:
            _send(process.stdin, function.encode(), text)
            return _DECODE(_receive(process.stdout))
        except (OSError, msgspec.DecodeError):
            return None
        finally:
            self._free.put(process)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            with suppress(OSError), process:  # closes its pipes, and waits
                process.kill()


def main() -> None:
    """Ends when its input closes, however the worker ends."""
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    compress = compressor()
    while function := _receive(requests):
        text, answer = _receive(requests), b""
        with suppress(Exception):  # damage, which the worker will meet and report
            if run := resolve_name(function.decode())(text):
                run.packed = compress(text)
                answer = msgspec.msgpack.encode(run)
        _send(answers, answer)
