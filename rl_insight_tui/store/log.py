"""A run's log, and where its timers lie when its steps are laid end to end."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
import numpy as np

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.base.text import duration, many, rate
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.registry import UNKNOWN, framework_named
from rl_insight_tui.frameworks.series import MAX_VALUE, Column, Series
from rl_insight_tui.frameworks.settings import Settings
from rl_insight_tui.frameworks.timers import ENV_STEP, RESPONSE_LENGTH, Timer, TimerLog
from rl_insight_tui.loader.discovery.walk import Source
from rl_insight_tui.store.job import Job

LANE_MARK = "~"  # It begins the label of the lane that draws a log.
_QUICK_STEP_NS = 100_000_000


@dataclass(frozen=True, eq=False)
class Log:
    """What a run logged, with one row for each step, and which of the rows are on screen."""

    source: Source  # the main one of its files
    timers: TimerLog
    name: str
    series: Series = field(default_factory=Series)  # every logged number, with one row for each step
    samples: Series = field(default_factory=Series)  # of its host's GPUs
    format: str = ""  # of its main source
    job: Job = field(default_factory=Job)  # of the run that wrote it
    lane: str | None = None  # the lane that draws it, or the traced one whose steps it times
    is_joined: bool = False
    run_steps: dict[int, int] = field(default_factory=dict)  # by row: the step of the run that it describes
    # By row: all the traced steps that it sums, where they are several.
    covered_steps: dict[int, tuple[int, ...]] = field(default_factory=dict)
    kept: tuple[int, ...] = ()  # the rows that pass the filters

    @property
    def framework(self) -> Framework:
        return framework_named(self.timers.framework)

    @property
    def settings(self) -> Settings:
        return self.job.settings

    @cached_property
    def shown_rows(self) -> list[int]:
        """Returns the rows that describe the run on screen."""
        return list(self.run_steps or self.kept)

    @cached_property
    def steps(self) -> Ints:
        return ints(self.timers.steps)

    @cached_property
    def first_steps(self) -> Ints:
        """Returns, for each row, the first of the steps that it stands for."""
        return np.maximum(self.steps - ints(self.timers.covers.round()) + 1, np.minimum(self.steps, 1))

    @cached_property
    def is_paced(self) -> bool:
        """Whether it is judged by its pace, as its steps are too quick or nobody said what is in them."""
        is_guessed = all(
            timer.occasional or timer.phase in (None, timer.name) for timer in self.timers.timers
        )
        return self.is_quick or (self.framework is UNKNOWN and is_guessed)

    @cached_property
    def is_quick(self) -> bool:
        """Whether its steps are too short to speak of one."""
        is_short = self.timers.total_ns < _QUICK_STEP_NS * self.timers.covers.sum()
        return self.timers.whole.name == ENV_STEP or (self.framework is UNKNOWN and bool(is_short))

    def pace(self, step_ns: float, is_bare: bool = False) -> str:
        """Words a pace, as in "250 env steps a second" or "4.00 s an iteration", or only its figure."""
        noun = self.timers.whole.name
        if self.is_quick:
            return rate(1e9 / max(step_ns, 1)) + ("" if is_bare else f" {many(noun)} a second")
        return duration(step_ns) + ("" if is_bare else f" {'an' if noun[0] in 'aeiou' else 'a'} {noun}")

    def values(self, column: Column) -> Floats:
        """By row, the last value that a key had in its steps. NaN where there is none."""
        return self.series.latest(column, self.steps, self.timers.covers)

    def has(self, *keys: Key) -> bool:
        """Whether it logged a key with any of these meanings."""
        return any(self.framework.logs.column(self.series, key) for key in keys)

    def logged(self, key: Key) -> Floats:
        """Returns each row's value of the key that has this meaning, or NaN where there is none."""
        if key not in self._logged:
            if column := self.framework.logs.column(self.series, key):
                is_mean = (
                    key in (Key.LENGTH_MEAN, Key.AT_CAP, Key.REWARD) and self.framework.logs.outside_step
                )
                values = (
                    self.series.means(column, self.steps, self.timers.covers)
                    if is_mean
                    else self.values(column)
                )
            elif key is Key.LENGTH_MEAN and (stored := self.timers.measure(RESPONSE_LENGTH)):
                values = np.array(stored.values, np.float64)  # An early export has it, and no logged keys.
            else:
                return np.full(len(self.steps), np.nan)
            values = np.where(np.abs(values) < 1 / MAX_VALUE, 0, values)  # A ratio to less would overflow.
            self._logged[key] = np.where(np.abs(values) < MAX_VALUE, values, np.nan)
        return self._logged[key].copy()

    @cached_property
    def _logged(self) -> dict[Key, Floats]:
        return {}


class Placed(msgspec.Struct, frozen=True, eq=False):
    """A timer, or what its children leave of it, in every step of the log."""

    timer: Timer
    starts_ns: Ints  # from the start of the first step
    took_ns: Ints
    phase: str | None = None


def placed_timers(log: TimerLog) -> list[Placed]:
    """Places the timers in time, with the whole step first, and a parent before its children."""
    whole_ns = log.lengths_ns
    placed = [Placed(log.whole, whole_ns.cumsum() - whole_ns, whole_ns)]
    for parent in placed:
        key, from_ns, room_ns = parent.timer.key, parent.starts_ns, parent.took_ns
        children = [
            timer for timer in log.children(None if parent.timer is log.whole else key) if timer.stacked
        ]
        # Rounding and smoothing can make the parts a little longer than their whole.
        if not children:
            continue
        end_ns, scale = from_ns + room_ns, np.ones(1)
        if any(timer.basis != "exact" for timer in children):
            scale = np.minimum(1, room_ns / np.maximum(sum(timer.spent for timer in children), 1))
        for timer in children:
            took_ns = np.minimum((timer.spent * scale).round().astype(np.int64), end_ns - from_ns)
            placed.append(Placed(timer, from_ns, took_ns, timer.phase))
            from_ns = from_ns + took_ns
    return placed


def step_parts(log: TimerLog, phase_of: Callable[[Timer], str | None] = lambda t: t.phase) -> list[Placed]:
    """Stretches that fill every step and never overlap, in order. Each has one phase, or none."""
    placed = placed_timers(log)

    def parts(own: Placed, phase: str | None) -> Iterator[Placed]:
        key, phase = None if own.timer is log.whole else own.timer.key, phase_of(own.timer) or phase
        children = [each for each in placed[1:] if each.timer.parent == key]
        inner = [part for child in children for part in parts(child, phase)]
        if all(part.phase == phase for part in inner) and (phase or key):
            inner = []
        yield from inner
        used_ns = sum(part.took_ns for part in inner)
        yield Placed(own.timer, own.starts_ns + used_ns, own.took_ns - used_ns, phase)

    return list(parts(placed[0], None))
