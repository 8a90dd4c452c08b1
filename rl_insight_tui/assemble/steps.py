"""Gives every phase its step: from the path, else from the repeating order of phases."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import groupby, pairwise

import msgspec

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.assemble.phases import PhaseRange, by_capture, in_sequence, outermost
from rl_insight_tui.assemble.rollout_steps import Calendar, is_engine, join_rollouts
from rl_insight_tui.base.intervals import NO_TIME, Intervals
from rl_insight_tui.formats.event_names import profiler_step
from rl_insight_tui.frameworks.phases import ACTOR_LOG_PROB, MINI_BATCH_STAGES, ROLLOUT
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.loader.capture import Capture


class LanePhases(msgspec.Struct):
    captures: Sequence[Capture]
    phases: list[PhaseRange]
    steps: list[PhaseRange] = []  # gives a step to the time between phases


def assign_steps(lanes: list[LanePhases], origin_ns: int) -> list[str]:
    """Fills in each phase's step and each lane's `steps`, and returns what was inferred."""
    is_rl = any(known_stage(phase.name) for lane in lanes for phase in lane.phases)
    captures = [capture for lane in lanes for capture in lane.captures]
    is_named = any(capture.facts.step is not None for capture in captures)
    if not is_rl and not is_named and _use_profiler_steps(lanes, origin_ns):
        return ["Steps are the profiler's ProfilerStep ranges, since the run has no RL phases."]

    own = [[phase for phase in lane.phases if not is_engine(phase.capture)] for lane in lanes]
    # The captures of one pool overlap, so these are the stretches in which the engines were profiled.
    engines = [capture for capture in captures if is_engine(capture)]
    recorded = Intervals.covering(engines).shifted(-origin_ns)
    has_rounds = _number_named(own, recorded, origin_ns)
    inferences = ["A file with several updates is one step, as its name says."] if has_rounds else []
    if _number_unnamed(own, recorded):
        inferences.append("Steps were inferred from the repeating order of phases.")
    inferences += join_rollouts([lane.phases for lane in lanes], origin_ns)
    for lane in lanes:
        lane.steps = step_stretches(lane, origin_ns)
    if not is_rl and not is_named:
        _count_bare_captures(lanes, origin_ns)
    return inferences


def _use_profiler_steps(lanes: list[LanePhases], origin_ns: int) -> bool:
    for lane in lanes:
        found = (s for c in lane.captures for s in outermost(c, origin_ns, _profiler_step_name))
        lane.steps = in_sequence(found)
        host_starts_ns = [step.host_start_ns for step in lane.steps]
        for step in lane.steps:
            step.step = profiler_step(step.name)
        for phase in lane.phases:
            index = bisect_right(host_starts_ns, phase.host_start_ns) - 1
            if index >= 0 and phase.host_start_ns < lane.steps[index].end_ns:
                phase.step = lane.steps[index].step
    return any(lane.steps for lane in lanes)


def _profiler_step_name(name: str) -> str | None:
    return None if profiler_step(name) is None else name


def cycles(phases: list[PhaseRange]) -> list[list[PhaseRange]]:
    """Cuts a lane's phases wherever their order starts over."""
    names = {phase.name for phase in phases}
    leaders = {name for name in names if known_stage(name)} - MINI_BATCH_STAGES
    if not leaders and phases and not known_stage(phases[0].name):
        leaders = {phases[0].name}  # other names may well repeat within a step
    # Nsight's file names do not say whether a capture is a step or a stage, but its ranges do.
    by_stage = len(names) > 1 and all(len({p.name for p in own}) == 1 for own in by_capture(phases).values())
    found: list[list[PhaseRange]] = []
    seen: set[str] = set()
    for phase in phases:
        previous = found[-1][-1] if found else None
        if previous is None or _starts_over(phase, previous, seen, leaders, len(names) == 1, by_stage):
            found.append([])
            seen = set()
        found[-1].append(phase)
        seen.add(phase.name)
    return found


