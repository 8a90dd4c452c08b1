"""A lane's idle causes, read once for the account and the rules alike."""

from dataclasses import dataclass, field

from rl_insight_tui.base.memo import once_each
from rl_insight_tui.store.idle_causes import IdleCauses, idle_causes
from rl_insight_tui.store.run import Lane, Run

_KEPT_INTERVALS = 4_000_000  # 64 MB. Further lanes are read again each time


@dataclass
class _Kept:
    lanes: dict[Lane, IdleCauses] = field(default_factory=dict)
    intervals: int = 0


@once_each
def _kept(run: Run) -> _Kept:
    return _Kept()


def kept_causes(run: Run, lane: Lane) -> IdleCauses:
    kept = _kept(run)
    if lane in kept.lanes:
        return kept.lanes[lane]
    found = idle_causes(run, lane)
    kept.intervals += sum(map(len, found))
    if kept.intervals <= _KEPT_INTERVALS:
        kept.lanes[lane] = found
    return found
