"""A rank's own time in a phase, and the lead over its peers from which it counts as slow."""

from typing import TypeVar, overload

import polars as pl

from rl_insight_tui.analysis.ranks import thresholds
from rl_insight_tui.store.schema import DURATION_NS, STATE_COLUMNS, totals

_Time = TypeVar("_Time", int, pl.Expr)


def own_time_ns(until_finish_ns: _Time, comm_ns: _Time) -> _Time:
    """Returns own time: from a phase's start to the rank's last work in it, without exposed communication.

    Idle waits for a busier peer are no own time either. `waits.inside_phases` finds those from the gaps, and
    `phase_times` estimates them from totals, which takes no pass over the lanes.
    """
    return until_finish_ns - comm_ns


@overload
def clear_lead_ns(usual_ns: float) -> float: ...
@overload
def clear_lead_ns(usual_ns: pl.Expr) -> pl.Expr: ...
def clear_lead_ns(usual_ns: float | pl.Expr) -> float | pl.Expr:
    """Returns the least lead over the usual time that makes a rank slow. A smaller one is jitter."""
    return thresholds.CLEAR_LEAD * usual_ns


def phase_times(spans: pl.DataFrame) -> pl.DataFrame:
    """Returns a row for each lane, step and phase, with its states and its `own_ns`."""
    own_ns = own_time_ns(pl.col("last_work_ns") - pl.col("start_ns"), pl.col("comm_ns"))
    own_ns = pl.when(pl.col("comm_ns").is_null()).then(DURATION_NS).otherwise(own_ns.fill_null(0))
    times = spans.group_by("lane", "step", "phase", maintain_order=True).agg(
        pl.col("start_ns").min(),
        pl.col("end_ns").max(),
        *totals(*STATE_COLUMNS, "overlap_ns"),
        duration_ns=DURATION_NS.sum(),
        own_ns=own_ns.sum(),
    )
    # A lane that had less work than the busiest, but finished with it, has waited for it.
    own_ns, busy_ns = pl.col("own_ns"), (pl.col("compute_ns") + pl.col("copy_ns")).fill_null(0)
    busiest_ns = own_ns.get(busy_ns.arg_max()).over("step", "phase")
    waited_ns = pl.min_horizontal(own_ns - busy_ns, busy_ns.max().over("step", "phase") - busy_ns)
    is_together = (own_ns - busiest_ns).abs() <= thresholds.TOGETHER_SHARE * busiest_ns
    has_waited = pl.col("compute_ns").is_not_null() & is_together
    return times.with_columns(own_ns=own_ns - pl.when(has_waited).then(waited_ns).otherwise(0))
