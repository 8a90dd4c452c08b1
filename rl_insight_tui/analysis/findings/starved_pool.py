"""One pool waits for another."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from rl_insight_tui.analysis.findings import pools
from rl_insight_tui.analysis.findings.model import Occurrence
from rl_insight_tui.analysis.findings.scene import Scene
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import duration
from rl_insight_tui.store.run import Lane

KIND = "starved_pool"
MIN_SHARE_OF_STEP = 0.05  # two pools never keep exactly the same pace


def detect(scene: Scene) -> Iterator[Occurrence]:
    causes: defaultdict[str, list[Occurrence]] = defaultdict(list)
    for occurrence in scene.occurrences:
        causes[occurrence.lanes[0].pool].append(occurrence)
    for pool, supplier, step, start_ns, end_ns in pools.handovers(scene):
        lanes = scene.pools[pool]
        waits = {lane: _wait(scene, lane, start_ns, end_ns) for lane in lanes}
        # Whatever held the supplier up in this step held this pool up too.
        for cause in causes[supplier]:
            if cause.step == step:
                cause.lost_ns += scene.charge(
                    {lane: (time - scene.charged[lane]).last(cause.delay_ns) for lane, time in waits.items()}
                )
        left_ns = sum((time - scene.charged[lane]).total_ns for lane, time in waits.items()) // len(lanes)
        if left_ns and left_ns >= MIN_SHARE_OF_STEP * scene.usual_step_ns:
            offset_ns = scene.offset_ns(lanes[0])
            yield Occurrence(
                KIND,
                (pool, supplier),
                lanes,
                step,
                None,
                start_ns + offset_ns,
                end_ns + offset_ns,
                scene.charge(waits),
                left_ns,
                partial(_explain, pool, supplier),
            )


def _wait(scene: Scene, lane: Lane, start_ns: int, end_ns: int) -> Intervals:
    """Time between captures counts only beyond twice what the profiler usually takes there."""
    whole = Intervals.between(start_ns, end_ns).shifted(scene.offset_ns(lane))
    unseen = whole - lane.timeline.captured
    waited = unseen.last(max(0, unseen.total_ns - 2 * pools.usual_pause_ns(lane)))
    return whole - (unseen - waited)


def _explain(pool: str, supplier: str, occurrences: Sequence[Occurrence]) -> tuple[str, str]:
    took = duration(occurrences[0].delay_ns)
    how_long = f"for {took}" if len(occurrences) == 1 else f"{len(occurrences)} times, at worst for {took},"
    return (
        f"the {pool} pool waited {how_long} until {supplier} had finished",
        f"Move devices from {pool} to {supplier}, or let {supplier} run further ahead.",
    )
