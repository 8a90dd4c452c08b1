"""Every lane of a pool was idle at once."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from rl_insight_tui.analysis.account.host_activity import host_activity
from rl_insight_tui.analysis.ranks import pools
from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.assemble.coverage import maybe_generating
from rl_insight_tui.base.intervals import Intervals, ints, locate
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.model import Claim, how_long
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.registry import hint
from rl_insight_tui.store.lane_names import count_lanes, name_lanes
from rl_insight_tui.store.run import NONE, Lane

KIND = "bubble"


def claims_of(evidence: Evidence, earlier: Sequence[Claim]) -> Iterator[Claim]:
    handovers = list(pools.handovers(evidence))
    unseen = maybe_generating(evidence.run)
    for pool, lanes in evidence.pools.items():
        own = [handover for handover in handovers if handover.pool == pool]
        starved = Intervals.of([each.start_ns for each in own], [each.end_ns for each in own])
        still = pools.mostly_captured(evidence, lanes) - pools.anyone_active(evidence, lanes) - starved
        if in_steps := _in_steps(evidence, lanes):  # outside them, the profiler is warming up or stopping
            still &= in_steps
        still -= Intervals.union(unseen[a].shifted(-evidence.offset_ns(a)) for a in lanes if a in unseen)
        still = still.at_least(pools.min_standstill_ns(evidence, lanes))
        if len(still):
            yield from _bubbles(evidence, lanes, still)


def _in_steps(evidence: Evidence, lanes: list[Lane]) -> Intervals:
    parts = ((lane, lane.spans.where(lane.spans.step != NONE)) for lane in lanes)
    return Intervals.union(
        Intervals.of(own.starts, own.ends).shifted(-evidence.offset_ns(lane)) for lane, own in parts
    )


def _bubbles(evidence: Evidence, lanes: list[Lane], still: Intervals) -> Iterator[Claim]:
    def on_lane(lane: Lane, time: Intervals) -> Intervals:
        return time.shifted(evidence.offset_ns(lane)) & evidence.whole_captures(lane)

    time = evidence.lane_time({lane: on_lane(lane, still) - evidence.charged[lane] for lane in lanes})
    offsets_ns = ints([evidence.offset_ns(lane) for lane in evidence.run.lanes])
    times = time.split(locate(still.starts, still.ends, time.starts_ns - offsets_ns[time.lane]), len(still))
    lost_ns = ints([(each.ends_ns - each.starts_ns).sum() for each in times])
    # Time that is mostly charged already was one rank's stall, and the others' wait for it.
    keep = 2 * lost_ns >= still.lengths_ns * (len(lanes) // 2 + 1)
    for number in np.flatnonzero(keep).tolist():
        start_ns, end_ns = int(still.starts[number]), int(still.ends[number])
        middle_ns = (start_ns + end_ns) // 2
        spans = ((lane, lane.spans.index_at(middle_ns + evidence.offset_ns(lane))) for lane in lanes)
        guide, index = next((lane, index) for lane, index in spans if index is not None)
        own, offset_ns = guide.spans, evidence.offset_ns(guide)
        phase = evidence.run.phase_name(int(own.phase[index]))
        if (
            phase == ROLLOUT
            and end_ns - start_ns < thresholds.BUBBLE_SHARE_OF_ROLLOUT * (own.ends - own.starts)[index]
        ):
            continue
        place = "" if phase else _place(evidence, guide, index)
        yield Claim(
            KIND,
            (guide.pool, phase, place),
            lanes,
            None if own.step[index] == NONE else int(own.step[index]),
            phase,
            start_ns + offset_ns,
            end_ns + offset_ns,
            times[number],
            end_ns - start_ns,
            partial(_explain, evidence, guide, place),
        )


def _place(evidence: Evidence, lane: Lane, index: int) -> str:
    """Where a span of no phase lies among the phases of its step."""
    spans = lane.spans
    named = np.flatnonzero((spans.phase != NONE) & (spans.step == spans.step[index]))
    for word, near in (("before", named[named > index][:1]), ("after", named[named < index][-1:])):
        if len(near):
            return f" {word} {evidence.run.phases[int(spans.phase[near[0]])]}"
    return ""


def _explain(evidence: Evidence, guide: Lane, place: str, claims: Sequence[Claim]) -> tuple[str, str]:
    worst = claims[0]
    lanes = worst.lanes
    pool = f" of {guide.pool}" if len(evidence.pools) > 1 else ""
    who = name_lanes(lanes) if len(lanes) <= 2 else f"all {count_lanes(len(lanes), guide)}{pool}"
    world_size = max((c.world_size or 0 for c in guide.captures if c.facts.replica is None), default=0)
    if (is_a_part := len(lanes) < world_size) and len(lanes) > 2:
        who = f"the {len(lanes):,} loaded ranks of {world_size:,}"
    message = f"{who} sat idle{place} {how_long(claims)}"
    activity = host_activity(evidence.run, guide, worst.start_ns, worst.end_ns)
    no_rollout = evidence.run.framework.hints.get("no_rollout")
    if no_rollout and ROLLOUT not in evidence.run.phases and worst.phase is None and not activity:
        return (
            f"{message}; no rollout was recorded, so an engine may have had the devices",
            no_rollout,
        )
    if activity:
        whose = f", with {guide.label}'s host" if len(lanes) > 1 else ""
        return (
            f"{message}{whose} in {activity.name}",
            "Shorten that host call, or overlap it with device work.",
        )
    if is_a_part:
        return message, "They may have waited for ranks that were not profiled or loaded."
    return message, hint(evidence.run.framework, "driver")
