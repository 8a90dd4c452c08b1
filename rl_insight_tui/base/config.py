"""The user's optional settings, from one TOML file."""

import os
import re
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.base.text import printable

VERSION = 1
# A range whose whole name matches the pattern is that phase. The first match wins.
PhaseRules: TypeAlias = tuple[tuple[re.Pattern[str], str], ...]
Theme: TypeAlias = Literal["dark", "light"]


class Config(msgspec.Struct, frozen=True):
    phase_rules: PhaseRules = ()
    theme: Theme | None = None  # None: as the terminal suggests
    keys: dict[str, tuple[str, ...]] = {}  # by action
    kernel_classes: PhaseRules = ()  # a kernel whose name holds the pattern is of that class
    timer_phases: tuple[tuple[str, str], ...] = ()  # a logged key, and the phase that it times


class _Rule(msgspec.Struct, forbid_unknown_fields=True):
    pattern: str
    phase: str


class _ClassRule(msgspec.Struct, forbid_unknown_fields=True):
    pattern: str
    name: str = msgspec.field(name="class")


class _File(msgspec.Struct, forbid_unknown_fields=True):
    version: int = VERSION
    theme: Theme | None = None
    keys: dict[str, str | list[str]] = {}
    phases: list[_Rule] = []
    classes: list[_ClassRule] = []
    timers: dict[str, str] = {}


def config_path() -> Path:
    if chosen := os.environ.get("RL_INSIGHT_TUI_CONFIG"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_config_path("rl-insight-tui") / "config.toml"


def config_error(cause: str) -> InputError:
    return InputError("bad_config", f"{config_path()}: {cause}")


def load_config() -> Config:
    path = config_path()
    if not os.path.exists(path):
        return Config()
    import tomllib

    try:
        return _parse(tomllib.loads(path.read_text("utf-8-sig")))
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise config_error(str(error)) from error


def _parse(document: dict[str, Any]) -> Config:
    if document.get("version", VERSION) != VERSION:
        raise ValueError(f"its version is {document['version']!r}, and this release reads version {VERSION}")
    file = msgspec.convert(document, _File)
    keys = {action: (keys,) if isinstance(keys, str) else tuple(keys) for action, keys in file.keys.items()}
    phases = tuple(_compiled(rule.pattern, rule.phase, "phase") for rule in file.phases)
    classes = tuple(_compiled(rule.pattern, rule.name, "class") for rule in file.classes)
    timers = tuple((key, printable(phase)) for key, phase in file.timers.items())
    return Config(phases, file.theme, keys, classes, timers)


def _compiled(pattern: str, name: str, noun: str) -> tuple[re.Pattern[str], str]:
    if not name.strip():
        raise ValueError(f"the rule for {pattern!r} names no {noun}")
    try:
        return re.compile(pattern), printable(name)
    except (re.error, OverflowError) as error:
        raise ValueError(f"{pattern!r} is no regular expression: {error}") from error
