"""Phases and steps for sources whose ranges are all that they say about a run."""

from collections.abc import Iterable

from rl_insight_tui.formats.model import RecordedRange
from rl_insight_tui.frameworks.registry import known_stage

_WHOLE_STEP = ("step", "iteration")


def phases_and_steps(ranges: Iterable[RecordedRange]) -> list[RecordedRange]:
    """The outermost ranges as phases and, where they are numbered, a stretch for each step."""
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
    """A phase with no number takes that of the step in which it starts."""
    result, index = [], 0
    for phase in phases:
        while index < len(steps) and steps[index].end_ns <= phase.start_ns:
            index += 1
        inside = phase.step is None and index < len(steps) and steps[index].start_ns <= phase.start_ns
        result.append(
            RecordedRange(phase.name, phase.start_ns, phase.end_ns, steps[index].step) if inside else phase
        )
    return result
