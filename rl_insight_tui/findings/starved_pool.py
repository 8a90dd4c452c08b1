"""One pool waits for another."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from rl_insight_tui.analysis.account.causes import COMPUTE
from rl_insight_tui.analysis.account.pool_waits import pool_waits
from rl_insight_tui.analysis.account.totals import account
from rl_insight_tui.analysis.ranks import pools
from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.model import Claim
from rl_insight_tui.store.run import Lane, Run

KIND = "starved_pool"


def claims_of(evidence: Evidence, earlier: Sequence[Claim]) -> Iterator[Claim]:
    causes = grouped(earlier, lambda claim: (claim.lanes[0].pool, claim.step))
    handovers = (each for own in pool_waits(evidence.run).values() for each in own.handovers)
    for pool, supplier, step, start_ns, end_ns in handovers:
        lanes = evidence.pools[pool]
        waits = {lane: _wait(evidence, lane, start_ns, end_ns) - evidence.charged[lane] for lane in lanes}
        # Whatever held the supplier up in this step held this pool up too.
        for cause in causes.get((supplier, step), ()):
            # Two causes in one phase each hide part of the other's delay, but not what each cost its pool.
            delay_ns = max(cause.delay_ns, cause.lost_ns // len(evidence.pools[supplier]))
            caused = {lane: time.last(delay_ns) for lane, time in waits.items()}
            waits = {lane: time - caused[lane] for lane, time in waits.items()}
            yield replace(cause, time=evidence.lane_time(caused), extends=cause, own_ns={}, lost_ns=0)
        left_ns = sum(time.total_ns for time in waits.values()) // len(lanes)
        if left_ns and left_ns >= thresholds.STARVED_SHARE_OF_STEP * evidence.usual_step_ns:
            offset_ns = evidence.offset_ns(lanes[0])
            yield Claim(
                KIND,
                (pool, supplier),
                lanes=lanes,
                step=step,
                start_ns=start_ns + offset_ns,
                end_ns=end_ns + offset_ns,
                time=evidence.lane_time(waits),
                delay_ns=left_ns,
                explain=partial(_explain, evidence.run, pool, supplier),
            )


def _wait(evidence: Evidence, lane: Lane, start_ns: int, end_ns: int) -> Intervals:
    """Time between captures counts only beyond twice what the profiler usually takes there."""
    whole = Intervals.between(start_ns, end_ns).shifted(evidence.offset_ns(lane))
    unseen = whole - lane.timeline.captured
    waited = unseen.last(max(0, unseen.total_ns - 2 * pools.usual_pause_ns(lane)))
    return whole - (unseen - waited) - lane.profiler_time - lane.timeline.unknown


def _explain(run: Run, pool: str, supplier: str, claims: Sequence[Claim]) -> tuple[str, str]:
    took = duration(claims[0].delay_ns)
    how_long = f"for {took}" if len(claims) == 1 else f"{len(claims)} times, at worst for {took},"
    working = dict(account(run).filter(cause=COMPUTE).group_by("pool").agg(pl.sum("share")).rows())
    ours, theirs = (percent(working.get(each, 0)) for each in (pool, supplier))
    return (
        f"the {pool} pool waited {how_long} while {supplier} was still at work",
        f"{supplier} works {theirs} of its step and {pool} {ours}: "
        f"move devices from {pool} to {supplier}, or let {supplier} run further ahead.",
    )
