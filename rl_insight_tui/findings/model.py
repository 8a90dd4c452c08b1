"""A finding is a ranked, explained loss of time."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

import polars as pl

from rl_insight_tui.analysis.replay.change import Change

FINDINGS = pl.Schema(
    {
        "kind": pl.String(),
        "ranks": pl.List(pl.Int64),
        "lanes": pl.List(pl.String),
        "steps": pl.List(pl.Int64),
        "phase": pl.String(),
        **dict.fromkeys(("start_ns", "duration_ns", "lost_ns"), pl.Int64()),
        "share": pl.Float64(),
        **dict.fromkeys(("message", "hint"), pl.String()),
        **dict.fromkeys(("step_ns", "estimated_step_ns", "saves_ns"), pl.Int64()),
        "is_ceiling": pl.Boolean(),
    }
)


class Course(StrEnum):
    """How a loss goes over the run."""

    STEADY = auto()  # It is in every step, or comes back at a fixed interval.
    SPIKE = auto()
    SHIFT = auto()
    DRIFT = auto()


@dataclass(frozen=True)
class Finding:
    kind: str
    ranks: tuple[int, ...]
    lanes: tuple[str, ...]
    steps: tuple[int, ...]
    phase: str | None  # None between phases, and when the cause spans several
    start_ns: int  # with `duration_ns`, the worst claim
    duration_ns: int
    lost_ns: int  # lane-time, summed over lanes and claims
    share: float
    message: str
    hint: str
    step_ns: int | None = None  # the mean length of the steps that it struck
    estimated_step_ns: int | None = None  # the same, had it not
    saves_ns: int | None = None  # wall time off the mean of all steps
    is_ceiling: bool = False  # the saving is at most this
    course: Course = Course.STEADY
    is_rare: bool = False  # It lies in steps that the mean step leaves out, and so has no saving.
    change: Change | None = field(default=None, compare=False, repr=False)  # what the replay did for that

    def as_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FINDINGS}


def findings_frame(findings: Iterable[Finding]) -> pl.DataFrame:
    return pl.DataFrame([finding.as_json() for finding in findings], FINDINGS)
