"""Gives a console its steps where its lines lack their numbers, their times, or any form that we know."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import Ints, distinct_ints, ints
from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.base.stats import median
from rl_insight_tui.formats.logs.console.bars import (
    bar_rows,
    over_all_epochs,
    separate_bars,
    trainers_bar,
    with_bar_rows,
)
from rl_insight_tui.formats.logs.console.clock import Clock
from rl_insight_tui.formats.logs.console.counters import MIN_STEPS, counted_rows, with_stamps
from rl_insight_tui.formats.logs.console.rows import with_bar_clock
from rl_insight_tui.frameworks.evident import has_step_timer
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.places import Progress
from rl_insight_tui.frameworks.series import ELAPSED, Series
from rl_insight_tui.frameworks.signs import Passed

_FRESH_BAR_S = 60  # A count that goes back on a bar older than this is another writer's, and no restart.


class Stepped(NamedTuple):
    series: Series
    places: Ints  # It has the line and the offset of each row.
    framework: Framework | None
    is_unnumbered: bool = False
    unit: str = "step"
    milestones: Sequence[Passed] = ()
    note: str = ""

    @property
    def has_timers(self) -> bool:
        if not self.framework:
            return has_step_timer(self.series)
        rules = self.framework.logs
        names = set(map(rules.timer_name, self.series.names)) - {None}
        return not names.isdisjoint(rules.step) if rules.pace_keys else bool(names)

    @property
    def is_timed(self) -> bool:
        if self.has_timers or self.series.column(ELAPSED):
            return True
        rules = self.framework.logs if self.framework and not self.is_unnumbered else None
        return bool(rules and (rules.counts_env_steps or rules.column(self.series, Key.RUNTIME)))

    @property
    def has_steps(self) -> bool:
        return self.is_unnumbered or len(distinct_ints(self.series.steps)) >= MIN_STEPS


def last_training(
    own: Stepped, bars: pl.DataFrame | None, problems: ProblemLog
) -> tuple[Stepped, Progress | None]:
    """The rows and the bar of a trainer. Of several trainings with other lengths, it is the last."""
    assert own.framework
    rules, count = own.framework.logs, len(own.places)
    pace, closing = rules.pace_column(own.series), rules.column(own.series, Key.RUNTIME)
    # A script may print the closing dict again.
    ends = closing.rows[np.diff(closing.values, prepend=0) != 0].tolist() if closing else []
    is_closed = bool(ends) and not (pace and pace.rows[-1] > ends[-1])
    earlier = ends[:-1] if is_closed else ends
    first, bar = earlier[-1] + 1 if earlier else 0, None
    if pace and earlier:
        first = (
            int(pace.rows[min(pace.rows.searchsorted(first), len(pace.rows) - 1)])
            if pace.rows[-1] >= first
            else first
        )
    if bars is not None and first < count:
        runtime_s = float(closing.values[-1]) if closing and is_closed else None
        bar = trainers_bar(bars, int(own.places[first, 1]), runtime_s)
    if bar and ((np.diff(bar.done) < -2) & (ints(bar.elapsed_s[1:]) > _FRESH_BAR_S)).sum() > 1:
        message = (
            "several trainings wrote to it at once, so its steps cannot be told apart; "
            "give a run's checkpoints, or its wandb or TensorBoard folder"
        )
        raise InputError("foreign_file", message)
    if not first or (bar and (np.diff(bar.done) < 0).any()):  # A bar that starts again numbers each launch.
        return own, bar
    message = f"it holds {len(earlier) + 1:,} trainings, and the last is shown"
    problems.add("several_trainings", message, Severity.WARNING)
    return own._replace(series=own.series.between(first, count), places=own.places[first:]), bar


def by_its_bar(own: Stepped, bar: Progress | None, stride: int | None = None) -> Stepped:
    """Numbers and times the rows of a framework whose lines name no step."""
    style = own.framework.logs.console if own.framework else None
    assert own.framework and style and style.numbers
    series, pace = own.series, own.framework.logs.pace_column(own.series)
    if not pace:  # It ended before it logged a row, and printed only its total or an evaluation.
        return Stepped(*bar_rows(bar), own.framework) if bar and any(bar.done) else own
    if (numbers := style.numbers(series, own.places[:, 1], bar, stride)) is None:
        return own._replace(is_unnumbered=True)
    series, places = Series.of(numbers, series.times_s, series.columns), own.places[:0]
    if bar:
        series, places = with_bar_rows(series, ints(pace.rows), own.places[pace.rows, 1], bar)
    return Stepped(series, np.concatenate([own.places, places]), own.framework)


def clocked(
    own: Stepped,
    bar: Progress | None,
    counters: pl.DataFrame | None,
    clock: Clock,
    problems: ProblemLog,
    stride: int | None = None,
) -> Stepped:
    """A framework's own rows come first, then lines that count and time steps, a bar, and timestamps."""
    rules = own.framework.logs if own.framework else None
    if rules and rules.console and rules.console.numbers:
        own = by_its_bar(own, bar, stride)
        if own.is_unnumbered and own.has_timers:
            message = (
                "no progress bar numbers its lines, so each counts as one step, whatever logging_steps was"
            )
            problems.add("unnumbered", message, Severity.NOTE)
        elif (
            own.is_unnumbered
            and bar
            and (len(bar.done) <= 2 or len(bar.done) < max(bar.done) < len(own.places))
        ):
            return own  # So little remains of wandb's copy of the bar that it would misplace the end.
        if not (own.is_unnumbered or own.series.column(ELAPSED)) and own.has_steps:
            own = own._replace(series=with_stamps(own.series, own.places, clock))
    if own.is_timed:
        return own
    has_trained = own.has_steps or bool(rules and rules.column(own.series, Key.REWARD))
    if has_trained and not own.is_unnumbered:
        for series in (
            with_stamps(own.series, own.places, clock),
            with_bar_clock(own.series, own.places, bar and over_all_epochs(bar)),
        ):
            if series.column(ELAPSED):
                return own._replace(series=series)
    if own.series.columns and not own.has_steps:  # It has validated, and no more.
        return own
    by_bar = Stepped(*bar_rows(bar), None) if bar else None
    by_lines, bar_count = None, separate_bars(bar) if bar else 0
    if counters is not None and (counted := counted_rows(counters, clock)):
        by_lines = Stepped(
            counted.rows.series, counted.places, None, False, counted.rows.unit, counted.milestones
        )
        is_better = by_lines.has_timers or not by_bar or len(by_lines.places) > len(by_bar.places)
        # Bars that each start from zero lack the time between them, which a clock has.
        is_better |= bar_count > 1 and _took_s(by_lines) > _took_s(by_bar)
        if by_lines.is_timed and (is_better or not (by_bar and by_bar.is_timed)):
            return by_lines
    if by_bar and by_bar.is_timed:
        note = f"Only its {bar_count:,} progress bars time it, so the time between two of them is left out."
        return by_bar._replace(framework=own.framework, note=note if bar_count > 1 else "")
    return by_lines if by_lines and not own.series.columns else own


def _took_s(own: Stepped | None) -> float:
    """The time that the rows' clock covers, with one more row's for what came before its first reading."""
    clock = own.series.column(ELAPSED) if own else None
    if not clock:
        return 0
    moves_s = np.diff(clock.values).clip(0)
    return float(moves_s.sum() + (clock.values[0] or median(moves_s)))
