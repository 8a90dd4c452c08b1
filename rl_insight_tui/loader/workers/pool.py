"""Runs jobs in worker processes.

Workers are plain subprocesses. multiprocessing would fork (which hangs polars), or import the
caller's script again, and it cannot say which job a killed worker held.
"""

import fcntl
import os
import pickle
import selectors
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress

import msgspec

from rl_insight_tui.base.machine import usable_cores
from rl_insight_tui.loader.workers.worker import Call, Job, Outcome, run_job

_MAX_THREADS = 8
_AHEAD = 64  # A worker holds so many small jobs, since it ends one sooner than the next could reach it.
_PIPE_BYTES = 1 << 19
_POLL_S = 0.05
_EXIT_GRACE_S = 0.2
# Otherwise glibc returns each run's buffers to the kernel, and faults them in again for the next.
_KEEP_BUFFERS = {"MALLOC_TRIM_THRESHOLD_": str(32 << 20), "MALLOC_MMAP_THRESHOLD_": str(8 << 20)}
_START = (
    "import gc, sys; gc.set_threshold(50_000); sys.path[:] = sys.argv[1:]; "
    "from rl_insight_tui.loader.workers.worker import main; main()"
)


class _Worker:
    def __init__(self, niceness: int, threads: int) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={
                # The explorer tells polars to return memory at once, which would only slow a worker.
                **{name: value for name, value in os.environ.items() if name != "_RJEM_MALLOC_CONF"},
                "OPENBLAS_NUM_THREADS": "1",
                "POLARS_MAX_THREADS": str(threads),
                **_KEEP_BUFFERS,
            },
            process_group=0,  # Ctrl-C is the parent's to handle
        )
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self.process.pid, os.nice(0) + niceness)
        assert self.process.stdin and self.process.stdout
        self.jobs, self.outcomes = self.process.stdin, self.process.stdout
        # Roomy pipes only save waiting. A user's quota may forbid them, and only Linux can resize one.
        with suppress(OSError, AttributeError):
            for pipe in (self.jobs, self.outcomes):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self.held = deque[int]()  # These are the positions of the jobs that it has yet to answer.
        self._open_line = b""

    def send(self, job: Job | Call) -> None:
        with suppress(BrokenPipeError):  # `receive` reports the death
            self.jobs.write(msgspec.json.encode(pickle.dumps(job) if callable(job) else job) + b"\n")
            self.jobs.flush()

    def receive(self) -> list[tuple[int, Outcome]]:
        """Returns the outcomes that have come.

        If the worker has died, that is the outcome of its first job.
        """
        if not (data := os.read(self.outcomes.fileno(), _PIPE_BYTES)):
            error = f"its loader process died (status {self.process.wait()}), perhaps out of memory"
            return [(self.held.popleft(), Outcome(error=error))]
        *lines, self._open_line = (self._open_line + data).split(b"\n")
        return [(self.held.popleft(), msgspec.json.decode(line, type=Outcome)) for line in lines]

    def dismiss(self) -> None:
        with suppress(BrokenPipeError):
            self.jobs.close()

    def reap(self) -> None:
        try:
            self.process.wait(_EXIT_GRACE_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.outcomes.close()


_ready: list[_Worker] = []  # They wait for the next `run_jobs`.


def _threads(processes: int) -> int:
    """Returns the threads of each process. One long console then uses several cores."""
    return max(1, min(usable_cores() // processes, _MAX_THREADS))


def _end(workers: Sequence[_Worker]) -> None:
    for worker in workers:
        worker.dismiss()
    for worker in workers:
        worker.reap()


def keep_ready(workers: int, niceness: int = 0) -> None:
    """Leaves so many workers waiting for the next `run_jobs`."""
    spare, _ready[workers:] = _ready[workers:], []
    _end(spare)
    _ready.extend(_Worker(niceness, _threads(workers)) for _ in range(workers - len(_ready)))


def _is_small(job: Job | Call) -> bool:
    return not isinstance(job, Job) or job.is_small


def run_jobs(
    jobs: Sequence[Job | Call],
    workers: int,
    checkpoint: Callable[[], None],
    niceness: int = 0,
    own: int = 0,
    keeps_workers: bool = False,
) -> Generator[tuple[int, Outcome], None, None]:
    """Yields each job's index and outcome as it finishes. With no workers, they run in this process.

    The workers begin at the first job. This process does up to `own` of them too, from the last one back.
    With `keeps_workers`, they stay for the next call, until `keep_ready` dismisses them.
    """
    if not workers:
        yield from ((index, run_job(job, checkpoint)) for index, job in enumerate(jobs))
        return
    threads, waiting = _threads(workers), deque(range(len(jobs)))
    started: list[_Worker] = []
    with selectors.DefaultSelector() as selector:

        def feed(worker: _Worker | None) -> None:
            if worker and not worker.held and worker.process.poll() is not None:
                worker = None
            if not worker and waiting:
                started.append(worker := _ready.pop() if _ready else _Worker(niceness, threads))
            while worker and waiting and (not worker.held or has_room(worker)):
                worker.held.append(waiting.popleft())
                worker.send(jobs[worker.held[-1]])
            if worker and worker.held:
                selector.register(worker.outcomes, selectors.EVENT_READ, worker)

        def has_room(worker: _Worker) -> bool:
            are_small = _is_small(jobs[worker.held[-1]]) and _is_small(jobs[waiting[0]])
            return are_small and len(worker.held) < min(_AHEAD, len(waiting) // (workers + 1))

        try:
            for _ in range(workers):
                feed(None)
            while selector.get_map():
                checkpoint()
                if own and waiting:
                    own -= 1
                    yield (index := waiting.pop()), run_job(jobs[index], checkpoint)
                for key, _ in selector.select(0 if own and waiting else _POLL_S):
                    selector.unregister((worker := key.data).outcomes)
                    outcomes = worker.receive()
                    if worker.process.returncode is not None:
                        waiting.extendleft(reversed(worker.held))
                        worker.held.clear()
                    feed(worker)
                    yield from outcomes
            if keeps_workers:
                _ready.extend(worker for worker in started if worker.process.poll() is None)
        finally:
            _end([worker for worker in started if worker not in _ready])
