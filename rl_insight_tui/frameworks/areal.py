"""AReaL: its timers. They are flat, and none covers a whole step."""

import re

from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import Key, LogRules
from rl_insight_tui.frameworks.phases import ROLLOUT

AREAL = Framework(
    "areal",
    logs=LogRules(
        timer_key=re.compile(r"timeperf/(.+)"),
        phases={
            "rollout": ROLLOUT,
            "critic_values": "compute_values",
            "recompute_logp": "actor_compute_log_prob",
            "ref_logp": "ref_compute_log_prob",
            "compute_advantage": "compute_advantage",
            "train_step": "actor_update",
            "critic_train_step": "critic_update",
            "update_weights": "update_weights",
        },
        occasional={"save": "checkpoint", "checkpoint_for_recover": "checkpoint", "eval": "validation"},
        waits=("rollout",),
        keys={Key.REWARD: ("ppo_actor/task_reward/avg", "grpo_actor/task_reward/avg", "rollout/reward")},
    ),
)
