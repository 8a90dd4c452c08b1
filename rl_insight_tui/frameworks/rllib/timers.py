"""RLlib's timers: how they nest on each API stack, and what each iteration took before they were smoothed."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.base.stats import Floats, median
from rl_insight_tui.base.text import number_ranges, printable
from rl_insight_tui.frameworks import thresholds, timers
from rl_insight_tui.frameworks.phases import LEARNING, SAMPLING, WEIGHT_SYNC
from rl_insight_tui.frameworks.series import MAX_STEP, Column, Series
from rl_insight_tui.frameworks.timers import Measure, Timer, TimerLog, stack

WALL = "time_this_iter_s"

RUNNER_SAMPLE = "env_runners/sample"
ENV = ("env_runners/env_step_timer", "sampler_perf/mean_env_wait_ms")
INFERENCE = ("env_runners/rlmodule_inference_timer", "sampler_perf/mean_inference_ms")
OBSERVATIONS = "sampler_perf/mean_raw_obs_processing_ms"
# A learner's thread waits for a batch, computes its gradients, and may load it first.
LEARNER_THREAD = [
    tuple(f"{group}learner_{name}_time_ms" for group in ("timers/", "info/timing_breakdown/"))
    for name in ("dequeue", "grad", "load")
]

WANTED = regex(
    r"timers/[\w/]{1,80}|(?:env_runners/|sampler_results/)?sampler_perf/mean_\w{1,80}"
    r"|(?:env_runners|learners/__all_modules__)/(?:\w{1,80}/)?\w{1,80}_timer"
    r"|info/(?:timing_breakdown/)?\w{1,80}_time_ms"
    r"|env_runners/(?:sample|time_between_sampling|num_env_steps_sampled)"
    r"|time_this_iter_s|timestamp|training_iteration|iterations_since_restore|timesteps_total"
    r"|num_env_steps_sampled_(?:this_iter|lifetime)|num_training_step_calls_per_iteration"
    r"|(?:fault_tolerance/)?num_healthy_workers",
    re.ASCII,
)
_EMA_WEIGHT, _WINDOW = 0.01, 10
_SINCE_RESTORE, _OLD_SAMPLING = "iterations_since_restore", "timers/sample_time_ms"
_DEFAULT_CALLBACKS = regex(r"<class 'ray\.rllib\.[\w.]*(?:DefaultCallbacks|RLlibCallback)'>")

# The parts of one training step, in order, with their phases.
_NEW_PARTS = {
    "env_runner_sampling_timer": SAMPLING,
    "sample": SAMPLING,
    "replay_buffer_add_data_timer": None,
    "replay_buffer_sampling_timer": None,
    "learner_update_timer": LEARNING,
    "replay_buffer_update_prios_timer": None,
    "synch_weights": WEIGHT_SYNC,
}
_OLD_PARTS: dict[str, str | None] = {
    "sample_time_ms": SAMPLING,
    "load_time_ms": "loading",
    "learn_time_ms": LEARNING,
    "grad_time_ms": LEARNING,
    "synch_weights_time_ms": WEIGHT_SYNC,
    "update_time_ms": WEIGHT_SYNC,
}
_NEW_LOOP = (
    "env_runners/env_to_module_connector/connector_pipeline_timer",
    INFERENCE[0],
    "env_runners/module_to_env_connector/connector_pipeline_timer",
    ENV[0],
)
_OLD_LOOP = (
    OBSERVATIONS,
    INFERENCE[1],
    "sampler_perf/mean_action_processing_ms",
    ENV[1],
    "sampler_perf/mean_env_render_ms",
)
_LEARNER_CONNECTOR = (
    "learners/__all_modules__/learner_connector/connector_pipeline_timer",
    "learners/__all_modules__/learner_connector_timer",
)


def _setting(config: dict[str, Any], *spellings: str) -> int | None:
    return next((n for name in spellings if (n := whole_number(config.get(name))) is not None), None)


def _own_callbacks(config: dict[str, Any]) -> str | None:
    for key, value in config.items():
        if (
            key.startswith("callbacks")
            and value
            and value != -1
            and not _DEFAULT_CALLBACKS.fullmatch(str(value))
        ):
            named = re.search(r"(\w+)'>", str(value))
            return printable(named[1] if named else key)[:80]
    return None


class _Trial:
    def __init__(self, rows: dict[int, dict[str, float]], config: dict[str, Any]) -> None:
        plain = {key: re.sub(r"^\w+/(?=sampler_perf/)", "", key) for key in set[str]().union(*rows.values())}
        self._rows = [{plain[key]: value for key, value in row.items()} for row in rows.values()]
        self.keys = dict.fromkeys(key for row in self._rows for key in row)
        self.steps, self.config = np.array(list(rows)), config
        self.wall_ns = self.column(WALL) * 1e9
        self.timers: list[Timer] = []
        self.notes: list[str] = []
        self.corrected_ns: dict[str, Floats] = {}  # in place of what a timer measured
        self.is_old = (
            any(key.endswith("_ms") for key in self.keys) and "timers/training_iteration" not in self.keys
        )
        self.runners = _setting(config, "num_env_runners", "num_workers", "num_rollout_workers")
        if self.runners is None and (healthy := [k for k in self.keys if k.endswith("num_healthy_workers")]):
            self.runners = whole_number(round(median(self.column(healthy[0]))))

    def column(self, key: str) -> Floats:
        return np.array([row.get(key, math.nan) for row in self._rows])

    def logged_ns(self, key: str) -> Floats:
        times_ns = self.column(key).clip(-1, 1e18) * (1e6 if key.endswith("_ms") else 1e9)
        return np.where((times_ns >= 0) & (times_ns <= timers.MAX_TIME_NS), times_ns, math.nan)

    def sampled(self) -> Floats:
        """Env steps in each iteration."""
        for key in ("env_runners/num_env_steps_sampled", "num_env_steps_sampled_this_iter"):
            if key in self.keys:
                return self.column(key)
        key = "timesteps_total" if "timesteps_total" in self.keys else "num_env_steps_sampled_lifetime"
        return np.where(np.diff(self.steps, prepend=0) == 1, np.diff(self.column(key), prepend=0), math.nan)

    def loops(self) -> Floats:
        """How often one runner stepped its envs in each iteration."""
        envs = _setting(self.config, "num_envs_per_env_runner", "num_envs_per_worker") or 1
        return self.sampled() / (self.runners or 1) / envs

    def unsmoothed_ns(self, key: str) -> Floats:
        """What a timer measured in each row, if it was called once a row. NaN where that is unknowable."""
        logged_ns = self.logged_ns(key)
        follows = np.diff(self.steps, prepend=self.steps[0]) == 1
        if self.is_old:
            return _undo_window(logged_ns, follows, np.nan_to_num(self.column(_SINCE_RESTORE)))
        before_ns = np.append(math.nan, logged_ns[:-1])
        undone_ns = before_ns + (logged_ns - before_ns) / _EMA_WEIGHT
        is_first = ((~np.isnan(before_ns)).cumsum() == 0) & (follows | (self.steps == 1))
        return np.where(is_first, logged_ns, np.where(follows, undone_ns, math.nan))

    def add(self, key: str, times_ns: Floats, parent: Timer | None, basis: timers.Basis) -> Timer:
        name = re.sub(
            r"^(?:timers|sampler_perf|learners/__all_modules__|info)/|/connector_pipeline_timer$", "", key
        )
        name = name if key == RUNNER_SAMPLE else name.removeprefix("env_runners/")
        self.timers.append(Timer(key, name, times_ns.tolist(), parent.key if parent else None, basis=basis))
        return self.timers[-1]

    def add_once_a_row(
        self, keys: Sequence[str], parent: Timer | None, agrees: Callable[[list[Floats]], Any] | None = None
    ) -> list[Timer]:
        """Siblings, unsmoothed in the rows where the result can be true, if most rows are such."""
        keys = [key for key in keys if key in self.keys]
        if not keys:
            return []
        undone = [self.corrected_ns.get(key, self.unsmoothed_ns(key)) for key in keys]
        room_ns = self.wall_ns if parent is None else parent.values
        valid = np.all(
            [
                (each > -1e5) & (each <= thresholds.RECOVERED_FACTOR * room_ns + thresholds.SLACK_NS)
                for each in undone
            ],
            axis=0,
        )
        valid &= True if agrees is None else agrees(undone)
        if valid.mean() < thresholds.MIN_RECOVERED_SHARE or (parent and parent.basis != "recovered"):
            return [self.add(key, self.logged_ns(key), parent, "smoothed") for key in keys]
        if not valid.all():
            note = (
                f"Smoothed values stand in for iterations {number_ranges(self.steps[~valid].tolist())[:60]}."
            )
            self.notes += [] if note in self.notes else [note]
        return [
            self.add(key, np.where(valid, each.clip(0), self.logged_ns(key)), parent, "recovered")
            for key, each in zip(keys, undone, strict=True)
        ]

    def add_per_call(self, keys: Sequence[str], parent: Timer | None, calls: Floats) -> list[Timer]:
        """Siblings that are called many times a row. Together they get no more than their parent's time."""
        keys = [key for key in keys if key in self.keys and median(self.logged_ns(key))]
        times_ns = []
        for key in keys:  # the old stack reports nothing until an episode has ended
            logged_ns = self.logged_ns(key)
            times_ns.append(np.where(np.isnan(logged_ns), median(logged_ns), logged_ns) * calls)
        room_ns = self.wall_ns if parent is None else parent.values
        scale = np.minimum(1, room_ns / np.maximum(sum(times_ns), 1))
        added = [self.add(k, t * scale, parent, "estimated") for k, t in zip(keys, times_ns, strict=True)]
        for timer in added:
            timer.call_ns = median(self.logged_ns(timer.key))
        return added

    def add_rest(self) -> None:
        """Timers whose place is unknown, or that run in the background."""
        placed = {timer.key for timer in self.timers}
        for key in self.keys:
            is_timer = key.startswith("timers/") or key.endswith(("_timer", "_ms", "time_between_sampling"))
            if is_timer and key not in placed and "throughput" not in key and median(self.logged_ns(key)):
                self.add(key, self.logged_ns(key), None, "smoothed").stacked = False


