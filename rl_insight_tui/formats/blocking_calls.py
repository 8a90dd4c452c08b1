"""Which runtime calls block the host or replay a graph, whichever vendor's they are."""

import re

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
