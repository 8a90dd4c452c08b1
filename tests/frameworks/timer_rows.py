"""Each framework's timers, as rows written after its source."""

from tests.logs import S

GEN, LOGP, REF = "rollout_generate", "actor_compute_log_prob", "ref_compute_log_prob"
UPDATE, SYNC = "actor_update", "update_weights"
SLIME = {
    "rollout": 5,
    "update_weights": 1,
    "train_wait": 6,
    "log_probs": 1,
    "actor_train": 3,
    "train": 4,
    "step": 10,
}
CASES = {
    "slime": ("perf/{}_time", SLIME, {GEN: 5, SYNC: 1, LOGP: 1, UPDATE: 3}),
    "areal": (
        "timeperf/{}",
        {"rollout": 5, "ref_logp": 1, "train_step": 3, "update_weights": 1},
        {GEN: 5, REF: 1, UPDATE: 3, SYNC: 1},
    ),
    "nemo-rl": (
        "timing/train/{}",
        {
            "total_step_time": 10,
            "generation": 5,
            "policy_training": 3,
            "prepare_for_generation/total": 1,
            "prepare_for_generation/transfer_and_update_weights": 0.5,
            "valid_tokens_per_sec_per_gpu": 0.25,
        },
        {GEN: 5, UPDATE: 3, SYNC: 1},
    ),
    "skyrl": (
        "timing/{}",
        {"step": 10, "generate": 5, "train_critic_and_policy": 4, "critic_train": 1, "policy_train": 3},
        {GEN: 5, "critic_update": 1, UPDATE: 3},
    ),
    "roll": (
        "time/{}",
        {"step_total": 10, "step_rollout": 5, "step_train": 3, "actor_train/train_step/total": 1},
        {GEN: 5, UPDATE: 3},
    ),
    "openrlhf": (
        "train/timing/{}",
        {"step_total": 10, "generation": 5, "make_experience": 1, "ppo_train": 3, "broadcast": 1},
        {GEN: 5, "make_experience": 1, UPDATE: 3, SYNC: 1},
    ),
    "verl": (
        "timing_s/{}",
        {"step": 10, "switch_wait": 5, "gen": 1, "switch_to_rollout": 2, "timing_s/param_sync": 1},
        {"switch_wait": 5, GEN: 1, "switch_to_rollout": 2, SYNC: 1},
    ),
}


def steps(cli, path):
    rows = cli.rows("summary", path, "--by", "step")
    return {r["step"]: (r["duration_ns"] / S, {k: ns / S for k, ns in r["phases"].items()}) for r in rows}
