"""The frameworks that we know, and the questions that are asked of all of them."""

import copyreg
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import PurePath

from rl_insight_tui.frameworks import engines
from rl_insight_tui.frameworks.areal import AREAL
from rl_insight_tui.frameworks.classic import CLEANRL, SB3
from rl_insight_tui.frameworks.easyr1 import EASYR1
from rl_insight_tui.frameworks.framework import Framework, PathFacts
from rl_insight_tui.frameworks.nemo_rl import NEMO_RL
from rl_insight_tui.frameworks.openrlhf import OPENRLHF
from rl_insight_tui.frameworks.phases import SHORT_NAMES, STAGES
from rl_insight_tui.frameworks.rllib import RLLIB
from rl_insight_tui.frameworks.roll import ROLL
from rl_insight_tui.frameworks.skyrl import SKYRL
from rl_insight_tui.frameworks.slime import SLIME
from rl_insight_tui.frameworks.trl import TRL, TRL_PPO
from rl_insight_tui.frameworks.verl import VERL
from rl_insight_tui.frameworks.verl.paths import own_name

# The first naming rule that fits a file wins.
FRAMEWORKS = (VERL, EASYR1, SLIME, NEMO_RL, RLLIB, AREAL, SKYRL, ROLL, OPENRLHF, TRL, TRL_PPO, SB3, CLEANRL)
UNKNOWN = Framework("unknown")
# What is said where a framework has nothing more exact to say.
GENERAL_HINTS = {
    "rollout_tail": "Cap the longest responses, or overlap rollout with training.",
    "rollout_launches": "Let the engine replay graphs instead of running eagerly.",
    "straggler": "Check that device for throttling, or for more work.",
    "driver": "Nothing recorded covers the gap. Profile with stacks to see what the host was doing.",
    "no_shapes": "Record them with record_shapes=True in the profiler.",
    "no_memory": "Profile with profile_memory=True.",
    "validation": "Validate less often, or on less data.",
    "starved_trainer": "Give rollout more of the GPUs, or let it run further ahead of training.",
    "starved_rollout": "Give training more of the GPUs, or let rollout run further ahead of it.",
    "untimed": "Time what runs between two steps, such as loading data, logging or moving models.",
    "gen_batches": "Drop the prompts that are always or never solved beforehand, so fewer are filtered.",
    "checkpoint": "Save less often, or to faster storage.",
}
_BY_NAME = {each.name: each for each in FRAMEWORKS}
_STAGE_OF_RANGE = {name: name for name in STAGES} | {
    name: phase for each in FRAMEWORKS for name, phase in each.range_phases.items()
}
_PHASE_OF_TIMER = {name: phase for each in FRAMEWORKS[::-1] for name, phase in each.logs.phases.items()}


def framework_named(name: str | None) -> Framework:
    return _BY_NAME.get(name or "", UNKNOWN)


# A framework holds lambdas, so it goes to a worker by its name.
copyreg.pickle(Framework, lambda framework: (framework_named, (framework.name,)))


def framework_of(stated: Iterable[str | None], phases: Iterable[str]) -> Framework:
    """The one that file names or logs state. Our stages are verl's labels, so alone they mean verl."""
    if name := next(filter(None, stated), None):
        return framework_named(name)
    return VERL if any(map(known_stage, phases)) else UNKNOWN


def framework_of_keys(keys: Collection[str]) -> Framework:
    """The one that knows most of a log's timers. Among equals, a key that only one logs decides."""
    return _framework_of_keys(frozenset(keys))


@lru_cache(16)  # The runs of a sweep log the same keys.
def _framework_of_keys(keys: frozenset[str]) -> Framework:
    def evidence(each: Framework) -> tuple[int, bool]:
        return each.logs.known_timers(keys), bool(
            each.logs.mark_key and any(map(each.logs.mark_key.match, keys))
        )

    return max((UNKNOWN, *FRAMEWORKS), key=evidence)


def hint(framework: Framework, topic: str) -> str:
    return framework.hints.get(topic) or GENERAL_HINTS[topic]


def known_stage(name: str) -> str | None:
    return _STAGE_OF_RANGE.get(name)


def matched_stage(name: str) -> str | None:
    """For a range that is known only by a pattern."""
    patterns = (item for each in FRAMEWORKS for item in each.range_patterns.items())
    return next((stage for pattern, stage in patterns if pattern.fullmatch(name)), None)


def phases_named(names: Iterable[str]) -> set[str]:
    """What the user may mean: a phase under any of its spellings, its timer, or its short name."""
    wanted = set(names)
    by_short_name = {phase for phase, short in SHORT_NAMES.items() if short in wanted}
    return wanted | by_short_name | {known_stage(name) or _PHASE_OF_TIMER.get(name, name) for name in wanted}


def path_facts(path: PurePath) -> PathFacts:
    name = own_name(path.name)
    named = (replace(facts, framework=each.name) for each in FRAMEWORKS if (facts := each.read_name(name)))
    facts = engines.skipped(name) or next(named, None) or engines.read_name(name)
    for each in FRAMEWORKS:
        facts = each.read_folders(path, facts)
    return facts
