"""The user's optional settings."""

import re
from dataclasses import dataclass
from typing import TypeAlias

# A range whose whole name matches the pattern is that phase. The first match wins.
PhaseRules: TypeAlias = tuple[tuple[re.Pattern[str], str], ...]


@dataclass(frozen=True)
class Config:
    phase_rules: PhaseRules = ()


def load_config() -> Config:
    return Config()
