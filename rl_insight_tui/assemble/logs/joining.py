"""Ties the rows of a log to the steps of the traces, where timers and clocks show them to be one run."""

from dataclasses import replace
from itertools import chain, pairwise
from statistics import median_low

import numpy as np
import polars as pl

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.assemble.logs.nesting import profiled_rows
from rl_insight_tui.base.intervals import Intervals, ints
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import duration, number_ranges
from rl_insight_tui.frameworks.phases import ACTOR_UPDATE, REWARD, ROLLOUT
from rl_insight_tui.store.log import Log, placed_timers
from rl_insight_tui.store.run import NONE, Run, Spans

NOT_JOINED = "log_not_joined"  # This is a kind of problem.


def _steps_by_lane(run: Run) -> dict[str, pl.DataFrame]:
    bounds = run.lane_steps.with_columns(took_ns=pl.col("end_ns") - pl.col("start_ns"))
    return {str(label): own for (label,), own in bounds.partition_by("lane", as_dict=True).items()}


def matched(log: Log, whole: Run) -> Log:
    """The log with the traced step that each of its rows describes. `whole` is a run without its filters."""
    if not log.framework.numbers_steps_alike:
        return _paired(log, _steps_by_lane(whole), whole.origin_ns)
    numbered = set(whole.step_spans.filter(~pl.col("step_inferred"))["step"])
    if not numbered and log.framework.logs.pace_keys:
        return replace(log, run_steps=_by_clock(log, whole))
    return _by_updates(log, numbered) or replace(log, run_steps=_by_number(log.timers.steps, numbered))


def numbered_as_logged(whole: Run, log: Log) -> tuple[Run, Log] | None:
    """Steps that were only counted from 1 take the numbers of the rows that their clock matched."""
    numbers = {step: log.timers.steps[row] for row, step in log.run_steps.items()}
    if not log.framework.numbers_steps_alike or not whole.step_spans["step_inferred"].all():
        return None
    if not numbers or set(whole.step_spans["step"].drop_nulls()) != set(numbers):
        return None

    def numbered(spans: Spans) -> Spans:
        return replace(spans, step=ints([numbers.get(step, NONE) for step in spans.step.tolist()]))

    lanes = (
        replace(e, spans=numbered(e.spans), unknown_spans=numbered(e.unknown_spans)) for e in whole.lanes
    )
    run_steps = {row: numbers[step] for row, step in log.run_steps.items()}
    return replace(whole, lanes=tuple(lanes)), replace(log, run_steps=run_steps)


def with_log(run: Run, log: Log) -> Run:
    """A traced run with its log, which `matched` has tied to the unfiltered steps."""
    wanted, inferences, problems = run.options.steps, run.inferences, run.problems
    kept = {row for row, step in enumerate(log.timers.steps) if not wanted or step in wanted}
    if log.framework.numbers_steps_alike:
        log = _with_steps(log, set(run.step_spans["step"]))
        covered = {row: own for row, own in log.covered_steps.items() if row in log.run_steps}
        log = replace(log, kept=tuple(sorted(kept | covered.keys())), covered_steps=covered)
    elif run.options.filters and log.run_steps:
        log = _narrowed(log, _steps_by_lane(run))
    else:
        log = replace(log, kept=tuple(sorted(kept)))
    if log.run_steps:
        shared = number_ranges(chain(log.run_steps.values(), *log.covered_steps.values()))
        inferences += (f"The timers of {log.name} were joined to the traces in steps {shared}.",)
        run = _without_rewards(run, log)
    elif run.lanes:
        message = "it shares no numbered step with the traces, so its timers stand apart from the timeline"
        problems += (Problem(log.source.shown_path, NOT_JOINED, 1, message, Severity.NOTE),)
    return run.noting(
        inferences=inferences, problems=problems, log=replace(log, is_joined=bool(log.run_steps))
    )


def update_times_ns(log: Log, run: Run) -> tuple[float, float]:
    """The time of the updates in the matched steps: as the log timed them, and as the traces saw them."""
    updates = run.spans.filter(phase=ACTOR_UPDATE).group_by("step", "lane")
    took = updates.agg(took_ns=(pl.col("end_ns") - pl.col("start_ns")).sum())
    took_ns = dict(took.group_by("step").agg(pl.median("took_ns")).rows())
    timer = next((each for each in log.timers.timers if each.phase == ACTOR_UPDATE), None)
    traced_ns = logged_ns = 0.0
    for row, step in log.run_steps.items():
        if timer and timer.spent[row] and step in took_ns:
            traced_ns += sum(took_ns.get(each, 0) for each in log.covered_steps.get(row, [step]))
            logged_ns += timer.spent[row]
    return logged_ns, traced_ns


