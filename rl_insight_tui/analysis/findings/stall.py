"""One rank went idle inside a phase, far longer than its peers."""

from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from rl_insight_tui.analysis.findings.cohorts import Cohort, Turn, lower_median
from rl_insight_tui.analysis.findings.model import Occurrence, count_lanes
from rl_insight_tui.analysis.findings.scene import Scene, stretch
from rl_insight_tui.analysis.host_activity import host_activity
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import duration

KIND = "stall"
TIMES_PEERS_LONGEST_GAP = 4
MIN_SHARE_OF_PHASE = 0.05


def detect(scene: Scene) -> Iterator[Occurrence]:
    for cohort in scene.cohorts:
        if cohort.is_between_phases or len(cohort.turns) < 2:
            continue
        usual_ns = cohort.usual_own_ns()
        min_ns = max(cohort.noise_ns, int(MIN_SHARE_OF_PHASE * usual_ns))
        # A rank that idles because it waits on the host is no later than its peers.
        suspects = [
            t for t in cohort.turns if t.idle_ns >= min_ns and 2 * (cohort.own_ns(t) - usual_ns) >= min_ns
        ]
        if not suspects:
            continue
        gaps = {turn: _gaps(cohort, turn) for turn in cohort.turns}
        peers_ns = lower_median([int((own.ends - own.starts).max(initial=0)) for own in gaps.values()])
        min_ns = max(min_ns, TIMES_PEERS_LONGEST_GAP * peers_ns)
        for turn in suspects:
            own = gaps[turn]
            long = own.ends - own.starts >= min_ns
            for start_ns, end_ns in zip(own.starts[long].tolist(), own.ends[long].tolist(), strict=True):
                if 2 * (cohort.own_ns(turn) - usual_ns) >= end_ns - start_ns:
                    yield from _stall(scene, cohort, turn, start_ns, end_ns)


def _gaps(cohort: Cohort, turn: Turn) -> Intervals:
    gaps = turn.working & turn.lane.timeline.idle
    if cohort.phase is None and len(gaps) and gaps.starts[0] == turn.start_ns:
        return Intervals(gaps.starts[1:], gaps.ends[1:])  # the profiler was starting up
    return gaps


def _stall(scene: Scene, cohort: Cohort, turn: Turn, start_ns: int, end_ns: int) -> Iterator[Occurrence]:
    gap_ns = end_ns - start_ns
    held_up = scene.held_up_by([turn]).filter(
        pl.col("root_ns") >= end_ns,
        (4 * pl.col("wait_ns").max().over("match") >= gap_ns),
    )
    # Later waits are another cause's, once a lane has waited as long as the gap.
    held_up = held_up.filter(
        2 * (pl.col("lost_ns").cum_sum() - pl.col("lost_ns")).over("lane") < 3 * gap_ns // 2
    )
    waits = scene.waits_for(cohort, [turn], held_up, at_most_ns=gap_ns)
    waiters = sum(4 * time.total_ns >= gap_ns for time in waits.values())
    delay_ns = min(gap_ns, cohort.lead_ns([turn]))
    if not waiters and 2 * delay_ns < gap_ns:
        return
    lost_ns = scene.charge(waits) + scene.charge({turn.lane: stretch(start_ns, end_ns)})
    turn.explained_ns += gap_ns
    yield Occurrence(
        KIND,
        (turn.lane, cohort.phase),
        [turn.lane],
        cohort.step,
        cohort.phase,
        start_ns,
        end_ns,
        lost_ns,
        delay_ns,
        partial(_explain, scene),
        (waiters,),
    )


def _explain(scene: Scene, occurrences: Sequence[Occurrence]) -> tuple[str, str]:
    worst = occurrences[0]
    lane, took = worst.lanes[0], duration(worst.end_ns - worst.start_ns)
    activity = host_activity(scene.run, lane, worst.start_ns, worst.end_ns)
    how_long = f"for {took}" if len(occurrences) == 1 else f"{len(occurrences)} times, for up to {took},"
    inside = f" in {activity.name}" if activity else ""
    waiting = f" while {count_lanes(worst.counts[0], lane)} waited" if worst.counts[0] else ""
    hint = (
        "Find what blocks that call: data loading, a page fault, a lock or garbage collection."
        if activity
        else "Nothing recorded covers the gap. Profile with stacks to see what the host was doing."
    )
    return f"{lane.label} sat idle {how_long}{inside}{waiting}".rstrip(","), hint
