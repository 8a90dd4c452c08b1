"""Which lanes set the length of a step. A driver only watches, and an engine may never pause."""

from typing import NamedTuple

import polars as pl

from rl_insight_tui.analysis.replay import thresholds
from rl_insight_tui.base.memo import once_each
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.store.run import Lane, Run


class Pace(NamedTuple):
    lanes: list[Lane]  # those that are replayed
    never_pausing: set[str]  # pools that generate straight through the others' steps


@once_each
def pace_of(run: Run) -> Pace:
    lanes = [lane for lane in run.lanes if len(lane.spans) and not (lane.is_actor or lane.reconstructed)]
    pools = {lane.pool for lane in lanes}
    # Beside pools with devices, a pool with none is the driver.
    on_devices = {lane.pool for lane in lanes if lane.has_states and not lane.host_only}
    pools = on_devices or {lane.pool for lane in lanes if lane.has_states} or pools
    if len(pools) < 2:
        return Pace([lane for lane in lanes if lane.pool in pools], set())
    of_lane = pl.col("lane").replace_strict({lane.label: lane.pool for lane in run.lanes})
    spans = run.spans.with_columns(pool=of_lane).filter(pl.col("pool").is_in(pools))
    is_rollout = pl.col("phase") == ROLLOUT
    goes_on = is_rollout & is_rollout.shift() & (pl.col("start_ns") == pl.col("end_ns").shift())
    seams = spans.filter((goes_on & pl.col("step").ne_missing(pl.col("step").shift())).over("lane"))
    never_pausing = set(seams["pool"]) if set(seams["pool"]) < pools else set()
    # Such a pool holds the step up only if the others run out of work.
    others = spans.drop_nulls("step").filter(~pl.col("pool").is_in(never_pausing))
    waiting = pl.col("idle_ns").filter(pl.col("phase").is_null()).sum()
    is_starved = waiting >= thresholds.STARVED_SHARE * (pl.col("end_ns") - pl.col("start_ns")).sum()
    if not others.select(is_starved).item():
        pools -= never_pausing
    return Pace([lane for lane in lanes if lane.pool in pools], never_pausing)
