"""Why a Ray actor was idle. The timeline does not say whose result a call awaits, but it shows who worked."""

from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.ray import actors as ray
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import NO_TIME, Intervals, locate
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.frameworks.rllib.actors import Role
from rl_insight_tui.store.run import Lane, Run


class Meanwhile(NamedTuple):
    """When others of an actor's trial worked."""

    own_pool: Intervals
    other_pools: dict[str, Intervals]
    any_other_pool: Intervals
    unknown: Intervals  # some actor's records are missing, so it may have worked


@memoize
def meanwhile(run: Run) -> dict[Lane, Meanwhile]:
    found: dict[Lane, Meanwhile] = {}
    for trial in ray.trials(run):
        pools = grouped(trial, lambda lane: lane.pool)
        busy = {pool: Intervals.union(lane.timeline.compute for lane in own) for pool, own in pools.items()}
        unknown = Intervals.union(lane.timeline.unknown for lane in trial)
        workers = [pool for pool, own in pools.items() if trial[own[0]].role is not Role.DRIVER]
        for pool, lanes in pools.items():
            others = {name: busy[name] for name in workers if name != pool}
            own = busy[pool] if len(lanes) > 1 else NO_TIME
            found |= dict.fromkeys(lanes, Meanwhile(own, others, Intervals.union(others.values()), unknown))
    return found


def for_peers(idle: Intervals, pool_busy: Intervals) -> Intervals:
    """The start of each gap, if peers that were still at work then had all finished by its end."""
    stretch = locate(pool_busy.starts, pool_busy.ends, idle.starts)
    until_ns = np.append(pool_busy.ends, 0)[stretch]
    keep = (stretch >= 0) & (until_ns <= idle.ends)
    return Intervals.of(idle.starts[keep], until_ns[keep])