def contradiction(log: Log, run: Run, written_s: float) -> str | None:
    """What shows a matched log to be another run's. Step numbers prove nothing, as runs share them.

    `written_s` is when its file last changed, which stands in for a clock that it lacks.
    """
    rows, (logged_ns, traced_ns) = list(log.run_steps), update_times_ns(log, run)
    if traced_ns > thresholds.MAX_TRACED_FACTOR * logged_ns:
        return f"its updates took {duration(logged_ns)} where the traced ones took {duration(traced_ns)}"
    if abs(logged_ns - traced_ns) < thresholds.SAME_TIMER_SHARE * traced_ns:
        return None
    profiled = profiled_rows(log.timers, log.framework.logs)
    if profiled.any() and not profiled[rows].any():
        return "its profiler ran in other steps than the traced ones"
    between_ns, clock_ns = _between_updates_ns(log, run)
    if between_ns > thresholds.MAX_LOGGED_FACTOR * clock_ns:
        return (
            f"its steps took {duration(between_ns)} where {duration(clock_ns)} passed between the traced ones"
        )
    if not log.timers.ends_s:
        early_s = (run.origin_ns + run.start_ns) / 1e9 - written_s
        is_early = traced_ns > 0 and early_s > thresholds.MAX_CLOCK_ERROR_NS / 1e9
        return f"it was last written {duration(early_s * 1e9)} before the first capture" if is_early else None
    ends_s = np.array(log.timers.ends_s)[rows] - run.origin_ns / 1e9
    apart_s = np.maximum(run.start_ns / 1e9 - ends_s, ends_s - run.end_ns / 1e9).min()
    if apart_s > thresholds.MAX_LOG_LAG_S + log.timers.whole.spent[rows].max() / 1e9:
        return f"it logged the traced steps {duration(apart_s * 1e9)} away from their captures"
    return None


def _between_updates_ns(log: Log, run: Run) -> tuple[int, int]:
    """The time from the first matched update to the last: by the log's timers, and by the traces."""
    placed = next((each for each in placed_timers(log.timers) if each.phase == ACTOR_UPDATE), None)
    starts_ns = dict(run.spans.filter(phase=ACTOR_UPDATE).group_by("step").agg(pl.min("start_ns")).rows())
    rows = [row for row, step in log.run_steps.items() if step in starts_ns]
    if not placed or not rows or log.covered_steps:
        return 0, 0
    traced_ns = starts_ns[log.run_steps[rows[-1]]] - starts_ns[log.run_steps[rows[0]]]
    return int(placed.starts_ns[rows[-1]] - placed.starts_ns[rows[0]]), max(0, traced_ns)


def _without_rewards(run: Run, log: Log) -> Run:
    """A reward that follows the engines' export looks the same in a trace. The log tells them apart."""
    rewards_ns = {
        step: int(timer.spent[row])
        for timer in log.timers.timers
        if timer.phase == REWARD
        for row, step in log.run_steps.items()
    }
    lanes = []
    for lane in run.lanes if rewards_ns else ():
        pauses, spans, rewards = lane.profiler_time & lane.timeline.captured, lane.spans, []
        after_rollout = np.flatnonzero(run.phase_names(spans.phase[:-1]).eq_missing(ROLLOUT).to_numpy()) + 1
        for index in after_rollout[spans.phase[after_rollout] == NONE].tolist() if len(pauses) else ():
            pause = pauses & Intervals.between(int(spans.starts[index]), int(spans.ends[index]))
            rewards.append(pause.last(rewards_ns.get(int(spans.step[index]), 0)))
        reward = Intervals.union(rewards)
        lanes.append(replace(lane, profiler_time=lane.profiler_time - reward) if len(reward) else lane)
    return run if not lanes or tuple(lanes) == run.lanes else replace(run, lanes=tuple(lanes))


def with_narrowed_logs(run: Run) -> Run:
    """Narrows the log of a run that was cut to a window. A step that the window touches stays whole."""
    if not (log := run.log) or not log.run_steps:
        return run
    if log.lane is None:  # It goes by the steps of all lanes.
        return replace(run, log=_with_steps(log, set(run.step_spans["step"])))
    return replace(run, log=_narrowed(log, _steps_by_lane(run)))


def _by_number(steps: list[int], shared: set[int]) -> dict[int, int]:
    return {row: step for row, step in enumerate(steps) if step in shared}


