"""Every lane of a pool was idle at once."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from rl_insight_tui.analysis.coverage import maybe_generating
from rl_insight_tui.analysis.findings import pools
from rl_insight_tui.analysis.findings.model import Occurrence, how_long
from rl_insight_tui.analysis.findings.scene import Scene
from rl_insight_tui.analysis.host_activity import host_activity
from rl_insight_tui.analysis.lane_names import count_lanes, name_lanes
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.formats.stages import ROLLOUT
from rl_insight_tui.store.run import NONE, Lane

KIND = "bubble"
MIN_SHARE_OF_ROLLOUT = 0.1  # an engine pauses between its iterations as a matter of course


def detect(scene: Scene) -> Iterator[Occurrence]:
    handovers = list(pools.handovers(scene))
    unseen = maybe_generating(scene.run)
    for pool, lanes in scene.pools.items():
        own = [handover for handover in handovers if handover.pool == pool]
        starved = Intervals.of([each.start_ns for each in own], [each.end_ns for each in own])
        still = pools.mostly_captured(scene, lanes) - pools.anyone_active(scene, lanes) - starved
        if in_steps := _in_steps(scene, lanes):  # outside them, the profiler is warming up or stopping
            still &= in_steps
        still -= Intervals.union(unseen[a].shifted(-scene.offset_ns(a)) for a in lanes if a in unseen)
        still = still.at_least(pools.min_standstill_ns(scene, lanes))
        if len(still):
            yield from _bubbles(scene, lanes, still)


def _in_steps(scene: Scene, lanes: list[Lane]) -> Intervals:
    parts = ((lane, lane.spans.where(lane.spans.step != NONE)) for lane in lanes)
    return Intervals.union(
        Intervals.of(own.starts, own.ends).shifted(-scene.offset_ns(lane)) for lane, own in parts
    )


def _bubbles(scene: Scene, lanes: list[Lane], still: Intervals) -> Iterator[Occurrence]:
    def on_lane(lane: Lane, time: Intervals) -> Intervals:
        return time.shifted(scene.offset_ns(lane)) & scene.whole_captures(lane)

    lost_ns = np.zeros(len(still), np.int64)
    for lane in lanes:
        fresh = (on_lane(lane, still) - scene.charged[lane]).shifted(-scene.offset_ns(lane))
        lost_ns += fresh.time_within(still.starts, still.ends)
    # Time that is mostly charged already was one rank's stall, and the others' wait for it.
    keep = 2 * lost_ns >= still.lengths_ns * (len(lanes) // 2 + 1)
    for number in np.flatnonzero(keep).tolist():
        start_ns, end_ns = int(still.starts[number]), int(still.ends[number])
        middle_ns = (start_ns + end_ns) // 2
        spans = ((lane, lane.spans.index_at(middle_ns + scene.offset_ns(lane))) for lane in lanes)
        guide, index = next((lane, index) for lane, index in spans if index is not None)
        own, offset_ns = guide.spans, scene.offset_ns(guide)
        phase = scene.run.phase_name(int(own.phase[index]))
        if phase == ROLLOUT and end_ns - start_ns < MIN_SHARE_OF_ROLLOUT * (own.ends - own.starts)[index]:
            keep[number] = False
            continue
        place = "" if phase else _place(scene, guide, index)
        yield Occurrence(
            KIND,
            (guide.pool, phase, place),
            lanes,
            None if own.step[index] == NONE else int(own.step[index]),
            phase,
            start_ns + offset_ns,
            end_ns + offset_ns,
            int(lost_ns[number]),
            end_ns - start_ns,
            partial(_explain, scene, guide, place),
        )
    scene.charge({lane: on_lane(lane, still.where(keep)) for lane in lanes})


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
    world_size = max((c.world_size or 0 for c in guide.captures if c.facts.replica is None), default=0)
    if (is_a_part := len(lanes) < world_size) and len(lanes) > 2:
        who = f"the {len(lanes):,} loaded ranks of {world_size:,}"
    message = f"{who} sat idle{place} {how_long(occurrences)}"
    activity = host_activity(scene.run, guide, worst.start_ns, worst.end_ns)
    if scene.is_verl and ROLLOUT not in scene.run.phases and worst.phase is None and not activity:
        return (
            f"{message}; no rollout was recorded, so an engine may have had the devices",
            "Profile the rollout too.",
        )
    if activity:
        whose = f", with {guide.label}'s host" if len(lanes) > 1 else ""
        return (
            f"{message}{whose} in {activity.name}",
            "Shorten that host call, or overlap it with device work.",
        )
    if is_a_part:
        return message, "They may have waited for ranks that were not profiled or loaded."
    if not scene.is_verl:
        return message, "Nothing recorded covers the gap. Profile with stacks to see what the host was doing."
    return message, "They wait for the driver: time its reward, advantage, weight sync and checkpoint work."
