"""When each node of a graph is reached, if it waits for all the edges that lead to it."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.base.intervals import Ints, ints

Floats: TypeAlias = NDArray[np.float64]  # nanoseconds from the run's origin, exact for a hundred days


class LongestPath:
    """Ordered once, then solved for any weights. A node that no edge leads to keeps its recorded time.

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
    """Each node's place, and where a circle was cut. Only calls that were matched wrongly make one."""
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
