"""The work of a pool in one phase of one step, in rounds: a lane's own time between two calls."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.analysis.replay import thresholds
from rl_insight_tui.analysis.replay.graph import Graph, graph_of
from rl_insight_tui.analysis.replay.stages import pipelines_of
from rl_insight_tui.analysis.waits.schema import Kind
from rl_insight_tui.base.grouping import runs_of
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.stats import Floats, column_low_medians, median
from rl_insight_tui.store.run import NONE, Run, known_step


class Place(NamedTuple):
    pool: str
    step: int | None
    phase: str | None


class _OpeningCalls(NamedTuple):
    """Flags for each of the graph's segments, which say what kind of call it begins with."""

    blocking: NDArray[np.bool_]
    prefetched: NDArray[np.bool_]
    queued: NDArray[np.bool_]  # a prefetch that began only when another call ended, wherever the work was


class Work:
    """The work of some lanes, round by round. Lanes are counted by their position in `lanes`."""

    def __init__(self, graph: Graph, segments: Ints, calls: _OpeningCalls, stages: Ints | None) -> None:
        self.segments = segments
        lane = graph.segments.lane[segments]
        is_first = np.diff(lane, prepend=-1) != 0
        self.lanes = lane[is_first]
        self.is_pipeline = stages is not None
        self.stages = np.zeros_like(self.lanes) if stages is None else stages[self.lanes]
        is_sure = is_first | calls.blocking[segments]
        opens = is_sure | calls.prefetched[segments]
        self._cut(opens, is_first, graph)
        self.calls = self._rounds
        found = defaultdict(list)
        for position, key in enumerate(zip(self.stages.tolist(), self.calls.tolist(), strict=True)):
            found[key].append(position)
        # Sets of lanes that are of one stage and make as many calls, so that their rounds compare.
        self.alike = [ints(each) for each in found.values()]
        if (opens != is_sure).any():
            opens[opens] = self._on_any(is_sure[opens]) | ~self._on_any(calls.queued[segments][opens])
            self._cut(opens, is_first, graph)
            opens[opens] = self._on_any(is_sure[opens]) | self._shows_in_waits(graph)
            self._cut(opens, is_first, graph)

    def _cut(self, opens: NDArray[np.bool_], is_first: NDArray[np.bool_], graph: Graph) -> None:
        self.round_of_segment = opens.cumsum() - 1
        self._firsts = self.round_of_segment[is_first]
        self._rounds = np.diff(self._firsts, append=self.round_of_segment[-1] + 1)
        self.recorded_ns = self.rounds_ns(graph.segments.work_ns)

    def _on_any(self, of_rounds: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Tells for each round whether the flag is set on any of the lanes that it compares with."""
        found = of_rounds.copy()
        for grid in map(self.grid, self.alike):
            found[grid] = of_rounds[grid].any(axis=0)
        return found

    def _shows_in_waits(self, graph: Graph) -> NDArray[np.bool_]:
        """Tells for each round whether the difference in work around its start shows in its waiting.

        A prefetch that falls a kernel later on one rank makes even work look uneven on either side of it.
        """
        at_ns = graph.segments.at_ns
        took_ns = at_ns.take(self.segments + 1, mode="clip") - at_ns[self.segments]
        waited_ns = np.bincount(self.round_of_segment, took_ns) - self.recorded_ns
        found = np.zeros(len(waited_ns), bool)
        for grid in map(self.grid, self.alike):
            uneven_ns = np.ptp(self.recorded_ns[grid], axis=0)
            uneven_ns[1:] = np.maximum(uneven_ns[1:], uneven_ns[:-1])
            found[grid] = np.ptp(waited_ns[grid], axis=0) >= thresholds.FELT_SHARE * uneven_ns
        return found

    def rounds_ns(self, work_ns: Floats | Ints) -> Floats:
        return np.bincount(self.round_of_segment, work_ns[self.segments]).astype(float)

    def grid(self, alike: Ints) -> Ints:
        """Returns the rounds of these lanes, a row for each."""
        return ints(self._firsts[alike][:, None] + np.arange(self._rounds[alike[0]]))

    def of_segments(self, of_lanes: Floats) -> Floats:
        return np.asarray(np.repeat(of_lanes, self._rounds)[self.round_of_segment])

    def totals_ns(self, rounds_ns: Floats) -> Floats:
        return np.add.reduceat(rounds_ns, self._firsts)

    def _over_the_median(self, lane: int) -> tuple[Ints, Floats] | None:
        """Returns the lanes that compare with this one, and their extra time in each round."""
        alike = next((each for each in self.alike if lane in self.lanes[each]), None)
        if alike is None:
            return None
        rounds_ns = self.recorded_ns[self.grid(alike)]
        return self.lanes[alike], (rounds_ns - column_low_medians(rounds_ns)).clip(0)

    def sets_the_pace(self, lane: int, suspects: Collection[int]) -> bool:
        """Whether, round by round, the lane is further behind than the slowest of those not suspected."""
        if not (found := self._over_the_median(lane)):
            return True
        lanes, over_ns = found
        others_ns = over_ns[~np.isin(lanes, [lane, *suspects])].max(axis=0, initial=0)
        return bool(over_ns[lanes == lane].sum() >= others_ns.sum())

    def take_turns(self, lane: int, suspects: Collection[int]) -> bool:
        """Whether the suspects are behind in different rounds.

        Slow devices are behind in the same rounds, and ranks with a heavy batch each in its own.
        """
        if not (found := self._over_the_median(lane)):
            return False
        over_ns = found[1][np.isin(found[0], [lane, *suspects])]
        hidden_ns = over_ns.sum() - over_ns.max(axis=0).sum()
        lesser_ns = over_ns.sum() - over_ns.sum(axis=1).max()
        return bool(len(over_ns) > 1 and hidden_ns < thresholds.TOGETHER_SHARE * lesser_ns)

    def fixed(self, rounds_ns: Floats, lanes: Collection[int]) -> tuple[Floats, Floats]:
        """Returns the rounds once these lanes have their peers' times, and how many calls each would have."""
        is_fixed = np.array([lane in lanes for lane in self.lanes.tolist()])
        totals_ns = self.totals_ns(rounds_ns)
        result_ns, counts = rounds_ns.copy(), self.calls.astype(float)
        others = ~is_fixed & (totals_ns > 0)
        if others.any():
            for alike in self.alike:
                own, peers = alike[is_fixed[alike]], alike[others[alike]]
                if len(own) and len(peers):
                    usual_ns = column_low_medians(totals_ns[peers])
                    slow = own[totals_ns[own] > usual_ns]
                    typical_ns = np.sort(rounds_ns[self.grid(peers)], axis=0)
                    typical_ns = typical_ns[(len(peers) - 1) // 2] + typical_ns[len(peers) // 2]
                    if len(slow):
                        result_ns[self.grid(slow)] = typical_ns * (usual_ns / max(typical_ns.sum(), 1))
                elif len(own):
                    of_its_stage = others & (self.stages == self.stages[own[0]])
                    peers = np.flatnonzero(of_its_stage if of_its_stage.any() else others)
                    factors = np.minimum(1, column_low_medians(totals_ns[peers]) / totals_ns[own].clip(1))
                    result_ns[self.grid(own)] *= factors[:, None]
                    counts[own] = np.minimum(counts[own], column_low_medians(counts[peers]))
        return result_ns, counts

    def balanced(self, rounds_ns: Floats, missing: int) -> tuple[Floats, Floats]:
        """Returns what `fixed` does, for evenly spread work. The `missing` ranks count as median ones."""
        result_ns, works = rounds_ns.copy(), self.totals_ns(rounds_ns) > 0
        totals_ns = self.totals_ns(rounds_ns)[works]
        mean_ns = (rounds_ns.sum() + missing * median(totals_ns)) / max(1, len(totals_ns) + missing)
        for alike in self.alike:
            if works[alike].any():
                grid = self.grid(alike[works[alike]])
                even_ns = rounds_ns[grid].mean(axis=0)
                result_ns[grid] = even_ns * (mean_ns / even_ns.sum())
        return result_ns, np.full(len(self.lanes), self.calls.mean())


def _queued_under_work(graph: Graph, among: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Tells which of these calls began just as another ended, while their lane computed."""
    found, rows = np.zeros_like(among), np.flatnonzero(among)
    lanes, starts_ns, ends_ns = (graph.column(name)[rows] for name in ("number", "start_ns", "end_ns"))
    for number, own in runs_of(lanes):
        just_before_ns = starts_ns[own] - thresholds.QUEUED_NS, starts_ns[own] + 1
        first, stop = np.sort(ends_ns[own]).searchsorted(just_before_ns)
        under_ns = graph.run.lanes[number].timeline.compute.time_within(*just_before_ns)
        found[rows[own]] = (stop > first) & (2 * under_ns > thresholds.QUEUED_NS)
    return found


class Works:
    """The `Work` of each place, which is made when it is first asked for."""

    def __init__(self, run: Run) -> None:
        self._graph = graph = graph_of(run)
        segments, pools = graph.segments, list(run.pools)
        pool = ints([pools.index(lane.pool) for lane in run.lanes])[segments.lane]
        step = graph.steps.searchsorted(graph.lane_steps.step)[segments.lane_step]
        keys = np.where(
            segments.lane_step == NONE,
            NONE,
            (pool * len(graph.steps) + step) * (len(run.phases) + 1) + segments.phase + 1,
        )
        self._order = keys.argsort(kind="stable")
        self.places: dict[Place, slice] = {}
        for key, rows in runs_of(keys[self._order]):
            if key != NONE:
                first = self._order[rows.start]
                number = int(graph.steps[step[first]])
                phase = run.phase_name(int(segments.phase[first]))
                self.places[Place(pools[pool[first]], known_step(number), phase)] = rows
        # On a host, a call that overlaps work on any rank falls at another place in each rank's work.
        blocks = (graph.kind <= Kind.MESSAGE) & graph.members["is_blocked"].to_numpy()
        blocks &= np.bincount(graph.sync[~blocks], minlength=graph.syncs)[graph.sync] == 0
        # On a device it seldom does, since a prefetch is queued behind the same kernel on every rank.
        on_device = np.array([not lane.host_only for lane in run.lanes])[segments.lane[graph.arrival]]
        prefetched = on_device & (graph.kind < Kind.MESSAGE)
        kinds = blocks, prefetched, _queued_under_work(graph, prefetched)
        self._calls = _OpeningCalls(
            *(np.bincount(graph.arrival[own], minlength=len(keys)) > 0 for own in kinds)
        )
        pipelines = pipelines_of(run)
        self._stages = ints([pipelines.stages.get(a.label, NONE) for a in run.lanes])
        self._pipelines = pipelines.phases
        self._made: dict[Place, Work] = {}

    def __getitem__(self, place: Place) -> Work:
        if place not in self._made:
            stages = self._stages if (place.pool, place.phase) in self._pipelines else None
            self._made[place] = Work(self._graph, self._order[self.places[place]], self._calls, stages)
        return self._made[place]


@memoize
def works_of(run: Run) -> Works:
    return Works(run)
