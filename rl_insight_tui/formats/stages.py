"""Names that mean the same in every format: verl's stages in their spellings, and communication."""

import re
from collections.abc import Iterable
from functools import lru_cache

from rl_insight_tui.formats.model import Kind

ROLLOUT = "rollout_generate"
# Of Ray runs.
SAMPLING, LEARNING, WEIGHT_SYNC = "sampling", "learning", "weight_sync"
START_UP, SHUT_DOWN, EVALUATION = "start_up", "shut_down", "evaluation"

# Up to verl 0.9.0 a range is named after the worker's method, and from 0.9.1 after the label.
_METHODS = {
    "generate_sequences": ROLLOUT,
    "compute_log_prob": "actor_compute_log_prob",
    "compute_ref_log_prob": "ref_compute_log_prob",
    "update_actor": "actor_update",
    "update_critic": "critic_update",
    "critic_compute_values": "compute_values",
}
# These run once per mini-batch, so their repeats do not begin a step.
MINI_BATCH_STAGES = frozenset({"train_batch", "forward_backward"})

# In the order of a step, with short names for narrow bars.
_SHORT_STAGES = {
    ROLLOUT: "gen",
    "reward": "reward",
    "compute_rm_score": "rm",
    "actor_compute_log_prob": "logp",
    "ref_compute_log_prob": "ref",
    "compute_values": "values",
    "critic_update": "critic",
    "train_batch": "batch",
    "forward_backward": "fwd_bwd",
    "actor_update": "update",
    "update_weights": "sync",
}
SHORT_NAMES = _SHORT_STAGES | {SAMPLING: "sample", LEARNING: "learn", WEIGHT_SYNC: "sync"}
# The timers of a training log, in the order in which they run, and the phases that they measure.
TIMER_PHASES = {
    "gen": ROLLOUT,
    "gen_max": "gen_max",
    "reward": "reward",
    "old_log_prob": "actor_compute_log_prob",
    "ref": "ref_compute_log_prob",
    "values": "compute_values",
    "adv": "adv",
    "update_critic": "critic_update",
    "update_actor": "actor_update",
    "update_weights": "update_weights",
}
_STAGES = {label: label for label in _SHORT_STAGES} | _METHODS
_COMM_KERNEL = re.compile(
    r"\b(?:nccl|rccl|msccl)\w*kernel|\b(?:nccl|mscclpp|deep_ep)::|\b(?:internode|intranode|internode_ll)::"
    r"|cross_device_reduce|\b(?:one|two)_?shot_?all_?reduce|multimem_all_(?:reduce|gather)",
    re.IGNORECASE,
)
_PROFILER_STEP = re.compile(r"ProfilerStep#(\d{1,18})", re.ASCII)


def known_stage(name: str) -> str | None:
    return _STAGES.get(name)


def phases_named(names: Iterable[str]) -> set[str]:
    """What the user may mean: a phase under either of verl's spellings, its timer, or its short name."""
    wanted = set(names)
    by_short_name = {phase for phase, short in SHORT_NAMES.items() if short in wanted}
    return wanted | by_short_name | {known_stage(name) or TIMER_PHASES.get(name, name) for name in wanted}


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
    return Kind.ANNOTATION if name in _STAGES else default
