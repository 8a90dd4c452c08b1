"""slime: its file names, its timers, and its console's `perf N: {…}` lines."""

from collections.abc import Iterator, Mapping

import numpy as np

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.stats import Floats, median
from rl_insight_tui.frameworks import thresholds
from rl_insight_tui.frameworks.framework import NUMBER, Framework, PathFacts
from rl_insight_tui.frameworks.log_rules import ConsoleStyle, Fields, Key, LogRules
from rl_insight_tui.frameworks.phases import ROLLOUT, START_UP
from rl_insight_tui.frameworks.series import Series
from rl_insight_tui.frameworks.settings import CAP, Lever, Meaning, doubled
from rl_insight_tui.frameworks.signs import JobRules
from rl_insight_tui.frameworks.timers import Timer, TimerLog

_NAME = regex(rf"train_(?P<target>overall|actor|log_probs)_rank_(?P<rank>{NUMBER})\.")
_STAGES = {"actor": "actor_update", "log_probs": "actor_compute_log_prob"}
_LINE = regex(
    r"(?<!Global )\b(?:perf|rollout|eval|passrate|multi_turn|step) (\d{1,15}): \{(?=['\"])([^{}]*)(\}?)"
)
_FIELD = regex(r"""['"]([^'"]+)['"]: ([^,]+)""")
_WAIT = "perf/train_wait_time"
_IN_WAIT = ("rollout", "sleep", "wake_up", "data_preprocess", "update_weights", "save_model")
_IN_TRAIN = ("ref_log_probs", "teacher_log_probs", "log_probs", "actor_train")
_OTHER_SETTINGS = (
    "advantage-estimator lr global-batch-size micro-batch-size use-dynamic-batch-size max-tokens-per-gpu "
    "balance-data partial-rollout over-sampling-batch-size use-rollout-logprobs async-save "
    "update-weight-buffer-size update-weights-interval recompute-granularity optimizer-cpu-offload "
    "tensor-model-parallel-size pipeline-model-parallel-size context-parallel-size "
    "expert-model-parallel-size sglang-mem-fraction-static sglang-disable-cuda-graph"
)
_SETTINGS = {
    "--hf-checkpoint": Meaning.MODEL,
    "--actor-num-nodes": Meaning.NODES,
    "--actor-num-gpus-per-node": Meaning.GPUS_PER_NODE,
    "--rollout-num-gpus": Meaning.ROLLOUT_GPUS,
    "--rollout-num-gpus-per-engine": Meaning.ENGINE_GPUS,
    "--colocate": Meaning.COLOCATED,
    "--num-rollout": Meaning.PLANNED_STEPS,
    "--save-interval": Meaning.CHECKPOINT_INTERVAL,
    "--eval-interval": Meaning.VALIDATION_INTERVAL,
    "--rollout-batch-size": Meaning.PROMPTS,
    "--n-samples-per-prompt": Meaning.RESPONSES_PER_PROMPT,
    "--rollout-max-response-len": Meaning.MAX_RESPONSE_TOKENS,
    **{f"--{name}": Meaning.OTHER for name in _OTHER_SETTINGS.split()},
}
_OFFLOAD_LESS = (
    "`sleep` and `wake_up` move the trainer off the GPUs and back for each rollout. Take more prompts in a "
    "step (--rollout-batch-size), or give rollout GPUs of its own instead of --colocate."
)
_BY_TOKENS = Lever("Fill micro-batches by tokens", "--use-dynamic-batch-size", True)
_LEVERS = {
    "rollout_launches": (
        Lever(
            "Let the engine replay graphs",
            "--sglang-disable-cuda-graph",
            False,
            slows=ROLLOUT,
            because="makes the engine launch every kernel itself",
        ),
    ),
    "rollout_tail": (CAP, Lever("Overlap rollout with training, with train_async.py")),
    "imbalance": (Lever("Even out the ranks' work", "--balance-data", True), _BY_TOKENS),
    "slow_update": (_BY_TOKENS, Lever("Profile a step, to see what the backward pass waits for")),
    "weight_sync": (Lever("Send the weights in larger pieces", "--update-weight-buffer-size", doubled),),
    "checkpoint": (
        Lever("Save less often", Meaning.CHECKPOINT_INTERVAL, doubled),
        Lever("Save in the background", "--async-save", True),
        Lever("Save to faster storage"),
    ),
}


def _read_name(name: str) -> PathFacts | None:
    match = _NAME.match(name)
    return match and PathFacts(
        rank=int(match["rank"]), stage=_STAGES.get(match["target"]), looks_like_trace=True
    )


def _read_line(line: str) -> Iterator[tuple[int, Fields]]:
    for number, text, closing in _LINE.findall(line) if ": {" in line else ():
        fields = dict(_FIELD.findall(text))
        if any("/" in key for key in fields):
            yield int(number), fields if closing else fields | {"": ""}


def _correct(timers: Mapping[str, Timer], series: Series, steps: Ints) -> None:
    """Takes out of a colocated run's `sleep` and `wake_up` what does not lie beside the wait's others."""
    save = timers.get("save_model")
    saves = save.spent > 0 if save else np.zeros(len(steps), bool)
    for timer in (timers[name] for name in ("sleep", "wake_up") if name in timers):
        times_ns = timer.values.copy()
        if not saves.all():  # Saving wakes the model and puts it to sleep, and both timers count that again.
            times_ns[saves] = np.minimum(times_ns[saves], median(times_ns[~saves]))
        if timer.name == "sleep":  # The first sleep ends the start-up, before the wait's timer is started.
            times_ns[steps == 0] = np.nan
        timer.times_ns = times_ns.tolist()


