"""Transfers, not waits, that no compute hides."""

from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from rl_insight_tui.analysis.findings.model import Occurrence, summed_counts
from rl_insight_tui.analysis.findings.scene import Scene
from rl_insight_tui.base.intervals import NO_TIME, Intervals
from rl_insight_tui.base.text import percent

KIND = "exposed_comm"
MIN_SHARE_OF_PHASE = 0.1
_NAME = r"(?i)(all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|broadcast|sendrecv|dispatch|combine)"


def detect(scene: Scene) -> Iterator[Occurrence]:
    # With a member missing, a transfer cannot be told from a wait for that member.
    known = scene.matches.filter("complete", ~pl.col("name").str.contains("(?i)barrier"))
    exposed = {}
    for (label,), rows in known.partition_by("lane", as_dict=True).items():
        lane, starts_ns = scene.lane(label), rows["start_ns"].to_numpy()
        transfers = Intervals.of(starts_ns, starts_ns + rows["transfer_ns"].to_numpy())
        exposed[lane] = (transfers & lane.timeline.comm) - scene.charged[lane]
    for cohort in scene.cohorts:
        times = {}
        for turn in cohort.turns:
            # Between phases there may be little but a transfer, so there the step is the measure.
            whole_ns = scene.usual_step_ns // 4 if cohort.is_between_phases else turn.took_ns
            min_ns = max(cohort.noise_ns, MIN_SHARE_OF_PHASE * whole_ns)
            if turn.comm_ns >= min_ns:
                time = turn.working & exposed.get(turn.lane, NO_TIME)
                if time.total_ns >= min_ns:
                    times[turn] = time
        if not times:
            continue
        worst = max(times, key=lambda turn: times[turn].total_ns)
        lost_ns = scene.charge({turn.lane: time for turn, time in times.items()})
        yield Occurrence(
            KIND,
            (cohort.pool, cohort.phase),
            [turn.lane for turn in times],
            cohort.step,
            cohort.phase,
            worst.start_ns,
            worst.finish_ns,
            lost_ns,
            lost_ns // len(times),
            partial(_explain, known, worst.lane.label),
            (lost_ns, sum(turn.took_ns for turn in times)),
        )


def _explain(known: pl.DataFrame, lane: str, occurrences: Sequence[Occurrence]) -> tuple[str, str]:
    worst = occurrences[0]
    names = (
        known.filter(
            pl.col("lane") == lane, pl.col("end_ns") > worst.start_ns, pl.col("start_ns") < worst.end_ns
        )
        .group_by(pl.coalesce(pl.col("name").str.extract(_NAME), "name"))
        .agg(pl.col("transfer_ns").sum())
        .sort("transfer_ns", "name")["name"]
    )
    share = percent(*summed_counts(occurrences))
    message = f"transfers that no compute hid took {share} of the time; {names[-1]} moved for longest"
    return (
        message,
        "Overlap them with compute (prefetch, larger micro-batches), or keep the group on one host.",
    )
