"""Advice that knows the run: it names a key, its present value and one to try, and never what is set."""

from collections.abc import Iterator, Mapping

from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.registry import GENERAL_HINTS
from rl_insight_tui.frameworks.settings import CAP, Lever, Meaning, Settings, Value, doubled

_LEVERS_NAMED = 2
# By topic, what holds in any framework that has no levers of its own for it.
_GENERAL_LEVERS = {
    "validation": (
        Lever("Validate less often", Meaning.VALIDATION_INTERVAL, doubled),
        Lever("Validate on fewer prompts"),
    ),
    "checkpoint": (
        Lever("Save less often", Meaning.CHECKPOINT_INTERVAL, doubled),
        Lever("Save to faster storage"),
    ),
    "rollout_tail": (CAP, Lever("Overlap rollout with training")),
    "at_cap": (Lever("If so many tokens are unwanted, penalise length in the reward"),),
    "imbalance": (Lever("Give every rank about the same number of tokens in each micro-batch"),),
    "pipeline_bubble": (
        Lever("Split the batch into more micro-batches, or use fewer or interleaved stages"),
    ),
    "weight_sync": (Lever("Profile a step to see whether the sync gathers, copies or wakes the engine"),),
}


def spelled(key: str, value: Value) -> str:
    """A setting as its user would type it."""
    if key.startswith("--"):
        return key if value is True else f"{key} {value}"
    return f"{key}={value}"


def _key(framework: Framework, lever: Lever, settings: Settings) -> str | None:
    if not isinstance(lever.key, Meaning):
        return lever.key
    listed = (key for key, meaning in framework.settings.items() if meaning is lever.key)
    return settings.key(lever.key) or next(listed, None)


def _applies(lever: Lever, settings: Settings) -> bool:
    return all(settings.values.get(key) in own for key, own in lever.needs.items())


def _sentence(lever: Lever, key: str | None, settings: Settings, to: Value = None) -> str | None:
    """Returns None where the run already follows the advice. `to` replaces the lever's own value."""
    if not key:
        return f"{lever.words}."
    present, wanted = settings.values.get(key), lever.to if to is None else to
    if callable(wanted):
        if isinstance(present, bool) or not isinstance(present, int | float):
            return f"{lever.words} ({key})."
        if (wanted := wanted(present)) is None:
            return None
    if key.startswith("--") and wanted is False:
        return f"{lever.words}: drop {key}." if present else None
    if present is None:
        return f"{lever.words} (try {spelled(key, wanted)})."
    if present == wanted:
        return None
    now = "off" if key.startswith("--") and present is False else present
    return f"{lever.words}: try {spelled(key, wanted)} (now {now})."


def advice(
    framework: Framework, topic: str, settings: Settings, tries: Mapping[Meaning, Value] | None = None
) -> str:
    """What to try about a topic. `tries` has values that the run's numbers suggest; None rules one out."""
    levers = framework.levers.get(topic)
    if levers is None and topic not in framework.hints:
        levers = _GENERAL_LEVERS.get(topic)
    if levers is None:
        return framework.hints.get(topic) or GENERAL_HINTS.get(topic, "")
    sentences = []
    for lever in levers:
        is_given = bool(tries and lever.key in tries)
        to = tries[lever.key] if tries and is_given and isinstance(lever.key, Meaning) else None
        if _applies(lever, settings) and not (is_given and to is None):
            sentences.append(_sentence(lever, _key(framework, lever, settings), settings, to))
    return " ".join(list(filter(None, sentences))[:_LEVERS_NAMED])


def costly_settings(framework: Framework, settings: Settings) -> Iterator[tuple[Lever, str, str]]:
    """Each lever whose setting has a value that costs time, with that setting and the advice."""
    levers = {lever.key: lever for own in framework.levers.values() for lever in own if lever.slows}
    for lever in levers.values():
        key = _key(framework, lever, settings)
        is_known = key and settings.values.get(key) is not None and _applies(lever, settings)
        if key and is_known and (sentence := _sentence(lever, key, settings)):
            yield lever, spelled(key, settings.values[key]), sentence
