"""What rules claim, and the findings that their claims add up to."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from statistics import median_low
from typing import Any, TypeAlias

import polars as pl

from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.analysis.ranks.phase_groups import PhaseGroup, RankPhase
from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import duration
from rl_insight_tui.store.lane_time import NO_LANE_TIME, LaneTime
from rl_insight_tui.store.run import Lane, Run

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
    change: Change | None = field(default=None, compare=False, repr=False)  # what the replay did for that

    def as_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FINDINGS}


Explain: TypeAlias = Callable[[Sequence["Claim"]], tuple[str, str]]


@dataclass(frozen=True, eq=False)
class Claim:
    """One cause striking once. Those of a kind with the same `cause` become one finding."""

    kind: str
    cause: Hashable
    _: KW_ONLY
    lanes: Sequence[Lane] = ()  # the ones that it names
    step: int | None = None
    phase: str | None = None
    start_ns: int = 0
    end_ns: int = 0
    time: LaneTime = NO_LANE_TIME  # what it cost. Where claims overlap, the earlier gets the time
    delay_ns: int = 0  # how much longer it made its pool's step
    # Given all the claims of a finding, the worst first, returns the message and the hint. It is called
    # only for findings that are shown, so it may read events.
    explain: Explain
    counts: tuple[int, ...] = ()  # evidence, for `explain` to add up
    can_estimate: bool = True  # False: no saving is given
    is_ceiling: bool = False  # no fix wins all of it, so its saving is only a bound
    names_lanes: bool = True  # False: its lanes only waited, and the finding lists none
    change: Change | None = None  # its repair. None: `time` is taken out of own work and transfers
    steps: tuple[int, ...] = ()  # all that it struck, where one claim stands for many
    saves_ns: int | None = None  # off the mean step, where the rule knows that without a replay
    own_ns: Mapping[RankPhase, int] = field(default_factory=dict)  # of its culprits' time, what it explains
    extends: "Claim | None" = None  # an earlier claim, whose knock-on effect this one is
    replaces: tuple["Claim", ...] = ()  # earlier claims on the same delay, which this one explains better
    logged_ns: Mapping[int, float] = field(default_factory=dict)  # from a log: the loss, by row
    lost_ns: int = 0  # lane-time. A rule gives only what `time` cannot hold, and settling adds the rest


def saying(message: str, hint: str) -> Explain:
    return lambda claims: (message, hint)


def logged_claim(
    kind: str, cause: Hashable, logged_ns: Mapping[int, float], phase: str | None, message: str, hint: str
) -> Claim:
    """A loss that a log shows. It has no place on a lane until `logs.py` gives it one."""
    return Claim(kind, cause, phase=phase, explain=saying(message, hint), logged_ns=logged_ns)


def worst_of(losses: Mapping[RankPhase, Intervals]) -> RankPhase:
    return max(losses, key=lambda part: losses[part].total_ns)


def phase_claim(
    kind: str, run: Run, group: PhaseGroup, losses: Mapping[RankPhase, Intervals], explain: Explain
) -> Claim:
    """Some ranks each lose time inside their part of one phase. `counts` are that time, and their parts'."""
    worst, lost_ns = worst_of(losses), [time.total_ns for time in losses.values()]
    return Claim(
        kind,
        (group.pool, group.phase),
        lanes=[part.lane for part in losses],
        step=group.step,
        phase=group.phase,
        start_ns=worst.start_ns,
        end_ns=worst.finish_ns,
        time=LaneTime.of(run, {part.lane: time for part, time in losses.items()}),
        delay_ns=median_low(lost_ns),
        explain=explain,
        counts=(sum(lost_ns), sum(part.took_ns for part in losses)),
    )


def with_waits(
    claim: Claim, evidence: Evidence, group: PhaseGroup, late: list[RankPhase], at_most_ns: int
) -> Claim:
    """It also costs the other ranks' waiting for these."""
    waits = evidence.waits_for(group, late, evidence.calls.held_up_by(late), at_most_ns)
    return replace(claim, time=LaneTime.joined([claim.time, evidence.lane_time(waits)]))


def findings_frame(findings: Iterable[Finding]) -> pl.DataFrame:
    return pl.DataFrame([finding.as_json() for finding in findings], FINDINGS)


def lanes_of(claims: Iterable[Claim]) -> list[Lane]:
    return list(dict.fromkeys(lane for claim in claims for lane in claim.lanes))


def summed_counts(claims: Iterable[Claim]) -> list[int]:
    return [sum(column) for column in zip(*(claim.counts for claim in claims), strict=True)]


def how_long(claims: Sequence[Claim]) -> str:
    """`for 2 s`, or `3 times, at worst for 2 s`."""
    took = duration(claims[0].end_ns - claims[0].start_ns)
    return f"for {took}" if len(claims) == 1 else f"{len(claims):,} times, at worst for {took}"
