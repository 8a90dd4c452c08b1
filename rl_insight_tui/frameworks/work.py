"""What kind of work a timer holds, by its framework's declarations or else by the words of its name."""

from enum import Enum, auto
from functools import lru_cache

from rl_insight_tui.base.memo import regex
from rl_insight_tui.frameworks.log_rules import LogRules
from rl_insight_tui.frameworks.phases import SHORT_NAMES
from rl_insight_tui.frameworks.timers import Timer

_WORD = regex(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Forks name their own timers, so whole words have to tell.
_DRIVER_WORDS = regex(
    r"rewards?|scor(?:e|es|ing)|verif(?:y|ier|ication)|tools?|advs?|advantages?|sync|synch|weights?|broadcast"
    r"|reshard|save|checkpoints?|checkpointing|dump|logging|data|dataloader|(?:on|off)?load(?:ing)?|sleep|wake"
    r"|switch|start|eval|evaluation|test|testing|val|validat(?:e|ion)|prep|prepare|(?:pre|post)process(?:ing)?"
    r"|filter|metrics?|clear"
)
_MODEL_WORDS = regex(
    r"gen|generat(?:e|ion|ing)|rollouts?|sampl(?:e|ing)|infer(?:ence)?|train(?:ing)?|learn(?:er|ing)?|update"
    r"|forward|fwd|backward|bwd|optimizer|logps?|logprobs?|probs?|policy|actor|critic|ref|teacher|values|loss"
)


class Work(Enum):
    MODEL = auto()  # A model generates or learns, so the time grows with the tokens.
    DRIVER = auto()
    UNKNOWN = auto()


def is_declared(rules: LogRules, timer: Timer) -> bool:
    """Whether the framework, or the user, has said what a timer is."""
    return timer.name in rules.phases or timer.phase != timer.name or timer.phase in SHORT_NAMES


@lru_cache(1024)
def _words_in(phase: str) -> tuple[bool, bool]:
    """Whether a name has a word of the driver's work, and one of a model's."""
    words = [word.lower() for word in _WORD.findall(phase)]
    return any(map(_DRIVER_WORDS.fullmatch, words)), any(map(_MODEL_WORDS.fullmatch, words))


def work_of(rules: LogRules, timer: Timer) -> Work:
    if not timer.phase:
        return Work.UNKNOWN
    if timer.occasional or timer.waits:
        return Work.DRIVER
    if timer.name in (*rules.model_timers, *rules.generating):
        return Work.MODEL
    has_driver, has_model = _words_in(timer.phase)
    if is_declared(rules, timer):
        return Work.DRIVER if has_driver else Work.MODEL
    if has_driver == has_model:
        return Work.UNKNOWN
    return Work.DRIVER if has_driver else Work.MODEL
