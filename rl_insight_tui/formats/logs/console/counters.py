"""The lines in which a program that we do not know counts its steps, such as `… iteration 12: loss 0.3`.

A step's other counts and its times may stand on the same line, or on lines of their own around it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.stats import Floats, median
from rl_insight_tui.formats.logs.console.clock import Clock
from rl_insight_tui.formats.logs.console.fields import CLOCK, DAY_S, WANTED, known_numbers, parse
from rl_insight_tui.frameworks import evident
from rl_insight_tui.frameworks.counting import OUTER_UNITS, Counted, counted, unrolled
from rl_insight_tui.frameworks.series import ELAPSED, Column, Series
from rl_insight_tui.frameworks.signs import Milestone, Passed

MIN_STEPS = 3
_RISING_SHARE = 0.9  # A count may go back at a restart, but not as often as the steps in a model's answer do.
_RISES_PER_RESTART = 2  # Lines with timestamps are no model's answer, so their count may go back more often.
_UNTIMED_STEPS = 10  # With no time beside them, fewer counts may be the steps in one answer of a model.
_LEAST_RESTART_S = 2  # Python needs longer to start and to import a trainer.
_AT_ONCE_SHARE = 0.05  # Lines that lie within this share of a step were printed together.


class CountedLines(NamedTuple):
    rows: Counted
    places: Ints  # It has the line and the offset of each row.
    milestones: list[Passed]


def _rising(fields: pl.DataFrame, name: str) -> pl.DataFrame:
    """The last line of each count, if the counts rise. One that starts again with each epoch goes on."""
    count, form = pl.col("number"), pl.col("key")
    own = fields.filter(pl.col("name") == name, count % 1 == 0)
    if own["is_timed"].sum() >= MIN_STEPS:  # The other lines may be a model's answer.
        own = own.filter("is_timed")
    starts = own.filter("is_start")
    if starts["number"].n_unique() >= max(_RISING_SHARE * own["number"].n_unique(), MIN_STEPS):
        own = starts  # They also show a launch that ended no step.
    # A loop prints the same words each time. Other lines that count state a setting, or a save.
    forms = own.group_by(form).agg(count.n_unique(), pl.max("offset")).sort(count, "offset", descending=True)
    for key in forms["key"].head(MIN_STEPS):
        lines = own.filter(form == key).unique("offset", keep="first", maintain_order=True)
        lines = lines.filter((count.diff(-1) != 0).fill_null(True))
        outer = (ints(lines[each].fill_null(0)) for each in OUTER_UNITS if each != name and each in lines)
        lines = lines.with_columns(number=unrolled(ints(lines["number"]), outer))
        least = _RISES_PER_RESTART / (_RISES_PER_RESTART + 1) if lines["is_dated"].all() else _RISING_SHARE
        if len(lines) >= MIN_STEPS and (np.diff(lines["number"].to_numpy()) > 0).mean() >= least:
            # A launch that printed one count has timed nothing.
            return lines.filter((count.diff() > 0).fill_null(False) | (count.diff(-1) < 0).fill_null(False))
    return own.clear()


def _column(name: str, own: pl.DataFrame, offsets: Ints, steps: Ints) -> Column | None:
    """A key's numbers by row. Those on lines of their own come before or after the count, as at first."""
    is_beside = np.isin(ints(own["offset"]), offsets)
    if 2 * is_beside.sum() >= len(offsets):
        own = own.filter(is_beside).unique("offset", keep="first", maintain_order=True)
    else:  # A loop prints the same words each time.
        own = own.filter(pl.col("key") == pl.col("key").mode().min())
    at = ints(own["offset"])
    # The lines of one step lie nearer to each other than to the next step's, or else came in that order.
    is_rare = 2 * len(at) < len(offsets)
    comes_first = not is_rare and np.count_nonzero(at < offsets[0]) > np.count_nonzero(at > offsets[-1])
    rows = offsets.searchsorted(at) if comes_first else offsets.searchsorted(at, "right") - 1
    is_kept = (rows >= 0) & (rows < len(offsets)) & (np.diff(rows, append=-1) != 0)
    column = Column.of(name, rows[is_kept], own["number"].to_numpy()[is_kept])
    # A time that is printed several times in a step is that of something smaller.
    if not is_kept.any() or (len(rows) > 1.5 * len(offsets) and not evident.unit_counted(name)):
        return None
    if name == "total_time" and len(at) == 1 and at[0] > offsets[-1]:
        return Column.of("elapsed", column.rows, column.values)
    if is_rare and not (evident.is_evaluation(name) or evident.is_speed(name) or evident.is_clock(column)):
        return None
    tick_s = own["tick"].to_numpy()[is_kept]
    if name != CLOCK and tick_s.max() > 1 and evident.is_clock(column):
        return Column.of(name, column.rows, evident.evened(steps[column.rows], column.values, tick_s))
    return column


