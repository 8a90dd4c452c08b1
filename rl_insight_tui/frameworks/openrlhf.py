"""OpenRLHF: its timers."""

import re

from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import Key, LogRules
from rl_insight_tui.frameworks.phases import ROLLOUT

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
    ),
)
