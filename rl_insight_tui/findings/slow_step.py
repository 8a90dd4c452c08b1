"""A traced step or phase that is an outlier, or that shifts or drifts, and that no other finding explains."""

from collections.abc import Iterator, Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.ranks.phase_groups import RankPhase, by_phase, without
from rl_insight_tui.analysis.ranks.thresholds import HOST_NOISE_NS
from rl_insight_tui.analysis.ray import actors as ray
from rl_insight_tui.analysis.series.thresholds import MIN_STEPS
from rl_insight_tui.analysis.series.trends import drift, is_gradual, local_median, outliers, shifts
from rl_insight_tui.base.intervals import Intervals, ints
from rl_insight_tui.base.stats import Floats, low_median
from rl_insight_tui.base.text import duration
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.claim import Claim, Ledger, Repair, Rule
from rl_insight_tui.findings.evidence import Evidence
from rl_insight_tui.findings.model import Course
from rl_insight_tui.findings.steps.loss import SLOW_STEP as KIND
from rl_insight_tui.findings.steps.rules import logged_slow_steps
from rl_insight_tui.frameworks.rllib.actors import Role


class _Slow(NamedTuple):
    course: Course
    took_ns: int
    usual_ns: int
    usual_step: int  # It took about `usual_ns`.


def _changes(times_ns: Floats, took_ns: Floats, noise_ns: int) -> Iterator[tuple[Course, Floats, Floats]]:
    """Yields each change, with what it added to each step, and what the step would usually have taken.

    `times_ns` is the part of `took_ns` that is still unexplained.
    """
    lasting = [(each.base, each.raised, is_gradual(times_ns, each)) for each in shifts(times_ns, [])]
    if not lasting and (found := drift(times_ns, 1)):
        lasting = [(found.early, slice(found.first, None), True)]
    spikes_ns = outliers(times_ns, noise_ns).extra_ns
    for base, raised, gradual in lasting:
        extra_ns = np.zeros_like(times_ns)
        extra_ns[raised], spikes_ns[raised] = times_ns[raised] - low_median(times_ns[base]), 0
        yield (
            Course.DRIFT if gradual else Course.SHIFT,
            extra_ns,
            np.full_like(took_ns, low_median(took_ns[base])),
        )
    yield Course.SPIKE, spikes_ns, local_median(took_ns)


def _in_phases(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[_Slow]]:
    numbered = (group for group in evidence.groups if group.step is not None and not group.is_between_phases)
    explained = {lane: without(time, lane.timeline.comm) for lane, time in evidence.charged.items()}
    logged = logged_slow_steps(evidence.run)
    for groups in by_phase(sorted(numbered, key=lambda group: group.step or 0)).values():
        if len(groups) < MIN_STEPS:
            continue
        took_ns = np.array([median_low(rank.took_ns for rank in each.ranks) for each in groups], np.float64)
        if np.ptp(took_ns) < (noise_ns := groups[0].noise_ns):
            continue
        times_ns = [median_low(_unexplained_ns(p, explained[p.lane]) for p in each.ranks) for each in groups]
        for course, extras_ns, usual_ns in _changes(np.array(times_ns, np.float64), took_ns, noise_ns):
            extras_ns = np.minimum(extras_ns, took_ns - usual_ns)
            for at in np.flatnonzero(extras_ns >= noise_ns).tolist():
                group, extra_ns = groups[at], int(extras_ns[at])
                if group.step in logged:
                    continue
                usual_step = groups[int(np.abs(took_ns - usual_ns[at]).argmin())].step or 0
                extra = {rank.lane: _own_time(evidence, rank).last(extra_ns) for rank in group.ranks}
                yield Claim(
                    KIND,
                    (group.pool, course),
                    _Slow(course, int(took_ns[at]), int(usual_ns[at]), usual_step),
                    lanes=list(extra),
                    step=group.step,
                    phase=group.phase,
                    start_ns=group.ranks[0].start_ns,
                    end_ns=group.ranks[0].finish_ns,
                    time=evidence.lane_time(extra),
                    delay_ns=extra_ns,
                )


