"""ROLL: the timers of its RLVR and agentic pipelines."""

import re

from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import Key, LogRules
from rl_insight_tui.frameworks.phases import ROLLOUT

ROLL = Framework(
    "roll",
    logs=LogRules(
        timer_key=re.compile(r"time/([^/]+)"),  # longer keys are the workers' own, inside these
        step=("step_total",),
        phases={
            "step_model_update": "update_weights",
            "step_generate": ROLLOUT,
            "step_rollout": ROLLOUT,
            "ref_log_probs_values": "ref_compute_log_prob",
            "step_ref_log_probs_values_reward": "ref_compute_log_prob",
            "old_log_probs": "actor_compute_log_prob",
            "step_old_log_probs_values": "actor_compute_log_prob",
            "step_train": "actor_update",
        },
        keys={
            Key.THROUGHPUT: ("system/tps",),
            Key.REWARD: ("critic/score/mean",),
            Key.LENGTH_MEAN: ("token/response_length/mean", "tokens/response_length/mean"),
            Key.LENGTH_MAX: ("token/response_length/max", "tokens/response_length/max"),
        },
        throughput_unit="tokens/s",
        late_step=("step_generate", "step_total"),
    ),
)
