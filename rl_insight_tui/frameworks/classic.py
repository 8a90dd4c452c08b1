"""Stable-Baselines3 and CleanRL. They time nothing, and number their rows by environment steps."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.stats import median
from rl_insight_tui.base.text import percent, rate
from rl_insight_tui.frameworks.evident import evened
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import ConsoleStyle, Fields, Key, LogRules
from rl_insight_tui.frameworks.series import ELAPSED, Column, Series
from rl_insight_tui.frameworks.settings import Meaning
from rl_insight_tui.frameworks.timers import TimerLog

ENV_STEPS, EPISODE_REWARD, EPISODE_LENGTH = "time/total_timesteps", "episode/reward", "episode/length"
_FPS, _ELAPSED = "time/fps", "time/time_elapsed"
_CELLS = regex(r"\| (   )?(\S+) +\| (\S*) *\|$")
_GLOBAL_STEP, _SPEED = regex(r"global_step=([0-9]{1,15})\b"), regex(r"\bSPS: ([0-9]{1,15})\b")
_ROWS_COMPARED, _CLEARLY_SLOWER = 5, 0.9  # Later rows have other episodes, and one row alone is noisy.
_LEAST_FPS = 50  # It is cut to a whole number, so a lower one is too coarse to compare.
_FINE_S = 0.1  # A clock that is worked out from `fps` is used in place of whole seconds if it is this fine.


class _TableReader:
    """A table has a row for each section, with its keys indented under it, and ends in a line of dashes."""

    def __init__(self) -> None:
        self._section, self._fields = "", Fields()

    def __call__(self, line: str) -> Iterator[tuple[int, Fields]]:
        if line.endswith("|") and (cells := _CELLS.search(line[-200:])):
            indent, key, value = cells.groups()
            if not value:
                self._section = key
            else:
                self._fields[self._section + key if indent else key] = value
        elif self._fields and line.endswith("-----"):
            fields, self._fields = self._fields, {}
            if re.fullmatch("[0-9]{1,15}", step := fields.get(ENV_STEPS, "")):
                yield int(step), fields


def _learns_again(series: Series, elapsed: Column) -> NDArray[np.bool_]:
    """Where a script has called `learn` once more. The steps go on, and the clock starts again."""
    is_back, count = np.diff(elapsed.values) < 0, series.column("time/iterations")
    if count and count.packed_rows == elapsed.packed_rows:
        is_back |= np.diff(count.values) <= 0
    return np.append(False, is_back & (np.diff(series.steps[elapsed.rows]) > 0))


def _with_elapsed(series: Series) -> Series:
    """`fps` is the mean since `learn` began, cut to a whole number. So it is a clock, not a speed."""
    fps, elapsed = series.column(_FPS), series.column(_ELAPSED)
    if not fps or (not elapsed and np.isnan(series.times_s).all()):
        return series
    rates = np.where(fps.values > 0, fps.values, np.nan)
    if not elapsed:  # TensorBoard has a clock of its own, which lacks only the start.
        first = Column.of(ELAPSED, fps.rows[:1], series.steps[fps.rows[:1]] / rates[:1])
        return Series.of(series.steps, series.times_s, [*series.columns, first])
    times_s = elapsed.values
    if fps.packed_rows == elapsed.packed_rows:
        steps, is_again = series.steps[fps.rows], _learns_again(series, elapsed)
        is_launch = np.append(True, np.diff(steps) < 0)
        call = (is_again | is_launch).cumsum() - 1
        by_rate_s = (steps - (np.roll(steps, 1) * is_again)[is_again | is_launch][call]) / (rates + 0.5)
        is_fine = ((by_rate_s / rates < _FINE_S) & (np.abs(by_rate_s - times_s - 0.5) < 0.5 + _FINE_S)).all()
        best_s = np.fmin(np.fmax(by_rate_s, times_s), times_s + 1)
        earlier_s = (np.roll(best_s, 1) * is_again).cumsum()
        earlier_s -= earlier_s[is_launch][is_launch.cumsum() - 1]
        times_s = by_rate_s + earlier_s if is_fine else times_s + earlier_s.round()
    own = Column.of(ELAPSED, elapsed.rows, times_s)
    return Series.of(series.steps, series.times_s, [*series.columns, own])


def _note_updates(log: TimerLog, series: Series) -> None:
    """Nothing times the updates. But the rows before the first loss only collect, and so give an estimate."""
    fps, loss = series.column(_FPS), SB3.logs.column(series, Key.LOSS)
    if (
        (own := series.column(_ELAPSED))
        and not log.ends_s
        and (again := int(_learns_again(series, own).sum()))
    ):
        log.notes.append(
            f"It called `learn` {again + 1:,} times. Its clock lacks the last update of each call, "
            "and whatever ran between them; TensorBoard has those."
        )
        return
    if not fps or not loss or not (count := int(fps.rows.searchsorted(loss.rows[0]))):
        return
    if series.steps[fps.rows[0]] > 2 * np.diff(series.steps[fps.rows[:4]]).max(initial=0):
        return  # It was resumed, and old releases then count the earlier steps in `fps`.
    step, alone = series.steps[fps.rows[count - 1]], fps.values[count - 1]
    own_ns = log.whole.spent - sum(timer.spent for timer in log.timers)
    after_ns = own_ns[np.array(log.steps) - log.covers >= step][:_ROWS_COMPARED]
    if (
        len(after_ns)
        and alone >= _LEAST_FPS
        and 0 < (usual := 1e9 / max(median(after_ns), 1)) < _CLEARLY_SLOWER * alone < np.inf
    ):
        # An off-policy agent acts at random until it learns, so its first rows time the environment alone.
        is_random = not series.column("train/value_loss")
        work, rest = ("acting and updates", "the environment") if is_random else ("updates", "collecting")
        log.notes.append(
            f"It did {rate(alone)} env steps a second before its first update, and {rate(usual)} after it. "
            f"So {work} take about {percent(1 - usual / alone)} of the time, and {rest} takes the rest."
        )


class _SpeedReader:
    """CleanRL prints its speed on a line of its own, so that takes the last step that was printed."""

    def __init__(self) -> None:
        self._step = 0

    def __call__(self, line: str) -> Iterator[tuple[int, Fields]]:
        if step := _GLOBAL_STEP.search(line):
            self._step = int(step[1])
        if self._step and (speed := _SPEED.search(line)):
            yield self._step, {"charts/SPS": speed[1]}


def _with_start(series: Series) -> Series:
    """CleanRL's `SPS` is such a mean too, and its first value tells when the run began."""
    if not (rate := series.column("charts/SPS")) or not rate.values[[0, -1]].all():
        return series
    if np.isnan(series.times_s[0]):  # A console's speed is rounded, and its step is that of the last episode.
        rows = rate.rows[rate.values > 0]
        steps, speeds = series.steps[rows], rate.values[rate.values > 0]
        tick_s = (steps / speeds + np.abs(np.diff(steps)).max(initial=0)) / speeds
        elapsed = Column.of(ELAPSED, rows, evened(steps, steps / speeds, tick_s))
        return Series.of(series.steps, series.times_s, [*series.columns, elapsed])
    began_s = series.times_s[rate.rows[0]] - series.steps[rate.rows[0]] / rate.values[0]
    elapsed = Column.of(ELAPSED, np.arange(len(series.steps)), series.times_s - began_s)
    return Series.of(series.steps, series.times_s, [*series.columns, elapsed])