def _starts_over(
    phase: PhaseRange, previous: PhaseRange, seen: set[str], leaders: set[str], is_alone: bool, by_stage: bool
) -> bool:
    capture = phase.capture
    if capture is not previous.capture:
        if capture.facts.continues_step:
            return False
        if (
            not by_stage
            and not capture.facts.stage
            and not previous.capture.facts.stage
            and capture.pid == previous.capture.pid
        ):
            return True  # a process writes one whole-step capture after another
    if phase.name not in leaders:
        return False
    if phase.name == previous.name:
        return is_alone
    return phase.name in seen or (phase.name == ROLLOUT and not seen.isdisjoint(leaders))


def _number_named(lanes: list[list[PhaseRange]], recorded: Intervals, origin_ns: int) -> bool:
    """Numbers the phases of files that are named after a step, and returns whether any held rounds.

    A file with several updates holds continuous steps, and is named after the first; or it holds the rounds
    of one step.
    """
    files: list[tuple[int, list[list[PhaseRange]]]] = []
    has_no_room = False
    for phases in lanes:
        files_of_lane = by_capture(phases)
        named_steps = sorted({c.facts.step for c in files_of_lane if c.facts.step is not None})
        following = dict(pairwise(named_steps))
        for capture, own in files_of_lane.items():
            if (first := capture.facts.step) is None:
                continue
            found = [own] if capture.facts.stage or not known_stage(own[0].name) else cycles(own)
            # Validation generates again at the end of a step, and begins no new one.
            if len(found) > 1 and all(phase.name == ROLLOUT for phase in found[-1]):
                found[-2:] = [found[-2] + found[-1]]
            files.append((first, found))
            has_no_room |= first in following and first + len(found) > following[first]
    has_rounds = False
    several = [found for _, found in files if len(found) > 1]
    never_syncs = not len(recorded) and not any(_may_sync(found, origin_ns) for found in several)
    for first, found in files:
        is_one_step = len(found) > 1 and (has_no_room or never_syncs or _are_rounds(found, recorded))
        has_rounds |= is_one_step
        for number, cycle in enumerate(found, first):
            for phase in cycle:
                phase.step = first if is_one_step else number
                phase.step_inferred = phase.step != first
    return has_rounds


def _are_rounds(found: list[list[PhaseRange]], engines_recorded: Intervals) -> bool:
    """Whether the cycles are rounds of one step.

    Steps have generation between them, and the engines' profilers stop within the first.
    """
    return _is_spanned(found, engines_recorded) or not any(
        cycle[0].name == ROLLOUT
        or cycle[0].start_ns - before[-1].end_ns
        >= thresholds.MIN_GENERATION_SHARE * (cycle[-1].end_ns - before[-1].end_ns)
        for before, cycle in pairwise(found)
    )


def _may_sync(found: list[list[PhaseRange]], origin_ns: int) -> bool:
    """Whether a weight sync may lie between the cycles.

    Every step ends with a weight sync, so updates with no device work between them are rounds.
    """
    capture = found[0][0].capture
    if capture.summary.host_only or any(cycle[0].name == ROLLOUT for cycle in found):
        return True
    between = Intervals.of([c[-1].end_ns for c in found[:-1]], [c[0].start_ns for c in found[1:]])
    return any(len(work & between.shifted(origin_ns - capture.offset_ns)) for work in capture.work())


def _is_spanned(found: list[list[PhaseRange]], engines_recorded: Intervals) -> bool:
    from_ns, to_ns = found[0][-1].middle_ns, found[-1][-1].middle_ns
    return engines_recorded.time_between(from_ns, to_ns) == to_ns - from_ns


