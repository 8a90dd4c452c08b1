"""verl's settings that bear on time, as its Hydra config spells them, and the advice that turns them."""

from rl_insight_tui.frameworks import phases
from rl_insight_tui.frameworks.settings import CAP, Lever, Meaning, Value, doubled, halved, lowered

ACTOR, ROLLOUT, MODEL = (f"actor_rollout_ref.{name}." for name in ("actor", "rollout", "model"))
_OTHERS = {
    "": "algorithm.adv_estimator data.max_prompt_length data.gen_batch_size",
    "trainer.": "balance_batch total_epochs val_before_train val_only",
    "async_training.": "trigger_parameter_sync_step partial_rollout",
    MODEL: "use_remove_padding enable_gradient_checkpointing enable_activation_offload lora_rank",
    ACTOR: "strategy optim.lr ppo_mini_batch_size ppo_micro_batch_size_per_gpu use_dynamic_bsz "
    "ppo_micro_batch_size ppo_max_token_len_per_gpu ulysses_sequence_parallel_size checkpoint.async_save "
    "fsdp_config.param_offload fsdp_config.optimizer_offload fsdp_config.offload_policy "
    "megatron.param_offload megatron.optimizer_offload megatron.tensor_model_parallel_size "
    "megatron.pipeline_model_parallel_size megatron.virtual_pipeline_model_parallel_size "
    "megatron.context_parallel_size megatron.expert_model_parallel_size",
    ROLLOUT: "name mode enforce_eager free_cache_engine gpu_memory_utilization max_num_seqs "
    "max_num_batched_tokens log_prob_micro_batch_size_per_gpu multi_turn.max_assistant_turns "
    "multi_turn.max_parallel_calls checkpoint_engine.update_weights_bucket_megabytes",
}
SETTINGS = {
    MODEL + "path": Meaning.MODEL,
    "trainer.nnodes": Meaning.NODES,
    "trainer.n_gpus_per_node": Meaning.GPUS_PER_NODE,
    "rollout.nnodes": Meaning.ROLLOUT_NODES,
    "rollout.n_gpus_per_node": Meaning.ROLLOUT_GPUS,
    ROLLOUT + "tensor_model_parallel_size": Meaning.ENGINE_GPUS,
    "trainer.total_training_steps": Meaning.PLANNED_STEPS,
    ACTOR + "optim.total_training_steps": Meaning.PLANNED_STEPS,  # The trainer fills it in from the epochs.
    "trainer.save_freq": Meaning.CHECKPOINT_INTERVAL,
    "trainer.test_freq": Meaning.VALIDATION_INTERVAL,
    "data.train_batch_size": Meaning.PROMPTS,
    ROLLOUT + "n": Meaning.RESPONSES_PER_PROMPT,
    "data.max_response_length": Meaning.MAX_RESPONSE_TOKENS,
    ACTOR + "ppo_epochs": Meaning.EPOCHS,
    "async_training.staleness_threshold": Meaning.OTHER,
    **{start + name: Meaning.OTHER for start, names in _OTHERS.items() for name in names.split()},
}

