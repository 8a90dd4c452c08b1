"""The lanes of one pool in one phase of one step: the ones that it is fair to compare."""

from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from rl_insight_tui.analysis.coverage import cut_short
from rl_insight_tui.analysis.ray import is_ray
from rl_insight_tui.base.intervals import NO_TIME, Intervals, ints
from rl_insight_tui.formats.stages import known_stage
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.run import Lane, Run
from rl_insight_tui.store.schema import STATE_COLUMNS

# Shorter delays are noise. A host's scheduler alone holds a process back for tens of milliseconds.
DEVICE_NOISE_NS, HOST_NOISE_NS = 2_000_000, 50_000_000


def noise_ns(lane: Lane) -> int:
    return HOST_NOISE_NS if lane.host_only else DEVICE_NOISE_NS


def lower_median(values: list[int]) -> int:
    """The lower of two middles, so that half of the lanes can stand out."""
    return sorted(values)[(len(values) - 1) // 2]


@dataclass(eq=False)
class Turn:
    """One lane's part in a cohort, on its own clock."""

    lane: Lane
    first_work_ns: int
    spans_ns: list[tuple[int, int, int]] = field(default_factory=list)  # start, end of work, end
    comm_ns: int = 0
    busy_ns: int = 0  # compute and copies
    idle_ns: int = 0  # before the end of work
    explained_ns: int = 0  # of its own time, by the findings so far
    lead_in_ns: int = 0  # idle time left out of the turn, since its range opens with the capture
    idle_waits: Intervals = NO_TIME  # gaps before the end of work, spent waiting for a peer
    waited_for: "Turn | None" = None

    def start_at(self, start_ns: int) -> None:
        """Take in the idle time since `start_ns`, if that is before the start."""
        if start_ns < self.start_ns:
            self.idle_ns += self.start_ns - start_ns
            self.spans_ns[0] = start_ns, *self.spans_ns[0][1:]
            for cached in ("took_ns", "working"):
                vars(self).pop(cached, None)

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
        """From each span's start to the end of its work. What follows is waiting."""
        bounds_ns = ints(self.spans_ns)
        return Intervals.of(bounds_ns[:, 0], bounds_ns[:, 1])

    def gaps(self) -> Intervals:
        return self.lane.timeline.idle_in(self.working)


@dataclass(eq=False)
class Cohort:
    pool: str
    step: int | None
    phase: str | None
    is_between_phases: bool
    turns: list[Turn]

    @cached_property
    def noise_ns(self) -> int:
        return max(noise_ns(turn.lane) for turn in self.turns)

    def own_ns(self, turn: Turn) -> int:
        """The turn without its waiting. Between phases, idle time is waiting too."""
        own_ns = turn.busy_ns if self.is_between_phases else turn.took_ns - turn.comm_ns
        return own_ns - turn.explained_ns - (turn.idle_waits.total_ns if turn.waited_for else 0)

    def usual_own_ns(self) -> int:
        return lower_median([self.own_ns(turn) for turn in self.turns])

    def lead_ns(self, late: list[Turn]) -> int:
        """How much sooner the phase could end if these were as quick as the slowest of the rest."""
        chosen = set(late)
        rest_ns = max((self.own_ns(turn) for turn in self.turns if turn not in chosen), default=0)
        return max(0, max(self.own_ns(turn) for turn in late) - rest_ns)


def _opens_with_a_stage(capture: Capture) -> bool:
    ranges = capture.ranges
    count = bisect_right(ranges.starts_ns, capture.digest.start_ns)
    return any(known_stage(name) for name in ranges.names[:count])


def find_cohorts(run: Run) -> list[Cohort]:
    """Turns that a capture cut short are left out: they would make the whole ones look slow."""
    by_key: defaultdict[tuple[str, int | None, str | None], dict[str, Turn]] = defaultdict(dict)
    partial = {lane.label: cut_short(run, lane) for lane in run.lanes if lane.partial}
    cut: set[Turn] = set()
    opened_ns = {lane.label: {c.start_ns - run.origin_ns: c for c in lane.captures} for lane in run.lanes}
    times = ("start_ns", "end_ns", "first_work_ns", "last_work_ns", *STATE_COLUMNS[:3])
    # Timers and Ray actors have their own detectors: validation is no fault, nor is an actor with no task.
    others = [lane.label for lane in run.lanes if lane.reconstructed or is_ray(lane)]
    rows = run.spans.filter(~pl.col("lane").is_in(others)).select("lane", "step", "phase", *times).rows()
    for label, step, phase, start_ns, end_ns, first_ns, finish_ns, *states_ns in rows:
        lead_in_ns = 0
        if (capture := opened_ns[label].get(start_ns)) and first_ns is not None:
            lead_in_ns = first_ns - start_ns if _opens_with_a_stage(capture) else 0
            start_ns = first_ns  # a profiler that started early makes no rank slow
        lane = run.lanes[run.lane_numbers[label]]
        turns = by_key[lane.pool, step, phase]
        turn = turns.get(label) or turns.setdefault(
            label, Turn(lane, start_ns if first_ns is None else first_ns, lead_in_ns=lead_in_ns)
        )
        if lane.has_states:
            finish_ns = start_ns if finish_ns is None else finish_ns
            turn.comm_ns += states_ns[1]
            turn.busy_ns += states_ns[0] + states_ns[2]
            turn.idle_ns += finish_ns - start_ns - sum(states_ns)
        turn.spans_ns.append((start_ns, end_ns if finish_ns is None else finish_ns, end_ns))
        if label in partial and len(partial[label] & Intervals.between(start_ns, end_ns)):
            cut.add(turn)
    cohorts = []
    for (pool, step, phase), turns in by_key.items():
        whole = [t for t in turns.values() if t not in cut and (t.took_ns or phase is None)]
        if whole and phase is not None:  # a lane that lacks one of the phase's calls lacks a capture
            calls = Counter(len(turn.spans_ns) for turn in whole)
            usual = max(calls, key=lambda count: (calls[count], count))
            whole = [turn for turn in whole if len(turn.spans_ns) == usual]
        if whole:
            cohorts.append(Cohort(pool, step, phase, phase is None and bool(run.phases), whole))
    return cohorts
