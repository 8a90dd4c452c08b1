"""The steps of a run as one graph: lanes' own time between points, joined where the lanes wait."""

from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rl_insight_tui.analysis.collectives.clocks import lane_offsets_ns
from rl_insight_tui.analysis.replay import thresholds
from rl_insight_tui.analysis.replay.segments import Segments, cut, inside_lane_steps, lane_steps_of
from rl_insight_tui.analysis.replay.sync_points import members_of
from rl_insight_tui.analysis.steps import step_bounds
from rl_insight_tui.analysis.waits.pace import pace_of
from rl_insight_tui.analysis.waits.pools import NO_WAITS, pool_waits
from rl_insight_tui.analysis.waits.schema import Kind
from rl_insight_tui.base.grouping import runs_of
from rl_insight_tui.base.intervals import Intervals, Ints, concat, distinct_ints, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.store.run import Run
from rl_insight_tui.store.schema import DURATION_NS

_CUT_BY = ("start_ns", "end_ns", "need_ns", "waits", "is_blocked", "is_hidden")


class LongestPath:
    """The graph is ordered once, then solved for any weights. A node that no edge leads to keeps its
    recorded time. Times are floats of nanoseconds from the run's origin, which are exact for a hundred days.

    Thousands of ranks between the same two nodes are one edge here, so the loop grows with the nodes.
    """

    def __init__(self, sources: Ints, targets: Ints, recorded_ns: Floats) -> None:
        count = len(recorded_ns)
        keys = sources * count + targets
        self._by_pair = keys.argsort(kind="stable")
        self._firsts = np.flatnonzero(np.diff(keys[self._by_pair], prepend=-1))
        sources, targets = np.divmod(keys[self._by_pair][self._firsts], count)
        place, is_cut = _ordered(sources, targets, recorded_ns)
        forward = np.flatnonzero(place[sources] < place[targets])
        self._order = forward[place[sources[forward]].argsort(kind="stable")]
        self._initial_ns = np.where(
            is_cut | (np.bincount(targets, minlength=count) == 0), recorded_ns, -np.inf
        )
        self._used, ends = np.unique([sources[self._order], targets[self._order]], return_inverse=True)
        self._sources, self._targets = ends.reshape(2, -1).tolist()

    def times(self, weights_ns: Floats) -> Floats:
        all_ns = self._initial_ns.copy()
        if len(self._order):
            longest_ns = np.maximum.reduceat(weights_ns[self._by_pair], self._firsts)[self._order].tolist()
            times_ns = all_ns[self._used].tolist()
            for source, target, weight_ns in zip(self._sources, self._targets, longest_ns, strict=True):
                reached_ns = times_ns[source] + weight_ns
                if reached_ns > times_ns[target]:
                    times_ns[target] = reached_ns
            all_ns[self._used] = times_ns
        return all_ns


def _ordered(sources: Ints, targets: Ints, recorded_ns: Floats) -> tuple[Ints, NDArray[np.bool_]]:
    """Returns each node's place, and where a cycle was cut. Only wrongly matched calls make one."""
    count = len(recorded_ns)
    is_cut = np.zeros(count, bool)
    place = np.empty(count, np.int64)
    place[recorded_ns.argsort(kind="stable")] = np.arange(count)
    if (place[sources] < place[targets]).all():
        return place, is_cut
    pending_of = np.bincount(targets, minlength=count)
    pending, following = pending_of.tolist(), targets.tolist()
    firsts = sources.searchsorted(np.arange(count + 1)).tolist()
    earliest = iter([node for node in place.argsort().tolist() if pending[node]])
    order, done = np.flatnonzero(pending_of == 0).tolist(), 0
    while done < count:
        if done == len(order):
            order.append(next(node for node in earliest if pending[node] > 0))
            pending[order[-1]], is_cut[order[-1]] = 0, True
        node, done = order[done], done + 1
        for target in following[firsts[node] : firsts[node + 1]]:
            pending[target] -= 1
            if not pending[target]:
                order.append(target)
    place[order] = np.arange(count)
    return ints(place), is_cut


def can_replay(run: Run) -> bool:
    """Whether the run has lanes to replay.

    A log has no sync points, and those of Ray actors are not recorded.
    """
    return bool(pace_of(run).lanes)


@memoize
def graph_of(run: Run) -> "Graph":
    return Graph(run)


