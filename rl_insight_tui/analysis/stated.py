"""Phases and steps that a reader has stated, so that nothing needs to be found or inferred."""

from collections.abc import Sequence

from rl_insight_tui.analysis.phases import Stretch, in_sequence
from rl_insight_tui.analysis.steps import LanePhases
from rl_insight_tui.loader.capture import Capture


def stated_phases(captures: Sequence[Capture], origin_ns: int) -> LanePhases | None:
    """None for a lane whose captures state nothing."""
    stretches = []
    for capture in captures:
        shift_ns = capture.offset_ns - origin_ns
        for each in capture.ranges.stated:
            start_ns, end_ns = each.start_ns + shift_ns, each.end_ns + shift_ns
            stretches.append(
                Stretch(
                    each.name or "", start_ns, end_ns, capture, start_ns, False, each.step, each.step_inferred
                )
            )
    if not stretches:
        return None
    stretches.sort(key=lambda stretch: (stretch.start_ns, -stretch.end_ns))
    phases, steps = [s for s in stretches if s.name], [s for s in stretches if not s.name]
    return LanePhases(captures, in_sequence(phases), in_sequence(steps))


def has_steps(lane: LanePhases) -> bool:
    return bool(lane.steps) or any(phase.step is not None for phase in lane.phases)
