"""The statistics of the product. They are robust, since one step of six hours must not move a usual one."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
_SORTED_UP_TO = 2000  # values. numpy's median takes longer to set up than so many take to sort.
SIGMA = 1.4826  # A median absolute deviation of normal noise, times this, is its standard deviation.


def _known(values: ArrayLike) -> Floats:
    floats = np.asarray(values, np.float64)
    return floats[~np.isnan(floats)]


def median(values: ArrayLike) -> float:
    """Returns the median of the known values, or 0 if there is none."""
    if (count := (known := np.array(values, np.float64).ravel()).size) > _SORTED_UP_TO:
        return float(np.median(known)) if len(known := _known(known)) else 0.0
    known.sort()
    if count and math.isnan(known.item(-1)):
        count = int(known.searchsorted(np.nan))
    return (known.item((count - 1) // 2) + known.item(count // 2)) / 2 if count else 0.0


def low_median(values: ArrayLike) -> float:
    """Returns the median that is itself one of the known values, or 0 if there is none."""
    return float(np.quantile(known, 0.5, method="lower")) if len(known := _known(values)) else 0.0


def mean(values: ArrayLike) -> float:
    """Returns the mean of the known values. It is NaN if there is none, which fails every comparison."""
    return float(known.sum()) / len(known) if len(known := _known(values)) else np.nan


def mad(values: ArrayLike) -> float:
    """Returns the median absolute deviation of the known values from their median."""
    return median(np.abs(np.asarray(values, np.float64) - median(values)))


def low_mad(values: ArrayLike) -> float:
    """Returns the MAD by lower medians, so that of four values two far ones do not widen it."""
    return low_median(np.abs(np.asarray(values, np.float64) - low_median(values)))


def column_low_medians(values: Floats) -> Floats:
    return np.asarray(np.sort(values, axis=0)[(len(values) - 1) // 2])


def chance_of_at_least(hits: int, trials: int, expected: float) -> float:
    """Returns Chernoff's upper bound on the chance of so many hits in independent trials."""
    if hits <= expected:
        return 1.0
    misses = trials - hits
    return math.exp(
        -hits * math.log(hits / expected) - misses * math.log(max(misses, 1) / (trials - expected))
    )


def rolling_median(values: Floats, width: int) -> Floats:
    """Returns, for each value, the median of the known ones among the `width` that lie around it."""
    if not len(values):
        return values
    padded = np.full(len(values) + width, np.nan)
    padded[width // 2 : width // 2 + len(values)] = values
    windows = np.ndarray((len(values), width), np.float64, padded, strides=padded.strides * 2).copy()
    windows.sort()  # The unknown ones come last.
    known = np.zeros(len(padded) + 1, np.int64)
    (~np.isnan(padded)).cumsum(out=known[1:])
    counts, firsts = known[width:-1] - known[: len(values)], np.arange(0, windows.size, width)
    low, high = firsts + np.maximum(counts - 1, 0) // 2, firsts + counts // 2
    return np.asarray((windows.take(low) + windows.take(high)) / 2)


def correlation(one: ArrayLike, other: ArrayLike) -> float:
    """Returns Pearson's correlation, which is 0 where either series is constant."""
    both = np.array([one, other], np.float64)
    return float(np.asarray(np.corrcoef(both))[0, 1]) if both.std(axis=1).all() else 0.0


def slope(causes: Floats, effects: Floats) -> tuple[float, float]:
    """Returns the slope by least squares, and its standard error."""
    causes, effects = causes - causes.mean(), effects - effects.mean()
    if not (spread := causes @ causes):
        return 0, np.inf
    found = float(causes @ effects / spread)
    return found, float(np.sqrt(np.var(effects - found * causes, ddof=2) / spread))


def group_contrast(groups: NDArray[np.int64], values: Floats) -> tuple[float, float]:
    """Returns the variance between the groups' means and that within the groups, as an
    F-test compares them.
    """
    counts = np.bincount(groups)
    filled = int(np.count_nonzero(counts))
    if filled < 2 or len(values) <= filled:
        return 0, np.inf
    means = (np.bincount(groups, values) / np.maximum(counts, 1))[groups]
    return float(means.var() / (filled - 1)), float((values - means).var() / (len(values) - filled))