def _is_inner(steps: Ints, times_s: Floats) -> bool:
    """Whether a count starts again sooner than a program does, as the turns of an agent's episodes do."""
    apart_s = np.diff(times_s)[2 * steps[1:] <= steps[:-1]]  # A late line of another rank goes back by less.
    return len(apart_s) >= MIN_STEPS and bool(
        np.ptp(times_s) > 0 and np.mean(apart_s < _LEAST_RESTART_S) > 1 / 2
    )


def counted_rows(fields: pl.DataFrame, clock: Clock) -> CountedLines | None:
    """The rows of the count that is printed most often."""
    fields = known_numbers(fields).sort("offset", maintain_order=True)
    offsets = ints(fields["offset"])
    is_stamped = pl.Series(clock.before_s(offsets) == clock.after_s(offsets))
    fields = fields.with_columns(is_stamped=is_stamped | (pl.col("name") == CLOCK).any().over("offset"))
    is_time = pl.col("name").is_in([name for name in fields["name"].unique() if evident.may_be_time(name)])
    fields = fields.with_columns(is_timed=pl.col("is_stamped") | is_time.any().over("offset"))
    present = set(fields["name"].unique())
    names = [name for unit in evident.UNITS if (name := unit.replace(" ", "_")) in present]
    number = pl.col("number")
    latest = {
        n: pl.when(pl.col("name") == n, number % 1 == 0).then(number).max().over("offset").forward_fill()
        for n in OUTER_UNITS
        if n in names
    }
    rising = [(name, _rising(fields.with_columns(**latest), name)) for name in names]
    first = None
    for name, own in sorted((each for each in rising if len(each[1])), key=lambda each: -len(each[1])):
        places, steps = ints([own["line"], own["offset"]]).T, ints(own["number"])
        if _is_inner(steps, clock.before_s(places[:, 1])):
            continue
        others = fields.filter(pl.col("name") != name).partition_by("name", as_dict=True)
        columns = [_column(str(key), each, places[:, 1], steps) for (key,), each in others.items()]
        columns.append(Column.of(name, np.arange(len(steps)), steps.astype(np.float64)))
        series = Series.of(steps, np.full(len(steps), np.nan), filter(None, columns))
        series, again = with_stamps(series, places, clock), list(_counted_again(fields, own))
        if own["is_start"].all() or own["is_heading"].all():
            series, has_ended = _when_ended(series, own, fields, clock)
            series, places, own = series.where(has_ended), places[has_ended], own.filter(has_ended)
        found = counted(series, name.replace("_", " "))
        lines = CountedLines(found, places, [*_plans(own, found.series.steps), *again])
        if found.series.column(ELAPSED) or evident.has_step_timer(found.series):
            return lines
        first = first or (lines if len(steps) >= _UNTIMED_STEPS else None)
    return first


def printed_rows(lines: list[str], times_s: Floats) -> CountedLines | None:
    """The rows among some lines that no console holds, with the epoch time at which each was printed."""
    stamp = pl.Series(ints(times_s * 1e3)).cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%d %H:%M:%S%.3f")
    every = pl.DataFrame({"text": lines, "stamp": stamp.cast(pl.Categorical)}).with_columns(
        offset=pl.int_range(pl.len()), line=0
    )
    if (own := every.filter(pl.col("text").str.contains(WANTED.pattern))).is_empty():
        return None
    found = counted_rows(parse(own), Clock([every.select("offset", "stamp")], times_s[-1]))
    if not found or not (clock := (series := found.rows.series).column(ELAPSED)):
        return None
    ends_s = np.full(len(series.steps), np.nan)
    ends_s[clock.rows] = times_s[found.places[0, 1]] + clock.values
    series = Series.of(series.steps, ends_s, (each for each in series.columns if each is not clock))
    return found._replace(rows=found.rows._replace(series=series))


def _comes_before_its_work(own: pl.DataFrame, clock: Clock) -> bool:
    """Whether a line announces its step. A heading does if it comes at once, and a wait follows it."""
    if own["is_start"].all():
        return True
    offsets = ints(own["offset"])
    at_s = clock.before_s(offsets)
    least_s = _AT_ONCE_SHARE * median(np.diff(at_s))
    return median(at_s - clock.before_s(offsets - 1)) < least_s < median(clock.after_s(offsets + 1) - at_s)


