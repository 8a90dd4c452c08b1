"""What verl prints as its job goes on, and the functions in which it spends each phase."""

from rl_insight_tui.frameworks.phases import (
    ACTOR_LOG_PROB,
    ACTOR_UPDATE,
    REWARD,
    ROLLOUT,
    START_UP,
    VALIDATION,
)
from rl_insight_tui.frameworks.signs import JobRules, Milestone

JOB = JobRules(
    milestones={
        Milestone.PLANNED: r"Total training steps: ([0-9]+)",
        Milestone.RESUMED: r"Setting global step to ([0-9]+)",
        Milestone.LOOP: r"Training Progress: [^\[]*\[00:00<\?",
        Milestone.IN_STEP: r"epoch [0-9]+, step ([0-9]+)",  # Early releases print it, and so do their forks.
        Milestone.CLOSING: r"Final validation metrics:",
    },
    calls={
        "init_workers": START_UP,
        "init_model": START_UP,
        "create_rl_dataset": START_UP,
        "validate_config": START_UP,
        "_validate": VALIDATION,
        "run_llm_loop": ROLLOUT,  # Search-R1 and its forks generate in it.
        "generate_sequences": ROLLOUT,
        "compute_reward": REWARD,
        "compute_ref_log_prob": "ref_compute_log_prob",
        "compute_old_log_prob": ACTOR_LOG_PROB,
        "compute_log_prob": ACTOR_LOG_PROB,
        "compute_values": "compute_values",
        "update_critic": "critic_update",
        "update_actor": ACTOR_UPDATE,
        "update_weights": "update_weights",
    },
    bar="Training Progress",
    always_exits_well=True,  # Its logger says so whenever it is collected.
    validates_first="trainer.val_before_train",
    only_validates="trainer.val_only",
    training_memory="Put fewer tokens in a micro-batch (ppo_max_token_len_per_gpu or "
    "ppo_micro_batch_size_per_gpu), or offload the optimizer.",
    rollout_memory="Lower actor_rollout_ref.rollout.gpu_memory_utilization, or offload the actor's "
    "parameters and optimizer.",
)
