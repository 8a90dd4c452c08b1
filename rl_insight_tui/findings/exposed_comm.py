"""Transfers, not waits, that no compute hides."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import polars as pl

from rl_insight_tui.analysis.account.causes import TRANSFER
from rl_insight_tui.analysis.account.rank_waits import rows_by_lane
from rl_insight_tui.analysis.account.totals import without_queued
from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import percent
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.model import Claim, phase_claim, summed_counts, worst_of
from rl_insight_tui.store.run import Lane

KIND = "exposed_comm"
_NAME = r"(?i)(all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|broadcast|sendrecv|dispatch|combine)"


def claims_of(evidence: Evidence, earlier: Sequence[Claim]) -> Iterator[Claim]:
    run, is_barrier = evidence.run, pl.col("name").str.contains("(?i)barrier")
    known = evidence.matches.filter(~is_barrier)
    barriers = rows_by_lane(evidence.matches.filter(is_barrier), "start_ns", "end_ns")

    @cache
    def exposed(lane: Lane) -> Intervals:
        """A barrier moves no data, however long it takes."""
        time = without_queued(run, lane).times[TRANSFER] - evidence.charged[lane]
        return time - Intervals.of(*barriers[lane.label]) if lane.label in barriers else time

    for group in evidence.groups:
        times = {}
        for part in group.parts:
            # Between phases there may be little but a transfer, so there the step is the measure.
            whole_ns = evidence.usual_step_ns // 4 if group.is_between_phases else part.took_ns
            min_ns = max(group.noise_ns, thresholds.EXPOSED_SHARE_OF_PHASE * whole_ns)
            if part.comm_ns >= min_ns:
                time = part.working & exposed(part.lane)
                if time.total_ns >= min_ns:
                    times[part] = time
        if times:
            claim = phase_claim(KIND, run, group, times, partial(_explain, known, worst_of(times).lane.label))
            yield replace(claim, delay_ns=claim.counts[0] // len(times))


def _explain(known: pl.DataFrame, lane: str, claims: Sequence[Claim]) -> tuple[str, str]:
    worst = claims[0]
    names = (
        known.filter(
            pl.col("lane") == lane, pl.col("end_ns") > worst.start_ns, pl.col("start_ns") < worst.end_ns
        )
        .group_by(pl.coalesce(pl.col("name").str.extract(_NAME), "name"))
        .agg(pl.col("transfer_ns").sum())
        .sort("transfer_ns", "name")["name"]
    )
    share, name = percent(*summed_counts(claims)), names[-1] if len(names) else "communication"
    return (
        f"transfers that no compute hid took {share} of the time; {name} moved for longest",
        f"No kernel ran beside {name}: overlap it with compute (prefetch, larger micro-batches), "
        "or keep its group on one host.",
    )
