"""RLlib: how its timers nest, and the settings that matter."""

from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import Key, LogRules
from rl_insight_tui.frameworks.phases import LEARNING, WEIGHT_SYNC

_MORE_RUNNERS = "add env runners (num_env_runners)"

RLLIB = Framework(
    "rllib",
    logs=LogRules(
        occasional={"evaluation_iteration": "validation"},
        keys={
            Key.HOST_MEMORY_PERCENT: ("perf/ram_util_percent",),
            Key.REWARD: (
                "env_runners/episode_return_mean",
                "env_runners/episode_reward_mean",
                "episode_reward_mean",
            ),
        },
    ),
    numbers_steps_alike=False,  # a timeline counts `train` calls from 1, even in a resumed trial
    hints={
        "validation": "Raise evaluation_interval, or set evaluation_parallel_to_training.",
        "env": f"Speed up env.step(), or {_MORE_RUNNERS}.",
        "observations": f"Speed up env.reset() and preprocessing, or {_MORE_RUNNERS}.",
        "inference": f"Batch it (num_envs_per_env_runner), or {_MORE_RUNNERS}.",
        LEARNING: "More runners will help little. Use fewer epochs, larger minibatches, or more GPUs.",
        WEIGHT_SYNC: "Sync less often with a larger batch, or use fewer runners.",
        "starved_trainer": f"Feed it more quickly: {_MORE_RUNNERS}, or replay shards if it replays.",
        "uneven_runners": "Save ray.timeline() beside the trial and open both, to see which runner.",
        "callbacks": "on_episode_step runs at every env step and holds the runner up. "
        "Move work to on_episode_end.",
    },
)
