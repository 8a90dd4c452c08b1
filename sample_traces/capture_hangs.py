"""Record the dumps of jobs that hang in different ways, with the culprit known.

    capture_hangs.py OUT [SCENARIO...]

Eight forked ranks run real gloo calls over loopback, in tensor-parallel pairs (0-1, 2-3, ...), data-
parallel pairs (0-2, 1-3, ...) and, where the scenario has one, a pipeline of two stages (0-4, 1-5, ...).
Compute is sleep. Each scenario's folder gets the same moment from five sources, as their producers wrote
it. Needs torch and py-spy.
"""

import faulthandler
import os
import queue
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from datetime import timedelta
from pathlib import Path

os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "2000", "OMP_NUM_THREADS": "1"}
import torch
import torch.distributed as dist

WORLD, STEP = 8, 3
CULPRITS = {
    "empty-queue": [5],  # waits for a batch
    "pipeline": [1],  # waits on a socket, while the next stage waits in recv
    "spin": [6],  # loops for ever
    "extra-call": [2],  # makes one more tp call
    "other-call": [4],  # calls barrier where the others call all_reduce
    "swapped": [3],  # makes its dp call before its last tp call
    "two-stuck": [1, 6],
    "lone-call": [0],  # calls a barrier after the others have left the loop
    "frozen": [2],  # gets SIGSTOP, and writes no dump
    "timed-out": [7],  # waits for a batch; the others dump after their timeout
    "running": [],
    "finished": [],
}
c10d = torch._C._distributed_c10d


def next_batch(is_stuck):
    if is_stuck:
        queue.Queue().get()


def call_tool(is_stuck):
    if is_stuck:
        ours, _theirs = socket.socketpair()
        ours.makefile().readline()


def parse_answer(is_stuck):
    while is_stuck:
        pass


def train(rank, scenario, work, out):
    timeout = timedelta(seconds=600)
    dist.init_process_group(
        "gloo", store=dist.FileStore(str(work / "store"), WORLD), rank=rank, world_size=WORLD, timeout=timeout
    )
    tp = dist.new_subgroups_by_enumeration([[r, r + 1] for r in (0, 2, 4, 6)], timeout, group_desc="tp")[0]
    dp = dist.new_subgroups_by_enumeration([[r, r + 2] for r in (0, 1, 4, 5)], timeout)[0]
    faulthandler.register(signal.SIGUSR1, (out / f"faulthandler/rank{rank}.txt").open("w"))

    def dump():
        (out / f"flight/trace_{rank}").write_bytes(c10d._dump_fr_trace())
        (out / f"flight-json/trace_{rank}.json").write_bytes(c10d._dump_fr_trace_json())

    def dump_when_asked():
        while not (work / "dump").exists():
            time.sleep(0.05)
        dump()

    threading.Thread(target=dump_when_asked, daemon=True).start()
    dist.barrier()
    for step in range(1, 10**6 if scenario == "running" else STEP + 1):
        fault = scenario if step == STEP and rank in CULPRITS[scenario] else None
        if step == STEP:
            (work / f"struck{rank}").touch()
            if scenario == "timed-out":
                for group in (tp, dp, dist.group.WORLD):
                    group._get_backend(torch.device("cpu"))._set_default_timeout(timedelta(seconds=3))
        next_batch(fault in ("empty-queue", "two-stuck", "timed-out"))
        call_tool(fault == "pipeline")
        parse_answer(fault == "spin")
        if fault == "frozen":
            os.kill(os.getpid(), signal.SIGSTOP)
        try:
            if scenario == "pipeline" and rank >= 4:
                dist.recv(torch.ones(64), rank - 4)
            for micro_batch in range(3 if fault == "extra-call" else 2):
                time.sleep(0.05)
                if fault == "swapped" and micro_batch == 1:
                    dist.all_reduce(torch.ones(512), group=dp)
                    dist.barrier()
                dist.all_reduce(torch.ones(256), group=tp)
            if scenario == "pipeline" and rank < 4:
                dist.send(torch.ones(64), rank + 4)
            dist.all_reduce(torch.ones(512), group=dp)
            if fault == "other-call":
                dist.barrier()
            dist.all_reduce(torch.ones(1))
        except RuntimeError:
            break
    if scenario == "lone-call" and rank == 0:
        dist.barrier()
    threading.Event().wait()


def record(scenario, work, out):
    for name in ("flight", "flight-json", "py-spy", "py-spy-json", "faulthandler"):
        (out / name).mkdir(parents=True)
    pids = []
    for rank in range(WORLD):
        if not (pid := os.fork()):
            try:
                train(rank, scenario, work, out)
            finally:
                os._exit(1)
        pids.append(pid)
    try:
        while len(list(work.glob("struck*"))) < WORLD:
            time.sleep(0.2)
        time.sleep(9)
        (work / "dump").touch()
        time.sleep(2)
        for rank, pid in enumerate(pids):
            for name, flags in ((f"py-spy/rank{rank}.txt", []), (f"py-spy-json/rank{rank}.json", ["--json"])):
                command = [
                    Path(sys.executable).with_name("py-spy"),
                    "dump",
                    "--nonblocking",
                    "--pid",
                    str(pid),
                    *flags,
                ]
                (out / name).write_bytes(subprocess.run(command, stdout=subprocess.PIPE).stdout)
            os.kill(pid, signal.SIGUSR1)
        time.sleep(1)
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


if __name__ == "__main__":
    c10d._dump_fr_trace()  # The first dump imports for seconds.
    import torch._inductor.codecache

    for name in sys.argv[2:] or CULPRITS:
        with tempfile.TemporaryDirectory() as folder:
            record(name, Path(folder), Path(sys.argv[1], name))
        print(name, flush=True)
