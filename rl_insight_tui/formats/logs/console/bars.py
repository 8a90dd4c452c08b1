"""tqdm's progress bars. The one that lasts longest counts the job's steps, and is a clock for them."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.formats.logs.console.clock import Clock
from rl_insight_tui.formats.logs.console.line_kind import LineKind
from rl_insight_tui.formats.model import Attachment
from rl_insight_tui.frameworks.places import PROGRESS, Progress
from rl_insight_tui.frameworks.registry import FRAMEWORKS
from rl_insight_tui.frameworks.series import AFTER_STEPS, ELAPSED, MAX_STEP, Column, Series

_COUNT = (
    r"\| *(?<done>[0-9]{1,15})/(?<total>[0-9]{1,15}) \[(?:(?<h>[0-9]{1,6}):)?(?<m>[0-9]{2}):(?<s>[0-9]{2})<"
)
_TITLE = r"([A-Za-z]*):? *[0-9]{1,3}%\|"  # Its last word is enough to tell bars apart.
# These bars count files, prompts or graphs, and never a job's steps.
_NO_STEPS = (
    r"(?i-u:loading|fetching|writing|saving|shards|captur|compil|process|adding req|render|generat|eval"
    r"|valid|predict|tokeniz|dataset|extract|resolving|warm[ -]?up|map|filter|\.safetensors|\.bin|\.json"
    r"|\btest(?:ing)?\b|log probs|compute values|update (?:policy|critic)|mini-batches|make_experience"
    r"|preparing|encoding|building|converting|chat template|\breading|parsing|formatting|\bpacking|indexing)"
    r"[ -'*-Z_-{]{0,80}(?:[(\[][ -'*-~]{0,60}[)\]])?[: 0-9]{0,7}%(?: Completed )?\|"
    r"|[0-9?](?: examples|ba|files?|shards?)/s[,\]]|[0-9]s/(?: examples|ba|files?|shards?)[,\]]"
)
_EPOCH = regex(r"Ep(?:och|isode) \[?([0-9]{1,6})/([0-9]{1,6})\]?: *[0-9]+%")
_KNOWN_TITLE = f"(?:{'|'.join(each.job.bar for each in FRAMEWORKS if each.job.bar)})[ 0-9]*: *[0-9]+%"
_FEW_ROWS = 5
# A full bar only prepared the job if it was this short, and the next one will last so many times as long.
_PREPARATION_S, _PREPARATION_FACTOR = 300, 10
_CLOSING_S, _CLOSING_SHARE = 5, 0.02  # A trainer's own clock starts a little before its bar.
_FULL_SHARE = 0.9  # A bar that is wiped, or that overshoots and loses its total, never shows its last count.


def _parse(lines: pl.DataFrame) -> pl.DataFrame:
    text = pl.col("text")
    return (
        lines.filter(~text.str.contains(_NO_STEPS) | text.str.contains(_KNOWN_TITLE))
        .select(
            *("offset", "line"),
            title=text.str.extract(_TITLE).hash(),
            is_known=text.str.contains(_KNOWN_TITLE),
            count=text.str.extract_groups(_COUNT),
            epoch=text.str.extract(_EPOCH.pattern, 0),
        )
        .unnest("count")
        .cast(dict.fromkeys(("done", "total", "h", "m", "s"), pl.Int64))
        .drop_nulls("done")
        .select(
            *("offset", "line", "title", "is_known", "epoch", "done", "total"),
            elapsed_s=pl.col("h").fill_null(0) * 3600 + pl.col("m") * 60 + pl.col("s"),
        )
    )


def _after_preparation(rows: pl.DataFrame) -> pl.DataFrame:
    """A job that has only begun its steps may have spent longer on a bar that prepared them."""
    longest, last = (rows.row(at, named=True) for at in (rows["elapsed_s"].arg_max() or 0, -1))
    if longest["done"] < longest["total"] or not 0 < last["done"] < last["total"] != longest["total"]:
        return rows
    own = rows.filter(pl.col("title") == last["title"], pl.col("total") == last["total"])
    forecast_s = last["elapsed_s"] * last["total"] / last["done"]
    is_short = longest["elapsed_s"] < min(_PREPARATION_S, forecast_s / _PREPARATION_FACTOR)
    return own if is_short and own["offset"][0] > longest["offset"] else rows


def _main_bar(rows: pl.DataFrame) -> Progress:
    # Until a framework's own bar has moved, those inside its first step last longer.
    rows = rows.filter("is_known") if rows["is_known"].any() else _after_preparation(rows)
    longest = rows.row(rows["elapsed_s"].arg_max() or 0, named=True)
    own = rows.filter(pl.col("title") == longest["title"], pl.col("total") == longest["total"])
    # A bar is drawn again with the same count, and the first time is when the step ended.
    is_new = (pl.col("done").diff() != 0).fill_null(True) | (pl.col("elapsed_s").diff() < 0)
    last_s = own["elapsed_s"][-1]
    own = own.with_columns(is_redrawn=~is_new.shift(-1).fill_null(True)).filter(is_new)
    offsets, lines, done, elapsed_s = (
        own[name].to_list() for name in ("offset", "line", "done", "elapsed_s")
    )
    bar = Progress(longest["total"], offsets, lines, done, elapsed_s, own["is_redrawn"].to_list(), last_s)
    if epoch := _EPOCH.search(own["epoch"][-1] or ""):
        bar.epochs_done, bar.epochs = int(epoch[1]) - (" 0/" not in (own["epoch"][0] or "")), int(epoch[2])
    return bar


def _finish(rows: pl.DataFrame, clock: Clock, problems: ProblemLog) -> Iterator[Attachment]:
    yield Attachment(PROGRESS, _main_bar(rows))


def _spans(rows: pl.DataFrame) -> pl.DataFrame:
    """Has a row for each bar, with the offsets between which it is drawn, and how far it came."""
    own = {"first": pl.min("offset"), "last": pl.max("offset")}
    return rows.group_by("title", "total", maintain_order=True).agg(pl.max("done", "elapsed_s"), **own)


def _among(rows: pl.DataFrame, spans: pl.DataFrame) -> Progress | None:
    return (
        _main_bar(rows.join(spans, on=["title", "total"], how="semi", maintain_order="left"))
        if len(spans)
        else None
    )


def bar_of_lines(lines: list[str], steps: Ints) -> Progress | None:
    """The main bar among some lines that no console holds. It ends near the last of the logged `steps`."""
    rows = _parse(pl.DataFrame({"text": lines}).with_columns(offset=0, line=0))
    if not len(steps) or not len(rows):
        return _main_bar(rows) if len(rows) else None
    most = 3 * steps[-1] - 2 * (steps[-2] if len(steps) > 1 else 0) + 2
    return _among(rows, _spans(rows).filter(pl.col("total") >= steps[-1], pl.col("done") <= most))


def trainers_bar(rows: pl.DataFrame, first_offset: int, runtime_s: float | None) -> Progress | None:
    """The bar of a training whose first row has this offset. A script's own evaluation may last longer.

    A training that has closed has the bar of its own length. One that has not is the last thing to have run.
    """
    spans, took_s = _spans(rows), pl.col("elapsed_s")
    if runtime_s is not None:
        slack_s = _CLOSING_S + _CLOSING_SHARE * runtime_s
        return _among(
            rows, rows.filter((took_s - runtime_s).abs() <= slack_s, pl.col("done") == pl.col("total"))
        ) or _among(rows, spans.filter(took_s <= runtime_s + slack_s))
    # Buffered rows come after all bars, and the last bar may be that of an evaluation inside the training.
    since = min(first_offset, spans.sort("last")["first"][-1])
    return _among(rows, spans.filter(pl.col("last") >= since))


def with_bar_rows(series: Series, paced: Ints, offsets: Ints, bar: Progress) -> tuple[Series, Ints]:
    """Gives the `paced` rows the bar's time, and appends the bar's counts of steps that they leave untimed.

    Those are the steps after the last row, which was logged some steps before the end or is still in a
    buffer, or all steps if the rows are too few to judge. It also returns the places of the new rows.
    """
    steps, done, all_s = series.steps[paced], ints(bar.done), np.array(bar.elapsed_s, np.float64)
    own_s = elapsed_at(steps, offsets, bar)
    is_new = np.arange(len(done)) >= np.flatnonzero(np.diff(done, prepend=MAX_STEP) < 0).max(initial=0)
    is_new &= (
        (done > 0)
        & (done <= MAX_STEP)
        & ~np.isin(done, steps)
        & (done[is_new][0] <= steps[-1] or not is_new.sum() > 1)
    )
    if len(steps) >= _FEW_ROWS:
        stride = max(int(np.median(np.diff(steps[-_FEW_ROWS:]))), 1)
        is_new &= (done > steps[-1]) & ((done % stride == 0) | (done == done[-1]))
    # A full bar that was drawn only once is the closed one, and so holds the last checkpoint too.
    is_new[-1] &= done[-1] < bar.total or bar.is_redrawn[-1] or np.isnan(own_s).all()
    rows = np.append(paced, len(series.steps) + np.arange(is_new.sum()))
    times_s = np.append(own_s, all_s[is_new])
    column = Column.of(ELAPSED, rows[~np.isnan(times_s)], times_s[~np.isnan(times_s)])
    found = Series.of(
        np.append(series.steps, done[is_new]),
        np.append(series.times_s, np.full(is_new.sum(), np.nan)),
        [*series.columns, column],
    )
    if done[-1] == bar.total in found.steps and bar.last_s > all_s[-1]:  # It is drawn once more as it closes.
        last = np.flatnonzero(found.steps == bar.total)[-1:]
        found.columns.append(Column.of(AFTER_STEPS, last, bar.last_s - all_s[-1:]))
    return found, ints([bar.lines, bar.offsets]).T[is_new]


def elapsed_at(steps: Ints, offsets: Ints, bar: Progress) -> Floats:
    """Two launches may count the same step, so each row takes the bar that is nearest in the text."""
    rows = pl.DataFrame({"done": steps, "offset": offsets})
    bars = pl.DataFrame({"done": bar.done, "offset": bar.offsets, "elapsed_s": bar.elapsed_s})
    found = rows.join_asof(bars, on="offset", by="done", strategy="nearest", check_sortedness=False)
    return found["elapsed_s"].cast(pl.Float64).to_numpy()


def _epochs(bar: Progress) -> tuple[np.ndarray, np.ndarray]:
    """The counts at which a bar that was full starts again, and those of them at which its clock does too."""
    done = ints(bar.done)
    is_next_epoch = np.append(False, (done[:-1] >= _FULL_SHARE * bar.total) & (np.diff(done) < 0))
    return is_next_epoch, is_next_epoch & (np.diff(bar.elapsed_s, prepend=0) < 0)


def separate_bars(bar: Progress) -> int:
    """How many bars, each with a clock of its own, `bar_rows` lays end to end."""
    return int(_epochs(bar)[1].sum()) + 1


def bar_rows(bar: Progress) -> tuple[Series, Ints]:
    """The counts of a bar as the rows of a log that has no others, with the line and offset of each."""
    done, elapsed_s = ints(bar.done), np.array(bar.elapsed_s, np.float64)
    is_next_epoch, is_reset = _epochs(bar)
    done = done + bar.total * is_next_epoch.cumsum()
    elapsed_s = elapsed_s + np.where(is_reset, np.roll(elapsed_s, 1), 0).cumsum()
    # A bar shows its first count before any step has ended.
    is_step = (ints(bar.done) > 0) & (done <= MAX_STEP) & elapsed_s.any()
    rows = np.arange(is_step.sum())
    series = Series.of(
        done[is_step], np.full(len(rows), np.nan), [Column.of(ELAPSED, rows, elapsed_s[is_step])]
    )
    return series, ints([bar.lines, bar.offsets]).T[is_step]


def over_all_epochs(bar: Progress) -> Progress:
    """A bar that starts again with each epoch, as one that counts on."""
    series, places = bar_rows(bar)
    if bar.epochs == 1 or not series.columns:
        return bar
    lines, offsets = places.T.tolist()
    elapsed_s = ints(series.columns[0].values).tolist()
    return Progress(bar.total * bar.epochs, offsets, lines, series.steps.tolist(), elapsed_s)


BARS = LineKind(pattern=r"\| *[0-9]+/[0-9]+ \[[0-9:]+<", parse=_parse, finish=_finish)
