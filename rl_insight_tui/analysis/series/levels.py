"""The levels of a series over steps, and the other series that moved when it changed."""

import heapq
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.metrics import aligned_columns
from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.frameworks.series import MAX_VALUE
from rl_insight_tui.frameworks.timers import Floats, typical
from rl_insight_tui.store.log import Log

# These are times or follow from them, so they move with any change and explain none.
_DERIVED = re.compile(
    r"tim(?:e|ing)|throughput|per_sec|per_s$|tps|flops|mfu|idle_ratio|step$|epoch$|iteration"
)
_STATISTIC = re.compile(r"/\w*(?:min|max|mean|median|avg|std|diff)$")
_SIGMA = 1.4826  # standard deviations in a median absolute one, were the noise normal


class Shift(NamedTuple):
    """Positions in the series."""

    base: slice
    raised: slice


class Move(NamedTuple):
    key: str
    before: float
    after: float


def local_median(values: Floats, steps: int = thresholds.NEIGHBOURS) -> Floats:
    """Among the neighbouring steps, so that a lasting change does not make every later step slow."""
    rolled = pl.Series(values, nan_to_null=True).rolling_median(steps, min_samples=1, center=True)
    return np.array(rolled.to_numpy(), np.float64)


def _spread(values: Floats) -> float:
    return _SIGMA * typical(np.abs(values - typical(values)))


def _levels(values: Floats, noise: float) -> list[slice]:
    """Splits where the two sides differ most, for as long as noise cannot account for it."""
    least, sums = thresholds.MIN_LEVEL_STEPS, np.append(0, values.cumsum())

    def best_split(first: int, stop: int) -> Iterator[tuple[float, int, int, int]]:
        if len(at := np.arange(first + least, stop - least + 1)):
            left, right = at - first, stop - at
            apart = (sums[at] - sums[first]) / left - (sums[stop] - sums[at]) / right
            gain = np.abs(apart) * np.sqrt(left * right / (stop - first))
            # A short rise in a long run hardly moves either side's mean, so its own start is tried too.
            rise = np.abs((sums[at + least] - 2 * sums[at] + sums[at - least]) / np.sqrt(2 * least))
            best = gain if gain.max() >= rise.max() else rise
            if best.max() >= thresholds.SPLIT_DEVIATIONS * noise:
                yield -float(best.max()), first, int(at[best.argmax()]), stop

    cuts, waiting = [0, len(values)], list(best_split(0, len(values)))
    while waiting and len(cuts) <= thresholds.MAX_LEVELS:
        _, first, at, stop = heapq.heappop(waiting)
        cuts.append(at)
        for each in (*best_split(first, at), *best_split(at, stop)):
            heapq.heappush(waiting, each)
    return [slice(*pair) for pair in pairwise(sorted(cuts))]


def growth(loads: list[Floats], base: slice, raised: slice) -> float:
    """The most that any of the loads grew, as a factor. It is 1 where none is known."""
    levels = ((typical(load[base]), typical(load[raised])) for load in loads)
    return max((after / before for before, after in levels if before > 0 and after > 0), default=1)


def shifts(times_ns: Floats, loads: list[Floats]) -> list[Shift]:
    """The stretches in which a time stood well above the level before, for the tokens that they had.

    A run that begins slow and then speeds up has such a stretch too, against the level after it.
    """
    if len(times_ns) < 2 * thresholds.MIN_LEVEL_STEPS or not typical(times_ns):
        return []
    logged = np.log(np.maximum(times_ns, typical(times_ns) / 100))
    noise = max(_spread(np.diff(logged)) / np.sqrt(2), thresholds.LEAST_NOISE)
    levels = _levels(local_median(logged, 5), noise)

    def excess(base: slice, raised: slice) -> float:
        allowed = float(np.log(max(1, growth(loads, base, raised))))
        return typical(logged[raised]) - typical(logged[base]) - allowed

    def scan(order: list[slice]) -> Iterator[Shift]:
        base, raised = order[0], list[slice]()
        for level in (*order[1:], None):
            if level and excess(base, level) >= np.log(thresholds.RAISED_FACTOR):
                raised.append(level)
                continue
            if raised:
                whole = slice(min(each.start for each in raised), max(each.stop for each in raised))
                deviation = max(noise, _spread(logged[base]))
                if excess(base, whole) >= max(
                    np.log(thresholds.SHIFT_FACTOR), thresholds.SHIFT_DEVIATIONS * deviation
                ):
                    yield Shift(base, whole)
            base, raised = level or base, []

    found = list(scan(levels))
    first_rise = found[0].raised.start if found else len(times_ns)
    return [
        each for each in scan(levels[::-1]) if each.raised.start == 0 and each.raised.stop < first_rise
    ] + found


def token_shifts(times_ns: Floats, loads: list[Floats]) -> Iterator[Shift]:
    """The stretches in which every load fell and the time did not. The first load counts the tokens."""
    if not (usual := typical(loads[0])) > 0:
        return
    each_ns = times_ns / np.where(loads[0] > 0, loads[0], usual)
    for base, raised in shifts(each_ns, []):
        factor = typical(times_ns[raised]) / max(typical(times_ns[base]), 1)
        fall = growth(loads, base, raised)
        # Tokens that return to an earlier level, or that grow at no cost, are no slowdown.
        earlier_ns = typical(each_ns[: raised.start]) or np.inf
        if (
            factor >= max(thresholds.KEPT_TIME_SHARE, thresholds.SHIFT_FACTOR * fall)
            and fall < 1
            and typical(each_ns[raised]) >= thresholds.SHIFT_FACTOR * earlier_ns
        ):
            yield Shift(base, raised)


def moved_with(log: Log, usual_rows: Ints, changed_rows: Ints, most: int = 3) -> list[Move]:
    """The series that stood far from their usual in the changed rows, the furthest first."""
    found = []
    for column in aligned_columns(log):
        if _DERIVED.search(column.name) or log.framework.logs.timer_name(column.name):
            continue
        both = log.series.at(column, log.steps[np.append(usual_rows, changed_rows)])
        usual, changed = np.split(np.where(np.abs(both) < MAX_VALUE, both, np.nan), [len(usual_rows)])
        if 2 * np.isnan(usual).sum() > len(usual) or 2 * np.isnan(changed).sum() > len(changed):
            continue
        before, after = typical(usual), typical(changed)
        size, apart = max(abs(before), abs(after)), abs(after - before)
        # What was already on its way, like a count or a learning rate, has a wide spread and drops out.
        spread = max(_spread(usual), float(np.nanstd(usual)), 0.01 * size)
        if size and apart >= max(thresholds.MOVED_DEVIATIONS * spread, thresholds.MOVED_SHARE * size):
            found.append((apart / spread, Move(column.name, before, after)))
    # A mean, a minimum and a maximum move together, and one of them says it.
    by_family: dict[str, Move] = {}
    for _, move in sorted(found, key=lambda pair: (-pair[0], len(pair[1].key))):
        by_family.setdefault(_STATISTIC.sub("", move.key), move)
    return list(by_family.values())[:most]
