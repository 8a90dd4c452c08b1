"""Gives each engine's capture its step, since engines do not number them."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

from rl_insight_tui.assemble.phases import PhaseRange
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.loader.capture import Capture


class Calendar:
    """The times of the steps, from the phases that have a step so far."""

    def __init__(self, phases: Iterable[PhaseRange]) -> None:
        numbered = grouped(phases, lambda phase: phase.step).items()
        self._by_step = by_step = {step: own for step, own in numbered if step is not None}
        bounds = sorted((min(p.start_ns for p in own), step) for step, own in by_step.items())
        self.steps = [step for _, step in bounds]
        self._starts_ns = [start_ns for start_ns, _ in bounds]
        self._ends_ns = [max(phase.end_ns for phase in by_step[step]) for step in self.steps]
        self._training_ns = [
            min((p.start_ns for p in by_step[step] if p.name != ROLLOUT), default=end_ns)
            for step, end_ns in zip(self.steps, self._ends_ns, strict=True)
        ]
        self._middles_ns = [(a + b) // 2 for a, b in zip(self._training_ns, self._ends_ns, strict=True)]
        self.inferred = {step for step, own in by_step.items() if all(p.step_inferred for p in own)}
        self._openings_ns: dict[int, int] = {}

    def __contains__(self, step: int) -> bool:
        return step in self._by_step

    def nearest(self, time_ns: int) -> int:
        index = max(bisect_right(self._starts_ns, time_ns) - 1, 0)
        has_next = index + 1 < len(self.steps)
        closer_to_next = has_next and self._starts_ns[index + 1] - time_ns < time_ns - self._ends_ns[index]
        return self.steps[index + closer_to_next]

    def consumer(self, time_ns: int) -> int:
        """Returns the first step whose training begins after this instant."""
        index = bisect_left(self._training_ns, time_ns)
        return self.steps[index] if index < len(self.steps) else self.steps[-1] + 1

    def trained_during(self, start_ns: int, end_ns: int) -> list[int]:
        return self.steps[bisect_left(self._middles_ns, start_ns) : bisect_left(self._middles_ns, end_ns)]

    def opening_ns(self, step: int, origin_ns: int) -> int:
        """Returns when a step begins.

        That includes the wait before its first phase, where a capture opens for it.
        """
        if step not in self._openings_ns:
            self._openings_ns[step] = min(
                p.capture.start_ns - origin_ns if p.capture.facts.step == step else p.start_ns
                for p in self._by_step[step]
            )
        return self._openings_ns[step]


def is_engine(capture: Capture) -> bool:
    return capture.facts.replica is not None and capture.facts.step is None


def join_rollouts(lanes: list[list[PhaseRange]], origin_ns: int) -> list[str]:
    """Numbers the engines' phases in each lane's list, and may cut them. Returns what was inferred."""
    engines = [[phase for phase in phases if is_engine(phase.capture)] for phases in lanes]
    if not any(engines):
        return []
    whole_run = Calendar(p for phases in lanes for p in phases if not is_engine(p.capture))
    runs_beside = _runs_beside_steps(engines, whole_run, origin_ns)
    consumed = beside = False
    for phases, own in zip(lanes, engines, strict=True):
        training = [phase for phase in phases if not is_engine(phase.capture)]
        # Another host's clock may be off, so a lane that trained in every step goes by its own.
        calendar = Calendar(training)
        if calendar.steps != whole_run.steps:
            calendar = whole_run
        placed, before = list[PhaseRange](), []
        for capture, group in groupby(own, key=lambda phase: phase.capture):
            parts, steps = list(group), _trained_during(capture, calendar, origin_ns)
            if parts[0].spans_capture and (len(steps) > 1 or (steps and (training or runs_beside))):
                placed += _cut_at_steps(parts, steps, calendar, origin_ns)
            else:
                before.append(parts)
        _join_consumers(before, calendar)
        consumed, beside = consumed or bool(before and calendar.steps), beside or bool(placed)
        if placed:
            kept = (phase for parts in before for phase in parts)
            phases[:] = sorted([*training, *placed, *kept], key=lambda phase: phase.start_ns)
    inferences = (
        ["Each rollout capture was joined to the step whose training follows it."] if consumed else []
    )
    if beside:
        inferences.append(
            "Rollout captures that stay open during training were joined to the steps that they span."
        )
    return inferences


def _trained_during(capture: Capture, calendar: Calendar, origin_ns: int) -> list[int]:
    return calendar.trained_during(capture.start_ns - origin_ns, capture.end_ns - origin_ns)


def _runs_beside_steps(engines: list[list[PhaseRange]], calendar: Calendar, origin_ns: int) -> bool:
    """Whether a pool of its own recorded all that it did during a step, and not the batch for that step.

    Both pools are profiled for the same steps, so the reading that leaves fewer steps alone is right.
    """
    beside = consumed = 0
    if calendar.steps:
        for own in engines:
            firsts = {phase.capture: phase for phase in reversed(own)}
            beside += len({step for c in firsts for step in _trained_during(c, calendar, origin_ns)})
            consumed += sum(
                step in calendar for step in {_consumer(first, calendar) for first in firsts.values()}
            )
    return beside > consumed


def _consumer(first: PhaseRange, calendar: Calendar) -> int:
    # The middle, because an engine may stop its profiler only after training has begun.
    return calendar.consumer(first.host_start_ns + (first.capture.end_ns - first.capture.start_ns) // 2)


def _cut_at_steps(
    parts: list[PhaseRange], steps: list[int], calendar: Calendar, origin_ns: int
) -> Iterator[PhaseRange]:
    cuts_ns = [parts[0].start_ns, *(calendar.opening_ns(s, origin_ns) for s in steps[1:]), parts[-1].end_ns]
    for part in parts:
        for step, from_ns, to_ns in zip(steps, cuts_ns, cuts_ns[1:], strict=False):
            if (start_ns := max(part.start_ns, from_ns)) < (end_ns := min(part.end_ns, to_ns)):
                piece = part.between(start_ns, end_ns)
                piece.step, piece.step_inferred = step, step in calendar.inferred
                yield piece


def _join_consumers(by_capture: list[list[PhaseRange]], calendar: Calendar) -> None:
    for number, own in zip(_consuming_steps(by_capture, calendar), by_capture, strict=True):
        has_many = calendar.steps and sum(phase.name == ROLLOUT for phase in own) > 1
        for phase in own:
            if has_many and not phase.spans_capture:  # NeMo-RL records several steps in one file
                number = calendar.consumer(phase.middle_ns)
            phase.step = number
            phase.step_inferred = number in calendar.inferred or number not in calendar


def _consuming_steps(by_capture: list[list[PhaseRange]], calendar: Calendar) -> list[int]:
    """Returns the step that consumes each capture. Surplus ones go to steps whose training is missing."""
    if not calendar.steps:
        return list(range(1, len(by_capture) + 1))
    counts = Counter(_consumer(first, calendar) for first, *_ in by_capture)
    usual, steps = min(counts.values(), default=1), list[int]()
    previous = dict(zip(in_order := sorted(calendar.steps), [None, *in_order], strict=False))
    for step, count in counts.items():
        if step in calendar:
            lowest = min(step, 1) if (before := previous[step]) is None else before + 1
            steps += [max(lowest, step - later // usual) for later in reversed(range(count))]
        else:
            steps += [step + earlier // usual for earlier in range(count)]
    return steps
