"""A run's job: each start of its processes, in order."""

from dataclasses import dataclass, field

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.frameworks.series import Series
from rl_insight_tui.frameworks.settings import Settings
from rl_insight_tui.loader.capture import Attachments


@dataclass(frozen=True, eq=False)
class Launch:
    """One start of a run's processes, with all that it logged, even what a later launch did again."""

    files: tuple[Attachments, ...]
    series: Series  # It has one row for each step.
    steps: Ints  # These are the steps that it finished, in rising order.
    settings: Settings = field(default_factory=Settings)


@dataclass(frozen=True, eq=False)
class Job:
    """The launches of a run, the oldest first. Traces alone tell of none."""

    launches: tuple[Launch, ...] = ()

    @property
    def settings(self) -> Settings:
        """Those of the latest launch that states any."""
        stated = (each.settings for each in reversed(self.launches))
        return next((each for each in stated if each.values or each.host_gpus or each.problems), Settings())
