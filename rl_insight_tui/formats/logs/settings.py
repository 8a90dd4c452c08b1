"""Picks the listed settings out of a config, a command line or a YAML file."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.privacy import plain_value
from rl_insight_tui.frameworks.registry import FRAMEWORKS
from rl_insight_tui.frameworks.settings import Value, plain_key

LISTED = frozenset(plain_key(key) for each in FRAMEWORKS for key in each.settings)
MAX_YAML_BYTES = 1_000_000
_PARENTS = {key[:at] for key in LISTED for at, sign in enumerate(key) if sign == "."}
_WORDS: dict[str, Value] = {"true": True, "false": False, "none": None, "null": None}
_NAME = regex(r"[\w.+@~/:-]+")
_HUB_CACHE = regex(r"models--[^/]*--([^/]+)")  # Hugging Face's cache ends in a hash, and not in a name.
_HYDRA_LEVELS = 3


def listed(pairs: Iterable[tuple[str, object]]) -> dict[str, Value]:
    """The listed settings among some keys. A value may be a nested config, or text as it was printed."""
    found: dict[str, Value] = {}
    for spelled, value in pairs:
        key = plain_key(spelled)
        if isinstance(value, dict):
            if key in _PARENTS:
                found |= listed((f"{key}.{name}", each) for name, each in value.items())
        elif key in LISTED:
            found.update((key, each) for each in _values(value))
    return found


def _values(value: object) -> Iterator[Value]:
    """Yields the value, unless it is a list, a sentence or a reference such as `${data.size}`."""
    if isinstance(value, str):
        text = value.strip().strip("'\"")
        if not _NAME.fullmatch(text):
            return
        value = _WORDS[text.lower()] if text.lower() in _WORDS else _number_or_name(text)
    is_finite = not isinstance(value, float) or math.isfinite(value)
    if is_finite and (value is None or isinstance(value, str | int | float)):
        yield plain_value(value)


def _number_or_name(text: str) -> Value:
    try:
        return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else float(text)
    except ValueError:
        return cached[1] if (cached := _HUB_CACHE.search(text)) else text.rstrip("/").rpartition("/")[2]


def config_beside(path: Path) -> Path | None:
    """The config that wandb keeps beside its copy of the console, EasyR1 beside its log, or Hydra above."""
    places, folder = [], os.path.dirname(path.absolute())
    if os.path.basename(folder) == "files":
        places.append(os.path.join(folder, "config.yaml"))
    elif os.path.basename(folder) == "console":  # SwanLab keeps one of the same form.
        places.append(os.path.join(os.path.dirname(folder), "files/config.yaml"))
    elif path.name == "experiment_log.jsonl":
        places.append(os.path.join(folder, "experiment_config.json"))  # JSON is YAML too.
    for _ in range(_HYDRA_LEVELS):
        places.append(os.path.join(folder, ".hydra/config.yaml"))
        folder = os.path.dirname(folder)
    return next(map(Path, filter(os.path.isfile, places)), None)


def read_yaml(path: Path) -> dict[str, Value]:
    """Reads the parser's events, so that no tag is built and no alias expanded. Raises ValueError."""
    import yaml

    if path.stat().st_size > MAX_YAML_BYTES:
        raise ValueError(f"it is over the limit of {MAX_YAML_BYTES // 10**6} MB")
    pairs = []
    keys: list[str | None] = []  # of each open collection. None waits for a key, and "" marks a list
    try:
        for event in yaml.parse(path.read_bytes(), getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            if isinstance(event, yaml.CollectionStartEvent):
                keys.append(None if isinstance(event, yaml.MappingStartEvent) else "")
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                keys.pop()
            elif isinstance(event, yaml.ScalarEvent) and keys:
                if keys[-1] is None:
                    keys[-1] = event.value or "?"
                    continue
                if len(keys) < 9 and all(keys):  # wandb puts each top-level setting under `value`.
                    names = (str(key) for at, key in enumerate(keys) if (at, key) != (1, "value"))
                    pairs.append((".".join(names), event.value))
            if keys and keys[-1]:
                keys[-1] = None
    except yaml.YAMLError as error:
        raise ValueError("it is not valid YAML") from error
    return listed(pairs)
