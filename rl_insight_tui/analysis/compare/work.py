"""How much work a side's step does, and on how many GPUs. Step times compare only where both are equal."""

from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.compare.sides import Side
from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.stats import Floats, median
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.phases import ACTOR_UPDATE, ROLLOUT
from rl_insight_tui.frameworks.timers import ENV_STEP, THROUGHPUT
from rl_insight_tui.store.log import Log

_WHOLE_NUMBER_SLACK = 0.02  # A count that is worked out from logged ratios is this near to a whole number.


class Work(NamedTuple):
    """What is unknown is None."""

    tokens: float | None = None  # in the mean step, of prompts and responses
    gpus: int | None = None
    rollout_gpus: int | None = None  # Those that generate, where a framework's throughput counts only them.
    env_steps: float | None = None  # in the usual iteration


def work_of(side: Side) -> Work:
    if not (log := side.run.log) or not side.logged or not len(side.logged.steps):
        return Work()
    rows, tokens = log.steps.searchsorted(side.logged.steps), log.logged(Key.TOKENS)
    if np.isnan(tokens).all():
        tokens = log.logged(Key.TRAINING_SPEED) * _seconds(log, ACTOR_UPDATE)
    known, throughput = tokens[rows][tokens[rows] > 0], log.logged(Key.THROUGHPUT)
    gpus, rollout_gpus = log.settings.gpus, None
    with np.errstate(all="ignore"):
        if not np.isnan(lengths := log.logged(Key.SEQUENCE_MEAN)).all():
            generated = tokens / lengths * log.logged(Key.LENGTH_MEAN)
            rollout_gpus = _count((generated / _seconds(log, ROLLOUT) / throughput)[rows])
        elif not gpus and log.framework.logs.throughput_unit.endswith("/GPU"):
            step_s = log.series.column(log.timers.whole.key)
            gpus = _count((tokens / log.series.at(step_s, log.steps) / throughput)[rows]) if step_s else None
    return Work(float(known.mean()) if len(known) else None, gpus, rollout_gpus, _env_steps(log, rows))


def _env_steps(log: Log, rows: Ints) -> float | None:
    speed = log.timers.measure(THROUGHPUT)
    if not speed or not speed.unit.startswith(ENV_STEP) or log.is_quick:
        return None
    count = median((np.array(speed.values) * log.timers.whole.spent / 1e9)[rows])
    return count if count > 0 else None


def _seconds(log: Log, phase: str) -> Floats:
    """Returns each row's timer of a phase as it was logged, even where it runs beside the step."""
    rules = log.framework.logs
    own = (
        column
        for column in log.series.columns
        if rules.phases.get(rules.timer_name(column.name) or "") == phase
    )
    column = next(own, None)
    return log.series.at(column, log.steps) if column else np.full(len(log.steps), np.nan)


def _count(values: Floats) -> int | None:
    if not len(values := values[np.isfinite(values)]) or (count := round(median(values))) < 1:
        return None
    return count if median(np.abs(values / count - 1)) <= _WHOLE_NUMBER_SLACK else None
