"""ROLL: the timers of its RLVR and agentic pipelines."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import ConsoleStyle, Fields, Key, LogRules, dict_fields
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.series import Series
from rl_insight_tui.frameworks.timers import Timer


class _ObjectReader:
    """A step's metrics are one JSON object, and the line after it has the step's number."""

    def __init__(self) -> None:
        self._fields = Fields()

    def __call__(self, line: str) -> Iterator[tuple[int, Fields]]:
        if line.endswith("}") and '"time/step_' in line:
            self._fields = dict_fields(line[line.find("{") :])
        elif self._fields and (match := re.search(r"pipeline step (\d{1,15}) finished", line)):
            fields, self._fields = self._fields, {}
            yield int(match[1]), fields


def _correct(timers: Mapping[str, Timer], series: Series, steps: Ints) -> None:
    whole, validation, rollout = (timers.get(name) for name in ("step_total", "step_val", "step_rollout"))
    if whole and "step_generate" in timers and (column := series.column(whole.key)):
        # The RLVR pipeline logs a step's length with the next step, and 0 in the first step of a launch.
        late_ns = (series.at(column, steps + 1) * 1e9).round()
        whole.times_ns = np.where(late_ns > 0, late_ns, np.nan).tolist()
    if validation and rollout:  # The agentic pipeline validates beside its rollout, and then waits for that.
        validation.times_ns, validation.basis = (
            (validation.values - rollout.spent).clip(0).tolist(),
            "estimated",
        )


ROLL = Framework(
    "roll",
    logs=LogRules(
        timer_key=regex(r"time/([^/]+)"),  # longer keys are the workers' own, inside these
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
        parents={"get_batch_cost_train": "step_rollout", "get_batch_cost_val": "step_val"},
        keys={
            Key.THROUGHPUT: ("system/tps", "system/tps/tps"),
            Key.REWARD: ("critic/score/mean",),
            Key.REWARD_SPREAD: ("critic/advantages/max",),
            Key.LENGTH_MEAN: ("token/response_length/mean", "tokens/response_length/mean"),
            Key.LENGTH_MAX: ("token/response_length/max", "tokens/response_length/max"),
        },
        throughput_unit="tokens/s",
        occasional={"val_step": "validation", "step_val": "validation"},
        console=ConsoleStyle(
            "roll-log",
            regex(rb"\}(?:\x1b\[0m)?\r?\n[^\n]{0,200}pipeline step \d+ finished"),
            r'"time/step_[a-z_]+": |pipeline step [0-9]+ finished',
            _ObjectReader,
        ),
        correct=_correct,
    ),
)
