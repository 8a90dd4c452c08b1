"""TRL and the Hugging Face trainer: their keys, their settings, and TRL's `profiling/` timers."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from rl_insight_tui.base.intervals import concat, ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.base.text import duration
from rl_insight_tui.frameworks import evident
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import PAUSE, SAVING, ConsoleStyle, Key, LogRules
from rl_insight_tui.frameworks.phases import ACTOR_LOG_PROB, ACTOR_UPDATE, REWARD, ROLLOUT, VALIDATION
from rl_insight_tui.frameworks.series import AFTER_STEPS, ELAPSED, MAX_STEP, MAX_VALUE, Column, Series
from rl_insight_tui.frameworks.settings import CAP, Lever, Meaning, Settings, doubled
from rl_insight_tui.frameworks.signs import CHECKPOINT, JobRules, Milestone
from rl_insight_tui.frameworks.timers import Timer, TimerLog
from rl_insight_tui.frameworks.trl.console import (
    EVAL_RUNTIME,
    PACE_KEYS,
    PRINTED_ERROR,
    STEP,
    TRAIN_RUNTIME,
    DictReader,
    step_numbers,
)

STATE_FILE, CHECKPOINT_FOLDER = "trainer_state", regex(r"checkpoint-\d+")
_CALL = "profiling/Time taken: "
_PREPARE, _REWARDS, _LOSS, _BACKWARD = "_prepare_inputs", "_calculate_rewards", "compute_loss", "backward"
_REST_OF_PREPARE = f"generation (the rest of {_PREPARE})"
_GENERATE = ("vLLM.generate", "transformers.generate", "transformers.generate_batch")
_SYNC = ("sync_weights", "_move_model_to_vllm")
_LOG_PROBS = ("_get_per_token_logps_and_entropies", "_get_per_token_logps", "_get_last_hidden_state")
_REWARD_KEY = regex(r"train/rewards/(.+?)(?:/mean|/std)?")
# Each of ms-swift's speeds has the power that makes it seconds a step. It is rounded to six decimals.
_SPEEDS, _SPEED_ERROR = {"train/train_speed(iter/s)": -1, "train/train_speed(s/it)": 1}, 1e-6
_RESUMED_FACTOR = 1.1  # The steps of one launch cannot add up to more than its whole time.


def _with_own_clock(series: Series) -> Series:
    """Rows with no times take them from ms-swift's mean speed so far, or from a callback's step timer."""
    pace = _LOGS.pace_column(series)
    if not pace or pace.name == PACE_KEYS[0] or series.column(ELAPSED) or np.isfinite(series.times_s).any():
        return series
    own = next((c for c in series.columns if c.name in _SPEEDS or evident.times_one(c.name, "step")), None)
    if (
        not own
        or not (is_own := np.isin(own.rows, pace.rows) & (own.values > 0) & (own.values < MAX_VALUE)).any()
    ):
        return series
    rows, values = own.rows[is_own], own.values[is_own]
    steps = series.steps[rows]
    if own.name in _SPEEDS:
        times_s = steps * values ** _SPEEDS[own.name]
        times_s = evident.evened(steps, times_s, times_s / values * _SPEED_ERROR)
    else:  # A clock has each evaluation in the row after it.
        took_s = values * evident.unit_s(own.name) * np.diff(steps, prepend=0)
        for each in (c for c in series.columns if EVAL_RUNTIME.fullmatch(c.name)):
            after = steps.searchsorted(series.steps[each.rows], "right")
            took_s += np.bincount(after, each.values, len(steps) + 1)[:-1]
        times_s = took_s.cumsum()
    if not (np.diff(times_s) > 0).all():  # A resumed run counts its speed from a step that it does not name.
        return series
    return Series.of(series.steps, series.times_s, [*series.columns, Column.of(ELAPSED, rows, times_s)])


def _gather(series: Series) -> Series:
    """Gives each row the time at which its training ended, and the calls that led up to it."""
    series = _with_own_clock(series)
    if (
        (own := series.column(STEP))
        and len(own.rows) < len(series.steps)
        and np.isfinite(series.times_s[own.rows]).all()
    ):
        # wandb numbers a row that lacks the trainer's step by its own count. The bar's rows have no time.
        latest = np.append(0, series.steps[own.rows])[
            own.rows.searchsorted(np.arange(len(series.steps)), "right")
        ]
        series = Series.of(
            np.where(np.isnan(series.times_s), series.steps, latest), series.times_s, series.columns
        )
    pace, times_s = _LOGS.pace_column(series), series.times_s.copy()
    rows = ints(pace.rows if pace else [])
    evaluations = [each for each in series.columns if EVAL_RUNTIME.fullmatch(each.name)]
    for each in evaluations:  # TensorBoard's row ends with the evaluation that follows its step.
        times_s[each.rows] -= np.where(np.isin(each.rows, rows), np.nan_to_num(each.values), 0)
    if (first := series.column(ELAPSED)) and (times_s < series.times_s)[first.rows].any():
        first = Column.of(ELAPSED, first.rows, first.values - (series.times_s - times_s)[first.rows])
        series = Series.of(
            series.steps, series.times_s, [*(c for c in series.columns if c.name != ELAPSED), first]
        )
    if (
        (total := series.column(TRAIN_RUNTIME))
        and len(rows)
        and series.steps[rows[-1]] == series.steps[total.rows[-1]]
    ):
        after_s = times_s[total.rows[-1:]] - times_s[rows[-1]]
        more = [Column.of(AFTER_STEPS, total.rows[-1:], after_s)] if after_s[0] > 0 else []
        series = Series.of(series.steps, series.times_s, [*series.columns, *more])
    calls = [each for each in series.columns if each.name.startswith(_CALL)]
    others = [each for each in series.columns if not each.name.startswith(_CALL)]
    if len(times_s) == 1:  # A summary has only the last of each call, which may be any part of a step.
        if _LOGS.column(series, Key.RUNTIME):  # The total says more than the last row's timers and lengths.
            others = [c for c in others if not (_LOGS.timer_name(c.name) or "completion" in c.name)]
        return Series.of(series.steps, times_s, others)
    if not calls or not len(rows) or np.isin(rows, concat(ints(each.rows) for each in calls)).all():
        return Series.of(series.steps, times_s, series.columns)
    steps = series.steps[rows]
    gaps = np.diff(steps, prepend=max(0, 2 * steps[0] - steps[1]) if len(rows) > 1 else 0).clip(1)
    outer = [each for each in calls if each.name.endswith((f".{_PREPARE}", f".{_LOSS}"))]
    summed = []
    for call in calls:
        is_own = ~_in_evaluation(series.times_s, call, evaluations)
        if call.name.endswith(_LOG_PROBS):  # The loss runs the same forward pass, and holds those calls.
            is_own &= ~_ends_in_loss(call, outer)
        owners = rows.searchsorted(call.rows[is_own])
        sums_s = np.bincount(owners, call.values[is_own], len(rows) + 1)[:-1]
        if sums_s.any():
            summed.append(Column.of(call.name, rows, sums_s / gaps))
    began_s = min(series.times_s[each.rows[0]] - each.values[0] for each in calls)
    if any(each.name.endswith(f".{_PREPARE}") for each in calls):  # Or untimed generation came before them.
        summed.append(Column.of(ELAPSED, rows, times_s[rows] - began_s))
        others = [each for each in others if each.name != ELAPSED]
    # wandb repeats the last logged step in the row of every call, so that key says nothing.
    columns = [*(each for each in others if each.name != STEP), *summed]
    is_kept = np.isin(np.arange(len(times_s)), concat(ints(each.rows) for each in columns))
    return Series.of(series.steps, times_s, columns).where(is_kept)


def _in_evaluation(times_s: Floats, call: Column, evaluations: list[Column]) -> np.ndarray:
    found, middles_s = np.zeros(len(call.rows), bool), times_s[call.rows] - call.values / 2
    for each in evaluations:
        at = each.rows.searchsorted(call.rows)
        found |= middles_s > np.append(times_s[each.rows] - each.values, np.inf)[at]
    return found


def _ends_in_loss(call: Column, outer: list[Column]) -> np.ndarray:
    """A call is logged as it ends, so the next outer call to be logged is the one that holds it."""
    next_rows = {
        is_loss: np.append(own, np.inf)[own.searchsorted(call.rows)]
        for is_loss in (True, False)
        for own in [np.sort(concat(ints(c.rows) for c in outer if c.name.endswith(_LOSS) == is_loss))]
    }
    return np.asarray(next_rows[True] < next_rows[False])


def _fitted(rules: LogRules, timers: Collection[str], keys: Collection[str]) -> LogRules:
    """The user names the reward functions, and older releases time nothing inside `_prepare_inputs`."""
    scored = {match[1] for match in map(_REWARD_KEY.fullmatch, keys) if match}
    rewards = [name for name in timers if name in scored]
    inner = [*_SYNC, *_GENERATE, _REST_OF_PREPARE, _REWARDS, *_LOG_PROBS]
    evaluations = {name: "validation" for name in timers if name.endswith("runtime")}
    rules = replace(rules, occasional={**evaluations, **rules.occasional})
    if not rewards and not any(name in timers for name in inner):
        return replace(rules, phases={_PREPARE: ROLLOUT, **rules.phases})
    phases = dict.fromkeys(_SYNC, "update_weights") | dict.fromkeys((*_GENERATE, _REST_OF_PREPARE), ROLLOUT)
    phases |= dict.fromkeys(rewards or [_REWARDS], REWARD) | dict.fromkeys(_LOG_PROBS, ACTOR_LOG_PROB)
    parents = dict.fromkeys(inner, _PREPARE)
    parents |= dict.fromkeys(rewards, _REWARDS if _REWARDS in timers else _PREPARE)
    groups = (_REWARDS, _PREPARE) if rewards else (_PREPARE,)
    return replace(rules, phases={**phases, **rules.phases}, parents=parents, groups=groups)


def _complete(rules: LogRules, timers: dict[str, Timer]) -> None:
    """Adds the two parts that TRL does not time, and that are all that its timers leave."""
    step, prepare, loss = (timers.get(name) for name in ("step_time", _PREPARE, _LOSS))
    if prepare and _PREPARE in rules.groups and not any(name in timers for name in _GENERATE):
        inner_ns = sum(t.spent for name, t in timers.items() if rules.parents.get(name) == _PREPARE)
        rest_ns = (prepare.values - inner_ns).clip(0).tolist()
        timers[_REST_OF_PREPARE] = Timer(f"{prepare.key} (generation)", _REST_OF_PREPARE, rest_ns)
    if step and prepare and loss:
        rest_ns = (step.values - prepare.spent - loss.spent).clip(0).tolist()
        timers[_BACKWARD] = Timer(f"{step.key} ({_BACKWARD})", _BACKWARD, rest_ns)


def _note_the_parts(log: TimerLog, series: Series) -> None:
    runtime = _LOGS.column(series, Key.RUNTIME)
    if runtime and not log.has_clock and 0 < _RESUMED_FACTOR * runtime.values[-1] < log.total_ns / 1e9:
        took = duration(runtime.values[-1] * 1e9)
        log.notes.append(
            f"train_runtime is only {took}. It counts the last launch, so the run was probably resumed."
        )
    if _LOGS.column(series, Key.LENGTH_MEAN) and all(timer.occasional for timer in log.timers):
        log.notes.append("Recent releases of TRL time the parts of a step, in wandb's history alone.")


_LOGS = LogRules(
    timer_key=regex(
        rf"(?:{_CALL}\w+\.|train/(?=step_time$)|(?={EVAL_RUNTIME.pattern}$))(eval(?=/runtime$)|.+)(?:/runtime)?"
    ),
    statistic=regex("(?!)"),
    step=("step_time",),
    phases={_LOSS: ACTOR_UPDATE, _BACKWARD: ACTOR_UPDATE},
    occasional={"eval": VALIDATION, SAVING: CHECKPOINT, PAUSE: PAUSE},
    keys={
        Key.REWARD: ("train/reward", "train/objective/scores"),
        Key.REWARD_SPREAD: ("train/reward_std",),
        Key.EQUAL_REWARDS: ("train/frac_reward_zero_std",),
        Key.GRADIENT: ("train/grad_norm",),
        Key.LENGTH_MEAN: ("train/completions/mean_length", "train/completion_length"),
        Key.LENGTH_MAX: ("train/completions/max_length",),
        Key.AT_CAP: ("train/completions/clipped_ratio",),
        Key.TOKENS_SO_FAR: ("train/num_tokens",),
        Key.RUNTIME: (TRAIN_RUNTIME, "train_runtime"),
    },
    step_keys=(STEP,),
    mark_key=regex(rf"train/(?:epoch|completions/mean_length|completion_length)$|{_CALL}"),
    pace_keys=PACE_KEYS,
    printed_error=PRINTED_ERROR,
    config_tag="args/text_summary",
    outside_step="optimizer and logging",
    console=ConsoleStyle(
        "trl-log",
        regex(rb"\{'loss': [^{}\n]{0,8000}?'step_time': [^{}\n]{0,8000}?'epoch': "),
        r"'epoch': '?[0-9]",
        DictReader,
        numbers=step_numbers,
    ),
    gather=_gather,
    fitted=_fitted,
    complete=_complete,
    adjust=_note_the_parts,
)


def _save_interval(settings: Settings, series: Series) -> int | None:
    """An epoch's steps follow from a row's epoch, unless that was rounded or the epoch has a rest."""
    if settings.values.get("save_strategy") != "epoch":
        return settings.count(Meaning.CHECKPOINT_INTERVAL)
    if not (column := series.column("train/epoch")) or not 0 < (epoch := column.values[-1]) < MAX_STEP:
        return None
    steps = series.steps[column.rows[-1]] / epoch
    is_exact = epoch % 1 == 0 or abs(epoch - round(epoch, 2)) > 1e-5
    return round(steps) if is_exact and 1 <= steps < MAX_STEP and abs(steps - round(steps)) < 0.01 else None


_OTHER_SETTINGS = (
    "learning_rate beta loss_type per_device_train_batch_size gradient_accumulation_steps "
    "steps_per_generation num_train_epochs gradient_checkpointing bf16 use_cpu use_vllm vllm_mode "
    "vllm_gpu_memory_utilization vllm_tensor_parallel_size eval_strategy save_strategy save_only_model "
    "logging_strategy"
)

TRL = Framework(
    "trl",
    logs=_LOGS,
    job=JobRules(
        milestones={
            Milestone.SAVED: r"Saving model checkpoint to \S*checkpoint-([0-9]+)",
            Milestone.RESUMED: r"Continuing training from global step ([0-9]+)",
        },
        calls={
            "evaluation_loop": VALIDATION,
            "_move_model_to_vllm": "update_weights",
            "generate": ROLLOUT,
            "_calculate_rewards": REWARD,
            "reward_func": REWARD,
        },
        save_interval=_save_interval,
        training_memory="Lower per_device_train_batch_size and raise gradient_accumulation_steps to match, "
        "or shorten the sequences.",
        rollout_memory="Lower max_completion_length or per_device_train_batch_size, or with vLLM on the "
        "trainer's GPUs, vllm_gpu_memory_utilization.",
    ),
    settings={
        "_name_or_path": Meaning.MODEL,
        "model_name_or_path": Meaning.MODEL,
        "max_steps": Meaning.PLANNED_STEPS,
        "save_steps": Meaning.CHECKPOINT_INTERVAL,
        "eval_steps": Meaning.VALIDATION_INTERVAL,
        "logging_steps": Meaning.LOG_INTERVAL,
        "num_generations": Meaning.RESPONSES_PER_PROMPT,
        "max_completion_length": Meaning.MAX_RESPONSE_TOKENS,
        "num_iterations": Meaning.EPOCHS,
        **dict.fromkeys(_OTHER_SETTINGS.split(), Meaning.OTHER),
    },
    settings_need={f"{n}_steps": (f"{n}_strategy", "steps") for n in ("save", "eval", "logging")},
    levers={
        "validation": (
            Lever("Evaluate less often", "eval_steps", doubled, {"eval_strategy": ("steps", None)}),
            Lever("Evaluate on less data"),
        ),
        "checkpoint": (
            Lever("Save less often", "save_steps", doubled, {"save_strategy": ("steps", None)}),
            Lever("If the run need not resume, save only the weights", "save_only_model", True),
        ),
        "rollout_tail": (CAP,),
        "engine": (
            Lever(
                "On a GPU, generate with vLLM",
                "use_vllm",
                True,
                {"use_cpu": (False, None)},
                ROLLOUT,
                "generates with transformers, which is slower than an inference engine",
            ),
        ),
    },
    hints={
        "untimed": "step_time leaves out the optimizer, data loading, logging and saving. Profile one step.",
        PAUSE: "That is how a checkpoint (save_steps) or a callback shows. Run it less often.",
    },
)


def _note_the_loop(log: TimerLog, series: Series) -> None:
    log.notes.append("TRL times only PPOTrainer.step. The rest is your loop, which generates and scores.")


_PPO_PHASES = {
    "forward_pass": ACTOR_LOG_PROB,
    "compute_rewards": "kl_penalty",
    "compute_advantages": "advantages",
    "optimize_step": ACTOR_UPDATE,
    "calc_stats": "statistics",
}

# Up to release 0.11, PPO was a loop that the user wrote, with keys of its own.
TRL_PPO = Framework(
    "trl-ppo",
    logs=LogRules(
        timer_key=regex(r"time/ppo/(?!total$)(.+)"),
        phases=_PPO_PHASES,
        keys={Key.REWARD: ("env/reward_mean",), Key.LENGTH_MEAN: ("tokens/responses_len_mean",)},
        pace_keys=("time/ppo/total",),
        adjust=_note_the_loop,
    ),
)
