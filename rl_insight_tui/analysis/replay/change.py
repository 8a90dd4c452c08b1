"""What a replay does differently from the recorded run. Changes combine."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from rl_insight_tui.store.lane_time import LaneTime

_LANES_NAMED = 4


class Fix(NamedTuple):
    """A repair that gives these lanes their peers' times. With no phase or step, it holds in all."""

    lanes: frozenset[str]
    phase: str | None = None
    step: int | None = None


@dataclass(frozen=True, eq=False)
class Change:
    fixes: tuple[Fix, ...] = ()
    balance: tuple[str | None, ...] = ()  # phases whose work is spread evenly; None is the time in no phase
    scale: tuple[tuple[str, float], ...] = ()  # phases, each with the factor on its time
    free_comm: bool = False
    without: tuple[LaneTime, ...] = ()  # own time and transfers that are taken out
    double_micro_batches: bool = False  # of half the size, which halves the filling and draining
    overlap_rollout: bool = False

    @staticmethod
    def joined(changes: Iterable["Change"]) -> "Change":
        parts = list(changes)
        return Change(
            tuple(dict.fromkeys(fix for part in parts for fix in part.fixes)),
            tuple(dict.fromkeys(phase for part in parts for phase in part.balance)),
            tuple(scaled for part in parts for scaled in part.scale),
            any(part.free_comm for part in parts),
            tuple(time for part in parts for time in part.without),
            any(part.double_micro_batches for part in parts),
            any(part.overlap_rollout for part in parts),
        )

    @property
    def is_bound(self) -> bool:
        """Whether the change alters the schedule, so that the real saving can only be smaller."""
        return self.overlap_rollout

    @property
    def evens_ranks(self) -> bool:
        return bool(self.fixes or self.balance)

    @property
    def is_empty(self) -> bool:
        return not any(vars(self).values())

    def describe(self) -> str:
        lanes = sorted({lane for fix in self.fixes for lane in fix.lanes}, key=lambda name: (len(name), name))
        who = ", ".join(lanes) if len(lanes) <= _LANES_NAMED else f"{len(lanes):,} ranks"
        parts = [f"{who} as quick as {'its' if len(lanes) == 1 else 'their'} peers"] if lanes else []
        parts += [f"{phase or 'the work'} spread evenly" for phase in self.balance]
        parts += [f"{phase} taking {factor:g} times as long" for phase, factor in self.scale]
        flags = {
            "free communication": self.free_comm,
            "the lost time taken out": self.without,
            "twice as many micro-batches": self.double_micro_batches,
            "rollout overlapped with training": self.overlap_rollout,
        }
        parts += [words for words, is_set in flags.items() if is_set]
        return f"with {' and '.join(parts)}" if parts else "unchanged"


NO_CHANGE = Change()
