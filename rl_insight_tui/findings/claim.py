"""A rule on the timeline, and the claims that it makes. The claims of one cause add up to a finding."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import Enum, auto
from statistics import median_low
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from rl_insight_tui.analysis.ranks.phase_groups import PhaseGroup, RankPhase
from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings.evidence import Evidence
from rl_insight_tui.store.lane_time import NO_LANE_TIME, LaneTime
from rl_insight_tui.store.run import Lane, Run

_Facts = TypeVar("_Facts")
_Facts_co = TypeVar("_Facts_co", covariant=True)


class Repair(Enum):
    """What a fix would do to a step, for a claim that has no `Change` of its own."""

    REMOVE_TIME = auto()  # the replay takes the claim's `time` out of the lanes' work and transfers
    REMOVE_DELAY = auto()  # the step is shorter by `delay_ns`; the replay holds no such dependency
    UNKNOWN = auto()  # the finding gets no saving


@dataclass(frozen=True, eq=False)
class Claim(Generic[_Facts_co]):
    """A cause that strikes once. The claims of a kind that have the same `cause` become one finding."""

    kind: str
    cause: Hashable
    facts: _Facts_co  # the rule's own typed evidence, which no other rule reads
    _: KW_ONLY
    lanes: Sequence[Lane] = ()
    step: int | None = None
    phase: str | None = None
    start_ns: int = 0  # with `end_ns`, where the explorer jumps to
    end_ns: int = 0
    time: LaneTime = NO_LANE_TIME  # what it cost. Where claims overlap, the earlier gets the time
    delay_ns: int = 0  # how much longer it made its pool's step
    repair: Change | Repair = Repair.REMOVE_TIME
    own_ns: Mapping[RankPhase, int] = field(default_factory=dict)  # of ranks' own time, what it explains


class KnockOn(NamedTuple):
    """The further time that an earlier claim cost, such as another pool's wait. It makes no new finding."""

    claim: Claim[object]
    time: LaneTime


# The claims settled so far, in their order, each with the lane-time that it was charged.
Ledger: TypeAlias = Mapping[Claim[object], int]


@dataclass(frozen=True, eq=False)
class Rule(Generic[_Facts]):
    """A way to find one kind of loss. Both functions are pure."""

    # Gets the evidence that is still unexplained.
    claims: Callable[[Evidence, Ledger], Iterable[Claim[_Facts] | KnockOn]]
    # Gets the claims of a finding, the worst first, and returns its message and its hint. It is called only
    # for findings that are shown, so it may read events.
    explain: Callable[[Evidence, Sequence[Claim[_Facts]]], tuple[str, str]]
    meanings: Mapping[str, str] = field(default_factory=dict)  # for `explain`, of the kinds that it brings
    _: KW_ONLY
    names_lanes: bool = True  # False: the claims' lanes only waited, and the finding lists none
    is_ceiling: bool = False  # no fix wins all of the time, so the saving is only a bound
    is_always_shown: bool = False  # however little it costs


class PhaseLoss(NamedTuple):
    """The time that some ranks lost in a phase, and the time that they spent in it. Both are lane-time."""

    lost_ns: int
    took_ns: int

    @staticmethod
    def of(losses: Mapping[RankPhase, Intervals]) -> "PhaseLoss":
        return PhaseLoss(sum(time.total_ns for time in losses.values()), sum(r.took_ns for r in losses))

    @staticmethod
    def summed(losses: Iterable["PhaseLoss"]) -> "PhaseLoss":
        return PhaseLoss(*map(sum, zip(*losses, strict=True)))

    @property
    def percent(self) -> str:
        return percent(self.lost_ns, self.took_ns)


def worst_of(losses: Mapping[RankPhase, Intervals]) -> RankPhase:
    return max(losses, key=lambda rank: losses[rank].total_ns)


def phase_claim(
    kind: str, run: Run, group: PhaseGroup, losses: Mapping[RankPhase, Intervals], facts: _Facts
) -> Claim[_Facts]:
    """Returns the claim that some ranks each lose time inside one phase of one step."""
    worst = worst_of(losses)
    return Claim(
        kind,
        (group.pool, group.phase),
        facts,
        lanes=[rank.lane for rank in losses],
        step=group.step,
        phase=group.phase,
        start_ns=worst.start_ns,
        end_ns=worst.finish_ns,
        time=LaneTime.of(run, {rank.lane: time for rank, time in losses.items()}),
        delay_ns=median_low(time.total_ns for time in losses.values()),
    )


def with_waits(
    claim: Claim[_Facts], evidence: Evidence, group: PhaseGroup, late: list[RankPhase], at_most_ns: int
) -> Claim[_Facts]:
    """Adds to a claim's time the other ranks' waiting for the `late` ones."""
    waits = evidence.waits_for(group, late, evidence.calls.held_up_by(late), at_most_ns)
    return replace(claim, time=LaneTime.joined([claim.time, evidence.lane_time(waits)]))


def lanes_of(claims: Iterable[Claim[object]]) -> list[Lane]:
    return list(dict.fromkeys(lane for claim in claims for lane in claim.lanes))


def how_long(claims: Sequence[Claim[object]]) -> str:
    """Returns `for 2 s`, or `3 times, at worst for 2 s`."""
    took = duration(claims[0].end_ns - claims[0].start_ns)
    return f"for {took}" if len(claims) == 1 else f"{len(claims):,} times, at worst for {took}"
