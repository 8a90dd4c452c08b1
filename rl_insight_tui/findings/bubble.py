"""Every lane of a pool was idle at once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.account import causes
from rl_insight_tui.analysis.account.driver_timers import listed, timers_at
from rl_insight_tui.analysis.account.host_activity import host_activity
from rl_insight_tui.analysis.account.lane_causes import DRIVEN_PHASES, recorded
from rl_insight_tui.analysis.account.totals import without_queued
from rl_insight_tui.analysis.collectives.clocks import lane_offsets_ns
from rl_insight_tui.analysis.ranks.phase_groups import noise_ns
from rl_insight_tui.analysis.waits.pools import lacks_ranks, pool_waits, whole_captures, world_size
from rl_insight_tui.base.intervals import Intervals, ints, locate
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.text import percent
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.claim import Claim, Ledger, Rule, how_long
from rl_insight_tui.findings.evidence import Evidence
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.registry import GENERAL_HINTS, hint
from rl_insight_tui.store.lane_names import count_lanes, name_lanes
from rl_insight_tui.store.run import NONE, Lane, Run, known_step

KIND = "bubble"
_MEANING = "Every lane of a pool was idle at once."
_BLOCKING_CALL = regex("(?i)synchronize|memcpy")


class _Stop(NamedTuple):
    guide: Lane  # the lane whose host and phases describe the stop
    place: str  # among the phases, if it lies in none


def _claims_of(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[_Stop]]:
    for pool, lanes in evidence.pools.items():
        stops = pool_waits(evidence.run)[pool].stops
        if len(stops) and (in_steps := _in_steps(evidence, lanes)):
            stops &= in_steps  # outside them, the profiler is warming up or stopping
        if len(stops):
            stops -= Intervals.union(_not_the_job(evidence, lane) for lane in lanes)
        stops = stops.at_least(pool_waits(evidence.run)[pool].shortest_stop_ns)
        if len(stops):
            yield from _bubbles(evidence, lanes, stops)


def _not_the_job(evidence: Evidence, lane: Lane) -> Intervals:
    """Returns when a lane was unrecorded or profiling, on the common clock. Others may have waited."""
    times, own = without_queued(evidence.run, lane)
    parts = (times[causes.PROFILER], times[causes.NOT_CAPTURED], lane.timeline.unknown, own.graph_capture)
    return Intervals.union(parts).shifted(-evidence.offset_ns(lane))


def _in_steps(evidence: Evidence, lanes: list[Lane]) -> Intervals:
    return Intervals.union(
        lane.spans.where(lane.spans.step != NONE).time.shifted(-evidence.offset_ns(lane)) for lane in lanes
    )


def _bubbles(evidence: Evidence, lanes: list[Lane], stops: Intervals) -> Iterator[Claim[_Stop]]:
    def on_lane(lane: Lane, time: Intervals) -> Intervals:
        return time.shifted(evidence.offset_ns(lane)) & whole_captures(evidence.run, lane)

    time = evidence.lane_time({lane: on_lane(lane, stops) - evidence.charged[lane] for lane in lanes})
    stop = locate(stops.starts, stops.ends, time.starts_ns - lane_offsets_ns(evidence.run)[time.lane])
    times = time.split(stop, len(stops))
    lost_ns = ints([(each.ends_ns - each.starts_ns).sum() for each in times])
    # Time that is mostly charged already was one rank's stall, and the others' wait for it.
    keep = 2 * lost_ns >= stops.lengths_ns * (len(lanes) // 2 + 1)
    for number in np.flatnonzero(keep).tolist():
        start_ns, end_ns = int(stops.starts[number]), int(stops.ends[number])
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
        # Where no phase tells stops apart, those with no sign of why would hide the others' cause.
        unexplained = without_queued(evidence.run, guide).times[causes.UNEXPLAINED]
        blank_ns = (
            0 if evidence.run.phases else unexplained.time_between(start_ns + offset_ns, end_ns + offset_ns)
        )
        yield Claim(
            KIND,
            (guide.pool, phase, place, 2 * blank_ns > end_ns - start_ns),
            _Stop(guide, place),
            lanes=lanes,
            step=known_step(own.step[index]),
            phase=phase,
            start_ns=start_ns + offset_ns,
            end_ns=end_ns + offset_ns,
            time=times[number],
            delay_ns=end_ns - start_ns,
        )


def _place(evidence: Evidence, lane: Lane, index: int) -> str:
    """Says where a span of no phase lies among the phases of its step."""
    spans = lane.spans
    for word, way in (("before", 1), ("after", -1)):
        near = index + way
        while 0 <= near < len(spans) and spans.step[near] == spans.step[index]:
            if spans.phase[near] != NONE:
                return f" {word} {evidence.run.phases[int(spans.phase[near])]}"
            near += way
    return ""


def _explain(evidence: Evidence, claims: Sequence[Claim[_Stop]]) -> tuple[str, str]:
    worst = claims[0]
    lanes, (guide, place) = worst.lanes, worst.facts
    pool = f" of {guide.pool}" if len(evidence.pools) > 1 else ""
    who = name_lanes(lanes) if len(lanes) <= 2 else f"all {count_lanes(len(lanes), guide)}{pool}"
    is_a_part = lacks_ranks(evidence.run, guide)
    if is_a_part and 2 < len(lanes) < world_size(guide):
        who = f"the {len(lanes):,} loaded ranks of {world_size(guide):,}"
    message = f"{who} sat idle{place} {how_long(claims)}"
    detail, advice = _reason(evidence.run, guide, worst, is_a_part)
    return message + detail, advice


def _interrupts_work(lane: Lane, start_ns: int, end_ns: int) -> bool:
    index = lane.spans.index_at((start_ns + end_ns) // 2) or 0
    around = ints([lane.spans.starts[index], end_ns]), ints([start_ns, lane.spans.ends[index]])
    return bool((lane.timeline.compute.time_within(*around) > noise_ns(lane)).all())


def _reason(run: Run, guide: Lane, worst: Claim[_Stop], is_a_part: bool) -> tuple[str, str]:
    """Returns what the account shows in the worst stop: the end of the message, and the hint."""
    bounds_ns = worst.start_ns, worst.end_ns
    if timers := timers_at(run, guide, *bounds_ns):
        return (
            f"; the log times {listed(timers)} there",
            f"The devices have no work during {timers[0].name}: shorten it, or run it beside other work.",
        )
    activity, where = host_activity(run, guide, *bounds_ns), ""
    if activity:
        where = f" in {activity.name}"
        if len(worst.lanes) > 1:
            where = f", with {guide.label}'s host{where}"
    if worst.phase == ROLLOUT and _interrupts_work(guide, *bounds_ns):
        return where, f"Generation stopped and later went on. {hint(run.framework, 'tools')}"
    if activity:
        covers = f"That call covers {percent(activity.share)} of the longest stop"
        if _BLOCKING_CALL.search(activity.name):
            return where, f"{covers}, and blocks the host: see what it waits for, or make it asynchronous."
        is_first = not guide.timeline.compute.time_between(run.start_ns, worst.end_ns)
        if is_first and run.lane_steps["step"].n_unique() < 2:
            return where, f"{covers}, before any kernel: shorten it, unless it is start-up and so paid once."
        return where, f"{covers}: shorten it, or overlap it with device work."
    times = recorded(run, guide).times
    if 2 * times[causes.HOST].time_between(*bounds_ns) > worst.end_ns - worst.start_ns:
        return ", while the host was busy", "No one call covers the stop; `summary --by op` totals them."
    if is_a_part:
        return "", "Not every rank was loaded, so they may have waited for one of the others."
    if "driver" in run.framework.hints and worst.phase in (None, *DRIVEN_PHASES):
        with_log = "" if run.log else " Load its log too, and its timers will say which."
        return "", f"No call of theirs covers the stop. {hint(run.framework, 'driver')}{with_log}"
    return "", GENERAL_HINTS["driver"]


RULE = Rule(_claims_of, _explain, {KIND: _MEANING})
