"""Idle time before a rank's first work in a phase, which counts as its own if its peers had begun."""

from statistics import median_low

from rl_insight_tui.analysis.collectives.clocks import clock_offset_ns
from rl_insight_tui.analysis.ranks import thresholds
from rl_insight_tui.analysis.ranks.calls import Calls
from rl_insight_tui.analysis.ranks.phase_groups import PhaseGroup, RankPhase
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.store.run import Run


def count_late_starts(run: Run, calls: Calls, group: PhaseGroup) -> None:
    """Moves the start of each late part back, over idle time only, to when its peers began to work."""
    parts = [part for part in group.parts if part.lane.has_states and part.took_ns]
    if group.is_between_phases or len(parts) < 2:
        return
    spans_ns = sorted(part.finish_ns - part.first_work_ns for part in parts)
    usual_ns = spans_ns[len(spans_ns) // 2]
    min_ns = max(group.noise_ns, thresholds.MIN_SHARE_OF_PHASE * usual_ns)
    first_ns = median_low([part.first_work_ns - clock_offset_ns(run, part.lane) for part in parts])
    lead_in_ns = median_low([part.lead_in_ns for part in parts])
    by_number = dict(zip(calls.numbers(parts), parts, strict=True))
    for part in parts:
        # The range shows it, and the clock agrees: a range that only opened early delays nobody.
        late_ns = min(
            part.lead_in_ns - lead_in_ns, part.first_work_ns - clock_offset_ns(run, part.lane) - first_ns
        )
        # Ranks that meet in collectives finish together, so a late starter has the shorter part.
        if len(calls.match) and usual_ns - (part.finish_ns - part.first_work_ns) >= min_ns:
            late_ns = max(late_ns, _kept_waiting_ns(calls, part, by_number))
        if late_ns < min_ns:
            continue
        before = part.lane.timeline.idle_in(
            Intervals.between(part.first_work_ns - late_ns, part.first_work_ns)
        )
        if len(before) and before.ends[-1] == part.first_work_ns:
            part.start_at(int(before.starts[-1]))


def _kept_waiting_ns(calls: Calls, part: RankPhase, by_number: dict[int, RankPhase]) -> int:
    """How much later it began than those who waited in its first collective. All leave that together."""
    own, waiters = calls.of([part]), calls.held_up_by([part])
    if not len(own):
        return 0
    took_ns = calls.end_ns[own[0]] - part.first_work_ns
    late_ns = [
        int(min(calls.wait_ns[row], calls.end_ns[row] - peer.first_work_ns - took_ns))
        for row in waiters[calls.match[waiters] == calls.match[own[0]]]
        if (peer := by_number.get(calls.lane[row]))
    ]
    return median_low(late_ns) if late_ns else 0
