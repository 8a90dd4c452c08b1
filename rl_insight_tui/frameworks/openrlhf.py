"""OpenRLHF: its timers, and its console's `Global step N: {…}` lines."""

from collections.abc import Iterator

import numpy as np

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.stats import median
from rl_insight_tui.frameworks import thresholds
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import (
    PAUSE,
    SAVING,
    ConsoleStyle,
    Fields,
    Key,
    LogRules,
    dict_fields,
)
from rl_insight_tui.frameworks.phases import ROLLOUT, START_UP
from rl_insight_tui.frameworks.series import Series
from rl_insight_tui.frameworks.settings import Meaning
from rl_insight_tui.frameworks.signs import CHECKPOINT, JobRules
from rl_insight_tui.frameworks.timers import Timer, TimerLog

_LINE = regex(r"Global step (\d{1,15}): (\{.*)\}")
_SCORES = regex(r"global_step (\d{1,15}), eval_metrics: (\{.*)\}")


def _read_line(line: str) -> Iterator[tuple[int, Fields]]:
    if "Global step " in line and (match := _LINE.search(line)):
        yield int(match[1]), {f"train/{key}": value for key, value in dict_fields(match[2]).items()}
    elif "eval_metrics" in line and (match := _SCORES.search(line)):
        yield int(match[1]), {f"eval/{key}": value for key, value in dict_fields(match[2]).items()}


def _add_wait(log: TimerLog, series: Series) -> None:
    """In an async run generation overlaps training, and no timer of its own covers the wait for it."""
    rollout, sync = log.timer("train/timing/generation"), log.timer("train/timing/broadcast")
    if not rollout or rollout.stacked:
        return
    inside = [timer for timer in log.children(None) if timer.stacked]
    wait_ns = np.clip(log.whole.spent - sum(timer.spent for timer in inside), 0, rollout.spent)
    longer_ns = rollout.spent - sum(timer.spent for timer in inside if timer is not sync)
    # Without partial rollout the generator holds a lock, for which the trainer waits inside `broadcast`.
    if sync and median(sync.spent) >= thresholds.LOCKED_SHARE * median(longer_ns) > 0:
        locked_ns = np.clip(longer_ns, 0, sync.spent)
        sync.times_ns, sync.basis = (sync.values - locked_ns).tolist(), "estimated"
        wait_ns = wait_ns + locked_ns
        log.notes.append("Most of `broadcast` is the wait for generation, which is shown on its own.")
    name = "wait for rollout"
    log.timers.insert(
        0, Timer(f"{log.whole.key} ({name})", name, wait_ns.tolist(), None, ROLLOUT, "estimated", waits=True)
    )


# Releases from 2026 on group their flags, and the earlier ones do not.
_SETTINGS = {
    Meaning.MODEL: "pretrain actor.model_name_or_path",
    Meaning.CHECKPOINT_INTERVAL: "save_steps ckpt.save_steps",
    Meaning.VALIDATION_INTERVAL: "eval_steps eval.steps",
    Meaning.PROMPTS: "rollout_batch_size rollout.batch_size",
    Meaning.RESPONSES_PER_PROMPT: "n_samples_per_prompt rollout.n_samples_per_prompt",
    Meaning.MAX_RESPONSE_TOKENS: "generate_max_len rollout.max_new_tokens",
    Meaning.ENGINE_GPUS: "vllm_tensor_parallel_size vllm.tensor_parallel_size",
    Meaning.OTHER: "micro_train_batch_size train.micro_batch_size vllm_num_engines vllm.num_engines "
    "zero_stage ds.zero_stage adam_offload ds.adam_offload packing_samples ds.packing_samples "
    "num_episodes train.num_episodes vllm_gpu_memory_utilization vllm.gpu_memory_utilization",
}

OPENRLHF = Framework(
    "openrlhf",
    job=JobRules(
        calls={
            "init_model_from_pretrained": START_UP,
            "create_vllm_engines": START_UP,
            "generate_samples": ROLLOUT,
            "_generate_vllm": ROLLOUT,
            "broadcast_to_vllm": "update_weights",
        },
        bar=r"Episode \[[0-9]+/[0-9]+\]",
        save_interval=lambda settings, series: settings.count(Meaning.CHECKPOINT_INTERVAL),
        training_memory="Lower the training micro-batch, or use ZeRO stage 3 with Adam's state offloaded.",
    ),
    settings={f"--{flag}": meaning for meaning, flags in _SETTINGS.items() for flag in flags.split()},
    logs=LogRules(
        timer_key=regex(r"train/timing/(.+)"),
        step=("step_total",),
        mark_key=regex(r"train/actor_lr$"),  # Most releases log no timer.
        phases={
            "generation": ROLLOUT,
            "make_experience": "make_experience",
            "ppo_train": "actor_update",
            "broadcast": "update_weights",
        },
        occasional={SAVING: CHECKPOINT, PAUSE: PAUSE},
        keys={
            Key.REWARD: ("train/reward",),
            Key.REWARD_SPREAD: ("train/group_reward_std",),
            Key.GRADIENT: ("train/actor_grad_norm",),
            Key.LENGTH_MEAN: ("train/response_length",),
            Key.AT_CAP: ("train/response_clip_ratio",),
        },
        step_keys=("train/global_step", "eval/global_step"),
        console=ConsoleStyle(
            "openrlhf-log",
            regex(rb"Global step \d{1,15}: \{[^{}\n]{0,8000}?'timing/"),
            r"Global step [0-9]+: \{|Evaluation completed in ",
            lambda: _read_line,
        ),
        adjust=_add_wait,
    ),
)
