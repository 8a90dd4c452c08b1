"""When the engines had the trainers' devices.

An engine is another process, so a worker's capture looks idle while it generates. That time is known only
where the engine was recorded too. Elsewhere it is unknown, or spent on writing the engines' files.
"""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.assemble.phases import PhaseRange, by_capture
from rl_insight_tui.assemble.steps import LanePhases, cycles
from rl_insight_tui.base.intervals import NO_TIME, Intervals, ints
from rl_insight_tui.frameworks.iterations import is_iteration, iteration_of
from rl_insight_tui.frameworks.phases import ACTOR_UPDATE, ROLLOUT, VALIDATION
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.timeline import Timeline


def extent(captures: Iterable[Capture], origin_ns: int) -> Intervals:
    return Intervals.covering(captures).shifted(-origin_ns)


def engines_of(captures: Iterable[Capture]) -> list[Capture]:
    return [capture for capture in captures if capture.facts.replica is not None]


def place_by_work(lanes: Sequence[LanePhases], origin_ns: int) -> None:
    """Cuts an engine's capture that stays open during training down to the time in which the engines work.

    That holds for whole-step captures, and for replicas that sleep on the trainers' devices.
    """
    on_device = any(not c.summary.host_only for lane in lanes for c in engines_of(lane.captures))
    spanning, firsts_ns, lasts_ns = set[Capture](), [], []
    for lane in lanes:
        if not (engines := engines_of(lane.captures)):
            continue
        training = [p.middle_ns + origin_ns for p in lane.phases if p.name != ROLLOUT]
        middles = Intervals.of(training, [middle_ns + 1 for middle_ns in training])
        held = middles.time_within(*map(ints, zip(*((c.start_ns, c.end_ns) for c in engines), strict=True)))
        work = {
            capture: NO_TIME
            if on_device and capture.summary.host_only
            else capture.work()[0].shifted(capture.offset_ns - origin_ns)
            for capture, count in zip(engines, held, strict=True)
            if count
        }
        spanning |= work.keys()
        for phase in lane.phases:
            if phase.spans_capture and phase.capture in work:
                inside = work[phase.capture] & Intervals.between(phase.start_ns, phase.end_ns)
                firsts_ns += inside.starts[:1].tolist()
                lasts_ns += inside.ends[-1:].tolist()
    generating = Intervals.of(firsts_ns, lasts_ns)  # on any lane, since those that finish early wait
    if not spanning:
        return
    for lane in lanes:
        kept = []
        for phase in lane.phases:
            if not (phase.spans_capture and phase.capture in spanning):
                kept.append(phase)
            elif len(own := generating & Intervals.between(phase.start_ns, phase.end_ns)):
                kept.append(phase.between(int(own.starts[0]), int(own.ends[-1])))
        lane.phases = kept


class Engines(msgspec.Struct, frozen=True):
    """What a run shows of generation."""

    recorded: Intervals  # when any engine on the trainers' devices was being profiled
    have_own_pool: bool
    timed: Intervals  # when the driver says that it waited for them
    stop_early: bool  # their profilers stop at a count of tokens


def stop_early(engines: Iterable[Capture]) -> bool:
    """Whether the engines recorded only a window from the first token.

    Then every capture has as many iterations, from a prefill to a full batch. A rollout that was recorded to
    its end has drained, or was stopped by the clock and not by a count.
    """
    counts = set()
    for capture in engines:
        names = filter(is_iteration, capture.ranges.names)
        if not (iterations := [each for name in names if (each := iteration_of(name))]):
            return False
        running = [each.prefill_requests + each.decode_requests for each in iterations]
        counts.add(len(running))
        is_full = running[-1] >= thresholds.FULL_BATCH_SHARE * max(running)
        if len(counts) > 1 or not is_full or not iterations[0].prefill_requests:
            return False
    return bool(counts)


