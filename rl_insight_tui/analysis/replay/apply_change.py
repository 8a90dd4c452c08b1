"""Turns a change into new times for the graph's segments and sync points, and replays them."""

from collections import defaultdict

import numpy as np

from rl_insight_tui.analysis.replay import thresholds
from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.replay.graph import Graph, Times
from rl_insight_tui.analysis.replay.rounds import Work, works_of
from rl_insight_tui.analysis.replay.stages import pipelines_of
from rl_insight_tui.analysis.waits.pace import pace_of
from rl_insight_tui.analysis.waits.pools import world_size
from rl_insight_tui.analysis.waits.schema import Kind
from rl_insight_tui.base.intervals import Intervals, ints
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.store.lane_time import LaneTime


def times_with(graph: Graph, change: Change, unmatched_as_waits: bool = False) -> Times:
    state = _State(graph)
    if unmatched_as_waits:
        state.level_unmatched()
    if change.without:
        state.take_out(LaneTime.joined(change.without))
    if change.evens_ranks:
        state.even_out(change)
    for phase, factor in change.scale:
        state.scale(phase, factor)
    if change.free_comm:
        state.rest_ns -= state.comm_ns
        state.lags_ns[:] = 0
    own_ns = (state.work_ns + state.rest_ns).clip(0)
    times = graph.solve(own_ns, state.lags_ns, state.is_detached)
    if change.double_micro_batches:  # with endless ones, no stage would wait for another
        in_pipelines = np.isin(graph.sync, ints(pipelines_of(graph.run).messages["match"]))
        full = graph.solve(own_ns, state.lags_ns, state.is_detached | in_pipelines)
        times.nodes_ns = (times.nodes_ns + full.nodes_ns) / 2
    return times


class _State:
    def __init__(self, graph: Graph) -> None:
        self.graph, segments = graph, graph.segments
        self.work_ns = segments.work_ns.astype(float)
        self.rest_ns = segments.own_ns - self.work_ns
        self.comm_ns = segments.comm_ns.astype(float)
        self.lags_ns = graph.lags_ns.copy()
        self.is_detached = np.zeros(len(graph.sync), bool)

    @property
    def _missing_ranks(self) -> int:
        """Counts the unrecorded ranks. With several pools that is 0, since nothing says whose they are."""
        lanes = pace_of(self.graph.run).lanes
        return max(0, world_size(lanes[0]) - len(lanes)) if len({lane.pool for lane in lanes}) == 1 else 0

    def take_out(self, time: LaneTime) -> None:
        graph = self.graph
        lanes, starts_ns, ends_ns = (graph.column(name) for name in ("number", "start_ns", "end_ns"))
        transfer_ends_ns = starts_ns + ints(graph.lags_ns[graph.sync])
        firsts = lanes.searchsorted(np.arange(len(graph.run.lanes) + 1)).tolist()
        of_segments_ns, of_members_ns = np.zeros_like(self.work_ns), np.zeros((3, len(lanes)))
        bounds_ns = np.array([starts_ns, transfer_ends_ns, ends_ns])
        for number, rows in time.rows_by_lane():
            if (points := graph.lane_points.get(number)) is not None:
                taken = Intervals.of(time.starts_ns[rows], time.ends_ns[rows])
                before_ns = taken.time_before(graph.segments.at_ns[points])
                own = slice(*firsts[number : number + 2])
                of_segments_ns[points][:-1] = before_ns[1:] - before_ns[:-1]
                of_members_ns[:, own] = taken.time_before(bounds_ns[:, own])
        of_rest_ns = np.minimum(of_segments_ns, self.rest_ns)
        self.rest_ns -= of_rest_ns
        self.work_ns = (self.work_ns - (of_segments_ns - of_rest_ns)).clip(0)
        of_transfer_ns, of_call_ns = of_members_ns[1:] - of_members_ns[0]
        spared_ns = np.zeros_like(self.lags_ns)
        np.maximum.at(spared_ns, graph.sync, of_transfer_ns)
        self.lags_ns -= spared_ns
        self.is_detached = (2 * of_call_ns >= ends_ns - starts_ns) & (graph.kind == Kind.HANDOVER)

    def level_unmatched(self) -> None:
        """Leaves each lane only as much time in unmatched calls as the least of its peers has."""
        works = works_of(self.graph.run)
        for work in (works[place] for place in works.places):
            totals_ns = work.totals_ns(work.rounds_ns(self.comm_ns))
            shares = work.of_segments(1 - totals_ns.min() / totals_ns.clip(1))
            spared_ns = self.comm_ns[work.segments] * shares
            self.rest_ns[work.segments] -= spared_ns
            self.comm_ns[work.segments] -= spared_ns

    def even_out(self, change: Change) -> None:
        run = self.graph.run
        works, fixed = works_of(run), defaultdict[tuple[int | None, str | None], set[int]](set)
        for fix in change.fixes:
            fixed[fix.step, fix.phase].update(run.lane_numbers[label] for label in fix.lanes)
        calls, missing = np.ones(len(self.work_ns)), self._missing_ranks
        for place in works.places:
            keys = ((step, phase) for step in (None, place.step) for phase in (None, place.phase))
            if lanes := set().union(*(fixed[key] for key in keys if key in fixed)):
                work = works[place]
                self._set(work, *work.fixed(work.rounds_ns(self.work_ns), lanes), calls)
            if place.phase in change.balance:
                work = works[place]
                self._set(work, *work.balanced(work.rounds_ns(self.work_ns), missing), calls)
        self._scale_lags(calls)

    def _set(self, work: Work, rounds_ns: Floats, counts: Floats, calls: Floats) -> None:
        self.work_ns[work.segments] *= (rounds_ns / work.rounds_ns(self.work_ns).clip(1))[
            work.round_of_segment
        ]
        factors = counts / work.calls
        differs = np.maximum(factors, 1 / factors) >= thresholds.MORE_CALLS_FACTOR
        if differs.any() and not work.is_pipeline:
            calls[work.segments] = work.of_segments(np.where(differs, factors, 1))

    def scale(self, phase: str, factor: float) -> None:
        factors = np.where(self.graph.segments.phase == self.graph.run.phases.index(phase), factor, 1)
        for each in (self.work_ns, self.rest_ns, self.comm_ns):
            each *= factors
        self._scale_lags(factors)

    def _scale_lags(self, of_segments: Floats) -> None:
        graph = self.graph
        sums = np.bincount(graph.sync, of_segments[graph.arrival], graph.syncs)
        self.lags_ns *= sums / np.bincount(graph.sync, minlength=graph.syncs).clip(1)
