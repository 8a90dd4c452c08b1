"""One rank went idle inside a phase, far longer than its peers."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from rl_insight_tui.analysis.findings.cohorts import Cohort, Turn, lower_median
from rl_insight_tui.analysis.findings.model import Occurrence, how_long
from rl_insight_tui.analysis.findings.scene import Scene, Waits
from rl_insight_tui.analysis.host_activity import host_activity
from rl_insight_tui.analysis.lane_names import count_lanes, name_lanes
from rl_insight_tui.base.intervals import Intervals

KIND = "stall"
TIMES_PEERS_LONGEST_GAP = 4
MIN_SHARE_OF_PHASE = 0.05
_SAME_GAP_SHARE = 0.7
_MAX_HOSTS_READ = 16
_MIN_WORK_AFTER = 0.25  # of a gap that nobody waited for; with less, the rank had run out of work
_WAITING_CALL = re.compile(r"(?i)gloo|c10d|barrier|wait|synchronize|recv|all_?(reduce|gather)|broadcast")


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
        busy_ns = lower_median([turn.busy_ns for turn in cohort.turns])
        # A gap either made its rank late, or took the place of work that the peers did.
        reach_ns = {t: 2 * max(cohort.own_ns(t) - usual_ns, busy_ns - t.busy_ns) for t in cohort.turns}
        suspects = [turn for turn in cohort.turns if min(turn.idle_ns, reach_ns[turn]) >= min_ns]
        if not suspects:
            continue
        gaps = {turn: turn.gaps() - turn.idle_waits for turn in cohort.turns}
        peers_ns = lower_median([int(own.lengths_ns.max(initial=0)) for own in gaps.values()])
        min_ns = max(min_ns, TIMES_PEERS_LONGEST_GAP * peers_ns)
        long = [
            _Gap(turn, start_ns, end_ns)
            for turn in suspects
            for start_ns, end_ns in zip(gaps[turn].starts.tolist(), gaps[turn].ends.tolist(), strict=True)
            if min_ns <= end_ns - start_ns <= reach_ns[turn]
        ]
        delaying = {g for g in long if g.end_ns - g.start_ns <= 2 * (cohort.own_ns(g.turn) - usual_ns)}
        for together in _simultaneous([gap for gap in long if gap in delaying]):
            yield from _stall(scene, cohort, together)
        for together in _simultaneous([gap for gap in long if gap not in delaying]):
            yield from _lone_stall(scene, cohort, together)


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
    if waiters:
        yield _occurrence(scene, cohort, gaps, waits, waiters, min(gap_ns, cohort.lead_ns(turns)))
    else:
        yield from _lone_stall(scene, cohort, gaps)


def _lone_stall(scene: Scene, cohort: Cohort, gaps: list[_Gap]) -> Iterator[Occurrence]:
    """Nobody waited, so the rank itself may have: it must stop in mid-work, while most of its peers work."""
    turn, start_ns, end_ns = gaps[0]
    gap_ns = end_ns - start_ns

    def computed_ns(peer: Turn, first_ns: int, last_ns: int) -> int:
        ahead_ns = scene.ahead_ns(peer, turn)
        return peer.lane.timeline.compute.time_between(first_ns + ahead_ns, last_ns + ahead_ns)

    if start_ns <= turn.first_work_ns or computed_ns(turn, end_ns, turn.finish_ns) < _MIN_WORK_AFTER * gap_ns:
        return
    working = sum(2 * computed_ns(peer, start_ns, end_ns) > gap_ns for peer in cohort.turns)
    if 2 * working <= len(cohort.turns):
        return
    activity = host_activity(scene.run, turn.lane, start_ns, end_ns)
    if not (activity and _WAITING_CALL.search(activity.name)):
        yield _occurrence(scene, cohort, gaps, {}, 0, 0)


def _occurrence(
    scene: Scene, cohort: Cohort, gaps: list[_Gap], waits: Waits, waiters: int, delay_ns: int
) -> Occurrence:
    lost_ns = scene.charge(waits) + scene.charge(
        {t.lane: Intervals.between(first, last) for t, first, last in gaps}
    )
    for gap in gaps:
        # A lone stall did not lengthen the turn.
        gap.turn.explained_ns += gap.end_ns - gap.start_ns if waiters else 0
    culprits = _culprits(scene, gaps)
    lanes = sorted((gap.turn.lane for gap in culprits), key=lambda lane: scene.run.lane_numbers[lane.label])
    shown = next(gap for gap in culprits if gap.turn.lane is lanes[0])
    # A late start may lie before the phase that it held up.
    spans, middle_ns = shown.turn.lane.spans, (shown.start_ns + shown.end_ns) // 2
    index = spans.index_at(middle_ns)
    phase = cohort.phase if index is None else scene.run.phase_name(int(spans.phase[index]))
    return Occurrence(
        KIND,
        (tuple(lanes), phase),
        lanes,
        cohort.step,
        phase,
        shown.start_ns,
        shown.end_ns,
        lost_ns,
        delay_ns,
        partial(_explain, scene),
        (waiters + len(gaps) - len(culprits),),
        can_estimate=waiters > 0,
    )


def _explain(scene: Scene, occurrences: Sequence[Occurrence]) -> tuple[str, str]:
    worst = occurrences[0]
    lane, (waiters,) = worst.lanes[0], worst.counts
    activity = host_activity(scene.run, lane, worst.start_ns, worst.end_ns)
    inside = f" in {activity.name}" if activity else ""
    waiting = f" while {count_lanes(waiters, lane)} waited" if waiters else " while the other ranks worked"
    message = f"{name_lanes(worst.lanes)} sat idle {how_long(occurrences)}{inside}{waiting}"
    if activity:
        return (
            message,
            "Find what blocks that call: data loading, a page fault, a lock or garbage collection.",
        )
    return message, "Nothing recorded covers the gap. Profile with stacks to see what the host was doing."
