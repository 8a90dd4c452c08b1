"""What a name says about its event, whichever profiler recorded it."""

import re
from functools import lru_cache

from rl_insight_tui.formats.model import Kind
from rl_insight_tui.frameworks.registry import known_stage

_COMM_KERNEL = re.compile(
    r"\b(?:nccl|rccl|msccl)\w*kernel|\b(?:nccl|mscclpp|deep_ep)::|\b(?:internode|intranode|internode_ll)::"
    r"|cross_device_reduce|\b(?:one|two)_?shot_?all_?reduce|multimem_all_(?:reduce|gather)",
    re.IGNORECASE,
)
_PROFILER_STEP = re.compile(r"ProfilerStep#(\d{1,18})", re.ASCII)


def profiler_step(name: str) -> int | None:
    match = _PROFILER_STEP.fullmatch(name)
    return int(match[1]) if match else None


@lru_cache(maxsize=4096)  # the search is slow on template names, and every rank runs the same kernels
def is_comm_kernel(name: str) -> bool:
    return bool(_COMM_KERNEL.search(name))


def host_range_kind(name: str, default: Kind) -> Kind:
    """Some producers file ranges under operators, so the name has the last word."""
    if name.startswith("gloo:"):
        return Kind.HOST_COMM
    if name.startswith(("nccl:", "rccl:", "hccl:", "xccl:")):
        return Kind.COMM_ANNOTATION
    if profiler_step(name) is not None:
        return Kind.STEP
    return Kind.ANNOTATION if known_stage(name) else default
