"""verl's critic runs in the actor's process, and its two stages have no ranges of their own."""

from rl_insight_tui.base.memo import regex

VALUES, CRITIC_UPDATE = "compute_values", "critic_update"
WORKER = "critic"
PROFILED_BATCH = "train_batch"  # under any profiler, if the critic's own is on
_PART = regex(r"(micro|mini)_batch\d+")


def stage_of_part(name: str) -> str | None:
    """The critic's stage that such a range belongs to, if it lies in none of the actor's."""
    match = _PART.fullmatch(name)
    return match and (VALUES if match[1] == "micro" else CRITIC_UPDATE)
