"""What a log's timers show: slow steps, drift, and what sets the pace."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import partial
from statistics import median_low

import numpy as np
import polars as pl

from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import Intervals, Ints, ints
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings import log_occasional, thresholds
from rl_insight_tui.findings.claim import Claim as AnyClaim, Ledger
from rl_insight_tui.findings.log_keys import KeyLosses
from rl_insight_tui.findings.log_pace import CALLBACKS, UNEVEN, Bounds
from rl_insight_tui.findings.log_trends import Trends
from rl_insight_tui.findings.slow_step import KIND as SLOW_STEP
from rl_insight_tui.findings.step_claims import StepClaim as Claim, logged_claim
from rl_insight_tui.store.lane_time import LaneTime
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Lane, Run

_Bounds = dict[int, tuple[int, int]]  # by step


def losses(log: Log) -> list[Claim]:
    """What changed comes first. What is so in every step gets its share of the rest of a phase."""
    trends = Trends(log)
    changes = [*trends.losses(), *log_occasional.losses(log)]
    return [*changes, *KeyLosses(log, trends.taken_ns).losses(), *Bounds(log).losses()]


def has_findings(log: Log) -> bool:
    """Beside verl's traces, which cover a few steps and say more about those, a log only adds notes."""
    return log.lane is not None


def claims_of(evidence: Evidence, earlier: Ledger) -> Iterator[Claim]:
    logs = [log for log in ([evidence.run.log] if evidence.run.log else []) if has_findings(log)]
    for log in logs:
        prefix = f"{log.name}: " if len(logs) > 1 else ""
        claims = list(
            _beside_timeline(evidence, log, earlier, prefix)
            if log.is_joined
            else _alone(evidence, log, prefix)
        )
        earlier = {each: ns for each, ns in earlier.items() if not any(each in c.replaces for c in claims)}
        evidence = evidence.after(LaneTime.joined([claim.time for claim in claims]))
        yield from claims


def _alone(evidence: Evidence, log: Log, prefix: str) -> Iterator[Claim]:
    """One claim for each loss, however many steps it struck."""
    run, filtered_out = evidence.run, _filtered_out(evidence.run, log)
    lane = run.lane(log.lane or "")
    bounds = run.lane_steps.filter(pl.col("lane") == lane.label)
    steps, starts_ns, ends_ns = (ints(bounds[name]) for name in ("step", "start_ns", "end_ns"))
    taken = evidence.charged[lane]
    for loss in losses(log):
        if loss.phase in filtered_out:
            continue
        struck, wanted_ns = log.steps[list(loss.logged_ns)], np.zeros(len(steps), np.int64)
        is_shown = np.isin(struck, steps)
        wanted_ns[steps.searchsorted(struck[is_shown])] = np.round(list(loss.logged_ns.values()))[is_shown]
        free = _in_phase(run, log, lane, loss.phase) - taken
        if not (lost_ns := np.minimum(wanted_ns, free.time_within(starts_ns, ends_ns))).any():
            continue
        time = free & Intervals.of(_instants(free, free.time_before(ends_ns) - lost_ns), ends_ns)
        taken, worst = Intervals.union([taken, time]), int(lost_ns.argmax())
        yield Claim(
            loss.kind,
            (log.name, loss.cause),
            lanes=[lane] if prefix else [],  # among several, it says which
            step=int(steps[worst]),
            phase=loss.phase,
            start_ns=int(starts_ns[worst]),
            end_ns=int(ends_ns[worst]),
            time=evidence.lane_time({lane: time}),
            delay_ns=time.total_ns,
            explain=partial(_explain, prefix, loss),
            can_estimate=loss.can_estimate,
            is_ceiling=loss.is_ceiling and loss.can_estimate,
            steps=tuple(steps[lost_ns > 0].tolist()),
            saves_ns=time.total_ns // len(steps) if loss.can_estimate else None,
        )


def _instants(time: Intervals, covered_ns: Ints) -> Ints:
    """When each amount of the covered time has gone by."""
    running_ns = time.lengths_ns.cumsum()
    index = running_ns.searchsorted(covered_ns, "right").clip(max=len(time) - 1)
    return ints(time.ends[index] - (running_ns[index] - covered_ns))


