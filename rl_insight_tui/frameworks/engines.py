"""What vLLM and SGLang report, and the file names that they and the profilers choose."""

import re

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.text import printable
from rl_insight_tui.frameworks.framework import NUMBER, PathFacts

SAMPLES = "engine_samples"  # This attachment is a `Series` whose steps are offsets in the console.
# These are the keys of a sample, and of a step. They are for the mean engine, but for the preemptions.
RUNNING, WAITING, TOKENS_PER_S = "engine/running", "engine/waiting", "engine/tokens_per_s"
CACHE_USE, PREEMPTIONS = "engine/kv_cache_usage", "engine/preemptions"
# Only a step has these. QUEUED_S is the time with a full cache, times the share of the requests that waited.
PEAK_RUNNING, TAIL_S = "engine/running/max", "engine/tail_time_s"
FULL_S, QUEUED_S = "engine/cache_full_time_s", "engine/queued_time_s"
CACHE_HINT = (
    "Give the KV cache more memory (gpu_memory_utilization in vLLM, mem_fraction_static in SGLang), "
    "split the model over more GPUs, or send fewer requests at once."
)

_HOST_AND_PID = regex(rf"(?P<host>.+)_(?P<pid>{NUMBER})(?:\.\d+\.pt\.trace|_\d{{17}}_ascend_(?:pt|ms))")
# A name of the user's own, as in `worker0_step_12`, whose number is no process id.
_COUNTER = regex(r"(?i)(?:^|[-_.])(?:steps?|iter|iteration|epoch|batch|worker|gpu|trace|run)$")
_ANY_RANK = regex(rf"(?<![a-z])rank[-_]?({NUMBER})(?!\d)|-TP-({NUMBER})")
_ENGINE_COPY = regex(rf"-DP-({NUMBER})|(?<![a-z])dp({NUMBER})_pp")
_TRACE_NAME = regex(
    r"\.trace\.json|\.json\.(?:gz|zst)|_ascend_(?:pt|ms)$|^trace_view\.json|^ascend_[a-z]+_profiler"
    r"|\.nsys-rep$|\.qdrep$|worker_process_\d+[.\d]*\.(?:sqlite|jsonl)|^traces-r\d+\.jsonl"
)


def _first_number(pattern: re.Pattern[str], text: str) -> int | None:
    match = pattern.search(text)
    return int(match[match.lastindex or 0]) if match else None


def skipped(name: str) -> PathFacts | None:
    if name.startswith("._"):
        return PathFacts(skip_reason="macOS metadata")
    if ".async_llm." in name:
        return PathFacts(skip_reason="vLLM's front end, which runs no model")
    return None


def read_name(name: str) -> PathFacts:
    # Other producers' ranks may count within an engine, so the content gets the last word.
    local_rank = _first_number(_ANY_RANK, name)
    process = _HOST_AND_PID.match(name) if local_rank is None else None
    if process and _COUNTER.search(process["host"]):
        process = None
    return PathFacts(
        host=printable(process["host"]) if process else None,
        pid=int(process["pid"]) if process else None,
        local_rank=local_rank,
        engine_copy=_first_number(_ENGINE_COPY, name),
        looks_like_trace=bool(_TRACE_NAME.search(name)),
    )
