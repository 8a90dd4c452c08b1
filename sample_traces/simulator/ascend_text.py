"""Ascend's text export, `trace_view.json`."""

from collections.abc import Iterator

import orjson

from .ascend_names import input_shapes, stream_id, task_name
from .events import Capture, Launch
from .intervals import subtract, union
from .layout import range_name
from .scenario import Scenario

Event = dict[str, object]

# The profiler packs a layer number into each pid.
_MSTX_LAYER, _HARDWARE_LAYER, _HCCL_LAYER, _OVERLAP_LAYER = 1, 13, 15, 23
_NO_MODEL = 2**32 - 1


def trace_view_bytes(scenario: Scenario, capture: Capture) -> bytes:
    return orjson.dumps([*_python(capture), *_mstx(scenario, capture), *_tasks(capture), *_overlap(capture)])


def _python(capture: Capture) -> Iterator[Event]:
    pid = capture.process.pid
    for span in capture.host_spans:
        # Level 0 drops the runtime's calls, and torch_npu files every range under cpu_op.
        if span.category != "cuda_runtime":
            yield _span(span.name, pid, pid, span.start_ns, span.end_ns) | {"cat": "cpu_op", "args": {}}
    for launch in capture.launches:
        operator = _span(launch.kernel.operator, pid, pid, launch.operator_start_ns, launch.operator_end_ns)
        yield operator | {"cat": "cpu_op", "args": {"Input Dims": ";\r\n".join(input_shapes(launch))}}
        if launch.kernel.state != "copy":
            yield _flow("s", launch, pid, pid, launch.operator_start_ns)
    yield from _names(pid, "Python", "CPU", {pid: f"Thread {pid}"})


def _mstx(scenario: Scenario, capture: Capture) -> Iterator[Event]:
    pid, tid = _pid(capture, _MSTX_LAYER), capture.process.pid
    if capture.stages:
        yield from _names(pid, "python3", "CPU", {tid: f"Thread {tid}"})
    for stage in capture.stages:
        span = _span(range_name(scenario, stage.phase), pid, tid, stage.start_ns, stage.end_ns)
        yield span | {"args": {"event_type": "start/end", "domain": "default"}}


def _tasks(capture: Capture) -> Iterator[Event]:
    hardware, hccl = _pid(capture, _HARDWARE_LAYER), _pid(capture, _HCCL_LAYER)
    streams = sorted({stream_id(launch) for launch in capture.launches})
    yield from _names(hardware, "Ascend Hardware", "NPU", {stream: f"Stream {stream}" for stream in streams})
    groups = list(dict.fromkeys(launch.group.name for launch in capture.launches if launch.group))
    threads: dict[int, str] = {}
    for index in range(len(groups)):
        threads |= {2 * index: f"Group {index} Communication", 2 * index + 1: "Plane 0"}
    if threads:
        yield from _names(hccl, "HCCL", "NPU", threads)

    for number, launch in enumerate(capture.launches, 1):
        name, stream = task_name(capture.process, launch), stream_id(launch)
        times_ns = (launch.start_ns, launch.end_ns)
        task_type = {"compute": "AI_CORE", "copy": "PCIE_DMA_SQE", "comm": "Notify Wait"}[launch.kernel.state]
        args = {"Model Id": _NO_MODEL, "Task Type": task_type, "Task Id": number, "connection_id": number}
        yield _span("Notify_Wait" if launch.group else name, hardware, stream, *times_ns) | {"args": args}
        if launch.group:
            tid = 2 * groups.index(launch.group.name)
            args = {"connection_id": number, "data_type": "BFP16", "count": launch.kernel.shapes[0][0]}
            yield _span(name, hccl, tid, *times_ns) | {"args": args}
            yield _span("Notify_Wait", hccl, tid + 1, *times_ns) | {"args": {"stream id": stream}}
            yield _flow("f", launch, hccl, tid, launch.start_ns)
        elif launch.kernel.state == "compute":
            yield _flow("f", launch, hardware, stream, launch.start_ns)


def _overlap(capture: Capture) -> Iterator[Event]:
    compute, comm = (
        union((launch.start_ns, launch.end_ns) for launch in capture.launches if launch.kernel.state == state)
        for state in ("compute", "comm")
    )
    busy = union(compute + comm)
    rows = {
        "Communication": comm,
        "Communication(Not Overlapped)": subtract(comm, compute),
        "Computing": compute,
        "Free": subtract([(busy[0][0], busy[-1][1])], busy) if busy else [],
    }
    pid = _pid(capture, _OVERLAP_LAYER)
    yield from _names(pid, "Overlap Analysis", "NPU", dict(enumerate(rows)))
    for tid, (name, intervals) in enumerate(rows.items()):
        for start_ns, end_ns in intervals:
            yield _span(name, pid, tid, start_ns, end_ns)


def _pid(capture: Capture, layer: int) -> int:
    return capture.process.pid << 10 | layer << 5 | capture.process.device % 32


def _ts(time_ns: int) -> str:
    return f"{time_ns // 1000}.{time_ns % 1000:03d}"


def _span(name: str, pid: int, tid: int, start_ns: int, end_ns: int) -> Event:
    duration_us = (end_ns - start_ns) / 1000
    return {"name": name, "pid": pid, "tid": tid, "ts": _ts(start_ns), "dur": duration_us, "ph": "X"}


def _flow(end: str, launch: Launch, pid: int, tid: int, time_ns: int) -> Event:
    return {
        "ph": end,
        "bp": "e",
        "name": "torch_to_npu",
        "id": launch.start_ns,
        "pid": pid,
        "tid": tid,
        "ts": _ts(time_ns),
        "cat": "async_npu",
    }


def _names(pid: int, name: str, label: str, threads: dict[int, str]) -> Iterator[Event]:
    yield {"name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}, "ph": "M"}
    yield {"name": "process_labels", "pid": pid, "tid": 0, "args": {"labels": label}, "ph": "M"}
    for tid, thread in threads.items():
        yield {"name": "thread_name", "pid": pid, "tid": tid, "args": {"name": thread}, "ph": "M"}