def _of_iterations(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[_Slow]]:
    """Yields the outliers of Ray trials, whose step is the algorithm's `train` call."""
    run = evidence.run
    reported = {each.step for each in earlier if each.kind == KIND and each.step is not None}
    for number, trial in enumerate(ray.trials(run)):
        algorithm = next((lane for lane, facts in trial.items() if facts.role is Role.ALGORITHM), None)
        if algorithm is None or algorithm.partial:
            continue
        logged = logged_slow_steps(run) if run.log and any(a.label == run.log.lane for a in trial) else set()
        bounds = run.lane_steps.filter(pl.col("lane") == algorithm.label).drop("lane")
        steps, starts_ns, ends_ns = map(ints, bounds.iter_columns())
        took_ns = (ends_ns - starts_ns).astype(np.float64)
        own_ns = took_ns - evidence.charged[algorithm].time_within(starts_ns, ends_ns)
        usual_ns = local_median(took_ns)
        extra_ns = np.minimum(outliers(own_ns, HOST_NOISE_NS).extra_ns, took_ns - usual_ns)
        is_slow = extra_ns >= np.maximum((thresholds.SLOW_ITERATION_FACTOR - 1) * usual_ns, HOST_NOISE_NS)
        for at in np.flatnonzero(is_slow & ~np.isin(steps, list(reported | logged))).tolist():
            step, start_ns, end_ns, delay_ns = (
                int(each[at]) for each in (steps, starts_ns, ends_ns, extra_ns)
            )
            usual_step = int(steps[np.abs(took_ns - usual_ns[at]).argmin()])
            whole = Intervals.between(start_ns, end_ns)
            free = {lane: (whole & lane.timeline.captured) - evidence.charged[lane] for lane in trial}
            yield Claim(
                KIND,
                ("ray", number),
                _Slow(
                    Course.SPIKE,
                    end_ns - start_ns,
                    int(usual_ns[at]),
                    usual_step,
                ),
                step=step,
                start_ns=start_ns,
                end_ns=end_ns,
                time=evidence.lane_time({lane: own.last(delay_ns) for lane, own in free.items()}),
                delay_ns=delay_ns,
                repair=Repair.REMOVE_DELAY,
            )


def _own_time(evidence: Evidence, rank: RankPhase) -> Intervals:
    return without(without(rank.working, evidence.charged[rank.lane]), rank.lane.timeline.comm)


def _unexplained_ns(rank: RankPhase, explained: Intervals) -> int:
    """Returns a rank's unexplained time.

    Waiting in collectives is left out: a wait with no known culprit is not slow work.
    """
    time = rank.working
    return (
        rank.took_ns
        - rank.comm_ns
        - (int(explained.time_within(time.starts, time.ends).sum()) if len(explained) else 0)
    )


def _explain_iteration(evidence: Evidence, claims: Sequence[Claim[_Slow]]) -> tuple[str, str]:
    step, (_, took_ns, usual_ns, usual_step) = claims[0].step, claims[0].facts
    message = f"iteration {step} took {duration(took_ns)}, against the usual {duration(usual_ns)}"
    return message, f"Compare it with a usual one: `diff PATH --steps {usual_step},{step}`."


def _explain_phase(evidence: Evidence, claims: Sequence[Claim[_Slow]]) -> tuple[str, str]:
    worst = claims[0] if claims[0].facts.course is Course.SPIKE else max(claims, key=lambda c: c.delay_ns)
    course, took_ns, usual_ns, usual_step = worst.facts
    what, diff = worst.phase or "the work", f"`diff PATH --steps {usual_step},{worst.step}`"
    if course is Course.DRIFT:
        message = (
            f"{what} grew steadily, from {duration(usual_ns)} in step {usual_step} "
            f"to {duration(took_ns)} in step {worst.step}"
        )
        return message, f"Look for growing responses or a leak: {diff}."
    steps = sorted({each.step or 0 for each in claims})
    if course is Course.SHIFT:
        raised_ns = median_low(each.facts.took_ns for each in claims if each.phase == worst.phase)
        message = (
            f"{what} took {duration(raised_ns)} in steps {steps[0]}-{steps[-1]}, against {duration(usual_ns)}"
        )
        return message, f"Look for what changed there, on the hosts too: {diff}."
    if len(same_step := [each.facts for each in claims if each.step == worst.step]) > 1:
        what = f"{len(same_step)} phases"
        took_ns, usual_ns = sum(each.took_ns for each in same_step), sum(each.usual_ns for each in same_step)
    message = f"{what} took {duration(took_ns)} in step {worst.step}, against the usual {duration(usual_ns)}"
    if len(steps) > 1:
        message += f", the worst of {len(steps):,}"
    return message, f"Compare it with a usual step: {diff}."


IN_PHASES, OF_ITERATIONS = Rule(_in_phases, _explain_phase), Rule(_of_iterations, _explain_iteration)
