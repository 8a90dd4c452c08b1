"""The tables of an Nsight Systems export that we read. SQLite and JSON lines have the same ones."""

import re
from typing import Any

import msgspec

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.text import printable

KERNEL, MEMCPY, MEMSET, GRAPH, SYNC, RUNTIME = (
    f"CUPTI_ACTIVITY_KIND_{kind}"
    for kind in ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE", "SYNCHRONIZATION", "RUNTIME")
)
NVTX, CUBLAS, OS_CALL = "NVTX_EVENTS", "CUBLAS_EVENTS", "OSRT_API"
WORK_TABLES = (KERNEL, MEMCPY, MEMSET, GRAPH)
DEVICE_TABLES = (*WORK_TABLES, SYNC)

_DEVICE = ("start", "end", "globalPid", "correlationId", "deviceId", "streamId")
_HOST = ("start", "end", "globalTid", "correlationId")
_SHAPE = ("gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ")
# The timing, owner and link; then two columns that place the event, two that name it, and its arguments.
EVENT_COLUMNS = {
    KERNEL: (*_DEVICE, "demangledName", "shortName", *_SHAPE),
    MEMCPY: (*_DEVICE, "copyKind", None, "bytes"),
    MEMSET: (*_DEVICE, None, None, "bytes"),
    GRAPH: (*_DEVICE, "graphId", None),
    SYNC: (*_DEVICE, "syncType", None),
    RUNTIME: (*_HOST, None, None, "nameId", None),
    CUBLAS: (*_HOST[:3], None, None, None, "nameId", None),
    OS_CALL: (*_HOST[:3], None, None, None, "nameId", None),
    NVTX: (*_HOST[:3], None, "eventType", "domainId", "textId", "text"),
}
FACT_COLUMNS = {
    "StringIds": ("id", "value"),
    "ThreadNames": ("globalTid", "nameId"),
    "TARGET_INFO_SESSION_START_TIME": ("utcEpochNs",),
    "ANALYSIS_DETAILS": ("startTime",),
    "TARGET_INFO_GPU": ("name",),
    "TARGET_INFO_CUDA_DEVICE": ("pid", "cudaId", "gpuId"),
    "TARGET_INFO_SYSTEM_ENV": ("name", "value"),
    "META_DATA_EXPORT": ("name", "value"),
    "META_DATA_CAPTURE": ("name", "value"),
}
_VERSION = regex(r"_V\d{1,3}$")
_RANK = regex(r'\s*RANK="?(\d{1,9})"?\s*', re.ASCII)


def unversioned(table: str) -> str:
    """Returns a table's name without the `_V2` or `_V3` that some exports add."""
    return _VERSION.sub("", table)


class Facts(msgspec.Struct):
    """What the small tables say. Of the stored environment, which may hold secrets, only RANK is kept."""

    strings: dict[Any, Any] = {}
    thread_names: dict[Any, Any] = {}
    gpus: dict[tuple[Any, Any], Any] = {}  # by pid and its own number for the GPU
    rank: int | None = None
    host: str | None = None
    device_name: str | None = None
    utc_ns: int | None = None
    host_clock_ns: int | None = None
    is_absolute: bool = False

    def add(self, table: str, rows: list[Any]) -> None:
        """Adds rows, which have the table's FACT_COLUMNS."""
        if table == "StringIds":
            self.strings.update(rows)
        elif table == "ThreadNames":
            self.thread_names.update(rows)
        elif table == "TARGET_INFO_SESSION_START_TIME":
            self.utc_ns = whole_number(rows[0][0])
        elif table == "ANALYSIS_DETAILS":
            self.host_clock_ns = whole_number(rows[0][0])
        elif table == "TARGET_INFO_CUDA_DEVICE":
            self.gpus |= {(pid, device): gpu for pid, device, gpu in rows}
        elif table == "TARGET_INFO_GPU":
            self.device_name = printable(str(rows[0][0] or "")) or None
        else:
            for name, value in rows:
                self._setting(str(name), str(value or ""))

    def _setting(self, name: str, value: str) -> None:
        if name == "Hostname":
            self.host = printable(value) or None
        elif name == "EXPORT_PARAM_TIME_NORMALIZE":
            self.is_absolute = value.lower() == "true"
        elif name.endswith("ENVIRONMENT_VARIABLE") and (match := _RANK.fullmatch(value)):
            self.rank = int(match[1])

    def text(self, string_id: Any) -> str:
        return str(self.strings.get(string_id, string_id if isinstance(string_id, str) else ""))
