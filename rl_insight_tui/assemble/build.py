"""Builds a run from loaded captures: lanes, then phases, then steps, then the user's filters."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rl_insight_tui.assemble.actor_phases import actor_ranges
from rl_insight_tui.assemble.critic import with_critic
from rl_insight_tui.assemble.generation import (
    Engines,
    engines_of,
    extent,
    place_by_work,
    stop_early,
    unrecorded_and_pauses,
)
from rl_insight_tui.assemble.joined_exports import with_exports_joined
from rl_insight_tui.assemble.phases import PhaseRange, in_sequence, lane_phases
from rl_insight_tui.assemble.placement import MISSING_RANKS, ROLLOUT_POOL, TRAIN_POOL, PlacedLane, place
from rl_insight_tui.assemble.profiler_time import pauses_between_captures, stored_pauses, workers_export
from rl_insight_tui.assemble.reported_phases import has_steps, recorded_phases
from rl_insight_tui.assemble.steps import LanePhases, assign_steps, step_stretches
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import Intervals, Ints, concat, ints, locate
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import plural
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.registry import framework_of, phases_named
from rl_insight_tui.frameworks.verl.paths import is_driver_generating
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.loader.load import Loaded
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.run import NO_SPANS, NONE, Lane, Run, Spans
from rl_insight_tui.store.timeline import Timeline


def assemble(
    name: str, loaded: Loaded, options: LoadOptions, captures: list[Capture], problems: list[Problem]
) -> Run:
    placement = place(captures, options)
    origin_ns = captures[0].start_ns if captures else 0
    of_actors = actor_ranges(captures)
    found = [
        recorded_phases(placed.captures, of_actors, origin_ns, options.phase_rules)
        or LanePhases(placed.captures, lane_phases(placed.captures, origin_ns, options.phase_rules))
        for placed in placement.lanes
    ]
    traced = [lane for lane in found if not has_steps(lane)]
    place_by_work(traced, origin_ns)
    for own in traced:
        own.phases = with_critic(own.phases, origin_ns)
    inferences = placement.inferences + assign_steps(traced, origin_ns)
    problems = [*problems, *_hidden_stages(found)]

    timed = _timelines(placement.lanes, found, origin_ns)
    in_order = sorted((phase for lane in found for phase in lane.phases), key=lambda phase: phase.start_ns)
    phases = tuple(dict.fromkeys(phase.name for phase in in_order))
    phase_numbers = {name: number for number, name in enumerate(phases)}
    lanes = []
    for placed, own, timeline, pauses in timed:
        lane = Lane(
            *(placed.label, placed.rank, placed.pool, placed.host, tuple(placed.captures), timeline),
            spans=_spans(timeline.captured, own, phase_numbers),
            profiler_time=pauses,
            unknown_spans=_spans(timeline.unknown, own, phase_numbers) if len(timeline.unknown) else NO_SPANS,
        )
        lanes.append(lane)
    if loaded.filtered_out:
        inferences.append(
            f"{plural(loaded.filtered_out, 'file')} went unread, since their paths miss the filters."
        )
    stated = (capture.facts.framework for capture in captures)
    problems = [*loaded.problems, *problems, *placement.problems]
    run = Run(
        name,
        origin_ns,
        tuple(with_exports_joined(lanes)),
        phases,
        tuple(problems),
        tuple(inferences),
        tuple(loaded.attachments),
        loaded.paths,
        framework_of(stated, phases),
        options,
    )
    return with_filters(run, options) if options.filters else run


def with_filters(run: Run, options: LoadOptions) -> Run:
    lanes = (
        filtered(lane, run.phases, options, run.origin_ns)
        for lane in run.lanes
        if not options.ranks or lane.rank in options.ranks
    )
    # Files that miss the filters go unread, so their ranks only seem to be missing.
    problems = tuple(problem for problem in run.problems if problem.kind != MISSING_RANKS)
    return replace(
        run, lanes=tuple(lane for lane in lanes if lane.captures), problems=problems, options=options
    )


def _timelines(
    places: list[PlacedLane], found: list[LanePhases], origin_ns: int
) -> list[tuple[PlacedLane, LanePhases, Timeline, Intervals]]:
    """Returns each lane's states and the profiler's pauses. Unrecorded generation joins its phases."""
    pools = grouped(range(len(places)), lambda number: places[number].pool)
    between: dict[int, Intervals] = {}
    for numbers in pools.values():
        between |= zip(numbers, pauses_between_captures([found[n] for n in numbers], origin_ns), strict=True)
    timed = [phase for lane in found for phase in lane.phases if is_driver_generating(phase.name)]
    colocated = [c for n in pools.get(TRAIN_POOL, ()) for c in engines_of(found[n].captures)]
    engines = Engines(
        recorded=extent(colocated, origin_ns),
        stop_early=stop_early(colocated),
        have_own_pool=ROLLOUT_POOL in pools,
        timed=Intervals.covering(timed),
    )
    result = []
    for number, (placed, own) in enumerate(zip(places, found, strict=True)):
        timeline = Timeline.from_captures(placed.captures, origin_ns)
        if (pauses := stored_pauses(placed.captures, origin_ns)) is None:
            pauses = Intervals.union([between[number], workers_export(own, origin_ns)])
            if placed.pool == TRAIN_POOL:
                unrecorded, exports = unrecorded_and_pauses(own, timeline, engines, origin_ns)
                pauses = Intervals.union([pauses, exports])
                if unrecorded:
                    timeline = timeline.without(Intervals.covering(unrecorded))
                    own.phases = in_sequence(own.phases + unrecorded)
                    own.steps = step_stretches(own, origin_ns)
        result.append((placed, own, timeline, pauses))
    return result


def _hidden_stages(lanes: list[LanePhases]) -> Iterator[Problem]:
    for lane in lanes:
        shown = {phase.capture for phase in lane.phases} | {phase.name for phase in lane.phases}
        for capture in lane.captures:
            # An engine that slept through its capture has no phase to show.
            if (stage := capture.facts.stage) not in (None, ROLLOUT) and not {capture, stage} & shown:
                message = f"its phase, {stage}, is not shown, because another one fills the same time"
                yield Problem(capture.path, "hidden_phase", 1, message, Severity.WARNING)


def _bounds(stretches: list[PhaseRange]) -> tuple[Ints, Ints]:
    return ints([stretch.start_ns for stretch in stretches]), ints([stretch.end_ns for stretch in stretches])


def _spans(captured: Intervals, lane: LanePhases, phase_numbers: dict[str, int]) -> Spans:
    phase_bounds, step_bounds = _bounds(lane.phases), _bounds(lane.steps)
    cuts_ns = np.sort(concat([captured.starts, captured.ends, *phase_bounds, *step_bounds]))
    keep = (cuts_ns[1:] > cuts_ns[:-1]) & (locate(captured.starts, captured.ends, cuts_ns[:-1]) >= 0)
    starts, ends = cuts_ns[:-1][keep], cuts_ns[1:][keep]
    in_phase, in_step = locate(*phase_bounds, starts), locate(*step_bounds, starts)

    # Each list ends with what index -1, "in none", should pick.
    stretches = [*lane.phases, *lane.steps]
    owner = np.where(in_phase >= 0, in_phase, np.where(in_step >= 0, in_step + len(lane.phases), -1))
    step = ints([*(NONE if s.step is None else s.step for s in stretches), NONE])[owner]
    inferred = np.array([*(s.step_inferred for s in stretches), False])[owner]
    phase = ints([*(phase_numbers[s.name] for s in lane.phases), NONE])[in_phase]
    # An engine's capture and the trainer's range around it are one stretch, but two calls are two.
    from_path = np.array([*(s.spans_capture for s in lane.phases), False])[in_phase]
    same_call = (in_phase[1:] == in_phase[:-1]) | from_path[1:] | from_path[:-1]
    first = np.ones(len(starts) + 1, dtype=bool)
    first[1:-1] = (starts[1:] > ends[:-1]) | (phase[1:] != phase[:-1]) | (step[1:] != step[:-1]) | ~same_call
    return Spans(
        starts[first[:-1]], ends[first[1:]], phase[first[:-1]], step[first[:-1]], inferred[first[:-1]]
    )


def filtered(lane: Lane, phases: tuple[str, ...], options: LoadOptions, origin_ns: int) -> Lane:
    """Applies the filters on steps and phases to a lane. What they leave out counts as not captured."""
    if not options.steps and not options.phases:
        return lane
    wanted = phases_named(options.phases or phases)
    is_wanted = np.array([*(name in wanted for name in phases), not options.phases])
    parts = []
    for spans in (lane.spans, lane.unknown_spans):
        keep = is_wanted[spans.phase]
        if options.steps:
            keep &= np.array([step in options.steps for step in spans.step.tolist()], dtype=bool)
        parts.append(spans.where(keep).time)
    kept = Intervals.union(parts)
    starts_ns, ends_ns = (
        ints([[c.start_ns for c in lane.captures], [c.end_ns for c in lane.captures]]) - origin_ns
    )
    kept_ns = kept.time_within(starts_ns, ends_ns)
    captures = tuple(capture for capture, time_ns in zip(lane.captures, kept_ns, strict=True) if time_ns)
    if not options.phases:  # a pause between two captures lies in no span, and goes with the one that follows
        pauses = lane.profiler_time - lane.timeline.captured
        kept = Intervals.union([kept, pauses.where(locate(kept.starts, kept.ends, pauses.ends) >= 0)])
    return replace(lane.within(kept), captures=captures)
