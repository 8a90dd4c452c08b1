"""The account: each pool's mean step, averaged over its lanes, by phase and cause."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.account.causes import ACCOUNT, CAUSES, LAUNCH, NOT_CAPTURED
from rl_insight_tui.analysis.account.lane_causes import KEPT_INTERVALS, Recorded, recorded
from rl_insight_tui.analysis.collectives.clocks import clock_offset_ns
from rl_insight_tui.analysis.series.account import log_account
from rl_insight_tui.analysis.steps import PoolSteps, all_steps, mean_steps
from rl_insight_tui.base.grouping import counting_from, grouped
from rl_insight_tui.base.intervals import NO_TIME, Ints, concat, distinct_ints, ints, locate
from rl_insight_tui.base.memo import memoize, memoize_by_key
from rl_insight_tui.store.run import NONE, Lane, Run


class Cells(NamedTuple):
    """A lane's part in its pool's steps, cut wherever its phase changes."""

    step: Ints
    phase: Ints
    starts_ns: Ints
    ends_ns: Ints
    times_ns: Ints  # a row for each of CAUSES


@memoize
def _kept_cells(run: Run) -> dict[Lane, Cells]:
    return {}


def cells_of(run: Run, lane: Lane, found: Recorded | None = None) -> Cells:
    """Returns a lane's cells of the account. `found` are the lane's causes, if they are at hand."""
    if lane not in (kept := _kept_cells(run)):
        kept[lane] = _cells(run, lane, found or recorded(run, lane))
    return kept[lane]


def _without_queued(run: Run, lane: Lane) -> Recorded:
    """Returns a lane's causes without the gaps between queued kernels.

    Those are as many as the kernels, and no rule claims them.
    """
    times, own = found = recorded(run, lane)
    cells_of(run, lane, found)  # now, or a large run would work out its causes twice
    return Recorded(
        times | {LAUNCH: times[LAUNCH] - own.queued}, own._replace(launch=NO_TIME, queued=NO_TIME)
    )


without_queued = memoize_by_key(_without_queued, Recorded.size, KEPT_INTERVALS)


def _cells(run: Run, lane: Lane, found: Recorded) -> Cells:
    steps, spans = all_steps(run).get(lane.pool, PoolSteps(*ints([[], [], []]))), lane.spans
    offset_ns = clock_offset_ns(run, lane)
    begins_ns, closes_ns = steps.starts_ns + offset_ns, steps.ends_ns + offset_ns
    unknown = lane.unknown_spans
    cuts_ns = distinct_ints(
        concat([begins_ns, closes_ns, spans.starts, spans.ends, unknown.starts, unknown.ends])
    )
    first = cuts_ns.searchsorted(begins_ns)
    counts = cuts_ns.searchsorted(closes_ns) - first
    piece = counting_from(first, counts)
    starts_ns, ends_ns = cuts_ns[piece], cuts_ns[piece + 1]
    times_ns = np.zeros((len(CAUSES), len(piece)), np.int64)
    for row, time in enumerate(found.times.values()):
        if len(time):
            before_ns = time.time_before(cuts_ns)
            times_ns[row] = before_ns[piece + 1] - before_ns[piece]
    times_ns[CAUSES.index(NOT_CAPTURED)] += ends_ns - starts_ns - times_ns.sum(axis=0)
    phase = np.full_like(piece, NONE)
    for own in filter(len, (unknown, spans)):
        index = locate(own.starts, own.ends, starts_ns)
        phase = np.where(index < 0, phase, own.phase[index])
    return Cells(np.repeat(steps.steps, counts), phase, starts_ns, ends_ns, times_ns)


def account(
    run: Run, steps: Collection[int] | None = None, lanes: Iterable[Lane] | None = None
) -> pl.DataFrame:
    """Returns the ACCOUNT rows. A pool's rows add up to the mean of `steps`, by default its whole steps."""
    if run.log and run.is_log_only:
        return log_account(run, run.log, steps)
    if steps is None and lanes is None:
        return _whole_account(run)
    by_pool = run.pools if lanes is None else grouped(lanes, lambda lane: lane.pool)
    chosen = mean_steps(run) if steps is None else {p: own.where(steps) for p, own in all_steps(run).items()}
    rows = [
        row
        for pool, own in chosen.items()
        if len(own.steps) and pool in by_pool
        for row in _pool_rows(run, by_pool[pool], own)
    ]
    return pl.DataFrame(rows, ACCOUNT, orient="row")


