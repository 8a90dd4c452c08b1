"""Builds a run from loaded captures: lanes, then phases, then steps, then the user's filters."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rl_insight_tui.assemble.phases import PhaseRange, lane_phases
from rl_insight_tui.assemble.placement import place
from rl_insight_tui.assemble.recorded import has_steps, recorded_phases
from rl_insight_tui.assemble.steps import LanePhases, assign_steps
from rl_insight_tui.base.intervals import Intervals, Ints, concat, ints, locate
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import plural
from rl_insight_tui.frameworks.registry import framework_of, phases_named
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.loader.load import Loaded
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.run import NONE, Lane, Run, Spans
from rl_insight_tui.store.timeline import Timeline


def assemble(
    name: str, loaded: Loaded, options: LoadOptions, captures: list[Capture], problems: list[Problem]
) -> Run:
    placement = place(captures, options)
    origin_ns = captures[0].start_ns if captures else 0
    found = [
        recorded_phases(placed.captures, origin_ns, options.phase_rules)
        or LanePhases(placed.captures, lane_phases(placed.captures, origin_ns, options.phase_rules))
        for placed in placement.lanes
    ]
    inferences = placement.inferences + assign_steps(
        [lane for lane in found if not has_steps(lane)], origin_ns
    )
    in_order = sorted((phase for lane in found for phase in lane.phases), key=lambda phase: phase.start_ns)
    phases = tuple(dict.fromkeys(phase.name for phase in in_order))
    phase_numbers = {name: number for number, name in enumerate(phases)}

    problems += _hidden_stages(found)
    lanes = []
    for placed, own in zip(placement.lanes, found, strict=True):
        if options.ranks and placed.rank not in options.ranks:
            continue
        timeline = Timeline.from_captures(placed.captures, origin_ns)
        spans = _spans(timeline.captured, own, phase_numbers)
        lane = Lane(
            placed.label, placed.rank, placed.pool, placed.host, tuple(placed.captures), timeline, spans
        )
        if options.steps or options.phases:
            lane = _filtered(lane, phases, options, origin_ns)
        if lane.captures:
            lanes.append(lane)
    if loaded.filtered_out:
        inferences.append(
            f"{plural(loaded.filtered_out, 'file')} went unread, since their paths miss the filters."
        )
    stated = (capture.facts.framework for capture in captures)
    problems = [*loaded.problems, *problems, *placement.problems]
    return Run(
        name,
        origin_ns,
        tuple(lanes),
        phases,
        tuple(problems),
        tuple(inferences),
        tuple(loaded.attachments),
        loaded.paths,
        framework_of(stated, phases),
        options,
    )


def _hidden_stages(lanes: list[LanePhases]) -> Iterator[Problem]:
    for lane in lanes:
        shown = {phase.capture for phase in lane.phases} | {phase.name for phase in lane.phases}
        for capture in lane.captures:
            if (stage := capture.facts.stage) and capture not in shown and stage not in shown:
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


def _filtered(lane: Lane, phases: tuple[str, ...], options: LoadOptions, origin_ns: int) -> Lane:
    """What a filter leaves out counts as not captured."""
    keep = np.ones(len(lane.spans), dtype=bool)
    if options.steps:
        keep &= np.array([step in options.steps for step in lane.spans.step.tolist()], dtype=bool)
    if options.phases:
        wanted = phases_named(options.phases)
        keep &= np.array([*(name in wanted for name in phases), False])[lane.spans.phase]
    spans = lane.spans.where(keep)
    kept = Intervals.of(spans.starts, spans.ends)
    starts_ns, ends_ns = (
        ints([[c.start_ns for c in lane.captures], [c.end_ns for c in lane.captures]]) - origin_ns
    )
    kept_ns = kept.time_within(starts_ns, ends_ns)
    captures = tuple(capture for capture, time_ns in zip(lane.captures, kept_ns, strict=True) if time_ns)
    return replace(lane, captures=captures, timeline=lane.timeline.within(kept), spans=spans)
