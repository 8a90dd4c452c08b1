"""Write a capture as the torch profiler does.

Like kineto, this formats the text by hand: a float cannot hold every nanosecond of a timestamp.
"""

import gzip
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from .events import COMPUTE_STREAM, Capture, Group, Launch
from .kernels import MEMSET, Kernel
from .layout import range_name
from .scenario import Scenario

_BASE_PERIOD_NS = 7_889_238 * 10**9
_MAX_LISTED_RANKS = 30
# How far inside its operator the `nccl:*` range lies.
_INSET_NS = 1_000


def write_kineto(scenario: Scenario, capture: Capture, path: Path) -> None:
    base_ns = capture.start_ns - capture.start_ns % _BASE_PERIOD_NS
    header = json.dumps(_header(scenario, capture, base_ns))[1:-1]
    events = ",\n".join(_Events(scenario, capture, base_ns).all())
    name = json.dumps(path.name.removesuffix(".gz"))
    data = f'{{\n  {header},\n  "traceEvents": [\n{events}\n  ],\n  "traceName": {name}\n}}\n'.encode()
    path.write_bytes(gzip.compress(data, compresslevel=6, mtime=0) if path.suffix == ".gz" else data)


def _header(scenario: Scenario, capture: Capture, base_ns: int) -> dict[str, object]:
    process = capture.process
    distributed: dict[str, object] = {
        "backend": "nccl",
        "rank": process.own_rank,
        "world_size": len(process.groups[0].ranks),
    }
    if scenario.nccl_metadata == "new":
        distributed["pg_count"] = len(process.groups)
        distributed["pg_config"] = [
            {
                "pg_name": group.name,
                "pg_desc": group.description,
                "backend_config": "cuda:nccl",
                "pg_size": len(group.ranks),
                "ranks": group.ranks,
            }
            for group in process.groups
        ]
        distributed["nccl_version"] = "2.27.5"
    device = {"id": process.device, "name": "Simulated GPU", "totalGlobalMem": 80 << 30, "numSms": 132}
    return {
        "schemaVersion": 1,
        "deviceProperties": [device],
        "distributedInfo": distributed,
        **({"host_name": process.host} if scenario.host_name_in_trace else {}),
        "displayTimeUnit": "ms",
        "baseTimeNanoseconds": base_ns,
    }