@memoize
def _whole_account(run: Run) -> pl.DataFrame:
    return account(run, lanes=run.drawn_lanes)


def _pool_rows(
    run: Run, lanes: Sequence[Lane], steps: PoolSteps
) -> Iterable[tuple[str, str | None, str, int, float]]:
    cells = [cells_of(run, lane) for lane in lanes]
    kept = np.isin(concat(each.step for each in cells), steps.steps)
    phases = concat(each.phase for each in cells)[kept]
    sums_ns = np.zeros((len(run.phases) + 1, len(CAUSES)), np.int64)  # NONE is the last row
    for cause, times_ns in enumerate(np.concatenate([each.times_ns for each in cells], axis=1)):
        np.add.at(sums_ns[:, cause], phases, times_ns[kept])
    means_ns, rests = np.divmod(sums_ns.ravel(), len(lanes) * len(steps.steps))
    # Each mean was rounded down, so the nearest are rounded up until the step is whole.
    means_ns[np.argsort(-rests, kind="stable")[: steps.mean_ns - int(means_ns.sum())]] += 1
    for index in np.flatnonzero(means_ns).tolist():
        (phase, cause), time_ns = divmod(index, len(CAUSES)), int(means_ns[index])
        name = run.phases[phase] if phase < len(run.phases) else None
        yield lanes[0].pool, name, CAUSES[cause], time_ns, time_ns / steps.mean_ns


def by_cause(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns ACCOUNT rows summed over phases, in the order of CAUSES.

    `phase` is the one with most of the time.
    """
    most = pl.col("time_ns").arg_max()
    return (
        rows.with_row_index("order")
        .with_columns(pl.min("order").over("pool"))
        .group_by("order", "pool", "cause")
        .agg(pl.col("phase").get(most), pl.sum("time_ns", "share"), phase_ns=pl.max("time_ns"))
        .sort("order", pl.col("cause").cast(pl.Enum(CAUSES)))
        .select(*ACCOUNT, "phase_ns")
    )


def evidence_at(
    run: Run,
    pool: str,
    cause: str,
    phases: Collection[str | None] | None = None,
    steps: Collection[int] | None = None,
) -> tuple[Lane, int, int] | None:
    """Returns the lane and the span of a phase that hold most of a row's time."""
    numbers: dict[str | None, int] = {None: NONE} | {name: number for number, name in enumerate(run.phases)}
    if phases is None and run.is_log_only:
        phases = account(run, steps).filter(pool=pool, cause=cause)["phase"].to_list()
    wanted = None if phases is None else [numbers.get(name, NONE) for name in phases]
    if steps is None:
        steps = mean_steps(run)[pool].steps.tolist() if pool in mean_steps(run) else []
    best_ns, best = 0, None
    for lane in run.pools.get(pool, ()):
        cells = cells_of(run, lane)
        # A log's lane has only phases, and its timers say which cause each is.
        times_ns = cells.ends_ns - cells.starts_ns if lane.is_log else cells.times_ns[CAUSES.index(cause)]
        if times_ns.max(initial=0) <= best_ns:
            continue
        times_ns = times_ns * np.isin(cells.step, list(steps))
        times_ns *= True if wanted is None else np.isin(cells.phase, wanted)
        if len(times_ns) and times_ns[index := int(times_ns.argmax())] > best_ns:
            best_ns, best = times_ns[index], (lane, int(cells.starts_ns[index]), int(cells.ends_ns[index]))
    return best