def _beside_timeline(evidence: Evidence, log: Log, earlier: Ledger, prefix: str) -> Iterator[Claim]:
    filtered_out = _filtered_out(evidence.run, log)
    steps = (
        evidence.run.lane_steps.filter(pl.col("lane") == log.lane).select("step", "start_ns", "end_ns").rows()
    )
    bounds_ns = {step: (start_ns, end_ns) for step, start_ns, end_ns in steps}
    for loss in [*losses(log), *_after_iterations(log, bounds_ns)]:
        lost_ns = {
            log.run_steps[row]: round(ns) for row, ns in loss.logged_ns.items() if row in log.run_steps
        }
        if not lost_ns or loss.phase in filtered_out or loss.kind == UNEVEN:  # the timeline names the runner
            continue
        seen = _seen_already(earlier, lost_ns, bounds_ns) if loss.kind == SLOW_STEP else {}
        seen_ns = {step: sum(earlier[each] for each in own) for step, own in seen.items()}
        earlier = {each: ns for each, ns in earlier.items() if each not in seen.get(each.step or 0, ())}
        blamed_ns = _unusual_delays(earlier, lost_ns if loss.kind == SLOW_STEP else (), bounds_ns)
        left_ns = {s: max(0, ns - seen_ns.get(s, 0)) for s, ns in lost_ns.items()}
        places = _traced_places(evidence, log, loss, left_ns, bounds_ns)
        times = _last_of_each_step(evidence, places, left_ns, bounds_ns)
        shared = f"; {duration(blamed_ns.total())} of that is counted under another finding" * bool(blamed_ns)
        explain, cause = partial(_explain, prefix, loss, suffix=shared), (log.name, loss.cause)
        for step, time in times.items():
            if len(time.lane) or step in seen:
                delay_ns = max(0, lost_ns[step] - blamed_ns[step])
                yield Claim(
                    loss.kind,
                    cause,
                    step=step,
                    phase=loss.phase,
                    start_ns=bounds_ns[step][0],
                    end_ns=bounds_ns[step][1],
                    time=time,
                    delay_ns=delay_ns,
                    explain=explain,
                    replaces=tuple(seen.get(step, ())),
                    can_estimate=loss.can_estimate,
                    is_ceiling=loss.is_ceiling and loss.can_estimate,
                    saves_ns=delay_ns // len(bounds_ns) if loss.can_estimate else None,
                )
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


def _explain(prefix: str, loss: Claim, claims: Sequence[Claim], suffix: str = "") -> tuple[str, str]:
    message, hint = loss.explain(claims)
    return prefix + message + suffix, hint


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
    return spans.time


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
    earlier: Ledger, lost_ns: dict[int, int], bounds_ns: _Bounds
) -> dict[int, list[AnyClaim[object]]]:
    """The timeline has seen the same slow step, a pool at a time. One cause is one finding."""
    slow = (each for each in earlier if each.kind == SLOW_STEP and _lies_in_step(each, bounds_ns))
    return grouped((each for each in slow if each.step in lost_ns), lambda claim: claim.step or 0)


def _unusual_delays(earlier: Ledger, steps: Collection[int], bounds_ns: _Bounds) -> Counter[int]:
    """By how much more than usual the timeline's other findings delayed each step. They keep that time."""
    delays_ns: defaultdict[Hashable, Counter[int]] = defaultdict(Counter)
    for claim in earlier:
        if claim.kind != SLOW_STEP and claim.step is not None and _lies_in_step(claim, bounds_ns):
            delays_ns[claim.kind, claim.cause][claim.step] += claim.delay_ns
    found = Counter[int]()
    for own_ns in delays_ns.values() if steps else ():
        usual_ns = median_low(own_ns[step] for step in bounds_ns)
        found += Counter({step: own_ns[step] - usual_ns for step in steps if own_ns[step] > usual_ns})
    return found


def _lies_in_step(claim: AnyClaim[object], bounds_ns: _Bounds) -> bool:
    """Or it belongs to the step of that number in another trial."""
    start_ns, end_ns = bounds_ns.get(-1 if claim.step is None else claim.step, (0, 0))
    return start_ns <= (claim.start_ns + claim.end_ns) // 2 < end_ns


def _traced_places(
    evidence: Evidence, log: Log, loss: Claim, lost_ns: dict[int, int], bounds_ns: _Bounds
) -> dict[Lane, Intervals]:
    """Work is charged to the lanes that did it. A slow iteration is charged once, as a delay."""
    run, steps = evidence.run, Intervals.union(Intervals.between(*bounds_ns[step]) for step in lost_ns)
    if loss.kind == SLOW_STEP:
        lane = max(run.lanes, key=lambda a: ((steps & a.timeline.captured) - evidence.charged[a]).total_ns)
        return {lane: lane.timeline.captured}
    if loss.phase is None:  # the trainer's own time, after its iteration
        return {run.lane(log.lane or ""): run.lane(log.lane or "").timeline.captured}
    times = {
        lane: steps & _in_phase(run, log, lane, loss.phase) & lane.timeline.compute for lane in run.lanes
    }
    most_ns = max(time.total_ns for time in times.values())
    return {lane: time for lane, time in times.items() if 2 * time.total_ns >= most_ns}
