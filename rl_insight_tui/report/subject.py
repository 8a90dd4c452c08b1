"""What the sections of a run's report are given."""

import threading
from functools import cached_property

import msgspec

from rl_insight_tui.base.memo import memoize
from rl_insight_tui.findings.model import Finding
from rl_insight_tui.findings.triage import Triage, triage
from rl_insight_tui.report.styled import PhaseColours
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run

_triage_once = memoize(triage)
_one_at_a_time = threading.Lock()


def triage_of(run: Run) -> Triage:
    """Returns a run's triage, which several panes of the explorer ask for at once from their own threads."""
    with _one_at_a_time:
        return _triage_once(run)


class Subject(msgspec.Struct, frozen=True, eq=False, dict=True):
    """A run, and who will read about it. The run may have no lanes, and no steps either."""

    run: Run
    whole: Run | None = None  # if `run` is only a stretch of it
    is_shared: bool = False  # the report leaves the user's terminal, so nobody sees stderr beside it
    is_full: bool = False  # the medium scrolls, so nothing is left out to fit one screenful
    quotes: bool = False  # It may hold the console's own lines, on the user's terminal or at their wish.

    @property
    def has_times(self) -> bool:
        """Whether the run has a timeline or logged steps, and so an account."""
        return bool(self.run.drawn_lanes) and not self.run.spans.is_empty()

    @property
    def triage(self) -> Triage:
        return triage_of(self.run)

    @property
    def log(self) -> Log | None:
        """Returns the run's log, if the filters left any of its steps."""
        return self.run.log if self.run.log and self.run.log.shown_rows else None

    @cached_property
    def colours(self) -> PhaseColours:
        return PhaseColours.of(self.run.phases)

    @cached_property
    def findings(self) -> list[Finding]:
        """Returns the findings that touch the run.

        A stretch has the whole run's, since half a phase misleads.
        """
        if self.whole is None:
            return self.triage.findings if self.has_times else []
        run, steps = self.run, set(self.run.spans["step"].unique())
        return [
            each
            for each in triage_of(self.whole).findings
            if (each.start_ns < run.end_ns and each.start_ns + each.duration_ns > run.start_ns)
            or steps.intersection(each.steps)
        ]
