"""The lanes of one pool in one phase of one step: the ones that it is fair to compare."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median_low

import polars as pl

from rl_insight_tui.analysis.collectives.clocks import clock_offset_ns, clocks_compare
from rl_insight_tui.analysis.ranks import thresholds
from rl_insight_tui.analysis.ranks.own_time import own_time_ns
from rl_insight_tui.assemble.coverage import cut_short
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import NO_TIME, Intervals, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.run import Lane, Run, known_step, spans_frame
from rl_insight_tui.store.schema import STATE_COLUMNS


def noise_ns(lane: Lane) -> int:
    return thresholds.HOST_NOISE_NS if lane.host_only else thresholds.DEVICE_NOISE_NS


@memoize
def long_gaps(lane: Lane) -> Intervals:
    """Returns the lane's gaps that are more than noise."""
    return lane.timeline.idle.at_least(noise_ns(lane))


def without(few: Intervals, many: Intervals) -> Intervals:
    """Returns `few - many`, at a cost that does not grow with the steps that `many` covers."""
    if not len(few):
        return few
    near = slice(many.ends.searchsorted(few.starts[0], "right"), many.starts.searchsorted(few.ends[-1]))
    return few - many.where(near)


@dataclass(eq=False)
class RankPhase:
    """What one rank did in one phase of one step, on its own clock."""

    lane: Lane
    first_work_ns: int
    spans_ns: list[tuple[int, int, int]] = field(default_factory=list)  # start, end of work, end
    comm_ns: int = 0
    busy_ns: int = 0  # compute and copies
    idle_ns: int = 0  # before the end of work
    explained_ns: int = 0  # of its own time, by the findings so far
    profiler_time: Intervals = NO_TIME  # gaps before the end of work, in which the profiler held it up
    lead_in_ns: int = 0  # idle time left out of the part, since its range opens with the capture
    idle_waits: Intervals = NO_TIME  # gaps before the end of work, spent waiting for a peer
    waited_for: Lane | None = None

    def starting_at(self, start_ns: int) -> "RankPhase":
        """Returns it with the idle time since `start_ns` taken in, if that is before its start."""
        if start_ns >= self.start_ns:
            return self
        spans_ns = [(start_ns, *self.spans_ns[0][1:]), *self.spans_ns[1:]]
        return replace(self, spans_ns=spans_ns, idle_ns=self.idle_ns + self.start_ns - start_ns)

    @property
    def start_ns(self) -> int:
        return self.spans_ns[0][0]

    @property
    def finish_ns(self) -> int:
        return self.spans_ns[-1][1]

    @cached_property
    def took_ns(self) -> int:
        return sum(finish_ns - start_ns for start_ns, finish_ns, _ in self.spans_ns)

    @cached_property
    def working(self) -> Intervals:
        """Returns the time from each span's start to the end of its work. What follows is waiting."""
        if len(self.spans_ns) == 1:
            return Intervals.between(self.start_ns, self.finish_ns)
        bounds_ns = ints(self.spans_ns)
        return Intervals.of(bounds_ns[:, 0], bounds_ns[:, 1])

    def gaps(self) -> Intervals:
        return self.lane.timeline.idle_in(self.working)


def ahead_of_ns(run: Run, rank: RankPhase, other: RankPhase) -> int:
    """Returns what turns the other's times into this rank's. Without a trusted clock, they began together."""
    if clocks_compare(run, rank.lane, other.lane):
        return clock_offset_ns(run, rank.lane) - clock_offset_ns(run, other.lane)
    return rank.start_ns - other.start_ns


@dataclass(eq=False)
class PhaseGroup:
    pool: str
    step: int | None
    phase: str | None
    is_between_phases: bool
    ranks: list[RankPhase]

    @cached_property
    def noise_ns(self) -> int:
        return max(noise_ns(rank.lane) for rank in self.ranks)

    def own_ns(self, rank: RankPhase) -> int:
        """Returns a rank's time without its waiting. Between phases, idle time is waiting too."""
        own_ns = rank.busy_ns if self.is_between_phases else own_time_ns(rank.took_ns, rank.comm_ns)
        return own_ns - rank.explained_ns - (rank.idle_waits.total_ns if rank.waited_for else 0)

    def relieved(self, own_ns: Mapping[RankPhase, int]) -> "PhaseGroup":
        """Returns the group once findings have explained this much of its ranks' own time."""
        if not any(rank in own_ns for rank in self.ranks):
            return self
        ranks = [
            replace(p, explained_ns=p.explained_ns + own_ns[p]) if p in own_ns else p for p in self.ranks
        ]
        return replace(self, ranks=ranks)

    def usual_own_ns(self) -> int:
        return median_low([self.own_ns(rank) for rank in self.ranks])

    def unevenness_ns(self) -> dict[RankPhase, int]:
        """Returns each rank's own time beyond the quickest rank's."""
        least_ns = min(map(self.own_ns, self.ranks))
        return {rank: self.own_ns(rank) - least_ns for rank in self.ranks}

    def lead_ns(self, late: list[RankPhase]) -> int:
        """Returns how much sooner the phase could end if these were as quick as the slowest of the rest."""
        chosen = set(late)
        rest_ns = max((self.own_ns(rank) for rank in self.ranks if rank not in chosen), default=0)
        return max(0, max(self.own_ns(rank) for rank in late) - rest_ns)


