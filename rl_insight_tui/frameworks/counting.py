"""Gives the rows of a program that we do not know one count of steps, and a clock where its keys hold one.

The rows keep their number and their order, so that they still match a console's lines.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.stats import Floats, mad, median
from rl_insight_tui.frameworks import evident
from rl_insight_tui.frameworks.registry import UNKNOWN, framework_of_keys
from rl_insight_tui.frameworks.repeats import once_a_step
from rl_insight_tui.frameworks.rllib.timers import WALL
from rl_insight_tui.frameworks.series import ELAPSED, MAX_STEP, Column, LoggedRows, Series
from rl_insight_tui.frameworks.timers import ENV_STEP, EPISODE, EPISODES

_RISING_SHARE = 0.9  # A count goes back only at a restart.
_ALIKE_SHARE = 0.8  # A key with this share of another's rows, or of its time, is logged as widely.
_ROWS_PER_STEP = 8  # A counter that is logged more rarely counts something longer than a step.
_ENOUGH_ROWS = 10  # Fewer say little of how a run went.
_MANY_STEPS = 100  # A time that is printed this seldom is that of all the steps since the last.
_AT_ONCE_S = 1  # Rows that all lie within this time were written afterwards, and it timed only that.
_START_ROWS = 20  # A clock that is this many rows ahead at its first did not start with the run.
OUTER_UNITS = ("epoch", "episode", "game", "iteration")  # A count may start again with each of these.
_SMALL_STEPS = (ENV_STEP, "step", "frame")  # A speed counts these.
_OTHER_CLOCK = r"eval|test|val|game|sim"  # Such a clock stands still while the run trains, or is not real.
_OF_AN_EPISODE = regex(
    r"(?:^|/)(?:ep(?:isode|isodic)?[_/](?:total_)?(?:reward|return|score|len|length|steps)"
    r"|(?:total_)?(?:reward|return|score)s?(?:_per_|/)episode)$"
)


class Counted(NamedTuple):
    series: Series
    unit: str = "step"
    note: str = ""


def with_own_count(rows: LoggedRows, unit: str = "", is_numbered: bool = False) -> LoggedRows:
    """A file's rows as `counted` gives them, unless they are a framework's."""
    if any(name.endswith(WALL) for name in rows.series.names):  # It is a copy of a trial's results.
        return rows
    rules = (framework := framework_of_keys(rows.series.names)).logs
    pace = rules.pace_column(rows.series) if rules.counts_env_steps else None
    # A program may borrow the keys, and log them by episode or with no step at all.
    if pace and (is_numbered or median(np.diff(rows.series.steps[pace.rows]).astype(np.float64)) == 1):
        framework, rows.framework = UNKNOWN, UNKNOWN.name
    if framework is UNKNOWN:
        rows.series, rows.unit, rows.note = counted(rows.series, unit, is_numbered)
    return rows


def is_only_numbered(rows: LoggedRows) -> bool:
    """Whether rows from `with_own_count` have no count, reward or timer to show that each is a step."""
    names = (name for name in rows.series.names if not evident.is_evaluation(name))
    return bool(rows.note) and not any(evident.is_reward(each) or evident.may_be_time(each) for each in names)


def under_count(logged: Series, count: Series) -> Series | None:
    """Puts logged rows under the steps of a count that ran for as long, by when each was written."""
    own_s, ends_s = (each.times_s[np.isfinite(each.times_s)] for each in (logged, count))
    if not len(own_s) or (np.diff(count.steps) < 0).any() or np.ptp(ends_s) < _ALIKE_SHARE * np.ptp(own_s):
        return None
    steps = count.steps[np.isfinite(count.times_s)]
    steps = steps[
        ends_s.searchsorted(np.fmax.accumulate(np.nan_to_num(logged.times_s))).clip(max=len(steps) - 1)
    ]
    others = (
        Column.of(each.name, each.rows + len(count.steps), each.values)
        for each in logged.columns
        if each.name not in count.names
    )
    times_s = np.append(count.times_s, np.full(len(steps), np.nan))
    return Series.of(np.append(count.steps, steps), times_s, [*count.columns, *others])


def counted(series: Series, unit: str = "", is_numbered: bool = False) -> Counted:
    """`unit` is what the steps count, if that is known. `is_numbered` says that a logger made them up."""
    if len(series.steps) < 2 or not series.columns:
        return Counted(_with_clock(series, unit), unit or "step")
    known_s = series.times_s[np.isfinite(series.times_s)]
    if len(known_s) >= _ENOUGH_ROWS and np.ptp(known_s) < _AT_ONCE_S:
        series = Series.of(series.steps, series.times_s * np.nan, series.columns)
    found = _by_counter(series, unit, is_numbered) or _on_one_axis(series, is_numbered)
    if found.unit in EPISODES:
        found = _in_env_steps(found)
    elif found.unit == "step" and any(_are_episodes_of(each, found.series) for each in series.columns):
        found = found._replace(unit=ENV_STEP)
    series = _with_clock(once_a_step(found.series, found.unit), found.unit)
    return found._replace(series=_from_its_start(series))


def _rises(values: Floats | Ints) -> bool:
    moves = np.diff(values)
    return bool((moves > 0).any() and (moves > 0).sum() >= _RISING_SHARE * np.count_nonzero(moves))


def _is_whole(values: Floats) -> bool:
    return bool(((values >= 0) & (values <= MAX_STEP)).all() and (values % 1 == 0).all())


def counters(series: Series) -> list[tuple[str, Column]]:
    """The keys that count something, each with its unit."""
    named = ((evident.unit_counted(each.name), each) for each in series.columns)
    return [(unit, each) for unit, each in named if unit and _is_whole(each.values) and _rises(each.values)]


def _at_every_row(series: Series, rows: np.ndarray, counts: np.ndarray) -> Series:
    """The rows under new steps. One with no count of its own takes the latest."""
    latest = (rows.searchsorted(np.arange(len(series.steps)), "right") - 1).clip(0)
    return Series.of(ints(counts)[latest], series.times_s, series.columns)


def unrolled(counts: Ints, outer: Iterable[Ints]) -> Ints:
    """A count that starts again with each episode or epoch, as one that goes on."""
    is_back = np.diff(counts, prepend=0) < 0
    for each in outer if is_back.any() else ():
        moves = np.diff(each, prepend=each[:1])
        if 2 * np.count_nonzero(moves) < len(counts) and (is_next := is_back & (moves == 1)).any():
            added = (is_next * (np.roll(counts, 1) + (counts == 0))).cumsum().astype(np.float64)
            is_launch = np.append(True, (is_back & ~is_next)[1:])
            return counts + ints(added - _since_launch(added, is_launch))
    return counts


def _by_counter(series: Series, unit: str, is_numbered: bool) -> Counted | None:
    """The program's loop has the counter that takes the most values, and of those the most even one."""
    found = [(name, ints(each.rows), each.values) for name, each in counters(series)]
    outer = [_at_every_row(series, rows, values).steps for name, rows, values in found if name in OUTER_UNITS]
    found = [
        (name, rows, unrolled(ints(values), (o[rows] for o in outer)).astype(np.float64))
        for name, rows, values in found
    ]
    if unit:
        series = Series.of(unrolled(series.steps, outer), series.times_s, series.columns)
    if not unit and not is_numbered:  # The steps are the program's own, so a counter can only name them.
        same = (name for name, rows, values in found if (np.abs(series.steps[rows] - values) <= 1).all())
        name = next(same, None)
        return _on_one_axis(series, False)._replace(unit=name) if name else None
    if unit and (_rises(series.steps) or not found):
        found.append((unit, np.arange(len(series.steps)), series.steps.astype(np.float64)))
    sizes = [np.count_nonzero(np.diff(values)) + 1 for _, _, values in found]
    if not found or not (unit or max(sizes) >= min(_ENOUGH_ROWS, len(series.steps) / _ROWS_PER_STEP)):
        return None

    def rank(counter: tuple[str, Ints, Floats]) -> tuple[bool, bool, bool, int]:
        strides = (moves := np.diff(counter[2]))[moves > 0]
        is_one = median(strides) == 1
        return (
            mad(strides) > 0,
            not is_one,
            not is_one and "step" not in counter[0],
            evident.UNITS.index(counter[0]),
        )

    widest = (each for each, size in zip(found, sizes, strict=True) if size >= _ALIKE_SHARE * max(sizes))
    name, rows, counts = min(widest, key=rank)
    if unit and name != unit and not any(evident.unit_counted(each) == unit for each in series.names):
        own = Column.of(unit.replace(" ", "_"), np.arange(len(series.steps)), series.steps.astype(np.float64))
        series = Series.of(series.steps, series.times_s, [*series.columns, own])
    return Counted(_at_every_row(series, rows, counts), name)


