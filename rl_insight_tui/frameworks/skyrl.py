"""SkyRL: its timers."""

import re

from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import Key, LogRules
from rl_insight_tui.frameworks.phases import ROLLOUT

SKYRL = Framework(
    "skyrl",
    logs=LogRules(
        timer_key=re.compile(r"timing/(.+)"),
        step=("step",),
        phases={
            "generate": ROLLOUT,
            "wait_for_generation_buffer": ROLLOUT,
            "fwd_logprobs_values_reward": "fwd_logprobs_values_reward",
            "critic_train": "critic_update",
            "policy_train": "actor_update",
            "sync_weights": "update_weights",
        },
        model_timers=("fwd_logprobs_values_reward",),
        groups=("train_critic_and_policy",),
        parents=dict.fromkeys(("critic_train", "policy_train"), "train_critic_and_policy")
        | {"eval_generate": "eval"},
        occasional={"eval": "validation", "save_checkpoints": "checkpoint"},
        waits=("wait_for_generation_buffer",),
        keys={
            Key.REWARD: ("reward/avg_raw_reward",),
            Key.LENGTH_MEAN: ("generate/avg_num_tokens",),
            Key.LENGTH_MAX: ("generate/max_num_tokens",),
        },
    ),
)
