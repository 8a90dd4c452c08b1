"""The least that any reader must do, as programs to time ours against. `python floors.py KIND FOLDER`."""

import os
import sqlite3
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from isal import igzip

# The tables that the Ascend reader takes its events from.
ASCEND_TABLES = ("TASK", "COMPUTE_TASK_INFO", "COMMUNICATION_OP", "PYTORCH_API", "CANN_API", "CONNECTION_IDS")


def inflate(path):
    with igzip.open(path) as file:
        while file.read(1 << 19):
            pass


def fetch_all(path):
    db = sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)
    for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        if table in ASCEND_TABLES or table.startswith(("CUPTI_ACTIVITY_KIND_", "NVTX_EVENTS")):
            db.execute(f"SELECT * FROM {table}").fetchall()


if __name__ == "__main__":
    work, pattern = {"inflate": (inflate, "*.gz"), "fetchall": (fetch_all, "*.[ds][bq]*")}[sys.argv[1]]
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(work, Path(sys.argv[2]).absolute().rglob(pattern)))
