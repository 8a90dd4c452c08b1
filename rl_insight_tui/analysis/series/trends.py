"""The detectors of outliers, shifts and drifts in the times of steps, whether logs or traces gave them."""

import heapq
from collections.abc import Iterator
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.stats import SIGMA, Floats, correlation, mad, median, rolling_median, slope


class Outliers(NamedTuple):
    """For each step, the time that its neighbours took, and its excess over that if it is an outlier."""

    usual_ns: Floats
    extra_ns: Floats


class Shift(NamedTuple):
    """Two stretches of a series, as positions in it."""

    base: slice
    raised: slice


class Drift(NamedTuple):
    """The first steps of a series and its last, where the rise began, and what it added to each step."""

    early: slice
    late: slice
    first: int
    extra_ns: Floats


def local_median(values: Floats) -> Floats:
    """The median of the neighbouring steps. A lasting change then does not make every later step slow."""
    return rolling_median(values, thresholds.NEIGHBOURS)


def outliers(times_ns: Floats, noise_ns: float, factor: float = thresholds.SLOW_FACTOR) -> Outliers:
    """The steps that took far longer than their neighbours, and by more than `noise_ns`."""
    usual_ns = local_median(times_ns)
    extra_ns = times_ns - usual_ns
    least_ns = max(noise_ns, thresholds.SLOW_DEVIATIONS * median(np.abs(extra_ns)))
    is_slow = (extra_ns >= np.maximum((factor - 1) * usual_ns, least_ns)) & (
        len(times_ns) >= thresholds.MIN_STEPS
    )
    return Outliers(usual_ns, np.where(is_slow, extra_ns, 0))


