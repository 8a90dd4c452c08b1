"""RLlib: how its timers nest, and the settings that matter."""

from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import Key, LogRules

RLLIB = Framework(
    "rllib",
    logs=LogRules(
        occasional={"evaluation_iteration": "validation"},
        keys={
            Key.REWARD: (
                "env_runners/episode_return_mean",
                "env_runners/episode_reward_mean",
                "episode_reward_mean",
            ),
        },
    ),
    numbers_steps_alike=False,  # a timeline counts `train` calls from 1, even in a resumed trial
    hints={"validation": "Raise evaluation_interval, or set evaluation_parallel_to_training."},
)
