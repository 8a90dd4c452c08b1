"""TRL and the Hugging Face trainer: their keys, their printed dicts, and TRL's `profiling/` timers."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.base.text import duration
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import (
    PAUSE,
    SAVING,
    ConsoleStyle,
    Fields,
    Key,
    LogRules,
    dict_fields,
)
from rl_insight_tui.frameworks.phases import ACTOR_LOG_PROB, ACTOR_UPDATE, REWARD, ROLLOUT, VALIDATION
from rl_insight_tui.frameworks.places import Progress
from rl_insight_tui.frameworks.series import AFTER_STEPS, ELAPSED, MAX_STEP, Column, Series
from rl_insight_tui.frameworks.settings import CAP, Lever, Meaning, Settings, doubled
from rl_insight_tui.frameworks.signs import CHECKPOINT, JobRules, Milestone
from rl_insight_tui.frameworks.timers import Timer, TimerLog

TRAIN_RUNTIME = "train/train_runtime"
STATE_FILE, CHECKPOINT_FOLDER = "trainer_state", regex(r"checkpoint-\d+")
_EVAL_RUNTIME = regex(r"eval/(?:.*_)?runtime")
_CALL = "profiling/Time taken: "
_PREPARE, _REWARDS, _LOSS, _BACKWARD = "_prepare_inputs", "_calculate_rewards", "compute_loss", "backward"
_REST_OF_PREPARE = f"generation (the rest of {_PREPARE})"
_GENERATE = ("vLLM.generate", "transformers.generate", "transformers.generate_batch")
_SYNC = ("sync_weights", "_move_model_to_vllm")
_LOG_PROBS = ("_get_per_token_logps_and_entropies", "_get_per_token_logps", "_get_last_hidden_state")
_REWARD_KEY = regex(r"train/rewards/(.+?)(?:/mean|/std)?")
_STEP = "train/global_step"
_PRINTED_STEPS = (_STEP, "train/step", "train/global_step/max_steps")
_DICTS_FOR_A_LOST_ONE = 30
_RESUMED_FACTOR = 1.1  # The steps of one launch cannot add up to more than its whole time.
_VAGUE_FACTOR = 1.3  # A closing dict that bounds the steps more widely may fit several strides.
_REGULAR_SHARE = 0.9  # of the dicts. The first step and the last may be logged out of turn.


def logged_key(key: str) -> str:
    """A key of the console or of `trainer_state.json`, as the trainer spells it for wandb and TensorBoard."""
    return f"{key[:4]}/{key[5:]}" if key.startswith(("eval_", "test_")) else f"train/{key}"


class _DictReader:
    """The dicts name no step, so they are counted here and get their numbers from `_numbers`."""

    def __init__(self) -> None:
        self._count = 0

    def __call__(self, line: str) -> Iterator[tuple[int, Fields]]:
        if (middle := line.find("'epoch': ")) < 0 or (start := line.rfind("{'", 0, middle)) < 0:
            return
        if (end := line.find("}", middle)) < 0:
            return
        fields = {logged_key(key): value for key, value in dict_fields(line[start:end]).items()}
        is_apart = TRAIN_RUNTIME in fields or any(map(_EVAL_RUNTIME.fullmatch, fields))
        if is_apart or not fields.keys().isdisjoint(_LOGS.pace_keys):
            self._count += not is_apart
            yield self._count, fields


def _on_stride(steps: Ints) -> Ints | None:
    """Those of some counts that lie on a regular stride, if nearly all do."""
    rises = np.diff(steps)
    stride = int(np.median(rises[rises > 0])) if (rises > 0).any() else int(steps[0])
    fits = (steps % max(stride, 1) == 0) | (steps == 1)
    return steps[fits] if stride and fits.sum() >= _REGULAR_SHARE * len(steps) - 1 else None


def _total(series: Series) -> tuple[int, int]:
    """The fewest and the most steps that the closing dict allows, whose speed has only three decimals."""
    runtime, speed = series.column(TRAIN_RUNTIME), series.column("train/train_steps_per_second")
    if not runtime or not speed or len(runtime.rows) > 1:
        return 0, 0
    total, error = runtime.values[0] * speed.values[0], runtime.values[0] * (0.0005 + speed.values[0] / 1e3)
    return (math.ceil(total - error), int(total + error)) if 0 < total + error < MAX_STEP else (0, 0)


def _fitting(least: int, most: int, count: int) -> tuple[int, int] | None:
    """The roundest stride at which so many dicts fit so many steps, and how many dicts come out of turn.

    `logging_first_step` adds a dict, and wandb's copy of a console may have lost a few.
    """
    for unit, early in product((100, 50, 10, 5, 1), (0, 1)):
        stride = most // max(count - early, 1) // unit * unit
        if stride > early < count and least < stride * (count - early + 1 + count // _DICTS_FOR_A_LOST_ONE):
            return stride, early
    return None


def _is_resumed(series: Series) -> bool:
    """Whether the first dict is further into the epoch than the others' spacing allows."""
    epochs = column.values if (column := series.column("train/epoch")) else np.zeros(0)
    return len(epochs) > 2 and bool(
        epochs[0] - 0.01 > 3 * (epochs[-1] - epochs[0] + 0.01) / (len(epochs) - 2)
    )


