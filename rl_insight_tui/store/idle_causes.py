"""What a lane's own records say about its idle time. It was worked out when its files were indexed."""

from typing import NamedTuple

import numpy as np

from rl_insight_tui.base.intervals import NO_TIME, Intervals, Ints
from rl_insight_tui.base.memo import memoize_by_key
from rl_insight_tui.loader.cache.shard import CauseColumns, IdleCause
from rl_insight_tui.store.run import Lane, Run


class IdleCauses(NamedTuple):
    """Parts of the lane's idle time. All but `queued` and `graph_capture` are disjoint."""

    profiler: Intervals = NO_TIME  # under a row of the profiler's own overhead
    launch: Intervals = NO_TIME  # short gaps that end with a launch, and tiny ones between queued kernels
    queued: Intervals = NO_TIME  # the latter part of `launch`, which a faster host would not shorten
    # Launched work did not begin, so something that is not in the trace held the device. Also the steps
    # of a host-only capture that has no operators.
    unrecorded: Intervals = NO_TIME
    host: Intervals = NO_TIME  # under an operator, frame, runtime call or inner range of a driving thread
    # The profiler starting and stopping: short silences at either end of a capture. A wait looks the same.
    edges: Intervals = NO_TIME
    unlaunched: Intervals = NO_TIME  # the rest of longer gaps that end with a launch; nothing says why
    graph_capture: Intervals = NO_TIME  # the part of `host` in which launches went into a graph, at start-up


def _stored(run: Run, lane: Lane) -> Ints:
    """Returns rows of starts, ends and causes."""
    parts = [np.empty((3, 0), np.int64)]
    for capture in lane.captures:
        if capture.summary.states_lost and capture.summary.has_states:
            continue  # a sleeping replica, which says nothing of the trainer on its device
        with capture.stored() as shard:
            columns = np.array(shard.columns(capture.summary.causes, CauseColumns))
        columns[:2] += capture.offset_ns - run.origin_ns
        parts.append(columns)
    return np.concatenate(parts, axis=1)


@memoize_by_key
def idle_for_profiler(run: Run, lane: Lane) -> Intervals:
    """Returns `IdleCauses.profiler` alone, which is needed of every lane before any lane's other causes."""
    starts_ns, ends_ns, cause = _stored(run, lane)
    own = cause == IdleCause.PROFILER.value
    return lane.timeline.idle_in(Intervals.of(starts_ns[own], ends_ns[own])) if own.any() else NO_TIME


def idle_causes(run: Run, lane: Lane, idle: Intervals | None = None) -> IdleCauses:
    """Pass `idle` if the lane's gaps are at hand, or to ask about only some of them."""
    left = lane.timeline.idle if idle is None else idle
    if not len(left):
        return IdleCauses()
    starts_ns, ends_ns, cause = _stored(run, lane)
    # One capture's stretches are disjoint and in order. Where two captures overlap, the first cause wins.
    between_ns = starts_ns[1:] - ends_ns[:-1]
    is_in_order = bool((between_ns >= (cause[1:] == cause[:-1])).all())  # two of one cause must not touch
    found = []
    for each in IdleCause:
        own = cause == each.value
        stretches = (Intervals if is_in_order else Intervals.of)(starts_ns[own], ends_ns[own])
        found.append(left & stretches)
        if len(found[-1]) and not is_in_order:
            left -= stretches
    profiler, late, queued, unrecorded, calls, edges, unlaunched, graphs = found
    launch, host = Intervals.union([late, queued]), Intervals.union([calls, graphs])
    return IdleCauses(profiler, launch, queued, unrecorded, host, edges, unlaunched, graphs)