def _on_one_axis(series: Series, is_numbered: bool) -> Counted:
    """A program may log some keys by episode and others by step. All take the count that goes furthest."""
    steps, times_s = series.steps, np.nan_to_num(series.times_s)
    own = [
        each for each in series.columns if _rises(steps[each.rows]) and not evident.is_evaluation(each.name)
    ]
    if not own:
        is_evaluated = is_numbered and all(map(evident.is_evaluation, series.names))
        return Counted(
            series, note="Nothing counts its steps, so each is one evaluation." if is_evaluated else ""
        )
    spans_s = [np.ptp(times_s[each.rows]) for each in own]
    own = [each for each, span_s in zip(own, spans_s, strict=True) if span_s >= _ALIKE_SHARE * max(spans_s)]
    own = [each for each in own if len(each.rows) >= min(_ENOUGH_ROWS, max(len(e.rows) for e in own))]
    if is_numbered:
        return _by_rows(series, own)
    own = [each for each in own if not each.name.endswith("/time")] or own  # These go by the second.
    last = max(steps[each.rows].max() for each in own)
    own = [each for each in own if steps[each.rows].max() >= _ALIKE_SHARE * last]
    rows = max(own, key=lambda each: len(each.rows)).rows
    after = rows.searchsorted(np.arange(len(steps)))
    before, after = steps[rows[(after - 1).clip(0)]], steps[rows[after.clip(max=len(rows) - 1)]]
    is_off = (steps < np.minimum(before, after)) | (steps > np.maximum(before, after))
    # A row from before or after all of them is on their axis if its keys mostly are.
    is_inside = (np.arange(len(steps)) > rows[0]) & (np.arange(len(steps)) < rows[-1])
    is_moved = is_off & is_inside
    for column in series.columns if is_moved.any() else ():
        if 2 * is_moved[column.rows].sum() > is_inside[column.rows].sum():
            is_moved[column.rows] |= is_off[column.rows]
    series = Series.of(np.where(is_moved, before, steps), series.times_s, series.columns)
    if is_moved.any():  # A row of another axis does not say when that step ended.
        series = Series.of(series.steps, np.where(is_moved, np.nan, series.times_s), series.columns)
    return Counted(series, EPISODE if _is_by_episode(own, steps[rows]) else "step")


