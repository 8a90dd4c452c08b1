"""What a timer holds besides the work that it is named for, and the settings that are known to slow it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.account import of_usual, plain_name, usual_share
from rl_insight_tui.analysis.series.rollout import rollout_of
from rl_insight_tui.analysis.series.usual import usual_rows
from rl_insight_tui.base.stats import Floats, mean, median
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings.steps.loss import Loss, ceiling
from rl_insight_tui.findings.steps.rollout import OVERLAP
from rl_insight_tui.findings.steps.waiting import BUBBLE
from rl_insight_tui.frameworks.advice import advice, costly_settings
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.phases import ACTOR_LOG_PROB, ACTOR_UPDATE, ROLLOUT
from rl_insight_tui.frameworks.settings import Meaning
from rl_insight_tui.store.log import Log

SLOW_UPDATE, AT_CAP, SETTING = "slow_update", "at_cap", "setting"


def _phase_ns(log: Log, phase: str) -> Floats:
    return sum(
        (t.spent for t in log.timers.timers if t.phase == phase and t.stacked), np.zeros(len(log.steps))
    )


def not_generating(log: Log) -> Iterator[Loss]:
    """The weight sync inside generation, and the time there in which the engine did neither."""
    rollout, rows = rollout_of(log), usual_rows(log)
    if not rollout.generating or not log.has(Key.ENGINE_SYNC, Key.GENERATING):
        return
    name, whole_ns = rollout.generating[0].name, _phase_ns(log, ROLLOUT)
    sync_ns, engine_ns = (log.logged(key).clip(0) * 1e9 for key in (Key.ENGINE_SYNC, Key.GENERATING))
    sync_ns, generating = np.nan_to_num(sync_ns).clip(0, whole_ns), duration(median(engine_ns[rows]))
    rest_ns = np.nan_to_num(whole_ns - sync_ns - engine_ns).clip(0)
    found = []
    if usual_share(log, sync_ns) >= thresholds.DRIVER_SHARE:
        message = f"weight sync inside {name} takes {of_usual(log, sync_ns)}"
        message += f", and generating takes {generating}" if median(engine_ns[rows]) else ""
        found.append((sync_ns, message, advice(log.framework, "weight_sync", log.settings)))
    if usual_share(log, rest_ns) >= thresholds.DRIVER_SHARE:
        # The engine's time is a mean over the ranks, unless the slowest's is logged too.
        column = log.framework.logs.column(log.series, Key.GENERATING)
        who = "the engine" if column and column.name.endswith("max") else "the mean rank"
        message = f"{of_usual(log, rest_ns)} is inside {name} but is not generating: "
        message += f"{who} generates for {generating}"
        hint = "The switch to the engine and back lies there. "
        found.append((rest_ns, message, hint + advice(log.framework, "weight_sync", log.settings)))
    for lost_ns, message, hint in found:
        yield ceiling(log, BUBBLE, rollout.rows, lost_ns[rollout.rows], rollout.generating, message, hint)


def slow_update(log: Log) -> Iterator[Loss]:
    """An update that takes far more than a forward and a backward pass over the batch should."""
    update_ns, forward_ns, rows = (
        _phase_ns(log, ACTOR_UPDATE),
        _phase_ns(log, ACTOR_LOG_PROB),
        usual_rows(log),
    )
    # Only a framework with advice on it is known to time both over the same batch.
    if SLOW_UPDATE not in log.framework.levers or not median(forward_ns[rows]):
        return
    factor, epochs = median(update_ns[rows]) / median(forward_ns[rows]), log.settings.count(Meaning.EPOCHS)
    if not thresholds.SLOW_UPDATE_FACTOR * (epochs or 2) <= factor <= thresholds.NO_FORWARD_FACTOR:
        return
    if usual_share(log, update_ns) < thresholds.DRIVER_SHARE:
        return
    expected = thresholds.UPDATE_FACTOR * (epochs or 1)
    message = (
        f"the actor's update takes {of_usual(log, update_ns)}, {factor:.0f} times its forward pass "
        f"({duration(median(forward_ns[rows]))}), where about {expected} is normal"
    )
    message += "" if epochs == 1 else f" for {epochs} epochs" if epochs else " for one epoch"
    own = rollout_of(log)
    within = [timer for timer in own.training if timer.phase == ACTOR_UPDATE]
    lost_ns, hint = update_ns - expected * forward_ns, advice(log.framework, SLOW_UPDATE, log.settings)
    yield ceiling(log, SLOW_UPDATE, own.rows, lost_ns[own.rows], within, message, hint)


def _noted(log: Log, kind: str, phase: str, message: str, hint: str) -> Loss:
    """A finding that holds in every step, and whose cost the log cannot tell."""
    loss = Loss(kind, np.zeros(len(log.steps)), phase, message, hint)
    return replace(loss, shown_in=rollout_of(log).rows)


def at_cap(log: Log) -> Iterator[Loss]:
    """Many responses run to the cap. A tail or a starved pool says so itself."""
    rollout, rows = rollout_of(log), usual_rows(log)
    capped = mean(log.logged(Key.AT_CAP)[rows])
    if rollout.is_async or not capped >= thresholds.MANY_AT_CAP or rollout.tail_ns() is not None:
        return
    generation_ns = _phase_ns(log, ROLLOUT)
    if not generation_ns.any() and capped >= 1 - thresholds.MANY_AT_CAP:  # Nothing times its generation.
        message = f"{percent(capped)} of responses run to the length cap"
        hint = "Read some: the cap may be too low for the task, or the policy may never stop."
        yield replace(_noted(log, AT_CAP, ROLLOUT, message, hint), phase=None, shown_in=rows)
    elif usual_share(log, generation_ns) >= thresholds.LARGE_PHASE_SHARE:
        # A row may hold the mean of several batches' longest, which is less than the cap.
        longest = (
            log.settings.count(Meaning.MAX_RESPONSE_TOKENS)
            if log.framework.logs.pace_keys
            else median(log.logged(Key.LENGTH_MAX)[rows])
        )
        message = (
            f"{percent(capped)} of responses run to the length cap"
            f"{f' of {longest:,.0f} tokens' if longest and longest > 0 else ''}, "
            f"and generation takes {of_usual(log, generation_ns)}"
        )
        hint = f"{advice(log.framework, AT_CAP, log.settings)} {OVERLAP}"
        yield replace(_noted(log, AT_CAP, ROLLOUT, message, hint), shown_in=rows)


def settings(log: Log) -> Iterator[Loss]:
    for lever, setting, hint in costly_settings(log.framework, log.settings):
        phase = lever.slows or ""
        if usual_share(log, phase_ns := _phase_ns(log, phase)) >= thresholds.LARGE_PHASE_SHARE:
            message = f"{setting} {lever.because}; {plain_name(log, phase)} takes {of_usual(log, phase_ns)}"
            yield _noted(log, SETTING, phase, message, hint)
