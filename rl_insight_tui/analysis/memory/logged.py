"""Host and device memory by step, from a log's keys and its system samples, and whether it keeps growing."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from rl_insight_tui.analysis.job.ending import job_ending
from rl_insight_tui.analysis.job.progress import last_step, steps_left
from rl_insight_tui.analysis.series.gpus import run_gpus
from rl_insight_tui.analysis.series.trends import climb
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.stats import Floats, median
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.series import GPU_MEMORY, GPU_MEMORY_BYTES, HOST_TOTAL, HOST_USED
from rl_insight_tui.store.log import Log

GIB = 2**30
FULL_SHARE = 0.95  # Ray kills a worker here, and a device needs some room beside its tensors.
_WARM_UP_STEPS = 1  # Optimizer states and caches appear in a launch's first step.
_LEAST_GROWTH_SHARE = 0.02  # Below this, a steady rise is the noise of caches.
_LEAST_RISING_STEPS = 4
_RISING_SHARE = 0.25  # A leak raises an allocator's peak in many steps, and a long batch only in a few.
_KEYS: dict[Key, tuple[str, Literal["host", "device"]]] = {
    Key.HOST_MEMORY: ("host memory", "host"),
    Key.DEVICE_MEMORY: ("device peak", "device"),
    Key.DEVICE_RESERVED: ("device reserved", "device"),
}


class MemorySeries(msgspec.Struct, frozen=True, eq=False):
    name: str
    place: Literal["host", "device"]
    values: Floats  # It has one for each row of the log, or NaN. They are bytes, unless it `is_share`.
    limit: float | None = None
    is_share: bool = False
    is_sampled: bool = False  # It is the highest sample in each step, so it holds other jobs' memory too.


class Growth(NamedTuple):
    """A series of memory that rose steadily up to the last step."""

    series: MemorySeries
    rows: Ints
    rate: float  # It is what one step adds.
    full_step: int | None  # At this rate it is full then. None means that the limit is unknown.
    final_step: int | None  # This is the planned last step.

    @property
    def first(self) -> float:
        return float(self.series.values[self.rows[0]])

    @property
    def last(self) -> float:
        return float(self.series.values[self.rows[-1]])


def _samples(log: Log, measure: str) -> Iterator[tuple[Floats, Floats]]:
    """Yields the times and the values of one measure, for each host or GPU."""
    for column in log.samples.columns:
        if column.name.endswith(f"/{measure}"):
            yield log.samples.times_s[column.rows], column.values


def _highest(log: Log, rows: Ints, values: Floats) -> Floats:
    found = np.full(len(log.steps), np.nan)
    np.fmax.at(found, rows, np.where(np.isfinite(values), values, np.nan))
    return found


def _sampled_host(log: Log) -> Floats:
    ends_s, found = np.array(log.timers.ends_s), np.full(len(log.steps), np.nan)
    if len(timed := np.flatnonzero(np.isfinite(ends_s))):
        timed = timed[ends_s[timed].argsort()]
        for times_s, values in _samples(log, HOST_USED):
            rows = timed[ends_s[timed].searchsorted(times_s).clip(max=len(timed) - 1)]
            before_end_ns = (ends_s[rows] - times_s) * 1e9
            is_inside = (before_end_ns >= 0) & (before_end_ns <= log.timers.lengths_ns[rows])
            found = np.fmax(found, _highest(log, rows[is_inside], values[is_inside]))
    return found


def _limits(log: Log) -> dict[str, float | None]:
    """Returns the limits of memory that an out-of-memory error states, or else the samples."""
    devices = [
        100 * used.values.max() / share.values.max()
        for used in log.samples.columns
        if used.name.endswith(f"/{GPU_MEMORY_BYTES}")
        and (share := log.samples.column(used.name.replace(GPU_MEMORY_BYTES, GPU_MEMORY)))
        and share.values.max() >= 1
    ]
    hosts = [median(values) for _, values in _samples(log, HOST_TOTAL)]
    found = {"host": min(hosts, default=None), "device": max(devices, default=None)}
    if (end := job_ending(log.job)).memory_limit_bytes and end.cause:
        found[end.cause.removesuffix("_oom")] = end.memory_limit_bytes
    return {place: float(limit) if limit and 0 < limit < 2**62 else None for place, limit in found.items()}


@memoize
def memory_series(log: Log) -> list[MemorySeries]:
    limits, found = _limits(log), []
    for key, (name, place) in _KEYS.items():
        if not log.has(key):
            continue
        values, limit = log.logged(key) * GIB, limits[place]
        values = np.where((values >= 0) & (values < 2**62), values, np.nan)
        # A key may be of other hosts than the sampled one, or count memory that an engine has unmapped.
        is_within = limit and not (values > limit).any()
        found.append(MemorySeries(name, place, values, limit if is_within else None))
    found.append(MemorySeries("host memory", "host", log.logged(Key.HOST_MEMORY_PERCENT) / 100, 1, True))
    found.append(MemorySeries("host sampled", "host", _sampled_host(log), limits["host"], is_sampled=True))
    if gpus := run_gpus(log):
        shares = np.fmax.reduce([_highest(log, gpu.rows, gpu.memory) for gpu in gpus])
        scale = limits["device"] or 1
        found.append(MemorySeries("device sampled", "device", shares * scale, scale, scale == 1, True))
    return sorted((each for each in found if (each.values > 0).any()), key=lambda each: each.place != "host")


def _last_launch_rows(log: Log) -> Ints:
    """Returns the rows of the last launch.

    A restart frees all memory, so only the last launch's steps show a trend.
    """
    launches = [each for each in log.job.launches if len(each.steps)]
    rows = ints(log.kept)
    first = launches[-1].steps[0] if launches else log.steps[0]
    return ints(rows[log.steps[rows] >= first])


def growth_of(log: Log, series: MemorySeries) -> Growth | None:
    # An engine fills a device up to a set share, and other jobs may share it, so samples show no leak.
    if series.is_sampled and series.place == "device":
        return None
    every = _last_launch_rows(log)
    every = every[~np.isnan(series.values[every])]
    rows = every[_WARM_UP_STEPS:]
    values, steps = series.values[rows], log.steps[rows]
    if not (found := climb(steps, values, _LEAST_GROWTH_SHARE * median(values))):
        return None
    first, rate = found
    if series.place == "device" and np.mean(np.diff(values[len(values) // 2 :]) > 0) < _RISING_SHARE:
        return None
    # What came at once before the steady rise is no part of it.
    first += int((values[-1] - values <= 2 * rate * (steps[-1] - steps))[first:].argmax())
    if first > len(values) - _LEAST_RISING_STEPS:
        return None
    if not first and values[0] - series.values[every[0]] <= 2 * rate * (steps[0] - log.steps[every[0]]):
        rows = every  # The first step lies on the line too.
    # The highest of the last values, carried forward, is what meets the limit first.
    now = float(np.max(values[-3:] + rate * (steps[-1] - steps[-3:])))
    full = series.limit and int(steps[-1] + max(1, np.ceil((FULL_SHARE * series.limit - now) / rate)))
    left = steps_left(log.job.launches[-1]) if log.job.launches else None
    final = None if left is None else (last_step(log.job.launches[-1]) or 0) + left
    return Growth(series, rows[first:], rate, int(full) if full else None, final)


@memoize
def growths(log: Log) -> list[Growth]:
    return [found for each in memory_series(log) if (found := growth_of(log, each))]
