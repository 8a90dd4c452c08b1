"""NeMo-RL: its NVTX ranges, file names and timers, and the lists that it prints after each step."""

from collections.abc import Iterator

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.text import printable
from rl_insight_tui.frameworks.framework import NUMBER, Framework, PathFacts
from rl_insight_tui.frameworks.log_rules import ConsoleStyle, Fields, Key, LogRules
from rl_insight_tui.frameworks.phases import BOTH_LOG_PROBS, ROLLOUT
from rl_insight_tui.frameworks.settings import Meaning
from rl_insight_tui.frameworks.signs import JobRules, Milestone

_NAME = regex(
    rf"(?P<worker>\w+_worker(?:_v\d)?)_(?P<step>{NUMBER})[:_-]{NUMBER}_\d+\.(?:nsys-rep|sqlite|jsonl)"
)
_STAGES = {
    regex(r"\w*policy_worker\w*/train"): "actor_update",
    regex(r"\w*policy_worker\w*/get_logprobs"): "actor_compute_log_prob",
    regex(r"\w*policy_worker\w*/get_reference_policy_logprobs"): "ref_compute_log_prob",
    regex(r"(?:\w*policy_worker|vllm_|sglang_)\w*/generate\w*"): ROLLOUT,
    regex(r"(?:vllm|sglang)_\w+/update_weights\w*"): "update_weights",
}


def _read_name(name: str) -> PathFacts | None:
    if not (match := _NAME.match(name)):
        return None
    if name.startswith(("vllm", "sglang")):  # an engine, which may or may not share the trainers' devices
        return PathFacts(replica=0, looks_like_trace=True)
    return PathFacts(worker=printable(match["worker"]), step=int(match["step"]), looks_like_trace=True)


_HEADING = regex(r"={5} (Step|Epoch) (\d{1,15})(?:/(\d{1,15}))? ={5}")
_ITEM = regex(r"(?:•|  -|^-) ([^:]{1,80}): ([-+.\deE]+|nan)(s?)(?: \(.*|%| tokens)?$")
_PRINTED = {
    "Total step time": "timing/train/total_step_time",
    "Total validation time": "timing/validation/total_validation_time",
    "Loss": "train/loss",
    "Avg Reward": "train/reward",
    "Mean Generation Length": "train/mean_gen_tokens_per_sample",
    "Accuracy": "validation/accuracy",
    "E2E (Tokens/sec/gpu)": "performance/tokens_per_sec_per_gpu",
}


class _ListReader:
    """A heading begins a step and counts within its epoch. The items under it have a line each."""

    def __init__(self) -> None:
        self._step: int | None = None
        self._earlier = 0  # This many steps lie in earlier epochs.
        self._epoch, self._is_timing = 0, False

    def __call__(self, line: str) -> Iterator[tuple[int, Fields]]:
        if "=====" in line and (heading := _HEADING.search(line)):
            number = int(heading[2])
            if heading[1] == "Step":
                if self._step is None and self._epoch > 1:  # It resumed in a later epoch.
                    self._earlier = (self._epoch - 1) * int(heading[3] or 0)
                self._step, self._is_timing = self._earlier + number, False
                return
            if number != self._epoch:
                self._earlier = (self._step or 0) if number > self._epoch else 0
            self._epoch = number
        elif item := _ITEM.search(line[-200:]):
            name, value, unit = item.groups()
            # The single controller prints no heading, and an excerpt may lack its first.
            if name in ("Loss", "Total step time") and (self._is_timing or self._step is None):
                self._step, self._is_timing = (self._step or 0) + 1, False
            if self._step is None:
                return
            self._is_timing |= name == "Total step time"
            if name in _PRINTED:
                yield self._step, {_PRINTED[name]: value}
            elif unit and self._is_timing and " " not in name:
                yield self._step, {f"timing/train/{name}": value}


_LOGS = LogRules(
    timer_key=regex(r"timing/(?:train/|validation/total_(?=validation_time$))(.+?)(?:(?<=validation)_time)?"),
    # Those under `idle/` count the time of other timers again, and `init/` lies before the first step.
    statistic=regex(r"^(?:idle|init)/|per_sec|/(?:min|max|mean|p\d\d)$"),
    step=("total_step_time",),
    phases={
        "prepare_for_generation/total": "update_weights",
        "prepare_for_generation": "update_weights",  # Early releases and distillation spell it so.
        "generation": ROLLOUT,
        "exposed_generation": ROLLOUT,
        "reward_calculation": "reward",
        "value_inference": "compute_values",
        "policy_and_reference_logprobs": BOTH_LOG_PROBS,
        "teacher_logprob_inference": "teacher_logprob_inference",
        "value_training": "critic_update",
        "policy_training": "actor_update",
        "weight_sync": "update_weights",
    },
    parents={"prepare_for_generation/transfer_and_update_weights": "prepare_for_generation/total"},
    occasional={"checkpointing": "checkpoint", "validation": "validation"},
    waits=("exposed_generation",),
    precision_ns=5_000_000,
    console=ConsoleStyle(
        "nemo-rl-log",
        regex("• Total step time: [0-9]".encode()),
        r"===== (?:Step|Epoch) [0-9]|• [^:]+: [-0-9n]|E2E \(Tokens/sec/gpu",
        _ListReader,
    ),
    keys={
        Key.THROUGHPUT: ("performance/tokens_per_sec_per_gpu",),
        Key.MFU: ("performance/train_fp_utilization", "train/train_fp_utilization"),
        Key.REWARD: ("train/reward",),
        Key.REWARD_SPREAD: ("train/advantages/max",),
        Key.LOSS: ("train/loss",),
        Key.GRADIENT: ("train/grad_norm",),
        Key.LENGTH_MEAN: ("train/mean_gen_tokens_per_sample",),
        Key.LENGTH_MAX: ("train/max_gen_tokens_per_sample",),
        Key.AT_CAP: ("train/truncation_rate",),
    },
)

NEMO_RL = Framework(
    "nemo-rl",
    range_patterns=_STAGES,
    read_name=_read_name,
    logs=_LOGS,
    job=JobRules(
        {Milestone.CLOSING: "Max number of steps has been reached"},
        training_memory="Lower policy.train_micro_batch_size, or turn on activation checkpointing.",
        rollout_memory="Lower policy.generation.vllm_cfg.gpu_memory_utilization.",
    ),
    # `grpo.max_num_steps` is no plan, since the epochs usually end first.
    settings={
        "policy.model_name": Meaning.MODEL,
        "checkpointing.save_period": Meaning.CHECKPOINT_INTERVAL,
        "grpo.val_period": Meaning.VALIDATION_INTERVAL,
        "grpo.num_prompts_per_step": Meaning.PROMPTS,
        "grpo.num_generations_per_prompt": Meaning.RESPONSES_PER_PROMPT,
        "policy.generation.max_new_tokens": Meaning.MAX_RESPONSE_TOKENS,
        **dict.fromkeys(("cluster.num_nodes", "policy.train_micro_batch_size"), Meaning.OTHER),
    },
    hints={
        "untimed": "NeMo-RL writes each step's responses and metrics after its timer stops. "
        "If logger.log_dir is on a network or bucket mount, try a local disk."
    },
)
