"""EasyR1, a fork of verl with settings of its own, which prints each step as YAML."""

from collections.abc import Iterator
from dataclasses import replace

from rl_insight_tui.base.memo import regex
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import ConsoleStyle, Fields, Key
from rl_insight_tui.frameworks.settings import CAP, Lever, Meaning, doubled
from rl_insight_tui.frameworks.signs import Milestone
from rl_insight_tui.frameworks.verl import VERL

_ACTOR, _ROLLOUT = "worker.actor.", "worker.rollout."
# Only these are searched for, which keeps the pass over a console to plain words.
# The sections go by their ends, since any line may begin as they do.
_SECTIONS = "_s|_ms|_length|reward|perf|val"
_ITEMS = (
    "gen|old|ref|values|adv|reward|step|update_actor|update_critic|validation|save_checkpoint"
    "|mean|max|clip_ratio|overall|throughput|cpu_memory_used_gb"
)
_LINE = regex(
    r"(?:\(\w+ pid=[^)]*\) )?(?:Step (\d{1,15})|(?:  (?=advantages))?(\w+):| {0,4}(\w+): ([-+.\de]+))"
)


class _YamlReader:
    """`Step N` begins a step. Its sections follow, each with its items one level further in."""

    def __init__(self) -> None:
        self._step: int | None = None
        self._section, self._seen = "", set[str]()

    def __call__(self, line: str) -> Iterator[tuple[int, Fields]]:
        if (self._step is None and "Step " not in line) or not (match := _LINE.fullmatch(line)):
            return
        if match[1]:
            self._step, self._section, self._seen = int(match[1]), "", set()
        elif match[2]:
            self._section = match[2].replace("advantages", "critic/advantages")
        elif self._step is not None and self._section:
            # A line with no prefix has lost its indent. A name that comes again is another section's.
            key = f"{self._section}/{match[3]}"
            if key not in self._seen:
                self._seen.add(key)
                yield self._step, {key: match[4]}


_OTHER_SETTINGS = (
    "algorithm.adv_estimator data.max_prompt_length trainer.total_epochs trainer.val_before_train "
    f"trainer.val_only {_ACTOR}global_batch_size {_ACTOR}micro_batch_size_per_device_for_update "
    f"{_ACTOR}padding_free {_ACTOR}dynamic_batching {_ACTOR}ulysses_size {_ACTOR}offload.offload_params "
    f"{_ACTOR}offload.offload_optimizer {_ROLLOUT}gpu_memory_utilization {_ROLLOUT}enforce_eager"
)
# It is on by default, so it is advised only where it is known to be off.
_DYNAMIC = _ACTOR + "dynamic_batching"
_BY_TOKENS = Lever("Fill micro-batches by tokens", _DYNAMIC, True, needs={_DYNAMIC: (False,)})

EASYR1 = Framework(
    "easyr1",
    logs=replace(
        VERL.logs,
        mark_key=regex("timing_s/old$"),
        keys={
            **VERL.logs.keys,
            Key.REWARD: ("critic/score/mean", "reward/overall"),
            Key.MFU: ("perf/mfu_actor",),
        },
        console=ConsoleStyle(
            "easyr1-log",
            regex(rb"timing_s:\r?\n[^\n]{0,80}  adv: \d"),
            rf"Step [0-9]+\r?$|(?:{_SECTIONS}):\r?$|  advantages:|  (?:{_ITEMS}): [-0-9]",
            _YamlReader,
        ),
    ),
    job=replace(
        VERL.job,
        milestones={Milestone.RESUMED: r"Load from checkpoint: \S*global_step_([0-9]+)"},
        bar="Running step",
        training_memory=f"Lower {_ACTOR}micro_batch_size_per_device_for_update, or data.max_pixels.",
        rollout_memory=f"Lower {_ROLLOUT}gpu_memory_utilization, or set {_ACTOR}offload.offload_params=true.",
    ),
    settings={
        _ACTOR + "model.model_path": Meaning.MODEL,
        "trainer.nnodes": Meaning.NODES,
        "trainer.n_gpus_per_node": Meaning.GPUS_PER_NODE,
        _ROLLOUT + "tensor_parallel_size": Meaning.ENGINE_GPUS,
        "trainer.max_steps": Meaning.PLANNED_STEPS,
        "trainer.save_freq": Meaning.CHECKPOINT_INTERVAL,
        "trainer.val_freq": Meaning.VALIDATION_INTERVAL,
        "data.rollout_batch_size": Meaning.PROMPTS,
        _ROLLOUT + "n": Meaning.RESPONSES_PER_PROMPT,
        "data.max_response_length": Meaning.MAX_RESPONSE_TOKENS,
        _ACTOR + "ppo_epochs": Meaning.EPOCHS,
        **dict.fromkeys(_OTHER_SETTINGS.split(), Meaning.OTHER),
    },
    levers={
        "rollout_launches": (replace(VERL.levers["rollout_launches"][0], key=_ROLLOUT + "enforce_eager"),),
        "rollout_tail": (CAP,),
        "imbalance": (_BY_TOKENS,),
        "slow_update": (
            _BY_TOKENS,
            Lever("Enlarge micro-batches", _ACTOR + "micro_batch_size_per_device_for_update", doubled),
            Lever(
                "If memory allows, keep the optimizer on the GPUs",
                _ACTOR + "offload.offload_optimizer",
                False,
            ),
        ),
    },
)
