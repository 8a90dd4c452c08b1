"""When a lane waited for a peer of its pool, from its spans and its matched calls."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.account import thresholds
from rl_insight_tui.analysis.collectives.clocks import clock_offset_ns
from rl_insight_tui.analysis.collectives.waits import match_communication
from rl_insight_tui.analysis.ranks.evidence import evidence_of
from rl_insight_tui.analysis.ranks.phase_groups import noise_ns
from rl_insight_tui.base.intervals import NO_TIME, Intervals, Ints, ints
from rl_insight_tui.base.memo import once_each
from rl_insight_tui.store.collectives import read_collectives
from rl_insight_tui.store.run import NONE, Run

_NEVER_NS = 2**61


class Calls(NamedTuple):
    """A lane's matched communication, hidden or not."""

    waiting: Intervals = NO_TIME
    moving: Intervals = NO_TIME


def rows_by_lane(frame: pl.DataFrame, *columns: str) -> dict[str, Ints]:
    """Integer columns for each lane, in one pass: a frame for each of a thousand lanes is slow."""
    groups = frame.select("lane").with_row_index().group_by("lane").agg("index")
    if groups.is_empty():
        return {}
    values = ints([ints(frame[name]) for name in columns])[:, ints(groups["index"].explode())]
    parts = np.split(values, ints(groups["index"].list.len()).cumsum()[:-1], axis=1)
    return dict(zip(groups["lane"], parts, strict=True))


@once_each
def calls(run: Run) -> dict[str, Calls]:
    """Had nobody been late, a call would have ended `wait_ns` sooner. So its end counts as the wait."""
    rows = rows_by_lane(match_communication(run), "start_ns", "end_ns", "wait_ns", "complete")
    return {
        label: Calls(
            Intervals.of(ends_ns - waits_ns, ends_ns),
            # With a member missing, the rest may be a wait for that member.
            Intervals.of(starts_ns[complete > 0], (ends_ns - waits_ns)[complete > 0]),
        )
        for label, (starts_ns, ends_ns, waits_ns, complete) in rows.items()
    }


@once_each
def for_other_pools(run: Run) -> dict[str, dict[str, Intervals]]:
    """By lane and pool: the waits in calls that go back to that pool, as in a broadcast of weights."""
    if len(run.pools) < 2:
        return {}
    own, supplier = run.pool_of("lane"), run.pool_of("root")
    crossing = match_communication(run).filter(own != supplier, pl.col("wait_ns") > 0)
    found: dict[str, dict[str, Intervals]] = {}
    for (pool,), rows in crossing.group_by(supplier, maintain_order=True):
        for label, (ends_ns, waits_ns) in rows_by_lane(rows, "end_ns", "wait_ns").items():
            found.setdefault(label, {})[pool] = Intervals.of(ends_ns - waits_ns, ends_ns)
    return found


@once_each
def transits(run: Run) -> dict[str, Calls]:
    """Where the vendor timed a call's transit, the rest of it was a wait, even for a peer not recorded."""
    samples = {
        (lane.pool, lane.captures[0].digest.format): lane for lane in run.lanes if len(lane.timeline.comm)
    }
    if not read_collectives(replace(run, lanes=tuple(samples.values())))["transit_ns"].sum():
        return {}
    rows = rows_by_lane(
        read_collectives(run).filter(pl.col("transit_ns") > 0), "start_ns", "end_ns", "transit_ns"
    )
    return {
        label: Calls(
            Intervals.of(starts_ns + transit_ns, ends_ns),
            Intervals.of(starts_ns, np.minimum(starts_ns + transit_ns, ends_ns)),
        )
        for label, (starts_ns, ends_ns, transit_ns) in rows.items()
    }


@once_each
def worked(run: Run) -> pl.DataFrame:
    """The spans that hold work, with `first_ns` and `finish_ns` on the common clock. Actors have none."""
    lanes = pl.DataFrame(
        [
            (lane.label, lane.pool, clock_offset_ns(run, lane), noise_ns(lane))
            for lane in run.lanes
            if not lane.is_actor
        ],
        {"lane": pl.String, "pool": pl.String, "offset_ns": pl.Int64, "noise_ns": pl.Int64},
        orient="row",
    )
    return (
        run.spans.drop_nulls("last_work_ns")
        .join(lanes, on="lane", maintain_order="left")
        .with_columns(
            pl.col("step").fill_null(NONE),
            first_ns=pl.col("first_work_ns") - pl.col("offset_ns"),
            finish_ns=pl.col("last_work_ns") - pl.col("offset_ns"),
        )
    )


@once_each
def barriers(run: Run) -> pl.DataFrame:
    """From a lane's last work in a phase until the last `peer` that finished before the lane went on."""
    slack_ns = (pl.col("next_ns") - pl.col("finish_ns")) // thresholds.LATE_SLACK_ONE_IN
    parts = (
        worked(run)
        .filter(pl.col("phase").is_not_null() | (not run.phases))
        .with_columns(
            pl.col("phase").fill_null(""),
            next_ns=pl.col("first_ns").shift(-1).over("lane").fill_null(_NEVER_NS),
        )
        .with_columns(by_ns=pl.col("next_ns") + pl.min_horizontal("noise_ns", slack_ns))
        .sort("by_ns")
    )
    peers = parts.select("pool", "step", "phase", peer="lane", peer_phase="phase", until_ns="finish_ns")
    peers = peers.sort("until_ns", "peer")

    def last(*keys: str) -> pl.DataFrame:
        chosen = peers.select(*keys, "peer", "peer_phase", "until_ns")
        return parts.join_asof(chosen, left_on="by_ns", right_on="until_ns", by=keys, check_sortedness=False)

    # A peer's other phase counts only if this lane has none: it may be the one who is late for it.
    own = parts.select("lane", "step", peer_phase="phase")
    other = last("pool", "step").join(own, on=own.columns, how="anti")
    return (
        pl.concat([last("pool", "step", "phase"), other])
        .filter(pl.col("until_ns") > pl.col("finish_ns"), pl.col("peer") != pl.col("lane"))
        .select(
            *("lane", "pool", "step", "peer", "peer_phase"),
            start_ns="last_work_ns",
            end_ns=pl.min_horizontal("until_ns", "next_ns") + pl.col("offset_ns"),
        )
    )


@once_each
def idle_waits(run: Run) -> dict[str, Intervals]:
    """By lane: its barriers, and the gaps inside phases that a busier peer spent at work."""
    found = {
        label: Intervals.of(*rows)
        for label, rows in rows_by_lane(barriers(run), "start_ns", "end_ns").items()
    }
    for part in (part for group in evidence_of(run).groups for part in group.parts if part.waited_for):
        found[part.lane.label] = Intervals.union([found.get(part.lane.label, NO_TIME), part.idle_waits])
    return found
