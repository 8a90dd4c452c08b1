"""The faults that a scenario can plant. `steps=None` means every step."""

from dataclasses import dataclass
from typing import ClassVar, Literal

ROLLOUT = "rollout_generate"
LOG_PROB = "actor_compute_log_prob"
REF_LOG_PROB = "ref_compute_log_prob"
UPDATE = "actor_update"
VALUES, CRITIC_UPDATE = "compute_values", "critic_update"
TRAINING_PHASES = (LOG_PROB, REF_LOG_PROB, UPDATE)


@dataclass(frozen=True, kw_only=True)
class Fault:
    kind: ClassVar[str]
    steps: tuple[int, ...] | None = None

    def hits(self, step: int) -> bool:
        return self.steps is None or step in self.steps


@dataclass(frozen=True, kw_only=True)
class LongTail(Fault):
    """The replica that holds `rank` decodes for `extra_share` of a rollout longer than the others."""

    kind: ClassVar[str] = "long_tail"
    rank: int
    extra_share: float = 0.6


@dataclass(frozen=True, kw_only=True)
class Straggler(Fault):
    """One rank's kernels take `factor` times as long. `phase=None` means every training phase."""

    kind: ClassVar[str] = "straggler"
    rank: int
    factor: float = 1.4
    phase: str | None = UPDATE


@dataclass(frozen=True, kw_only=True)
class Imbalance(Fault):
    """In each micro-batch one rank has `factor` times the work, and the ranks take turns at that."""

    kind: ClassVar[str] = "imbalance"
    factor: float = 1.5
    phase: str = UPDATE


@dataclass(frozen=True, kw_only=True)
class Stall(Fault):
    """One rank's host sits in `operator` in the middle of a phase, and its device drains."""

    kind: ClassVar[str] = "stall"
    rank: int
    duration_ns: int = 150_000_000
    phase: str = UPDATE
    operator: str = "aten::_pin_memory"


@dataclass(frozen=True, kw_only=True)
class Bubble(Fault):
    """Every trainer waits for the driver before the training phase `before`.

    A discrete run records nothing between phases, so there the wait opens the phase instead.
    Right after an engine's rollout, no trace can tell it from the writing of the engine's file.
    """

    kind: ClassVar[str] = "bubble"
    duration_ns: int = 100_000_000
    before: str = UPDATE


@dataclass(frozen=True, kw_only=True)
class LaunchBound(Fault):
    """A training phase runs as kernels of `kernel_ns`, each launched `gap_ns` too late.

    The number of events is the phase's length over `kernel_ns`, so raise both times for long steps.
    """

    kind: ClassVar[str] = "launch_bound"
    phase: str = LOG_PROB
    ranks: tuple[int, ...] | None = None
    kernel_ns: int = 50_000
    gap_ns: int = 80_000


@dataclass(frozen=True, kw_only=True)
class ExposedComm(Fault):
    """Each layer's weight transfer outlasts the compute that should hide it, by `extra_share` of it."""

    kind: ClassVar[str] = "exposed_comm"
    phase: str = UPDATE
    extra_share: float = 0.5


@dataclass(frozen=True, kw_only=True)
class StarvedPool(Fault):
    """The other pool takes `extra_share` longer, so the `waiting` pool idles. Needs separate pools."""

    kind: ClassVar[str] = "starved_pool"
    waiting: Literal["train", "rollout"] = "train"
    extra_share: float = 0.5


@dataclass(frozen=True, kw_only=True)
class SlowStep(Fault):
    """Every rank's work takes `factor` times as long. `phase=None` means the whole step.

    With `drift`, the factor grows evenly from 1 in the run's first step to `factor` in its last.
    """

    kind: ClassVar[str] = "slow_step"
    factor: float = 2.0
    phase: str | None = None
    drift: bool = False


@dataclass(frozen=True, kw_only=True)
class ClockSkew(Fault):
    """The clock of host number `host` is ahead by `offset_ns` for the whole run."""

    kind: ClassVar[str] = "clock_skew"
    host: int
    offset_ns: int = 50_000_000
