"""Gives every phase its step: from the path, else from the repeating order of phases."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from rl_insight_tui.assemble.phases import PhaseRange, in_sequence, outermost
from rl_insight_tui.formats.kinds import profiler_step
from rl_insight_tui.frameworks.phases import MINI_BATCH_STAGES, ROLLOUT
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.loader.capture import Capture


@dataclass
class LanePhases:
    captures: Sequence[Capture]
    phases: list[PhaseRange]
    steps: list[PhaseRange] = field(default_factory=list)  # gives a step to the time between phases


def assign_steps(lanes: list[LanePhases], origin_ns: int) -> list[str]:
    """Fill in each phase's step and each lane's `steps`. Returns what was inferred."""
    is_rl = any(known_stage(phase.name) for lane in lanes for phase in lane.phases)
    captures = [capture for lane in lanes for capture in lane.captures]
    is_named = any(capture.facts.step is not None for capture in captures)
    if not is_rl and not is_named and _use_profiler_steps(lanes, origin_ns):
        return ["Steps are the profiler's ProfilerStep ranges, since the run has no RL phases."]

    own = [[phase for phase in lane.phases if not _is_engine(phase)] for lane in lanes]
    for phases in own:
        _number_named(phases)
    inferred = _number_unnamed(own)
    joined = _join_rollouts(lanes, _Calendar(own))
    for lane in lanes:
        lane.steps = _step_stretches(lane, origin_ns)
    if not is_rl and not is_named:
        _count_bare_captures(lanes, origin_ns)
    inferences = ["Steps were inferred from the repeating order of phases."] if inferred else []
    if joined:
        inferences.append("Each rollout capture was joined to the step whose training follows it.")
    return inferences


def _is_engine(phase: PhaseRange) -> bool:
    return phase.capture.facts.replica is not None and phase.capture.facts.step is None


def _use_profiler_steps(lanes: list[LanePhases], origin_ns: int) -> bool:
    for lane in lanes:
        found = (s for c in lane.captures for s in outermost(c, origin_ns, _profiler_step_name))
        lane.steps = in_sequence(sorted(found, key=lambda step: step.start_ns))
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


def _cycles(phases: list[PhaseRange]) -> list[list[PhaseRange]]:
    """Cut a lane's phases wherever their order starts over."""
    names = {phase.name for phase in phases}
    leaders = {name for name in names if known_stage(name)} - MINI_BATCH_STAGES
    if not leaders and phases and not known_stage(phases[0].name):
        leaders = {phases[0].name}  # other names may well repeat within a step
    # Nsight's file names do not say whether a capture is a step or a stage, but its ranges do.
    stages: defaultdict[Capture, set[str]] = defaultdict(set)
    for phase in phases:
        stages[phase.capture].add(phase.name)
    by_stage = len(names) > 1 and all(len(each) == 1 for each in stages.values())
    cycles: list[list[PhaseRange]] = []
    seen: set[str] = set()
    for phase in phases:
        previous = cycles[-1][-1] if cycles else None
        if previous is None or _starts_over(phase, previous, seen, leaders, len(names) == 1, by_stage):
            cycles.append([])
            seen = set()
        cycles[-1].append(phase)
        seen.add(phase.name)
    return cycles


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


def _number_named(phases: list[PhaseRange]) -> None:
    """A file of continuous steps is named after its first."""
    by_capture: dict[Capture, list[PhaseRange]] = {}
    for phase in phases:
        by_capture.setdefault(phase.capture, []).append(phase)
    named_steps = sorted({c.facts.step for c in by_capture if c.facts.step is not None})
    for capture, own in by_capture.items():
        if (first := capture.facts.step) is None:
            continue
        cycles = [own] if capture.facts.stage or not known_stage(own[0].name) else _cycles(own)
        # Validation generates again at the end of a step, and begins no new one.
        if len(cycles) > 1 and all(phase.name == ROLLOUT for phase in cycles[-1]):
            cycles[-2:] = [cycles[-2] + cycles[-1]]
        later = named_steps[bisect_right(named_steps, first) :]
        for number, cycle in enumerate(cycles, first):
            for phase in cycle:
                phase.step = min(number, later[0] - 1) if later else number
                phase.step_inferred = phase.step != first


def _number_unnamed(lanes: list[list[PhaseRange]]) -> bool:
    """The fullest lane counts the steps. A lane that lacks some takes its numbers from the clock."""
    cycles = [_cycles([phase for phase in phases if phase.step is None]) for phases in lanes]
    if not any(cycles):
        return False
    calendar = _Calendar(lanes)
    guide = max(cycles, key=lambda each: (len(each), sum(map(len, each))))
    counts_itself = not calendar.steps
    if counts_itself:
        _count(guide)
        calendar = _Calendar([[phase for cycle in guide for phase in cycle]])
    for own in cycles:
        if counts_itself and len(own) == len(guide):
            _count(own)
            continue
        for phase in (phase for cycle in own for phase in cycle):
            phase.step, phase.step_inferred = calendar.nearest(_middle_ns(phase)), True
    return True


def _count(cycles: list[list[PhaseRange]]) -> None:
    for number, cycle in enumerate(cycles, 1):
        for phase in cycle:
            phase.step, phase.step_inferred = number, True