def _undo_window(means_ns: Floats, follows: Any, since_restore: Floats) -> Floats:
    """Each value is the mean of the last ten calls, so the calls can be had one by one from the first."""
    calls_ns, first = np.full(len(means_ns), math.nan), None
    for row, mean_ns in enumerate(means_ns):
        if since_restore[row] == 1 or (row == 0 and not since_restore[row]):
            first = row
        elif not follows[row]:
            first = None
        if first is not None:
            earlier_ns = calls_ns[max(first, row - _WINDOW + 1) : row]
            calls_ns[row] = mean_ns * (len(earlier_ns) + 1) - earlier_ns.sum()
    return calls_ns


def _add_evaluation(trial: _Trial) -> Floats:
    """It may run only now and then, and its value then stays as it was."""
    key = "timers/evaluation_iteration"
    times_ns = np.full(len(trial.steps), math.nan)
    if key in trial.keys:
        last_ns = None
        for row, logged_ns in enumerate(trial.logged_ns(key)):
            if not math.isnan(logged_ns) and logged_ns != last_ns:
                times_ns[row] = (
                    logged_ns if last_ns is None else last_ns + (logged_ns - last_ns) / _EMA_WEIGHT
                )
                last_ns = logged_ns
        is_valid = not ((times_ns < 0) | (times_ns > thresholds.RECOVERED_FACTOR * trial.wall_ns)).any()
        if not is_valid:
            times_ns = np.where(np.isnan(times_ns), math.nan, trial.logged_ns(key))
        timer = trial.add(key, times_ns, None, "recovered" if is_valid else "smoothed")
        timer.phase, timer.occasional = "evaluation", True
    return np.where(np.isnan(times_ns), 0, times_ns)


