"""slime: its file names."""

import re

from rl_insight_tui.frameworks.framework import NUMBER, Framework, PathFacts

_NAME = re.compile(rf"train_(?P<target>overall|actor|log_probs)_rank_(?P<rank>{NUMBER})\.")
_STAGES = {"actor": "actor_update", "log_probs": "actor_compute_log_prob"}


def _read_name(name: str) -> PathFacts | None:
    match = _NAME.match(name)
    return match and PathFacts(
        rank=int(match["rank"]), stage=_STAGES.get(match["target"]), looks_like_trace=True
    )


SLIME = Framework("slime", read_name=_read_name)
