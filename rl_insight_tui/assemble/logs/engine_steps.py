"""Puts the samples of a run's inference engines under the steps that they belong to."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from rl_insight_tui.assemble.logs.parts import LaunchFiles, Part
from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.frameworks import engines, thresholds
from rl_insight_tui.frameworks.engines import CACHE_USE, PREEMPTIONS, RUNNING, TOKENS_PER_S, WAITING
from rl_insight_tui.frameworks.places import PLACES, StepPlaces
from rl_insight_tui.frameworks.series import Column, Series
from rl_insight_tui.loader.capture import Attachments

_FIELDS = (RUNNING, WAITING, CACHE_USE, TOKENS_PER_S, PREEMPTIONS)
_RUNNING, _WAITING, _SPAN_S = pl.col(RUNNING), pl.col(WAITING), pl.col("span_s")
# Requests also queue behind a cap on the batch, so a queue alone says nothing about the cache.
IS_FULL = (pl.col(CACHE_USE) >= thresholds.FULL_CACHE_SHARE) & (_WAITING > 0)


def samples_of(held: Attachments) -> pl.DataFrame | None:
    """A file's samples, each with its `offset`, its `time_s`, and the `span_s` that it stands for."""
    if not (series := next(iter(held.read(engines.SAMPLES, Series)), None)):
        return None
    values = {name: np.full(len(series.steps), np.nan) for name in _FIELDS}
    for column in series.columns:
        values[column.name][column.rows] = column.values
    frame = pl.DataFrame({"offset": series.steps, "time_s": series.times_s, **values}, nan_to_null=True)
    # An idle engine is silent, so a sample after a pause stands only for the usual interval.
    time_s = pl.when(_RUNNING.is_not_null()).then("time_s")
    gap_s = (time_s - time_s.forward_fill().shift()).clip(0)
    usual_s = gap_s.filter(gap_s > 0).median()
    span_s = pl.when(gap_s <= thresholds.ENGINE_PAUSE_FACTOR * usual_s).then(gap_s).otherwise(usual_s)
    return frame.with_columns(span_s=pl.when(_RUNNING.is_not_null()).then(span_s))


def timed_mean(values: pl.Expr) -> pl.Expr:
    """The mean over time, or over the samples where they have no clock."""
    weights = pl.when(values.is_not_null()).then(_SPAN_S.fill_null(1))
    return ((values * weights).sum() / weights.sum()).fill_nan(None)


def _by_step(samples: pl.DataFrame) -> pl.DataFrame:
    peak = _RUNNING.max()
    is_busy = ((peak * thresholds.TAIL_BATCH_SHARE < _RUNNING) | (_WAITING > 0)).fill_null(False)
    is_tail = (is_busy.cum_sum(reverse=True) == 0) & (_RUNNING > 0) & (peak >= thresholds.LEAST_TAIL_BATCH)

    def seconds(share: pl.Expr) -> pl.Expr:
        return pl.when(_SPAN_S.count() > 0).then((share * _SPAN_S).sum())

    return samples.group_by("step").agg(
        *(timed_mean(pl.col(name)).alias(name) for name in (RUNNING, WAITING, TOKENS_PER_S)),
        peak.alias(engines.PEAK_RUNNING),
        pl.max(CACHE_USE),
        pl.sum(PREEMPTIONS),
        seconds(IS_FULL).alias(engines.FULL_S),
        seconds(IS_FULL * _WAITING / (_WAITING + _RUNNING).clip(1)).alias(engines.QUEUED_S),
        seconds(is_tail).alias(engines.TAIL_S),
    )


def _step_rows(launch: LaunchFiles, part: Part) -> Ints:
    """The rows of a part that end a step, or its generation."""
    columns = [
        each for each in part.rows.series.columns if each.name in launch.timer_keys or not launch.timer_keys
    ]
    return np.unique(concat(ints(column.rows) for column in columns))


def _placed(launch: LaunchFiles) -> Iterator[pl.DataFrame]:
    """A sample belongs to the next step that is printed, by its place in the console or by the clock."""
    apart = [samples for part in launch.leftovers if (samples := samples_of(part.held)) is not None]
    for part in launch.parts:
        if engines.SAMPLES not in part.held.blocks and not apart:
            continue
        places, rows = next(iter(part.held.read(PLACES, StepPlaces)), None), _step_rows(launch, part)
        if not places or not len(rows) or part.rows.is_excerpt:
            continue
        steps, at = part.rows.series.steps[rows], part.first_row + rows
        if (own := samples_of(part.held)) is not None:
            start = places.offsets[part.first_row - 1] if part.first_row else -1
            yield _before(own.filter(pl.col("offset") > start), "offset", steps, np.array(places.offsets)[at])
        ends_s = np.array(places.before_s)[at]
        if apart and (np.diff(ends_s) >= 0).all():
            later = pl.concat(apart).filter(pl.col("time_s") > ends_s[0]).sort("time_s")
            yield _before(later, "time_s", steps, ends_s)


def _before(samples: pl.DataFrame, key: str, steps: Ints, ends: np.ndarray) -> pl.DataFrame:
    row = ends.searchsorted(samples[key].to_numpy())
    return samples.filter(row < len(steps)).with_columns(step=steps[row[row < len(steps)]])


def with_engine_columns(series: Series, launches: Sequence[LaunchFiles]) -> Series:
    """Adds the keys under `engine/` to a run's series, which has one row for each step."""
    found = [_by_step(samples) for launch in launches for samples in _placed(launch)]
    if not found:
        return series
    steps = pl.DataFrame({"step": series.steps}).with_row_index("row")
    rows = pl.concat(found).unique("step", keep="last").join(steps, "step").sort("row")
    # Some releases of vLLM never print their preemptions, so none is not known to be zero.
    names = [name for name in rows.columns if name not in (*steps.columns, *series.names)]
    known = (rows.drop_nulls(name) for name in names)
    columns = [
        Column.of(name, own["row"].to_numpy(), own[name].to_numpy())
        for name, own in zip(names, known, strict=True)
        if name != PREEMPTIONS or own[name].sum()
    ]
    return Series.of(series.steps, series.times_s, [*series.columns, *columns])
