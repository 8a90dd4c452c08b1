"""What a log shows the trainers to wait for: another pool, their busiest rank, or the driver."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rl_insight_tui.analysis.replay.change import NO_CHANGE
from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.account import of_usual, plain_name
from rl_insight_tui.analysis.series.costs import is_model, own_steps_ns
from rl_insight_tui.analysis.series.rollout import rollout_of
from rl_insight_tui.analysis.series.split import Split
from rl_insight_tui.analysis.series.whatif import Pools, changed_steps
from rl_insight_tui.base.stats import Floats, mean, median
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings.steps.loss import Loss, ceiling
from rl_insight_tui.frameworks.advice import advice
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.phases import REWARD
from rl_insight_tui.frameworks.registry import hint
from rl_insight_tui.frameworks.rllib.timers import WALL
from rl_insight_tui.frameworks.settings import Meaning
from rl_insight_tui.frameworks.work import is_declared
from rl_insight_tui.store.log import Log

IMBALANCE, STARVED_POOL, BUBBLE = "imbalance", "starved_pool", "bubble"
_SCORE_FASTER = (
    "Score more responses at once, or each as soon as it is generated. If a model judges them, give it more "
    "capacity."
)
_EXAMPLE_SPLIT = Split(8, 8)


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
            short = f"training waits for {plain_name(log, timer.phase)} for {of_usual(log, timer.spent)}"
            remedy = log.framework.hints.get(timer.name, "Shorten it, or run it beside other work.")
            scoring_ns = sum(median(each.spent) for each in log.timers.timers if each.phase == REWARD)
            if timer.name == log.framework.logs.catch_all and scoring_ns < thresholds.WAITED_SHARE * median(
                spent_ns
            ):
                short += "; no other timer has the reward function, so it is probably that"
                remedy = _SCORE_FASTER
            if timer.phase == REWARD:
                remedy = _SCORE_FASTER
            if timer.phase == "update_weights":
                remedy = advice(log.framework, "weight_sync", log.settings)
            yield ceiling(log, BUBBLE, rows, spent_ns, [timer], message, remedy, short)


def imbalance(log: Log) -> Iterator[Loss]:
    rollout = rollout_of(log)
    if median(factor := rollout.load_factor()) >= thresholds.IMBALANCE_FACTOR:
        lost_ns = rollout.training_ns * (1 - 1 / np.fmax(factor, 1))
        message = (
            f"the busiest training rank gets {percent(median(factor) - 1)} more tokens than the mean, "
            "even after balancing, and the others wait for it"
        )
        remedy = "Use a larger batch for each rank, or cap the longest sequences."
        yield ceiling(log, IMBALANCE, rollout.rows, lost_ns, rollout.training, message, remedy)


def _split_advice(log: Log, pools: Pools) -> str:
    """Names the best split of the GPUs. Where the present one is unknown, it gives an example."""
    rollout_ns, training_ns = pools.usual_ns
    topic = "starved_trainer" if median(pools.has_waited) else "starved_rollout"
    if not (best := pools.best(now := pools.split or _EXAMPLE_SPLIT)):
        return hint(log.framework, topic)
    if not pools.split:
        ratio = max(rollout_ns / training_ns, training_ns / rollout_ns)
        slower, quicker = ("Rollout", "training") if rollout_ns > training_ns else ("Training", "rollout")
        example = f": if rollout and training now have {now}, try {best}" if best != now else ""
        return (
            f"{slower} takes {ratio:.1f} times as long as {quicker}, so move GPUs to it{example}. "
            f"`whatif PATH --gpus {now} --split best`, with your counts, prices that."
        )
    if best == now:
        slower = "rollout" if rollout_ns > training_ns else "training"
        return f"No other split of these {sum(now)} GPUs is quicker than {now}, so {slower} needs more."
    result = changed_steps(log, NO_CHANGE, (now, best))
    keys = " and ".join(filter(None, map(log.settings.key, (Meaning.ROLLOUT_GPUS, Meaning.GPUS_PER_NODE))))
    return (
        f"Split the GPUs {best} between rollout and training (now {now}; {keys}). That saves "
        f"{'at most' if result.bound else 'about'} {duration(result.saves_ns)}: `whatif PATH --split best`."
    )


def starved_pool(log: Log) -> Iterator[Loss]:
    rollout = rollout_of(log)
    if not rollout.is_async:
        return
    wait_ns, steps_ns, idle = rollout.wait_ns, _steps_ns(log), rollout.logged(Key.ROLLOUT_IDLE).clip(0, 1)
    share, pools = wait_ns.sum() / steps_ns.sum(), Pools(log)
    rollout_ns, training_ns = pools.usual_ns
    is_later = (log.steps[rollout.rows] > log.framework.job.first_step) | (len(log.steps) > len(rollout.rows))
    if mean(idle) >= max(2 * thresholds.STARVED_SHARE, share):
        message = (
            f"the rollout pool is paused for {percent(mean(idle))} of its time, and the trainer waits "
            f"for only {percent(share)} of a step: training sets the pace"
        )
        loss = ceiling(
            log, STARVED_POOL, rollout.rows, idle * steps_ns, [], message, _split_advice(log, pools)
        )
        yield replace(loss, can_estimate=False)  # A step does not wait for an idle pool.
    # The first step always waits for a whole rollout, so it says nothing of the pools.
    elif median((wait_ns / steps_ns)[is_later]) >= thresholds.STARVED_SHARE:
        message = f"the trainer waits for rollout for {_of_a_step(log, wait_ns)}"
        short = f"the trainer waits for rollout for {of_usual(log, pools.roles.wait_ns)}"
        if mean(idle) >= 0:
            message += f"; rollout itself pauses for {percent(mean(idle))} of its time"
        if (tools_ns := mean(rollout.tools_mean_ns)) >= thresholds.TOOLS_SHARE * mean(steps_ns):
            message += f"; the mean trajectory waits {duration(tools_ns)} for tools"
        if rollout.at_cap >= thresholds.MANY_AT_CAP:
            capped = f"; {percent(rollout.at_cap)} of responses run to the length limit"
            message, short = message + capped, short + capped
        remedy = _split_advice(log, pools)
        if (
            mean(idle) >= thresholds.STARVED_SHARE or not pools.side_by_side
        ):  # Only then is rollout held back.
            remedy = f"{advice(log.framework, 'run_ahead', log.settings)} {remedy}".lstrip()
        yield ceiling(log, STARVED_POOL, rollout.rows, wait_ns, rollout.waiting, message, remedy, short)
    elif (
        pools.side_by_side
        and 0 < rollout_ns < thresholds.HIDDEN_ROLLOUT_SHARE * training_ns
        and 2 * training_ns > median(steps_ns)  # Otherwise something else sets the pace.
    ):
        message = (
            f"training sets the pace: it takes {of_usual(log, pools.training_ns)}, "
            f"and the rollout beside it is done in about {duration(rollout_ns)}"
        )
        idle_ns = (pools.training_ns - pools.rollout_ns)[rollout.rows]
        loss = ceiling(log, STARVED_POOL, rollout.rows, idle_ns, [], message, _split_advice(log, pools))
        yield replace(loss, can_estimate=False)
