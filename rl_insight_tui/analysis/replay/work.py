"""The work of a pool in one phase of one step, in rounds: a lane's own time between two calls."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.ranks.calls import runs_of
from rl_insight_tui.analysis.replay.graph import Graph, graph_of
from rl_insight_tui.analysis.replay.longest_path import Floats
from rl_insight_tui.analysis.replay.meetings import Meeting
from rl_insight_tui.analysis.replay.stages import pipelines_of
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.memo import once_each
from rl_insight_tui.store.run import NONE, Run


class Place(NamedTuple):
    pool: str
    step: int | None
    phase: str | None


def lower_medians(values: Floats) -> Floats:
    """Of each column. The lower of two middles, so that a second slow rank sets no norm."""
    return np.asarray(np.sort(values, axis=0)[(len(values) - 1) // 2])


class Work:
    """Lanes are counted by their position in `lanes`."""

    def __init__(self, graph: Graph, pieces: Ints, opens: Ints, stages: Ints | None) -> None:
        self.pieces = pieces
        lane = graph.pieces.lane[pieces]
        is_first = np.diff(lane, prepend=-1) != 0
        self.lanes = lane[is_first]
        self.round_of_piece = (is_first | (opens[pieces] > 0)).cumsum() - 1
        self.firsts = self.round_of_piece[is_first]
        self.counts = np.diff(self.firsts, append=self.round_of_piece[-1] + 1)
        self.is_pipeline = stages is not None
        self.stages = np.zeros_like(self.lanes) if stages is None else stages[self.lanes]
        self.recorded_ns = self.rounds_ns(graph.pieces.work_ns)

    def rounds_ns(self, work_ns: Floats | Ints) -> Floats:
        return np.bincount(self.round_of_piece, work_ns[self.pieces]).astype(float)

    @cached_property
    def alike(self) -> list[Ints]:
        """Sets of lanes that are of one stage and have as many rounds, so that their rounds compare."""
        found = defaultdict(list)
        for position, key in enumerate(zip(self.stages.tolist(), self.counts.tolist(), strict=True)):
            found[key].append(position)
        return [ints(each) for each in found.values()]

    def grid(self, alike: Ints) -> Ints:
        """The rounds of these lanes, a row for each."""
        return ints(self.firsts[alike][:, None] + np.arange(self.counts[alike[0]]))

    def totals_ns(self, rounds_ns: Floats) -> Floats:
        return np.add.reduceat(rounds_ns, self.firsts)

    def sets_the_pace(self, lane: int, suspects: Collection[int]) -> bool:
        """Whether, round by round, the lane is further behind than the slowest of those not suspected."""
        alike = next((each for each in self.alike if lane in self.lanes[each]), None)
        if alike is None:
            return True
        rounds_ns, lanes = self.recorded_ns[self.grid(alike)], self.lanes[alike]
        over_ns = (rounds_ns - lower_medians(rounds_ns)).clip(0)
        others_ns = over_ns[~np.isin(lanes, [lane, *suspects])].max(axis=0, initial=0)
        return bool(over_ns[lanes == lane].sum() >= others_ns.sum())

    def fixed(self, rounds_ns: Floats, lanes: Collection[int]) -> tuple[Floats, Floats]:
        """The rounds once these lanes have their peers' times, and how many rounds each would have."""
        is_fixed, totals_ns = (
            np.array([lane in lanes for lane in self.lanes.tolist()]),
            self.totals_ns(rounds_ns),
        )
        result_ns, counts = rounds_ns.copy(), self.counts.astype(float)
        others = ~is_fixed & (totals_ns > 0)
        for alike in self.alike if others.any() else ():
            own, peers = alike[is_fixed[alike]], alike[others[alike]]
            if len(own) and len(peers):
                usual_ns = lower_medians(totals_ns[peers])
                slow = own[totals_ns[own] > usual_ns]
                typical_ns = np.sort(rounds_ns[self.grid(peers)], axis=0)
                typical_ns = typical_ns[(len(peers) - 1) // 2] + typical_ns[len(peers) // 2]
                if len(slow):
                    result_ns[self.grid(slow)] = typical_ns * (usual_ns / max(typical_ns.sum(), 1))
            elif len(own):
                of_its_stage = others & (self.stages == self.stages[own[0]])
                peers = np.flatnonzero(of_its_stage if of_its_stage.any() else others)
                factors = np.minimum(1, lower_medians(totals_ns[peers]) / totals_ns[own].clip(1))
                result_ns[self.grid(own)] *= factors[:, None]
                counts[own] = np.minimum(counts[own], lower_medians(counts[peers]))
        return result_ns, counts

    def balanced(self, rounds_ns: Floats) -> tuple[Floats, Floats]:
        """The same, once the same total work is spread evenly."""
        result_ns, works = rounds_ns.copy(), self.totals_ns(rounds_ns) > 0
        mean_ns = rounds_ns.sum() / max(1, int(works.sum()))
        for alike in self.alike:
            if works[alike].any():
                grid = self.grid(alike[works[alike]])
                even_ns = rounds_ns[grid].mean(axis=0)
                result_ns[grid] = even_ns * (mean_ns / even_ns.sum())
        return result_ns, np.full(len(self.lanes), self.counts.mean())


class Works:
    """Each place's `Work`, made when it is first asked for."""

    def __init__(self, run: Run) -> None:
        self._graph = graph = graph_of(run)
        pieces, pools = graph.pieces, list(dict.fromkeys(lane.pool for lane in run.lanes))
        pool = ints([pools.index(lane.pool) for lane in run.lanes])[pieces.lane]
        step = graph.steps.searchsorted(graph.legs.step)[pieces.leg]
        keys = np.where(
            pieces.leg == NONE,
            NONE,
            (pool * len(graph.steps) + step) * (len(run.phases) + 1) + pieces.phase + 1,
        )
        self._order = keys.argsort(kind="stable")
        self.places: dict[Place, slice] = {}
        for key, rows in runs_of(keys[self._order]):
            if key != NONE:
                first = self._order[rows.start]
                number = int(graph.steps[step[first]])
                phase = run.phase_name(int(pieces.phase[first]))
                self.places[Place(pools[pool[first]], None if number == NONE else number, phase)] = rows
        # On a host, a call that overlaps work on any rank falls at another place in each rank's work.
        blocks = (graph.kind <= Meeting.MESSAGE) & graph.members["is_blocked"].to_numpy()
        blocks &= np.bincount(graph.meeting[~blocks], minlength=graph.meetings)[graph.meeting] == 0
        # On a device it does not: a prefetch is queued behind the same kernel on every rank.
        on_device = np.array([not lane.host_only for lane in run.lanes])[pieces.lane[graph.arrival]]
        blocks |= on_device & (graph.kind < Meeting.MESSAGE)
        self._opens = np.bincount(graph.arrival[blocks], minlength=len(keys))
        pipelines = pipelines_of(run)
        self._stages, self._pipelines = (
            ints([pipelines.stages.get(a.label, NONE) for a in run.lanes]),
            pipelines.phases,
        )
        self._made: dict[Place, Work] = {}

    def __getitem__(self, place: Place) -> Work:
        if place not in self._made:
            stages = self._stages if (place.pool, place.phase) in self._pipelines else None
            self._made[place] = Work(self._graph, self._order[self.places[place]], self._opens, stages)
        return self._made[place]


@once_each
def works_of(run: Run) -> Works:
    return Works(run)