def _add_parts(
    trial: _Trial, parts: dict[str, str | None], parent: Timer | None, calls: Floats
) -> dict[str | None, Timer]:
    """The parts of a training step, by phase."""
    keys = [f"timers/{name}" for name in parts]
    room_ns = trial.wall_ns if parent is None else parent.values
    covered = median(sum(np.nan_to_num(trial.logged_ns(key)) for key in keys) / np.maximum(room_ns, 1))
    if median(calls) > thresholds.MANY_CALLS:
        added = trial.add_per_call(keys, parent, calls)
    elif covered >= 0.5 or not np.isnan(calls).all():
        if _OLD_SAMPLING in keys and _OLD_SAMPLING in trial.keys:
            _without_learning(trial, keys, room_ns)
        added = trial.add_once_a_row(keys, parent)
    else:
        return {}  # probably called many times a row, and nothing says how often
    for timer in added:
        timer.phase = parts[timer.name]
    stack(sorted(added, key=lambda timer: timer.phase == SAMPLING), room_ns)
    return {timer.phase: timer for timer in added}


def _without_learning(trial: _Trial, keys: list[str], whole_ns: Floats) -> None:
    """In some 1.x releases the sampling timer runs from one batch to the next.

    So it also holds the rest of the iteration before, and Tune's pause between the two.
    """
    timed_ns = trial.unsmoothed_ns(_OLD_SAMPLING)
    others_ns = sum(np.nan_to_num(trial.unsmoothed_ns(key)) for key in keys if key != _OLD_SAMPLING)
    room_ns = (whole_ns - others_ns).clip(0)
    goes_on = (np.diff(trial.steps, prepend=trial.steps[0]) == 1) & (trial.column(_SINCE_RESTORE) != 1)
    own_ns = timed_ns - np.where(goes_on, np.roll(others_ns, 1), 0)
    agrees = median(np.abs(own_ns - room_ns)) <= thresholds.AGREEING_SHARE * median(whole_ns)
    if agrees and not timers.fits(timed_ns, room_ns, whole_ns):
        trial.corrected_ns[_OLD_SAMPLING] = own_ns.clip(0, room_ns)
        trial.notes.append("sample_time_ms also timed the learning before it, which was taken out.")


