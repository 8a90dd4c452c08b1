"""When a lane waited for a peer, for another pool or for the driver, from its spans and matched calls."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.account.mean_step import offsets_ns
from rl_insight_tui.analysis.collectives.waits import match_communication
from rl_insight_tui.analysis.ranks import pools
from rl_insight_tui.analysis.ranks.evidence import evidence_of
from rl_insight_tui.analysis.ranks.phase_groups import noise_ns
from rl_insight_tui.base.intervals import NO_TIME, Intervals, Ints, ints
from rl_insight_tui.base.memo import once_each
from rl_insight_tui.store.run import NONE, Lane, Run


class Calls(NamedTuple):
    """A lane's matched communication, hidden or not."""

    waiting: Intervals = NO_TIME
    moving: Intervals = NO_TIME


def rows_by_lane(frame: pl.DataFrame, *columns: str | pl.Expr) -> dict[str, Ints]:
    """Integer columns for each lane, in one pass: a frame for each of a thousand lanes is slow."""
    frame = frame.sort("lane", maintain_order=True)
    counts = frame.group_by("lane", maintain_order=True).len()
    values = ints([ints(column) for column in frame.select(*columns).iter_columns()])
    parts = np.split(values, ints(counts["len"]).cumsum()[:-1], axis=1)
    return dict(zip(counts["lane"], parts, strict=False))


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


class Waits:
    def __init__(self, run: Run) -> None:
        self._run, self._evidence = run, evidence_of(run)

    @cached_property
    def _parts(self) -> pl.DataFrame:
        """Each lane's stretches of work in phases, on the common clock."""
        run = self._run
        lanes = pl.DataFrame(
            [
                (lane.label, lane.pool, offsets_ns(run).get(lane.label, 0), noise_ns(lane))
                for lane in run.lanes
                if not lane.is_actor
            ],
            {"lane": pl.String, "pool": pl.String, "offset_ns": pl.Int64, "noise_ns": pl.Int64},
            orient="row",
        )
        return (
            run.spans.drop_nulls("last_work_ns")
            .filter(pl.col("phase").is_not_null() | (not run.phases))
            .join(lanes, on="lane", maintain_order="left")
            .with_columns(
                pl.col("step").fill_null(NONE),
                pl.col("phase").fill_null(""),
                first_ns=pl.col("first_work_ns") - pl.col("offset_ns"),
                finish_ns=pl.col("last_work_ns") - pl.col("offset_ns"),
            )
            .with_columns(next_ns=pl.col("first_ns").shift(-1).over("lane").fill_null(2**62))
        )

    @cached_property
    def barriers(self) -> pl.DataFrame:
        """From a lane's last work in a phase until the last peer that finished before the lane went on."""
        parts = self._parts.with_columns(by_ns=pl.col("next_ns") + pl.col("noise_ns")).sort("by_ns")
        peers = self._parts.select(
            "pool", "step", "phase", peer="lane", peer_phase="phase", until_ns="finish_ns"
        ).sort("until_ns", "peer")

        def last(*keys: str) -> pl.DataFrame:
            return parts.join_asof(
                peers.select(*keys, "peer", "peer_phase", "until_ns"),
                left_on="by_ns",
                right_on="until_ns",
                by=keys,
                check_sortedness=False,
            )

        # A peer's other phase counts only if this lane has none: it may be the one who is late for it.
        own = parts.select("lane", "step", peer_phase="phase")
        other = last("pool", "step").join(own, on=own.columns, how="anti")
        return (
            pl.concat([last("pool", "step", "phase"), other])
            .filter(pl.col("until_ns") > pl.col("finish_ns"), pl.col("peer") != pl.col("lane"))
            .select(
                "lane",
                "pool",
                "step",
                "peer",
                "peer_phase",
                start_ns="last_work_ns",
                end_ns=pl.min_horizontal("until_ns", "next_ns") + pl.col("offset_ns"),
            )
        )

    @cached_property
    def _for_ranks(self) -> dict[str, list[Intervals]]:
        found = {
            label: [Intervals.of(*rows)]
            for label, rows in rows_by_lane(self.barriers, "start_ns", "end_ns").items()
        }
        for part in (part for group in self._evidence.groups for part in group.parts if part.waited_for):
            found.setdefault(part.lane.label, []).append(part.idle_waits)
        return found

    @cached_property
    def handovers(self) -> dict[str, dict[str, Intervals]]:
        """By waiting pool and its supplier, on the common clock."""
        found: defaultdict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
        for each in pools.handovers(self._evidence):
            found[each.pool, each.supplier].append((each.start_ns, each.end_ns))
        by_pool: dict[str, dict[str, Intervals]] = {}
        for (pool, supplier), bounds in found.items():
            by_pool.setdefault(pool, {})[supplier] = Intervals.of(*ints(bounds).T)
        return by_pool

    @cached_property
    def standstills(self) -> dict[str, Intervals]:
        """When most of a pool was recorded and none of it worked, on the common clock."""
        found = {}
        for pool, lanes in self._evidence.pools.items():
            recorded = pools.mostly_captured(self._evidence, lanes)
            found[pool] = recorded - pools.anyone_active(self._evidence, lanes)
        return found

    def _on(self, lane: Lane, time: Intervals) -> Intervals:
        offset_ns = offsets_ns(self._run).get(lane.label)
        return time.shifted(offset_ns) if offset_ns else time

    def for_rank(self, lane: Lane) -> Intervals:
        return Intervals.union(self._for_ranks.get(lane.label, ()))

    def for_pool(self, lane: Lane) -> Intervals:
        return self._on(lane, Intervals.union(self.handovers.get(lane.pool, {}).values()))

    def for_driver(self, lane: Lane) -> Intervals:
        if not self._run.phases:
            return NO_TIME
        spans = lane.spans.where(lane.spans.phase == NONE)
        return self._on(lane, self.standstills.get(lane.pool, NO_TIME)) & Intervals.of(
            spans.starts, spans.ends
        )


@once_each
def waits_of(run: Run) -> Waits:
    return Waits(run)
