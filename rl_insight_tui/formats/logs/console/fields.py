"""The numbers in the lines of a program that we do not know, with what the words before them mean."""

import re
from functools import lru_cache

import polars as pl

from rl_insight_tui.formats.logs.console.scan import Wanted
from rl_insight_tui.frameworks import evident
from rl_insight_tui.frameworks.series import MAX_STEP

_WORDS = (
    "step iter episode epoch update frame game round generation time elapsed took duration collection fps sps"
)
_SPELLINGS = "|".join(f"{word}|{word.title()}|{word.upper()}" for word in _WORDS.split())
WANTED = Wanted(
    pattern=rf"""(?:{_SPELLINGS}|Interacts|Ep|ep|Gen)[A-Za-z_]{{0,12}}(?: [A-Za-z()]{{2,7}}){{0,2}}"""
    r"""["']?[ \t:=#\[|│]+[0-9]|(?:时间|耗时|用时|回合|迭代|轮次)(?:[ :=]|：)*[0-9]""",
    timed=True,
)
_HEAD_CHARACTERS, _MAX_KEYS = 400, 2000
DAY_S = 86_400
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
_STARTS = (  # Such a line announces its step, as `Starting iteration 3` or `Step 3: start` does.
    rf"(?i)(?:(?:start|starting|begin|beginning|entering)(?: of)?(?: [a-z]+)?|running) {_A_STEP}[ :#\[]+[0-9]"
    rf"|{_A_STEP}[ :#\[]+[0-9][0-9/]*[ :\]|-]+(?:start(?:s|ed|ing)?|begin(?:s|ning)?)(?:[ a-z]*)[ .!=*-]*$"
)
# A heading has a count and no more.
_HEADING = rf"(?i){_A_STEP}[ :#\[]+[0-9]+(?:(?: ?/ ?| of )[0-9]+)?[ :\].=*#-]*$"
# Many programs print their times in Chinese. Any other word stays unknown, and so times nothing.
_CHINESE = dict.fromkeys(("时间", "耗时", "用时"), "time")
_CHINESE |= {"秒": "s", "毫秒": "ms", "分钟": "min", "小时": "h"}
_CHINESE |= {"回合": "episode", "迭代": "iteration", "轮次": "epoch", "本轮": "this", "训练": "train"}
_CHINESE |= {"生成": "generation", "评估": "eval", "验证": "eval", "总": "total", "累计": "total"}
_CHINESE |= {"平均": "mean", "剩余": "remaining", "预计": "estimated", "：": ":", "，": ","}
CLOCK, _LENGTH, _SPEED = "(time of day)", "length", "fps"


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
        "line", "offset", value=head.str.extract(_TIME_OF_DAY), key=pl.lit(CLOCK), unit=pl.lit("")
    )
    return pl.concat([fields, stamps.drop_nulls()], how="diagonal")


@lru_cache(_MAX_KEYS)
def _meaning(key: str, unit: str) -> tuple[str, float] | None:
    """The name under which a number is kept, and its factor. Only words that we know leave the text."""
    words, lower = key.split(), unit.lower()
    if key == CLOCK:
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


def known_numbers(fields: pl.DataFrame) -> pl.DataFrame:
    """The fields that mean something, with their `name`, `number`, and the `tick` of their last digit."""
    spellings = fields.group_by("key", "unit").len().top_k(_MAX_KEYS, by="len").select("key", "unit").rows()
    known = [(*each, *found) for each in spellings if (found := _meaning(*each))]
    schema = {"key": pl.String, "unit": pl.String, "name": pl.String, "factor": pl.Float64}
    fields = fields.join(pl.DataFrame(known, schema, orient="row"), on=["key", "unit"], maintain_order="left")
    text = pl.col("value")

    def part(pattern: str) -> pl.Expr:
        return text.str.extract(pattern).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)

    spelt_s = (
        part(r"^([0-9]+) day") * DAY_S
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
