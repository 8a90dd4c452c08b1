"""Which lanes set the length of a step. A driver only watches, and an engine may never pause."""

from typing import NamedTuple

import polars as pl

from rl_insight_tui.analysis.collectives.matches import match_communication
from rl_insight_tui.analysis.waits import thresholds
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.store.run import Lane, Run


class Pace(NamedTuple):
    lanes: list[Lane]  # those that are replayed
    never_pausing: set[str]  # pools that generate for as long as the others' steps last


@memoize
def pace_of(run: Run) -> Pace:
    lanes = [lane for lane in run.lanes if len(lane.spans) and not lane.is_actor]
    pools = {lane.pool for lane in lanes}
    # Beside pools with devices, a pool with none is the driver.
    on_devices = {lane.pool for lane in lanes if lane.has_states and not lane.host_only}
    pools = on_devices or {lane.pool for lane in lanes if lane.has_states} or pools
    if len(pools) < 2:
        return Pace([lane for lane in lanes if lane.pool in pools], set())
    spans = run.spans.with_columns(pool=run.pool_of()).filter(pl.col("pool").is_in(pools))
    never_pausing = {
        pool for pool in pools if _never_pauses(spans, pool) and not _is_awaited(run, spans, pool)
    }
    never_pausing = never_pausing if never_pausing < pools else set()
    # Such a pool holds the step up only if the others run out of work.
    others = spans.drop_nulls("step").filter(~pl.col("pool").is_in(never_pausing))
    is_before_a_phase = pl.col("phase").backward_fill().over("lane", "step").is_not_null()
    waiting = pl.col("idle_ns").filter(pl.col("phase").is_null() & is_before_a_phase).sum()
    is_starved = waiting >= thresholds.STARVED_SHARE * (pl.col("end_ns") - pl.col("start_ns")).sum()
    if not others.select(is_starved).item():
        pools -= never_pausing
    return Pace([lane for lane in lanes if lane.pool in pools], never_pausing)


def _is_awaited(run: Run, spans: pl.DataFrame, pool: str) -> bool:
    """The other pools are seen to wait for it in calls, so that their step ends with its rollout."""
    own = [lane.label for lane in run.pools[pool]]
    waits = match_communication(run).filter(~pl.col("lane").is_in(own), pl.col("root").is_in(own))
    others_ns = spans.filter(pl.col("pool") != pool).select((pl.col("end_ns") - pl.col("start_ns")).sum())
    return bool(waits["lost_ns"].sum() >= thresholds.CUT_OFF_SHARE * others_ns.item())


def _never_pauses(spans: pl.DataFrame, pool: str) -> bool:
    """Whether the pool's rollout runs into the next step, or is cut off as the others' step ends."""
    own = spans.filter(pool=pool, phase=ROLLOUT)
    goes_on = (pl.col("start_ns") == pl.col("end_ns").shift()) & pl.col("step").ne_missing(
        pl.col("step").shift()
    )
    ends = spans.filter(pl.col("pool") != pool).group_by("step").agg(pl.min("start_ns"), pl.max("end_ns"))
    apart_ns = (pl.col("last_work_ns") - pl.col("end_ns")).abs()
    is_cut_off = apart_ns <= thresholds.CUT_OFF_SHARE * (pl.col("end_ns") - pl.col("start_ns"))
    finishes = own.group_by("lane", "step").agg(pl.max("last_work_ns")).join(ends, on="step")
    is_always_cut_off = len(finishes) > 0 and finishes.select(is_cut_off.all()).item()
    return bool(is_always_cut_off or own.select(goes_on.over("lane").any()).item())
