"""The phase of a job that a function's name gives away."""

from functools import lru_cache

from rl_insight_tui.frameworks.phases import START_UP
from rl_insight_tui.frameworks.registry import FRAMEWORKS
from rl_insight_tui.frameworks.signs import CHECKPOINT

_CALLS = {
    "save_checkpoint": CHECKPOINT,
    "save_model": CHECKPOINT,
    "save_pretrained": CHECKPOINT,
    "load_checkpoint": START_UP,
    "init_process_group": START_UP,
    "from_pretrained": START_UP,
} | {part: phase for each in FRAMEWORKS for part, phase in each.job.calls.items()}
CALLS_PATTERN = "|".join(_CALLS)


@lru_cache(4096)
def phase_of_call(function: str) -> str | None:
    return next((phase for part, phase in _CALLS.items() if function.endswith(part)), None)
