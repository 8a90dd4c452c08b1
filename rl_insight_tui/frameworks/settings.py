"""A run's settings. A framework lists those that matter, and no other is ever kept."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import TypeAlias

import msgspec

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.problems import Problem

SETTINGS = "settings"  # a kind of attachment
Value: TypeAlias = bool | int | float | str | None


class Meaning(Enum):
    """What a setting may mean, in any framework."""

    OTHER = auto()  # It tells runs apart or serves advice, and nothing asks for it by its meaning.
    MODEL = auto()
    NODES = auto()  # that train
    GPUS_PER_NODE = auto()
    ROLLOUT_NODES = auto()  # of a separate pool. Without it, ROLLOUT_GPUS is the total
    ROLLOUT_GPUS = auto()
    ENGINE_GPUS = auto()  # of one rollout engine
    COLOCATED = auto()  # If true, rollout shares the trainer's GPUs, whatever ROLLOUT_GPUS says.
    PLANNED_STEPS = auto()
    CHECKPOINT_INTERVAL = auto()  # in steps
    VALIDATION_INTERVAL = auto()
    LOG_INTERVAL = auto()
    PROMPTS = auto()  # in a step
    RESPONSES_PER_PROMPT = auto()
    MAX_RESPONSE_TOKENS = auto()
    EPOCHS = auto()  # passes of the update over a step's batch
    STALENESS = auto()  # how far rollout may run ahead of training. 0 allows no overlap


# A usual step is without checkpoints and validation, so none of these settings can explain its length.
_PACELESS = {
    Meaning.PLANNED_STEPS,
    Meaning.CHECKPOINT_INTERVAL,
    Meaning.VALIDATION_INTERVAL,
    Meaning.LOG_INTERVAL,
}
_PACELESS_KEY = regex(
    r"(?:.*\.)?(?:lr|learning_rate|seed|gamma|lambda_?|clip_param|entropy_coeff|(?:total|num_train)_epochs"
    r"|val_before_train|async_save|save_only_model|(?:eval|save|logging)_strategy)"
)


def is_paceless(key: str, meaning: Meaning) -> bool:
    """Whether a setting bears only on what is learnt, on the length of the run, or on its rare work."""
    return meaning in _PACELESS or _PACELESS_KEY.fullmatch(plain_key(key)) is not None


class Stated(msgspec.Struct):
    """The listed settings that one place of a file states, each under its `plain_key`."""

    values: dict[str, Value]
    line: int = 0  # in a console, which may hold several launches
    host_gpus: int | None = None  # of the host that wandb ran on, whether or not the run used them


def plain_key(key: str) -> str:
    """A key as a config spells it: `--save-interval` is `save_interval`."""
    return key.lstrip("-+").replace("-", "_")


@dataclass(frozen=True)
class Settings:
    """The listed settings of one launch, under the keys that its user would type."""

    values: Mapping[str, Value] = field(default_factory=dict)
    meanings: Mapping[str, Meaning] = field(default_factory=dict)
    host_gpus: int | None = None
    problems: tuple[Problem, ...] = ()  # of a config that could not be read

    def key(self, meaning: Meaning) -> str | None:
        """The first key with this meaning that has a value."""
        return self._keys.get(meaning)

    @cached_property
    def _keys(self) -> dict[Meaning, str]:
        return {
            self.meanings[key]: key for key in reversed([*self.meanings]) if self.values.get(key) is not None
        }

    def get(self, meaning: Meaning) -> Value:
        return self.values.get(self.key(meaning) or "")

    def count(self, meaning: Meaning) -> int | None:
        """A setting that counts something. It is None where it is unknown or switched off, as by -1."""
        value = self.get(meaning)
        if isinstance(value, bool) or not isinstance(value, int | float):
            return None
        return int(value) if 1 <= value < 1e15 else None

    @property
    def training_gpus(self) -> int | None:
        nodes, each = self.count(Meaning.NODES), self.count(Meaning.GPUS_PER_NODE)
        return nodes * each if nodes and each else None

    @property
    def rollout_gpus(self) -> int | None:
        """The GPUs of a separate rollout pool, if there is known to be one."""
        each = self.count(Meaning.ROLLOUT_GPUS)
        if not each or self.get(Meaning.COLOCATED) or self.get(Meaning.ROLLOUT_NODES) == 0:
            return None
        return each * (self.count(Meaning.ROLLOUT_NODES) or 1)

    @property
    def gpus(self) -> int | None:
        """All the GPUs that the run was given."""
        return self.training_gpus and self.training_gpus + (self.rollout_gpus or 0)


@dataclass(frozen=True)
class Lever:
    """One piece of advice, with the setting that carries it out, if there is one."""

    words: str  # a sentence with no full stop
    key: str | Meaning | None = None
    # The value to try, or a function of the present number that gives it. None says that nothing is left.
    to: Value | Callable[[float], float | None] = None
    needs: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)  # of other settings. None is unknown
    # The phase that any other value is known to slow down. A run that has one gets a finding.
    slows: str | None = None
    because: str = ""  # what such a value does


def doubled(value: float) -> float | None:
    return 2 * value if value > 0 else None


def halved(value: float) -> float | None:
    return value // 2 if value >= 2 else None


def lowered(share: float) -> float | None:
    return round(0.75 * share, 2) if share > 0.25 else None


CAP = Lever("Cap the longest responses", Meaning.MAX_RESPONSE_TOKENS, halved)
