"""Idle time before a rank's first work in a phase, which counts as its own if its peers had begun."""

from collections.abc import Sequence
from typing import Protocol

import polars as pl

from rl_insight_tui.analysis.ranks import thresholds
from rl_insight_tui.analysis.ranks.phase_groups import PhaseGroup, RankPhase, lower_median
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.store.run import Lane


class _Evidence(Protocol):
    matches: pl.DataFrame

    def offset_ns(self, lane: Lane) -> int: ...
    def collectives_of(self, part: RankPhase) -> pl.DataFrame: ...
    def held_up_by(self, parts: Sequence[RankPhase]) -> pl.DataFrame: ...


def count_late_starts(evidence: _Evidence, group: PhaseGroup) -> None:
    """Moves the start of each late part back, over idle time only, to when its peers began to work."""
    parts = [part for part in group.parts if part.lane.has_states and part.took_ns]
    if group.is_between_phases or len(parts) < 2:
        return
    spans_ns = sorted(part.finish_ns - part.first_work_ns for part in parts)
    usual_ns = spans_ns[len(spans_ns) // 2]
    min_ns = max(group.noise_ns, thresholds.MIN_SHARE_OF_PHASE * usual_ns)
    first_ns = lower_median([part.first_work_ns - evidence.offset_ns(part.lane) for part in parts])
    lead_in_ns = lower_median([part.lead_in_ns for part in parts])
    by_label = {part.lane.label: part for part in parts}
    for part in parts:
        # The range shows it, and the clock agrees: a range that only opened early delays nobody.
        late_ns = min(
            part.lead_in_ns - lead_in_ns, part.first_work_ns - evidence.offset_ns(part.lane) - first_ns
        )
        # Ranks that meet in collectives finish together, so a late starter has the shorter part.
        if len(evidence.matches) and usual_ns - (part.finish_ns - part.first_work_ns) >= min_ns:
            late_ns = max(late_ns, _kept_waiting_ns(evidence, part, by_label))
        if late_ns < min_ns:
            continue
        before = part.lane.timeline.idle_in(
            Intervals.between(part.first_work_ns - late_ns, part.first_work_ns)
        )
        if len(before) and before.ends[-1] == part.first_work_ns:
            part.start_at(int(before.starts[-1]))


def _kept_waiting_ns(evidence: _Evidence, part: RankPhase, by_label: dict[str, RankPhase]) -> int:
    """How much later it began than those who waited in its first collective. All leave that together."""
    first = evidence.collectives_of(part).head(1)
    if first.is_empty():
        return 0
    own = first.row(0, named=True)
    waiters = evidence.held_up_by([part]).filter(pl.col("match") == own["match"])
    late_ns = [
        min(wait_ns, end_ns - by_label[label].first_work_ns - (own["end_ns"] - part.first_work_ns))
        for label, end_ns, wait_ns in waiters.select("lane", "end_ns", "wait_ns").rows()
        if label in by_label
    ]
    return lower_median(late_ns) if late_ns else 0