def _by_rows(series: Series, own: list[Column]) -> Counted:
    """Where a step writes several rows, it is counted by those that have its reward."""
    rewards = [each for each in own if evident.is_reward(each.name)]
    pace = max(rewards or own, key=lambda each: len(each.rows))
    counts = np.arange(1, len(pace.rows) + 1)
    unit = (
        EPISODE if _is_by_episode([e for e in own if e.packed_rows == pace.packed_rows], counts) else "step"
    )
    note = f"Nothing counts its {unit}s, so each is one time that it logged `{pace.name}`."
    is_dense = len(pace.rows) >= _ALIKE_SHARE * np.ptp(pace.rows)
    if is_dense and median(np.diff(pace.rows).astype(np.float64)) == 1:
        return Counted(series, unit, "" if rewards else note)
    is_timed = np.isin(np.arange(len(series.steps)), pace.rows)
    series = Series.of(series.steps, np.where(is_timed, series.times_s, np.nan), series.columns)
    return Counted(_at_every_row(series, pace.rows, counts), unit, note)


def _is_by_episode(columns: list[Column], steps: Ints) -> bool:
    """Whether rows follow one another by one, and hold the result of a single episode."""
    is_named = any(_OF_AN_EPISODE.search(evident.plain(each.name)) for each in columns)
    return is_named and bool(np.mean(np.diff(steps) == 1) > _RISING_SHARE)


def _are_episodes_of(column: Column, series: Series) -> bool:
    """Whether a key counts episodes that last several of the steps."""
    if evident.unit_counted(column.name) not in EPISODES or not _is_whole(column.values):
        return False
    return _rises(column.values) and bool(np.ptp(series.steps[column.rows]) >= 2 * np.ptp(column.values))


def _in_env_steps(found: Counted) -> Counted:
    """Episodes differ in length, so only the steps in them tell the speed."""
    series = found.series
    episodes = np.count_nonzero(np.diff(series.steps)) + 1
    for unit, column in sorted(counters(series), key=lambda pair: evident.UNITS.index(pair[0])):
        is_wide = len(column.rows) >= _ALIKE_SHARE * episodes and np.ptp(column.values) > np.ptp(series.steps)
        if unit in _SMALL_STEPS and is_wide:
            in_steps = _at_every_row(series, column.rows, column.values)
            return Counted(in_steps, unit if unit == "frame" else ENV_STEP)
    for column in (each for each in series.columns if evident.is_length(each.name)):
        is_last = np.diff(series.steps[column.rows], append=-1) != 0
        rows, lengths = column.rows[is_last], column.values[is_last]
        numbers = series.steps[rows]
        is_first = np.append(True, np.diff(numbers) < 0)
        # With episodes that were not logged, as before a resume, the steps cannot be added up.
        is_whole = (np.diff(numbers) <= 1).all() and (numbers[is_first] <= 1).all() and _is_whole(lengths)
        if is_whole and len(rows) >= _ALIKE_SHARE * episodes and 0 < lengths.sum() <= MAX_STEP:
            sums = lengths.cumsum()
            return Counted(
                _at_every_row(series, rows, sums - _since_launch(sums - lengths, is_first)), ENV_STEP
            )
    return found


