"""`whatif --scale` on a log: its steps, with some of their timers made shorter or longer."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.costs import is_model
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.base.text import printable
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.registry import phases_named
from rl_insight_tui.frameworks.timers import Timer
from rl_insight_tui.store.log import Log, placed_timers


def scaled_steps(log: Log, scales: Iterable[tuple[str, float]]) -> tuple[pl.DataFrame, bool]:
    """Each step as measured, replayed and predicted, and whether the prediction is only a bound."""
    rows = log.shown_rows
    factors: dict[str, float] = {}
    for name, factor in scales:
        factors |= {timer.key: factors.get(timer.key, 1) * factor for timer in _named(log, name)}
    placed = placed_timers(log.timers)
    now_ns = {each.timer.key: each.took_ns.astype(np.float64) for each in placed}
    is_async = any(timer.waits for timer in log.timers.timers)
    for each in placed[:0:-1]:  # children first
        key, parent = each.timer.key, each.timer.parent or log.timers.whole.key
        now_ns[key] = now_ns[key] * (1 if each.timer.waits else factors.get(key, 1))
        now_ns[parent] += now_ns[key] - each.took_ns
    predicted_ns = now_ns[log.timers.whole.key]
    if is_async:
        predicted_ns = _beside_rollout(log, factors, predicted_ns)
    measured_ns = placed[0].took_ns[rows]
    columns = (
        log.steps[rows],
        measured_ns,
        measured_ns,
        predicted_ns[rows].round().clip(0, 2**62).astype(np.int64),
    )
    names = "step", "measured_ns", "replayed_ns", "predicted_ns"
    return pl.DataFrame(dict(zip(names, columns, strict=True))), is_async and bool(factors)


def _named(log: Log, name: str) -> list[Timer]:
    stacked = [each.timer for each in placed_timers(log.timers)[1:]]
    found = [t for t in stacked if name in (t.name, t.key)] or [
        t for t in stacked if t.phase in phases_named([name])
    ]
    if not found:
        known = ", ".join(timer.name for timer in stacked) or "none"
        raise InputError(
            "no_match", f"no timer inside the steps of {log.name} is {printable(name)!r}; they are: {known}"
        )
    return found


def _beside_rollout(log: Log, factors: dict[str, float], predicted_ns: Floats) -> Floats:
    """Two pools run side by side, so a step takes as long as the slower of them.

    Where the trainer waits, rollout fills the step but for the pauses that both share, such as weight sync.
    """
    timers, none = [timer for timer in log.timers.timers if timer.phase], np.zeros(len(predicted_ns))
    wait_ns = sum((timer.spent for timer in timers if timer.waits), none)
    factor = next((factors[t.key] for t in timers if t.key in factors and (t.waits or t.phase == ROLLOUT)), 1)
    training = [timer for timer in timers if is_model(log, timer)]
    before_ns = sum((timer.spent for timer in training), none)
    after_ns = sum((timer.spent * factors.get(timer.key, 1) for timer in training), none)
    # With no wait, rollout ended at some time after its slowest trajectory. The earliest makes this a bound.
    hidden_ns = np.nan_to_num(log.logged(Key.ENGINE_MAX).clip(0, 1e9) * 1e9).clip(0, before_ns)
    waited = wait_ns > thresholds.WAITED_SHARE * before_ns
    rollout_ns = np.where(waited, before_ns + wait_ns, hidden_ns) * factor
    least_ns = np.where(waited, 0, wait_ns * factor)
    return np.asarray(predicted_ns - wait_ns + np.maximum(rollout_ns - after_ns, least_ns), np.float64)
