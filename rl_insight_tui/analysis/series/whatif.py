"""`whatif` on a log: its steps with timers scaled or evened out, rollout overlapped, or another split."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.replay.result import Replay
from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.costs import is_model, own_steps_ns
from rl_insight_tui.analysis.series.rollout import Rollout, rollout_of
from rl_insight_tui.analysis.series.split import Split, best_split, is_split_bound
from rl_insight_tui.analysis.series.usual import counted_rows, usual_rows
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.base.stats import Floats, median
from rl_insight_tui.base.text import printable
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.registry import phases_named
from rl_insight_tui.frameworks.settings import Meaning
from rl_insight_tui.frameworks.timers import Timer
from rl_insight_tui.store.log import Log, placed_timers


class Pools:
    """A log's rollout and its training. Arrays have a value for each row of the log."""

    def __init__(self, log: Log) -> None:
        self._log, self.roles = log, Rollout(log, range(len(log.steps)))
        self.has_two = self.roles.is_async
        self.side_by_side = self.has_two and log.settings.get(Meaning.STALENESS) != 0
        self.training_ns = self.roles.training_ns
        self.has_waited = self.roles.wait_ns > thresholds.WAITED_SHARE * self.training_ns
        self.rollout_ns = self.roles.wait_ns + self.roles.generation_ns
        if self.side_by_side:
            # Where the trainer waits, rollout fills the step but for the pauses that both share.
            busy_ns = self.training_ns + self.roles.wait_ns
            self.rollout_ns = np.where(self.has_waited, busy_ns, self._hidden_ns().clip(0, self.training_ns))

    def _hidden_ns(self) -> Floats:
        """The least that a rollout took which ended under training. It is 0 where nothing tells."""
        log = self._log
        timed = [t.spent for t in log.timers.timers if log.framework.logs.phases.get(t.name) == ROLLOUT]
        unpaused_ns = (1 - log.logged(Key.ROLLOUT_IDLE).clip(0, 1)) * own_steps_ns(log)
        return np.asarray(np.nan_to_num([self.roles.engine_max_ns, unpaused_ns, *timed]).max(axis=0))

    @property
    def usual_ns(self) -> tuple[float, float]:
        """Of rollout and of training, in a usual step."""
        rows = usual_rows(self._log)
        rollout_ns, training_ns = median(self.rollout_ns[rows]), median(self.training_ns[rows])
        return rollout_ns if rollout_ns > thresholds.WAITED_SHARE * training_ns else 0, training_ns

    @property
    def split(self) -> Split | None:
        """The present one, if the settings tell."""
        rollout, training = self._log.settings.rollout_gpus, self._log.settings.training_gpus
        return Split(rollout, training) if rollout and training else None

    def best(self, now: Split) -> Split | None:
        """It is None if the log does not tell how long each pool works."""
        engine_gpus = self._log.settings.count(Meaning.ENGINE_GPUS) or 1
        known = all(self.usual_ns)
        return best_split(now, *self.usual_ns, engine_gpus, not self.side_by_side) if known else None


def changed_steps(log: Log, change: Change, splits: tuple[Split, Split] | None = None) -> Replay:
    """Each step as measured and as predicted. `splits` are the present one and another."""
    pools, factors = Pools(log), _factors(log, change.scale)
    _check(log, pools, change, splits)
    if splits:
        for timers, factor in zip(
            (pools.roles.waiting, pools.roles.training), splits[1].factors(splits[0]), strict=True
        ):
            factors |= {timer.key: factors.get(timer.key, 1) * factor for timer in timers}
    placed = placed_timers(log.timers)
    now_ns = {each.timer.key: each.took_ns.astype(np.float64) for each in placed}
    evened_ns = _evened_ns(log, pools, change.balance)
    for each in placed[:0:-1]:  # Children come first.
        key, parent = each.timer.key, each.timer.parent or log.timers.whole.key
        factor = 1 if each.timer.waits and pools.side_by_side else factors.get(key, 1)
        now_ns[key] = (now_ns[key] - evened_ns.get(key, 0)).clip(0) * factor
        now_ns[parent] += now_ns[key] - each.took_ns

    def total_ns(timers: Iterable[Timer]) -> Floats:
        return sum((now_ns[t.key] for t in timers if t.key in now_ns), np.zeros(len(log.steps)))

    predicted_ns, training_ns = now_ns[log.timers.whole.key], total_ns(pools.roles.training)
    if pools.side_by_side:  # A step takes as long as the slower pool.
        factor = next((factors[t.key] for t in pools.roles.waiting if t.key in factors), 1)
        least_ns = np.where(pools.has_waited, 0, pools.roles.wait_ns * min(factor, 1))
        wait_ns = np.maximum(pools.rollout_ns * factor - training_ns, least_ns)
        predicted_ns = predicted_ns - pools.roles.wait_ns + wait_ns
    elif change.overlap_rollout:
        rollout_ns = total_ns([*pools.roles.waiting, *pools.roles.generating])
        predicted_ns = predicted_ns - np.minimum(rollout_ns, training_ns)
    rows, measured_ns = counted_rows(log), placed[0].took_ns
    if np.allclose(predicted_ns[rows], measured_ns[rows]) and not np.allclose(predicted_ns, measured_ns):
        rows = ints(log.shown_rows)  # The change is to a rare event alone, so that event is asked about.
    columns = (log.steps, measured_ns, measured_ns, predicted_ns.round().clip(0, 2**62).astype(np.int64))
    names = "step", "measured_ns", "replayed_ns", "predicted_ns"
    steps = pl.DataFrame({name: column[rows] for name, column in zip(names, columns, strict=True)})
    is_bound = change.overlap_rollout or bool(change.balance) or (pools.side_by_side and bool(change.scale))
    if splits and pools.side_by_side:
        is_bound |= is_split_bound(*splits, *pools.usual_ns)
    return Replay(steps, is_bound, covers=log.timers.covers[rows])


def _check(log: Log, pools: Pools, change: Change, splits: tuple[Split, Split] | None) -> None:
    reason = None
    if change.overlap_rollout and pools.side_by_side:
        reason = "its rollout already runs beside training; try --split"
    elif change.overlap_rollout and not all(pools.usual_ns):
        reason = "it does not time both rollout and training"
    elif splits and not all(pools.usual_ns):
        reason = "it does not tell how long each pool works"
    if reason:
        raise InputError("no_match", f"that change does not apply to {log.name}: {reason}")


def _factors(log: Log, scales: Iterable[tuple[str, float]]) -> dict[str, float]:
    factors: dict[str, float] = {}
    for name, factor in scales:
        factors |= {timer.key: factors.get(timer.key, 1) * factor for timer in _named(log, name)}
    return factors


def _evened_ns(log: Log, pools: Pools, names: Iterable[str | None]) -> dict[str, Floats]:
    """By timer, what it would lose if its trajectories, or its ranks, all took the mean time."""
    found, rollout = {}, rollout_of(log)
    for timer in (timer for name in names for timer in _named(log, name or "")):
        if timer in rollout.generating and (tail_ns := rollout.tail_ns()) is not None:
            found[timer.key] = np.zeros(len(log.steps))
            found[timer.key][rollout.rows] = tail_ns
        elif timer in rollout.training and is_model(log, timer) and median(pools.roles.load_factor()) > 0:
            found[timer.key] = timer.spent * (1 - 1 / np.fmax(pools.roles.load_factor(), 1))
        else:
            raise InputError("no_match", f"{log.name} shows nothing uneven in {timer.name}; try --scale")
    return found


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