def _add_iteration(trial: _Trial, suffix: str, parts: dict[str, str | None]) -> dict[str | None, Timer]:
    evaluation_ns = _add_evaluation(trial)
    key, step_key = f"timers/training_iteration{suffix}", f"timers/training_step{suffix}"
    calls = trial.column("num_training_step_calls_per_iteration")
    if key not in trial.keys or (trial.is_old and median(trial.logged_ns(key) / trial.wall_ns) < 0.3):
        return _add_parts(trial, parts, None, calls)  # Ray 2.2 times one training step under this key
    may_evaluate = trial.is_old and bool(trial.config.get("evaluation_interval"))
    if may_evaluate:
        trial.notes.append("Evaluation is part of the iteration's unaccounted time.")
    least_ns = 0 if may_evaluate else 0.7 * (trial.wall_ns - evaluation_ns) - 5e7
    (parent,) = trial.add_once_a_row(
        [key],
        None,
        lambda undone: (undone[0] >= least_ns) & (undone[0] <= 1.02 * trial.wall_ns + thresholds.SLACK_NS),
    )
    trial.timers.sort(key=lambda timer: timer.occasional)
    stack(trial.timers, trial.wall_ns)
    if np.isnan(calls).all():
        calls = (trial.logged_ns(key) / np.maximum(trial.logged_ns(step_key), 1)).round()
    keys = ["timers/restore_env_runners", f"timers/restore_workers{suffix}", step_key]
    if median(calls) > thresholds.MANY_CALLS:
        inner = trial.add_per_call(keys, parent, calls)
    else:
        inner = trial.add_once_a_row(keys, parent)
    return _add_parts(trial, parts, next((t for t in inner if t.key == step_key), parent), calls)