_FSDP: dict[str, tuple[Value, ...]] = {ACTOR + "strategy": ("fsdp", "fsdp2", None)}
_MEGATRON: dict[str, tuple[Value, ...]] = {ACTOR + "strategy": ("megatron",)}
_FIXED_BATCHES: dict[str, tuple[Value, ...]] = {ACTOR + "use_dynamic_bsz": (False, None)}
_BALANCE = Lever("Even out the ranks' tokens", "trainer.balance_batch", True)
_BY_TOKENS = Lever("Fill micro-batches by tokens", ACTOR + "use_dynamic_bsz", True)
LEVERS = {
    "training_memory": (
        Lever(
            "Halve the micro-batch",
            ACTOR + "ppo_micro_batch_size_per_gpu",
            halved,
            _FIXED_BATCHES | {ACTOR + "ppo_micro_batch_size": (None,)},
        ),
        Lever(  # Early releases count a micro-batch over all GPUs.
            "Lower ppo_micro_batch_size, at most to one sequence for each GPU",
            needs=_FIXED_BATCHES | {ACTOR + "ppo_micro_batch_size_per_gpu": (None,)},
        ),
        Lever(
            "Put fewer tokens in a micro-batch",
            ACTOR + "ppo_max_token_len_per_gpu",
            halved,
            {ACTOR + "use_dynamic_bsz": (True,)},
        ),
        Lever("Recompute activations", MODEL + "enable_gradient_checkpointing", True, _FSDP),
        Lever("Offload the optimizer", ACTOR + "fsdp_config.optimizer_offload", True, _FSDP),
        Lever("Shorten the sequences", Meaning.MAX_RESPONSE_TOKENS, halved),
    ),
    "rollout_memory": (
        Lever("Give the engine less of the device", ROLLOUT + "gpu_memory_utilization", lowered),
        Lever("Offload the actor's parameters", ACTOR + "fsdp_config.param_offload", True, _FSDP),
        Lever("Offload the optimizer", ACTOR + "fsdp_config.optimizer_offload", True, _FSDP),
    ),
    "rollout_launches": (
        Lever(
            "Let the engine replay graphs",
            ROLLOUT + "enforce_eager",
            False,
            slows=phases.ROLLOUT,
            because="makes the engine launch every kernel itself, with no CUDA graphs",
        ),
    ),
    "rollout_tail": (CAP, Lever("Overlap rollout with training, as verl's asynchronous trainers do")),
    "straggler": (Lever("Check that device for throttling, or for more work"), _BALANCE),
    "imbalance": (_BALANCE, _BY_TOKENS, Lever("Cap the longest sequences")),
    "pipeline_bubble": (
        Lever("Run more micro-batches", ACTOR + "ppo_micro_batch_size_per_gpu", halved, _FIXED_BATCHES),
        Lever(
            "Run more micro-batches",
            ACTOR + "ppo_max_token_len_per_gpu",
            halved,
            {ACTOR + "use_dynamic_bsz": (True,)},
        ),
        Lever("Interleave the stages", ACTOR + "megatron.virtual_pipeline_model_parallel_size", doubled),
    ),
    "slow_update": (
        Lever(
            "If memory allows, keep the update on the GPU",
            ACTOR + "fsdp_config.offload_policy",
            False,
            {ACTOR + "strategy": ("fsdp2",)},
            phases.ACTOR_UPDATE,
            "moves parameters and gradients to the host, and runs the optimizer there",
        ),
        _BY_TOKENS,
        Lever("Check for offloading and for tiny micro-batches, or profile a step"),
    ),
    "run_ahead": (Lever("Let rollout run further ahead", "async_training.staleness_threshold", doubled),),
    "padding": (
        Lever(
            "Pack the sequences",
            MODEL + "use_remove_padding",
            True,
            _FSDP,
            phases.ACTOR_UPDATE,
            "makes training compute the padding too",
        ),
    ),
    "weight_sync": (
        Lever(
            "If memory allows, keep the weights on the GPU", ACTOR + "fsdp_config.param_offload", False, _FSDP
        ),
        Lever(
            "If memory allows, keep the weights on the GPU",
            ACTOR + "megatron.param_offload",
            False,
            _MEGATRON,
        ),
        Lever("If memory allows, keep the engine's cache", ROLLOUT + "free_cache_engine", False),
        Lever("Profile a step to see whether the sync gathers, copies or wakes the engine"),
    ),
    "checkpoint": (
        Lever("Save less often", Meaning.CHECKPOINT_INTERVAL, doubled),
        Lever("Save in the background", ACTOR + "checkpoint.async_save", True, _MEGATRON),
        Lever("Save to faster storage"),
    ),
}