class _Events:
    def __init__(self, scenario: Scenario, capture: Capture, base_ns: int) -> None:
        self._scenario, self._capture, self._base_ns = scenario, capture, base_ns
        self._pid, self._device = capture.process.pid, capture.process.device
        self._host = f'"pid": {self._pid}, "tid": {self._pid}'

    def all(self) -> Iterator[str]:
        """In kineto's order, which is by kind and not by time."""
        capture = self._capture
        yield from self._host_ranges()
        for number, launch in enumerate(capture.launches, 1):
            yield from self._operator(number, launch)
        for number, launch in enumerate(capture.launches, 1):
            yield from self._device_work(number, launch)
        for stage in capture.stages:
            name, place = range_name(self._scenario, stage.phase), self._stream(COMPUTE_STREAM)
            yield self._span("gpu_user_annotation", name, place, stage.work_start_ns, stage.work_end_ns, "")
        yield from self._metadata()
        place = '"pid": "Spans", "tid": "PyTorch Profiler"'
        yield self._span(
            "Trace", "PyTorch Profiler (0)", place, capture.start_ns, capture.end_ns, '"Op count": 0'
        )
        for name, pid, tid, time_ns in (
            ("Iteration Start: PyTorch Profiler", "Traces", "Trace PyTorch Profiler", capture.start_ns),
            ("Record Window End", "", "", capture.end_ns),
        ):
            yield (
                f'  {{\n    "name": "{name}", "ph": "i", "s": "g",\n'
                f'    "pid": "{pid}", "tid": "{tid}", "ts": {self._ts(time_ns)}\n  }}'
            )

    def _host_ranges(self) -> Iterator[str]:
        capture = self._capture
        stages = [
            ("user_annotation", range_name(self._scenario, stage.phase), stage.start_ns, stage.end_ns)
            for stage in capture.stages
        ]
        spans = [*stages, *capture.host_spans]
        for number, (category, name, start_ns, end_ns) in enumerate(spans, len(capture.launches) + 1):
            args = f'"External id": {number}'
            if category == "cuda_runtime":
                args += f', "cbid": 131, "correlation": {_correlation(number)}'
            yield self._span(category, name, self._host, start_ns, end_ns, args)

    def _operator(self, number: int, launch: Launch) -> Iterator[str]:
        kernel, start_ns, end_ns = launch.kernel, launch.operator_start_ns, launch.operator_end_ns
        args = f'"External id": {number}'
        yield self._span(
            "cpu_op", kernel.operator, self._host, start_ns, end_ns, f"{args}, {_shapes(kernel)}"
        )
        if launch.group:
            start_ns, end_ns = start_ns + _INSET_NS, end_ns - _INSET_NS
            yield self._span("user_annotation", kernel.host_range, self._host, start_ns, end_ns, args)

    def _device_work(self, number: int, launch: Launch) -> Iterator[str]:
        kernel, correlation = launch.kernel, _correlation(number)
        ids = f'"External id": {number}, "correlation": {correlation}'
        category, call, callback, name = "kernel", "cudaLaunchKernel", 211, kernel.cuda_name
        args = '"registers per thread": 168, "grid": [132, 1, 1], "block": [384, 1, 1]'
        if kernel is MEMSET:
            category, call, callback, args = "gpu_memset", "cudaMemsetAsync", 51, '"bytes": 58261504'
        elif kernel.state == "copy":
            category, call, callback, args = "gpu_memcpy", "cudaMemcpyAsync", 41, '"bytes": 262144'
        elif kernel.collective and launch.group and self._scenario.nccl_metadata == "new":
            args += f', {_collective_args(kernel, launch.group)}, "Seq": {launch.sequence}'
        elif kernel.collective:
            name = kernel.old_cuda_name
        place = self._stream(launch.stream)
        args = f'{ids}, "device": {self._device}, "context": 1, "stream": {launch.stream}, {args}'
        yield self._span(category, name, place, launch.start_ns, launch.end_ns, args)
        yield (
            f'  {{\n    "ph": "f", "id": {correlation}, {place}, "ts": {self._ts(launch.start_ns)},\n'
            '    "cat": "ac2g", "name": "ac2g", "bp": "e"\n  }'
        )
        args = f'{ids}, "cbid": {callback}'
        yield self._span("cuda_runtime", call, self._host, launch.call_start_ns, launch.call_end_ns, args)
        yield (
            f'  {{\n    "ph": "s", "id": {correlation}, {self._host}, '
            f'"ts": {self._ts(launch.call_start_ns)},\n    "cat": "ac2g", "name": "ac2g"\n  }}'
        )

    def _metadata(self) -> Iterator[str]:
        pid, device, program = self._pid, self._device, self._program()
        rows = [
            ("process_name", pid, 0, "name", program),
            ("process_labels", pid, 0, "labels", "CPU"),
            ("process_name", device, 0, "name", program),
            ("process_labels", device, 0, "labels", f"GPU {device}"),
            ("thread_name", pid, pid, "name", f"thread {pid} ({program})"),
        ]
        for stream in sorted({launch.stream for launch in self._capture.launches}):
            rows.append(("thread_name", device, stream, "name", f"stream {stream} "))
        for name, owner, thread, key, value in rows:
            yield (
                f'  {{\n    "name": "{name}", "ph": "M", "ts": {self._ts(self._capture.start_ns)}, '
                f'"pid": {owner}, "tid": {thread},\n    "args": {{\n      "{key}": "{value}"\n    }}\n  }}'
            )

    def _program(self) -> str:
        process = self._capture.process
        if process.replica is None:
            return "ray::WorkerDict"
        if self._scenario.rollout_engine == "sglang":
            return f"sglang::scheduler_TP{process.own_rank}"
        return f"VLLM::Worker_TP{process.own_rank}"

    def _stream(self, stream: int) -> str:
        return f'"pid": {self._device}, "tid": {stream}'

    def _ts(self, time_ns: int) -> str:
        return _microseconds(time_ns - self._base_ns)

    def _span(self, category: str, name: str, place: str, start_ns: int, end_ns: int, args: str) -> str:
        return (
            f'  {{\n    "ph": "X", "cat": "{category}", "name": {_quoted(name)}, {place},\n'
            f'    "ts": {_microseconds(start_ns - self._base_ns)}, '
            f'"dur": {_microseconds(end_ns - start_ns)},\n    "args": {{\n      {args}\n    }}\n  }}'
        )


def _microseconds(time_ns: int) -> str:
    digits = str(time_ns).zfill(4)
    return f"{digits[:-3]}.{digits[-3:]}"


def _correlation(number: int) -> int:
    """Kept apart from the external id, so that a reader cannot get away with mixing them up."""
    return 100_000 + 2 * number


@cache
def _quoted(name: str) -> str:
    return json.dumps(name)


@cache
def _shapes(kernel: Kernel) -> str:
    types = ["c10::BFloat16"] * len(kernel.shapes)
    return json.dumps({"Input type": types, "Input Dims": kernel.shapes})[1:-1]


@cache
def _collective_args(kernel: Kernel, group: Group) -> str:
    elements, size = kernel.shapes[0][0], len(group.ranks)
    listed = [str(rank) for rank in group.ranks]
    if size > _MAX_LISTED_RANKS:
        # torch shortens long lists; only pg_config has every member.
        listed = [*listed[: _MAX_LISTED_RANKS - 1], "...", listed[-1]]
    args = {
        "Collective name": kernel.collective,
        "In msg nelems": elements * (size if "scatter" in kernel.collective else 1),
        "Out msg nelems": elements * (size if "gather" in kernel.collective else 1),
        "Group size": size,
        "dtype": "BFloat16",
        "In split size": "[]",
        "Out split size": "[]",
        "Process Group Name": group.name,
        "Process Group Description": group.description,
        "Process Group Ranks": f"[{', '.join(listed)}]",
    }
    return json.dumps(args)[1:-1]
