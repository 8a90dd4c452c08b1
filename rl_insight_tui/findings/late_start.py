"""A rank's capture opened late, and its peers waited for it in their first collective."""

from collections.abc import Iterator, Sequence

import polars as pl

from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.analysis.ranks.phase_groups import noise_ns
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import duration
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.model import Claim, lanes_of
from rl_insight_tui.store.lane_names import count_lanes, name_lanes
from rl_insight_tui.store.run import NONE

KIND = "late_start"


def claims_of(evidence: Evidence, earlier: Sequence[Claim]) -> Iterator[Claim]:
    run = evidence.run
    firsts = evidence.matches.filter(~pl.col("point_to_point")).unique(
        "capture", keep="first", maintain_order=True
    )
    opened_ns = pl.Series([capture.start_ns - run.origin_ns for capture in run.captures], dtype=pl.Int64)
    # All leave the call together, so how long each had been recorded by then compares without a clock.
    recorded_ns = pl.col("end_ns") - opened_ns.gather(firsts["capture"])
    is_last = pl.col("is_last")
    late = (
        firsts.with_columns(recorded_ns=recorded_ns)
        .filter((is_last.any() & (pl.len() == pl.col("members"))).over("match"))
        .with_columns(
            later_ns=pl.col("recorded_ns") - pl.col("recorded_ns").get(is_last.arg_max()).over("match")
        )
        .with_columns(late_ns=pl.min_horizontal("later_ns", "lost_ns"))
        .filter(is_last | (pl.col("late_ns") >= thresholds.LATE_START_SHARE * pl.col("wait_ns")))
        .filter(pl.col("late_ns").max().over("match") >= min(map(noise_ns, run.lanes)))
    )
    for rows in late.partition_by("match"):
        label, start_ns = rows.filter(is_last).select("lane", pl.col("end_ns") - pl.col("recorded_ns")).row(0)
        lane, late_ns = run.lane(label), rows.select(pl.max("late_ns")).item()
        waits = {
            run.lane(waiter): Intervals.between(end_ns - own_ns, end_ns) & run.lane(waiter).timeline.comm
            for waiter, end_ns, own_ns in rows.filter(2 * pl.col("late_ns") >= late_ns)
            .select("lane", "end_ns", "late_ns")
            .rows()
        }
        if late_ns < noise_ns(lane) or 2 * len(waits) < rows["members"][0]:
            continue
        step = int(
            lane.spans.step[min(len(lane.spans) - 1, int(lane.spans.ends.searchsorted(start_ns, "right")))]
        )
        yield Claim(
            KIND,
            lane,
            [lane],
            None if step == NONE else step,
            None,
            max(run.start_ns, start_ns - late_ns),
            start_ns,
            evidence.lane_time(waits),
            late_ns,
            _explain,
            (len(waits),),
            can_estimate=False,  # an unprofiled step may not have the delay
        )


def _explain(claims: Sequence[Claim]) -> tuple[str, str]:
    worst = claims[0]
    message = (
        f"the capture of {name_lanes(lanes_of(claims))} opened {duration(worst.delay_ns)} late, "
        f"and {count_lanes(worst.counts[0], worst.lanes[0])} waited for it in the first collective"
    )
    return (
        message,
        "Its profiler may only have started slowly. Record one more step to see if the wait recurs.",
    )
