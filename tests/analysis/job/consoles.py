"""Made-up consoles in the line formats of verl, Ray, torch and Slurm."""

import os
from datetime import datetime, timedelta

from tests import traces as t

T0 = datetime(2026, 3, 2, 9)
DRIVER, WORKER = "(TaskRunner pid=100) ", "(WorkerDict pid=201) "


def stamp(time_s):
    return f"{T0 + timedelta(seconds=time_s):%Y-%m-%d %H:%M:%S}"


def start(time_s=0):
    return f"{stamp(time_s)},000\tINFO worker.py:1 -- Started a local Ray instance.\n"


def steps(first, last, every=0, began_s=None, step_s=60, save_s=0):
    """Lines of steps that save in every so many. With `began_s`, each has a timestamp."""
    lines = []
    for step in range(first, last + 1):
        saves = every and step % every == 0
        took_s = step_s + (save_s if saves else 0)
        began_s = None if began_s is None else began_s + took_s
        head = "" if began_s is None else f"{stamp(began_s)} "
        saved = f" - timing_s/save_checkpoint:{save_s or 0.001}" if saves else ""
        lines.append(
            f"{DRIVER}{head}step:{step} - timing_s/gen:{step_s / 2}{saved} - timing_s/step:{took_s}\n"
        )
    return "".join(lines)


def traceback(error, *functions, prefix="", outermost="<module>", path="/job/train.py"):
    lines = ["Traceback (most recent call last):"]
    for function in (outermost, *functions):
        lines += [f'  File "{path}", line 9, in {function}', "    go()"]
    return "".join(f"{prefix}{line}\n" for line in (*lines, error))


def from_ray(error, method="actor_rollout_update_actor"):
    """The driver's traceback of a worker's error, with Ray's colours."""
    name = error.partition(":")[0].rpartition(".")[2]
    call = f"ray.exceptions.RayTaskError({name}): \x1b[36mray::WorkerDict.{method}()\x1b[39m (pid=201)"
    return traceback(call, "main") + f'  File "/job/worker.py", line 3, in forward\n    go()\n{error}\n'


def watchdog(rank, prefix="", end=""):
    return (
        f"{prefix}[rank{rank}]:[E302 10:00:00.0 ProcessGroupNCCL.cpp:683] [Rank {rank % 2}] Watchdog caught "
        "collective operation timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE, NumelIn=8, NumelOut=8, "
        f"Timeout(ms)=600000) ran for 600020 milliseconds before timing out.{end}\n"
    )


def slurm(reason="", time_s=400):
    at = stamp(time_s).replace(" ", "T")
    return f"slurmstepd: error: *** JOB 4711 ON node-a CANCELLED AT {at}{reason} ***\n"


def write_old(path, text):
    """A file that nothing has written to since the day after `T0`."""
    t.write(path, text)
    os.utime(path, ((T0 + timedelta(days=1)).timestamp(),) * 2)
    return path
