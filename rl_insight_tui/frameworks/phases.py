"""The phases that the product knows by name. Each framework maps its own names to these."""

ROLLOUT, REWARD, ACTOR_UPDATE = "rollout_generate", "reward", "actor_update"
ACTOR_LOG_PROB, VALIDATION = "actor_compute_log_prob", "validation"
BOTH_LOG_PROBS = "policy_and_reference_logprobs"
# Of Ray runs.
SAMPLING, LEARNING, WEIGHT_SYNC = "sampling", "learning", "weight_sync"
START_UP, SHUT_DOWN, EVALUATION = "start_up", "shut_down", "evaluation"

# These run once per mini-batch, so their repeats do not begin a step.
MINI_BATCH_STAGES = frozenset({"train_batch", "forward_backward"})
# The stages of an RL step in their order, with short names for narrow bars.
STAGES = {
    ROLLOUT: "gen",
    REWARD: "reward",
    "compute_rm_score": "rm",
    ACTOR_LOG_PROB: "logp",
    "ref_compute_log_prob": "ref",
    "compute_values": "values",
    "critic_update": "critic",
    "train_batch": "batch",
    "forward_backward": "fwd_bwd",
    ACTOR_UPDATE: "update",
    "update_weights": "sync",
}
SHORT_NAMES = STAGES | {
    SAMPLING: "sample",
    LEARNING: "learn",
    WEIGHT_SYNC: "sync",
    BOTH_LOG_PROBS: "logp+ref",
}
