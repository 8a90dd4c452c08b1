"""What a log's timers show: slow steps, drift, and what sets the pace. docs/timers.md gives the rules."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from rl_insight_tui.analysis.findings.model import Occurrence
from rl_insight_tui.analysis.findings.scene import Scene
from rl_insight_tui.analysis.logs import Log, logs_of
from rl_insight_tui.analysis.timer_bounds import CALLBACKS, MIN_SHARE_OF_CALLBACKS, UNEVEN, Bounds
from rl_insight_tui.analysis.timer_trends import SLOW_STEP, Loss, Trends
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.store.run import Lane, Run


def losses(log: Log) -> list[Loss]:
    return [*Trends(log).losses(), *Bounds(log).losses()]


def has_findings(log: Log) -> bool:
    """Beside verl's traces, which cover a few steps and say more about those, a log only adds notes."""
    return log.lane is not None


def detect(scene: Scene) -> Iterator[Occurrence]:
    logs = [log for log in logs_of(scene.run) if has_findings(log)]
    for log in logs:
        assert log.lane
        filtered_out = _filtered_out(scene.run, log)
        lane = scene.lane(log.lane)
        spans = scene.run.spans.filter(pl.col("lane") == lane.label).drop_nulls("step")
        steps = spans.group_by("step").agg(pl.min("start_ns"), pl.max("end_ns")).rows()
        bounds_ns = {step: (start_ns, end_ns) for step, start_ns, end_ns in steps}
        for loss in [*losses(log), *_after_iterations(log, bounds_ns)]:
            lost_ns = {
                log.run_steps[row]: round(ns) for row, ns in loss.lost_ns.items() if row in log.run_steps
            }
            if not lost_ns or loss.phase in filtered_out:
                continue
            if log.is_joined and loss.kind == UNEVEN:  # the timeline names the runner
                continue
            if log.is_joined:
                charged_ns = _charge_traced(scene, log, loss, lost_ns, bounds_ns)
            else:
                charged_ns = _charge(
                    scene, lane, _in_phase(scene.run, log, lane, loss.phase), lost_ns, bounds_ns
                )
            explain = partial(_explain, f"{log.name}: " if len(logs) > 1 else "", loss)
            # Among several logs, the lane says which one is meant.
            lanes = [lane] if len(logs) > 1 and not log.is_joined else []
            cause = (log.name, loss.cause)
            for step, time_ns in charged_ns.items():
                yield Occurrence(
                    loss.kind, cause, lanes, step, loss.phase, *bounds_ns[step], time_ns, 0, explain
                )


def _filtered_out(run: Run, log: Log) -> set[str | None]:
    """An export no longer lists the phases that a filter took, but it still has the log's others."""
    shown, timed = set(run.spans["phase"].unique()), {t.phase for t in log.timers.timers if t.phase}
    gone: set[str | None] = {*run.phases, *(timed if timed & shown else ())} - shown
    kept = list(log.kept)
    usual = {t.phase for t in log.timers.timers if not t.occasional and t.spent[kept].any()}
    # What is true of whole steps cannot be charged to some of their phases.
    is_narrowed = not gone.isdisjoint(usual & set(run.phases) if log.is_joined else usual)
    return gone | {None} if is_narrowed else gone


def _explain(prefix: str, loss: Loss, occurrences: Sequence[Occurrence]) -> tuple[str, str]:
    return prefix + loss.message, loss.hint


def _after_iterations(log: Log, bounds_ns: dict[int, tuple[int, int]]) -> Iterator[Loss]:
    """`on_train_result` runs inside the `train` call, and outside all timers."""
    if not log.is_joined or not log.timers.callbacks:
        return
    calls_ns = {row: bounds_ns[step][1] - bounds_ns[step][0] for row, step in log.run_steps.items()}
    after_ns = {row: max(0, call_ns - log.timers.whole.times_ns[row]) for row, call_ns in calls_ns.items()}
    if (share := sum(after_ns.values()) / sum(calls_ns.values())) >= MIN_SHARE_OF_CALLBACKS / 3:
        mean = duration(sum(after_ns.values()) / len(after_ns))
        message = (
            f"train calls outlast their timed iteration by {mean} "
            f"({percent(share)}), which is when on_train_result runs; the config names {log.timers.callbacks}"
        )
        yield Loss(
            CALLBACKS, "after", after_ns, None, message, "Every actor waits for it. Run it less often."
        )


def _in_phase(run: Run, log: Log, lane: Lane, phase: str | None) -> Intervals:
    """For no phase in particular, all but those that are set apart."""
    if phase in run.phases:
        keep = [name == phase for name in (*run.phases, None)]
    else:
        apart = {timer.phase for timer in log.timers.timers if timer.occasional and timer.phase}
        keep = [name not in apart for name in (*run.phases, None)]
    spans = lane.spans.where(np.array(keep)[lane.spans.phase])
    return Intervals.of(spans.starts, spans.ends)


def _charge(
    scene: Scene, lane: Lane, time: Intervals, lost_ns: dict[int, int], bounds_ns: dict[int, tuple[int, int]]
) -> dict[int, int]:
    """Charges up to each step's loss to what is still free of `time` in that step."""
    free = time - scene.charged[lane]
    taken = {step: (Intervals.between(*bounds_ns[step]) & free).last(ns) for step, ns in lost_ns.items()}
    scene.charge({lane: Intervals.union(taken.values())})
    return {step: own.total_ns for step, own in taken.items() if len(own)}


def _charge_traced(
    scene: Scene, log: Log, loss: Loss, lost_ns: dict[int, int], bounds_ns: dict[int, tuple[int, int]]
) -> dict[int, int]:
    """Work is charged to the lanes that did it. A slow iteration is charged once, as a delay."""
    run, charged_ns = scene.run, dict[int, int]()
    if loss.kind == SLOW_STEP:
        # The timeline has seen the same slow step, a pool at a time. One cause is one finding.
        for seen in [each for each in scene.occurrences if each.kind == SLOW_STEP and each.step in lost_ns]:
            assert seen.step is not None
            if not bounds_ns[seen.step][0] <= (seen.start_ns + seen.end_ns) // 2 < bounds_ns[seen.step][1]:
                continue  # another trial's
            scene.occurrences.remove(seen)
            charged_ns[seen.step] = charged_ns.get(seen.step, 0) + seen.lost_ns
    steps = Intervals.union(Intervals.between(*bounds_ns[step]) for step in lost_ns)
    if loss.kind == SLOW_STEP:
        lane = max(
            run.lanes, key=lambda each: ((steps & each.timeline.captured) - scene.charged[each]).total_ns
        )
        times = {lane: lane.timeline.captured}
        lost_ns = {step: max(0, ns - charged_ns.get(step, 0)) for step, ns in lost_ns.items()}
    else:
        if loss.phase is None:
            steps = Intervals.union(
                Intervals.between(bounds_ns[s][1] - ns, bounds_ns[s][1]) for s, ns in lost_ns.items()
            )
        times = {
            lane: steps & _in_phase(run, log, lane, loss.phase) & lane.timeline.compute for lane in run.lanes
        }
        most_ns = max(time.total_ns for time in times.values())
        times = {lane: time for lane, time in times.items() if 2 * time.total_ns >= most_ns}
    for lane, time in times.items():
        for step, time_ns in _charge(scene, lane, time, lost_ns, bounds_ns).items():
            charged_ns[step] = charged_ns.get(step, 0) + time_ns
    return charged_ns
