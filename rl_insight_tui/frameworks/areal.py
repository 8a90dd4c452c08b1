"""AReaL: its timers. They are flat, and none covers a whole step."""

import re
from collections.abc import Iterator, Mapping

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.stats import median
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import ConsoleStyle, Fields, Key, LogRules
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.series import Series
from rl_insight_tui.frameworks.settings import Lever, Meaning
from rl_insight_tui.frameworks.signs import JobRules, Milestone
from rl_insight_tui.frameworks.timers import Timer, TimerLog

_MOVES = ("actor_onload", "actor_offload", "rollout_onload", "rollout_offload")


class _TableReader:
    """A table has keys and values side by side. The console counts steps from 1, and the loggers from 0."""

    def __init__(self) -> None:
        self._step: int | None = None
        self._fields = Fields()

    def __call__(self, line: str) -> Iterator[tuple[int, Fields]]:
        if line.endswith(" done.") and (heading := re.search(r"Train step ([1-9]\d{0,14})/", line)):
            self._step, self._fields = int(heading[1]) - 1, {}
        elif self._step is not None and line.endswith("│"):
            cells = [cell.strip() for cell in line.split("│")[1:-1]]
            self._fields |= {key: value for key, value in zip(cells[::2], cells[1::2], strict=False) if key}
        elif self._step is not None and line.endswith("╛"):
            fields, self._fields = self._fields, {}
            yield self._step, fields


def _correct(timers: Mapping[str, Timer], series: Series, steps: Ints) -> None:
    """A colocated run moves its engines twice a step, and logs the mean of the two calls."""
    for timer in (timers[name] for name in ("rollout_onload", "rollout_offload") if name in timers):
        timer.call_ns, timer.times_ns, timer.basis = (
            median(timer.values),
            (2 * timer.values).tolist(),
            "estimated",
        )


def _take_turns(log: TimerLog, series: Series) -> None:
    """Roles that share their devices take turns, so `rollout` is then generation and no wait for it."""
    if any(timer.name in _MOVES for timer in log.timers):
        for timer in log.timers:
            timer.waits = False


AREAL = Framework(
    "areal",
    job=JobRules(
        milestones={
            Milestone.PLANNED: r"Train step [0-9]+/([0-9]+) done",
            Milestone.CLOSING: r"Training completes! Total time",
        },
        first_step=0,
        training_memory="Put fewer tokens in a micro-batch (actor.mb_spec.max_tokens_per_mb).",
    ),
    logs=LogRules(
        timer_key=regex(r"timeperf/(.+)"),
        phases={
            "rollout": ROLLOUT,
            "critic_values": "compute_values",
            "recompute_logp": "actor_compute_log_prob",
            "ref_logp": "ref_compute_log_prob",
            "teacher_logp": "teacher_logp",
            "compute_advantage": "compute_advantage",
            "train_step": "actor_update",
            "critic_train_step": "critic_update",
            "update_weights": "update_weights",
            "clear_batches": "clear_batches",
            **{name: name for name in _MOVES},
        },
        printed_error=1e-4,
        console=ConsoleStyle(
            "areal-log",
            regex(r"│ timeperf/\w+ +│ +[\d.e+-]+ +│[^\n]*\n".encode()),
            r"Train step [0-9]+/[0-9]+ done|│ +[-0-9n][^│]*│|═╛",
            _TableReader,
        ),
        correct=_correct,
        adjust=_take_turns,
        occasional={"save": "checkpoint", "checkpoint_for_recover": "checkpoint", "eval": "validation"},
        waits=("rollout",),
        keys={
            Key.REWARD: ("ppo_actor/task_reward/avg", "grpo_actor/task_reward/avg", "rollout/reward"),
            Key.REWARD_SPREAD: ("ppo_actor/advantages/max", "grpo_actor/advantages/max"),
            Key.GRADIENT: ("ppo_actor/update/grad_norm", "grpo_actor/grad_norm"),
        },
    ),
    settings={
        "actor.path": Meaning.MODEL,
        "total_train_steps": Meaning.PLANNED_STEPS,
        "saver.freq_steps": Meaning.CHECKPOINT_INTERVAL,
        "evaluator.freq_steps": Meaning.VALIDATION_INTERVAL,
        "train_dataset.batch_size": Meaning.PROMPTS,
        "gconfig.n_samples": Meaning.RESPONSES_PER_PROMPT,
        "gconfig.max_new_tokens": Meaning.MAX_RESPONSE_TOKENS,
        "rollout.max_head_offpolicyness": Meaning.STALENESS,
        **dict.fromkeys(("allocation_mode", "cluster.n_nodes", "cluster.n_gpus_per_node"), Meaning.OTHER),
    },
    levers={
        "run_ahead": (
            Lever(
                "Let rollout run ahead of training",
                Meaning.STALENESS,
                lambda versions: None if versions else 1,
                slows=ROLLOUT,
                because="lets no rollout overlap training",
            ),
        )
    },
)
