"""RLlib: how its timers nest, and the settings that matter."""

from rl_insight_tui.frameworks.framework import Framework

RLLIB = Framework(
    "rllib",
    occasional_timers={"evaluation_iteration": "validation"},
    numbers_steps_alike=False,  # a timeline counts `train` calls from 1, even in a resumed trial
    hints={"validation": "Raise evaluation_interval, or set evaluation_parallel_to_training."},
)
