"""Which kernels communicate. Only a kernel's own name counts, and not the types that it was built for."""

import re
from functools import lru_cache

_MAX_NAME_CHARACTERS = 8192
_LIBRARY = re.compile(
    r"\b(?:nccl|rccl|msccl|mccl|cncl)\w*kernel|\b(?:mscclpp|nvshmem|rocshmem|oneccl|k?userbuffers_)"
    r"|\b(?:nccl|rccl|ccl|deep_ep|hybrid_?ep|internode(?:_ll)?|intranode|quickreduce|symm(?:etric)?_mem\w*)::",
    re.IGNORECASE,
)
_COLLECTIVE = re.compile(
    # "small_reduce" is none, and a warp or a block reduces within one device.
    r"(?<!sm)(?<!over)(?<!warp)(?<!warp_)(?<!block)(?<!block_)all_?(?:reduce|gather|to_?all|2all)"
    r"|reduce_?scatter|cross_device_reduce|quick_?reduce|multimem_|lamport|(?:one|two)_?shot_?(?:ar|reduce)"
    r"|a2a_?(?:dispatch|combine)|\bep(?:dispatch|combine)|notify_(?:dispatch|combine)"  # experts' tokens
    r"|\b(?:ag_nvl|barrier|put_signal|wait_signal)_kernel\b"
    r"|\b(?:barrier|sync|fcollect|broadcast|rdxn|signal_wait_until|wait_until)_on_stream_kernel",  # NVSHMEM's
    re.IGNORECASE,
)
# Inductor names a kernel after every operator that it came from, and a fused GEMM mostly computes.
_COMPUTES = re.compile(r"\btriton_(?!dist)|gemm|matmul", re.IGNORECASE)
_BRACKET = re.compile(r"([<>()])")
_MANGLED = re.compile(r"_ZN?L?(?=\d)")
_LENGTH = re.compile(r"L?(\d{1,4})")


@lru_cache(maxsize=4096)  # every rank runs the same kernels
def is_comm_kernel(name: str) -> bool:
    function = function_name(name)
    return not _COMPUTES.search(function) and bool(_LIBRARY.search(function) or _COLLECTIVE.search(function))


def function_name(name: str) -> str:
    """With its namespaces, and without template arguments and parameters."""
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
