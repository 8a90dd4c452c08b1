"""Idle time before a rank's first work in a phase, which counts as its own if its peers had begun."""

import polars as pl

from rl_insight_tui.analysis.findings.cohorts import Cohort, Turn, lower_median
from rl_insight_tui.analysis.findings.scene import Scene
from rl_insight_tui.base.intervals import Intervals

MIN_SHARE_OF_PHASE = 0.05


def count_late_starts(scene: Scene, cohort: Cohort) -> None:
    """Moves the start of each late turn back, over idle time only, to when its peers began to work."""
    turns = [turn for turn in cohort.turns if turn.lane.has_states and turn.took_ns]
    if cohort.is_between_phases or len(turns) < 2:
        return
    spans_ns = sorted(turn.finish_ns - turn.first_work_ns for turn in turns)
    usual_ns = spans_ns[len(spans_ns) // 2]
    min_ns = max(cohort.noise_ns, MIN_SHARE_OF_PHASE * usual_ns)
    first_ns = lower_median([turn.first_work_ns - scene.offset_ns(turn.lane) for turn in turns])
    lead_in_ns = lower_median([turn.lead_in_ns for turn in turns])
    by_label = {turn.lane.label: turn for turn in turns}
    for turn in turns:
        # The range shows it, and the clock agrees: a range that only opened early delays nobody.
        late_ns = min(
            turn.lead_in_ns - lead_in_ns, turn.first_work_ns - scene.offset_ns(turn.lane) - first_ns
        )
        # Ranks that meet in collectives finish together, so a late starter has the shorter turn.
        if len(scene.matches) and usual_ns - (turn.finish_ns - turn.first_work_ns) >= min_ns:
            late_ns = max(late_ns, _kept_waiting_ns(scene, turn, by_label))
        if late_ns < min_ns:
            continue
        before = turn.lane.timeline.idle_in(
            Intervals.between(turn.first_work_ns - late_ns, turn.first_work_ns)
        )
        if len(before) and before.ends[-1] == turn.first_work_ns:
            turn.start_at(int(before.starts[-1]))


def _kept_waiting_ns(scene: Scene, turn: Turn, by_label: dict[str, Turn]) -> int:
    """How much later it began than those who waited in its first collective. All leave that together."""
    first = scene.collectives_of(turn).head(1)
    if first.is_empty():
        return 0
    own = first.row(0, named=True)
    waiters = scene.held_up_by([turn]).filter(pl.col("match") == own["match"])
    late_ns = [
        min(wait_ns, end_ns - by_label[label].first_work_ns - (own["end_ns"] - turn.first_work_ns))
        for label, end_ns, wait_ns in waiters.select("lane", "end_ns", "wait_ns").rows()
        if label in by_label
    ]
    return lower_median(late_ns) if late_ns else 0
