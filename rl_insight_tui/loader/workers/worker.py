"""A worker process: one job per line of stdin, one outcome per line of stdout."""

import os
import pickle
import queue
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import msgspec

from rl_insight_tui.base.problems import Problem
from rl_insight_tui.loader.workers.indexing import format_or_refusal, write_shard


class Job(msgspec.Struct, frozen=True):
    """Paths travel as bytes, since a file name need not be valid UTF-8."""

    source: str
    files: list[bytes]
    shards: list[bytes]  # where to write, best first
    helpers: int = 0  # further processes that it may use
    is_small: bool = False  # It takes only milliseconds.
    is_unseen: bool = False  # Nobody has checked that its one file is of any format.


Call: TypeAlias = Callable[[], bytes]  # This is any other small job. It travels as a pickle.


class Outcome(msgspec.Struct, frozen=True):
    shard: bytes | None = None
    error: str | None = None  # why the job failed, or why a later place had to be used
    refusal: Problem | None = None  # the source turned out to be no profile
    result: bytes | None = None  # of a `Call`


class Abandoned(BaseException):
    """The load was cancelled."""


def run_job(job: Job | Call, checkpoint: Callable[[], None]) -> Outcome:
    if not isinstance(job, Job):
        return Outcome(result=job())
    files = [Path(os.fsdecode(file)) for file in job.files]
    failure = None
    for shard in job.shards:
        try:
            found = format_or_refusal(files[0]) if job.is_unseen else None
            if isinstance(found, Problem):
                return Outcome(refusal=found)
            write_shard(job.source, files, Path(os.fsdecode(shard)), checkpoint, job.helpers, found)
        except OSError as error:
            failure = error.strerror or str(error)
        except Exception as error:  # a fault of ours on one file must not cost the user the others
            return Outcome(error=f"the reader failed ({type(error).__name__}: {error})")
        else:
            return Outcome(shard, failure)
    return Outcome(error=failure)


def main() -> None:
    # A format plugin may print or read, and must not reach the pipes of the protocol.
    requests, outcomes = os.fdopen(os.dup(0), "rb"), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    orphaned = threading.Event()

    def listen() -> None:
        # The pipe closes however the parent ends, so no worker outlives it.
        for line in requests:
            jobs.put(line)
        orphaned.set()
        jobs.put(b"")

    def checkpoint() -> None:
        if orphaned.is_set():
            raise Abandoned

    decode = msgspec.json.Decoder(Job | bytes).decode
    threading.Thread(target=listen, daemon=True).start()
    try:
        while line := jobs.get():
            job = decode(line)
            outcome = run_job(job if isinstance(job, Job) else pickle.loads(job), checkpoint)
            os.write(outcomes, msgspec.json.encode(outcome) + b"\n")
    finally:
        os._exit(0)
