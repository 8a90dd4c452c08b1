"""Checks a log's timers against its clock: its event times, its lines' timestamps, or its progress bar."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.assemble.logs.parts import LaunchFiles
from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.base.stats import Floats, median
from rl_insight_tui.base.text import duration
from rl_insight_tui.frameworks.log_rules import SAVING
from rl_insight_tui.frameworks.phases import VALIDATION
from rl_insight_tui.frameworks.places import PLACES, StepPlaces
from rl_insight_tui.frameworks.series import ELAPSED, Column
from rl_insight_tui.frameworks.timers import UNTIMED, Timer, TimerLog

_UNITS = {"milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_ALIGNED_ROWS = 9
CLOCK_MISFIT = "clock_misfit"  # This is a kind of problem.


class Clock(NamedTuple):
    """A clock holds the time from each step to the one before. It is NaN if unknown, as after a restart."""

    took_ns: Floats
    error_ns: float = 0  # It says how coarse the clock is.

    @property
    def is_usable(self) -> bool:
        return int(np.count_nonzero(self.took_ns > 0)) >= thresholds.MIN_CLOCKED_STEPS


class Clocks(NamedTuple):
    """When each step of a run was logged. Only the times of one launch may be subtracted from each other."""

    steps: Ints  # They are in rising order.
    times_s: Floats
    launches: Ints  # It has the number of each step's launch.
    error_s: float = 0
    start_s: float = np.nan  # It is when the first launch began to train, on that launch's clock.

    def _between_s(self, steps: Ints) -> Floats:
        """Returns the time from each of these steps to the one before it among them."""
        if not len(self.steps):
            return np.full(len(steps), np.nan)
        at = np.minimum(self.steps.searchsorted(steps), len(self.steps) - 1)
        times_s, launches = np.where(self.steps[at] == steps, self.times_s[at], np.nan), self.launches[at]
        between_s = np.full(len(steps), np.nan)
        between_s[1:] = np.where(launches[1:] == launches[:-1], times_s[1:] - times_s[:-1], np.nan)
        return between_s

    def at(self, steps: Ints) -> Clock:
        """The clock of timed steps. A timer covers one step, so it says nothing where steps were skipped."""
        took_ns = self._between_s(steps) * 1e9
        took_ns[1:][steps[1:] - steps[:-1] != 1] = np.nan
        return Clock(took_ns, self.error_s * 1e9)

    def spans(self, steps: Ints) -> tuple[Floats, Floats]:
        """Returns the seconds and the steps from each of these rows to the one before it."""
        took_s, gaps = self._between_s(steps), np.diff(steps, prepend=0).astype(np.float64)
        # The first row of a launch has none before it, unless the run began there.
        usual = np.max(gaps[1:4]) if len(steps) > 1 else max(gaps[0], 1)
        is_clocked = gaps[0] > 0 and steps[0] in self.steps
        first_s = self.times_s[self.steps.searchsorted(steps[0])] - self.start_s if is_clocked else np.nan
        # The second row may be a short last one. Then the first shows by its pace that it has all its steps.
        is_whole = len(steps) == 2 and (
            first_s * gaps[1] > took_s[1] * gaps[0] / 2 or np.isnan(self.times_s).all()
        )
        if is_clocked and (is_whole or self.steps[0] <= 2 * usual):
            # A clock that begins at the first row does not tell how long that took.
            took_s[0] = first_s or np.nan
        else:
            gaps[0] = gaps[1] if len(steps) > 1 else 1
        return took_s, gaps


def clocks_of(launches: Sequence[LaunchFiles]) -> Clocks:
    """The best clock of each launch. Of a step that was run twice, the later launch counts."""
    found = [_clock_of(launch) for launch in launches]
    steps, times_s = concat(each[0] for each in found), np.concatenate([each[1] for each in found])
    numbers = np.repeat(np.arange(len(found)), [len(each[0]) for each in found])
    _, from_end = np.unique(steps[::-1], return_index=True)
    last, start_s = len(steps) - 1 - from_end, np.nan
    series = launches[0].merged[0]
    if (elapsed := series.column(ELAPSED)) and len(found[0][0]) == len(series.steps):
        start_s = found[0][1][elapsed.rows[0]] - elapsed.values[0]
    return Clocks(steps[last], times_s[last], numbers[last], max(each[2] for each in found), start_s)


def _going_on(elapsed_s: Floats) -> Floats:
    """A running total that starts again while the steps go on, as after a resume, as one that does not."""
    if not (is_back := (moves_s := np.diff(elapsed_s, prepend=0)) < 0).any():
        return elapsed_s
    is_reset = is_back & (elapsed_s > 0) & (elapsed_s < thresholds.RESET_ROWS * median(moves_s))
    is_reset &= elapsed_s < -moves_s + median(moves_s) / 2  # A line that came late goes back by less.
    return np.asarray(elapsed_s + np.where(is_reset, np.roll(elapsed_s, 1), 0).cumsum())


def _between_bursts_s(launch: LaunchFiles, times_s: Floats) -> float:
    """Lines that left a buffer together share one time, so their clock ticks only with each burst."""
    moves_s = np.diff(times_s)
    if launch.is_strided or np.count_nonzero(moves_s == 0) <= thresholds.TIED_SHARE * len(moves_s):
        return 0
    return median(moves_s[moves_s > 0])


def _clock_of(launch: LaunchFiles) -> tuple[Ints, Floats, float]:
    """A launch's steps, when each was logged, and how coarse those seconds are."""
    series = launch.merged[0]
    elapsed = series.column(ELAPSED)
    # A single event time times nothing, and a few say less than a bar that counts the steps between them.
    dated = int(np.isfinite(series.times_s).sum())
    if launch.clock_s and not (
        elapsed and (dated < min(2, len(elapsed.rows)) or 2 * dated < len(elapsed.rows))
    ):
        by_bar_s = series.at(elapsed, series.steps) if elapsed else np.full(len(series.steps), np.nan)
        ahead_s = (series.times_s - by_bar_s)[np.isfinite(series.times_s - by_bar_s)][-_ALIGNED_ROWS:]
        by_bar_s += np.median(ahead_s) if len(ahead_s) else np.nan  # It times the steps that logged nothing.
        known_s = series.times_s[np.isfinite(series.times_s)]
        is_coarse = (known_s % 1 == 0).all() and median(np.diff(known_s)) < thresholds.WINDOW_ERRORS
        error_s = 0 if launch.timer_keys else 1 if is_coarse else _between_bursts_s(launch, known_s)
        return series.steps, np.where(np.isnan(series.times_s), by_bar_s, series.times_s), error_s
    if elapsed:
        times_s = series.at(Column.of(ELAPSED, elapsed.rows, _going_on(elapsed.values)), series.steps)
        return series.steps, times_s, float((elapsed.values % 1 == 0).all())
    part = launch.main
    places = next(iter(part.held.read(PLACES, StepPlaces)), None)
    keys = launch.framework.logs.pace_keys or launch.timer_keys
    timed = (column.rows for column in part.rows.series.columns if column.name in keys)
    rows = np.unique(concat(map(ints, timed)))
    if not places or not len(rows) or part.first_row + rows[-1] >= len(places.lines):
        return series.steps, series.times_s, 0
    before_s, after_s, elapsed_s = (
        np.array(each)[part.first_row + rows] for each in (places.before_s, places.after_s, places.elapsed_s)
    )
    # A line with no timestamp of its own has a time only where stamped lines lie close on both sides.
    stamps_s = np.where(after_s - before_s <= thresholds.STAMP_REACH_S, before_s, np.nan)
    is_stamped = np.isfinite(stamps_s).sum() > np.isfinite(elapsed_s).sum()
    times_s, error_s = (stamps_s, thresholds.STAMP_REACH_S) if is_stamped else (elapsed_s, 1)
    return part.rows.series.steps[rows], times_s, error_s