def _whole_steps(found: list[list[PhaseRange]], recorded: Intervals) -> list[list[PhaseRange]]:
    """Joins the rounds of each file. A lone file may be anyone's, so there only the engines can tell."""
    files = [list(own) for _, own in groupby(found, key=lambda cycle: cycle[0].capture)]
    steps: list[list[PhaseRange]] = []
    for own in files:
        is_rl_file = len(own) > 1 and known_stage(own[0][0].name) and own[-1][-1].capture is own[0][0].capture
        if is_rl_file and (_are_rounds if len(files) > 1 else _is_spanned)(own, recorded):
            own = [[phase for cycle in own for phase in cycle]]
        if steps and _is_another_round(steps[-1], own[0], recorded):
            steps[-1] += own.pop(0)
        steps += own
    return steps


def _is_another_round(step: list[PhaseRange], cycle: list[PhaseRange], recorded: Intervals) -> bool:
    """Whether a stage's file repeats a step. A fully asynchronous trainer has no log-prob pass."""
    is_a_round = cycle[0].name == ACTOR_LOG_PROB and cycle[0].capture is not cycle[-1].capture
    return is_a_round and _is_spanned([step, cycle], recorded)


def _number_unnamed(lanes: list[list[PhaseRange]], recorded: Intervals = NO_TIME) -> bool:
    """Numbers the phases that have no step yet.

    The fullest lane counts the steps. A lane that lacks some takes its numbers from the clock.
    """
    by_lane = [_whole_steps(cycles([p for p in phases if p.step is None]), recorded) for phases in lanes]
    if not any(by_lane):
        return False
    calendar = Calendar(phase for phases in lanes for phase in phases)
    guide = max(by_lane, key=lambda each: (len(each), sum(map(len, each))))
    counts_itself = not calendar.steps
    if counts_itself:
        _count(guide)
        calendar = Calendar(phase for cycle in guide for phase in cycle)
    for own in by_lane:
        if counts_itself and len(own) == len(guide):
            _count(own)
            continue
        for phase in (phase for cycle in own for phase in cycle):
            phase.step, phase.step_inferred = calendar.nearest(phase.middle_ns), True
    return True


def _count(found: list[list[PhaseRange]]) -> None:
    for number, cycle in enumerate(found, 1):
        for phase in cycle:
            phase.step, phase.step_inferred = number, True


def step_stretches(lane: LanePhases, origin_ns: int) -> list[PhaseRange]:
    """Returns the spans of a lane's steps.

    Time in no phase belongs to the step of the phase before it, or at a capture's start, after it.
    """
    phases, stretches, calendar = by_capture(lane.phases), [], None
    for capture in lane.captures:
        start_ns, end_ns = capture.start_ns - origin_ns, capture.end_ns - origin_ns
        firsts = [next(group) for _, group in groupby(phases.get(capture, []), key=lambda phase: phase.step)]
        cuts_ns = [start_ns, *(phase.start_ns for phase in firsts[1:]), end_ns]
        numbers = [(phase.step, phase.step_inferred) for phase in firsts] or [(capture.facts.step, False)]
        if not firsts and is_engine(capture):  # it slept through a step
            calendar = calendar or Calendar(lane.phases)
            if steps := calendar.trained_during(start_ns, end_ns):
                numbers = [(steps[-1], steps[-1] in calendar.inferred)]
                cuts_ns = [calendar.opening_ns(steps[-1], origin_ns), end_ns]
        for (step, inferred), from_ns, to_ns in zip(numbers, cuts_ns, cuts_ns[1:], strict=False):
            if step is not None:
                stretches.append(
                    PhaseRange("", from_ns, to_ns, capture, from_ns, step=step, step_inferred=inferred)
                )
    return in_sequence(stretches)


def _count_bare_captures(lanes: list[LanePhases], origin_ns: int) -> None:
    """Counts captures as steps, where no phase repeats. verl makes one capture a step."""
    if any(lane.phases for lane in lanes) or all(len(lane.captures) == 1 for lane in lanes):
        return
    for lane in lanes:
        bounds = [(c.start_ns - origin_ns, c.end_ns - origin_ns, c) for c in lane.captures]
        lane.steps = in_sequence(
            [PhaseRange("", start, end, capture, start) for start, end, capture in bounds]
        )
    _number_unnamed([lane.steps for lane in lanes])
