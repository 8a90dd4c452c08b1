"""Several rows for one step: those of ranks that ran side by side, or of calls that ran in turn."""

import numpy as np

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.stats import median
from rl_insight_tui.frameworks import evident
from rl_insight_tui.frameworks.series import ELAPSED, Column, Series

_MOST = 0.8  # A restart may repeat a few steps, and a rank may miss a few.
_OVER_THE_CLOCK = 1.5  # Calls in turn cannot take so many times as long as their step.


def once_a_step(series: Series, unit: str) -> Series:
    """Leaves each timer one value a step. Of several ranks the slowest counts, and single calls add up."""
    if np.diff(series.steps).all():
        return series
    places = (np.diff(series.steps, prepend=-1) != 0).cumsum() - 1  # A step that is done again is another.

    def lasts(column: Column) -> np.ndarray:
        return np.asarray(np.diff(places[column.rows], append=-1) != 0)

    timers = evident.evident_timers(series)
    timers = {name: each for name, each in timers.items() if lasts(each).mean() <= _MOST}
    if not timers:
        return series
    longest = timers[evident.step_timer(timers) or max(timers, key=lambda name: timers[name].values.sum())]
    ranks = _named_ranks(series, places)
    if ranks is None and _is_side_by_side(series, places, longest, unit):
        ranks = _unnamed_ranks(places, longest)
    is_kept = np.ones(len(places), bool) if ranks is None else _of_the_slowest(places, ranks, timers)

    def once(column: Column) -> Column:
        if column.name not in timers or not (own := is_kept[column.rows]).any():
            return column
        column = Column.of(column.name, column.rows[own], column.values[own])
        is_last = lasts(column)
        if _repeats(column, places):
            return Column.of(column.name, column.rows[is_last], column.values[is_last])
        if evident.is_step_timer(column.name):  # It times something smaller, and adds up to a clock.
            return column
        sums = np.bincount(is_last.cumsum() - is_last, np.nan_to_num(column.values))
        return Column.of(column.name, column.rows[is_last], sums.astype(np.float64))

    return Series.of(series.steps, series.times_s, map(once, series.columns))


def _repeats(column: Column, places: Ints) -> bool:
    """Whether a key has one value in all the rows of a step."""
    return not np.diff(column.values)[np.diff(places[column.rows]) == 0].any()


def _named_ranks(series: Series, places: Ints) -> Ints | None:
    """A number for each row's rank, if some keys name the same few ranks in every step."""
    ranks = np.zeros(len(places), np.int64)
    for column in (each for each in series.columns if evident.names_a_rank(each.name)):
        names, own = np.unique(column.values, return_inverse=True)
        pairs = np.unique(places[column.rows] * len(names) + own)
        in_a_step = median(np.unique(pairs // len(names), return_counts=True)[1].astype(np.float64))
        if 2 * in_a_step > len(names):  # A GPU's load or memory takes many more values than a step has.
            ranks[column.rows] = ranks[column.rows] * len(names) + own
            ranks = ints(np.unique(ranks, return_inverse=True)[1])
    return ranks if ranks.any() else None


def _is_side_by_side(series: Series, places: Ints, timer: Column, unit: str) -> bool:
    """Whether rows that name no rank are those of ranks all the same."""
    clock = series.column(ELAPSED) or next(filter(evident.is_clock, series.columns), None)
    rows = clock.rows if clock else np.flatnonzero(np.isfinite(series.times_s))
    times_s = clock.values * evident.unit_s(clock.name) if clock else series.times_s[rows]
    moves_s = np.diff(times_s[np.diff(places[rows], append=-1) != 0])
    if len(moves_s) and (step_s := median(moves_s)) > 0:
        sums_s = np.bincount(places[timer.rows], timer.values)
        return median(sums_s[sums_s > 0].astype(np.float64)) > _OVER_THE_CLOCK * step_s
    # Each rank prints the same reduced loss or reward, which single calls would not.
    results = (each for each in series.columns if evident.is_result(each.name))
    alike = [each for each in results if each.packed_rows == timer.packed_rows]
    is_reduced = bool(alike) and all(_repeats(each, places) and np.ptp(each.values) > 0 for each in alike)
    return is_reduced or evident.times_one(timer.name, unit)


def _unnamed_ranks(places: Ints, timer: Column) -> Ints:
    """Each row with the timer is a rank, numbered within its step. Other rows go with the one before."""
    has_timer = np.zeros(len(places), bool)
    has_timer[timer.rows] = True
    counts, firsts = has_timer.cumsum(), places.searchsorted(places)
    return ints((counts - counts[firsts] + has_timer[firsts] - 1).clip(0))


def _of_the_slowest(places: Ints, ranks: Ints, timers: dict[str, Column]) -> np.ndarray:
    """Marks the rows of the rank that took longest in each step, so that its parts still add up."""
    whole = evident.step_timer(timers)
    counted = [timers[whole]] if whole else timers.values()
    times_s = sum(np.bincount(each.rows, each.values, len(places)) for each in counted)
    pairs, pair_of = np.unique(places * (count := ranks.max() + 1) + ranks, return_inverse=True)
    order = np.lexsort((np.bincount(pair_of, times_s), pairs // count))
    return np.isin(pair_of, order[np.diff(pairs[order] // count, append=-1) != 0])
