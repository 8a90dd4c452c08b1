"""The ranges in which vLLM and SGLang run one forward pass. They are iterations, not phases."""

import re
from functools import lru_cache
from typing import NamedTuple

from rl_insight_tui.base.memo import regex

# execute_context_2(6144)_generation_3(3), or with details: execute_9_context_2(sq6sk7…)_generation_3(sq3…)
_VLLM = regex(
    r"execute_(?:\d{1,9}_)?context_(\d{1,9})\((?:sq)?(\d{1,12})\w*\)_generation_(\d{1,9})\((?:sq)?\d\w*\)",
    re.ASCII,
)
# An earlier vLLM counts the requests that are new to the batch, and those that go on.
_OLD_VLLM = regex(r"execute_new_(\d{1,9})_cached_(\d{1,9})", re.ASCII)
# step[DECODE bs=32], step[EXTEND bs=15 toks=15360], step[MIXED bs=2 c=1 g=1 …]
_SGLANG = regex(r"step\[([A-Z][A-Z0-9_]*) bs=(\d{1,9})((?: [^\]]*)?)\]", re.ASCII)
_SGLANG_FIELD = regex(r" (toks|c_sq|c)=(\d{1,12})\b", re.ASCII)
# The other modes decode, speculative ones such as TARGET_VERIFY and DRAFT_EXTEND among them.
_SGLANG_PREFILLS = ("EXTEND", "MIXED", "SPLIT_PREFILL")


class Iteration(NamedTuple):
    prefill_requests: int
    decode_requests: int
    prefill_tokens: int | None  # None: the name does not say


def iteration_of(name: str) -> Iteration | None:
    if match := _VLLM.fullmatch(name):
        return Iteration(int(match[1]), int(match[3]), int(match[2]))
    if match := _OLD_VLLM.fullmatch(name):
        return Iteration(int(match[1]), int(match[2]), None if int(match[1]) else 0)
    if not (match := _SGLANG.fullmatch(name)):
        return None
    mode, requests = match[1], int(match[2])
    if mode not in _SGLANG_PREFILLS:
        return Iteration(0, 0 if mode == "IDLE" else requests, 0)
    fields = {key: int(value) for key, value in _SGLANG_FIELD.findall(match[3])}
    prefills = min(fields.get("c", requests), requests)
    return Iteration(prefills, requests - prefills, fields.get("toks", fields.get("c_sq")))


@lru_cache(maxsize=4096)  # Every rank repeats the same few names, and several analyses ask.
def is_iteration(name: str) -> bool:
    return name.startswith(("execute_", "step[")) and iteration_of(name) is not None