def unit_of(step_ns: Floats, clock: Clock, problems: ProblemLog) -> float:
    """What a log's timers must be divided by to be seconds. `step_ns` takes them for seconds."""
    # Rows that were written in a burst, as when a log is copied into wandb, have no clock to judge by.
    if not clock.is_usable or median(clock.took_ns) < thresholds.BURST_S * 1e9:
        return 1
    ratio = median(step_ns / np.where(clock.took_ns > 0, clock.took_ns, np.nan))
    for name, factor in _UNITS.items():
        if 1 / thresholds.UNIT_SLACK_FACTOR <= ratio / factor <= thresholds.OVER_CLOCK_FACTOR:
            message = (
                f"its timers are {factor:,.0f} times too long for its own clock, so they are read as {name}"
            )
            problems.add(CLOCK_MISFIT, message, Severity.WARNING)
            return factor
    return 1


def with_time_between(log: TimerLog, clock: Clock, name: str) -> None:
    """Adds the little that always lies between two steps' timers. `checked` takes whatever is more."""
    over_ns, usual_ns = clock.took_ns - log.whole.spent, median(log.whole.values)
    slack_ns = max(thresholds.UNTIMED_SHARE * usual_ns, 2 * clock.error_ns, thresholds.UNTIMED_LEAST_NS)
    is_usual = np.abs(over_ns) < slack_ns
    if not clock.is_usable or not median(over_ns) < slack_ns or not is_usual.any():
        return
    if (each_ns := round(over_ns[is_usual].mean())) > clock.error_ns / is_usual.sum():
        times_ns = np.where(is_usual & (not clock.error_ns), over_ns.clip(0).round(), each_ns)
        log.timers.append(Timer(f"({name})", name, times_ns.tolist()))
        log.whole.times_ns = (log.whole.spent + times_ns).tolist()


