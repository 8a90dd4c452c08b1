"""The lines in which a program that we do not know counts its steps, such as `… iteration 12: loss 0.3`.

A step's other counts and its times may stand on the same line, or on lines of their own around it.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.stats import Floats, median
from rl_insight_tui.formats.logs.console.clock import Clock
from rl_insight_tui.formats.logs.console.scan import Wanted
from rl_insight_tui.frameworks import evident
from rl_insight_tui.frameworks.counting import OUTER_UNITS, Counted, counted, unrolled
from rl_insight_tui.frameworks.series import ELAPSED, MAX_STEP, Column, Series
from rl_insight_tui.frameworks.signs import Milestone, Passed

_WORDS = (
    "step iter episode epoch update frame game round generation time elapsed took duration collection fps sps"
)
_SPELLINGS = "|".join(f"{word}|{word.title()}|{word.upper()}" for word in _WORDS.split())
WANTED = Wanted(
    pattern=rf"""(?:{_SPELLINGS}|Interacts|Ep|ep|Gen)[A-Za-z_]{{0,12}}(?: [A-Za-z()]{{2,7}}){{0,2}}"""
    r"""["']?[ \t:=#\[|│]+[0-9]|(?:时间|耗时|用时|回合|迭代|轮次)(?:[ :=]|：)*[0-9]""",
    timed=True,
)
MIN_STEPS = 3
_HEAD_CHARACTERS, _MAX_KEYS = 400, 2000
_RISING_SHARE = 0.9  # A count may go back at a restart, but not as often as the steps in a model's answer do.
_RISES_PER_RESTART = 2  # Lines with timestamps are no model's answer, so their count may go back more often.
_UNTIMED_STEPS = 10  # With no time beside them, fewer counts may be the steps in one answer of a model.
_LEAST_RESTART_S = 2  # Python needs longer to start and to import a trainer.
_DAY_S = 86_400
_KEY = r"(?:[a-z][a-z_/-]{0,40} ){0,2}[a-z][a-z_/-]{0,40}(?: ?\([a-z]{1,7}\))?"
_NUMBER = r"[0-9]{1,3}(?:,[0-9]{3})+(?:\.[0-9]+)?|[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?"
_SPELT_OUT = (
    r"(?:[0-9]+ days?, )?[0-9]+:[0-9]{2}(?::[0-9]{2})?(?:\.[0-9]+)?"
    r"|[0-9]+h ?[0-9]+m(?: ?[0-9.]+s)?|[0-9]+m ?[0-9.]+s"
)
_UNIT = (
    r"(?:(?:steps|frames)/s(?:ec)?|ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|k)(?-u:\b)"
    r"|[fs]ps(?: ?[,)|]|$)"  # Elsewhere this word names the next number.
)
_FIELD = (
    rf"""(?i)(?:(?<key>{_KEY})["']?[ \t:=#\[|│]+|[(\[|,] *)(?<value>{_SPELT_OUT}|{_NUMBER})"""
    rf"(?: ?(?<unit>{_UNIT}))?(?<rest>[-%]|/[a-z]|(?: ?/ ?| of )[0-9][0-9,]{{0,18}})?"
)
_TIME_OF_DAY = (  # Whatever date stands before it is passed over.
    r"^\W{0,2}(?:[A-Z]{4,8}\W{1,4})?(?:[0-9./-]{6,10}[ _T]|(?:[A-Z][a-z]{2} +){1,2}[0-9]{1,2} )?"
    r"([0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]{3})?)"
)
_SECONDS = {"ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
# A number after one of these words is a setting, a statistic or a forecast.
_NOT_NOW = r"(?:^|[_/])(?:eta|est\w*|remain\w*|left|max|min|best|every|per|target|limit|start|end)(?:[_/]|$)"
_IN_ALL = r"total_train(?:ing)?_time$|train(?:ing)?_(?:completed?|finished|done)_(?:in|after)$"
_VERBS = {"generat": "generation", "sampl": "sampling", "collect": "collection", "scor": "scoring"}
_VERBS |= {"evaluat": "evaluation", "validat": "validation", "sav": "saving", "load": "loading"}
_A_STEP = "(?:step|iter|iteration|episode|epoch|update|game|round|generation)"
_STARTS = (  # A line that announces its step, as `Starting iteration 3` or `Step 3: start` does.
    rf"(?i)(?:(?:start|starting|begin|beginning|entering)(?: of)?(?: [a-z]+)?|running) {_A_STEP}[ :#\[]+[0-9]"
    rf"|{_A_STEP}[ :#\[]+[0-9][0-9/]*[ :\]|-]+(?:start(?:s|ed|ing)?|begin(?:s|ning)?)(?:[ a-z]*)[ .!=*-]*$"
)
_HEADING = (
    rf"(?i){_A_STEP}[ :#\[]+[0-9]+(?:(?: ?/ ?| of )[0-9]+)?[ :\].=*#-]*$"  # It has a count and no more.
)
_AT_ONCE_SHARE = 0.05  # Lines that lie within this share of a step were printed together.
# Many programs print their times in Chinese. Any other word stays unknown, and so times nothing.
_CHINESE = {
    "时间": "time",
    "耗时": "time",
    "用时": "time",
    "秒": "s",
    "毫秒": "ms",
    "分钟": "min",
    "小时": "h",
}
_CHINESE |= {"回合": "episode", "迭代": "iteration", "轮次": "epoch", "本轮": "this", "训练": "train"}
_CHINESE |= {"生成": "generation", "评估": "eval", "验证": "eval", "总": "total", "累计": "total"}
_CHINESE |= {"平均": "mean", "剩余": "remaining", "预计": "estimated", "：": ":", "，": ","}
_CLOCK, _LENGTH, _SPEED = "(time of day)", "length", "fps"


class CountedLines(NamedTuple):
    rows: Counted
    places: Ints  # It has the line and the offset of each row.
    milestones: list[Passed]


def parse(lines: pl.DataFrame) -> pl.DataFrame:
    """A row for each number that may be a count or a time, with the words before it."""
    head = pl.col("text").str.head(_HEAD_CHARACTERS)
    if (is_chinese := lines["text"].str.contains("[一-鿿：，]")).any():
        words = [f" {word} " for word in _CHINESE.values()]
        known = head.str.replace_many(list(_CHINESE), words).str.replace_all("[一-鿿]+", " other ")
        head = pl.when(is_chinese).then(known.str.replace_all("  +", " ")).otherwise(head)
    is_dated = head.str.contains("[0-9]{2}:[0-9]{2}:[0-9]{2}").alias("is_dated")
    fields = lines.select(
        "line",
        "offset",
        is_dated,
        is_start=head.str.contains(_STARTS),
        is_heading=head.str.contains(_HEADING),
        is_bar=head.str.contains(r"%\|"),
        head=head,
        field=head.str.extract_all(_FIELD),
    ).explode("field", empty_as_null=False)
    is_wanted = pl.col("field").str.contains(
        rf"(?i){_WORDS.replace(' ', '|')}|interacts|ep|gen|len|ps|[shmcn]$|^\[ *[0-9]+/"
    )
    fields = fields.filter(is_wanted).with_columns(pl.col("field").str.extract_groups(_FIELD)).unnest("field")
    total = pl.col("rest").str.replace_all("[^0-9]", "").cast(pl.Int64, strict=False)
    # In `generated 8 answers in 30s`, the verb says what was timed.
    is_bare = pl.col("key").str.contains(r"(?i)(?:^| )(?:in|took)$")
    verb = pl.when(is_bare).then("head").str.extract(f"(?i)({'|'.join(_VERBS)})(?:ed|ing)").str.to_lowercase()
    named = verb.replace_strict(_VERBS, default=None, return_dtype=pl.String) + " time"
    # Elsewhere, a count after `start` is a setting.
    begun = pl.when("is_start").then(pl.col("key").str.replace("(?i)start ", "starting "))
    fields = fields.with_columns(key=pl.coalesce(named, begun, "key"))
    fields = fields.filter(pl.col("rest").is_null() | (total >= 0) | (pl.col("unit") == "s")).select(
        "line",
        "offset",
        "value",
        *("is_dated", "is_start", "is_heading"),
        total.alias("total"),
        # A count with no word before it, as in `[7/100]`, is of steps.
        key=pl.coalesce("key", pl.when(total > 0, ~pl.col("is_bar")).then(pl.lit("Step")), pl.lit("")),
        unit=pl.col("unit").fill_null(""),
    )
    stamps = lines.select(
        "line", "offset", value=head.str.extract(_TIME_OF_DAY), key=pl.lit(_CLOCK), unit=pl.lit("")
    )
    return pl.concat([fields, stamps.drop_nulls()], how="diagonal")


@lru_cache(_MAX_KEYS)
def _meaning(key: str, unit: str) -> tuple[str, float] | None:
    """The name under which a number is kept, and its factor. Only words that we know leave the text."""
    words, lower = key.split(), unit.lower()
    if key == _CLOCK:
        return key, 1
    if "/" in unit or lower.startswith(("fps", "sps")):
        return _SPEED, 1
    endings = [evident.plain(" ".join(words[at:])) for at in range(len(words))]
    if endings and re.search(_NOT_NOW, re.sub(r"_per_(?=s|ep|it)|_min$", "_", endings[0])):
        return None
    seconds = _SECONDS.get("ms" if lower == "ms" else lower[:1])
    is_of_all = not endings or not (
        evident.is_evaluation(endings[0]) or re.search("avg|aver|mean", endings[0])
    )
    for name in endings:
        if evident.is_speed(name):
            return (_SPEED, 1) if is_of_all else None
        if (counts := evident.unit_counted(name)) and not (seconds and lower[0] == "s"):
            return (counts.replace(" ", "_"), {"k": 1e3, "M": 1e6}.get(unit, 1)) if is_of_all else None
        if evident.is_length(name) and not unit:
            return (_LENGTH, 1) if is_of_all else None
    last = endings[-1] if endings else ""
    if endings and re.search(_IN_ALL, endings[0]) and (seconds or "time" in last):
        return "total_time", seconds or 1
    if seconds and last in ("", "in", "t") and unit != "M":
        return ("time", seconds) if is_of_all else None
    # Only the two words next to the number count, since the one before them is seldom of the same phrase.
    for name in endings[-2:][:1] if last in ("time", "duration") else endings:
        if evident.may_be_time(name) and all(map(_is_known, words[endings.index(name) : -1])):
            return re.sub(r"_(?:ms|mins?|minutes|h|hours)$", "", name) if seconds else name, seconds or 1
    if seconds and re.fullmatch(f"{evident.WORK}|step|iter|iteration|epoch|episode", last):
        return f"{last}_time", seconds
    is_bare = last in ("time", "duration") and words[-2].isupper() if len(words) > 1 else False
    return (last, seconds or 1) if is_bare else None  # It follows a logger's level, or the like.


def _is_known(word: str) -> bool:
    return evident.may_be_time(f"{evident.plain(word)}_time") and "/" not in word and "_" not in word


def _numbers(fields: pl.DataFrame) -> pl.DataFrame:
    """The fields that mean something, with their `name`, `number`, and the `tick` of their last digit."""
    spellings = fields.group_by("key", "unit").len().top_k(_MAX_KEYS, by="len").select("key", "unit").rows()
    known = [(*each, *found) for each in spellings if (found := _meaning(*each))]
    schema = {"key": pl.String, "unit": pl.String, "name": pl.String, "factor": pl.Float64}
    fields = fields.join(pl.DataFrame(known, schema, orient="row"), on=["key", "unit"], maintain_order="left")
    text = pl.col("value")

    def part(pattern: str) -> pl.Expr:
        return text.str.extract(pattern).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)

    spelt_s = (
        part(r"^([0-9]+) day") * _DAY_S
        + part(r"([0-9]+)(?:h|:[0-9]+:)") * 3600
        + part(r"([0-9]+)(?:m|:[0-9.,]+$)") * 60
        + part(r"[:m] ?([0-9.,]+)s?$")
    )
    digits = text.str.extract(r"\.([0-9]+)").str.len_bytes().fill_null(0).cast(pl.Float64)
    is_spelt = text.str.contains("[:hm]")
    return fields.with_columns(
        number=pl.when(is_spelt)
        .then(spelt_s)
        .otherwise(text.str.replace_all(",", "").cast(pl.Float64, strict=False) * pl.col("factor")),
        tick=pl.when(is_spelt)
        .then(pl.when(text.str.ends_with("m")).then(60).otherwise(1))
        .otherwise(10 ** (part(r"e\+?([0-9]{1,2})$") - digits) * pl.col("factor")),
    ).filter(pl.col("number") <= MAX_STEP)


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
    if name != _CLOCK and tick_s.max() > 1 and evident.is_clock(column):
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
    fields = _numbers(fields).sort("offset", maintain_order=True)
    offsets = ints(fields["offset"])
    is_stamped = pl.Series(clock.before_s(offsets) == clock.after_s(offsets))
    fields = fields.with_columns(is_stamped=is_stamped | (pl.col("name") == _CLOCK).any().over("offset"))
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
    later = fields.filter(~pl.Series(is_beside), pl.col("name") != _CLOCK)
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
    return np.asarray(times_s + _DAY_S * np.append(0, np.diff(times_s) < -_DAY_S / 2).cumsum())


def with_stamps(series: Series, places: Ints, clock: Clock) -> Series:
    """The rows with their lines' timestamps. They name no zone, so they count from each launch's first."""
    times_s = clock.before_s(places[:, 1])
    rows = np.flatnonzero(times_s == clock.after_s(places[:, 1]))
    times_s, columns = times_s[rows], [each for each in series.columns if each.name != _CLOCK]
    if (of_day := series.column(_CLOCK)) and len(of_day.rows) > len(rows):
        rows, times_s = ints(of_day.rows), _unwrapped(of_day.values)
    if len(rows) >= MIN_STEPS and np.ptp(times_s):
        is_launch = np.append(True, np.diff(series.steps[rows]) < 0)
        columns.append(Column.of(ELAPSED, rows, times_s - times_s[is_launch][is_launch.cumsum() - 1]))
    return Series.of(series.steps, series.times_s, columns)
