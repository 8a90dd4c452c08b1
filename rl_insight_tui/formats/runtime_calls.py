"""What the name of a runtime call says about the device work that should follow it."""

import re
from enum import IntEnum

from rl_insight_tui.formats.model import Kind, Label


class Call(IntEnum):
    OTHER = 0  # copies and memsets too: an empty one rightly leaves no record
    LAUNCH = 1  # of a kernel or a graph
    BEGIN_GRAPH = 2  # launches from here on are recorded into a graph, and run nothing
    END_GRAPH = 3


_CALLS = re.compile(
    r"(?:cuda|cu|hip|musa)(?:"
    r"(?P<LAUNCH>(?:Ext|Hcc)?(?:Module)?Launch(?:Cooperative)?Kernel|GraphLaunch)"
    r"|(?P<BEGIN_GRAPH>StreamBeginCapture)|(?P<END_GRAPH>StreamEndCapture))"
)
# As the database names them. The text export ties no task to its launch by a link.
_ASCEND_CALLS = re.compile(
    r"(?P<LAUNCH>launch)|(?P<BEGIN_GRAPH>aclmdlRICaptureBegin)|(?P<END_GRAPH>aclmdlRICaptureEnd)"
)


def call_of(label: Label) -> Call:
    if label.kind is not Kind.LAUNCH:
        return Call.OTHER
    match = _CALLS.match(label.name) or _ASCEND_CALLS.fullmatch(label.name)
    return Call[str(match.lastgroup)] if match else Call.OTHER
