"""Runs indexing jobs in worker processes.

Workers are plain subprocesses. multiprocessing would fork (which hangs polars), or import the
caller's script again, and it cannot say which job a killed worker held.
"""

import os
import selectors
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress

import msgspec

from rl_insight_tui.base.machine import usable_cores
from rl_insight_tui.loader.workers.worker import Job, Outcome, run_job

_MAX_THREADS = 8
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
                **os.environ,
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

    def send(self, job: Job) -> None:
        with suppress(BrokenPipeError):  # `receive` reports the death
            self.jobs.write(msgspec.json.encode(job) + b"\n")
            self.jobs.flush()

    def receive(self) -> Outcome:
        if line := self.outcomes.readline():
            return msgspec.json.decode(line, type=Outcome)
        return Outcome(error=f"its loader process died (status {self.process.wait()}), perhaps out of memory")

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


def run_jobs(
    jobs: Sequence[Job], workers: int, checkpoint: Callable[[], None], niceness: int = 0
) -> Generator[tuple[int, Outcome], None, None]:
    """Yields each job's index and outcome as it finishes. With no workers, they run in this process."""
    if not workers:
        yield from ((index, run_job(job, checkpoint)) for index, job in enumerate(jobs))
        return
    threads = max(
        1, min(usable_cores() // workers, _MAX_THREADS)
    )  # One long console then uses several cores.
    waiting = deque(range(len(jobs)))
    started: list[_Worker] = []
    with selectors.DefaultSelector() as selector:

        def feed(worker: _Worker | None) -> None:
            if not waiting:
                return
            if worker is None or worker.process.poll() is not None:
                started.append(worker := _Worker(niceness, threads))
            index = waiting.popleft()
            worker.send(jobs[index])
            selector.register(worker.outcomes, selectors.EVENT_READ, (worker, index))

        try:
            for _ in range(workers):
                feed(None)
            while selector.get_map():
                checkpoint()
                for key, _ in selector.select(_POLL_S):
                    worker, index = key.data
                    selector.unregister(worker.outcomes)
                    outcome = worker.receive()
                    feed(worker)
                    yield index, outcome
        finally:
            for worker in started:
                worker.dismiss()
            for worker in started:
                worker.reap()
