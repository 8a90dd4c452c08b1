"""A step or phase far above its median, or a steady drift, that no other finding explains."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import correlation, median_low
from typing import Any

import numpy as np
import polars as pl

from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.analysis.ranks.phase_groups import RankPhase, by_phase, deviation_ns, without
from rl_insight_tui.analysis.ranks.thresholds import HOST_NOISE_NS
from rl_insight_tui.analysis.ray import actors as ray
from rl_insight_tui.base.intervals import Intervals, ints
from rl_insight_tui.base.text import duration
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.claim import Ledger
from rl_insight_tui.findings.step_claims import StepClaim as Claim
from rl_insight_tui.frameworks.rllib.actors import Role

KIND = "slow_step"


def least_excess_ns(usual_ns: Any, scatter_ns: float, factor: float = thresholds.SLOW_FACTOR) -> Any:
    """How far over its usual time a step is slow, in traces and logs alike. That time may be an array."""
    return np.maximum((factor - 1) * usual_ns, thresholds.SLOW_DEVIATIONS * scatter_ns)


def claims_of(evidence: Evidence, earlier: Ledger) -> Iterator[Claim]:
    numbered = (group for group in evidence.groups if group.step is not None and not group.is_between_phases)
    explained = {lane: without(time, lane.timeline.comm) for lane, time in evidence.charged.items()}
    for groups in by_phase(sorted(numbered, key=lambda group: group.step or 0)).values():
        if len(groups) < thresholds.MIN_STEPS:
            continue
        took_ns = [median_low([part.took_ns for part in each.parts]) for each in groups]
        if max(took_ns) - min(took_ns) < groups[0].noise_ns:
            continue
        times_ns = [
            median_low([_unexplained_ns(part, explained[part.lane]) for part in each.parts])
            for each in groups
        ]
        is_drift = _is_drift([group.step or 0 for group in groups], times_ns)
        if is_drift:
            usual_ns, min_ns = times_ns[0], 1.0
        else:
            usual_ns = median_low(times_ns)
            min_ns = float(least_excess_ns(usual_ns, deviation_ns(times_ns)))
        usually_took_ns = took_ns[0] if is_drift else median_low(took_ns)
        for group, time_ns, whole_ns in zip(groups, times_ns, took_ns, strict=True):
            extra_ns = min(time_ns - usual_ns, whole_ns - usually_took_ns)
            if extra_ns < max(min_ns, group.noise_ns):
                continue
            extra = {t.lane: _own_time(evidence, t).last(extra_ns) for t in group.parts}
            yield Claim(
                KIND,
                (group.pool, is_drift),
                lanes=list(extra),
                step=group.step,
                phase=group.phase,
                start_ns=group.parts[0].start_ns,
                end_ns=group.parts[0].finish_ns,
                time=evidence.lane_time(extra),
                delay_ns=extra_ns,
                explain=_explain_drift if is_drift else _explain_spike,
                counts=(whole_ns, usually_took_ns, groups[took_ns.index(usually_took_ns)].step or 0),
            )


def slow_iterations(evidence: Evidence, earlier: Ledger) -> Iterator[Claim]:
    """The same for Ray trials, whose step is the algorithm's `train` call."""
    reported = {each.step for each in earlier if each.kind == KIND}
    for number, trial in enumerate(ray.trials(evidence.run)):
        algorithm = next((lane for lane, facts in trial.items() if facts.role is Role.ALGORITHM), None)
        if algorithm is None or algorithm.partial:
            continue
        bounds = evidence.run.lane_steps.filter(pl.col("lane") == algorithm.label).drop("lane")
        if len(bounds) < thresholds.MIN_STEPS:
            continue
        steps, starts_ns, ends_ns = map(ints, bounds.iter_columns())
        took_ns = ends_ns - starts_ns
        own_ns = took_ns - evidence.charged[algorithm].time_within(starts_ns, ends_ns)
        usual_ns = median_low(took_ns.tolist())
        extra_ns = np.minimum(own_ns - median_low(own_ns.tolist()), took_ns - usual_ns)
        min_ns = least_excess_ns(usual_ns, deviation_ns(own_ns.tolist()), thresholds.SLOW_ITERATION_FACTOR)
        explain = partial(_explain_iteration, usual_ns, int(steps[took_ns == usual_ns][0]))
        for index in np.flatnonzero(extra_ns >= max(min_ns, HOST_NOISE_NS)).tolist():
            step, start_ns, end_ns, delay_ns = (
                int(each[index]) for each in (steps, starts_ns, ends_ns, extra_ns)
            )
            if step not in reported:
                whole = Intervals.between(start_ns, end_ns)
                free = {lane: (whole & lane.timeline.captured) - evidence.charged[lane] for lane in trial}
                time = evidence.lane_time({lane: own.last(delay_ns) for lane, own in free.items()})
                yield Claim(
                    KIND,
                    ("ray", number),
                    step=step,
                    start_ns=start_ns,
                    end_ns=end_ns,
                    time=time,
                    delay_ns=delay_ns,
                    explain=explain,
                )


def _explain_iteration(usual_ns: int, usual_step: int, claims: Sequence[Claim]) -> tuple[str, str]:
    worst = claims[0]
    took = duration(worst.end_ns - worst.start_ns)
    message = f"iteration {worst.step} took {took}, against the usual {duration(usual_ns)}"
    return message, f"Compare it with a usual one: `diff PATH --steps {usual_step},{worst.step}`."


def _own_time(evidence: Evidence, part: RankPhase) -> Intervals:
    return without(without(part.working, evidence.charged[part.lane]), part.lane.timeline.comm)


def _unexplained_ns(part: RankPhase, explained: Intervals) -> int:
    """Waiting in collectives is left out: a wait with no known culprit is not slow work."""
    time = part.working
    return (
        part.took_ns
        - part.comm_ns
        - (int(explained.time_within(time.starts, time.ends).sum()) if len(explained) else 0)
    )


def _is_drift(steps: list[int], times_ns: list[int]) -> bool:
    grew = times_ns[-1] >= thresholds.SLOW_FACTOR * times_ns[0] and times_ns[-1] > times_ns[0]
    return (
        len(steps) >= thresholds.MIN_STEPS_OF_DRIFT
        and grew
        and correlation(steps, times_ns) >= thresholds.DRIFT_CORRELATION
    )


def _explain_spike(claims: Sequence[Claim]) -> tuple[str, str]:
    worst = claims[0]
    same_step = [each for each in claims if each.step == worst.step]
    time_ns, usual_ns = (sum(each.counts[index] for each in same_step) for index in (0, 1))
    what = (worst.phase or "the work") if len(same_step) == 1 else f"{len(same_step)} phases"
    message = f"{what} took {duration(time_ns)} in step {worst.step}, against the usual {duration(usual_ns)}"
    if (steps := len({each.step for each in claims})) > 1:
        message += f", the worst of {steps:,}"
    return message, f"Compare it with a usual step: `diff PATH --steps {worst.counts[2]},{worst.step}`."


def _explain_drift(claims: Sequence[Claim]) -> tuple[str, str]:
    worst = max(claims, key=lambda each: each.delay_ns)
    time_ns, first_ns, first_step = worst.counts
    message = (
        f"{worst.phase or 'the work'} grew steadily, from {duration(first_ns)} in step {first_step} "
        f"to {duration(time_ns)} in step {worst.step}"
    )
    advice = f"Look for growing responses or a leak: `diff PATH --steps {first_step},{worst.step}`."
    return message, advice