def _when_ended(
    series: Series, own: pl.DataFrame, fields: pl.DataFrame, clock: Clock
) -> tuple[Series, np.ndarray]:
    """Takes rows whose lines may come before their steps. Returns them as at their ends, and which did end.

    What a line shows as a step begins is how the step before ended.
    """
    offsets, is_last = ints(own["offset"]), np.diff(series.steps, append=-1) < 0
    is_beside = np.isin(ints(fields["offset"]), offsets)
    beside = set(fields.filter(is_beside)["name"])
    # A launch's last step has ended if as many numbers follow it as follow the others.
    later = fields.filter(~pl.Series(is_beside), pl.col("name") != CLOCK)
    numbers = np.bincount(offsets.searchsorted(ints(later["offset"])), minlength=len(own) + 1)[1:]
    usual = median(numbers[~is_last].astype(np.float64))
    has_ended = ~is_last | (numbers >= usual)
    shows_restart = np.append(np.diff(series.steps) == -1, False)  # Without this row, no count goes back.
    if not _comes_before_its_work(own, clock):
        return series, has_ended | (numbers > 0) | shows_restart
    has_ended = (has_ended & (~is_last | (numbers > 0))) | shows_restart
    at_s = clock.before_s(offsets)
    is_planned_last = own["number"][-1] - own["number"][0] + 1 == own["total"][-1]
    has_ended[-1] |= is_planned_last and clock.last_s - at_s[-1] >= median(np.diff(at_s)) / 2

    def moved(column: Column) -> Column:
        if column.name not in {*beside, ELAPSED} - {own["name"][0], *OUTER_UNITS}:
            return column
        is_kept = ~np.roll(is_last, 1)[column.rows]
        return Column.of(column.name, column.rows[is_kept] - 1, column.values[is_kept])

    return Series.of(series.steps, series.times_s, map(moved, series.columns)), has_ended


def _counted_again(fields: pl.DataFrame, own: pl.DataFrame) -> Iterator[Passed]:
    """A later launch that printed only its first count."""
    last = own.row(-1, named=True)
    alike = (pl.col(each) == last[each] for each in ("key", "is_timed"))
    later = fields.filter(*alike, pl.col("offset") > last["offset"], pl.col("number") <= own["number"].min())
    for line, offset in later.select("line", "offset").head(1).rows():
        yield Passed(Milestone.AGAIN, line, offset, np.nan, np.nan)


def _plans(own: pl.DataFrame, steps: Ints) -> Iterator[Passed]:
    """The last step that each launch planned, from lines such as `episode 7/500`."""
    counts = ints(own["number"])
    for rows in np.split(np.arange(len(own)), np.flatnonzero(np.diff(counts) < 0) + 1):
        last, total = int(rows[-1]), own["total"][int(rows[-1])]
        if not total or total < counts[last] or own["total"].gather(rows).n_unique() > 1:
            continue
        stride = counts[last] - counts[rows[-2:][0]]
        is_done = counts[last] == total or (counts[rows[0]] == 0 and counts[last] + stride == total)
        if is_done or counts[last] == steps[last]:
            planned = float(steps[last] if is_done else total)
            yield Passed(Milestone.PLANNED, own["line"][last], own["offset"][last], np.nan, np.nan, planned)


def _unwrapped(times_s: Floats) -> Floats:
    return np.asarray(times_s + DAY_S * np.append(0, np.diff(times_s) < -DAY_S / 2).cumsum())


def with_stamps(series: Series, places: Ints, clock: Clock) -> Series:
    """The rows with their lines' timestamps. They name no zone, so they count from each launch's first."""
    times_s = clock.before_s(places[:, 1])
    rows = np.flatnonzero(times_s == clock.after_s(places[:, 1]))
    times_s, columns = times_s[rows], [each for each in series.columns if each.name != CLOCK]
    if (of_day := series.column(CLOCK)) and len(of_day.rows) > len(rows):
        rows, times_s = ints(of_day.rows), _unwrapped(of_day.values)
    if len(rows) >= MIN_STEPS and np.ptp(times_s):
        is_launch = np.append(True, np.diff(series.steps[rows]) < 0)
        columns.append(Column.of(ELAPSED, rows, times_s - times_s[is_launch][is_launch.cumsum() - 1]))
    return Series.of(series.steps, series.times_s, columns)
