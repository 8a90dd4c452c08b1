"""The timers of a framework that we do not know, as far as their names say that they are times."""

import re

import numpy as np

from rl_insight_tui.base.memo import regex
from rl_insight_tui.frameworks.series import MAX_STEP, Column, Series
from rl_insight_tui.frameworks.timers import MAX_TIME_NS, MAX_TIMERS

_TIME = r"(?:time|duration|seconds|secs?)(?:_s|_sec|_seconds|_ms)?"
_TIMER = regex(
    rf"(?:^|/)(?:times?|timings?|timers?)(?:_s|_sec|_ms)?[/_]|(?:^|[/_ ]){_TIME}$|[a-z]{{3}}_(?:s|ms)$", re.I
)
_NO_TIMER = regex(
    r"per[_-]|_per|fps|tps|steps|iterations|episodes|elapsed|running|stamp|wall_time|remain|(?:^|[/_])eta|tok|^\("
    r"|[/_](?:min|max|std|p\d\d|ratio|count|pct|percent|frac)$|(?:^|/)num_|(?:start|end)_time",
    re.I,
)
_STEP = regex(
    rf"(?:\w+/)?(?:(?:step|iter|iteration)(?:[_ ]{_TIME}|_m?s)?|time_(?:step|iter))|(?:total_)?{_TIME}", re.I
)
_COUNTER = regex(r"(?:train(?:ing)?/)?(?:step|iter|iteration|update)", re.I)
_ROWS_PER_STEP = 8  # A counter that is logged more rarely counts something longer than a step.


def may_be_timer(key: str) -> bool:
    return bool(_TIMER.search(key) and not _NO_TIMER.search(key))


def is_step_timer(key: str) -> bool:
    return may_be_timer(key) and _STEP.fullmatch(key) is not None


def is_clock(values: np.ndarray) -> bool:
    """Whether some times only add up, and so are no lengths of steps."""
    return len(values) > 2 and bool((np.diff(values) >= 0).all() and values[-1] > 2 * values[0])


def evident_timers(series: Series) -> dict[str, Column]:
    """They go by their keys, and are in seconds."""
    found = {}
    for column in series.columns:
        if not may_be_timer(column.name) or is_clock(column.values):
            continue
        values = column.values / (1e3 if column.name.endswith("_ms") else 1)
        is_usable = (values >= 0) & (values <= MAX_TIME_NS / 1e9)
        if values[is_usable].any():
            found[column.name] = Column.of(column.name, column.rows[is_usable], values[is_usable])
    return dict(list(found.items())[:MAX_TIMERS])


def has_step_timer(series: Series) -> bool:
    return any(map(is_step_timer, evident_timers(series)))


def by_own_counter(series: Series) -> Series:
    """Rows that a logger merely numbered in turn take the steps that the program itself counted."""
    if len(series.steps) < 2 or (np.diff(series.steps) != 1).any():
        return series
    for column in (each for each in series.columns if _COUNTER.fullmatch(each.name)):
        counts = column.values
        is_count = ((counts % 1 == 0) & (counts >= 0) & (counts <= MAX_STEP)).all() and (
            np.diff(counts) > 0
        ).all()
        if is_count and _ROWS_PER_STEP * len(counts) >= len(series.steps):
            latest = (column.rows.searchsorted(np.arange(len(series.steps)), "right") - 1).clip(0)
            return Series.of(counts[latest].astype(np.int64), series.times_s, series.columns)
    return series
