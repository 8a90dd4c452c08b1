"""A run's job: each start of its processes, in order."""

from collections.abc import Callable

import msgspec
import numpy as np

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.stats import Floats
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.registry import FRAMEWORKS, UNKNOWN
from rl_insight_tui.frameworks.series import Series
from rl_insight_tui.frameworks.settings import Meaning, Settings
from rl_insight_tui.frameworks.signs import ClockSpan, Passed, Sign
from rl_insight_tui.frameworks.timers import TimerLog
from rl_insight_tui.loader.capture import Attachments
from rl_insight_tui.loader.discovery.walk import Source

LATE_STEPS = 3  # Ray and pipes hold lines back, so this many steps may be printed after the job's last word.


class Trail(msgspec.Struct, frozen=True, eq=False):
    """What one launch left in one file, in the order of that file."""

    source: Source
    signs: list[Sign]
    milestones: list[Passed]
    # These have an item for each step that the file prints. The times are the timestamps nearest its line.
    steps: Ints
    lines: Ints
    offsets: Ints
    before_s: Floats
    after_s: Floats
    clock: ClockSpan
    bar: tuple[int, int, int] | None  # This is the last count of its progress bar, the total, and the offset.
    rank: int | None  # The file's name gives it.
    written_s: float  # The file last changed at this epoch time.


class Launch(msgspec.Struct, frozen=True, eq=False, dict=True):
    """One start of a run's processes, with all that it logged, even what a later launch did again."""

    files: tuple[Attachments, ...]
    series: Series  # It has one row for each step.
    steps: Ints  # These are the steps that it finished, in rising order.
    settings: Settings = msgspec.field(default_factory=Settings)
    framework: Framework = UNKNOWN
    trails: tuple[Trail, ...] = ()
    # For each of its steps, these have its length and the epoch time at which it was logged, or NaN.
    took_s: Floats = msgspec.field(default_factory=lambda: np.zeros(0))
    logged_s: Floats = msgspec.field(default_factory=lambda: np.zeros(0))
    timers: Callable[[], TimerLog | None] = lambda: None  # They are nested only when asked for.
    # Where no step has a time: how many rows of training it logged, and the last one's step if that is known.
    untimed_rows: int = 0
    last_untimed: int | None = None

    @property
    def likely_framework(self) -> Framework:
        """A launch that logged no timer is known by its settings, if they are those of a model's rollout."""
        if self.framework is UNKNOWN and self.settings.count(Meaning.MAX_RESPONSE_TOKENS):
            return next((each for each in FRAMEWORKS if each.settings is self.settings.meanings), UNKNOWN)
        return self.framework


class Job(msgspec.Struct, frozen=True, eq=False, dict=True):
    """The launches of a run, the oldest first. Traces alone tell of none."""

    launches: tuple[Launch, ...] = ()

    @property
    def settings(self) -> Settings:
        """Returns the settings of the latest launch that states any."""
        stated = (each.settings for each in reversed(self.launches))
        return next((each for each in stated if each.values or each.host_gpus or each.problems), Settings())
