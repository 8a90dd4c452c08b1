"""What the detectors share: the run's cohorts, its waits, and the ledger of time already charged."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import polars as pl

from rl_insight_tui.analysis.clocks import clock_name, corrections_ns, estimate_clocks
from rl_insight_tui.analysis.collectives import match_communication
from rl_insight_tui.analysis.coverage import cut_short
from rl_insight_tui.analysis.findings.cohorts import Cohort, Turn, find_cohorts, noise_ns
from rl_insight_tui.analysis.findings.idle_waits import mark_idle_waits
from rl_insight_tui.analysis.findings.model import Occurrence
from rl_insight_tui.analysis.ray import is_ray
from rl_insight_tui.analysis.summary import DURATION_NS
from rl_insight_tui.base.intervals import NO_TIME, Intervals, locate
from rl_insight_tui.formats.stages import known_stage
from rl_insight_tui.loader.runs import UNRELATED
from rl_insight_tui.store.run import NONE, Lane, Run

Waits = dict[Lane, Intervals]


class Scene:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.cohorts = find_cohorts(run)
        self.matches = match_communication(run)
        self.clocks = estimate_clocks(run)
        self.occurrences: list[Occurrence] = []
        self.charged: defaultdict[Lane, Intervals] = defaultdict(lambda: NO_TIME)
        self.is_verl = any(known_stage(phase) for phase in run.phases)
        self.is_one_run = all(problem.kind != UNRELATED for problem in run.problems)  # or steps span both
        self._long_gaps: dict[Lane, Intervals] = {}
        self._offsets_ns = corrections_ns(self.clocks)
        self._references = {lane: clock.reference for clock in self.clocks for lane in clock.lanes}
        for cohort in self.cohorts:
            mark_idle_waits(cohort, self.ahead_ns)

    def lane(self, label: str) -> Lane:
        return self.run.lanes[self.run.lane_numbers[label]]

    def offset_ns(self, lane: Lane) -> int:
        return self._offsets_ns.get(lane.label, 0)

    def clocks_compare(self, one: Lane, other: Lane) -> bool:
        first, second = (self._references.get(lane.label, clock_name(lane)) for lane in (one, other))
        return first == second

    def ahead_ns(self, turn: Turn, other: Turn) -> int:
        """What turns the other's times into this turn's. Without a trusted clock, they began together."""
        if self.clocks_compare(turn.lane, other.lane):
            return self.offset_ns(turn.lane) - self.offset_ns(other.lane)
        return turn.start_ns - other.start_ns

    def whole_captures(self, lane: Lane) -> Intervals:
        """A partial capture may have lost its kernels, so its idle time proves nothing."""
        return lane.timeline.captured - cut_short(self.run, lane)

    def long_gaps(self, lane: Lane) -> Intervals:
        """Those that are more than noise."""
        if lane not in self._long_gaps:
            self._long_gaps[lane] = lane.timeline.idle.at_least(noise_ns(lane))
        return self._long_gaps[lane]

    def charge(self, waits: Waits) -> int:
        """Enter lane-time in the ledger, and return how much of it was not there yet."""
        lost_ns = 0
        for lane, time in waits.items():
            before = self.charged[lane]
            self.charged[lane] = Intervals.union([before, time])
            lost_ns += self.charged[lane].total_ns - before.total_ns
        return lost_ns

    @cached_property
    def pools(self) -> dict[str, list[Lane]]:
        pools = defaultdict(list)
        for lane in self.run.lanes:
            if lane.has_states and not is_ray(lane):
                pools[lane.pool].append(lane)
        return dict(pools)

    @cached_property
    def usual_step_ns(self) -> int:
        """A lane's captured time in one step."""
        times = self.run.spans.group_by("lane", "step").agg(time_ns=DURATION_NS.sum())
        return int(times.select(pl.col("time_ns").median()).item() or 0)

    def step_ns(self, step: int | None) -> int | None:
        return self._steps_ns.get(step)

    @cached_property
    def _steps_ns(self) -> dict[int | None, int]:
        offset_ns = pl.col("lane").replace_strict(self._offsets_ns, default=0, return_dtype=pl.Int64)
        length_ns = (pl.col("end_ns") - offset_ns).max() - (pl.col("start_ns") - offset_ns).min()
        return dict(self.run.spans.drop_nulls("step").group_by("step").agg(length_ns).rows())

    @cached_property
    def _by_lane(self) -> dict[tuple[str, ...], pl.DataFrame]:
        return self.matches.partition_by("lane", as_dict=True)

    @cached_property
    def _by_root(self) -> dict[tuple[str, ...], pl.DataFrame]:
        return self.matches.filter(pl.col("wait_ns") > 0).partition_by("root", as_dict=True)

    def collectives_of(self, turn: Turn) -> pl.DataFrame:
        return self._within(self._by_lane, turn, "start_ns")

    def held_up_by(self, turns: Sequence[Turn]) -> pl.DataFrame:
        """The other lanes' waits in collectives that go back to these turns."""
        rows = pl.concat([self._within(self._by_root, turn, "root_ns") for turn in turns])
        return rows.filter(~pl.col("lane").is_in([turn.lane.label for turn in turns]))

    def _within(self, frames: dict[tuple[str, ...], pl.DataFrame], turn: Turn, column: str) -> pl.DataFrame:
        frame = frames.get((turn.lane.label,), self.matches.clear())
        return frame.filter(locate(turn.working.starts, turn.working.ends, frame[column].to_numpy()) >= 0)

    def waits_for(
        self, cohort: Cohort, late: list[Turn], held_up: pl.DataFrame, at_most_ns: int | None = None
    ) -> Waits:
        """Time that `late` cost the others: in these collectives, in idle waits, and after finishing."""
        waits: Waits = {}
        for (label,), rows in held_up.partition_by("lane", as_dict=True).items():
            waits[self.lane(label)] = _exposed_waits(self.lane(label), rows)
        if not cohort.is_between_phases:
            last, chosen = max(late, key=lambda turn: turn.took_ns), set(late)
            for turn in cohort.turns:
                early_ns = 0 if turn in chosen else self.earlier_ns(turn, last)
                end_ns = turn.finish_ns + early_ns
                after = Intervals.between(end_ns - min(early_ns, at_most_ns or early_ns), end_ns)
                after -= after & turn.lane.timeline.compute  # cheaper than subtracting all of it
                idle = turn.idle_waits if turn.waited_for in chosen and turn not in chosen else NO_TIME
                if at_most_ns and len(idle):
                    idle = idle.last(max(0, at_most_ns - after.total_ns))
                waits[turn.lane] = Intervals.union([waits.get(turn.lane, NO_TIME), after, idle])
        return {lane: time for lane, time in waits.items() if len(time)}

    def unexplained_waiting_ns(self) -> int:
        """Waits in collectives, and long gaps inside phases, that `charged` does not hold."""
        waiting: defaultdict[Lane, list[Intervals]] = defaultdict(list)
        for (label,), rows in self._by_lane.items():
            waiting[self.lane(label)].append(_exposed_waits(self.lane(label), rows))
        for lane in (lane for lanes in self.pools.values() if len(lanes) > 1 for lane in lanes):
            spans = lane.spans.where(lane.spans.phase != NONE)
            gaps = self.long_gaps(lane) & Intervals.of(spans.starts, spans.ends) & self.whole_captures(lane)
            waiting[lane].append(gaps.at_least(noise_ns(lane)))
        return sum((Intervals.union(parts) - self.charged[lane]).total_ns for lane, parts in waiting.items())

    def earlier_ns(self, turn: Turn, last: Turn) -> int:
        """How much sooner a turn finished. Durations decide, and a trusted clock can only lessen it."""
        early_ns = last.took_ns - turn.took_ns
        if self.clocks_compare(turn.lane, last.lane):
            skew_ns = self.offset_ns(last.lane) - self.offset_ns(turn.lane)
            early_ns = min(early_ns, last.finish_ns - turn.finish_ns - skew_ns)
        return max(0, early_ns)


def _exposed_waits(lane: Lane, matches: pl.DataFrame) -> Intervals:
    ends_ns = matches["end_ns"].to_numpy()
    return Intervals.of(ends_ns - matches["wait_ns"].to_numpy(), ends_ns) & lane.timeline.comm