def _by_clock(log: Log, whole: Run) -> dict[int, int]:
    """A profile that names no step belongs to the row in whose time it was recorded."""
    if not log.timers.ends_s or (log.timers.covers != 1).any():
        return {}
    ends_s = np.array(log.timers.ends_s) - whole.origin_ns / 1e9
    bounds = whole.step_spans.group_by("step").agg(pl.min("start_ns"), pl.max("end_ns"))
    found = {}
    for step, start_ns, end_ns in bounds.rows():
        holds = (ends_s - log.timers.whole.spent / 1e9 <= (start_ns + end_ns) / 2e9) & (
            ends_s >= end_ns / 1e9
        )
        if holds.any() and end_ns - start_ns >= log.timers.whole.spent[holds.argmax()] / 2:
            found[int(holds.argmax())] = step
    return found


def _by_updates(log: Log, traced: set[int]) -> Log | None:
    """A fully asynchronous trainer logs once in several updates, and names its files after the updates.

    None for a log that counts as the files do.
    """
    rows = zip(log.timers.steps, log.timers.global_steps, strict=False)
    counted = [(row, step, updates) for row, (step, updates) in enumerate(rows) if updates is not None]
    if all(updates == step for _, step, updates in counted):
        return None
    pairs = pairwise(counted)
    per_row = median_low(
        [(b[2] - a[2]) // (b[1] - a[1]) for a, b in pairs] or [-(-counted[0][2] // max(counted[0][1], 1))]
    )
    covered = {}
    for row, _, last in counted:
        own = range(max(last - per_row, 0) + 1, last + 1)
        # A sum over updates of which some were not traced has nothing to be compared with.
        if 0 < len(own) <= len(traced) and traced.issuperset(own):
            covered[row] = tuple(own)
    run_steps = {row: own[-1] for row, own in covered.items()}
    return replace(log, run_steps=run_steps, covered_steps=covered)


def _narrowed(log: Log, by_lane: dict[str, pl.DataFrame]) -> Log:
    """Narrows a log to what the filters have kept of the timeline, since they count steps as that does."""
    lane = log.lane if log.lane in by_lane else next(iter(by_lane), None)
    log = _with_steps(log, set(by_lane[lane]["step"]) if lane else set())
    return replace(log, lane=lane if log.run_steps else None)


def _with_steps(log: Log, steps: set[int]) -> Log:
    run_steps = {
        row: step
        for row, step in log.run_steps.items()
        if steps.issuperset(log.covered_steps.get(row, [step]))
    }
    return replace(log, run_steps=run_steps, kept=tuple(run_steps))


def _paired(log: Log, by_lane: dict[str, pl.DataFrame], origin_ns: int) -> Log:
    """A timeline counts `train` calls from 1, even in a resumed trial. So clocks and durations decide."""
    if (known := log.timers.pairing) and known.lane in by_lane:
        pairs = {row: step for row, step in enumerate(known.steps) if step is not None}
        return replace(log, lane=known.lane, run_steps=pairs)
    steps, wall_ns, ends_s = np.array(log.timers.steps), log.timers.whole.values, np.array(log.timers.ends_s)
    best, best_error = log, np.inf
    for label, own in by_lane.items():
        traced, took_ns = own["step"].to_numpy(), own["took_ns"].to_numpy()
        until_s = (own["end_ns"].to_numpy() + origin_ns) / 1e9 + thresholds.LOG_CLOCK_SLACK_S
        from_s = until_s - took_ns / 1e9 - 2 * thresholds.LOG_CLOCK_SLACK_S
        shifts = steps[(ends_s >= from_s[0]) & (ends_s <= until_s[0])] - traced[0]
        for shift in sorted({0, *shifts.tolist()}, key=abs):
            _, rows, found = np.intersect1d(steps, traced + shift, return_indices=True)
            if not len(rows) or 2 * len(rows) < min(len(steps), len(traced)):
                continue
            # A `train` call holds its iteration, and may outlast it by a callback.
            over = (took_ns[found] - wall_ns[rows]) / wall_ns[rows]
            error = float(np.abs(over).mean())
            on_time = ((ends_s[rows] >= from_s[found]) & (ends_s[rows] <= until_s[found])).all()
            agrees = np.quantile(over, 0.25) >= -thresholds.CALL_SHORTFALL_SHARE and (
                on_time or (error <= thresholds.SAME_CALL_SHARE and np.isnan(ends_s).all())
            )
            if agrees and error < best_error:
                pairs = dict(zip(rows.tolist(), traced[found].tolist(), strict=True))
                best, best_error = replace(log, lane=label, run_steps=pairs), error
    return best
