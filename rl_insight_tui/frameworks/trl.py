"""TRL and the Hugging Face trainer: their keys, their printed dicts, and TRL's `profiling/` timers."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import ConsoleStyle, Fields, Key, LogRules, dict_fields
from rl_insight_tui.frameworks.phases import ACTOR_LOG_PROB, ACTOR_UPDATE, REWARD, ROLLOUT
from rl_insight_tui.frameworks.places import Progress
from rl_insight_tui.frameworks.series import ELAPSED, MAX_STEP, Column, Series
from rl_insight_tui.frameworks.settings import CAP, Lever, Meaning, doubled
from rl_insight_tui.frameworks.timers import Timer

TRAIN_RUNTIME = "train/train_runtime"
_EVAL_RUNTIME = regex(r"eval/(?:.*_)?runtime")
_CALL = "profiling/Time taken: "
_PREPARE, _REWARDS, _LOSS, _BACKWARD = "_prepare_inputs", "_calculate_rewards", "compute_loss", "backward"
_REST_OF_PREPARE = f"generation (the rest of {_PREPARE})"
_GENERATE = ("vLLM.generate", "transformers.generate", "transformers.generate_batch")
_SYNC = ("sync_weights", "_move_model_to_vllm")
_LOG_PROBS = ("_get_per_token_logps_and_entropies", "_get_per_token_logps", "_get_last_hidden_state")
_REWARD_KEY = regex(r"train/rewards/(.+?)(?:/mean|/std)?")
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


def _by_summary(series: Series, count: int) -> Ints | None:
    """The closing dict gives the number of steps, though only to three decimals of a step a second."""
    runtime, speed = series.column(TRAIN_RUNTIME), series.column("train/train_steps_per_second")
    if not runtime or not speed or len(runtime.rows) > 1:
        return None
    total, error = runtime.values[0] * speed.values[0], runtime.values[0] * (0.0005 + speed.values[0] / 1e3)
    if not (0 < total < MAX_STEP and error < count / 2) or not (stride := round(total / count)):
        return None
    return series.steps * stride if -error <= total - stride * count < stride + error else None


def _numbers(series: Series, offsets: Ints, bar: Progress | None) -> Ints | None:
    """The step of each dict, by the progress bar. It is None where nothing tells."""
    counts = series.steps
    rows = np.flatnonzero(np.diff(counts, prepend=0) > 0)
    if not len(rows):
        return None
    if not bar:
        return _by_summary(series, len(rows))
    done, at = ints([0, *bar.done, bar.done[-1]]), ints(bar.offsets).searchsorted(offsets)
    for near in (done[at], done[at + 1]):
        if near[rows].all() and np.diff(near[rows]).all() and _on_stride(near[rows]) is not None:
            own = np.append(0, near[rows])[counts]
            return np.where(np.isin(np.arange(len(counts)), rows), own, np.maximum(own, done[at]))
    # Redirected output comes in bursts, long after the bar. The bar is still drawn again for each dict.
    marked = ints(bar.done)[np.array(bar.is_redrawn) & (done[1:-1] > 0)]
    if len(marked) >= len(rows) and (regular := _on_stride(marked)) is not None and len(regular) >= len(rows):
        return np.append(0, regular)[counts]
    if series.column(TRAIN_RUNTIME) and (stride := max(bar.done) // len(rows)):
        return counts * stride
    return None


def _gather(series: Series) -> Series:
    """Gives each row the time at which its training ended, and the calls that led up to it."""
    pace, times_s = _LOGS.pace_column(series), series.times_s.copy()
    rows = ints(pace.rows if pace else [])
    evaluations = [each for each in series.columns if _EVAL_RUNTIME.fullmatch(each.name)]
    for each in evaluations:  # TensorBoard's row ends with the evaluation that follows its step.
        times_s[each.rows] -= np.where(np.isin(each.rows, rows), np.nan_to_num(each.values), 0)
    calls = [each for each in series.columns if each.name.startswith(_CALL)]
    others = [each for each in series.columns if not each.name.startswith(_CALL)]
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
    # wandb repeats the last logged step in the row of every call, so that key says nothing.
    columns = [*(each for each in others if each.name != "train/global_step"), *summed]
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
    rules = replace(rules, occasional=evaluations)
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


_LOGS = LogRules(
    timer_key=regex(rf"(?:{_CALL}\w+\.|train/(?=step_time$)|(?={_EVAL_RUNTIME.pattern}$))(.+)"),
    statistic=regex("(?!)"),
    step=("step_time",),
    phases={_LOSS: ACTOR_UPDATE, _BACKWARD: ACTOR_UPDATE},
    keys={
        Key.REWARD: ("train/reward", "train/objective/scores"),
        Key.LENGTH_MEAN: ("train/completions/mean_length", "train/completion_length"),
        Key.LENGTH_MAX: ("train/completions/max_length",),
        Key.AT_CAP: ("train/completions/clipped_ratio",),
        Key.TOKENS_SO_FAR: ("train/num_tokens",),
        Key.RUNTIME: (TRAIN_RUNTIME,),
    },
    step_keys=("train/global_step",),
    mark_key=regex(rf"train/(?:epoch|completions/mean_length|completion_length)$|{_CALL}"),
    pace_keys=("train/step_time", "train/grad_norm", "train/objective/kl", "train/loss"),
    printed_error=1e-3,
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
)

_OTHER_SETTINGS = (
    "learning_rate beta loss_type per_device_train_batch_size gradient_accumulation_steps "
    "steps_per_generation num_train_epochs gradient_checkpointing bf16 use_cpu use_vllm vllm_mode "
    "vllm_gpu_memory_utilization vllm_tensor_parallel_size eval_strategy save_strategy save_only_model"
)

TRL = Framework(
    "trl",
    logs=_LOGS,
    settings={
        "_name_or_path": Meaning.MODEL,
        "model_name_or_path": Meaning.MODEL,
        "max_steps": Meaning.PLANNED_STEPS,
        "save_steps": Meaning.CHECKPOINT_INTERVAL,
        "eval_steps": Meaning.VALIDATION_INTERVAL,
        "num_generations": Meaning.RESPONSES_PER_PROMPT,
        "max_completion_length": Meaning.MAX_RESPONSE_TOKENS,
        "num_iterations": Meaning.EPOCHS,
        **dict.fromkeys(_OTHER_SETTINGS.split(), Meaning.OTHER),
    },
    settings_need={"save_steps": ("save_strategy", "steps"), "eval_steps": ("eval_strategy", "steps")},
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
    },
)