def _without_echoes(series: Series, rows: Ints) -> Ints:
    """A callback or another host may print each dict again, perhaps with other digits."""
    is_new = np.arange(len(rows)) == 0
    for column in series.columns:
        values = np.full(len(series.steps), np.nan)
        values[column.rows] = column.values
        own = np.nan_to_num(values[rows], nan=np.inf)
        is_new[1:] |= (
            ~np.isclose(own[1:], own[:-1], _LOGS.printed_error, 0)
            & np.isfinite(own[1:])
            & np.isfinite(own[:-1])
        )
    copies = np.diff(np.flatnonzero(is_new), append=len(rows))
    return (
        rows[is_new]
        if len(copies) > 1 and np.mean(copies == copies[0]) >= _REGULAR_SHARE and copies[0] > 1
        else rows
    )


def _numbers(series: Series, offsets: Ints, bar: Progress | None, stride: int | None) -> Ints | None:
    """The step of each dict, by the progress bar or the stated `stride`. It is None where nothing tells."""
    paced = concat(ints(each.rows) for each in series.columns if each.name in _LOGS.pace_keys)
    # The closing dict holds the metrics of the steps since the last row, and lies on no stride.
    closing = ints(column.rows if (column := series.column(TRAIN_RUNTIME)) else [])
    least, most = (max(bar.done),) * 2 if bar else _total(series)
    if len(rows := np.setdiff1d(paced, closing)):
        numbers = _numbers_of_rows(series, _without_echoes(series, rows), offsets, bar, stride)
    else:
        numbers = np.zeros(len(series.steps), np.int64) if 0 < most <= _VAGUE_FACTOR * least else None
    is_last = len(closing) and closing[-1] > rows.max(initial=-1)
    if numbers is not None and is_last and numbers[-1] < least <= most:
        numbers[closing[-1] :] = next(
            most - most % n for n in (100, 50, 10, 5, 1) if most - most % n >= least
        )
    return numbers


def _numbers_of_rows(
    series: Series, rows: Ints, offsets: Ints, bar: Progress | None, stride: int | None
) -> Ints | None:
    counts = rows.searchsorted(np.arange(len(series.steps)), "right")
    # A callback may print the step with its dict.
    told = next(filter(None, map(series.column, _PRINTED_STEPS)), None)
    if told and np.isin(rows, told.rows).all() and ((told.values >= 0) & (told.values <= MAX_STEP)).all():
        return ints(np.append(0, told.values))[told.rows.searchsorted(np.arange(len(counts)), "right")]
    if bar:
        done, at = ints([0, *bar.done, bar.done[-1]]), ints(bar.offsets).searchsorted(offsets)
        for near in (done[at], done[at + 1]):
            # Where wandb has overwritten the bar, its lone count may be far later than a lone dict.
            is_dense = len(rows) > 1 or len(bar.done) > 2 or bar.done[-1] == 1
            if (
                is_dense
                and near[rows].all()
                and np.diff(near[rows]).all()
                and _on_stride(near[rows]) is not None
            ):
                own = np.append(0, near[rows])[counts]
                return np.where(np.isin(np.arange(len(counts)), rows), own, np.maximum(own, done[at]))
        # Redirected output comes in bursts, long after the bar. The bar is still drawn again for each dict.
        marked = ints(bar.done)[np.array(bar.is_redrawn) & (done[1:-1] > 0)]
        if (
            len(marked) >= len(rows)
            and (regular := _on_stride(marked)) is not None
            and len(regular) >= len(rows)
        ):
            return np.append(0, regular)[counts]
    if _is_resumed(series):
        return None
    least, most = (max(bar.done),) * 2 if bar else _total(series)
    fitting = _fitting(least, most, len(rows))
    if stride and (not fitting or fitting[0] != stride):
        fitting = stride, 0
    if not fitting or (not stride and most > _VAGUE_FACTOR * least):
        return None
    return ints(np.maximum((counts - fitting[1]) * fitting[0], counts.clip(max=1)))


def _gather(series: Series) -> Series:
    """Gives each row the time at which its training ended, and the calls that led up to it."""
    if (
        (own := series.column(_STEP))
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
    evaluations = [each for each in series.columns if _EVAL_RUNTIME.fullmatch(each.name)]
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
    columns = [*(each for each in others if each.name != _STEP), *summed]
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
        rf"(?:{_CALL}\w+\.|train/(?=step_time$)|(?={_EVAL_RUNTIME.pattern}$))(eval(?=/runtime$)|.+)(?:/runtime)?"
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
    step_keys=(_STEP,),
    mark_key=regex(rf"train/(?:epoch|completions/mean_length|completion_length)$|{_CALL}"),
    pace_keys=("train/step_time", "train/grad_norm", "train/objective/kl", "train/loss"),
    printed_error=1e-3,
    config_tag="args/text_summary",
    outside_step="optimizer and logging",
    console=ConsoleStyle(
        "trl-log",
        regex(rb"\{'loss': [^{}\n]{0,8000}?'step_time': [^{}\n]{0,8000}?'epoch': "),
        r"'epoch': '?[0-9]",
        _DictReader,
        numbers=_numbers,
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
