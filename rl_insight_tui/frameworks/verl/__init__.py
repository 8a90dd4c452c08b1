"""verl: its stage names, file names, timers and settings. Settings are those of verl 0.9.1."""

from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.verl import job, logs, paths, settings

VERL = Framework(
    "verl",
    range_phases=paths.METHOD_PHASES,
    read_name=paths.read_name,
    read_folders=paths.read_folders,
    logs=logs.LOGS,
    job=job.JOB,
    settings=settings.SETTINGS,
    levers=settings.LEVERS,
    hints={
        "driver": "They wait for the driver: time its reward, advantage, weight sync and checkpoint work.",
        "no_rollout": "To record it, set actor_rollout_ref.rollout.profiler.tool_config.torch.discrete=True "
        "(npu.discrete on Ascend). The one-step-off trainer never records it.",
        "no_rollout_nsight": "Nsight cannot record verl's engines; global_profiler.tool=torch can.",
        "token_window": "Unset profile_token_start and profile_token_end in the profiler's tool_config.",
        "schedule": "To record all of it, set schedule.active=0 in the profiler's tool_config.torch.",
        "all_ranks": "To record every rank, set actor_rollout_ref.actor.profiler.all_ranks=True.",
        "rollout_ranks": "To record every replica, set actor_rollout_ref.rollout.profiler.all_ranks=True.",
        "no_host": "Add cpu to contents in actor_rollout_ref.actor.profiler.tool_config.",
        "no_device": "Add cuda, or npu, to contents in actor_rollout_ref.actor.profiler.tool_config.",
        "no_shapes": "Add shapes to contents in the profiler's tool_config, which sets record_shapes=True.",
        "no_memory": "Add memory to contents in the profiler's tool_config, which sets profile_memory=True.",
        "tools": "Every request waits for a tool or the environment: make those calls quicker, "
        "or keep more requests in flight.",
    },
)
