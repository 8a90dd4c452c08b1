"""SkyRL: its timers, and the dict that its console logger prints with one item a line."""

from collections.abc import Iterator

from rl_insight_tui.base.memo import regex
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import ConsoleStyle, Fields, Key, LogRules, dict_fields
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.signs import JobRules

_HEADING = regex(r"\bStep (\d{1,15}):$")


class _DictReader:
    def __init__(self) -> None:
        self._step: int | None = None
        self._fields = Fields()

    def __call__(self, line: str) -> Iterator[tuple[int, Fields]]:
        if line.endswith(":") and (heading := _HEADING.search(line[-40:])):
            self._step, self._fields = int(heading[1]), {}
        elif self._step is not None and line.endswith((",", "}")):
            self._fields |= dict_fields(line)
            if line.endswith("}"):
                step, self._step = self._step, None
                if any(key.startswith(("timing/", "eval/")) for key in self._fields):
                    yield step, self._fields


SKYRL = Framework(
    "skyrl",
    job=JobRules(bar="Training Batches Processed"),
    logs=LogRules(
        timer_key=regex(r"timing/(.+)"),
        step=("step",),
        phases={
            "generate": ROLLOUT,
            "wait_for_generation_buffer": ROLLOUT,
            "fwd_logprobs_values_reward": "fwd_logprobs_values_reward",
            "critic_train": "critic_update",
            "policy_train": "actor_update",
            "sync_weights": "update_weights",
        },
        model_timers=("fwd_logprobs_values_reward",),
        groups=("train_critic_and_policy",),
        parents=dict.fromkeys(("critic_train", "policy_train"), "train_critic_and_policy")
        | {"eval_generate": "eval"},
        occasional={"eval": "validation", "save_checkpoints": "checkpoint"},
        waits=("wait_for_generation_buffer",),
        precision_ns=50_000,
        console=ConsoleStyle(
            "skyrl-log",
            regex(rb"'timing/step': '[.\d]+',\r?\n"),
            r"Step [0-9]+: *(?:\x1b|$)|': '?[-.0-9na]+'?[,}](?:\x1b|$)",
            _DictReader,
        ),
        keys={
            Key.REWARD: ("reward/avg_raw_reward",),
            Key.LENGTH_MEAN: ("generate/avg_num_tokens",),
            Key.LENGTH_MAX: ("generate/max_num_tokens",),
        },
    ),
)
