"""What the rest of the product may ask about a framework."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import PurePath

import msgspec

from rl_insight_tui.frameworks.log_rules import LogRules
from rl_insight_tui.frameworks.settings import Lever, Meaning, Settings, Value, plain_key
from rl_insight_tui.frameworks.signs import JobRules

NUMBER = r"\d{1,9}"  # in a file's name


@dataclass(frozen=True)
class PathFacts:
    rank: int | None = None  # global
    world_size: int | None = None
    step: int | None = None
    stage: str | None = None
    worker: str | None = None
    host: str | None = None
    pid: int | None = None
    engine: str | None = None  # names a second group of replicas, such as a reward model's
    replica: int | None = None
    local_rank: int | None = None  # within a rollout engine
    engine_copy: int | None = None  # an engine's data-parallel index
    pipeline_stage: int | None = None  # of a trainer, as in `pp1-dp0`
    data_parallel_rank: int | None = None  # of a trainer
    is_window: bool = False  # one of the files of a profiler's `schedule`
    continues_step: bool = False  # a later part of a capture that was written in several files
    skip_reason: str | None = None
    looks_like_trace: bool = False
    framework: str | None = None  # whose naming rule it follows

    @property
    def trains_policy(self) -> bool:
        """Its worker is the actor, alone or with other roles, as in `actor_rollout_ref`."""
        return (self.worker or "").startswith("actor")


class Framework(msgspec.Struct, frozen=True):
    name: str
    # Its profiler ranges, and the phases that they are. A pattern must match the whole name.
    range_phases: Mapping[str, str] = {}
    range_patterns: Mapping[re.Pattern[str], str] = {}
    # What a file's name says, or None for a name that it does not write.
    read_name: Callable[[str], PathFacts | None] = lambda name: None
    # Adds what its folders say to that, whoever named the file.
    read_folders: Callable[[PurePath, PathFacts], PathFacts] = lambda path, facts: facts
    # Whether its log and its profiles give a step the same number. Otherwise clocks pair them.
    numbers_steps_alike: bool = True
    logs: LogRules = msgspec.field(default_factory=LogRules)
    job: JobRules = msgspec.field(default_factory=JobRules)
    # The settings that matter, as its user types them. No other is ever cached, shown or exported.
    settings: Mapping[str, Meaning] = {}
    # A setting that is in force only where another, if it is known, has a certain value.
    settings_need: Mapping[str, tuple[str, str]] = {}
    # By topic, what to try, the best first. frameworks/advice.py words them for a run's own settings.
    levers: Mapping[str, tuple[Lever, ...]] = {}
    # Advice that is the same for every run, by the topics of `registry.GENERAL_HINTS`.
    hints: Mapping[str, str] = {}

    def settings_in(self, values: Mapping[str, Value]) -> Settings:
        """Those of its settings that are in force, among values that go by their `plain_key`."""
        own = {key: values[plain] for key in self.settings if (plain := plain_key(key)) in values}
        for key, (other, wanted) in self.settings_need.items():
            if own.get(other, wanted) != wanted:
                own.pop(key, None)
        return Settings(own, self.settings)
