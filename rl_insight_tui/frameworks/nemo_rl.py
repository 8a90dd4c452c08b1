"""NeMo-RL: its NVTX ranges and file names."""

import re

from rl_insight_tui.base.text import printable
from rl_insight_tui.frameworks.framework import NUMBER, Framework, PathFacts
from rl_insight_tui.frameworks.phases import ROLLOUT

_NAME = re.compile(
    rf"(?P<worker>\w+_worker(?:_v\d)?)_(?P<step>{NUMBER})[:_-]{NUMBER}_\d+\.(?:nsys-rep|sqlite|jsonl)"
)
_STAGES = {
    re.compile(r"\w*policy_worker\w*/train"): "actor_update",
    re.compile(r"\w*policy_worker\w*/get_logprobs"): "actor_compute_log_prob",
    re.compile(r"\w*policy_worker\w*/get_reference_policy_logprobs"): "ref_compute_log_prob",
    re.compile(r"(?:\w*policy_worker|vllm_|sglang_)\w*/generate\w*"): ROLLOUT,
    re.compile(r"(?:vllm|sglang)_\w+/update_weights\w*"): "update_weights",
}


def _read_name(name: str) -> PathFacts | None:
    if not (match := _NAME.match(name)):
        return None
    if name.startswith(("vllm", "sglang")):  # an engine, which may or may not share the trainers' devices
        return PathFacts(replica=0, looks_like_trace=True)
    return PathFacts(worker=printable(match["worker"]), step=int(match["step"]), looks_like_trace=True)


NEMO_RL = Framework("nemo-rl", range_patterns=_STAGES, read_name=_read_name)
