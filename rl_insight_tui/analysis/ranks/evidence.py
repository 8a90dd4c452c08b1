"""What the rules judge by: the ranks in each phase, their waits, and the time that is explained already."""

from collections.abc import Mapping
from copy import copy
from functools import cached_property

import polars as pl

from rl_insight_tui.analysis.collectives.clocks import clocks_compare, offsets_ns, on_common_clock
from rl_insight_tui.analysis.collectives.waits import match_communication
from rl_insight_tui.analysis.ranks import thresholds
from rl_insight_tui.analysis.ranks.calls import Calls
from rl_insight_tui.analysis.ranks.host_barriers import mark_host_barriers
from rl_insight_tui.analysis.ranks.idle_waits import mark_idle_waits
from rl_insight_tui.analysis.ranks.late_starts import count_late_starts
from rl_insight_tui.analysis.ranks.phase_groups import PhaseGroup, RankPhase, long_gaps, phase_groups, without
from rl_insight_tui.analysis.summary import DURATION_NS
from rl_insight_tui.assemble.coverage import cut_short
from rl_insight_tui.base.grouping import grouped, runs_of
from rl_insight_tui.base.intervals import NO_TIME, Intervals, Ints, ints
from rl_insight_tui.base.memo import once_each, once_each_part
from rl_insight_tui.store.idle_causes import kept_causes
from rl_insight_tui.store.lane_time import LaneTime
from rl_insight_tui.store.run import Lane, Run

Waits = dict[Lane, Intervals]


@once_each
def evidence_of(run: Run) -> "Evidence":
    evidence = Evidence(run)
    for group in evidence.groups:
        mark_idle_waits(run, group)
        mark_host_barriers(run, group)
        count_late_starts(run, evidence.calls, group)
        _excuse_the_profiler(run, group)
    return evidence


@once_each_part
def _held_by_profiler(run: Run, lane: Lane) -> Intervals:
    return Intervals.union([lane.profiler_time, kept_causes(run, lane).profiler & long_gaps(lane)])


def _excuse_the_profiler(run: Run, group: PhaseGroup) -> None:
    """Time that the profiler took from a rank is not that rank's own."""
    own_ns = [group.own_ns(part) for part in group.parts]
    if group.is_between_phases or max(own_ns) - min(own_ns) < group.noise_ns:
        return
    for part in group.parts:
        if part.idle_ns < max(group.noise_ns, thresholds.MIN_SHARE_OF_PHASE * part.took_ns):
            continue
        if len(held := _held_by_profiler(run, part.lane) & part.working):
            part.profiler_time = part.lane.timeline.idle_in(held) - part.idle_waits
            part.explained_ns += part.profiler_time.total_ns


class Evidence:
    """Never changed once it is built. `after` gives what is left when some time has been explained."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.groups = phase_groups(run)
        self.matches = match_communication(run)
        self.calls = Calls(run, self.matches)
        self.charged: Mapping[Lane, Intervals] = dict.fromkeys(run.lanes, NO_TIME)
        self._offsets_ns = offsets_ns(run)

    def after(self, time: LaneTime, own_ns: Mapping[RankPhase, int] | None = None) -> "Evidence":
        """`own_ns` is how much of its own time each rank is relieved of."""
        left, charged = copy(self), dict(self.charged)
        for number, rows in time.rows_by_lane():
            lane, new = self.run.lanes[number], Intervals.of(time.starts_ns[rows], time.ends_ns[rows])
            charged[lane] = Intervals.union([charged[lane], new])
        left.charged = charged
        if own_ns:
            left.groups = [group.relieved(own_ns) for group in self.groups]
        return left

    def offset_ns(self, lane: Lane) -> int:
        return self._offsets_ns.get(lane.label, 0)

    def whole_captures(self, lane: Lane) -> Intervals:
        """A partial capture may have lost its kernels, so its idle time proves nothing."""
        return lane.timeline.captured - cut_short(self.run, lane)

    def lane_time(self, times: Waits) -> LaneTime:
        return LaneTime.of(self.run, times)

    @cached_property
    def pools(self) -> dict[str, list[Lane]]:
        return grouped((a for a in self.run.lanes if a.has_states and not a.is_actor), lambda lane: lane.pool)

    @cached_property
    def offsets_ns(self) -> Ints:
        return ints([self.offset_ns(lane) for lane in self.run.lanes])

    @cached_property
    def usual_step_ns(self) -> int:
        """A lane's captured time in one step."""
        times = self.run.spans.group_by("lane", "step").agg(time_ns=DURATION_NS.sum())
        return int(times.select(pl.col("time_ns").median()).item() or 0)

    @cached_property
    def steps_ns(self) -> dict[int, int]:
        bounds = self.run.lane_steps.with_columns(on_common_clock(self.run, "start_ns", "end_ns"))
        return dict(bounds.group_by("step").agg(pl.max("end_ns") - pl.min("start_ns")).rows())

    def waits_for(
        self, group: PhaseGroup, late: list[RankPhase], held_up: Ints, at_most_ns: int | None = None
    ) -> Waits:
        """Time that `late` cost the others: in these collectives, in idle waits, and after finishing."""
        waits: Waits = {}
        calls = self.calls
        ends_ns, waits_ns = calls.end_ns[held_up], calls.wait_ns[held_up]
        for number, rows in runs_of(calls.lane[held_up]):
            lane = self.run.lanes[number]
            waits[lane] = Intervals.of(ends_ns[rows] - waits_ns[rows], ends_ns[rows]) & lane.timeline.comm
        if not group.is_between_phases:
            last, chosen = max(late, key=lambda part: part.took_ns), set(late)
            slow = {part.lane for part in late}
            for part in group.parts:
                early_ns = 0 if part in chosen else self.earlier_ns(part, last)
                if not early_ns and part.waited_for not in slow:
                    continue  # as all do when a collective ends the phase
                end_ns = part.finish_ns + early_ns
                after = Intervals.between(end_ns - min(early_ns, at_most_ns or early_ns), end_ns)
                after = without(after, part.lane.timeline.compute)
                idle = part.idle_waits if part.waited_for in slow and part not in chosen else NO_TIME
                if at_most_ns and len(idle):
                    idle = idle.last(max(0, at_most_ns - after.total_ns))
                waits[part.lane] = Intervals.union([waits.get(part.lane, NO_TIME), after, idle])
        return {lane: time for lane, time in waits.items() if len(time)}

    def earlier_ns(self, part: RankPhase, last: RankPhase) -> int:
        """How much sooner a part finished. Durations decide, and a trusted clock can only lessen it."""
        early_ns = last.took_ns - part.took_ns
        if clocks_compare(self.run, part.lane, last.lane):
            skew_ns = self.offset_ns(last.lane) - self.offset_ns(part.lane)
            early_ns = min(early_ns, last.finish_ns - part.finish_ns - skew_ns)
        return max(0, early_ns)