def drift(times_ns: Floats, noise_ns: float) -> Drift | None:
    """A rise from the first steps to the last, if there is one."""
    if (
        size := len(times_ns)
    ) < thresholds.STEPS_OF_MEDIANS:  # So few steps have no medians, and must lie on a line.
        is_rising = len(times_ns) >= thresholds.MIN_STEPS_OF_DRIFT and (
            times_ns[-1] >= max(thresholds.SLOW_FACTOR * times_ns[0], times_ns[0] + noise_ns)
            and correlation(np.arange(len(times_ns)), times_ns) >= thresholds.DRIFT_CORRELATION
        )
        return (
            Drift(slice(0, 1), slice(size - 1, size), 1, (times_ns - times_ns[0]).clip(0))
            if is_rising
            else None
        )
    count, usual_ns = max(3, len(times_ns) // 5), local_median(times_ns)
    early, late = slice(0, count), slice(size - count, size)
    before_ns, after_ns = median(times_ns[early]), median(times_ns[late])
    noise_ns = max(noise_ns, thresholds.DRIFT_DEVIATIONS * median(np.abs(times_ns - usual_ns)))
    if not before_ns or after_ns - before_ns < max((thresholds.DRIFT_FACTOR - 1) * before_ns, noise_ns):
        return None
    # Only the last stretch above the early level counts: what went back to it was no drift.
    level = np.flatnonzero(usual_ns[:-count] <= thresholds.SAME_LEVEL_FACTOR * before_ns)
    first = int(level[-1]) + 1 if len(level) else 0
    extra_ns = (np.minimum(times_ns, usual_ns) - before_ns).clip(0)
    extra_ns[:first] = 0
    return Drift(early, late, first, extra_ns)


def climb(steps: Ints, values: Floats, noise: float) -> tuple[int, float] | None:
    """Where a steady rise began that goes on to the end, and what a step now adds. A jump is no climb."""
    if len(values) < thresholds.STEPS_OF_MEDIANS:
        return None
    # A leak matters however much was in use before it, so the rise is measured from the lowest value.
    if not (found := drift(values - values.min() + noise, noise)):
        return None
    # The smoothed values leave their early level later than the single ones, so the start is traced back.
    first = min(found.first, len(values) - thresholds.STEPS_OF_MEDIANS)
    while first and values[first - 1] < values[first]:
        first -= 1
    quarters = np.array_split(np.arange(first, len(values)), 4)
    rates = np.diff([median(values[each]) for each in quarters]) / np.diff(
        [median(steps[e]) for e in quarters]
    )
    end = quarters[-1][-max(thresholds.STEPS_OF_MEDIANS, len(quarters[-1]) // 2) :]
    end_rate, error = slope(steps[end].astype(np.float64), values[end]) if len(end) > 2 else (rates[-1], 0)
    least = thresholds.CLIMB_SHARE * rates.mean()
    if rates.min() < least or least <= 0 or end_rate + thresholds.DRIFT_DEVIATIONS * error < least:
        return None
    return first, float(rates[1:].mean())


def is_gradual(times_ns: Floats, shift: Shift) -> bool:
    """Whether a raised stretch is a steady climb: it has no jump where it begins, and no plateau."""
    base, raised = shift
    if raised.start < base.start or raised.stop - raised.start < thresholds.MIN_LEVEL_STEPS:
        return False
    half, reach = (raised.stop - raised.start) // 2, thresholds.MIN_LEVEL_STEPS // 2
    own_ns = times_ns[raised]
    climb_ns = max(0, median(own_ns[-half:] - own_ns[:half]) / (len(own_ns) - half))  # It is of one step.
    jump_ns = max(
        median(times_ns[at : at + reach]) - median(times_ns[at - reach : at]) - reach * climb_ns
        for at in range(max(reach, raised.start - reach), raised.start + reach)
    )
    rise_ns, (_, middle_ns, last_ns) = median(own_ns) - median(times_ns[base]), np.array_split(own_ns, 3)
    goes_on = median(last_ns) - median(middle_ns) >= thresholds.CLIMB_SHARE * rise_ns
    return goes_on and jump_ns < thresholds.JUMP_SHARE * rise_ns


def _levels(values: Floats, noise: float) -> list[slice]:
    """Splits where the two sides differ most, for as long as noise cannot account for it."""
    least, sums = thresholds.MIN_LEVEL_STEPS, np.append(0, values.cumsum())
    rises = np.abs((sums[2 * least :] - 2 * sums[least:-least] + sums[: -2 * least]) / np.sqrt(2 * least))

    def best_split(first: int, stop: int) -> Iterator[tuple[float, int, int, int]]:
        if (size := stop - first) < 2 * least:
            return
        left, here = np.arange(least, size - least + 1), sums[first + least : stop - least + 1]
        apart = (here - sums[first]) / left - (sums[stop] - here) / (right := left[::-1])
        gain = np.abs(apart) * np.sqrt(left * right / size)
        # A short rise in a long run hardly moves either side's mean, so its own start is tried too.
        rise = rises[first : stop - 2 * least + 1]
        best, at = max(((each.item(at := each.argmax()), at) for each in (gain, rise)), key=itemgetter(0))
        if best >= thresholds.SPLIT_DEVIATIONS * noise:
            yield -best, first, first + least + int(at), stop

    cuts, waiting = [0, len(values)], list(best_split(0, len(values)))
    while waiting and len(cuts) <= thresholds.MAX_LEVELS:
        _, first, at, stop = heapq.heappop(waiting)
        cuts.append(at)
        for each in (*best_split(first, at), *best_split(at, stop)):
            heapq.heappush(waiting, each)
    return [slice(*pair) for pair in pairwise(sorted(cuts))]


def _logarithms(times_ns: Floats) -> tuple[Floats, float]:
    """The times as logarithms, in which a change is a difference, and the noise of a single one."""
    logged = np.log(np.maximum(times_ns, median(times_ns) / 100))
    return logged, max(SIGMA * mad(np.diff(logged)) / np.sqrt(2), thresholds.LEAST_NOISE)


def _may_differ(times_ns: Floats, factor: float) -> bool:
    """Whether any two levels could lie this far apart. Most series are spared the search for them."""
    if len(times_ns) < 2 * thresholds.MIN_LEVEL_STEPS:
        return False
    # A level's median lies no further out than the middle of the shortest level could.
    ordered_ns, beyond = np.sort(times_ns), (thresholds.MIN_LEVEL_STEPS - 1) // 2
    return not ordered_ns[-1 - beyond] < factor * ordered_ns[beyond] and bool(median(times_ns))


def steady_stretch(times_ns: Floats) -> slice:
    """The latest steps that stand at one level."""
    if not _may_differ(times_ns, thresholds.RAISED_FACTOR):
        return slice(0, len(times_ns))
    logged, noise = _logarithms(times_ns)
    *earlier, last = _levels(rolling_median(logged, 5), noise)
    first, level = last.start, median(logged[last])
    for stretch in reversed(earlier):
        if abs(median(logged[stretch]) - level) >= np.log(thresholds.RAISED_FACTOR):
            break
        first = stretch.start
    return slice(first, last.stop)


def growth(loads: list[Floats], base: slice, raised: slice) -> float:
    """The most that any of the loads grew, as a factor. It is 1 where none is known."""
    levels = ((median(load[base]), median(load[raised])) for load in loads)
    return max((after / before for before, after in levels if before > 0 and after > 0), default=1)


def shifts(times_ns: Floats, loads: list[Floats]) -> list[Shift]:
    """The stretches in which a time stood well above the level before, for the tokens that they had.

    A run that begins slow and then speeds up has such a stretch too, against the level after it.
    """
    if not _may_differ(times_ns, thresholds.SHIFT_FACTOR):
        return []
    logged, noise = _logarithms(times_ns)
    levels = _levels(rolling_median(logged, 5), noise)

    def excess(base: slice, raised: slice) -> float:
        allowed = float(np.log(max(1, growth(loads, base, raised))))
        return median(logged[raised]) - median(logged[base]) - allowed

    def scan(order: list[slice]) -> Iterator[Shift]:
        base, raised = order[0], list[slice]()
        for level in (*order[1:], None):
            if level and excess(base, level) >= np.log(thresholds.RAISED_FACTOR):
                raised.append(level)
                continue
            if raised:
                whole = slice(min(each.start for each in raised), max(each.stop for each in raised))
                deviation = max(noise, SIGMA * mad(logged[base]))
                if excess(base, whole) >= max(
                    np.log(thresholds.SHIFT_FACTOR), thresholds.SHIFT_DEVIATIONS * deviation
                ):
                    # A smoothed edge may take in a step that was as quick as the base.
                    is_up = logged[whole] > median(logged[base]) + np.log(thresholds.RAISED_FACTOR)
                    first, last = np.flatnonzero(is_up)[[0, -1]].tolist()
                    yield Shift(base, slice(whole.start + first, whole.start + last + 1))
            base, raised = level or base, []

    def stands_out(shift: Shift) -> bool:
        """A short stretch that happened to be quick does not make the run's usual level a raised one."""
        base, raised = shift
        side = slice(0, raised.start) if base.start < raised.start else slice(raised.stop, len(times_ns))
        is_short = thresholds.SHORT_BASE_PARTS * (base.stop - base.start) < side.stop - side.start
        return not is_short or excess(side, raised) >= np.log(thresholds.RAISED_FACTOR)

    found = list(filter(stands_out, scan(levels)))
    first_rise = found[0].raised.start if found else len(times_ns)
    at_first = (
        each for each in scan(levels[::-1]) if each.raised.start == 0 and each.raised.stop < first_rise
    )
    return [*filter(stands_out, at_first), *found]


def token_shifts(times_ns: Floats, loads: list[Floats]) -> Iterator[Shift]:
    """The stretches in which every load fell and the time did not. The first load counts the tokens."""
    if not (usual := median(loads[0])) > 0:
        return
    each_ns = times_ns / np.where(loads[0] > 0, loads[0], usual)
    for base, raised in shifts(each_ns, []):
        factor = median(times_ns[raised]) / max(median(times_ns[base]), 1)
        fall = growth(loads, base, raised)
        # Tokens that return to an earlier level, or that grow at no cost, are no slowdown.
        earlier_ns = median(each_ns[: raised.start]) or np.inf
        if (
            factor >= max(thresholds.KEPT_TIME_SHARE, thresholds.SHIFT_FACTOR * fall)
            and fall < 1
            and median(each_ns[raised]) >= thresholds.SHIFT_FACTOR * earlier_ns
        ):
            yield Shift(base, raised)
