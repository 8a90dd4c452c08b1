"""Traces of the torch profiler (kineto), from 2021 to today."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.chrome.trace import (
    ChromeTrace,
    Id,
    has_late_event_list,
    is_event_array,
    is_object,
    links,
)
from rl_insight_tui.formats.kinds import host_range_kind, is_comm_kernel
from rl_insight_tui.formats.model import (
    DEVICE_WORK,
    ON_DEVICE,
    Batch,
    Format,
    Identity,
    Kind,
    Label,
    Numbering,
    Reading,
    Recording,
    note_devices,
)
from rl_insight_tui.formats.times import MAX_TIME_NS
from rl_insight_tui.formats.torch.collectives import Collectives
from rl_insight_tui.formats.torch.memory import EVENT_NAME, memory_samples

NAME = "kineto"

_KIND_OF_CATEGORY = {
    "kernel": Kind.COMPUTE,
    "gpu_memcpy": Kind.COPY,
    "gpu_memset": Kind.COPY,
    "memcpy": Kind.COPY,
    "memset": Kind.COPY,
    "mtia_ccp_events": Kind.COMPUTE,
    "gpu_user_annotation": Kind.DEVICE_ANNOTATION,
    "cuda_sync": Kind.DEVICE_OTHER,
    "user_annotation": Kind.ANNOTATION,
    "cpu_op": Kind.OPERATOR,
    "operator": Kind.OPERATOR,
    "python_function": Kind.PYTHON,
    "trace": Kind.PROFILER,
    "overhead": Kind.OVERHEAD,
}
_TOP_LEVEL_KEY = re.compile(rb'"(?:traceEvents|deviceProperties|distributedInfo|baseTimeNanoseconds)"\s*:')
_TORCH_EVENT = re.compile(rb'"CPU functions"|"cat"\s*:\s*"(?:cpu_op|kernel|user_annotation|cuda_runtime)"')

Signature = tuple[str, str | None, str | None, Id, Id]


def _matches(path: Path, head: bytes) -> bool:
    if is_event_array(head):
        return bool(_TORCH_EVENT.search(head))
    return bool(is_object(head) and (_TOP_LEVEL_KEY.search(head) or has_late_event_list(path, head)))


def _read(path: Path, problems: ProblemLog) -> Reading:
    trace = ChromeTrace(path, problems)
    yield from _read_trace(trace, problems)
    while trace.array.has_more:
        yield from _read_trace(trace, problems)


def _read_trace(trace: ChromeTrace, problems: ProblemLog) -> Reading:
    signatures: Numbering[Signature] = Numbering()
    kinds: list[Kind] = []
    described = Collectives()
    memory_labels: list[int] = []
    for run in trace:
        label = signatures.numbers([(e.ph, e.cat, e.name, e.pid, e.tid) for e in run.events], len(run.events))
        for signature in signatures.newest(len(signatures) - len(kinds)):
            if signature[2] == EVENT_NAME:
                memory_labels.append(len(kinds))
            kinds.append(_kind(signature))
            described.add_label(signature[2] or "", kinds[-1])
        collectives = described.of(run, label)
        link = links([event.args.correlation for event in run.events])
        batch = Batch(run.start_ns, run.duration_ns, label, link, run.record, run.records, collectives)
        yield batch
        if memory_labels and len(memory_rows := np.flatnonzero(np.isin(label, memory_labels))):
            yield from memory_samples(batch, memory_rows, problems)

    metadata = trace.array.metadata()
    devices = {pid for (*_, pid, _), kind in zip(signatures, kinds, strict=True) if kind in ON_DEVICE}
    working = {pid for (*_, pid, _), kind in zip(signatures, kinds, strict=True) if kind in DEVICE_WORK}
    note_devices(len(working), problems)
    labels = [
        Label(printable(name or ""), kind, _track(trace, kind, pid, tid, len(devices) > 1))
        for (_, _, name, pid, tid), kind in zip(signatures, kinds, strict=True)
    ]
    host_kinds = (Kind.OPERATOR, Kind.LAUNCH, Kind.ANNOTATION, Kind.PYTHON, Kind.HOST_COMM)
    pids = Counter(pid for (*_, pid, _), kind in zip(signatures, kinds, strict=True) if kind in host_kinds)
    identity = _identity(metadata, whole_number(pids.most_common(1)[0][0]) if pids else None)
    base_ns = whole_number(metadata.get("baseTimeNanoseconds"))
    if base_ns is None or base_ns >= MAX_TIME_NS:
        base_ns = None if trace.array.lost_metadata or "baseTimeNanoseconds" in metadata else 0
    yield Recording(NAME, labels, identity, base_ns, trace.array.partial, zero_is_unplaced=True)


def _kind(signature: Signature) -> Kind:
    ph, category, name, pid, _ = signature
    if ph != "X" or name == EVENT_NAME:  # torch's Python exporter gives memory records a duration
        # "Record Window End" is written well after recording stopped, or at an absurd time.
        return Kind.COUNTER if ph == "C" or name == "Record Window End" else Kind.INSTANT
    category, name = (category or "").lower(), name or ""
    kind = _KIND_OF_CATEGORY.get(category, Kind.OTHER)
    if pid in ("CPU functions", "CUDA functions"):  # the profiler that came before kineto
        kind = Kind.OPERATOR if pid == "CPU functions" else Kind.COMPUTE
    if kind is Kind.COMPUTE and is_comm_kernel(name):
        return Kind.COMM
    if kind in (Kind.OPERATOR, Kind.ANNOTATION):
        return host_range_kind(name, kind)
    return Kind.LAUNCH if category.endswith(("runtime", "_driver")) else kind


def _track(trace: ChromeTrace, kind: Kind, pid: Id, tid: Id, name_device: bool) -> str:
    if kind in ON_DEVICE:
        stream = f"stream {str(tid).removeprefix('stream ')}"
        return printable(f"device {pid} {stream}" if name_device else stream)
    # Traces of 2021 give one thread as a number in some events, and as text in others.
    name = (trace.thread_names.get((pid, tid)) or trace.thread_names.get((pid, str(tid)), "")).strip()
    return printable(name if str(tid) in name else f"thread {tid} {name}".strip())


def _identity(metadata: dict[str, Any], pid: int | None) -> Identity:
    info = metadata.get("distributedInfo")
    info = info if isinstance(info, dict) else {}
    host = metadata.get("host_name")
    devices = [device.get("name") for device in _objects(metadata.get("deviceProperties"))]
    groups = {
        printable(str(group.get("pg_name"))): [n for n in map(whole_number, group["ranks"]) if n is not None]
        for group in _objects(info.get("pg_config"))
        if isinstance(group.get("ranks"), list) and None not in group["ranks"]
    }
    return Identity(
        rank=whole_number(info.get("rank")),
        world_size=whole_number(info.get("world_size")),
        host=printable(host) if isinstance(host, str) and host else None,
        pid=pid,
        device_name=printable(devices[0]) if devices and isinstance(devices[0], str) else None,
        groups=groups,
    )


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


FORMAT = Format(NAME, _matches, _read)
