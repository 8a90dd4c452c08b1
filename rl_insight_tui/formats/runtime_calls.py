"""What the name of a runtime call says, whichever vendor's it is: what work follows, and if it blocks."""

import re
from enum import IntEnum

from rl_insight_tui.formats.model import Kind, Label


class Call(IntEnum):
    OTHER = 0  # memsets too, which often leave no record
    LAUNCH = 1  # of a kernel or a graph
    BEGIN_GRAPH = 2  # launches from here on are recorded into a graph, and run nothing
    END_GRAPH = 3
    COPY = 4  # an empty one rightly leaves no record
    WAIT = 5  # for the device


_CALLS = re.compile(
    r"(?:cuda|cu|hip|musa)(?:"
    r"(?P<LAUNCH>(?:Ext|Hcc)?(?:Module)?Launch(?:Cooperative)?Kernel|GraphLaunch)"
    r"|(?P<BEGIN_GRAPH>StreamBeginCapture)|(?P<END_GRAPH>StreamEndCapture)"
    r"|(?P<COPY>Memcpy)|(?P<WAIT>(?:Stream|Device|Event|Ctx)Synchronize))"
)
# The database names a launch `launch`. The text export has a flow from torch's call to each task.
_ASCEND_CALLS = re.compile(
    r"(?P<LAUNCH>launch|torch_to_npu)|(?P<BEGIN_GRAPH>aclmdlRICaptureBegin)|(?P<END_GRAPH>aclmdlRICaptureEnd)"
)


def call_of(label: Label) -> Call:
    if label.kind is not Kind.LAUNCH:
        return Call.OTHER
    match = _CALLS.match(label.name) or _ASCEND_CALLS.fullmatch(label.name)
    return Call[str(match.lastgroup)] if match else Call.OTHER


_BLOCKING = re.compile(
    r"(?:cuda|cu|hip)(?:(?:Stream|Device|Event|Ctx|Thread)Synchronize|Memcpy(?:2D|3D|Peer|[DH]to[DH]|WithStream)?"
    r"|(?:Mem)?Free)(?:_v\d+|_pt[sd][sz]|_spt)*"
    r"|(?:AscendCL@)?aclrt(?:Synchronize(?:Stream|Device|Event)(?:WithTimeout)?|Memcpy(?:2d)?)"
)
_ASYNC_COPY = re.compile(r"(?:cuda|cu|hip)Memcpy\w*Async\w*")
_GRAPH_LAUNCH = re.compile(r"(?:cuda|cu|hip)GraphLaunch\w*|(?:\w+@)?aclmdlRIExecute(?:Async)?")


def always_blocks(name: str) -> bool:
    """Whether the call returns only once the device has done the work before it."""
    return bool(_BLOCKING.fullmatch(name))


def is_async_copy(name: str) -> bool:
    return bool(_ASYNC_COPY.fullmatch(name))


def is_pageable(copy_name: str) -> bool:
    """A copy to or from such memory holds up the host even when it is called asynchronously."""
    return "Pageable" in copy_name


def is_graph_launch(name: str) -> bool:
    return bool(_GRAPH_LAUNCH.fullmatch(name))
