"""A step or phase far above its median, or a steady drift, that no other finding explains."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import correlation

from rl_insight_tui.analysis.findings.cohorts import Cohort, Turn, lower_median
from rl_insight_tui.analysis.findings.model import Occurrence
from rl_insight_tui.analysis.findings.scene import Scene
from rl_insight_tui.base.text import duration

KIND = "slow_step"
MIN_STEPS, MIN_STEPS_OF_DRIFT = 3, 4
MIN_FACTOR = 1.25
MIN_DEVIATIONS = 5  # median absolute ones
MIN_CORRELATION_OF_DRIFT = 0.95


def detect(scene: Scene) -> Iterator[Occurrence]:
    by_phase: defaultdict[tuple[str, str | None], list[Cohort]] = defaultdict(list)
    for cohort in sorted(scene.cohorts, key=lambda each: each.step or 0):
        if cohort.step is not None and not cohort.is_between_phases:
            by_phase[cohort.pool, cohort.phase].append(cohort)
    for cohorts in by_phase.values():
        if len(cohorts) < MIN_STEPS:
            continue
        times_ns = [lower_median([_unexplained_ns(scene, turn) for turn in each.turns]) for each in cohorts]
        is_drift = _is_drift([cohort.step or 0 for cohort in cohorts], times_ns)
        if is_drift:
            usual_ns, min_ns = times_ns[0], 1.0
        else:
            usual_ns = lower_median(times_ns)
            deviation_ns = lower_median([abs(time_ns - usual_ns) for time_ns in times_ns])
            min_ns = max((MIN_FACTOR - 1) * usual_ns, MIN_DEVIATIONS * deviation_ns)
        took_ns = [lower_median([turn.took_ns for turn in each.turns]) for each in cohorts]
        usually_took_ns = took_ns[0] if is_drift else lower_median(took_ns)
        for cohort, time_ns, whole_ns in zip(cohorts, times_ns, took_ns, strict=True):
            extra_ns = min(time_ns - usual_ns, whole_ns - usually_took_ns)
            if extra_ns < max(min_ns, cohort.noise_ns):
                continue
            extra = {t.lane: (t.working - scene.charged[t.lane]).last(extra_ns) for t in cohort.turns}
            yield Occurrence(
                KIND,
                (cohort.pool, is_drift),
                list(extra),
                cohort.step,
                cohort.phase,
                cohort.turns[0].start_ns,
                cohort.turns[0].finish_ns,
                scene.charge(extra),
                extra_ns,
                _explain_drift if is_drift else _explain_spike,
                (whole_ns, usually_took_ns, cohorts[took_ns.index(usually_took_ns)].step or 0),
            )


def _unexplained_ns(scene: Scene, turn: Turn) -> int:
    """Waiting in collectives is left out: a wait with no known culprit is not slow work."""
    charged = scene.charged[turn.lane]
    if not len(charged):
        return turn.took_ns - turn.comm_ns
    time = turn.working - charged
    return time.total_ns - int(turn.lane.timeline.comm.time_within(time.starts, time.ends).sum())


def _is_drift(steps: list[int], times_ns: list[int]) -> bool:
    grew = times_ns[-1] >= MIN_FACTOR * times_ns[0] and times_ns[-1] > times_ns[0]
    return (
        len(steps) >= MIN_STEPS_OF_DRIFT and grew and correlation(steps, times_ns) >= MIN_CORRELATION_OF_DRIFT
    )


def _explain_spike(occurrences: Sequence[Occurrence]) -> tuple[str, str]:
    worst = occurrences[0]
    same_step = [each for each in occurrences if each.step == worst.step]
    time_ns, usual_ns = (sum(each.counts[index] for each in same_step) for index in (0, 1))
    what = (worst.phase or "the work") if len(same_step) == 1 else f"{len(same_step)} phases"
    message = f"{what} took {duration(time_ns)} in step {worst.step}, against the usual {duration(usual_ns)}"
    if (steps := len({each.step for each in occurrences})) > 1:
        message += f", the worst of {steps:,}"
    return message, f"Compare it with a usual step: `diff PATH --steps {worst.counts[2]},{worst.step}`."


def _explain_drift(occurrences: Sequence[Occurrence]) -> tuple[str, str]:
    worst = max(occurrences, key=lambda each: each.delay_ns)
    time_ns, first_ns, first_step = worst.counts
    message = (
        f"{worst.phase or 'the work'} grew steadily, from {duration(first_ns)} in step {first_step} "
        f"to {duration(time_ns)} in step {worst.step}"
    )
    return (
        message,
        f"Look for growing responses or a leak: `diff PATH --steps {first_step},{worst.step}`.",
    )
