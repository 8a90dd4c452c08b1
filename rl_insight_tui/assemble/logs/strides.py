"""Logs whose rows each stand for several steps, or whose steps only a clock has timed.

Every time that comes out of here is the mean for one step, so nothing later depends on how often a run logs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.assemble.logs.clock import Clocks
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.stats import Floats, mad, median
from rl_insight_tui.base.text import duration, plural
from rl_insight_tui.frameworks.log_rules import Key, LogRules
from rl_insight_tui.frameworks.series import ELAPSED, Column, Series
from rl_insight_tui.frameworks.timers import MAX_TIME_NS

CLOCK = "(wall clock)"
GENERATION, UPDATE = "generation (by the period)", "update (by the period)"


@dataclass(frozen=True)
class Rows:
    """Some rows of a series, with the seconds of one step in each."""

    rows: Ints
    covers: Floats  # It has the number of steps that each stands for.
    times_s: dict[str, Floats]  # They go by the timer's name, and `CLOCK` is among them.
    notes: tuple[str, ...] = ()

    def where(self, keep: np.ndarray) -> "Rows":
        times_s = {name: each[keep] for name, each in self.times_s.items()}
        return Rows(self.rows[keep], self.covers[keep], times_s, self.notes)

    def joined(self, groups: Ints) -> "Rows":
        """One row for each group, under the group's last step. Groups are numbered from 0, in order."""
        covers = np.bincount(groups, self.covers).astype(np.float64)

        def mean(times_s: Floats) -> Floats:
            is_known = ~np.isnan(times_s)
            known = np.bincount(groups, self.covers * is_known)
            return np.bincount(groups, np.nan_to_num(times_s) * self.covers) / np.where(known, known, np.nan)

        last = np.flatnonzero(np.diff(groups, append=groups[-1] + 1))
        return Rows(self.rows[last], covers, {name: mean(s) for name, s in self.times_s.items()}, self.notes)


def strided(
    rules: LogRules,
    series: Series,
    columns: Mapping[str, Column],
    step_name: str | None,
    clocks: Clocks,
    is_by_episode: bool,
) -> Rows | None:
    """The rows that have a time. It is None if none has."""
    pace = columns[step_name] if step_name else rules.pace_column(series) or series.fullest_column
    if not (step_name or rules.pace_keys or np.isfinite(series.times_s).any()):
        pace = series.column(ELAPSED) or pace  # It may be printed only now and then.
    if not pace:
        return None
    rows, by_bar = ints(pace.rows), series.column(ELAPSED) if rules.outside_step else None
    if by_bar and columns.keys() <= rules.occasional.keys():
        rows = np.union1d(rows, by_bar.rows)  # The bar also counts the steps that logged nothing.
        is_clocked = np.isin(series.steps[rows], clocks.steps[~np.isnan(clocks.times_s)])
        rows = rows[is_clocked] if 2 * is_clocked.sum() > len(rows) else rows
    steps = series.steps[rows]
    took_s, covers = clocks.spans(steps)
    if step_name and not rules.pace_keys:  # Its first rows may be missing.
        covers[0] = covers[:2].min()
    times_s = {name: series.at(c, steps) for name, c in columns.items() if name not in rules.occasional}
    # An unknown program's timers are those of the whole row if one step has no room for them.
    if (
        not rules.pace_keys
        and not step_name
        and any(median(each) > median(took_s / covers) for each in times_s.values())
    ):
        times_s = {name: each / covers for name, each in times_s.items() if median(each) < 2 * median(took_s)}
    for name in filter(rules.occasional.__contains__, columns):
        column = columns[name]
        own = series.steps[column.rows]
        if not rules.pace_keys:  # It is logged when it has ended, so it lies in its own row.
            times_s[name] = np.nan_to_num(series.at(column, steps)) / covers
            continue
        # An evaluation follows the row of its step, so the clock has it in the next one.
        took_s = took_s - np.bincount(steps.searchsorted(own, "right"), column.values, len(steps) + 1)[:-1]
        owners = steps.searchsorted(own).clip(max=len(steps) - 1)
        times_s[name] = np.bincount(owners, column.values, len(steps)) / covers
    is_usable = (took_s >= 0 if clocks.error_s or rules.counts_env_steps else took_s > 0) & (
        took_s <= MAX_TIME_NS / 1e9
    )
    found = Rows(rows, covers, times_s | {CLOCK: np.where(is_usable, took_s / covers, np.nan)})
    found = found if step_name else found.where(is_usable)
    if len(pace.rows) == 1 and covers[0] > 1 and not (step_name or rules.pace_keys):
        note = "Only the whole run was timed, so its start-up is in this mean."
        if steps[0] < series.steps[-1]:
            note = (
                f"Of its {series.steps[-1]:,} steps, only the first {steps[0]:,} were timed, and as a whole."
            )
        found = replace(found, notes=(note,))
    if not len(found.rows) or not (step_name or found.times_s[CLOCK].any()):
        return _whole_run(rules, series)
    # A summary is one row, and of wandb's copy of a bar only some counts remain.
    is_summary = len(series.steps) == 1 and rules.column(series, Key.RUNTIME)
    if not step_name and (is_summary or (by_bar and 2 * len(found.rows) < len(rows))):
        return _whole_run(rules, series) or found
    found = _by_period(rules, series, found, step_name or CLOCK)
    if (
        by_bar
        and len(found.rows) > thresholds.LEAST_ROWS_FOR_PAUSES
        and 2 * found.covers[-1] < found.covers[-2]
    ):
        # A few last steps would weigh as much as a whole row.
        found = found.joined(np.arange(len(found.rows)).clip(max=len(found.rows) - 2))
    is_irregular = rules.counts_env_steps or (
        median(found.covers) >= thresholds.IRREGULAR_STEPS and mad(found.covers) > 0
    )
    # Rows that follow one another at once were written in a burst, long after their steps.
    error_s, apart_s = clocks.error_s, found.times_s[CLOCK] * found.covers
    if not step_name and not error_s and median(apart_s) < thresholds.BURST_S:
        error_s = float(np.quantile(apart_s, thresholds.BURST_QUANTILE))
    is_irregular |= not rules.pace_keys and median(apart_s) < thresholds.LEAST_WINDOW_S
    return found if step_name else _in_windows(found, error_s, is_irregular, is_by_episode)


