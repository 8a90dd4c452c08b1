"""Finds the phases of each capture, and lays a lane's out so that none overlap."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.base.config import PhaseRules
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.memo import regex
from rl_insight_tui.formats.event_names import profiler_step
from rl_insight_tui.frameworks.iterations import is_iteration
from rl_insight_tui.frameworks.phases import MINI_BATCH_STAGES, ROLLOUT
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.loader.capture import Capture

# Digits that may be a count, and how many names of a lane must differ only in them to show it.
_COUNTS = (
    (regex(r"(?<=[=#])\d+(?:\.\d+)?"), 1),  # decode bs=32
    (regex(r"(?<![A-Za-z\d])\d+"), 3),  # batch 17, but not stage_0 and stage_1
    (regex(r"\d+"), 9),  # bs32, but not fc1 and fc2
)


@dataclass
class PhaseRange:
    """A phase, or a profiler step, on the run's clock."""

    name: str
    start_ns: int
    end_ns: int
    capture: Capture
    host_start_ns: int  # `start_ns` moves later when the device is still busy with the previous one
    spans_capture: bool = False
    step: int | None = None
    step_inferred: bool = False

    @property
    def middle_ns(self) -> int:
        return (self.start_ns + self.end_ns) // 2

    def between(self, start_ns: int, end_ns: int, name: str | None = None) -> "PhaseRange":
        return replace(self, name=name or self.name, start_ns=start_ns, end_ns=end_ns, host_start_ns=start_ns)


def by_capture(phases: Iterable[PhaseRange]) -> dict[Capture, list[PhaseRange]]:
    return grouped(phases, lambda phase: phase.capture)


def outermost(capture: Capture, origin_ns: int, rename: Callable[[str], str | None]) -> list[PhaseRange]:
    """Returns the ranges that `rename` accepts and no accepted one contains, each until its work ends."""
    shift_ns = capture.offset_ns - origin_ns
    ranges = capture.ranges
    new_names = {name: rename(name) for name in set(ranges.names)}
    found: list[PhaseRange] = []
    open_until_ns = free_from_ns = -1
    for name, start_ns, end_ns, begin_ns, settled_ns in zip(
        ranges.names, ranges.starts_ns, ranges.ends_ns, ranges.begins_ns, ranges.settled_ns, strict=True
    ):
        new_name = new_names[name]
        if new_name is None or end_ns <= open_until_ns:
            continue
        open_until_ns = end_ns
        if settled_ns > (begin_ns := max(begin_ns, free_from_ns)):
            found.append(
                PhaseRange(new_name, begin_ns + shift_ns, settled_ns + shift_ns, capture, start_ns + shift_ns)
            )
            free_from_ns = settled_ns
    return found


def phase_by_rule(rules: PhaseRules, name: str) -> str | None:
    return next((phase for pattern, phase in rules if pattern.fullmatch(name)), None)


def ruled_phases(capture: Capture, origin_ns: int, rules: PhaseRules) -> list[PhaseRange]:
    """Returns the phases that the user's rules name. They outrank every other source."""
    return outermost(capture, origin_ns, partial(phase_by_rule, rules)) if rules else []


def _named_phases(capture: Capture, origin_ns: int, rules: PhaseRules) -> list[PhaseRange]:
    """Returns the phases that the user's rules, a known stage or the capture's path give."""
    if found := ruled_phases(capture, origin_ns, rules):
        return found
    stage = capture.facts.stage
    found = outermost(capture, origin_ns, known_stage)
    # A schedule can cut the outer range off, and leave only its mini-batches in a file named for it.
    only_parts = stage and stage not in MINI_BATCH_STAGES and all(s.name in MINI_BATCH_STAGES for s in found)
    if found and not only_parts:
        return found
    if stage:
        start_ns = capture.start_ns - origin_ns
        return [
            PhaseRange(stage, start_ns, capture.end_ns - origin_ns, capture, start_ns, spans_capture=True)
        ]
    return []


def _annotated_phases(capture: Capture, origin_ns: int) -> list[PhaseRange]:
    """Returns the top-level ranges.

    An engine's iterations, with whatever lies between them, are one rollout.
    """

    def rename(name: str) -> str | None:
        return ROLLOUT if is_iteration(name) else name if name and profiler_step(name) is None else None

    found: list[PhaseRange] = []
    rollout = None  # its position
    for each in outermost(capture, origin_ns, rename):
        if each.name != ROLLOUT:
            found.append(each)
        elif rollout is not None and each.start_ns - found[rollout].end_ns < thresholds.ENGINE_PAUSE_NS:
            found[rollout].end_ns = each.end_ns
            del found[rollout + 1 :]
        else:
            rollout = len(found)
            found.append(each)
    return found


def _without_counts(phases: list[PhaseRange]) -> list[PhaseRange]:
    names = {phase.name: phase.name for phase in phases}
    for digits, min_names in _COUNTS:
        shapes = {name: digits.sub("N", name) for name in names.values()}
        alike = Counter(shapes.values())
        names = {old: shapes[new] if alike[shapes[new]] >= min_names else new for old, new in names.items()}
    for phase in phases:
        phase.name = names[phase.name]
    return phases


def lane_phases(captures: Sequence[Capture], origin_ns: int, rules: PhaseRules) -> list[PhaseRange]:
    """Returns a lane's phases in order.

    Where the captures of two processes overlap, a range beats a file name, then the earlier wins.
    """
    found, annotated = list[PhaseRange](), list[PhaseRange]()
    for capture in captures:
        found += (own := _named_phases(capture, origin_ns, rules))
        annotated += [] if own else _annotated_phases(capture, origin_ns)
    found += _without_counts(annotated)
    ranges = in_sequence([stretch for stretch in found if not stretch.spans_capture])
    named = in_sequence([stretch for stretch in found if stretch.spans_capture])
    if not ranges or not named:
        return ranges or named
    taken = Intervals.covering(ranges)
    for stretch in named:
        left = Intervals.between(stretch.start_ns, stretch.end_ns) - taken
        ranges += [stretch.between(*bounds_ns) for bounds_ns in left.pairs()]
    return sorted(ranges, key=lambda stretch: stretch.start_ns)


def in_sequence(stretches: Iterable[PhaseRange]) -> list[PhaseRange]:
    """Sorts the ranges by start. Where two overlap, the earlier keeps the time."""
    result: list[PhaseRange] = []
    for stretch in sorted(stretches, key=lambda each: each.start_ns):
        if result:
            stretch.start_ns = max(stretch.start_ns, result[-1].end_ns)
        if stretch.end_ns > stretch.start_ns:
            result.append(stretch)
    return result
