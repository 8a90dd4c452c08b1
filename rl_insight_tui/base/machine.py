"""How much of a shared machine we may use."""

import math
import os
import threading
import time
from pathlib import Path

MAX_DEFAULT_WORKERS = 16
MAX_THREADS = 4
WORKER_MEMORY_BYTES = 700_000_000
_first_until_s = 0.0


def _numbers(path: Path) -> list[int]:
    try:
        return [int(word) for word in path.read_text().split()]
    except (OSError, ValueError):  # absent, or "max"
        return []


def _cgroup_folders(root: Path, controller: str) -> list[Path]:
    """Returns the folders of our control group and its ancestors, any of which may hold the limit."""
    folders = []
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return []
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            relative = Path(group.lstrip("/"))
            folders += [mount / part for part in (relative, *relative.parents)]
    return folders


def usable_cores(root: Path = Path("/")) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroup_folders(root, "cpu"):
        quota = _numbers(folder / "cpu.max") or [
            *_numbers(folder / "cpu.cfs_quota_us"),
            *_numbers(folder / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2 and min(quota) > 0:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def _fields(path: Path) -> dict[str, int]:
    try:
        rows = [line.split() for line in path.read_text().splitlines()]
        return {row[0].rstrip(":"): int(row[1]) for row in rows}
    except (OSError, ValueError, IndexError):
        return {}


def free_memory_bytes(root: Path = Path("/")) -> int | None:
    available_kb = _fields(root / "proc/meminfo").get("MemAvailable")
    limits = [] if available_kb is None else [available_kb * 1024]
    for folder in _cgroup_folders(root, "memory"):
        limit = _numbers(folder / "memory.max") or _numbers(folder / "memory.limit_in_bytes")
        if limit:
            # The group's usage counter includes the page cache, which is given back on demand.
            used = _fields(folder / "memory.stat")
            limits.append(limit[0] - used.get("anon", used.get("total_rss", 0)))
    return min(limits, default=None)


def default_workers(root: Path = Path("/")) -> int:
    free_bytes = free_memory_bytes(root)
    by_memory = MAX_DEFAULT_WORKERS if free_bytes is None else free_bytes // WORKER_MEMORY_BYTES
    return max(1, min(usable_cores(root), by_memory, MAX_DEFAULT_WORKERS))


def limit_threads() -> None:
    """Caps the threads of polars and numpy.

    Call it before importing them, as they size their pools at import.
    """
    os.environ.setdefault("POLARS_MAX_THREADS", str(min(usable_cores(), MAX_THREADS)))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # we do no linear algebra


def return_freed_memory() -> None:
    """Call before importing polars, whose allocator would keep what it frees for over a second."""
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:0,muzzy_decay_ms:0")


def go_first(seconds: float) -> None:
    """Lets the main thread run alone for a moment, as it must to draw a frame in time.

    A frame gives up the interpreter's lock in hundreds of calls to numpy, and would wait for it after each.
    """
    global _first_until_s
    _first_until_s = time.monotonic() + seconds


def give_way() -> None:
    """Pauses any other thread for that moment. The analyses pass here every few milliseconds."""
    left_s = _first_until_s - time.monotonic()
    if left_s > 0 and threading.current_thread() is not threading.main_thread():
        time.sleep(left_s)
