"""What the name of a kernel, a runtime call or a range says about its event, whichever profiler recorded it.

Of a kernel only its own name counts, and not the types that it was built for.
"""

import re
from enum import IntEnum
from functools import lru_cache

from rl_insight_tui.base.memo import regex
from rl_insight_tui.formats.model import Kind, Label
from rl_insight_tui.frameworks.registry import known_stage

_MAX_NAME_CHARACTERS = 8192
_LIBRARY = regex(
    r"\b(?:nccl|rccl|msccl|mccl|cncl)\w*kernel|\b(?:mscclpp|nvshmem|rocshmem|oneccl|k?userbuffers_)"
    r"|\b(?:nccl|rccl|ccl|deep_ep|hybrid_?ep|internode(?:_ll)?|intranode|quickreduce|symm(?:etric)?_mem\w*)::",
    re.IGNORECASE,
)
_COLLECTIVE = regex(
    # "small_reduce" is none, and a warp or a block reduces within one device.
    r"(?<!sm)(?<!over)(?<!warp)(?<!warp_)(?<!block)(?<!block_)all_?(?:reduce|gather|to_?all|2all)"
    r"|reduce_?scatter|cross_device_reduce|quick_?reduce|multimem_|lamport|(?:one|two)_?shot_?(?:ar|reduce)"
    r"|a2a_?(?:dispatch|combine)|\bep(?:dispatch|combine)|notify_(?:dispatch|combine)"  # experts' tokens
    r"|\b(?:ag_nvl|barrier|put_signal|wait_signal)_kernel\b"
    r"|\b(?:barrier|sync|fcollect|broadcast|rdxn|signal_wait_until|wait_until)_on_stream_kernel",  # NVSHMEM's
    re.IGNORECASE,
)
# Inductor names a kernel after every operator that it came from, and a fused GEMM mostly computes.
_COMPUTES = regex(r"\btriton_(?!dist)|gemm|matmul", re.IGNORECASE)
_BRACKET = regex(r"([<>()])")
_MANGLED = regex(r"_ZN?L?(?=\d)")
_LENGTH = regex(r"L?(\d{1,4})")


_PROFILER_STEP = regex(r"ProfilerStep#(\d{1,18})", re.ASCII)


@lru_cache(maxsize=4096)  # every rank runs the same kernels
def is_comm_kernel(name: str) -> bool:
    function = function_name(name)
    return not _COMPUTES.search(function) and bool(_LIBRARY.search(function) or _COLLECTIVE.search(function))


def function_name(name: str) -> str:
    """Returns a function's name with its namespaces, and without template arguments and parameters."""
    name = name[:_MAX_NAME_CHARACTERS]
    if mangled := _MANGLED.match(name):  # ROCm leaves some so: each part follows its length
        parts, at = [], mangled.end()
        while length := _LENGTH.match(name, at):
            at = length.end() + int(length[1])
            parts.append(name[length.end() : at])
        return "::".join(parts)
    parts, depth = [], 0
    for part in _BRACKET.split(name):
        if part in ("<", "("):
            depth += 1
        elif part in (">", ")"):
            depth = max(depth - 1, 0)
        elif not depth:
            parts.append(part)
    return " ".join(parts)


class Call(IntEnum):
    OTHER = 0  # memsets too, which often leave no record
    LAUNCH = 1  # of a kernel or a graph
    BEGIN_GRAPH = 2  # launches from here on are recorded into a graph, and run nothing
    END_GRAPH = 3
    COPY = 4  # an empty one rightly leaves no record
    WAIT = 5  # for the device


_CALLS = regex(
    r"(?:cuda|cu|hip|musa)(?:"
    r"(?P<LAUNCH>(?:Ext|Hcc)?(?:Module)?Launch(?:Cooperative)?Kernel|GraphLaunch)"
    r"|(?P<BEGIN_GRAPH>StreamBeginCapture)|(?P<END_GRAPH>StreamEndCapture)"
    r"|(?P<COPY>Memcpy)|(?P<WAIT>(?:Stream|Device|Event|Ctx)Synchronize))"
)
# The database names a launch `launch`. The text export has this name, and a flow from torch's call.
ASCEND_NODE_LAUNCH = "Node@launch"
_ASCEND_CALLS = regex(
    rf"(?P<LAUNCH>launch|torch_to_npu|{ASCEND_NODE_LAUNCH})"
    r"|(?P<BEGIN_GRAPH>aclmdlRICaptureBegin)|(?P<END_GRAPH>aclmdlRICaptureEnd)"
)


def call_of(label: Label) -> Call:
    if label.kind is not Kind.LAUNCH:
        return Call.OTHER
    match = _CALLS.match(label.name) or _ASCEND_CALLS.fullmatch(label.name)
    return Call[str(match.lastgroup)] if match else Call.OTHER


_BLOCKING = regex(
    r"(?:cuda|cu|hip)(?:(?:Stream|Device|Event|Ctx|Thread)Synchronize|Memcpy(?:2D|3D|Peer|[DH]to[DH]|WithStream)?"
    r"|(?:Mem)?Free)(?:_v\d+|_pt[sd][sz]|_spt)*"
    r"|(?:AscendCL@)?aclrt(?:Synchronize(?:Stream|Device|Event)(?:WithTimeout)?|Memcpy(?:2d)?)"
)
_ASYNC_COPY = regex(r"(?:cuda|cu|hip)Memcpy\w*Async\w*")
_GRAPH_LAUNCH = regex(r"(?:cuda|cu|hip)GraphLaunch\w*|(?:\w+@)?aclmdlRIExecute(?:Async)?")


def always_blocks(name: str) -> bool:
    """Whether the call returns only once the device has done the work before it."""
    return bool(_BLOCKING.fullmatch(name))


def is_async_copy(name: str) -> bool:
    return bool(_ASYNC_COPY.fullmatch(name))


def is_pageable(copy_name: str) -> bool:
    """Whether a copy is to or from pageable memory, which holds up the host even in an asynchronous call."""
    return "Pageable" in copy_name


def is_graph_launch(name: str) -> bool:
    return bool(_GRAPH_LAUNCH.fullmatch(name))


def profiler_step(name: str) -> int | None:
    match = _PROFILER_STEP.fullmatch(name)
    return int(match[1]) if match else None


def is_data_loader(name: str) -> bool:
    """Whether this is the range that torch puts around the fetching of a batch."""
    return name.startswith("enumerate(DataLoader)#")


def host_range_kind(name: str, default: Kind) -> Kind:
    """Returns a host range's kind.

    Some producers file ranges under operators, so the name has the last word.
    """
    if name.startswith("gloo:"):
        return Kind.HOST_COMM
    if name.startswith(("nccl:", "rccl:", "hccl:", "xccl:")):
        return Kind.COMM_ANNOTATION
    if profiler_step(name) is not None:
        return Kind.STEP
    return Kind.ANNOTATION if known_stage(name) else default


# Names of communication, as patterns that both `re` and polars take.
GLOO_PREFIX = "gloo:"
GLOO_TREES = tuple(f"{GLOO_PREFIX}{each}" for each in ("broadcast", "reduce", "gather", "scatter"))
MESSAGE_NAME = "(?i)^(gloo:|hcom_)?(send|recv|receive|batchSendRecv)"
SENDRECV_NAME = "(?i)sendrecv"  # NCCL's kernel of that name also runs all-to-alls
_WAITING_CALL = regex(r"(?i)gloo|c10d|barrier|wait|synchronize|recv|all_?(reduce|gather)|broadcast")


def may_wait_for_a_peer(call: str) -> bool:
    return bool(_WAITING_CALL.search(call))