def _whole_run(rules: LogRules, series: Series) -> Rows | None:
    """A run that logged only how long it took in all is one row."""
    total = rules.column(series, Key.RUNTIME) or (series.column(ELAPSED) if rules.outside_step else None)
    if not total or not total.values[-1] > 0:
        return None
    last = ints(total.rows[-1:])
    if not (steps := series.steps[last])[0]:
        return None
    note = (
        "Only the whole run was timed, so this is its mean step, with evaluation and saving "
        "in it. It is too short if the run was resumed. TensorBoard or wandb has each step."
    )
    return Rows(last, steps.astype(np.float64), {CLOCK: total.values[-1:] / steps}, (note,))


def _in_windows(found: Rows, error_s: float, is_irregular: bool, is_by_episode: bool) -> Rows:
    """Joins rows that are too short for their clock. Episodes also differ in length, and are evened out."""
    if not (error_s or is_irregular or is_by_episode):
        return found
    total, step_s = found.covers.sum(), np.average(found.times_s[CLOCK], weights=found.covers)
    width = max(thresholds.WINDOW_ERRORS * error_s, thresholds.LEAST_WINDOW_S) / step_s
    short, long = np.quantile(found.covers, thresholds.USUAL_RANGE)
    if is_by_episode or (is_irregular and long > short):
        width = max(width, thresholds.WINDOW_EPISODES * long)
        width = max(min(width, total / thresholds.LEAST_WINDOWS), total / thresholds.MAX_WINDOWS)
        width = max(width, thresholds.WINDOW_ERRORS * error_s / step_s)
    elif is_irregular:
        width = max(width, total / thresholds.MAX_WINDOWS)
    if width <= (usual := median(found.covers)):
        return found.joined(_until_ticks(found))
    width = np.ceil(width / usual) * usual if not mad(found.covers) else total / max(total // width, 1)
    # What is left at the end joins the last whole window.
    windows = np.minimum((found.covers.cumsum() - 1) // width, max(round(total / width - 0.49) - 1, 0))
    found = found.joined(ints(np.unique(windows, return_inverse=True)[1]))
    return found.joined(_until_ticks(found))


def _until_ticks(found: Rows) -> Ints:
    """Groups in which a row that the clock did not move in joins the next, or at the end the last."""
    has_ticked = found.times_s[CLOCK] > 0
    return ints(np.minimum(has_ticked.cumsum() - has_ticked, has_ticked.sum() - 1))


def _period(rules: LogRules, series: Series, found: Rows, times_s: Floats) -> int:
    """After how many rows the pattern of generating repeats. Only a step that generates logs a reward."""
    steps, reward = series.steps[found.rows], rules.column(series, Key.REWARD)
    pace = rules.pace_column(series)
    if not pace or not np.isin(found.rows[found.rows <= pace.rows[-1]], pace.rows).all():
        return _by_times(found, times_s)  # The bar's counts lie between the logged rows.
    if reward and len(gaps := np.diff(np.flatnonzero(np.isin(found.rows, reward.rows)))) and gaps.max() > 1:
        period = int(median(gaps.astype(np.float64)))
        if period > 1 and np.mean(gaps == period) >= thresholds.PERIODIC_SHARE:
            return period
    # Where every row holds a generation, some may hold one more, and then they also count more tokens.
    so_far = rules.column(series, Key.TOKENS_SO_FAR)
    tokens = np.diff(series.at(so_far, steps[found.rows <= pace.rows[-1]])) if so_far else np.zeros(0)
    for period in range(2, min(thresholds.MAX_PERIOD, len(tokens) // thresholds.LEAST_PERIODS) + 1):
        if _repeats(tokens, period) and _repeats(times_s, period):
            return period
    return _by_times(found, times_s)


def _by_times(found: Rows, times_s: Floats) -> int:
    """The period, where the first step and every nth after it far outlast all the others."""
    if (found.covers != 1).any():
        return 1
    for period in range(2, min(thresholds.MAX_PERIOD, len(times_s) // thresholds.LEAST_PERIODS) + 1):
        table = times_s[: len(times_s) // period * period].reshape(-1, period)
        if (table[:, 0] > thresholds.GENERATING_FACTOR * np.maximum(table[:, 1:].max(axis=1), 1)).all():
            return period
    return 1


def _repeats(values: Floats, period: int) -> bool:
    table = values[: len(values) // period * period].reshape(-1, period)
    table = table / np.maximum(table.mean(axis=1, keepdims=True), 1e-9)
    pattern = np.median(table, axis=0)
    noise = np.quantile(np.abs(table - pattern), thresholds.PERIOD_NOISE_QUANTILE)
    return bool(np.ptp(pattern) > max(thresholds.PERIOD_DEVIATIONS * noise, thresholds.PERIOD_CONTRAST))


def _by_period(rules: LogRules, series: Series, found: Rows, whole: str) -> Rows:
    """A trainer that generates in every nth step is judged by whole periods, each as its mean step."""
    times_s = found.times_s[whole]
    if not rules.outside_step or (period := _period(rules, series, found, times_s)) == 1:
        return found
    count, stride = len(found.rows) // period * period, round(median(found.covers))
    kept = found.where(np.arange(len(found.rows)) < count)
    folded = kept.joined(np.arange(count) // period)
    note = f"Generating repeats every {period * stride} steps, so each row is the mean step of such a period."
    reward = rules.column(series, Key.REWARD)
    generates = np.isin(kept.rows, reward.rows if reward else []).reshape(-1, period)
    if (generates.all() or not generates.any()) and _by_times(found, times_s) == period:
        generates = np.broadcast_to(np.arange(period) == 0, generates.shape).copy()
    logs = generates.any(axis=1)  # The last periods may be known only from the bar.
    if logs.any() and (generates[logs].sum(axis=1) == 1).all():
        generates[~logs] = generates[logs][-1]

        def extra_s(times_s: Floats) -> Floats:
            """What the mean step of each period takes beyond those that do not generate."""
            table = np.nan_to_num(times_s[:count]).reshape(-1, period)
            return np.asarray(
                table.mean(axis=1) - table[~generates].reshape(len(table), -1).mean(axis=1)
            ).clip(0)

        took, others = (
            duration(median(times_s[:count][own.ravel()]) * 1e9) for own in (generates, ~generates)
        )
        which = "step" if stride == 1 else "row"
        note += f" The {which} that generates takes {took}, and the others {others}."
        inner = folded.times_s.keys() - {CLOCK, whole, *rules.occasional}
        whole_s = extra_s(times_s)
        untimed_s = (whole_s - sum(extra_s(found.times_s[name]) for name in inner)).clip(0)
        if 2 * untimed_s.sum() > whole_s.sum():  # A fork may time the parts of a step, but not generation.
            folded.times_s[GENERATION] = untimed_s
        if not inner:
            folded.times_s[UPDATE] = folded.times_s[whole] - untimed_s
    if left := round(found.covers[count:].sum()):
        note += f" That leaves out {plural(left, 'step')} at the end."
    return replace(folded, notes=(*folded.notes, note))
