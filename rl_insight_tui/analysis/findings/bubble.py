"""Every lane of a pool was idle at once."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from rl_insight_tui.analysis.findings import pools
from rl_insight_tui.analysis.findings.model import Occurrence, count_lanes, how_long, name_lanes
from rl_insight_tui.analysis.findings.scene import Scene, stretch
from rl_insight_tui.analysis.host_activity import host_activity
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.formats.stages import ROLLOUT
from rl_insight_tui.store.run import NONE, Lane

KIND = "bubble"
MIN_SHARE_OF_ROLLOUT = 0.1  # an engine pauses between its iterations as a matter of course


def detect(scene: Scene) -> Iterator[Occurrence]:
    handovers = list(pools.handovers(scene))
    for pool, lanes in scene.pools.items():
        own = [handover for handover in handovers if handover.pool == pool]
        starved = Intervals.of([each.start_ns for each in own], [each.end_ns for each in own])
        still = pools.mostly_captured(scene, lanes) - pools.anyone_active(scene, lanes) - starved
        if in_steps := _in_steps(scene, lanes):  # outside them, the profiler is warming up or stopping
            still &= in_steps
        still = pools.long_parts(still, pools.min_standstill_ns(scene, lanes))
        for start_ns, end_ns in zip(still.starts.tolist(), still.ends.tolist(), strict=True):
            yield from _bubble(scene, lanes, start_ns, end_ns)


def _in_steps(scene: Scene, lanes: list[Lane]) -> Intervals:
    parts = ((lane, lane.spans.where(lane.spans.step != NONE)) for lane in lanes)
    return Intervals.union(
        Intervals.of(own.starts, own.ends).shifted(-scene.offset_ns(lane)) for lane, own in parts
    )


def _bubble(scene: Scene, lanes: list[Lane], start_ns: int, end_ns: int) -> Iterator[Occurrence]:
    middle_ns = (start_ns + end_ns) // 2
    spans = ((lane, lane.spans.index_at(middle_ns + scene.offset_ns(lane))) for lane in lanes)
    guide, index = next((lane, index) for lane, index in spans if index is not None)
    offset_ns, own = scene.offset_ns(guide), guide.spans
    phase = scene.run.phase_name(int(own.phase[index]))
    if phase == ROLLOUT and end_ns - start_ns < MIN_SHARE_OF_ROLLOUT * (own.ends[index] - own.starts[index]):
        return
    whole = stretch(start_ns, end_ns)
    lost_ns = scene.charge(
        {lane: whole.shifted(scene.offset_ns(lane)) & lane.timeline.captured for lane in lanes}
    )
    if 2 * lost_ns < (end_ns - start_ns) * (len(lanes) // 2 + 1):  # one rank's stall, and those who waited
        return
    place = "" if phase else _place(scene, guide, index)
    yield Occurrence(
        KIND,
        (guide.pool, phase, place),
        lanes,
        None if own.step[index] == NONE else int(own.step[index]),
        phase,
        start_ns + offset_ns,
        end_ns + offset_ns,
        lost_ns,
        end_ns - start_ns,
        partial(_explain, scene, guide, place),
    )


def _place(scene: Scene, lane: Lane, index: int) -> str:
    """Where a span of no phase lies among the phases of its step."""
    spans = lane.spans
    named = np.flatnonzero((spans.phase != NONE) & (spans.step == spans.step[index]))
    for word, near in (("before", named[named > index][:1]), ("after", named[named < index][-1:])):
        if len(near):
            return f" {word} {scene.run.phases[int(spans.phase[near[0]])]}"
    return ""


def _explain(scene: Scene, guide: Lane, place: str, occurrences: Sequence[Occurrence]) -> tuple[str, str]:
    worst = occurrences[0]
    lanes = worst.lanes
    pool = f" of {guide.pool}" if len(scene.pools) > 1 else ""
    who = name_lanes(lanes) if len(lanes) <= 2 else f"all {count_lanes(len(lanes), guide)}{pool}"
    message = f"{who} sat idle{place} {how_long(occurrences)}"
    if activity := host_activity(scene.run, guide, worst.start_ns, worst.end_ns):
        return f"{message} in {activity.name}", "Shorten that host call, or overlap it with device work."
    if not scene.is_verl:
        return message, "Nothing recorded covers the gap. Profile with stacks to see what the host was doing."
    if ROLLOUT not in scene.run.phases:
        return message, "No rollout was recorded, so an engine may have had the devices. Profile it too."
    return message, "They wait for the driver: time its reward, advantage, weight sync and checkpoint work."
