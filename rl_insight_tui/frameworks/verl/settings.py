"""verl's settings that bear on time, as its Hydra config spells them."""

from rl_insight_tui.frameworks.settings import Meaning

ACTOR, ROLLOUT, MODEL = (f"actor_rollout_ref.{name}." for name in ("actor", "rollout", "model"))
_OTHERS = {
    "": "algorithm.adv_estimator data.max_prompt_length data.gen_batch_size",
    "trainer.": "balance_batch total_epochs val_before_train",
    "async_training.": "trigger_parameter_sync_step partial_rollout",
    MODEL: "use_remove_padding enable_gradient_checkpointing enable_activation_offload lora_rank",
    ACTOR: "strategy optim.lr ppo_mini_batch_size ppo_micro_batch_size_per_gpu use_dynamic_bsz "
    "ppo_max_token_len_per_gpu ulysses_sequence_parallel_size checkpoint.async_save "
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
    "trainer.save_freq": Meaning.CHECKPOINT_INTERVAL,
    "trainer.test_freq": Meaning.VALIDATION_INTERVAL,
    "data.train_batch_size": Meaning.PROMPTS,
    ROLLOUT + "n": Meaning.RESPONSES_PER_PROMPT,
    "data.max_response_length": Meaning.MAX_RESPONSE_TOKENS,
    ACTOR + "ppo_epochs": Meaning.EPOCHS,
    "async_training.staleness_threshold": Meaning.OTHER,
    **{start + name: Meaning.OTHER for start, names in _OTHERS.items() for name in names.split()},
}
