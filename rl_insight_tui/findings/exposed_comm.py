"""Transfers, not waits, that no compute hides."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import polars as pl

from rl_insight_tui.analysis.account.causes import TRANSFER
from rl_insight_tui.analysis.account.totals import without_queued
from rl_insight_tui.analysis.waits.schema import with_lanes
from rl_insight_tui.analysis.waits.table import by_lane
from rl_insight_tui.base.intervals import NO_TIME, Intervals
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.claim import Claim, Ledger, PhaseLoss, Rule, phase_claim, worst_of
from rl_insight_tui.findings.evidence import Evidence
from rl_insight_tui.store.run import Lane

KIND = "exposed_comm"
_MEANING = "Transfers, not waits, that no compute hides."
_IS_BARRIER = pl.col("name").str.contains("(?i)barrier")
_NAME = r"(?i)(all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|broadcast|sendrecv|dispatch|combine)"


class _Exposed(NamedTuple):
    loss: PhaseLoss
    worst: Lane


def _claims_of(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[_Exposed]]:
    run = evidence.run
    barriers = by_lane(run, with_lanes(run, evidence.matches.filter(_IS_BARRIER)), "start_ns", "end_ns")

    @cache
    def exposed(lane: Lane) -> Intervals:
        """Returns a lane's exposed transfers. A barrier moves no data, however long it takes."""
        time = without_queued(run, lane).times[TRANSFER] - evidence.charged[lane]
        return time - barriers.get(lane, NO_TIME)

    for group in evidence.groups:
        times = {}
        for rank in group.ranks:
            # Between phases there may be little but a transfer, so there the step is the measure.
            whole_ns = evidence.usual_step_ns // 4 if group.is_between_phases else rank.took_ns
            min_ns = max(group.noise_ns, thresholds.EXPOSED_SHARE_OF_PHASE * whole_ns)
            if rank.comm_ns >= min_ns:
                time = rank.working & exposed(rank.lane)
                if time.total_ns >= min_ns:
                    times[rank] = time
        if times:
            loss = PhaseLoss.of(times)
            claim = phase_claim(KIND, run, group, times, _Exposed(loss, worst_of(times).lane))
            yield replace(claim, delay_ns=loss.lost_ns // len(times))


def _explain(evidence: Evidence, claims: Sequence[Claim[_Exposed]]) -> tuple[str, str]:
    worst = claims[0]
    names = (
        evidence.matches.filter(
            ~_IS_BARRIER,
            pl.col("lane") == worst.facts.worst.label,
            pl.col("end_ns") > worst.start_ns,
            pl.col("start_ns") < worst.end_ns,
        )
        .group_by(pl.coalesce(pl.col("name").str.extract(_NAME), "name"))
        .agg(pl.col("transfer_ns").sum())
        .sort("transfer_ns", "name")["name"]
    )
    share = PhaseLoss.summed(claim.facts.loss for claim in claims).percent
    name = names[-1] if len(names) else "communication"
    return (
        f"transfers that no compute hid took {share} of the time; {name} moved for longest",
        f"No kernel ran beside {name}: overlap it with compute (prefetch, larger micro-batches), "
        "or keep its group on one host.",
    )


RULE = Rule(_claims_of, _explain, {KIND: _MEANING})
