"""Our end of the pipe to the one process that imports Ray (cluster_driver.py).

Ray prints to the terminal, takes over signals, cannot be interrupted while it connects, and ends its
process when the cluster goes away. So it gets a process of its own.
"""

import itertools
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec

_POLL_S = 0.05
_EXIT_GRACE_S = 1.5
_START = (
    "import sys; sys.path[:] = sys.argv[2:]; from rl_insight_tui.loader.cluster.driver import main; main()"
)
_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or Ray would upload the working folder to every node
    "OPENBLAS_NUM_THREADS": "1",
}
NODES = "nodes"  # the one task that needs no node
LOST = "the connection to the cluster was lost"


class Node(msgspec.Struct, frozen=True):
    id: str
    name: str
    alive: bool


class Request(msgspec.Struct):
    number: int
    task: str
    node: str
    message: bytes
    shards: list[bytes]  # where to write the shard that follows the answer, best first


class Reply(msgspec.Struct):
    number: int
    answer: bytes | None = None  # None if the task failed
    shard: bytes | None = None
    error: str | None = None  # why it failed, or why a later place had to be used


class Link:
    def __init__(self, address: str, checkpoint: Callable[[], None]) -> None:
        self._checkpoint = checkpoint
        self._numbers = itertools.count()
        self._replies: queue.SimpleQueue[Reply | None] = queue.SimpleQueue()
        self._awaited: set[int] = set()
        self._lost = False
        # RAY_ADDRESS=local would turn `auto` into a new cluster.
        environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, address, *map(os.path.abspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment | _ENVIRONMENT,
            cwd="/",  # Ray puts the driver's folder on every worker's import path
            process_group=0,
        )
        assert self._process.stdin
        self._requests = self._process.stdin
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines, suppress(msgspec.DecodeError):  # it died within a line
            for line in lines:
                self._replies.put(msgspec.json.decode(line, type=Reply))
        self._replies.put(None)

    def send(self, task: str, node: str = "", message: bytes = b"", shards: Sequence[bytes] = ()) -> int:
        request = Request(next(self._numbers), task, node, message, list(shards))
        self._awaited.add(request.number)
        with suppress(BrokenPipeError):  # `receive` reports the death
            self._requests.write(msgspec.json.encode(request) + b"\n")
            self._requests.flush()
        return request.number

    def receive(self, deadline_s: float | None = None) -> Reply:
        """Returns the next reply. Every request gets exactly one reply, if need be a made-up failure."""
        while not self._lost:
            self._checkpoint()
            try:
                reply = self._replies.get(timeout=_POLL_S)
            except queue.Empty:
                if deadline_s is not None and time.monotonic() > deadline_s:
                    return Reply(self._awaited.pop(), error="it did not answer in time")
                continue
            if reply is None:
                self._lost = True
            elif reply.number in self._awaited:
                self._awaited.remove(reply.number)
                return reply
        return Reply(self._awaited.pop(), error=LOST)

    def wait_for(self, numbers: Sequence[int], deadline_s: float) -> None:
        """Waits for some last requests, even after the load was abandoned. Other replies are dropped."""
        self._checkpoint, self._awaited = lambda: None, set(numbers)
        while self._awaited:
            self.receive(deadline_s)

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self._requests.close()
        try:
            self._process.wait(_EXIT_GRACE_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