def checked(
    log: TimerLog, clock: Clock, validates: NDArray[np.bool_], save_interval: int | None, problems: ProblemLog
) -> None:
    """Adds to each step what the clock shows and no timer covers.

    `validates` marks the steps that validated. With a `save_interval`, saves are due that no timer covers.
    """
    whole_ns, usual_ns = log.whole.spent, median(log.whole.values)
    if not clock.is_usable or not usual_ns:
        return
    over_ns = clock.took_ns - whole_ns
    slack_ns = max(thresholds.UNTIMED_SHARE * usual_ns, 2 * clock.error_ns, thresholds.UNTIMED_LEAST_NS)
    if (
        np.nansum(whole_ns[clock.took_ns > 0])
        > thresholds.OVER_CLOCK_FACTOR * np.nansum(clock.took_ns) + slack_ns
    ):
        if median(over_ns) < -slack_ns:
            timed, passed = duration(median(whole_ns[clock.took_ns > 0])), duration(median(clock.took_ns))
            message = f"its timers give a step {timed}, but by its own clock the steps are {passed} apart"
            problems.add(CLOCK_MISFIT, message, Severity.WARNING)
        else:
            _without_impossible_steps(log, clock, slack_ns, problems)
        return
    if not (over_ns >= slack_ns).any():
        return
    steady_ns = median(over_ns[~validates])
    steady_ns = steady_ns if steady_ns >= slack_ns else 0
    # A line that was logged late makes one step look long, and the next as much shorter.
    early_ns = np.fmin(over_ns - steady_ns, 0)
    over_ns = over_ns + np.append(early_ns[1:], 0) + np.append(0, early_ns[:-1])
    is_long = over_ns - steady_ns >= max(slack_ns, thresholds.UNTIMED_ONCE_SHARE * usual_ns)
    known_ns = np.where(np.isnan(over_ns), steady_ns, over_ns)
    untimed_ns = np.where(is_long | (steady_ns > 0), known_ns, 0).clip(0)
    # Scores that are printed after their step's own line leave the time in the next step.
    validates = validates | np.append(False, (validates & ~is_long)[:-1])
    validated_ns = np.where(is_long & validates, untimed_ns - steady_ns, 0)
    if any(
        timer.occasional and timer.stacked and timer.spent[validated_ns > 0].any() for timer in log.timers
    ):
        validated_ns = np.zeros_like(validated_ns)  # The log times its validation, so this is something else.
    saved_ns = np.zeros_like(validated_ns)
    if save_interval:  # A save follows its step's line. Beside a validation, it takes what it takes alone.
        follows = is_long & ((ints(log.steps) - 1) % save_interval == 0)
        saved_ns = np.where(follows, untimed_ns - steady_ns, 0)
        alone_ns = np.nan_to_num(median(saved_ns[follows & (validated_ns == 0)]))
        saved_ns = np.where(validated_ns > 0, saved_ns.clip(max=alone_ns), saved_ns)
        validated_ns = (validated_ns - saved_ns).clip(0)
    added = [
        Timer(f"{UNTIMED} ({name})", name, [], phase=name, basis="estimated", occasional=True)
        for name in (VALIDATION, SAVING)
    ]
    added.append(Timer(UNTIMED, "outside all timers", []))
    for timer, times_ns in zip(
        added, (validated_ns, saved_ns, untimed_ns - validated_ns - saved_ns), strict=True
    ):
        if times_ns.any():
            timer.times_ns = np.where(times_ns > 0, times_ns.round(), np.nan).tolist()
            log.timers.append(timer)
    if untimed_ns.any():
        log.whole.times_ns = (whole_ns + untimed_ns.round()).tolist()
        added_ns = float(untimed_ns @ log.covers)
        note = f"Added to the steps: {duration(added_ns)} that passed by the log's clock, in no timer."
        log.notes.append(note + (" A launch's first step gets the usual amount." if steady_ns else ""))


def _without_impossible_steps(log: TimerLog, clock: Clock, slack_ns: float, problems: ProblemLog) -> None:
    """A step that outlasts the clock of itself and its neighbours was misread, and takes the clock's time."""
    near_ns = np.convolve(np.nan_to_num(clock.took_ns), np.ones(3), "same")
    wrong = np.flatnonzero((log.whole.spent > near_ns + slack_ns) & (clock.took_ns > 0))
    if not len(wrong):
        return
    message = (
        f"step {log.steps[wrong[0]]}: {log.whole.key} gives {duration(log.whole.spent[wrong[0]])}, where "
        f"{duration(clock.took_ns[wrong[0]])} passed by the log's clock, which is used"
    )
    problems.add("bad_time", message, Severity.LOSS, len(wrong))
    whole_ns = log.whole.values.copy()
    whole_ns[wrong] = clock.took_ns[wrong].round()
    log.whole.times_ns = whole_ns.tolist()
