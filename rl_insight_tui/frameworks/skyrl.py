"""SkyRL: its timers, the lines that they print, and the dict that its console logger prints."""

from collections.abc import Iterator

from rl_insight_tui.base.memo import regex
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import ConsoleStyle, Fields, Key, LogRules, dict_fields
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.signs import JobRules, Milestone

_HEADING = regex(r"\bStep (\d{1,15}):$")
_TIMER = regex(r"Started: '(\w{1,60})'|Finished: '(\w{1,60})', time cost: (\d{1,9}\.\d\d)s")
_RESUMED = r"Resum(?:ed training from global_step|ing from global_step:) ([0-9]{1,15})"
_BAR = "Training (?:Batches Processed|Step Progress)"
_COUNTED = regex(rf"{_RESUMED}|{_BAR}: *\d+%\|[^|]*\| *(\d{{1,15}})/")
_FIRST_TIMERS = ("init_weight_sync_state", "load_checkpoints")  # Only a launch's start-up has these.
# Dynamic sampling leaves `step` before any of these, and enters it again for more samples.
_AFTER_SAMPLING = (
    "postprocess_generator_output",
    "convert_to_training_input",
    "policy_train",
    "sync_weights",
)


class _Reader:
    """Only the console logger prints a step's dict. Without it, the timers' own lines give the steps.

    Those name no step. They are kept until the next step starts, as validation follows `step` and a dict may.
    """

    def __init__(self) -> None:
        self._step: int | None = None  # It is that of the dict which is being printed.
        self._fields = Fields()
        self._done = 0
        self._times_s: dict[str, float] | None = None  # It is None until a launch's first step starts.

    def __call__(self, line: str) -> Iterator[tuple[int, Fields]]:
        if self._times_s is None and (counted := _COUNTED.search(line)):
            self._done = int(counted[1] or counted[2])
        if "ed: '" in line and (timer := _TIMER.search(line)):
            yield from self._timer(*timer.groups())
        elif "Training done!" in line:
            yield from self._ended()
        elif line.endswith(":") and (heading := _HEADING.search(line[-40:])):
            self._step, self._fields = int(heading[1]), {}
        elif self._step is not None and line.endswith((",", "}")):
            self._fields |= dict_fields(line)
            if line.endswith("}"):
                step, self._step = self._step, None
                if "timing/step" in self._fields:
                    self._done, self._times_s = step, {}
                if any(key.startswith(("timing/", "eval/")) for key in self._fields):
                    yield step, self._fields

    def _timer(self, started: str | None, finished: str | None, took_s: str) -> Iterator[tuple[int, Fields]]:
        if started in _FIRST_TIMERS:
            yield from self._ended()
            self._done, self._times_s = 0 if self._times_s is not None else self._done, None
        elif started == "step":
            yield from self._ended()
            self._times_s = self._times_s or {}
        elif finished and self._times_s is not None:
            self._times_s[finished] = self._times_s.get(finished, 0) + float(took_s)

    def _ended(self) -> Iterator[tuple[int, Fields]]:
        times_s = self._times_s or {}
        if "step" in times_s and any(name in times_s for name in _AFTER_SAMPLING):
            self._done, self._times_s = self._done + 1, {}
            yield self._done, {f"timing/{name}": f"{each:.2f}" for name, each in times_s.items()}


SKYRL = Framework(
    "skyrl",
    job=JobRules({Milestone.RESUMED: _RESUMED}, bar=_BAR, always_exits_well=True),
    logs=LogRules(
        timer_key=regex(r"timing/(.+)"),
        step=("step",),
        mark_key=regex(r"eval/all/avg_score$"),  # It is all that a run logs before its first step.
        phases={
            "generate": ROLLOUT,
            "wait_for_generation_buffer": ROLLOUT,
            "fwd_logprobs_values_reward": "fwd_logprobs_values_reward",
            "critic_train": "critic_update",
            "policy_train": "actor_update",
            "sync_weights": "update_weights",
            "sync_weights_to_inference_engines": "update_weights",
        },
        model_timers=("fwd_logprobs_values_reward",),
        groups=("train_critic_and_policy",),
        parents=dict.fromkeys(("critic_train", "policy_train"), "train_critic_and_policy")
        | dict.fromkeys(("eval_generate", "dump_eval_results"), "eval")
        | {"cleanup_old_checkpoints": "save_checkpoints"},
        occasional={"eval": "validation", "save_checkpoints": "checkpoint"},
        waits=("wait_for_generation_buffer",),
        precision_ns=20_000_000,  # A timer prints hundredths, and is read once more for the logger.
        console=ConsoleStyle(
            "skyrl-log",
            regex(rb"'timing/step': '[.\d]+',\r?\n"),
            r"Step [0-9]+: *(?:\x1b|$)|': '?[-.0-9na]+'?[,}](?:\x1b|$)"
            rf"|Started: '[a-z]|Finished: '[a-z]|Training done!|{_RESUMED}|{_BAR}:",
            _Reader,
        ),
        keys={
            Key.REWARD: ("reward/avg_raw_reward",),
            Key.LENGTH_MEAN: ("generate/avg_num_tokens",),
            Key.LENGTH_MAX: ("generate/max_num_tokens",),
        },
    ),
)
