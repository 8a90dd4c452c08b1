"""What a Ray timeline shows of whole pools and iterations. No lane is to blame for these."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from rl_insight_tui.analysis import ray
from rl_insight_tui.analysis.findings import slow_step, starved_pool
from rl_insight_tui.analysis.findings.cohorts import HOST_NOISE_NS, lower_median
from rl_insight_tui.analysis.findings.model import Occurrence
from rl_insight_tui.analysis.findings.scene import Scene
from rl_insight_tui.base.intervals import Intervals, ints
from rl_insight_tui.base.text import duration, percent, plural
from rl_insight_tui.formats.ray_processes import Facts, Role
from rl_insight_tui.store.run import Lane

# Synchronous training leaves each pool idle while the other works, so only an extreme counts.
MIN_IDLE_SHARE = 0.85
MIN_FACTOR_OF_ITERATION = 2  # healthy runs on shared CPUs reach 1.65
_HINTS = {
    Role.RUNNER: "Fewer runners would do. To go faster, speed up learning or overlap it with sampling.",
    Role.LEARNER: "Sampling sets the pace: add runners or speed up the environment before adding learners.",
}


def detect(scene: Scene) -> Iterator[Occurrence]:
    for number, trial in enumerate(ray.trials(scene.run)):
        yield from _slow_iterations(scene, number, trial)
        yield from _idle_pools(scene, trial)


def _slow_iterations(scene: Scene, number: int, trial: dict[Lane, Facts]) -> Iterator[Occurrence]:
    algorithm = next((lane for lane, facts in trial.items() if facts.role is Role.ALGORITHM), None)
    if algorithm is None or algorithm.partial:
        return
    spans = scene.run.spans.filter(pl.col("lane") == algorithm.label).drop_nulls("step")
    bounds = spans.group_by("step", maintain_order=True).agg(pl.min("start_ns"), pl.max("end_ns"))
    if len(bounds) < slow_step.MIN_STEPS:
        return
    steps, starts_ns, ends_ns = map(ints, bounds.iter_columns())
    took_ns = ends_ns - starts_ns
    own_ns = took_ns - scene.charged[algorithm].time_within(starts_ns, ends_ns)
    usual_ns, usually_took_ns = lower_median(own_ns.tolist()), lower_median(took_ns.tolist())
    deviation_ns = lower_median(np.abs(own_ns - usual_ns).tolist())
    extra_ns = np.minimum(own_ns - usual_ns, took_ns - usually_took_ns)
    min_ns = max(
        (MIN_FACTOR_OF_ITERATION - 1) * usually_took_ns,
        slow_step.MIN_DEVIATIONS * deviation_ns,
        HOST_NOISE_NS,
    )
    reported = {each.step for each in scene.occurrences if each.kind == slow_step.KIND}
    for index in np.flatnonzero(extra_ns >= min_ns).tolist():
        step, start_ns, end_ns, delay_ns = (
            int(each[index]) for each in (steps, starts_ns, ends_ns, extra_ns)
        )
        if step not in reported:
            whole = Intervals.between(start_ns, end_ns)
            extra = {
                lane: ((whole & lane.timeline.captured) - scene.charged[lane]).last(delay_ns)
                for lane in trial
            }
            explain = partial(_explain_iteration, usually_took_ns, int(steps[took_ns == usually_took_ns][0]))
            lost_ns = scene.charge(extra)
            yield Occurrence(
                slow_step.KIND, ("ray", number), (), step, None, start_ns, end_ns, lost_ns, delay_ns, explain
            )


def _explain_iteration(usual_ns: int, usual_step: int, occurrences: Sequence[Occurrence]) -> tuple[str, str]:
    worst = occurrences[0]
    took = duration(worst.end_ns - worst.start_ns)
    message = f"iteration {worst.step} took {took}, against the usual {duration(usual_ns)}"
    return message, f"Compare it with a usual one: `diff PATH --steps {usual_step},{worst.step}`."


def _idle_pools(scene: Scene, trial: dict[Lane, Facts]) -> Iterator[Occurrence]:
    pools: defaultdict[str, list[Lane]] = defaultdict(list)
    for lane in trial:
        pools[lane.pool].append(lane)
    steady = {lane: ray.steady_time(scene.run, lane) for lane in trial}
    busy = {pool: Intervals.union(steady[a] & a.timeline.compute for a in own) for pool, own in pools.items()}
    for pool, lanes in pools.items():
        role = trial[lanes[0]].role
        # A lone actor, such as a replay buffer, is often idle by design.
        is_a_set = role is Role.OTHER and len(lanes) > 1 and trial[lanes[0]].class_name != "worker"
        if not (role in _HINTS or is_a_set) or len(pools) < 2 or any(lane.partial for lane in lanes):
            continue
        left = {lane: steady[lane] - scene.charged[lane] for lane in lanes}
        waits = {lane: lane.timeline.idle_in(time) for lane, time in left.items()}
        idle_ns, left_ns = (sum(time.total_ns for time in each.values()) for each in (waits, left))
        still = Intervals.union(waits.values()) - busy[pool]
        if not len(still) or idle_ns < MIN_IDLE_SHARE * left_ns:
            continue
        meanwhile_ns, other = max(
            ((still & time).total_ns, name) for name, time in busy.items() if name != pool
        )
        idle_share = 1 - sum((steady[a] & a.timeline.compute).total_ns for a in lanes) / sum(
            steady[lane].total_ns for lane in lanes
        )
        message = (
            f"the {pool} pool ({plural(len(lanes), 'actor')}) was idle {percent(idle_share)} of the time"
        )
        if 2 * meanwhile_ns >= still.total_ns:
            message += f", mostly while {other} worked"
        hint = _HINTS.get(role, "Fewer of these actors would do, unless they can be sent work sooner.")
        longest = int(still.lengths_ns.argmax())
        start_ns, end_ns = int(still.starts[longest]), int(still.ends[longest])
        explain = partial(_as_given, message, hint)
        yield Occurrence(
            starved_pool.KIND, pool, (), None, None, start_ns, end_ns, scene.charge(waits), 0, explain
        )


def _as_given(message: str, hint: str, occurrences: Sequence[Occurrence]) -> tuple[str, str]:
    return message, hint
