"""Which classes of kernel do a pool's work, from a sample, so that a cached report reads few events."""

from collections import Counter
from typing import NamedTuple

from rl_insight_tui.analysis.account import thresholds
from rl_insight_tui.analysis.kernels.classes import by_class
from rl_insight_tui.analysis.scope import Scope
from rl_insight_tui.analysis.steps import mean_steps
from rl_insight_tui.store.run import NONE, Lane, Run


class ClassShares(NamedTuple):
    shares: dict[str, float]  # of compute, the largest first
    is_sampled: bool


def class_shares(run: Run, lanes: list[Lane]) -> ClassShares:
    lane = sorted(lanes, key=lambda each: each.timeline.compute.total_ns)[len(lanes) // 2]
    steps, starts_ns, ends_ns = mean_steps(run)[lane.pool]
    events = sum(capture.summary.events for capture in lane.captures)
    scopes = [Scope(run, (lane,), steps=None if NONE in steps else frozenset(steps.tolist()))]
    if is_large := events > thresholds.EVENTS_SAMPLED:
        start_ns, end_ns = int(starts_ns[len(steps) // 2]), int(ends_ns[len(steps) // 2])
        affordable_ns = lane.timeline.captured.total_ns * thresholds.EVENTS_SAMPLED // events
        count = 1 if affordable_ns >= end_ns - start_ns else thresholds.SAMPLED_WINDOWS
        every_ns = (end_ns - start_ns) // count
        width_ns = min(every_ns, affordable_ns // count)
        firsts_ns = (start_ns + number * every_ns + (every_ns - width_ns) // 2 for number in range(count))
        scopes = [Scope(run, (lane,), (first_ns, first_ns + width_ns)) for first_ns in firsts_ns]
    times_ns = Counter[str]()
    for scope in scopes:
        times_ns.update(dict(by_class(scope).rows.select("name", "total_ns").rows()))
    del times_ns["comm"], times_ns["copy"]
    shares = {name: time_ns / times_ns.total() for name, time_ns in times_ns.most_common() if time_ns}
    return ClassShares(shares, is_large or len(lanes) > 1)
