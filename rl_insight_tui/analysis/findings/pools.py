"""When a whole pool stood still, and whether it was waiting for another pool."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.findings.cohorts import lower_median, noise_ns
from rl_insight_tui.analysis.findings.scene import Scene
from rl_insight_tui.base.intervals import Intervals, concat, ints
from rl_insight_tui.store.run import Lane

MIN_SHARE_OF_STEP = 0.01
_HANDOVER_SLACK = 0.25  # of the wait: the pools' clocks cannot be compared exactly


class Handover(NamedTuple):
    """A stretch in which no lane of `pool` worked, until `supplier` had finished a step's work."""

    pool: str
    supplier: str
    start_ns: int
    end_ns: int


def min_standstill_ns(scene: Scene, lanes: Sequence[Lane]) -> int:
    return max(int(MIN_SHARE_OF_STEP * scene.usual_step_ns), *map(noise_ns, lanes))


def long_parts(time: Intervals, min_ns: int) -> Intervals:
    keep = time.ends - time.starts >= min_ns
    return Intervals(time.starts[keep], time.ends[keep])


def anyone_active(scene: Scene, lanes: Sequence[Lane]) -> Intervals:
    """On the common clock. Gaps too short to matter count as activity, which keeps the sets small."""
    min_ns = min_standstill_ns(scene, lanes)
    return Intervals.union(
        (lane.timeline.captured - long_parts(lane.timeline.idle, min_ns)).shifted(-scene.offset_ns(lane))
        for lane in lanes
    )


def mostly_captured(scene: Scene, lanes: Sequence[Lane]) -> Intervals:
    """When more than half of the lanes were being recorded, on the common clock."""
    parts = [lane.timeline.captured.shifted(-scene.offset_ns(lane)) for lane in lanes]
    starts_ns, ends_ns = (
        np.sort(concat(bounds)) for bounds in zip(*((p.starts, p.ends) for p in parts), strict=True)
    )
    cuts_ns = np.unique(concat([starts_ns, ends_ns]))
    keep = 2 * (starts_ns.searchsorted(cuts_ns[:-1], "right") - ends_ns.searchsorted(cuts_ns[:-1], "right"))
    return Intervals.of(cuts_ns[:-1][keep > len(lanes)], cuts_ns[1:][keep > len(lanes)])


def handovers(scene: Scene) -> Iterator[Handover]:
    if len(scene.pools) < 2:
        return
    active = {pool: anyone_active(scene, lanes) for pool, lanes in scene.pools.items()}
    finishes_ns: defaultdict[str, dict[int | None, int]] = defaultdict(dict)
    for cohort in scene.cohorts:
        own = finishes_ns[cohort.pool]
        for turn in cohort.turns:
            if turn.took_ns:
                own[cohort.step] = max(own.get(cohort.step, 0), turn.finish_ns - scene.offset_ns(turn.lane))
    for pool, lanes in scene.pools.items():
        captured = mostly_captured(scene, lanes)
        still = long_parts(Intervals.of(captured.starts[:1], captured.ends[-1:]) - active[pool], 1)
        min_ns = min_standstill_ns(scene, lanes)
        for start_ns, end_ns in zip(still.starts.tolist(), still.ends.tolist(), strict=True):
            slack_ns = _HANDOVER_SLACK * (end_ns - start_ns)
            for supplier in scene.pools:
                if supplier == pool or end_ns - start_ns < min_ns:
                    continue
                times_ns = [t for t in finishes_ns[supplier].values() if start_ns < t <= end_ns + slack_ns]
                if not times_ns:
                    continue
                until_ns = end_ns if end_ns - max(times_ns) <= slack_ns else max(times_ns)
                if (
                    2 * active[supplier].time_within(ints([start_ns]), ints([until_ns]))[0]
                    >= until_ns - start_ns
                ):
                    yield Handover(pool, supplier, start_ns, until_ns)
                    break


def usual_pause_ns(lane: Lane) -> int:
    """The time between two of a lane's captures that the profiler itself needs, to write its file."""
    captured = lane.timeline.captured
    return lower_median((captured.starts[1:] - captured.ends[:-1]).tolist() or [0])
