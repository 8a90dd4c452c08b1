"""verl: its stage names, file names, timers and settings. Settings are those of verl 0.9.1."""

from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.verl import paths, timers

VERL = Framework(
    "verl",
    range_phases=paths.METHOD_PHASES,
    read_name=paths.read_name,
    read_folders=paths.read_folders,
    timer_phases=timers.TIMER_PHASES,
    token_timers=("gen", "gen_max", "old_log_prob", "ref", "values", "update_critic", "update_actor"),
    occasional_timers={"testing": "validation", "save_checkpoint": "checkpoint"},
    log_precision_ns=2_000_000,
    hints={
        "rollout_tail": "Cap the longest responses (data.max_response_length), "
        "or overlap rollout with training.",
        "rollout_launches": "Let the engine replay graphs: actor_rollout_ref.rollout.enforce_eager=False.",
        "straggler": "Check that device for throttling, or for more work (is trainer.balance_batch on?).",
        "driver": "They wait for the driver: time its reward, advantage, weight sync and checkpoint work.",
        "no_rollout": "Profile the rollout too.",
        "validation": "Validate less often (trainer.test_freq), or on fewer prompts.",
        "checkpoint": "Save less often (trainer.save_freq), or to faster storage.",
    },
)