def _since_launch(values: Floats, is_first: np.ndarray) -> Floats:
    """For each row, the value in the first row of its launch."""
    return np.asarray(values[is_first][is_first.cumsum() - 1])


def elapsed_by_speed(steps: Ints, speeds: Floats) -> Floats:
    """A speed is the mean since the start if it gives a clock that never goes back, and else the latest."""
    times_s = steps / speeds
    tick_s = times_s / speeds * _is_whole(speeds)
    is_first = np.append(True, np.diff(steps) < 0)
    if ((np.diff(times_s) >= -2 * tick_s[1:]) | is_first[1:]).all():
        return evident.evened(steps, times_s, tick_s)
    sums_s = (np.where(is_first, 0, np.diff(steps, prepend=0)) / speeds).cumsum()
    return np.asarray(sums_s - _since_launch(sums_s, is_first))


def _with_clock(series: Series, unit: str) -> Series:
    """Rows with no times take them from a running total, from their timers, or from their speed."""
    if series.column(ELAPSED) or np.isfinite(series.times_s).any():
        return series

    def with_column(name: str, rows: np.ndarray, values: Floats, without: str = "") -> Series:
        others = (each for each in series.columns if each.name != without)
        return Series.of(series.steps, series.times_s, [*others, Column.of(name, rows, values)])

    clocks = [
        each
        for each in series.columns
        if evident.is_clock(each)
        and not re.search(_OTHER_CLOCK, evident.plain(each.name))
        and not evident.is_simulated(each, series)
    ]
    if evident.has_named_clock(clocks):
        clocks = [each for each in clocks if not evident.is_bare_time(each.name)]
    if clock := max(
        clocks, key=lambda each: float(np.ptp(each.values)) * evident.unit_s(each.name), default=None
    ):
        times_s = clock.values * (scale := evident.unit_s(clock.name))
        if (tick_s := scale / 10 ** evident.decimals(clock.values)) > 1:
            times_s = evident.evened(series.steps[clock.rows], times_s, np.full(len(times_s), tick_s))
        return with_column(ELAPSED, clock.rows, times_s, clock.name)
    timers = evident.evident_timers(series)
    if not evident.step_timer(timers) and (
        parts := [c for n, c in timers.items() if not evident.is_evaluation(n)]
    ):
        rows = np.unique(concat(ints(each.rows) for each in parts))
        sums_s = sum(np.bincount(each.rows, each.values, len(series.steps)) for each in parts)
        series = with_column(evident.SUMMED, rows, np.asarray(sums_s)[rows])
        timers = evident.evident_timers(series)
    if name := evident.step_timer(timers):
        rows, times_s = ints(timers[name].rows), timers[name].values
        moves = np.diff(series.steps[rows])
        stride = median(moves.astype(np.float64))
        is_total = stride >= _MANY_STEPS and not re.search("(?i)step|iter|avg|mean|aver|per", name)
        is_total |= stride == 0 or (unit == ENV_STEP and stride > 1) or (unit in EPISODES and stride == 1)
        if is_total:
            sums_s, is_first = times_s.cumsum(), np.append(True, moves < 0)
            return with_column(ELAPSED, rows, sums_s - _since_launch(sums_s - times_s, is_first), name)
        if not evident.steps_in_doubt(timers[name], series):
            return series
    speed = next((each for each in series.columns if evident.is_speed(each.name)), None)
    in_steps = series if unit in _SMALL_STEPS else _in_small_steps(series)
    if speed and in_steps and (is_known := (speed.values > 0) & (speed.values < np.inf)).any():
        rows = ints(speed.rows[is_known])
        return with_column(ELAPSED, rows, elapsed_by_speed(in_steps.steps[rows], speed.values[is_known]))
    return series


def _from_its_start(series: Series) -> Series:
    """A clock such as the time of day does not tell how long the first row took."""
    clock = series.column(ELAPSED)
    if not clock or len(clock.rows) < 2:
        return series
    moves_s = np.diff(clock.values)
    if clock.values[0] <= _START_ROWS * max(moves_s[moves_s > 0][:_START_ROWS], default=0):
        return series
    own = Column.of(ELAPSED, clock.rows, clock.values - clock.values[0])
    return Series.of(
        series.steps, series.times_s, (own if each is clock else each for each in series.columns)
    )


def _in_small_steps(series: Series) -> Series | None:
    found = (_at_every_row(series, c.rows, c.values) for unit, c in counters(series) if unit in _SMALL_STEPS)
    return next(found, None)
