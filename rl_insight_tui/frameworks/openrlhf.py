"""OpenRLHF: its timers."""

import re

import numpy as np

from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import Key, LogRules
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.series import Series
from rl_insight_tui.frameworks.timers import Timer, TimerLog


def _add_wait(log: TimerLog, series: Series) -> None:
    """In an async run generation overlaps training, and no timer covers the trainer's wait for it."""
    if (rollout := log.timer("train/timing/generation")) and not rollout.stacked:
        rest_ns = log.whole.spent - sum(timer.spent for timer in log.children(None) if timer.stacked)
        name, wait_ns = "wait for rollout", np.clip(rest_ns, 0, rollout.spent).tolist()
        wait = Timer(f"{log.whole.key} ({name})", name, wait_ns, None, ROLLOUT, "estimated", waits=True)
        log.timers.insert(0, wait)


OPENRLHF = Framework(
    "openrlhf",
    logs=LogRules(
        timer_key=re.compile(r"train/timing/(.+)"),
        step=("step_total",),
        phases={
            "generation": ROLLOUT,
            "make_experience": "make_experience",
            "ppo_train": "actor_update",
            "broadcast": "update_weights",
        },
        keys={
            Key.REWARD: ("train/reward",),
            Key.LENGTH_MEAN: ("train/response_length",),
            Key.AT_CAP: ("train/response_clip_ratio",),
        },
        step_keys=("train/global_step", "eval/global_step"),
        adjust=_add_wait,
    ),
)
