"""Phases and steps from the ranges that a reader reports, where no kernels need to be followed."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

from rl_insight_tui.assemble.actor_phases import Ranges
from rl_insight_tui.assemble.phases import PhaseRange, in_sequence, ruled_phases
from rl_insight_tui.assemble.steps import LanePhases
from rl_insight_tui.base.config import PhaseRules
from rl_insight_tui.formats.model import RecordedRange
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.loader.capture import Capture

_WHOLE_STEP = ("step", "iteration")


def recorded_phases(
    captures: Sequence[Capture], of_actors: Ranges, origin_ns: int, rules: PhaseRules
) -> LanePhases | None:
    """Returns the phases that the readers reported, or None if they reported none."""
    found = [each for capture in captures for each in _recorded(capture, of_actors, origin_ns)]
    if not found:
        return None
    found.sort(key=lambda each: (each.start_ns, -each.end_ns))
    phases, steps = [each for each in found if each.name], in_sequence([e for e in found if not e.name])
    if ruled := [each for capture in captures for each in ruled_phases(capture, origin_ns, rules)]:
        _take_steps(ruled, steps or phases)
        replaced = {each.capture for each in ruled}
        phases = ruled + [p for p in phases if p.capture not in replaced]
    return LanePhases(captures, in_sequence(phases), steps)


def _recorded(capture: Capture, of_actors: Ranges, origin_ns: int) -> list[PhaseRange]:
    shift_ns, ranges = capture.offset_ns - origin_ns, capture.ranges
    stated = phases_and_steps(ranges.recorded) if ranges.nested else ranges.recorded
    return [
        PhaseRange(
            each.name or "",
            each.start_ns + shift_ns,
            each.end_ns + shift_ns,
            capture,
            each.start_ns + shift_ns,
            step=each.step,
            step_inferred=each.step_inferred,
        )
        for each in of_actors.get(capture, stated)
    ]


def _take_steps(ruled: list[PhaseRange], numbered: list[PhaseRange]) -> None:
    """Gives the phases that the user's rules name the steps of the file's own."""
    starts_ns = [each.start_ns for each in numbered]
    for phase in ruled:
        index = bisect_right(starts_ns, phase.middle_ns) - 1
        if index >= 0 and phase.middle_ns < numbered[index].end_ns:
            phase.step, phase.step_inferred = numbered[index].step, numbered[index].step_inferred


def has_steps(lane: LanePhases) -> bool:
    return bool(lane.steps) or any(phase.step is not None for phase in lane.phases)


def phases_and_steps(ranges: Iterable[RecordedRange]) -> list[RecordedRange]:
    """Returns the outermost ranges as phases and, where they are numbered, a range for each step."""
    phases: list[RecordedRange] = []
    bounds: list[tuple[int, int, int]] = []  # step, start and end
    open_until_ns = -1
    for each in sorted(ranges, key=lambda each: (each.start_ns, -each.end_ns, each.name not in _WHOLE_STEP)):
        if not 0 <= each.start_ns < each.end_ns or each.end_ns <= open_until_ns:
            continue
        step = each.step
        if step is not None and bounds and bounds[-1][0] == step:
            bounds[-1] = (step, bounds[-1][1], max(bounds[-1][2], each.end_ns))
        elif step is not None:
            bounds.append((step, each.start_ns, each.end_ns))
        if each.name and each.name not in _WHOLE_STEP:
            phases.append(
                RecordedRange(known_stage(each.name) or each.name, each.start_ns, each.end_ns, step)
            )
            open_until_ns = each.end_ns
    steps = []
    for (step, start_ns, end_ns), following in zip(bounds, [*bounds[1:], None], strict=False):
        # The wait for the next step is this one's, unless the steps between them went unrecorded.
        runs_on = following is not None and following[0] == step + 1
        steps.append(RecordedRange(None, start_ns, following[1] if following and runs_on else end_ns, step))
    return _inside_steps(phases, steps) + steps


def _inside_steps(phases: list[RecordedRange], steps: list[RecordedRange]) -> list[RecordedRange]:
    """Gives a phase with no number that of the step in which it starts."""
    result, index = [], 0
    for phase in phases:
        while index < len(steps) and steps[index].end_ns <= phase.start_ns:
            index += 1
        inside = phase.step is None and index < len(steps) and steps[index].start_ns <= phase.start_ns
        result.append(
            RecordedRange(phase.name, phase.start_ns, phase.end_ns, steps[index].step) if inside else phase
        )
    return result
