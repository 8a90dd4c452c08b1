"""What the events of an Nsight export are called, and which of them are phases."""

import re
from typing import Any, NamedTuple

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.event_names import host_range_kind, is_comm_kernel
from rl_insight_tui.formats.model import Kind, Label
from rl_insight_tui.formats.nsight import tables

NVTX_RANGES = (59, 60, 70, 71)  # push/pop and start/end, then the same from an imported file
NVTX_MARKS = (34, 65)
NVTX_DOMAIN = 75
# torch's emit_nvtx numbers every call: "aten::mm, seq = 4, op_id = 9, sizes = [[2, 2], [2, 2]]".
TORCH_SUFFIX = regex(r", (?:seq|op_id|sizes) = ")
TORCH_MARK = ", op_id = "

_COPIES = {1: "HtoD", 2: "DtoH", 8: "DtoD", 9: "HtoH", 10: "PtoP", 11: "HtoD", 12: "DtoH", 13: "DtoD"}
_SYNCS = {1: "Event Sync", 2: "Stream Wait Event", 3: "Stream Sync", 4: "Context Sync"}
_API_VERSION = regex(r"_v\d{4,5}$")
# The domains of libraries, and of the ranges that Nsight adds itself, as with --trace=python-gil.
_LIBRARY = regex(
    r"nccl|cu(?:blas|dnn|sparse|solver|fft|tensor|file|dla)|cccl|cub$|thrust|(?:nv|open|o)shmem|ucx|nixl|mpi"
    r"|tensorrt|open(?:acc|mp)|.{0,40}\bgil\b|python[ _-]?(?:func|back|sampl|trac)",
    re.IGNORECASE,
)


class Signature(NamedTuple):
    """The columns that many events share, as the export has them."""

    table: str
    owner: Any  # globalPid or globalTid
    place: Any  # the device, or NVTX's event type
    subplace: Any  # the stream, or NVTX's domain
    name: Any
    other_name: Any


def process_of(global_id: Any) -> int:
    """Returns the id without its thread, which is the low 24 bits."""
    return (whole_number(global_id) or 0) >> 24


def device_label(signature: Signature, facts: tables.Facts, name_device: bool) -> Label:
    table, _, device, stream, name_id, other_id = signature
    track = f"stream {whole_number(stream)}"
    if name_device:
        track = f"device {whole_number(device)} {track}"
    if table == tables.KERNEL:
        name = printable(facts.text(name_id) or facts.text(other_id))
        return Label(name, Kind.COMM if is_comm_kernel(name) else Kind.COMPUTE, track)
    if table == tables.GRAPH:
        return Label("CUDA graph", Kind.COMPUTE, track)
    if table == tables.SYNC:  # a wait for the whole device has no stream
        return Label(_SYNCS.get(name_id, "Sync"), Kind.DEVICE_OTHER, "waits")
    name = "Memset" if table == tables.MEMSET else f"Memcpy {_COPIES.get(name_id, '')}".strip()
    return Label(name, Kind.COPY, track)


def host_label(signature: Signature, facts: tables.Facts, domains: dict[tuple[int, Any], str]) -> Label:
    table, thread, event_type, domain, name_id, text = signature
    thread_name = facts.text(facts.thread_names.get(thread))
    track = printable(f"thread {(whole_number(thread) or 0) & 0xFFFFFF} {thread_name}".strip())
    name = printable(text if isinstance(text, str) and text else facts.text(name_id))
    if table != tables.NVTX:
        return Label(
            _API_VERSION.sub("", name), Kind.LAUNCH if table == tables.RUNTIME else Kind.OTHER, track
        )
    if event_type not in NVTX_RANGES:
        return Label(name, Kind.INSTANT, track)
    if suffix := TORCH_SUFFIX.search(name):
        name = name[: suffix.start()]
        return Label(name, host_range_kind(name, Kind.OPERATOR), track)
    # A library's ranges have a domain of their own, and are no phases.
    if domain and (library := _LIBRARY.match(domains.get((process_of(thread), domain), name))):
        return Label(name, Kind.COMM_ANNOTATION if library[0].lower() == "nccl" else Kind.OTHER, track)
    return Label(name, host_range_kind(name, Kind.ANNOTATION), track)
