"""What the rules judge by: the ranks in each phase, their waits, and the time that is explained already."""

from collections.abc import Mapping, Sequence
from copy import copy

from rl_insight_tui.analysis.collectives.clocks import clock_offset_ns, clocks_compare
from rl_insight_tui.analysis.collectives.matches import match_communication
from rl_insight_tui.analysis.ranks.phase_groups import PhaseGroup, RankPhase, without
from rl_insight_tui.analysis.replay.pipelines import avoidable_waits
from rl_insight_tui.analysis.steps import steps_ns, usual_step_ns
from rl_insight_tui.analysis.waits.calls import call_index
from rl_insight_tui.analysis.waits.inside_phases import groups_of, meets_only_in_calls
from rl_insight_tui.analysis.waits.pools import device_pools
from rl_insight_tui.base.grouping import runs_of
from rl_insight_tui.base.intervals import NO_TIME, Intervals, Ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.store.lane_time import LaneTime
from rl_insight_tui.store.run import Lane, Run

Waits = dict[Lane, Intervals]


@memoize
def evidence_of(run: Run) -> "Evidence":
    return Evidence(run)


class Evidence:
    """A run as the rules see it. It never changes: `after` gives what is left once some time is explained."""

    def __init__(self, run: Run) -> None:
        self.run, self.groups, self.pools = run, groups_of(run), device_pools(run)
        self.matches, self.calls = match_communication(run), call_index(run)
        self.charged: Mapping[Lane, Intervals] = dict.fromkeys(run.lanes, NO_TIME)

    def after(self, time: LaneTime, own_ns: Mapping[RankPhase, int] | None = None) -> "Evidence":
        """Returns the evidence with this time charged.

        `own_ns` is how much of its own time each rank is relieved of.
        """
        left, charged = copy(self), dict(self.charged)
        for number, rows in time.rows_by_lane():
            lane, new = self.run.lanes[number], Intervals.of(time.starts_ns[rows], time.ends_ns[rows])
            charged[lane] = Intervals.union([charged[lane], new])
        left.charged = charged
        if own_ns:
            left.groups = [group.relieved(own_ns) for group in self.groups]
        return left

    def offset_ns(self, lane: Lane) -> int:
        return clock_offset_ns(self.run, lane)

    def lane_time(self, times: Waits) -> LaneTime:
        return LaneTime.of(self.run, times)

    @property
    def usual_step_ns(self) -> int:
        return usual_step_ns(self.run)

    @property
    def steps_ns(self) -> dict[int, int]:
        return steps_ns(self.run)

    def phase_window(self, group: PhaseGroup, ranks: Sequence[RankPhase]) -> Waits:
        """Returns each lane's time in the phase, and what follows until the last lane has finished."""
        last_ns = max(rank.finish_ns - self.offset_ns(rank.lane) for rank in group.ranks)
        return {
            rank.lane: Intervals.union(
                [rank.working, Intervals.between(rank.finish_ns, last_ns + self.offset_ns(rank.lane))]
            )
            for rank in ranks
        }

    def avoidable_waits(self, group: PhaseGroup, ranks: Sequence[RankPhase]) -> Waits:
        """Returns these ranks' unexplained waits for others in the phase, without a pipeline's bubble."""
        waits = avoidable_waits(self.run)
        return {
            lane: without(window & waits.get(lane, NO_TIME), self.charged[lane])
            for lane, window in self.phase_window(group, ranks).items()
        }

    def waits_for(
        self, group: PhaseGroup, late: list[RankPhase], held_up: Ints, at_most_ns: int | None = None
    ) -> Waits:
        """Returns the time that `late` cost the others: in these collectives, in idle waits, and after
        finishing.
        """
        waits: Waits = {}
        calls = self.calls
        ends_ns, waits_ns = calls.end_ns[held_up], calls.wait_ns[held_up]
        for number, rows in runs_of(calls.lane[held_up]):
            lane = self.run.lanes[number]
            waits[lane] = Intervals.of(ends_ns[rows] - waits_ns[rows], ends_ns[rows]) & lane.timeline.comm
        if not group.is_between_phases:
            last, chosen = max(late, key=lambda rank: rank.took_ns), set(late)
            slow = {rank.lane for rank in late}
            for rank in group.ranks:
                early_ns = 0 if rank in chosen else self.earlier_ns(rank, last)
                if not early_ns and rank.waited_for not in slow:
                    continue  # as all do when a collective ends the phase
                end_ns = rank.finish_ns + early_ns
                after = Intervals.between(end_ns - min(early_ns, at_most_ns or early_ns), end_ns)
                after = without(after, rank.lane.timeline.compute)
                idle = rank.idle_waits if rank.waited_for in slow and rank not in chosen else NO_TIME
                if at_most_ns and len(idle):
                    idle = idle.last(max(0, at_most_ns - after.total_ns))
                waits[rank.lane] = Intervals.union([waits.get(rank.lane, NO_TIME), after, idle])
        return {lane: time for lane, time in waits.items() if len(time)}

    def earlier_ns(self, rank: RankPhase, last: RankPhase) -> int:
        """Returns how much sooner a rank finished.

        Durations decide, and a trusted clock can only lessen it.
        """
        early_ns = last.took_ns - rank.took_ns
        if clocks_compare(self.run, rank.lane, last.lane):
            skew_ns = self.offset_ns(last.lane) - self.offset_ns(rank.lane)
            early_ns = min(early_ns, last.finish_ns - rank.finish_ns - skew_ns)
        elif meets_only_in_calls(self.run):
            return 0  # Nothing shows that they began together.
        return max(0, early_ns)
