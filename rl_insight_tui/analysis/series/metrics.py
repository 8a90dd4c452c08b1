"""The logged series of a run: as rows for `metrics`, by step for the charts, and as leads to a change."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.engines import by_row, over_time, unplaced_samples
from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.stats import SIGMA, Floats, mad, median
from rl_insight_tui.frameworks import engines
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.series import MAX_VALUE, Column
from rl_insight_tui.frameworks.timers import THROUGHPUT
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run

METRICS = pl.Schema({"step": pl.Int64(), "name": pl.String(), "value": pl.Float64(), "log": pl.String()})
_FILLED_UP_TO = 6  # charts, where the framework's keys give fewer
# These are times or follow from them, so they move with any change and explain none.
_COUNTER = regex(r"(?:^|[/_])(?:global_)?(?:steps?|epochs?|iterations?)$")  # It only repeats the axis.
_DERIVED = regex(
    r"tim(?:e|ing)|throughput|per_sec|per_s$|tps|flops|mfu|idle_ratio|step$|epoch$|iteration|elapsed|num_tokens$"
)
_STATISTIC = regex(r"/\w*(?:min|max|mean|median|avg|std|diff)$")


class Move(NamedTuple):
    key: str
    before: float
    after: float


class Plot(msgspec.Struct, frozen=True, eq=False):
    title: str
    values: Floats  # by row of the log; NaN where there is none
    unit: str = ""


def amount(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def _is_by_update(log: Log, column: Column) -> bool:
    prefix = log.framework.logs.update_prefix
    return bool(prefix and column.name.startswith(prefix))


def aligned_columns(log: Log) -> Iterator[Column]:
    """Those whose numbers are the log's steps."""
    return (column for column in log.series.columns if not _is_by_update(log, column))


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def metric_frames(run: Run, patterns: Sequence[str] = ()) -> Iterator[pl.DataFrame]:
    """METRICS rows, a key at a time. NaN and infinity become null."""
    if log := run.log:
        steps, is_kept = log.series.steps, np.ones(len(log.series.steps), bool)
        if wanted := run.options.steps:
            is_kept = np.any([(steps >= each.start) & (steps < each.stop) for each in wanted.ranges], axis=0)
        for column in sorted(log.series.columns, key=lambda column: column.name):
            if _matches(column.name, patterns) and (keep := is_kept[column.rows]).any():
                frame = pl.DataFrame({"step": steps[column.rows[keep]], "value": column.values[keep]})
                value = pl.when(pl.col("value").is_finite()).then("value")
                yield frame.select(
                    "step", pl.lit(column.name).alias("name"), value, pl.lit(log.name).alias("log")
                )
    yield from engine_frames(run, patterns)


def engine_frames(run: Run, patterns: Sequence[str] = ()) -> Iterator[pl.DataFrame]:
    """METRICS rows of an engine whose lines lie under no step. `step` counts seconds from its first line."""
    if (samples := unplaced_samples(run)) is not None and not run.log:
        for name, rows in over_time(samples).items():
            if _matches(name, patterns):
                yield rows.select("step", pl.lit(name).alias("name"), "value", pl.lit(run.name).alias("log"))


def metric_rows(run: Run, patterns: Sequence[str] = ()) -> pl.DataFrame:
    return pl.concat([METRICS.to_frame(), *metric_frames(run, patterns)])


def plot_of(log: Log, key: str) -> Plot | None:
    if not (column := log.series.column(key)):
        return None
    values = log.values(column)
    if _is_by_update(log, column):  # a step has several updates, and gets their mean
        updates = log.series.steps[column.rows]
        steps = updates // max(1, round((updates[-1] + 1) / (log.steps[-1] + 1)))
        rows = log.steps.searchsorted(steps).clip(max=len(log.steps) - 1)
        known = log.steps[rows] == steps
        sums, counts = (
            np.bincount(rows[known], each, len(log.steps)) for each in (column.values[known], None)
        )
        values = sums / np.where(counts > 0, counts, np.nan)
    return Plot(key, np.where(np.abs(values) < MAX_VALUE, values, np.nan))


def _time_a_token(log: Log) -> Plot:
    tokens = log.logged(Key.TOKENS)
    own_ns = log.timers.whole.values - sum(t.spent for t in log.timers.timers if t.occasional and t.stacked)
    if (tokens > 0).any():
        return Plot("time a token", own_ns / np.where(tokens > 0, tokens, np.nan), "ns")
    lengths = log.logged(Key.LENGTH_MEAN)
    rollout = next((t for t in log.timers.timers if t.phase == ROLLOUT and not t.waits), None)
    title, times_ns = ("gen time a token", rollout.values) if rollout else ("step time a token", own_ns)
    return Plot(title, times_ns / np.where(lengths > 0, lengths, np.nan), "ns")


def usual_plots(log: Log) -> list[Plot]:
    """What is shown before the user has searched for any key."""
    mfu, throughput = log.framework.logs.column(log.series, Key.MFU), log.timers.measure(THROUGHPUT)
    is_share = mfu is not None and "flops" not in mfu.name
    plots = [
        *([Plot(THROUGHPUT, np.array(throughput.values), throughput.unit)] if throughput else []),
        Plot("MFU" if is_share else "TFLOPS", log.logged(Key.MFU), "%" if is_share else ""),
        Plot("response mean", log.logged(Key.LENGTH_MEAN), "tokens"),
        Plot("response max", log.logged(Key.LENGTH_MAX), "tokens"),
        _time_a_token(log),
        Plot("reward", log.logged(Key.REWARD)),
        Plot("KV cache peak", by_row(log, engines.CACHE_USE), "%"),
        Plot("waiting", by_row(log, engines.WAITING), "requests"),
    ]
    plots = [plot for plot in plots if np.nan_to_num(plot.values).any()]
    if len(plots) < 2:
        timed = {timer.key for timer in (log.timers.whole, *log.timers.timers)}
        varied = (c for c in log.series.columns if c.name not in timed and (c.values != c.values[0]).any())
        varied = (c for c in varied if not _COUNTER.search(c.name))
        fullest = sorted(varied, key=lambda c: (-min(len(c.rows), len(log.steps)), "reward" not in c.name))
        plots += filter(None, (plot_of(log, c.name) for c in fullest[: _FILLED_UP_TO - len(plots)]))
    return plots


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
        before, after = median(usual), median(changed)
        size, apart = max(abs(before), abs(after)), abs(after - before)
        # What was already on its way, like a count or a learning rate, has a wide spread and drops out.
        spread = max(SIGMA * mad(usual), float(np.nanstd(usual)), 0.01 * size)
        if size and apart >= max(thresholds.MOVED_DEVIATIONS * spread, thresholds.MOVED_SHARE * size):
            found.append((apart / spread, Move(column.name, before, after)))
    # A mean, a minimum and a maximum move together, and one of them says it.
    by_family: dict[str, Move] = {}
    for _, move in sorted(found, key=lambda pair: (-pair[0], len(pair[1].key))):
        by_family.setdefault(_STATISTIC.sub("", move.key), move)
    return list(by_family.values())[:most]
