"""The timestamps at the start of a console's lines."""

from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.formats.logs.console.chunk import Chunk

_HEAD_CHARACTERS = 120  # A date further into a line belongs to its message.
HINT = r"[0-9][ T][0-9]{2}:[0-9]{2}:[0-9]{2}"
# Python's logging and ISO 8601, then vLLM's `01-31 09:00:00`, then glog's and torch's `E0131` or `E131`.
_STAMP = (
    r"(?:[0-9]{4}[-/][0-9]{2}[-/]|[0-9]{2}[-/]|[IWEF][0-9]{1,2})[0-9]{2}[ T]"
    r"[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]{3})?"
)
_MANY_STAMPS = 1000
_NO_YEAR = 1904  # stands in for a missing year. It has a 29 February
_HALF_A_YEAR_S, _DAY_S = 183 * 86_400, 86_400


def stamps_near(lines: Chunk, rows: Ints) -> pl.DataFrame | None:
    """The first and the last timestamp of a chunk, and those on or next to the given rows."""
    if not len(kept := lines.nearest(rows)):
        return None
    found = lines.text(kept).str.slice(0, _HEAD_CHARACTERS).str.extract(_STAMP, 0)
    if len(kept) > _MANY_STAMPS:  # The first and the last line of a second tell the time of those between.
        is_new = found.slice(1).ne_missing(found.slice(0, len(kept) - 1)).to_numpy()
        is_edge = np.append(True, is_new) | np.append(is_new, True)
        kept, found = kept[is_edge], found.filter(is_edge)
    return pl.DataFrame({"offset": lines.offsets[kept], "stamp": found.cast(pl.Categorical)})


def _parsed_ms(stamps: pl.Series) -> pl.Series:
    text = stamps.str.replace_many(["/", "T", ","], ["-", " ", "."])
    text = text.str.replace(r"^[IWEF]([0-9]{1,2})([0-9]{2})", "$1-$2")
    text = text.str.replace(r"^([0-9]{1,2}-[0-9]{2} )", f"{_NO_YEAR}-$1")
    return text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="ms", strict=False).cast(pl.Int64)


class Clock:
    """The time at a place in a console, in seconds as its lines give it.

    They name no time zone, so a time is read as UTC, and only differences are exact. Where they name no
    year, it is that of the other lines, or else the last before `written_s`, when the file was written.
    """

    def __init__(self, stamps: Sequence[pl.DataFrame], written_s: float) -> None:
        self._offsets, self._times_s = ints([]), np.array([np.nan])
        self.has_year = False  # Some line names its year.
        if not stamps or (found := pl.concat(stamps).drop_nulls()).is_empty():
            return
        if not found["offset"].is_sorted():
            found = found.sort("offset")
        spellings = found["stamp"].unique()  # Busy logs repeat each second many times.
        own = spellings.to_physical().to_numpy()
        by_code = np.full(own.max() + 1, np.nan)
        parsed_s = _parsed_ms(spellings.cast(pl.String)).to_numpy() / 1e3
        by_code[own], self.has_year = _with_years(parsed_s, written_s), bool((parsed_s >= 0).any())
        self._offsets, times_s = ints(found["offset"]), by_code[found["stamp"].to_physical().to_numpy()]
        if np.isnan(by_code[own]).any():
            self._offsets, times_s = self._offsets[~np.isnan(times_s)], times_s[~np.isnan(times_s)]
        self._times_s = np.append(times_s, np.nan)

    @property
    def first_s(self) -> float:
        """NaN if no line has a timestamp, as with all that follows."""
        return float(self._times_s[0])

    @property
    def last_s(self) -> float:
        return float(self._times_s[len(self._offsets) - 1])

    @property
    def back_s(self) -> float:
        """The furthest that a timestamp lies behind an earlier line's."""
        times_s = self._times_s[:-1]
        return float((np.maximum.accumulate(times_s) - times_s).max(initial=0))

    def before_s(self, offsets: Ints) -> Floats:
        """The timestamps of these lines, or else of the last lines before them that have one."""
        return self._times_s[self._offsets.searchsorted(offsets, "right") - 1]

    def after_s(self, offsets: Ints) -> Floats:
        return self._times_s[self._offsets.searchsorted(offsets)]


def _with_years(times_s: Floats, written_s: float) -> Floats:
    if not (lacks_year := times_s < 0).any():
        return times_s
    dated_s = times_s[times_s >= 0]
    latest_s = float(np.median(dated_s)) + _HALF_A_YEAR_S if len(dated_s) else written_s + 2 * _DAY_S
    return np.where(lacks_year, _in_last_year(times_s, latest_s), times_s)


def _in_last_year(times_s: Floats, latest_s: float) -> Floats:
    year = datetime.fromtimestamp(min(latest_s, 2.0**37), UTC).year
    is_spring = times_s >= datetime(_NO_YEAR, 3, 1, tzinfo=UTC).timestamp()

    def moved(to: int) -> Floats:
        shifts_s = [
            (datetime(to, month, 1) - datetime(_NO_YEAR, month, 1)).total_seconds() for month in (1, 3)
        ]
        return times_s + np.where(is_spring, shifts_s[1], shifts_s[0])

    return np.where(moved(year) <= latest_s, moved(year), moved(year - 1))