def _middle_ns(stretch: PhaseRange) -> int:
    return (stretch.start_ns + stretch.end_ns) // 2


class _Calendar:
    """When each step ran, over the phases that have one so far."""

    def __init__(self, lanes: list[list[PhaseRange]]) -> None:
        by_step: dict[int, list[PhaseRange]] = {}
        for phase in (phase for phases in lanes for phase in phases):
            if phase.step is not None:
                by_step.setdefault(phase.step, []).append(phase)
        bounds = sorted((min(p.start_ns for p in own), step) for step, own in by_step.items())
        self.steps = [step for _, step in bounds]
        self._starts_ns = [start_ns for start_ns, _ in bounds]
        self._ends_ns = [max(phase.end_ns for phase in by_step[step]) for step in self.steps]
        self._training_ns = [
            min((p.start_ns for p in by_step[step] if p.name != ROLLOUT), default=end_ns)
            for step, end_ns in zip(self.steps, self._ends_ns, strict=True)
        ]
        self.inferred = {step for step, own in by_step.items() if all(p.step_inferred for p in own)}

    def nearest(self, time_ns: int) -> int:
        index = max(bisect_right(self._starts_ns, time_ns) - 1, 0)
        has_next = index + 1 < len(self.steps)
        closer_to_next = has_next and self._starts_ns[index + 1] - time_ns < time_ns - self._ends_ns[index]
        return self.steps[index + closer_to_next]

    def consumer(self, time_ns: int) -> int:
        """The first step whose training begins after this instant."""
        index = bisect_left(self._training_ns, time_ns)
        return self.steps[index] if index < len(self.steps) else self.steps[-1] + 1


def _join_rollouts(lanes: list[LanePhases], whole_run: _Calendar) -> bool:
    joined = False
    for lane in lanes:
        # Another host's clock may be off, so a lane that trained in every step goes by its own.
        calendar = _Calendar([[phase for phase in lane.phases if not _is_engine(phase)]])
        if calendar.steps != whole_run.steps:
            calendar = whole_run
        engines = filter(_is_engine, lane.phases)
        by_capture = [list(own) for _, own in groupby(engines, key=lambda phase: phase.capture)]
        for number, own in zip(_rollout_steps(by_capture, calendar), by_capture, strict=True):
            has_many = calendar.steps and sum(phase.name == ROLLOUT for phase in own) > 1
            for phase in own:
                if has_many and not phase.spans_capture:  # NeMo-RL records several steps in one file
                    number = calendar.consumer(_middle_ns(phase))
                phase.step = number
                phase.step_inferred = number in calendar.inferred or number not in calendar.steps
            joined = joined or bool(calendar.steps)
    return joined


def _rollout_steps(by_capture: list[list[PhaseRange]], calendar: _Calendar) -> list[int]:
    """Each capture joins the step that consumes it. Surplus ones go to steps whose training is missing."""
    if not calendar.steps:
        return list(range(1, len(by_capture) + 1))
    # The middle, because an engine may stop its profiler only after training has begun.
    counts = Counter(
        calendar.consumer(first.host_start_ns + (first.capture.end_ns - first.capture.start_ns) // 2)
        for first, *_ in by_capture
    )
    usual, steps = min(counts.values(), default=1), list[int]()
    for step, count in counts.items():
        if step in calendar.steps:
            lowest = max((each for each in calendar.steps if each < step), default=min(step - 1, 0)) + 1
            steps += [max(lowest, step - later // usual) for later in reversed(range(count))]
        else:
            steps += [step + earlier // usual for earlier in range(count)]
    return steps


def _step_stretches(lane: LanePhases, origin_ns: int) -> list[PhaseRange]:
    """Time in no phase belongs to the step of the phase before it, or at a capture's start, after it."""
    by_capture: dict[Capture, list[PhaseRange]] = {}
    for phase in lane.phases:
        by_capture.setdefault(phase.capture, []).append(phase)
    stretches = []
    for capture in lane.captures:
        start_ns, end_ns = capture.start_ns - origin_ns, capture.end_ns - origin_ns
        firsts = [
            next(group) for _, group in groupby(by_capture.get(capture, []), key=lambda phase: phase.step)
        ]
        cuts_ns = [start_ns, *(phase.start_ns for phase in firsts[1:]), end_ns]
        numbers = [(phase.step, phase.step_inferred) for phase in firsts] or [(capture.facts.step, False)]
        for (step, inferred), from_ns, to_ns in zip(numbers, cuts_ns, cuts_ns[1:], strict=False):
            if step is not None:
                stretches.append(
                    PhaseRange("", from_ns, to_ns, capture, from_ns, step=step, step_inferred=inferred)
                )
    return in_sequence(sorted(stretches, key=lambda stretch: stretch.start_ns))


def _count_bare_captures(lanes: list[LanePhases], origin_ns: int) -> None:
    """With no phase anywhere, all that repeats is the capture, which verl makes once a step."""
    if any(lane.phases for lane in lanes) or all(len(lane.captures) == 1 for lane in lanes):
        return
    for lane in lanes:
        bounds = [(c.start_ns - origin_ns, c.end_ns - origin_ns, c) for c in lane.captures]
        lane.steps = in_sequence(
            [PhaseRange("", start, end, capture, start) for start, end, capture in bounds]
        )
    _number_unnamed([lane.steps for lane in lanes])
