"""What a name says about its event, whichever profiler recorded it."""

import re

from rl_insight_tui.formats.model import Kind
from rl_insight_tui.frameworks.registry import known_stage

_PROFILER_STEP = re.compile(r"ProfilerStep#(\d{1,18})", re.ASCII)


def profiler_step(name: str) -> int | None:
    match = _PROFILER_STEP.fullmatch(name)
    return int(match[1]) if match else None


def host_range_kind(name: str, default: Kind) -> Kind:
    """Some producers file ranges under operators, so the name has the last word."""
    if name.startswith("gloo:"):
        return Kind.HOST_COMM
    if name.startswith(("nccl:", "rccl:", "hccl:", "xccl:")):
        return Kind.COMM_ANNOTATION
    if profiler_step(name) is not None:
        return Kind.STEP
    return Kind.ANNOTATION if known_stage(name) else default
