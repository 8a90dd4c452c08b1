"""What a rule on a log's steps finds: one cause, and the time that it cost in each step."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TypeAlias

import numpy as np

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.findings.model import Course
from rl_insight_tui.frameworks.timers import Timer
from rl_insight_tui.store.log import Log

SLOW_STEP = "slow_step"


@dataclass(frozen=True, eq=False)
class Loss:
    """One cause of lost time, which becomes one finding."""

    kind: str
    lost_ns: Floats  # It has a value for each row of the log.
    phase: str | None
    message: str
    hint: str
    _: KW_ONLY
    course: Course = Course.STEADY
    is_ceiling: bool = False  # No fix wins all of it.
    can_estimate: bool = True  # If not, the finding gets no saving.
    needs_no_timeline: bool = False  # Beside a timeline, one of its rules says this better.
    # A steady loss that lies inside these timers gets only its share of what the changes left of them.
    within: Sequence[Timer] = ()
    # A change of whole steps says here how it divides among the phases.
    by_phase: Mapping[str | None, Floats] = field(default_factory=dict)
    short: str = ""  # It is the verdict's sentence, where the message is too long for that.
    shown_in: Ints | None = None  # With these rows it is a finding although it loses no known time.
    may_lead: bool = True  # If not, its evidence is too weak for the verdict.
    matters: bool = True  # If not, as with a warm-up, it only keeps its time from the other rules.

    @property
    def brief(self) -> str:
        return self.short or self.message


StepRule: TypeAlias = Callable[[Log], Iterable[Loss]]


def in_rows(log: Log, rows: Ints | Sequence[int], lost_ns: Floats) -> Floats:
    """The losses of some rows, as a value for each row of the log."""
    found = np.zeros(len(log.steps))
    found[list(rows)] = np.nan_to_num(lost_ns).clip(0)
    return found


def ceiling(
    log: Log,
    kind: str,
    rows: Ints,
    lost_ns: Floats,
    within: Sequence[Timer],
    message: str,
    hint: str,
    short: str = "",
) -> Loss:
    """A steady loss inside some timers, of which a fix would win only a part. `lost_ns` is by `rows`."""
    phases = {timer.phase for timer in within}
    phase = phases.pop() if len(phases) == 1 else None
    return Loss(
        kind, in_rows(log, rows, lost_ns), phase, message, hint, is_ceiling=True, within=within, short=short
    )
