"""The lines in which a program that we do not know counts its steps, such as `… iteration 12: loss 0.3`."""

import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.logs.console.clock import Clock
from rl_insight_tui.formats.logs.console.scan import Wanted
from rl_insight_tui.frameworks.evident import evident_timers
from rl_insight_tui.frameworks.series import ELAPSED, Column, Series, SeriesBuilder

WANTED = Wanted(
    pattern=r"""(?:[Ss]tep|STEP|[Ii]ter|[Ee]pisode|[Ee]poch|[Uu]pdate)[a-z]*["']?[ :=#\[]+[0-9]""", timed=True
)
_WORDS = {
    "step": "(?:global|train|training|total|time|env)?_?steps?",
    "iteration": "iter(?:ation)?",
    "update": "update",
    "episode": "episode",
    "epoch": "epoch",
}
_COUNT = r"""["']?[ :=#\[]+([0-9]{1,3}(?:,[0-9]{3})+|[0-9]{1,15})(?:[^.0-9]|\.?$|\. )"""
_HEAD_CHARACTERS, MIN_STEPS = 400, 3
_RISING_SHARE = 0.9  # A count may go back at a restart, but not as often as the steps in a model's answer do.
_RISES_PER_RESTART = 2  # Lines with timestamps are no model's answer, so their count may go back more often.
# Only a time's name leaves the text, as in `rollout_time=1.5` or `step time: 20ms`.
_TIME = (
    r"""(?i-u)((?:[a-z][a-z_/]{0,40}[_/]|(?:step|iter|iteration|rollout|gen|train|update|total"""
    r"""|running|elapsed|remaining) )?"""
    r"""(?:time|duration)(?:[_/][a-z_/]{1,40})?)["']? ?[:=] ?"""
    r"([0-9]+(?:\.[0-9]+)?)( ?m?s\b|[ ,;|})]|$)"
)


def parse(lines: pl.DataFrame) -> pl.DataFrame:
    head = pl.col("text").str.head(_HEAD_CHARACTERS)
    counts = {}
    for word, spelling in _WORDS.items():
        found = head.str.extract_groups(f"(?i)(?:^|[^a-z_/])((?:[a-z]+ )?{spelling}){_COUNT}").struct
        counts[word] = found[1].str.replace_all(",", "").cast(pl.Int64, strict=False)
        counts[f"{word}_form"] = found[0].hash()
    return lines.select("line", "offset", times=head.str.extract_all(_TIME), **counts)


def _rising(rows: pl.DataFrame, word: str) -> pl.DataFrame:
    """The last line of each count, if the counts rise. One that starts again with each epoch goes on."""
    count = pl.col("count")
    own = rows.with_columns(count=pl.col(word), epoch=pl.col("epoch").forward_fill()).drop_nulls("count")
    # A loop prints the same words each time. Other lines that count state a setting, or a save.
    form = pl.col(f"{word}_form")
    own = own.filter(form == form.get(count.n_unique().over(form).arg_max())) if len(own) else own
    own = own.filter((count.diff(-1) != 0).fill_null(True), count < 10**15)
    is_next_epoch = ((count.diff() < 0) & (pl.col("epoch").diff() > 0)).fill_null(False)
    own = own.with_columns(count + (is_next_epoch * (count.shift(fill_value=0) + (count == 0))).cum_sum())
    least = _RISES_PER_RESTART / (_RISES_PER_RESTART + 1) if own["is_stamped"].all() else _RISING_SHARE
    is_rising = len(own) >= MIN_STEPS and (np.diff(ints(own["count"])) > 0).mean() >= least
    return own if is_rising else own.clear()


def counted_rows(rows: pl.DataFrame, clock: Clock, problems: ProblemLog) -> tuple[str, Series, Ints] | None:
    """The word that counts the most steps, their rows, and the line and offset of each."""
    offsets = ints(rows["offset"])
    is_stamped = pl.Series(clock.before_s(offsets) == clock.after_s(offsets))
    rows = rows.with_columns(is_stamped=is_stamped).filter(
        pl.col("is_stamped") | (pl.col("times").list.len() > 0)
    )
    word, own = max(((word, _rising(rows, word)) for word in _WORDS), key=lambda pair: len(pair[1]))
    if not len(own):
        return None
    builder = SeriesBuilder(problems)
    times = own["times"].list.eval(pl.element().str.extract_groups(_TIME))
    for step, found in zip(own["count"], times.to_list(), strict=True):
        values = {
            each["1"].lower().replace(" ", "_"): float(each["2"]) / (1e3 if "m" in each["3"] else 1)
            for each in found
        }
        builder.add(step, np.nan, values)
    series, places = builder.series(), ints([own["line"], own["offset"]]).T
    series = Series.of(series.steps, series.times_s, evident_timers(series).values())
    return word, with_stamps(series, places, clock), places


def with_stamps(series: Series, places: Ints, clock: Clock) -> Series:
    """The rows with their lines' timestamps. They name no zone, so they count from each launch's first."""
    times_s = clock.before_s(places[:, 1])
    rows = np.flatnonzero(times_s == clock.after_s(places[:, 1]))
    if len(rows) < MIN_STEPS or not np.ptp(times_s[rows]):
        return series
    is_launch = np.append(True, np.diff(series.steps[rows]) < 0)
    elapsed = Column.of(ELAPSED, rows, times_s[rows] - times_s[rows[is_launch]][is_launch.cumsum() - 1])
    return Series.of(series.steps, series.times_s, [*series.columns, elapsed])
