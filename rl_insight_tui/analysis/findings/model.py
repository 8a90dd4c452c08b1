"""What detectors report, and the findings that their reports add up to."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass

import polars as pl

from rl_insight_tui.base.text import duration
from rl_insight_tui.store.run import Lane
from rl_insight_tui.store.schema import FINDINGS


@dataclass(frozen=True)
class Finding:
    kind: str
    ranks: tuple[int, ...]
    lanes: tuple[str, ...]
    steps: tuple[int, ...]
    phase: str | None  # None between phases, and when the cause spans several
    start_ns: int  # with `duration_ns`, the worst occurrence
    duration_ns: int
    lost_ns: int  # lane-time, summed over lanes and occurrences
    share: float
    message: str
    hint: str
    step_ns: int | None = None  # the mean length of the steps that it struck
    estimated_step_ns: int | None = None  # the same, had it not


@dataclass
class Occurrence:
    """One cause striking once. Those of a kind with the same `cause` become one finding."""

    kind: str
    cause: Hashable
    lanes: Sequence[Lane]
    step: int | None
    phase: str | None
    start_ns: int
    end_ns: int
    lost_ns: int
    delay_ns: int  # how much longer it made its pool's step
    # Given all occurrences, the worst first, returns the message and the hint. It is called only for
    # findings that are shown, so it may read events.
    explain: Callable[[Sequence["Occurrence"]], tuple[str, str]]
    counts: tuple[int, ...] = ()  # evidence, for `explain` to add up
    can_estimate: bool = True  # whether its step would be shorter by `delay_ns` without it


def findings_frame(findings: Iterable[Finding]) -> pl.DataFrame:
    return pl.DataFrame([asdict(finding) for finding in findings], FINDINGS)


def lanes_of(occurrences: Iterable[Occurrence]) -> list[Lane]:
    return list(dict.fromkeys(lane for occurrence in occurrences for lane in occurrence.lanes))


def summed_counts(occurrences: Iterable[Occurrence]) -> list[int]:
    return [sum(column) for column in zip(*(occurrence.counts for occurrence in occurrences), strict=True)]


def how_long(occurrences: Sequence[Occurrence]) -> str:
    """`for 2 s`, or `3 times, at worst for 2 s`."""
    took = duration(occurrences[0].end_ns - occurrences[0].start_ns)
    return f"for {took}" if len(occurrences) == 1 else f"{len(occurrences):,} times, at worst for {took}"
