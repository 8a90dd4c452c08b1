"""Phases and steps from the ranges that a reader reports, where no kernels need to be followed."""

from bisect import bisect_right
from collections.abc import Sequence

from rl_insight_tui.assemble.actor_phases import Ranges
from rl_insight_tui.assemble.nested_ranges import phases_and_steps
from rl_insight_tui.assemble.phases import PhaseRange, in_sequence, ruled_phases
from rl_insight_tui.assemble.steps import LanePhases
from rl_insight_tui.base.config import PhaseRules
from rl_insight_tui.loader.capture import Capture


def recorded_phases(
    captures: Sequence[Capture], of_actors: Ranges, origin_ns: int, rules: PhaseRules
) -> LanePhases | None:
    """None for a lane whose captures report no such range."""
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
    """The user's rules name phases, and the steps stay those of the file."""
    starts_ns = [each.start_ns for each in numbered]
    for phase in ruled:
        index = bisect_right(starts_ns, phase.middle_ns) - 1
        if index >= 0 and phase.middle_ns < numbered[index].end_ns:
            phase.step, phase.step_inferred = numbered[index].step, numbered[index].step_inferred


def has_steps(lane: LanePhases) -> bool:
    return bool(lane.steps) or any(phase.step is not None for phase in lane.phases)