def unrecorded_and_pauses(
    lane: LanePhases, timeline: Timeline, engines: Engines, origin_ns: int
) -> tuple[list[PhaseRange], Intervals]:
    """Returns a trainer's unrecorded generation, and its idle time while engines'
    profilers start or export.
    """
    own = extent(engines_of(lane.captures), origin_ns)
    generated = {phase.step for phase in lane.phases if phase.name == ROLLOUT}
    unrecorded: list[PhaseRange] = []
    pauses = []
    for first, lead, round_ns in _rounds(lane, origin_ns):
        if len(lead & own):
            seen = lead & engines.recorded
            if not _is_window(lead, seen, engines.stop_early):
                pauses.append(timeline.idle_in(lead - seen))
                continue
            gaps = timeline.idle_in(lead - own)
        elif engines.have_own_pool or (first.name != ROLLOUT and first.step in generated):
            continue
        else:
            gaps = timeline.idle_in(lead).at_least(thresholds.MIN_GENERATION_SHARE * round_ns)
            is_empty = gaps.total_ns >= thresholds.EMPTY_RANGE_IDLE * lead.total_ns
            if first.name == ROLLOUT and not (is_empty or len(engines.recorded)):
                continue  # the worker generated by itself
            if 2 * (timed := gaps & engines.timed).total_ns > gaps.total_ns:
                gaps = timed
        unrecorded += [first.between(*bounds_ns, ROLLOUT) for bounds_ns in gaps.pairs()]
    validations = [] if engines.have_own_pool else list(_validations(lane, timeline, own, origin_ns))
    # Validation comes now and then. What ends every step is the driver's work.
    if len(validations) < max(2, len({phase.step for phase in lane.phases})):
        unrecorded += validations
    return unrecorded, Intervals.union(pauses)


def _validations(
    lane: LanePhases, timeline: Timeline, own: Intervals, origin_ns: int
) -> Iterator[PhaseRange]:
    """Yields validation, found from captures that stay open.

    The older trainer's capture goes on through the weight sync, which hands the device to the engines. Only
    validation keeps it open for long after that, and the engines are not profiled for it.
    """
    lasts = {phase.capture: phase for phase in lane.phases if phase.capture.facts.replica is None}
    for capture, last in lasts.items():
        end_ns = capture.end_ns - origin_ns
        least_ns = thresholds.MIN_GENERATION_SHARE * (capture.end_ns - capture.start_ns)
        least_ns = max(least_ns, thresholds.MIN_VALIDATION_NS)
        if last.name != ACTOR_UPDATE or capture.summary.host_only or end_ns - last.end_ns < least_ns:
            continue
        tail = Intervals.between(last.end_ns, end_ns)
        if len(tail & own) or not len(gaps := timeline.idle_in(tail).at_least(least_ns)):
            continue
        # A checkpoint comes before the sync, so work follows it.
        start_ns, until_ns = int(gaps.starts[-1]), int(gaps.ends[-1])
        if until_ns == end_ns and timeline.comm.time_between(last.end_ns, start_ns):
            yield last.between(start_ns, end_ns, VALIDATION)


def _rounds(lane: LanePhases, origin_ns: int) -> Iterator[tuple[PhaseRange, Intervals, int]]:
    """Yields each round of training in a capture: its first phase, the room for generation, its length."""
    stages = (p for p in lane.phases if known_stage(p.name) and p.capture.facts.stage in (None, ROLLOUT))
    for capture, phases in by_capture(p for p in stages if p.capture.facts.replica is None).items():
        start_ns = capture.start_ns - origin_ns
        if capture.summary.has_states:
            for cycle in cycles(phases):
                first = cycle[0]
                bounds_ns = (
                    (first.start_ns, first.end_ns) if first.name == ROLLOUT else (start_ns, first.start_ns)
                )
                yield first, Intervals.between(*bounds_ns), cycle[-1].end_ns - start_ns
                start_ns = cycle[-1].end_ns


def _is_window(lead: Intervals, seen: Intervals, stop_early: bool) -> bool:
    """Whether the engines recorded only some tokens, and went on generating on either side."""
    before_ns, after_ns = int(seen.starts[0] - lead.starts[0]), int(lead.ends[-1] - seen.ends[-1])
    return (
        before_ns > thresholds.MAX_ENGINE_LEAD * seen.total_ns
        or after_ns > thresholds.MAX_ENGINE_EXPORT * seen.total_ns
        or (stop_early and after_ns > thresholds.MAX_ENGINE_LEAD * seen.total_ns)
    )
