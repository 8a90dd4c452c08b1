"""What a log's timers show: slow steps, drift, and what sets the pace."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.assemble.logs import Log, logs_of
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.log_pace import CALLBACKS, UNEVEN, Bounds
from rl_insight_tui.findings.log_trends import Trends
from rl_insight_tui.findings.model import Claim, logged_claim
from rl_insight_tui.findings.slow_step import KIND as SLOW_STEP
from rl_insight_tui.store.lane_time import LaneTime
from rl_insight_tui.store.run import Lane, Run

_Bounds = dict[int, tuple[int, int]]  # by step


def losses(log: Log) -> list[Claim]:
    return [*Trends(log).losses(), *Bounds(log).losses()]


def has_findings(log: Log) -> bool:
    """Beside verl's traces, which cover a few steps and say more about those, a log only adds notes."""
    return log.lane is not None


def claims_of(evidence: Evidence, earlier: Sequence[Claim]) -> Iterator[Claim]:
    logs = [log for log in logs_of(evidence.run) if has_findings(log)]
    for log in logs:
        assert log.lane
        filtered_out = _filtered_out(evidence.run, log)
        lane = evidence.run.lane(log.lane)
        steps = evidence.run.lane_steps.filter(pl.col("lane") == lane.label).drop("lane").rows()
        bounds_ns = {step: (start_ns, end_ns) for step, start_ns, end_ns in steps}
        for loss in [*losses(log), *_after_iterations(log, bounds_ns)]:
            lost_ns = {
                log.run_steps[row]: round(ns) for row, ns in loss.logged_ns.items() if row in log.run_steps
            }
            if not lost_ns or loss.phase in filtered_out:
                continue
            if log.is_joined and loss.kind == UNEVEN:  # the timeline names the runner
                continue
            seen = (
                _seen_already(earlier, lost_ns, bounds_ns) if log.is_joined and loss.kind == SLOW_STEP else {}
            )
            earlier = [each for each in earlier if each not in seen.get(each.step or 0, ())]
            lost_ns = {
                s: max(0, ns - sum(each.lost_ns for each in seen.get(s, ()))) for s, ns in lost_ns.items()
            }
            if log.is_joined:
                places = _traced_places(evidence, log, loss, lost_ns, bounds_ns)
            else:
                places = {lane: _in_phase(evidence.run, log, lane, loss.phase)}
            times = _last_of_each_step(evidence, places, lost_ns, bounds_ns)
            explain = partial(_explain, f"{log.name}: " if len(logs) > 1 else "", loss)
            # Among several logs, the lane says which one is meant.
            lanes = [lane] if len(logs) > 1 and not log.is_joined else []
            cause = (log.name, loss.cause)
            for step, time in times.items():
                if len(time.lane) or step in seen:
                    claim = Claim(
                        loss.kind, cause, lanes, step, loss.phase, *bounds_ns[step], time, 0, explain
                    )
                    yield replace(claim, replaces=tuple(seen.get(step, ())))
            evidence = evidence.after(LaneTime.joined(list(times.values())))


def _filtered_out(run: Run, log: Log) -> set[str | None]:
    """An export no longer lists the phases that a filter took, but it still has the log's others."""
    shown, timed = set(run.spans["phase"].unique()), {t.phase for t in log.timers.timers if t.phase}
    gone: set[str | None] = {*run.phases, *(timed if timed & shown else ())} - shown
    kept = list(log.kept)
    usual = {t.phase for t in log.timers.timers if not t.occasional and t.spent[kept].any()}
    # What is true of whole steps cannot be charged to some of their phases.
    is_narrowed = not gone.isdisjoint(usual & set(run.phases) if log.is_joined else usual)
    return gone | {None} if is_narrowed else gone


def _explain(prefix: str, loss: Claim, claims: Sequence[Claim]) -> tuple[str, str]:
    message, hint = loss.explain(claims)
    return prefix + message, hint


def _after_iterations(log: Log, bounds_ns: _Bounds) -> Iterator[Claim]:
    """`on_train_result` runs inside the `train` call, and outside all timers."""
    if not log.is_joined or not log.timers.callbacks:
        return
    calls_ns = {row: bounds_ns[step][1] - bounds_ns[step][0] for row, step in log.run_steps.items()}
    after_ns = {row: max(0, call_ns - log.timers.whole.times_ns[row]) for row, call_ns in calls_ns.items()}
    if (share := sum(after_ns.values()) / sum(calls_ns.values())) >= thresholds.CALLBACKS_SHARE / 3:
        mean = duration(sum(after_ns.values()) / len(after_ns))
        message = (
            f"train calls outlast their timed iteration by {mean} "
            f"({percent(share)}), which is when on_train_result runs; the config names {log.timers.callbacks}"
        )
        yield logged_claim(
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


def _last_of_each_step(
    evidence: Evidence, places: dict[Lane, Intervals], lost_ns: dict[int, int], bounds_ns: _Bounds
) -> dict[int, LaneTime]:
    """Up to each step's loss, from the end of what is still free of `places` in that step."""
    free = {lane: time - evidence.charged[lane] for lane, time in places.items()}
    return {
        step: evidence.lane_time(
            {lane: (Intervals.between(*bounds_ns[step]) & time).last(ns) for lane, time in free.items()}
        )
        for step, ns in lost_ns.items()
    }


def _seen_already(
    earlier: Sequence[Claim], lost_ns: dict[int, int], bounds_ns: _Bounds
) -> dict[int, list[Claim]]:
    """The timeline has seen the same slow step, a pool at a time. One cause is one finding."""
    seen = defaultdict(list)
    for claim in earlier:
        if claim.kind == SLOW_STEP and claim.step is not None and claim.step in lost_ns:
            start_ns, end_ns = bounds_ns[claim.step]
            if start_ns <= (claim.start_ns + claim.end_ns) // 2 < end_ns:  # or it is another trial's
                seen[claim.step].append(claim)
    return dict(seen)


def _traced_places(
    evidence: Evidence, log: Log, loss: Claim, lost_ns: dict[int, int], bounds_ns: _Bounds
) -> dict[Lane, Intervals]:
    """Work is charged to the lanes that did it. A slow iteration is charged once, as a delay."""
    run, steps = evidence.run, Intervals.union(Intervals.between(*bounds_ns[step]) for step in lost_ns)
    if loss.kind == SLOW_STEP:
        lane = max(run.lanes, key=lambda a: ((steps & a.timeline.captured) - evidence.charged[a]).total_ns)
        return {lane: lane.timeline.captured}
    if loss.phase is None:
        steps = Intervals.union(
            Intervals.between(bounds_ns[s][1] - ns, bounds_ns[s][1]) for s, ns in lost_ns.items()
        )
    times = {
        lane: steps & _in_phase(run, log, lane, loss.phase) & lane.timeline.compute for lane in run.lanes
    }
    most_ns = max(time.total_ns for time in times.values())
    return {lane: time for lane, time in times.items() if 2 * time.total_ns >= most_ns}
