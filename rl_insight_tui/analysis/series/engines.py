"""What the status lines of vLLM and SGLang say: by step, or over time where a run has no steps."""

from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.assemble.logs.engine_steps import IS_FULL, samples_of, timed_mean
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.frameworks.engines import CACHE_USE, PREEMPTIONS, RUNNING, TOKENS_PER_S, WAITING
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run


class FullCache(NamedTuple):
    """The time in which requests waited for room in the KV cache. The figures are means over that time."""

    first_s: float  # on the clock of the lines
    full_s: float
    busy_s: float  # all the time in which the engine reported
    use: float
    running: float
    waiting: float
    tokens_per_s: float
    other_tokens_per_s: float | None  # while it generated and the cache had room
    preemptions: int
    lasts: bool  # whether it was full in nearly all the time from `first_s` on


def by_row(log: Log, key: str) -> Floats:
    """One of the keys under `engine/`, for each row of a log. It is NaN where no engine spoke."""
    column = log.series.column(key)
    return log.series.at(column, log.steps) if column else np.full(len(log.steps), np.nan)


@memoize
def unplaced_samples(run: Run) -> pl.DataFrame | None:
    """The samples of a run's last launch in order of time, unless they lie under its steps."""
    if not run.job.launches or (run.log and run.log.series.column(RUNNING)):
        return None
    found = [samples for held in run.job.launches[-1].files if (samples := samples_of(held)) is not None]
    return pl.concat(found).sort("time_s", maintain_order=True) if found else None


def over_time(samples: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """By key, each value with its `step`, which here counts the seconds from the first line."""
    seconds = (pl.col("time_s") - pl.min("time_s")).cast(pl.Int64)
    rows = samples.with_columns(
        step=pl.when(seconds.count() > 0).then(seconds).otherwise(pl.int_range(pl.len()))
    )
    names = (CACHE_USE, PREEMPTIONS, RUNNING, TOKENS_PER_S, WAITING)
    return {name: own for name in names if len(own := rows.select("step", value=name).drop_nulls())}


def full_cache(samples: pl.DataFrame) -> FullCache | None:
    timed = samples.drop_nulls(["span_s", "time_s"])
    full, other = timed.filter(IS_FULL), timed.filter(~IS_FULL, pl.col(TOKENS_PER_S) > 0)
    full_s, busy_s = float(full["span_s"].sum()), float(timed["span_s"].sum())
    if len(full) < thresholds.FULL_CACHE_SAMPLES or full_s < thresholds.FULL_CACHE_TIME_SHARE * busy_s:
        return None
    use, running, waiting, speed = full.select(
        timed_mean(pl.col(name)) for name in (CACHE_USE, RUNNING, WAITING, TOKENS_PER_S)
    ).row(0)
    since_s = float(timed.filter(pl.col("time_s") >= full["time_s"][0])["span_s"].sum())
    return FullCache(
        *(full["time_s"][0], full_s, busy_s, use, running, waiting, speed or 0),
        other.select(timed_mean(pl.col(TOKENS_PER_S))).item(),
        round(samples[PREEMPTIONS].sum()),
        full_s >= thresholds.LASTING_FULL_SHARE * since_s,
    )
