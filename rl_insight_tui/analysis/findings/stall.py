"""One rank went idle inside a phase, far longer than its peers."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from rl_insight_tui.analysis.findings.cohorts import Cohort, Turn, lower_median
from rl_insight_tui.analysis.findings.model import Occurrence, count_lanes, how_long, name_lanes
from rl_insight_tui.analysis.findings.scene import Scene, stretch
from rl_insight_tui.analysis.host_activity import host_activity

KIND = "stall"
TIMES_PEERS_LONGEST_GAP = 4
MIN_SHARE_OF_PHASE = 0.05
_SAME_GAP_SHARE = 0.7
_MAX_HOSTS_READ = 16


class _Gap(NamedTuple):
    turn: Turn
    start_ns: int
    end_ns: int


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
        gaps = {turn: turn.working & turn.lane.timeline.idle for turn in cohort.turns}
        peers_ns = lower_median([int((own.ends - own.starts).max(initial=0)) for own in gaps.values()])
        min_ns = max(min_ns, TIMES_PEERS_LONGEST_GAP * peers_ns)
        long = [
            _Gap(turn, start_ns, end_ns)
            for turn in suspects
            for start_ns, end_ns in zip(gaps[turn].starts.tolist(), gaps[turn].ends.tolist(), strict=True)
            if min_ns <= end_ns - start_ns <= 2 * (cohort.own_ns(turn) - usual_ns)
        ]
        for together in _simultaneous(long):
            yield from _stall(scene, cohort, together)


def _simultaneous(gaps: list[_Gap]) -> list[list[_Gap]]:
    """The ranks of a replica stop together. Times count from the phase's start, so clocks do not matter."""

    def within_phase(gap: _Gap) -> tuple[int, int]:
        return gap.start_ns - gap.turn.start_ns, gap.end_ns - gap.turn.start_ns

    groups: list[list[_Gap]] = []
    for gap in sorted(gaps, key=within_phase):
        start_ns, end_ns = within_phase(gap)
        first_ns, last_ns = within_phase(groups[-1][0]) if groups else (0, 0)
        if (
            min(end_ns, last_ns) - start_ns < _SAME_GAP_SHARE * (max(end_ns, last_ns) - first_ns)
            or not groups
        ):
            groups.append([])
        groups[-1].append(gap)
    return groups


def _culprits(scene: Scene, gaps: list[_Gap]) -> list[_Gap]:
    """Of ranks that stopped together, those whose host was busy in an operator kept the others waiting."""
    if not 1 < len(gaps) <= _MAX_HOSTS_READ:
        return gaps
    activities = [host_activity(scene.run, gap.turn.lane, gap.start_ns, gap.end_ns) for gap in gaps]
    return [gap for gap, found in zip(gaps, activities, strict=True) if found and found.is_work] or gaps


def _stall(scene: Scene, cohort: Cohort, gaps: list[_Gap]) -> Iterator[Occurrence]:
    turns = [gap.turn for gap in gaps]
    gap_ns = min(gap.end_ns - gap.start_ns for gap in gaps)
    resumed_ns = {gap.turn.lane.label: gap.end_ns for gap in gaps}
    held_up = scene.held_up_by(turns).filter(
        pl.col("root_ns") >= pl.col("root").replace_strict(resumed_ns, return_dtype=pl.Int64),
        4 * pl.col("wait_ns").max().over("match") >= gap_ns,
    )
    # Once a lane has waited about as long as the gap, its later waits have another cause.
    waited_ns = (pl.col("lost_ns").cum_sum() - pl.col("lost_ns")).over("lane")
    waits = scene.waits_for(cohort, turns, held_up.filter(4 * waited_ns < 3 * gap_ns), at_most_ns=gap_ns)
    waiters = sum(4 * time.total_ns >= gap_ns for time in waits.values())
    if not waiters:
        return
    delay_ns = min(gap_ns, cohort.lead_ns(turns))
    lost_ns = scene.charge(waits) + scene.charge({t.lane: stretch(first, last) for t, first, last in gaps})
    for gap in gaps:
        gap.turn.explained_ns += gap.end_ns - gap.start_ns
    culprits = _culprits(scene, gaps)
    lanes = sorted((gap.turn.lane for gap in culprits), key=lambda lane: scene.run.lane_numbers[lane.label])
    shown = next(gap for gap in culprits if gap.turn.lane is lanes[0])
    yield Occurrence(
        KIND,
        (tuple(lanes), cohort.phase),
        lanes,
        cohort.step,
        cohort.phase,
        shown.start_ns,
        shown.end_ns,
        lost_ns,
        delay_ns,
        partial(_explain, scene),
        (waiters + len(gaps) - len(culprits),),
    )


def _explain(scene: Scene, occurrences: Sequence[Occurrence]) -> tuple[str, str]:
    worst = occurrences[0]
    lane, (waiters,) = worst.lanes[0], worst.counts
    activity = host_activity(scene.run, lane, worst.start_ns, worst.end_ns)
    inside = f" in {activity.name}" if activity else ""
    waiting = f" while {count_lanes(waiters, lane)} waited"
    message = f"{name_lanes(worst.lanes)} sat idle {how_long(occurrences)}{inside}{waiting}"
    if activity:
        return (
            message,
            "Find what blocks that call: data loading, a page fault, a lock or garbage collection.",
        )
    return message, "Nothing recorded covers the gap. Profile with stacks to see what the host was doing."
