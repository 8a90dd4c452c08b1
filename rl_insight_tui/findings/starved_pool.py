"""One pool waits for another."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from rl_insight_tui.analysis.account.causes import COMPUTE
from rl_insight_tui.analysis.account.split import traced_pools
from rl_insight_tui.analysis.account.totals import account
from rl_insight_tui.analysis.replay.graph import can_replay, graph_of
from rl_insight_tui.analysis.waits.pace import pace_of
from rl_insight_tui.analysis.waits.pools import pool_waits, usual_pause_ns
from rl_insight_tui.analysis.waits.schema import Kind
from rl_insight_tui.analysis.waits.thresholds import STARVED_SHARE
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings.claim import Claim, KnockOn, Ledger, Repair, Rule
from rl_insight_tui.findings.evidence import Evidence
from rl_insight_tui.findings.model import Finding
from rl_insight_tui.store.run import Lane, Run

KIND = "starved_pool"
_MEANING = "One pool waits for another."


class _Pools(NamedTuple):
    waiting: str
    supplier: str


def _claims_of(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[_Pools] | KnockOn]:
    causes = grouped(earlier, lambda claim: (claim.lanes[0].pool, claim.step))
    handovers = (each for own in pool_waits(evidence.run).values() for each in own.handovers)
    for pool, supplier, step, start_ns, end_ns in handovers:
        lanes = evidence.pools[pool]
        waits = {lane: _wait(evidence, lane, start_ns, end_ns) - evidence.charged[lane] for lane in lanes}
        # Whatever held the supplier up in this step held this pool up too.
        for cause in causes.get((supplier, step), ()):
            # Two causes in one phase each hide part of the other's delay, but not what each cost its pool.
            delay_ns = max(cause.delay_ns, earlier[cause] // len(evidence.pools[supplier]))
            caused = {lane: time.last(delay_ns) for lane, time in waits.items()}
            waits = {lane: time - caused[lane] for lane, time in waits.items()}
            yield KnockOn(cause, evidence.lane_time(caused))
        left_ns = sum(time.total_ns for time in waits.values()) // len(lanes)
        if left_ns and left_ns >= STARVED_SHARE * evidence.usual_step_ns:
            offset_ns = evidence.offset_ns(lanes[0])
            yield Claim(
                KIND,
                (pool, supplier),
                _Pools(pool, supplier),
                lanes=lanes,
                step=step,
                start_ns=start_ns + offset_ns,
                end_ns=end_ns + offset_ns,
                time=evidence.lane_time(waits),
                delay_ns=left_ns,
                repair=Repair.REMOVE_TIME if _replay_has_handovers(evidence.run) else Repair.REMOVE_DELAY,
            )


def _replay_has_handovers(run: Run) -> bool:
    """Whether the replay's graph has hand-overs between pools.

    A pool that never pauses hands its work over at no visible moment.
    """
    return can_replay(run) and not pace_of(run).never_pausing and Kind.HANDOVER in graph_of(run).kind


def _wait(evidence: Evidence, lane: Lane, start_ns: int, end_ns: int) -> Intervals:
    """Returns a lane's wait.

    Time between captures counts only beyond twice what the profiler usually takes there.
    """
    whole = Intervals.between(start_ns, end_ns).shifted(evidence.offset_ns(lane))
    unseen = whole - lane.timeline.captured
    waited = unseen.last(max(0, unseen.total_ns - 2 * usual_pause_ns(lane)))
    return whole - (unseen - waited) - lane.profiler_time - lane.timeline.unknown


def _explain(evidence: Evidence, claims: Sequence[Claim[_Pools]]) -> tuple[str, str]:
    run, (pool, supplier) = evidence.run, claims[0].facts
    took = duration(claims[0].delay_ns)
    waited = f"for {took}" if len(claims) == 1 else f"{len(claims)} times, at worst for {took},"
    working = dict(account(run).filter(cause=COMPUTE).group_by("pool").agg(pl.sum("share")).rows())
    ours, theirs = (percent(working.get(each, 0)) for each in (pool, supplier))
    remedy = f"move devices from {pool} to {supplier}, or let {supplier} run further ahead."
    if (pools := traced_pools(run)) and (best := pools.best(pools.split)) != pools.split:
        result = pools.with_split(pools.split, best)
        saves = f"saves {'at most' if result.bound else 'about'} {duration(result.saves_ns)}"
        remedy = (
            f"split the devices {best} between rollout and training (now {pools.split}). "
            f"That {saves if result.saves_ns else 'should be quicker'}: `whatif PATH --split best`."
        )
    elif pools:
        remedy = f"no other split is quicker, so add devices to {supplier}, or let it run further ahead."
    return (
        f"the {pool} pool waited {waited} while {supplier} was still at work",
        f"{supplier} works {theirs} of its step and {pool} {ours}: {remedy}",
    )


def priced_by_split(run: Run, finding: Finding) -> Finding:
    """Prices a starved pool by a better split of the GPUs.

    That also speeds the slower pool up, so it may save more than taking the wait out does.
    """
    if finding.kind != KIND or finding.saves_ns is None or not (pools := traced_pools(run)):
        return finding
    saves_ns = pools.with_split(pools.split, pools.best(pools.split)).saves_ns or 0
    if saves_ns <= finding.saves_ns:
        return finding
    shorter_ns = finding.step_ns and max(0, finding.step_ns - saves_ns)
    return replace(finding, saves_ns=saves_ns, estimated_step_ns=shorter_ns)


# Two pools never keep the same pace, so one of them will always wait a little.
RULE = Rule(_claims_of, _explain, {KIND: _MEANING}, is_ceiling=True)
