"""Transfers, not waits, that no compute hides."""

from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.base.intervals import NO_TIME, Intervals
from rl_insight_tui.base.text import percent
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.model import Claim, summed_counts

KIND = "exposed_comm"
_NAME = r"(?i)(all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|broadcast|sendrecv|dispatch|combine)"


def claims_of(evidence: Evidence, earlier: Sequence[Claim]) -> Iterator[Claim]:
    # With a member missing, a transfer cannot be told from a wait for that member.
    known = evidence.matches.filter("complete", ~pl.col("name").str.contains("(?i)barrier"))
    exposed = {}
    for (label,), rows in known.partition_by("lane", as_dict=True).items():
        lane, starts_ns = evidence.run.lane(label), rows["start_ns"].to_numpy()
        transfers = Intervals.of(starts_ns, starts_ns + rows["transfer_ns"].to_numpy())
        exposed[lane] = (transfers & lane.timeline.comm) - evidence.charged[lane]
    for group in evidence.groups:
        times = {}
        for part in group.parts:
            # Between phases there may be little but a transfer, so there the step is the measure.
            whole_ns = evidence.usual_step_ns // 4 if group.is_between_phases else part.took_ns
            min_ns = max(group.noise_ns, thresholds.EXPOSED_SHARE_OF_PHASE * whole_ns)
            if part.comm_ns >= min_ns:
                time = part.working & exposed.get(part.lane, NO_TIME)
                if time.total_ns >= min_ns:
                    times[part] = time
        if not times:
            continue
        worst = max(times, key=lambda part: times[part].total_ns)
        lost_ns = sum(time.total_ns for time in times.values())
        yield Claim(
            KIND,
            (group.pool, group.phase),
            [part.lane for part in times],
            group.step,
            group.phase,
            worst.start_ns,
            worst.finish_ns,
            evidence.lane_time({part.lane: time for part, time in times.items()}),
            lost_ns // len(times),
            partial(_explain, known, worst.lane.label),
            (lost_ns, sum(part.took_ns for part in times)),
        )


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
    share = percent(*summed_counts(claims))
    message = f"transfers that no compute hid took {share} of the time; {names[-1]} moved for longest"
    return (
        message,
        "Overlap them with compute (prefetch, larger micro-batches), or keep the group on one host.",
    )
