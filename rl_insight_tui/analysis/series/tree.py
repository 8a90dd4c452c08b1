"""A log's timers as a tree whose rows add up, beside what the traces saw of them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from rl_insight_tui.analysis.account.breakdown import UNACCOUNTED
from rl_insight_tui.analysis.series.gpus import gpu_use
from rl_insight_tui.analysis.series.usual import counted_rows
from rl_insight_tui.analysis.summary import phase_times
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.frameworks.timers import COVERS, Timer, TimerLog
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run

_SUREST_FIRST = ("exact", "recovered", "smoothed", "estimated")
TREE = pl.Schema(
    {
        "timer": pl.String(),  # the log's key; null for an unaccounted row
        "name": pl.String(),
        "parent": pl.String(),
        "depth": pl.Int64(),
        "phase": pl.String(),
        "basis": pl.String(),
        "stacked": pl.Boolean(),
        "count": pl.Int64(),  # the steps in which it ran
        "mean_ns": pl.Int64(),  # over all steps if stacked, so that children add up to their parent
        "share": pl.Float64(),
        "median_ns": pl.Int64(),
        "max_ns": pl.Int64(),
        "max_step": pl.Int64(),
        "call_ns": pl.Int64(),
        "traced_ns": pl.Int64(),  # the phase's mean in the traces, on the lane where it took longest
        "times_ns": pl.List(pl.Int64),  # in each step that passes the filters
    }
)


def unaccounted_ns(log: TimerLog, parent: Timer) -> Floats:
    children = log.children(None if parent is log.whole else parent.key)
    return (parent.values - sum(child.spent for child in children if child.stacked)).clip(0)


def _walk(
    log: TimerLog, timer: Timer, parent: str | None, depth: int
) -> Iterator[tuple[Timer, str | None, int]]:
    yield timer, parent, depth
    children = log.children(None if timer is log.whole else timer.key)
    stacked = [child for child in children if child.stacked]
    for child in stacked:
        yield from _walk(log, child, timer.key, depth + 1)
    if stacked or timer is log.whole:
        basis = max((each.basis for each in (timer, *stacked)), key=_SUREST_FIRST.index)
        rest = Timer("", UNACCOUNTED, unaccounted_ns(log, timer).tolist(), basis=basis, stacked=timer.stacked)
        yield rest, timer.key, depth + 1
    for child in children:
        if not child.stacked:
            yield from _walk(log, child, timer.key, depth + 1)


def _traced_ns(run: Run, log: Log, rows: Sequence[int]) -> dict[str, int]:
    if not log.is_joined or not (steps := [log.run_steps[row] for row in rows if row in log.run_steps]):
        return {}
    covered = [step for row in rows for step in log.covered_steps.get(row, ())]
    longest = (
        phase_times(run.spans.filter(pl.col("step").is_in([*steps, *covered])).drop_nulls("phase"))
        .group_by("phase", "step")
        .agg(pl.max("duration_ns"))
    )
    return dict(longest.group_by("phase").agg(pl.sum("duration_ns") // len(steps)).rows())


def timer_tree(run: Run, log: Log, rows: Sequence[int] | None = None) -> pl.DataFrame:
    """TREE rows for some rows of the log: by default, those that describe the run."""
    counted = counted_rows(log) if rows is None else ints(rows)  # in the means
    rows = log.shown_rows if rows is None else rows
    timers, traced_ns, at, kept = log.timers, _traced_ns(run, log, rows), ints(rows), ints(log.kept)
    covers = timers.covers[counted]
    whole_ns = max(float(timers.whole.spent[counted] @ covers), 1)
    found: list[dict[str, Any]] = []
    adds_up: dict[str | None, bool] = {None: True}
    for timer, parent, depth in _walk(timers, timers.whole, None, 0):
        adds_up[timer.key] = stacked = timer.stacked and adds_up[parent]
        times_ns = timer.values[at]
        ran_ns = times_ns[~np.isnan(times_ns)]
        if not len(ran_ns):
            continue
        found.append(
            {
                "timer": timer.key or None,
                "name": timer.name,
                "parent": parent,
                "depth": depth,
                "phase": timer.phase,
                "basis": timer.basis,
                "stacked": stacked,
                "count": len(ran_ns),
                "mean_ns": round(
                    float(timer.spent[counted] @ covers) / covers.sum() if stacked else ran_ns.mean()
                ),
                "share": float(timer.spent[counted] @ covers) / whole_ns if stacked else None,
                "median_ns": round(np.median(ran_ns)),
                "max_ns": round(ran_ns.max()),
                "max_step": timers.steps[at[np.nanargmax(times_ns)]],
                "call_ns": timer.call_ns and round(timer.call_ns),
                "traced_ns": traced_ns.get(timer.phase or ""),
                "times_ns": pl.Series(timer.values[kept].round(), nan_to_null=True).cast(pl.Int64),
            }
        )
    return pl.DataFrame({name: [row[name] for row in found] for name in TREE}, TREE)


def untraced(log: Log, tree: pl.DataFrame) -> pl.DataFrame:
    """The phases that the log timed in the traced steps, and that no trace shows."""
    return tree.filter(pl.lit(log.is_joined), pl.col("phase").is_not_null(), pl.col("traced_ns").is_null())


def measures(log: Log, rows: Sequence[int] | None = None) -> list[dict[str, Any]]:
    """Throughput and the like: the median over some rows, and the value in each step that is kept."""
    found = []
    for measure in log.timers.measures:
        values = pl.Series(measure.values, dtype=pl.Float64).fill_nan(None)
        median = values.gather(log.shown_rows if rows is None else list(rows)).median()
        if median is not None and measure.name != COVERS:
            kept = values.gather(list(log.kept)).to_list()
            found.append({"name": measure.name, "unit": measure.unit, "median": median, "values": kept})
    return found


def as_json(run: Run, log: Log) -> dict[str, Any]:
    steps = log.timers.steps
    return {
        "log": log.name,
        "path": log.source.shown_path,
        "steps": [steps[row] for row in log.kept],
        "joined_steps": [steps[row] for row in log.run_steps] if log.is_joined else [],
        "rows": timer_tree(run, log).to_dicts(),
        "measures": measures(log),
        "gpus": gpu_use(log).to_dicts(),
        "notes": log.timers.notes,
    }
