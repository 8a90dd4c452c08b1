"""What a log shows the trainers to wait for: another pool, their busiest rank, or the driver."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.costs import is_model, own_steps_ns
from rl_insight_tui.analysis.series.rollout import rollout_of
from rl_insight_tui.base.stats import Floats, mean, median
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings.steps.loss import Loss, ceiling
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.registry import hint
from rl_insight_tui.frameworks.rllib.timers import WALL
from rl_insight_tui.frameworks.work import is_declared
from rl_insight_tui.store.log import Log

IMBALANCE, STARVED_POOL, BUBBLE = "imbalance", "starved_pool", "bubble"


def _steps_ns(log: Log) -> Floats:
    return np.maximum(own_steps_ns(log), 1)[rollout_of(log).rows]


def _of_a_step(log: Log, times_ns: Floats) -> str:
    steps_ns = _steps_ns(log)
    step, share = duration(mean(steps_ns)), percent(times_ns.sum(), steps_ns.sum())
    if step != duration(mean(log.timers.whole.spent[rollout_of(log).rows])):
        share += ", without validation and checkpoints"
    return f"{duration(mean(times_ns))} of each {step} step ({share})"


def bubbles(log: Log) -> Iterator[Loss]:
    if log.timers.whole.key == WALL:  # A trial of RLlib has rules of its own.
        return
    rows = rollout_of(log).rows
    for timer in log.timers.timers:
        if not timer.phase or timer.occasional or timer.waits or is_model(log, timer):
            continue
        if not is_declared(log.framework.logs, timer):  # Nothing says that no model works in it.
            continue
        spent_ns = timer.spent[rows]
        if median(spent_ns / _steps_ns(log)) >= thresholds.DRIVER_SHARE:
            message = f"training waits for {timer.name}, which takes {_of_a_step(log, spent_ns)}"
            yield ceiling(
                log, BUBBLE, rows, spent_ns, [timer], message, "Shorten it, or run it beside other work."
            )


def imbalance(log: Log) -> Iterator[Loss]:
    rollout = rollout_of(log)
    if median(factor := rollout.load_factor()) >= thresholds.IMBALANCE_FACTOR:
        lost_ns = rollout.training_ns * (1 - 1 / np.fmax(factor, 1))
        message = (
            f"the busiest training rank gets {percent(median(factor) - 1)} more tokens than the mean, "
            "even after balancing, and the others wait for it"
        )
        advice = "Use a larger batch for each rank, or cap the longest sequences."
        yield ceiling(log, IMBALANCE, rollout.rows, lost_ns, rollout.training, message, advice)


def starved_pool(log: Log) -> Iterator[Loss]:
    rollout = rollout_of(log)
    if not rollout.is_async:
        return
    wait_ns, steps_ns, idle = rollout.wait_ns, _steps_ns(log), rollout.logged(Key.ROLLOUT_IDLE).clip(0, 1)
    share = wait_ns.sum() / steps_ns.sum()
    if mean(idle) >= max(2 * thresholds.STARVED_SHARE, share):
        message = (
            f"the rollout pool is paused for {percent(mean(idle))} of its time, and the trainer waits "
            f"for only {percent(share)} of a step: training sets the pace"
        )
        advice = hint(log.framework, "starved_rollout")
        loss = ceiling(log, STARVED_POOL, rollout.rows, idle * steps_ns, [], message, advice)
        yield replace(loss, can_estimate=False)  # A step does not wait for an idle pool.
    elif median(wait_ns / steps_ns) >= thresholds.STARVED_SHARE:
        message = f"the trainer waits for rollout for {_of_a_step(log, wait_ns)}"
        if mean(idle) >= 0:
            message += f"; rollout itself pauses for {percent(mean(idle))} of its time"
        if (tools_ns := mean(rollout.tools_mean_ns)) >= thresholds.TOOLS_SHARE * mean(steps_ns):
            message += f"; the mean trajectory waits {duration(tools_ns)} for tools"
        if rollout.at_cap >= thresholds.MANY_AT_CAP:
            message += f"; {percent(rollout.at_cap)} of responses run to the length limit"
        advice = hint(log.framework, "starved_trainer")
        yield ceiling(log, STARVED_POOL, rollout.rows, wait_ns, rollout.waiting, message, advice)
