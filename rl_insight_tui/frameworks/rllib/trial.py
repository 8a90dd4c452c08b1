"""What an RLlib config asks for, which of it has no effect, and the model that it describes."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from rl_insight_tui.base.privacy import MAX_TEXT
from rl_insight_tui.base.text import printable
from rl_insight_tui.frameworks.rllib.settings import (
    LAYER_KEYS,
    NEW_STACK_FLAGS,
    SETTINGS,
    Config,
    model_options,
)

_DEFAULT_HIDDENS = [256, 256]


class Setting(msgspec.Struct, frozen=True):
    name: str  # today's spelling
    key: str  # as the file has it
    value: int | float | str
    applies_to: str
    no_effect: str | None = None  # why


class Model(msgspec.Struct, frozen=True):
    layers: dict[str, Any]  # as configured: no file lists the layers that were built
    custom: str | None
    parameters: int | None
    module_parameters: dict[str, int]


@dataclass(frozen=True)
class Trial:
    path: str
    api_stack: str | None
    settings: list[Setting]
    model: Model
    # With timers and no timeline: the share of the iterations' time that each phase took.
    phase_shares: dict[str, float] = field(default_factory=dict)

    def value(self, name: str) -> int | float | str | None:
        return next((each.value for each in self.settings if each.name == name and not each.no_effect), None)


def describe_trial(path: str, config: Config, parameters: dict[str, int]) -> Trial:
    stack = _api_stack(config, parameters)
    given = {
        names[0]: (key, applies_to)
        for names, applies_to in SETTINGS.items()
        if (key := next((name for name in names if _is_set(config.get(name))), None))
    }
    values = {name: config[key] for name, (key, _) in given.items()}
    settings = [
        Setting(name, key, _safe(values[name]), applies_to, _why_no_effect(name, values, stack))
        for name, (key, applies_to) in given.items()
    ]
    ignored = model_options(config.get("model")).get("fcnet_hiddens", _DEFAULT_HIDDENS)
    model = _model(config, stack, parameters)
    if stack == "new" and ignored not in (_DEFAULT_HIDDENS, model.layers.get("fcnet_hiddens")):
        why = "the new API stack reads model_config"
        settings.append(Setting("model", "model.fcnet_hiddens", _safe(str(ignored)), "model", why))
    return Trial(path, stack, settings, model)


def _is_set(value: object) -> bool:
    """-1 marks a retired option."""
    return isinstance(value, str) or (isinstance(value, int | float) and value >= 0)


def _api_stack(config: Config, parameters: dict[str, int]) -> str | None:
    flag = next((config[key] for key in NEW_STACK_FLAGS if isinstance(config.get(key), bool)), None)
    if flag is not None:
        return "new" if flag else "old"
    # Only the new stack counts parameters, and only a whole config of Ray 1 has this key and no flag.
    return "new" if parameters else "old" if "num_cpus_for_driver" in config else None


def _why_no_effect(name: str, values: Config, stack: str | None) -> str | None:
    if values[name] in (0, "auto"):
        return None  # asks for nothing
    if stack == "old" and name.endswith(("_learners", "_per_learner")):
        return "the old API stack has no learners" + ("; use num_gpus" if "gpus" in name else "")
    if stack == "new" and name == "num_gpus":
        return "the new API stack reads num_gpus_per_learner"
    if stack == "new" and name == "train_batch_size" and "train_batch_size_per_learner" in values:
        return "train_batch_size_per_learner wins"
    if name.endswith("pus_per_env_runner") and values.get("num_env_runners") == 0:
        return "there are no remote runners"
    return None


def _model(config: Config, stack: str | None, parameters: dict[str, int]) -> Model:
    options = model_options(config.get("_model_config") or config.get("model_config"))
    if stack == "old" or (stack is None and not options):
        options = model_options(config.get("model"))
        custom = options.get("custom_model")
    else:
        custom = config.get("_rl_module_spec") or config.get("rl_module_spec")
    layers = {key: _safe(options[key]) for key in LAYER_KEYS if options.get(key)}
    if stack and not custom and "fcnet_hiddens" not in options:
        layers = {"fcnet_hiddens": _DEFAULT_HIDDENS, **layers}
    modules = {printable(name): count for name, count in parameters.items() if name != "__all_modules__"}
    total = parameters.get("__all_modules__", sum(modules.values())) or None
    return Model(layers, _safe(str(custom)) if custom else None, total, modules)


def _safe(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_safe(each) for each in value[:MAX_TEXT]]
    if isinstance(value, int | float) and abs(value) < 2**63:
        return value
    return printable(str(value))[:MAX_TEXT]
