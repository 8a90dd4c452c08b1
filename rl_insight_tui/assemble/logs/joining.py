"""Ties the rows of each log to the steps of its reconstructed lane, or to those of the traces."""

from dataclasses import replace
from itertools import chain, pairwise
from statistics import median_low

import numpy as np
import polars as pl

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import duration, number_ranges, plural
from rl_insight_tui.frameworks.phases import ACTOR_UPDATE, REWARD, ROLLOUT
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.log import LANE_MARK, Log
from rl_insight_tui.store.run import NONE, Run


def _steps_by_lane(run: Run) -> dict[str, pl.DataFrame]:
    bounds = run.lane_steps.with_columns(took_ns=pl.col("end_ns") - pl.col("start_ns"))
    return {str(label): own for (label,), own in bounds.partition_by("lane", as_dict=True).items()}


def with_logs(run: Run, whole: Run, logs: list[Log], options: LoadOptions) -> Run:
    """`whole` is the run without its filters."""
    if not logs:
        return run.noting(name=f"{run.name} (reconstructed)") if run.is_log_only else run
    name, inferences, problems = run.name, list(run.inferences), list(run.problems)
    by_lane = _steps_by_lane(run)
    unfiltered = by_lane if whole is run else _steps_by_lane(whole)
    numbered = set(run.step_spans.filter(~pl.col("step_inferred"))["step"])
    placed = []
    for log in logs:
        steps = log.timers.steps
        log = replace(
            log, kept=tuple(r for r, s in enumerate(steps) if not options.steps or s in options.steps)
        )
        if run.is_log_only:
            label = LANE_MARK + log.name
            if label in by_lane:
                placed.append(
                    replace(log, lane=label, run_steps=_by_number(steps, set(by_lane[label]["step"])))
                )
            continue
        if log.framework.numbers_steps_alike:
            log = _by_updates(log, numbered) or replace(log, run_steps=_by_number(steps, numbered))
            if log.run_steps and (reason := _contradiction(log, whole)):
                message = f"{reason}, so it is another run's, and its timers stand apart from the timeline"
                problems.append(
                    Problem(log.source.shown_path, "log_not_joined", 1, message, Severity.WARNING)
                )
                placed.append(replace(log, run_steps={}, covered_steps={}))
                continue
        else:
            log = _paired(log, unfiltered, whole.origin_ns)
            if whole is not run and log.run_steps:
                log = _narrowed(log, by_lane)
        placed.append(replace(log, is_joined=bool(log.run_steps)))
        if log.run_steps:
            shared = number_ranges(chain(log.run_steps.values(), *log.covered_steps.values()))
            inferences.append(f"The timers of {log.name} were joined to the traces in steps {shared}.")
        elif run.lanes:
            message = (
                "it shares no numbered step with the traces, so its timers stand apart from the timeline"
            )
            problems.append(Problem(log.source.shown_path, "log_not_joined", 1, message, Severity.NOTE))
    if run.is_log_only:
        name = f"{name} (reconstructed)"
        inferences.append(
            f"The timeline is reconstructed from the timers of {plural(len(placed), 'log')}: steps and their "
            "phases lie end to end, on no real clock."
        )
    run = _without_rewards(run, [log for log in placed if log.is_joined])
    return run.noting(
        name=name, inferences=tuple(inferences), problems=tuple(problems), log=next(iter(placed), None)
    )


def _contradiction(log: Log, run: Run) -> str | None:
    """Every run has the same step numbers, so the update's timer and the clock must bear a join out."""
    updates = run.spans.filter(phase=ACTOR_UPDATE).group_by("step", "lane")
    took = updates.agg(took_ns=(pl.col("end_ns") - pl.col("start_ns")).sum())
    took_ns = dict(took.group_by("step").agg(pl.median("took_ns")).rows())
    timer = next((each for each in log.timers.timers if each.phase == ACTOR_UPDATE), None)
    traced_ns = logged_ns = 0.0
    for row, step in log.run_steps.items():
        if timer and timer.spent[row] and step in took_ns:
            traced_ns += sum(took_ns.get(each, 0) for each in log.covered_steps.get(row, [step]))
            logged_ns += timer.spent[row]
    if traced_ns > thresholds.MAX_TRACED_FACTOR * logged_ns:
        return f"its updates took {duration(logged_ns)} where the traced ones took {duration(traced_ns)}"
    if not log.timers.ends_s or abs(logged_ns - traced_ns) < thresholds.SAME_TIMER_SHARE * traced_ns:
        return None
    ends_s = np.array(log.timers.ends_s)[list(log.run_steps)] - run.origin_ns / 1e9
    apart_s = np.maximum(run.start_ns / 1e9 - ends_s, ends_s - run.end_ns / 1e9).min()
    if apart_s > thresholds.MAX_LOG_LAG_S + log.timers.whole.spent[list(log.run_steps)].max() / 1e9:
        return f"it logged the traced steps {duration(apart_s * 1e9)} away from their captures"
    return None


def _without_rewards(run: Run, logs: list[Log]) -> Run:
    """A reward that follows the engines' export looks the same in a trace. The log tells them apart."""
    rewards_ns = {
        step: int(timer.spent[row])
        for log in logs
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
    """For a run that was cut to a window. A step that the window touches keeps its timers whole."""
    if not (log := run.log) or not log.run_steps:
        return run
    if log.lane is None:  # It goes by the steps of all lanes.
        return replace(run, log=_with_steps(log, set(run.step_spans["step"])))
    return replace(run, log=_narrowed(log, _steps_by_lane(run)))


def _by_number(steps: list[int], shared: set[int]) -> dict[int, int]:
    return {row: step for row, step in enumerate(steps) if step in shared}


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
    return replace(log, run_steps=run_steps, covered_steps=covered, kept=tuple(sorted({*log.kept, *covered})))


def _narrowed(log: Log, by_lane: dict[str, pl.DataFrame]) -> Log:
    """To what the filters have kept of the timeline, since they count steps as that does."""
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