_SB3_SETTINGS = (
    "algo n_envs n_steps batch_size n_epochs gradient_steps buffer_size learning_starts "
    "learning_rate device seed"
)
_CLEANRL_SETTINGS = "env_id num_envs num_steps num_minibatches update_epochs batch_size learning_rate seed"

SB3 = Framework(
    "stable-baselines3",
    logs=LogRules(
        keys={
            Key.REWARD: ("rollout/ep_rew_mean", EPISODE_REWARD),
            Key.EPISODE_LENGTH: ("rollout/ep_len_mean", EPISODE_LENGTH),
            Key.LOSS: ("train/loss", "train/critic_loss", "train/value_loss"),
            Key.EXPLORATION: ("rollout/exploration_rate",),
        },
        step_keys=(ENV_STEPS, "global_step"),
        mark_key=regex(rf"(?:{_FPS}|rollout/ep_rew_mean)$"),
        pace_keys=(_FPS, EPISODE_LENGTH),
        counts_env_steps=True,
        console=ConsoleStyle(
            "sb3-log",
            regex(rb"\|    time_elapsed +\| \d+ +\|\r?\n\|    total_timesteps "),
            r"/  +\|  +\||\|    [^ |]+ +\| [^ |]+ *\||-{23}",
            _TableReader,
        ),
        gather=_with_elapsed,
        adjust=_note_updates,
    ),
    settings={
        "total_timesteps": Meaning.PLANNED_STEPS,
        "_total_timesteps": Meaning.PLANNED_STEPS,  # wandb's callback logs the model's attributes.
        **dict.fromkeys(_SB3_SETTINGS.split(), Meaning.OTHER),
    },
    hints={"validation": "Evaluate less often (eval_freq), or on fewer episodes (n_eval_episodes)."},
)

CLEANRL = Framework(
    "cleanrl",
    logs=LogRules(
        keys={
            Key.REWARD: ("charts/episodic_return", "charts/episode_reward"),
            Key.EPISODE_LENGTH: ("charts/episodic_length",),
            Key.LOSS: ("losses/td_loss", "losses/qf1_loss", "losses/loss", "losses/value_loss"),
            Key.EXPLORATION: ("charts/epsilon",),
        },
        mark_key=regex(r"charts/(?:SPS|episodic_return|episode_reward)$"),
        pace_keys=("charts/SPS", "charts/episodic_return", "charts/episode_reward"),
        counts_env_steps=True,
        console=ConsoleStyle(
            "cleanrl-log", regex(rb"\nSPS: \d+\r?\n"), r"global_step=[0-9]|SPS: [0-9]", _SpeedReader
        ),
        gather=_with_start,
    ),
    settings={
        "total_timesteps": Meaning.PLANNED_STEPS,
        **dict.fromkeys(_CLEANRL_SETTINGS.split(), Meaning.OTHER),
    },
)
