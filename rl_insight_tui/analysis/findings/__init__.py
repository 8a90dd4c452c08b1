"""Findings: ranked, explained losses of time. docs/findings.md gives the rules.

To add a kind, write a module with `detect(scene)` and list it in `DETECTORS`.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable

from rl_insight_tui.analysis.findings import (
    bubble,
    clock_skew,
    exposed_comm,
    launch_bound,
    long_tail,
    ray_pools,
    slow_runner,
    slow_step,
    stall,
    starved_pool,
    straggler,
    timers,
)
from rl_insight_tui.analysis.findings.late_starts import count_late_starts
from rl_insight_tui.analysis.findings.model import Finding, Occurrence, findings_frame, lanes_of
from rl_insight_tui.analysis.findings.scene import Scene
from rl_insight_tui.store.run import Run

__all__ = ["Finding", "examine", "find", "findings_frame"]

# Time goes to the first detector that claims it, so the more specific explanations come first.
DETECTORS: tuple[Callable[[Scene], Iterable[Occurrence]], ...] = (
    stall.detect,
    launch_bound.detect,
    straggler.detect,
    long_tail.detect,
    exposed_comm.detect,
    bubble.detect,
    slow_step.detect,
    starved_pool.detect,
    clock_skew.detect,
    slow_runner.detect,
    timers.detect,
    ray_pools.detect,
)
MIN_SHARE = 0.01
_ALWAYS_SHOWN = {clock_skew.KIND}
_ESTIMATED = {stall.KIND, straggler.KIND, long_tail.KIND}
_ONE_PHASE_SHARE = 0.9


def find(run: Run) -> list[Finding]:
    """Costliest first."""
    return [] if run.spans.is_empty() else _find(Scene(run))


def examine(run: Run) -> tuple[list[Finding], int]:
    """The findings, and the lane-time spent waiting that no rule explains."""
    if run.spans.is_empty():
        return [], 0
    scene = Scene(run)
    return _find(scene), scene.unexplained_waiting_ns()


def _find(scene: Scene) -> list[Finding]:
    run = scene.run
    for cohort in scene.cohorts:
        count_late_starts(scene, cohort)
    for detect in DETECTORS:
        scene.occurrences += list(detect(scene))
    by_cause: defaultdict[Hashable, list[Occurrence]] = defaultdict(list)
    for occurrence in sorted(scene.occurrences, key=lambda each: -each.lost_ns):
        by_cause[occurrence.kind, occurrence.cause].append(occurrence)
    captured_ns = sum(lane.timeline.captured.total_ns for lane in run.lanes)
    # A rank may wait after its capture has closed. Counting that keeps the shares within 100%.
    whole_ns = captured_ns + sum((t - lane.timeline.captured).total_ns for lane, t in scene.charged.items())
    findings = [
        _merge(scene, own, whole_ns)
        for own in by_cause.values()
        if own[0].kind in _ALWAYS_SHOWN or sum(each.lost_ns for each in own) >= MIN_SHARE * captured_ns
    ]
    return sorted(findings, key=lambda finding: (-finding.lost_ns, finding.start_ns))


def _merge(scene: Scene, occurrences: list[Occurrence], whole_ns: int) -> Finding:
    worst, lost_ns = occurrences[0], sum(each.lost_ns for each in occurrences)
    lanes = sorted(lanes_of(occurrences), key=lambda lane: scene.run.lane_numbers[lane.label])
    steps = sorted({each.step for each in occurrences if each.step is not None})
    by_phase: Counter[str | None] = Counter()
    for each in occurrences:
        by_phase[each.phase] += each.lost_ns
    phase, in_phase_ns = by_phase.most_common(1)[0]
    step_ns = estimated_step_ns = None
    if steps and worst.kind in _ESTIMATED and worst.can_estimate and scene.is_one_run:
        step_ns = sum(scene.step_ns(step) or 0 for step in steps) // len(steps)
        delay_ns = sum(each.delay_ns for each in occurrences if each.step is not None) // len(steps)
        estimated_step_ns = max(0, step_ns - delay_ns)
    return Finding(
        worst.kind,
        tuple(sorted({lane.rank for lane in lanes if lane.rank is not None})),
        tuple(lane.label for lane in lanes),
        tuple(steps),
        phase if in_phase_ns >= _ONE_PHASE_SHARE * lost_ns else None,
        worst.start_ns,
        worst.end_ns - worst.start_ns,
        lost_ns,
        lost_ns / max(whole_ns, 1),
        *worst.explain(occurrences),
        step_ns,
        estimated_step_ns,
    )
