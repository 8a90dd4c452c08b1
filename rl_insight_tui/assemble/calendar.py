"""When each step ran, for placing what has no step number of its own."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from rl_insight_tui.assemble.phases import PhaseRange
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.frameworks.phases import ROLLOUT


class Calendar:
    """Over the phases that have a step so far."""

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
        """The first step whose training begins after this instant."""
        index = bisect_left(self._training_ns, time_ns)
        return self.steps[index] if index < len(self.steps) else self.steps[-1] + 1

    def trained_during(self, start_ns: int, end_ns: int) -> list[int]:
        return self.steps[bisect_left(self._middles_ns, start_ns) : bisect_left(self._middles_ns, end_ns)]

    def opening_ns(self, step: int, origin_ns: int) -> int:
        """A step begins with the wait before its first phase, where a capture opens for it."""
        if step not in self._openings_ns:
            self._openings_ns[step] = min(
                p.capture.start_ns - origin_ns if p.capture.facts.step == step else p.start_ns
                for p in self._by_step[step]
            )
        return self._openings_ns[step]
