"""Ascend's SQLite export. Like most real ones, it has no OVERLAP_ANALYSIS table."""

import sqlite3
import zlib
from collections import defaultdict
from contextlib import closing

from .ascend_names import group_name, input_shapes, stream_id, task_name
from .events import Capture, Launch
from .layout import range_name
from .scenario import Scenario

_COLUMNS = {
    "META_DATA": "name TEXT, value TEXT",
    "STRING_IDS": "id INTEGER PRIMARY KEY, value TEXT",
    "SESSION_TIME_INFO": "startTimeNs INTEGER, endTimeNs INTEGER",
    "HOST_INFO": "hostUid TEXT, hostName TEXT",
    "RANK_DEVICE_MAP": "rankId INTEGER, deviceId INTEGER",
    "TASK": (
        "startNs INTEGER, endNs INTEGER, deviceId INTEGER, connectionId INTEGER, globalTaskId INTEGER, "
        "globalPid INTEGER, taskType INTEGER, contextId INTEGER, streamId INTEGER, taskId INTEGER, "
        "modelId INTEGER"
    ),
    "COMPUTE_TASK_INFO": (
        "name INTEGER, globalTaskId INTEGER PRIMARY KEY, blockDim INTEGER, mixBlockDim INTEGER, "
        "taskType INTEGER, opType INTEGER, inputFormats INTEGER, inputDataTypes INTEGER, "
        "inputShapes INTEGER, outputFormats INTEGER, outputDataTypes INTEGER, outputShapes INTEGER, "
        "attrInfo INTEGER"
    ),
    "COMMUNICATION_OP": (
        "opName INTEGER, startNs INTEGER, endNs INTEGER, connectionId INTEGER, groupName INTEGER, "
        "opId INTEGER PRIMARY KEY, relay INTEGER, retry INTEGER, dataType INTEGER, algType INTEGER, "
        "count NUMERIC, opType INTEGER"
    ),
    "PYTORCH_API": (
        "startNs TEXT, endNs TEXT, globalTid INTEGER, connectionId INTEGER, name INTEGER, "
        "sequenceNumber INTEGER, fwdThreadId INTEGER, inputDtypes INTEGER, inputShapes INTEGER, "
        "callchainId INTEGER, type INTEGER"
    ),
    "CONNECTION_IDS": "id INTEGER, connectionId INTEGER",
    "CANN_API": (
        "startNs INTEGER, endNs INTEGER, type INTEGER, globalTid INTEGER, "
        "connectionId INTEGER PRIMARY KEY, name INTEGER"
    ),
    "MSTX_EVENTS": (
        "startNs INTEGER, endNs INTEGER, eventType INTEGER, rangeId INTEGER, category INTEGER, "
        "message INTEGER, globalTid INTEGER, endGlobalTid INTEGER, domainId INTEGER, connectionId INTEGER"
    ),
}
_OPERATOR_API, _NODE_API = 50_001, 10_000
_START_END_RANGE = 2
_UNSET = 2**32 - 1
# Kept apart from the ids in PYTORCH_API, so that a reader has to go through CONNECTION_IDS.
_FIRST_CONNECTION = 1_000_000


def database_bytes(scenario: Scenario, capture: Capture) -> bytes:
    with closing(sqlite3.connect(":memory:")) as database:
        # Small pages keep a capture with a dozen short tables small.
        database.execute("PRAGMA page_size = 1024")
        for table, rows in _Tables(scenario, capture).rows.items():
            database.execute(f"CREATE TABLE {table} ({_COLUMNS[table]})")
            database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
        database.commit()
        return database.serialize()


class _Tables:
    """The rows of every table that has any; the exporter leaves the others out."""

    def __init__(self, scenario: Scenario, capture: Capture) -> None:
        self.rows: dict[str, list[tuple[object, ...]]] = defaultdict(list)
        self._strings: dict[str, int] = {}
        self._process = process = capture.process
        self._thread = process.pid << 32 | process.pid
        self._add("META_DATA", "SCHEMA_VERSION", "1.0.0")
        self._add("SESSION_TIME_INFO", capture.start_ns, capture.end_ns)
        self._add("HOST_INFO", str(zlib.crc32(process.host.encode())), process.host)
        self._add("RANK_DEVICE_MAP", process.own_rank, process.device)
        for number, stage in enumerate(capture.stages):
            message, threads = self._id(range_name(scenario, stage.phase)), (self._thread, self._thread)
            row = (_START_END_RANGE, number, None, message, *threads, self._id("default"), None)
            self._add("MSTX_EVENTS", stage.start_ns, stage.end_ns, *row)
        for span in capture.host_spans:
            if span.category != "cuda_runtime":
                self._operator(span.name, span.start_ns, span.end_ns, None, None)
        for number, launch in enumerate(capture.launches):
            self._launch(number, launch)
        self.rows["STRING_IDS"] = [(number, text) for text, number in self._strings.items()]

    def _launch(self, number: int, launch: Launch) -> None:
        kernel, process, connection = launch.kernel, self._process, _FIRST_CONNECTION + number
        shapes = self._id(";".join(input_shapes(launch)))
        self._operator(kernel.operator, launch.operator_start_ns, launch.operator_end_ns, number, shapes)
        self._add("CONNECTION_IDS", number, connection)
        call = (_NODE_API, self._thread, connection, self._id("launch"))
        self._add("CANN_API", launch.call_start_ns, launch.call_end_ns, *call)

        task_type = {"compute": "KERNEL_AICORE", "copy": kernel.npu_name, "comm": "Notify Wait"}[kernel.state]
        ids = (process.device, connection, number, process.pid, self._id(task_type))
        self._add("TASK", launch.start_ns, launch.end_ns, *ids, _UNSET, stream_id(launch), number, _UNSET)
        # Level 0 records no operator types or device-side shapes.
        name, unknown = self._id(task_name(process, launch)), self._id("N/A")
        if launch.group:
            group = self._id(group_name(process, launch.group))
            details = (0, 0, 4, self._id("MESH-RING"), kernel.shapes[0][0], unknown)
            times_ns = (launch.start_ns, launch.end_ns)
            self._add("COMMUNICATION_OP", name, *times_ns, connection, group, number, *details)
        elif kernel.state == "compute":
            self._add("COMPUTE_TASK_INFO", name, number, 0, 0, *[unknown] * 9)

    def _operator(
        self, name: str, start_ns: int, end_ns: int, connection: int | None, shapes: int | None
    ) -> None:
        details = (self._id(name), -1, 0, None, shapes, None, _OPERATOR_API)
        self._add("PYTORCH_API", str(start_ns), str(end_ns), self._thread, connection, *details)

    def _id(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))

    def _add(self, table: str, *row: object) -> None:
        self.rows[table].append(row)