class Graph:
    """The nodes are the sync points, each lane's start of a step, and the points where a lane needs one.

    Any other point lies a lane's own time after the latest node on that lane: its anchor.
    """

    def __init__(self, run: Run) -> None:
        self.run, self.offsets_ns = run, lane_offsets_ns(run)
        members = members_of(run)
        self.lane_steps = lane_steps_of(run, members)
        self.members = inside_lane_steps(members, self.lane_steps)
        self.sync, self.kind = self.column("sync"), self.column("kind")
        self.waits, self.arrives = (self.members[name].to_numpy() for name in ("waits", "arrives"))
        self.syncs = int(ints(members["sync"]).max(initial=-1)) + 1
        self.lags_ns = np.zeros(self.syncs)
        self.lags_ns[self.sync] = self.column("lag_ns")
        self._cut()
        self._link()

    def column(self, name: str) -> Ints:
        return ints(self.members[name])

    def _cut(self) -> None:
        columns = {name: self.members[name].to_numpy() for name in _CUT_BY}
        of_lane = dict(runs_of(self.column("number")))
        parts, points, count = [], [], 0
        self.lane_points: dict[int, slice] = {}
        for number, own in runs_of(self.lane_steps.lane):
            rows = {name: column[of_lane.get(number, slice(0))] for name, column in columns.items()}
            parts.append(cut(self.run.lanes[number], number, self.lane_steps, own, rows))
            lane_steps = (
                self.lane_steps.from_ns[own],
                self.lane_steps.start_ns[own],
                self.lane_steps.end_ns[own],
            )
            times_ns = rows["start_ns"], rows["need_ns"], *lane_steps
            points.append([count + parts[-1].at_ns.searchsorted(each) for each in times_ns])
            self.lane_points[number] = slice(count, count + len(parts[-1].at_ns))
            count += len(parts[-1].at_ns)
        self.segments = Segments(*map(concat, zip(*parts, strict=True)))
        self.arrival, self.need, self.lane_step_from, self.lane_step_start, self.lane_step_end = map(
            concat, zip(*points, strict=True)
        )

    def _link(self) -> None:
        behind, waiting = self.column("behind"), np.flatnonzero(self.waits)
        behind = np.where(np.isin(behind, self.sync), behind, -1)
        # A step may begin where the last ended. So each point counts twice, and a step begins at the second.
        needs = np.bincount(self.need[waiting], minlength=len(self.segments.at_ns))
        anchors = np.sort(concat([2 * np.flatnonzero(needs), 2 * self.lane_step_from + 1]))
        self._anchors = anchors
        nodes = self.syncs + np.arange(len(anchors))
        of_need = anchors.searchsorted(2 * self.need[waiting])
        # A lane that is blocked from its arrival on leaves with the sync point, and needs no node of its own.
        is_plain = (
            (
                self.members["is_blocked"].to_numpy()
                & self.arrives
                & (behind < 0)
                & (self.kind != Kind.MESSAGE)
            )[waiting]
            & (needs[self.need[waiting]] == 1)
            & (anchors[of_need - 1] // 2 <= self.arrival[waiting])
        )
        nodes[of_need[is_plain]] = self.sync[waiting[is_plain]]
        self._nodes = nodes
        self.released = waiting[~is_plain]  # the members that have an edge from their sync point
        chained = distinct_ints(of_need[~is_plain])
        direct, queued = np.flatnonzero(self.arrives & (behind < 0)), np.flatnonzero(behind >= 0)
        # A call's start may be a step's start, while finished work belongs to the step before.
        of_arrival = self.anchor(self.arrival[direct], self.kind[direct] <= Kind.MESSAGE)
        on_lanes = concat([of_arrival, chained - 1])
        self.edge_from = anchors[on_lanes] // 2
        self.edge_to = concat([self.arrival[direct], anchors[chained] // 2])
        # On the critical path, the last lane to arrive is also the one that is seen to transfer.
        is_through = (self.waits & self.members["is_blocked"].to_numpy())[direct]
        self.edge_until = concat(
            [np.where(is_through, self.need[direct], self.arrival[direct]), anchors[chained] // 2]
        )
        self.sources = concat([nodes[on_lanes], behind[queued], self.sync[self.released]])
        self.targets = concat(
            [self.sync[direct], nodes[chained], self.sync[queued], nodes[of_need[~is_plain]]]
        )
        points = anchors // 2
        recorded_ns = np.zeros(self.syncs + len(anchors))
        recorded_ns[self.sync] = self.column("end_ns") - self.offsets_ns[self.column("number")]
        recorded_ns[self.syncs :] = self.segments.at_ns[points] - self.offsets_ns[self.segments.lane[points]]
        self._path = LongestPath(self.sources, self.targets, recorded_ns)

    def anchor(self, points: Ints, opens: NDArray[np.bool_] | bool) -> Ints:
        """Returns each point's anchor. With `opens`, a point between two steps belongs to the later."""
        return ints(self._anchors.searchsorted(2 * points + opens, "right") - 1).clip(0)

    def solve(self, own_ns: Floats, lags_ns: Floats, is_detached: NDArray[np.bool_] | None = None) -> "Times":
        """Works out all times from the own times and the lags.

        `is_detached` marks the members that no longer wait for their sync point.
        """
        before_ns = np.append(0.0, own_ns.cumsum())
        weights_ns = np.append(lags_ns, np.zeros(len(self._anchors)))[self.targets]
        weights_ns[: len(self.edge_to)] += before_ns[self.edge_to] - before_ns[self.edge_from]
        if is_detached is not None:
            weights_ns[len(weights_ns) - len(self.released) :][is_detached[self.released]] = -np.inf
        return Times(self, before_ns, weights_ns, self._path.times(weights_ns))

    def node_at(self, points: Ints, opens: NDArray[np.bool_] | bool) -> tuple[Ints, Ints]:
        """Returns the node of each point's anchor, and the anchor's own point."""
        anchor = self.anchor(points, opens)
        return self._nodes[anchor], self._anchors[anchor] // 2

    @cached_property
    def unchanged(self) -> "Times":
        return self.solve(self.segments.own_ns.astype(float), self.lags_ns)

    def step_lengths(self, starts_ns: Floats | Ints, ends_ns: Floats | Ints) -> Ints:
        """Returns the length of each of `steps`, given the bounds of the lanes' steps."""
        rows = pl.DataFrame({"step": self.lane_steps.step, "start_ns": starts_ns, "end_ns": ends_ns})
        if not self.pools_overlap:
            return ints(step_bounds(rows).select(DURATION_NS.round()).to_series())
        # From the first pool's start to the last one's end is a batch's delay. The slower pool sets the pace.
        pools = pl.Series([lane.pool for lane in self.run.lanes]).gather(self.lane_steps.lane)
        rows = rows.with_columns(pool=pools, end_ns=ends_ns - self._unlinked_waits_ns)
        longest = step_bounds(rows, "pool").group_by("step", maintain_order=True).agg(DURATION_NS.max())
        return ints(longest[:, 1].round())

    @cached_property
    def pools_overlap(self) -> bool:
        """Whether one pool usually begins a step while another is still in the one before."""
        own = self.lane_steps
        if len({lane.pool for lane in pace_of(self.run).lanes}) < 2:
            return False
        rows = pl.DataFrame({"step": own.step, "start_ns": own.start_ns, "end_ns": own.end_ns})
        overlap_ns = (pl.col("end_ns").shift() - pl.col("start_ns")).clip(0)
        share = step_bounds(rows).select((overlap_ns / DURATION_NS).median()).item() or 0
        return bool(share > thresholds.OVERLAP_SHARE)

    @cached_property
    def _unlinked_waits_ns(self) -> Ints:
        """Returns each lane-step's waits for a step of another pool that was not recorded."""
        own, found = self.lane_steps, np.zeros_like(self.lane_steps.lane)
        for number, rows in runs_of(own.lane):
            waits = pool_waits(self.run).get(self.run.lanes[number].pool, NO_WAITS).handovers
            unlinked = Intervals.covering([each for each in waits if each.step is None])
            ahead_ns = self.offsets_ns[number]
            found[rows] = unlinked.time_within(own.start_ns[rows] - ahead_ns, own.end_ns[rows] - ahead_ns)
        return found

    @cached_property
    def steps(self) -> Ints:
        return np.unique(self.lane_steps.step)

    @cached_property
    def measured_ns(self) -> Ints:
        offsets_ns = self.offsets_ns[self.lane_steps.lane]
        return self.step_lengths(self.lane_steps.start_ns - offsets_ns, self.lane_steps.end_ns - offsets_ns)


class Times:
    """The times of one replay, on the common clock."""

    def __init__(self, graph: Graph, before_ns: Floats, weights_ns: Floats, nodes_ns: Floats) -> None:
        self.graph, self.weights_ns, self.nodes_ns = graph, weights_ns, nodes_ns
        self._before_ns = before_ns

    def at(self, points: Ints, opens: NDArray[np.bool_] | bool = False) -> Floats:
        nodes, anchors = self.graph.node_at(points, opens)
        return self.nodes_ns[nodes] + self._before_ns[points] - self._before_ns[anchors]

    def waited_ns(self, firsts: Ints, lasts: Ints, opens: NDArray[np.bool_]) -> Floats:
        """Returns the time between two points of a lane that is not its own."""
        return self.at(lasts) - self.at(firsts, opens) - (self._before_ns[lasts] - self._before_ns[firsts])

    @cached_property
    def steps_ns(self) -> Ints:
        graph = self.graph
        starts_ns = self.at(graph.lane_step_start, True)
        if graph.pools_overlap:  # A wait that began before a pool's own step does not lengthen it.
            starts_ns = (
                self.at(graph.lane_step_from, True) + graph.lane_steps.start_ns - graph.lane_steps.from_ns
            )
        return graph.step_lengths(starts_ns, self.at(graph.lane_step_end))
