"""A small Ascend capture, written at any level of profiling."""

import json
import sqlite3
from contextlib import closing

from tests.traces import BASE_NS, write

MS = 10**6
STRINGS = ["update_actor", "default", "communication", "MatMul", "pp", "hcom_send__7_0_1", "any text"]


def capture(folder, rank=0, with_kernels=True, framework="pytorch", secret=""):
    thread, ms = 9 << 32 | 9, [BASE_NS + n * MS for n in range(101)]
    tables = {
        "STRING_IDS (id, value)": list(enumerate(STRINGS)),
        "MSTX_EVENTS (startNs, endNs, eventType, message, globalTid, domainId)": [
            (ms[0], ms[100], 2, 0, thread, 1),
            (ms[1], ms[2], 2, 6, thread + 1, 2),
        ],
        "TASK (startNs, endNs, streamId, globalTaskId)": [(ms[10], ms[90], 2, 1)],
    }
    if with_kernels:
        tables["COMPUTE_TASK_INFO (globalTaskId, name)"] = [(1, 3)]
        tables["COMMUNICATION_OP (opName, startNs, endNs, groupName)"] = [(5, ms[90], ms[95], 4)]
        tables["COMMUNICATION_TASK_INFO (name, groupName, srcRank, dstRank)"] = [
            (5, 4, 0, 1),
            (5, 4, 0, 2**32 - 1),
        ]
    root = folder / f"rank{rank}_ascend_{'pt' if framework == 'pytorch' else 'ms'}"
    metadata = {
        "parallel_group_info": {"pp": {"global_ranks": [rank, 8]}},
        "ENV_VARIABLES": {"TOKEN": secret},
    }
    write(root / "profiler_metadata.json", json.dumps(metadata))
    tables["META_DATA (name, value)"] = [("ENV_VARIABLES", secret)]
    path = write(root / f"ASCEND_PROFILER_OUTPUT/ascend_{framework}_profiler_{rank}.db", b"")
    with closing(sqlite3.connect(path)) as db, db:
        for table, rows in tables.items():
            db.execute(f"CREATE TABLE {table}")
            db.executemany(f"INSERT INTO {table.split()[0]} VALUES ({','.join('?' * len(rows[0]))})", rows)
    return path