def by_phase(groups: Iterable[PhaseGroup]) -> dict[tuple[str, str | None], list[PhaseGroup]]:
    """Returns the groups of all steps, by pool and phase."""
    return grouped(groups, lambda group: (group.pool, group.phase))


def _opens_with_a_stage(capture: Capture) -> bool:
    ranges = capture.ranges
    count = bisect_right(ranges.starts_ns, capture.summary.start_ns)
    return any(known_stage(name) for name in ranges.names[:count])


def phase_groups(run: Run, whole_steps: bool = False) -> list[PhaseGroup]:
    """Returns the groups of each phase, or with `whole_steps` those of a run that had no phases.

    Parts that a capture cut short are left out: they would make the whole ones look slow.
    """
    spans = spans_frame(run, [(a, a.spans.without_phases()) for a in run.lanes]) if whole_steps else run.spans
    has_phases = bool(run.phases) and not whole_steps
    by_key: defaultdict[tuple[str, int | None, str | None], dict[str, RankPhase]] = defaultdict(dict)
    partial = {lane.label: cut_short(run, lane) for lane in run.lanes if lane.partial}
    cut: set[RankPhase] = set()
    opened_ns = {lane.label: {c.start_ns - run.origin_ns: c for c in lane.captures} for lane in run.lanes}
    times = ("start_ns", "end_ns", "first_work_ns", "last_work_ns", *STATE_COLUMNS[:3])
    # Ray actors have their own rules, since an actor with no task is no fault.
    others = [lane.label for lane in run.lanes if lane.is_actor]
    rows = spans.filter(~pl.col("lane").is_in(others)).select("lane", "step", "phase", *times).rows()
    for label, step, phase, start_ns, end_ns, first_ns, finish_ns, *states_ns in rows:
        lead_in_ns = 0
        if (capture := opened_ns[label].get(start_ns)) and first_ns is not None:
            lead_in_ns = first_ns - start_ns if _opens_with_a_stage(capture) else 0
            start_ns = first_ns  # a profiler that started early makes no rank slow
        lane = run.lanes[run.lane_numbers[label]]
        ranks = by_key[lane.pool, step, phase]
        rank = ranks.get(label) or ranks.setdefault(
            label, RankPhase(lane, start_ns if first_ns is None else first_ns, lead_in_ns=lead_in_ns)
        )
        if lane.has_states:
            finish_ns = start_ns if finish_ns is None else finish_ns
            rank.comm_ns += states_ns[1]
            rank.busy_ns += states_ns[0] + states_ns[2]
            rank.idle_ns += finish_ns - start_ns - sum(states_ns)
        rank.spans_ns.append((start_ns, end_ns if finish_ns is None else finish_ns, end_ns))
        if label in partial and len(partial[label] & Intervals.between(start_ns, end_ns)):
            cut.add(rank)
    # Where records were lost, a lane's part is longer than it looks.
    for lane in run.lanes:
        for step, number in zip(
            lane.unknown_spans.step.tolist(), lane.unknown_spans.phase.tolist(), strict=True
        ):
            key = lane.pool, known_step(step), run.phase_name(number) if has_phases else None
            if lost := by_key.get(key, {}).get(lane.label):
                cut.add(lost)
    groups = []
    for (pool, step, phase), ranks in by_key.items():
        whole = [t for t in ranks.values() if t not in cut and (t.took_ns or phase is None)]
        if whole and phase is not None:  # a lane that lacks one of the phase's calls lacks a capture
            calls = Counter(len(rank.spans_ns) for rank in whole)
            usual = max(calls, key=lambda count: (calls[count], count))
            whole = [rank for rank in whole if len(rank.spans_ns) == usual]
        if whole:
            groups.append(PhaseGroup(pool, step, phase, phase is None and has_phases, whole))
    return groups
