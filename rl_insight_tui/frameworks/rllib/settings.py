"""The settings of a Tune trial that we use. The rest may hold secrets, and is dropped on reading."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.privacy import MAX_TEXT, plain_value
from rl_insight_tui.base.text import printable
from rl_insight_tui.frameworks.settings import Meaning, Settings

CONFIG = "tune_config"  # an attachment
TRIAL_FILES = ("result.json", "progress.csv")  # the folder of such a file names its trial
MAIN, RUNNERS, LEARNERS, BATCH = "main process", "env runners", "learners", "batch"
Config = dict[str, Any]
# Today's spelling first.
SETTINGS = {
    ("num_env_runners", "num_rollout_workers", "num_workers"): RUNNERS,
    ("num_envs_per_env_runner", "num_envs_per_worker"): RUNNERS,
    ("num_cpus_per_env_runner", "num_cpus_per_worker"): RUNNERS,
    ("num_gpus_per_env_runner", "num_gpus_per_worker"): RUNNERS,
    ("num_learners", "num_learner_workers"): LEARNERS,
    ("num_cpus_per_learner", "num_cpus_per_learner_worker"): LEARNERS,
    ("num_gpus_per_learner", "num_gpus_per_learner_worker"): LEARNERS,
    ("num_cpus_for_main_process", "num_cpus_for_driver", "num_cpus_for_local_worker"): MAIN,
    ("num_gpus",): MAIN,
    ("train_batch_size_per_learner", "_train_batch_size_per_learner"): BATCH,
    ("train_batch_size",): BATCH,
    ("minibatch_size", "sgd_minibatch_size"): BATCH,
    ("num_epochs", "num_sgd_iter"): BATCH,
}
# These are what a sweep mostly varies, besides the resources above.
_SWEPT = (
    "env",
    "framework",
    "rollout_fragment_length",
    "lr",
    "gamma",
    "lambda",
    "clip_param",
    "entropy_coeff",
    "seed",
)
NEW_STACK_FLAGS = ("enable_rl_module_and_learner", "_enable_new_api_stack", "_enable_learner_api")
LAYER_KEYS = (
    "conv_filters",
    "fcnet_hiddens",
    "fcnet_activation",
    "post_fcnet_hiddens",
    "head_fcnet_hiddens",
    "use_lstm",
    "use_attention",
    "vf_share_layers",
)
# One argument in the repr of a dataclass: nested lists of numbers, or a plain value.
_ARGUMENT = regex(r"(\w+)=([\[(][\d, \[\]()]*[\])]|[^,()]*)")
_ENV_NAME = regex(r"[\w./-]+")
_MODEL_KEYS = ("model", "model_config", "_model_config")
_MODULE_KEYS = ("rl_module_spec", "_rl_module_spec")
_CLASS_NAME = regex(r"module_class=<class '([\w.]+)'>|^<class '([\w.]+)'>|^<?([\w.]+)(?:$|[( ])")


class TrialConfig(msgspec.Struct):
    config: Config = {}
    parameters: dict[str, int] = {}  # trainable ones, by module


def is_trials_error(path: Path) -> bool:
    """Whether Tune wrote this file because a trial failed."""
    return path.name == "error.txt" and any(path.with_name(e).exists() for e in (*TRIAL_FILES, "params.json"))


def used_settings(config: Config) -> Config:
    names = (*(name for spellings in SETTINGS for name in spellings), *NEW_STACK_FLAGS, *_SWEPT)
    kept = {name: plain_value(config[name]) for name in names if name in config}
    if (env := config.get("env")) and not _ENV_NAME.fullmatch(str(env)):  # It may list its arguments.
        kept["env"] = _class_name(env).rpartition(".")[2]
    for key in _MODEL_KEYS:
        if options := model_options(config.get(key)):
            kept[key] = {name: plain_value(options[name]) for name in LAYER_KEYS if name in options}
            if custom := options.get("custom_model"):
                kept[key]["custom_model"] = _class_name(custom)
    return kept | {key: _class_name(config[key]) for key in _MODULE_KEYS if config.get(key)}


def trial_settings(config: Config) -> Settings:
    """Returns what tells a trial from the others of its sweep. -1 marks a retired option."""
    names = (*(name for spellings in SETTINGS for name in spellings), *_SWEPT)
    values = {name: config[name] for name in names if config.get(name) not in (None, -1)}
    for key in _MODEL_KEYS:  # Here None asks for the default layers, which differs from any others.
        values |= model_options(config.get(key))
    for name, each in values.items():
        values[name] = str(each).replace(" ", "") if isinstance(each, list | dict) else each
    return Settings(values, {"env": Meaning.MODEL})


def _class_name(value: object) -> str:
    """The repr of a custom module lists its arguments, which are the user's own."""
    found = [match for match in _CLASS_NAME.finditer(str(value)[:10_000]) if match.lastindex]
    return printable(found[-1][found[-1].lastindex or 0])[:MAX_TEXT] if found else "a custom module"


def model_options(value: object) -> Config:
    """Tune writes a model's config as a dictionary, or as the repr of a dataclass."""
    if isinstance(value, str):
        return dict(_arguments(value[:10_000].removesuffix(")")))
    return value if isinstance(value, dict) else {}


def _arguments(text: str) -> Iterator[tuple[str, object]]:
    for name, written in _ARGUMENT.findall(text):
        if name in LAYER_KEYS and len(written) <= MAX_TEXT:
            with suppress(ValueError, SyntaxError, TypeError):
                yield name, ast.literal_eval(written)