def _add_new_stack(trial: _Trial) -> None:
    phases = _add_iteration(trial, "", _NEW_PARTS)
    sampling, learning = phases.get(SAMPLING), phases.get(LEARNING)
    # Asynchronous algorithms only collect what the runners have sampled in the meantime.
    if sampling and sampling.basis != "estimated" and sampling.name != "sample":
        fragment = _setting(trial.config, "rollout_fragment_length")
        if fragment and median(calls := trial.loops() / fragment) > thresholds.MANY_CALLS:
            inner = trial.add_per_call([RUNNER_SAMPLE], sampling, calls)
        else:
            inner = trial.add_once_a_row([RUNNER_SAMPLE], sampling)
        stack(inner, sampling.values)
        trial.add_per_call(_NEW_LOOP, inner[0] if inner else sampling, trial.loops())
    if learning and learning.basis != "estimated":
        stack(trial.add_once_a_row(_LEARNER_CONNECTOR, learning), learning.values)
    if (key := "timers/synch_env_connectors") in trial.keys:
        late_ns = np.append(trial.unsmoothed_ns(key)[1:], math.nan)  # it is reported one row late
        if not (late_ns < 0).any():
            trial.add(key, late_ns, None, "recovered")
            stack([timer for timer in trial.timers if timer.parent is None], trial.wall_ns)


def timer_log(rows: dict[int, dict[str, float]], config: dict[str, Any]) -> TimerLog:
    trial = _Trial(rows, config)
    if len(trial.keys) > timers.MAX_TIMERS:
        raise InputError("over_limit", f"the trial has more than the limit of {timers.MAX_TIMERS} timers")
    if not trial.is_old:
        _add_new_stack(trial)
    elif sampling := _add_iteration(trial, "_time_ms", _OLD_PARTS).get(SAMPLING):
        trial.add_per_call(_OLD_LOOP, sampling, trial.loops())
    trial.add_rest()
    for timer in reversed(trial.timers):
        timer.phase = timer.phase if timer.stacked else None
        if inner := [each.spent for each in trial.timers if each.parent == timer.key and each.stacked]:
            is_missing = np.isnan(timer.values) & (sum(inner) > 0)  # or its children would have no place
            timer.times_ns = np.where(is_missing, sum(inner), timer.values).tolist()
    rates = trial.sampled() * 1e9 / trial.wall_ns
    return TimerLog(
        "rllib",
        list(rows),
        Timer(WALL, "iteration", trial.wall_ns.tolist()),
        trial.timers,
        [Measure(timers.THROUGHPUT, "env steps/s", rates.tolist())] if median(rates) else [],
        trial.notes,
        trial.column("timestamp").tolist(),
        _own_callbacks(config),
        trial.runners,
    )


def logged_trial(series: Series) -> tuple[TimerLog, Series] | None:
    """A trial from the copy of its results that Tune sends to TensorBoard or wandb."""
    columns = {each.name.removeprefix("ray/tune/"): each for each in series.columns}
    if not (wall := columns.get(WALL)):
        return None
    at = wall.rows[(wall.values > 0) & (wall.values <= timers.MAX_TIME_NS / 1e9)]
    rows: list[dict[str, float]] = [{"timestamp": time_s} for time_s in series.times_s[at].tolist()]
    own = []
    for key, column in columns.items():
        is_kept = np.isin(column.rows, at)
        own.append(Column.of(key, at.searchsorted(column.rows[is_kept]), column.values[is_kept]))
        for row, value in (
            zip(own[-1].rows.tolist(), own[-1].values.tolist(), strict=True) if WANTED.fullmatch(key) else ()
        ):
            rows[row][key] = value if math.isfinite(value) else math.nan
    # TensorBoard's copy lacks the iteration.
    steps = [whole_number(row.get("training_iteration", row.get(_SINCE_RESTORE))) for row in rows]
    if not all(a is not None and b is not None and a < b for a, b in pairwise([0, *steps])):
        steps = list(range(1, len(rows) + 1))
    numbers = ints([step or 0 for step in steps])
    if not rows or numbers[-1] > MAX_STEP:
        return None
    return timer_log(dict(zip(numbers.tolist(), rows, strict=True)), {}), Series.of(
        numbers, series.times_s[at], own
    )