def _explain_wait(log: TimerLog, series: Series) -> None:
    """`train_wait` also holds start-up, the last step's evaluation, and an async wait for rollout."""
    wait, rollout = log.timer(_WAIT), log.timer("perf/rollout_time")
    if not wait or not wait.stacked:
        return
    rest_ns = (wait.spent - sum(child.spent for child in log.children(_WAIT) if child.stacked)).clip(0)
    steps, is_async = np.array(log.steps), not (rollout and rollout.stacked)
    evaluated = [series.steps[each.rows] for each in series.columns if each.name.startswith("eval/")]
    is_first = steps == 0
    follows_evaluation = np.isin(steps - 1, np.concatenate([*evaluated, []])) & ~is_first
    # An evaluation before training is logged at step 0 too, and then nothing is left over in step 1.
    over_ns = rest_ns - median(rest_ns[~is_first & ~follows_evaluation])
    is_over = (over_ns > thresholds.LEAST_UNTIMED_SHARE * wait.spent) & (
        ~is_first & ~follows_evaluation
    ).any()
    if is_async:  # the wait itself varies, so only what outlasts a whole rollout is something else
        over_ns = rest_ns - (rollout.spent if rollout else rest_ns)
        is_over = over_ns > thresholds.LEAST_UNTIMED_SHARE * wait.spent

    def add(name: str, times_ns: Floats) -> Timer:
        timer = Timer(f"{_WAIT} ({name})", name, times_ns.round().tolist(), _WAIT, name, "estimated")
        log.timers.append(timer)
        return timer

    # Unless it is switched off, an evaluation runs before step 0, and takes far longer than a start-up there.
    if not is_async and any(0 in each for each in evaluated):
        is_first, follows_evaluation = np.zeros_like(is_first), follows_evaluation | is_first
    for name, rows in (("start_up", is_first & is_over), ("eval", follows_evaluation & is_over)):
        if rows.any():
            add(name, np.where(rows, over_ns, np.nan)).occasional = True
            rest_ns = rest_ns - np.where(rows, over_ns, 0)
    if is_async:
        timer = add("wait for rollout", rest_ns)
        timer.phase, timer.basis, timer.waits = ROLLOUT, "exact", rollout is not None
        log.timers.insert(log.timers.index(wait) + 1, log.timers.pop())
    if rollout and is_async:
        log.notes.append("Rollout overlaps training, so only the trainer's wait for it is part of a step.")


SLIME = Framework(
    "slime",
    read_name=_read_name,
    job=JobRules(
        timer_line=r"Timer (?<timer>[a-z_]+) (?:start|(?<ends>end) \(elapsed: (?<took_s>[0-9.]+))",
        calls={
            "create_rollout_manager": START_UP,
            "create_training_models": START_UP,
            "generate_rollout": ROLLOUT,
            "train_one_step": "actor_update",
        },
        first_step=0,
        saves_after_logging=True,
        training_memory="Put fewer tokens in a micro-batch (--max-tokens-per-gpu), or recompute activations.",
        rollout_memory="Lower --sglang-mem-fraction-static.",
    ),
    logs=LogRules(
        timer_key=regex(r"perf/(\w+)_time"),
        step=("step", "total_train"),  # The second is how releases of 2025 spell it.
        phases={
            "rollout": ROLLOUT,
            "wake_up": "wake_up",
            "data_preprocess": "data_preprocess",
            "sleep": "sleep",
            "update_weights": "update_weights",
            "ref_log_probs": "ref_compute_log_prob",
            "teacher_log_probs": "teacher_log_probs",
            "log_probs": "actor_compute_log_prob",
            "actor_train": "actor_update",
        },
        groups=("train_wait", "train"),
        parents=dict.fromkeys(_IN_WAIT, "train_wait") | dict.fromkeys(_IN_TRAIN, "train"),
        occasional={"save_model": "checkpoint", "eval": "validation"},
        keys={
            Key.THROUGHPUT: ("perf/tokens_per_gpu_per_sec",),
            Key.MFU: ("perf/actor_train_mfu", "perf/actor_train_tflops"),
            Key.TRAINING_SPEED: ("perf/actor_train_tok_per_s",),
            Key.REWARD: ("rollout/raw_reward",),
            Key.GRADIENT: ("train/grad_norm",),
            Key.LENGTH_MEAN: ("rollout/response_len/mean", "rollout/response_lengths"),
            Key.LENGTH_MAX: ("rollout/response_len/max",),
            Key.SEQUENCE_MEAN: ("rollout/total_lengths",),
            Key.AT_CAP: ("rollout/truncated_ratio", "rollout/truncated"),
        },
        throughput_unit="generated tokens/s/GPU",
        step_keys=("rollout/step", "eval/step", "train/step", "rollout_id"),
        update_prefix="train/",
        console=ConsoleStyle(
            "slime-log",
            regex(rb"perf \d{1,15}: \{[^{}\n]{0,4000}?['\"]perf/\w{1,80}_time['\"]"),
            r"""(?:perf|rollout|eval|passrate|multi_turn|step) [0-9]+: \{['"]""",
            lambda: _read_line,
        ),
        correct=_correct,
        adjust=_explain_wait,
    ),
    settings=_SETTINGS,
    levers=_LEVERS,
    hints=dict.fromkeys(("sleep", "wake_up"), _OFFLOAD_LESS),
)
