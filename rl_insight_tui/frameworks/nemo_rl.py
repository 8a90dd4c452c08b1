"""NeMo-RL: its NVTX ranges, file names and timers."""

import re

from rl_insight_tui.base.text import printable
from rl_insight_tui.frameworks.framework import NUMBER, Framework, PathFacts
from rl_insight_tui.frameworks.log_rules import Key, LogRules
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


_LOGS = LogRules(
    timer_key=re.compile(r"timing/(?:train/|validation/(?=total_validation_time))(.+)"),
    statistic=re.compile(r"per_sec|/(?:min|max|mean|p\d\d)$"),
    step=("total_step_time",),
    phases={
        "prepare_for_generation/total": "update_weights",
        "generation": ROLLOUT,
        "exposed_generation": ROLLOUT,
        "reward_calculation": "reward",
        "policy_and_reference_logprobs": "policy_and_reference_logprobs",
        "policy_training": "actor_update",
        "weight_sync": "update_weights",
    },
    parents={"prepare_for_generation/transfer_and_update_weights": "prepare_for_generation/total"},
    occasional={"checkpointing": "checkpoint", "total_validation_time": "validation"},
    waits=("exposed_generation",),
    keys={
        Key.THROUGHPUT: ("performance/tokens_per_sec_per_gpu",),
        Key.MFU: ("performance/train_fp_utilization", "train/train_fp_utilization"),
        Key.REWARD: ("train/reward",),
        Key.LENGTH_MEAN: ("train/mean_gen_tokens_per_sample",),
        Key.LENGTH_MAX: ("train/max_gen_tokens_per_sample",),
        Key.AT_CAP: ("train/truncation_rate",),
    },
)

NEMO_RL = Framework("nemo-rl", range_patterns=_STAGES, read_name=_read_name, logs=_LOGS)
