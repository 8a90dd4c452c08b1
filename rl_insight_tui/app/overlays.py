"""Other ways to draw the lanes: as replayed, along the critical path, or coloured by class of kernel."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from rich.text import Text

from rl_insight_tui.analysis.kernels.classes import class_intervals
from rl_insight_tui.analysis.replay.change import NO_CHANGE, Change
from rl_insight_tui.analysis.replay.drawing import critical_path, replayed_run
from rl_insight_tui.analysis.replay.result import Replay, can_replay, replay
from rl_insight_tui.analysis.scope import OnProgress
from rl_insight_tui.app.jobs import Job
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.state import Banner
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import percent
from rl_insight_tui.render import palette
from rl_insight_tui.render.timeline.lanes import LanePainter
from rl_insight_tui.render.timeline.navigation import step_marks
from rl_insight_tui.report.names import with_short_names
from rl_insight_tui.report.savings import prediction
from rl_insight_tui.report.views.view import has_device
from rl_insight_tui.store.run import Lane, Run

_Classes = Mapping[str, Mapping[str, Intervals]]
_LANES_NAMED = 4


class _Replayed(NamedTuple):
    run: Run
    path: dict[str, Intervals] | None
    banner: Banner


def _outcome(result: Replay) -> Text:
    if not result.is_trusted:
        return Text(prediction(result), palette.ALERT)
    return Text.assemble(
        (prediction(result), palette.STRONG), f" The replay's error is {abs(result.error):.1%}."
    )


def _shares(path: dict[str, Intervals]) -> Text:
    times_ns = sorted(
        ((time.total_ns, lane) for lane, time in path.items() if len(time)), key=lambda each: -each[0]
    )
    total_ns = sum(time_ns for time_ns, _ in times_ns)
    named = ", ".join(f"{lane} {percent(time_ns, total_ns)}" for time_ns, lane in times_ns[:_LANES_NAMED])
    return Text(
        f"Only the coloured time sets the step's length. Of that path: {named or 'nothing is known'}."
    )


def _replayed(run: Run, change: Change | None, with_path: bool, report: OnProgress) -> _Replayed:
    path = critical_path(run, change or NO_CHANGE) if with_path else None
    lines = [] if path is None else [_shares(path)]
    if change is None:
        return _Replayed(
            run, path, Banner([Text.assemble((" CRITICAL PATH ", palette.MARKED), f" {run.name}")], lines)
        )
    title = Text.assemble(
        (" REPLAYED, NOT RECORDED ", palette.MATCH), f" {with_short_names(None, change.describe())}"
    )
    return _Replayed(
        replayed_run(run, change), path, Banner([title], [_outcome(replay(run, change)), *lines])
    )


def _classes(run: Run, lanes: tuple[Lane, ...], known: _Classes, report: OnProgress) -> _Classes:
    found = {}
    for number, lane in enumerate(lanes):
        report(number / len(lanes))
        found[lane.label] = known[lane.label] if lane.label in known else class_intervals(run, lane)
    return found


class Overlays:
    def __init__(self, session: Session) -> None:
        self._session, self._run = session, session.run
        self.change: Change | None = None
        self.shows_path = self.shows_classes = False
        self._replayed: Job[_Replayed] = Job(session.jobs)
        self._classes: Job[_Classes] = Job(session.jobs)
        self._shown: tuple[_Replayed | None, _Classes | None] = (None, None)

    @property
    def is_replay(self) -> bool:
        return self.change is not None or self.shows_path

    def end_replay(self) -> None:
        self.change, self.shows_path = None, False

    def _can_replay(self) -> bool:
        session = self._session
        if session.loading.progress is not None:
            session.say("A run is replayed once every file has loaded.")
        elif not can_replay(session.run):
            session.say("Only traces with steps can be replayed. For a log, there is `whatif --scale`.")
        else:
            return True
        return False

    def toggle_replay(self, change: Change | None) -> None:
        """Starts or ends the replay of a change. A replay moves no event, so it closes the opened lanes."""
        session = self._session
        if self.change is not None and (
            change is self.change or not session.panes.in_tables or change is None
        ):
            self.change = None
        elif self._can_replay():
            self.change, self.shows_classes = change, False
            session.arrange(replace(session.arrangement, opened=()))
            session.say("" if change else "Choose a finding that a replay can fix.")

    def toggle_path(self) -> None:
        self.shows_path = not self.shows_path and self._can_replay()

    def toggle_classes(self) -> None:
        if has_device(self._session.run):
            self.shows_classes, self.change = not self.shows_classes, None
        else:
            self._session.say("Classes are of a device's kernels, and this run recorded none.")

    def update(self, on_screen: tuple[Lane, ...]) -> None:
        """Asks for what is wanted, and has the session draw what has come."""
        session, run = self._session, self._session.run
        if run is not self._run:  # a change names stretches of the old one
            self._run, self._shown = run, (None, None)
            self.end_replay()
            self._classes.cancel()
        if session.arrangement.opened:
            self.change = None
        replayed = classes = None
        if self.is_replay:
            request = run, self.change, self.shows_path
            replayed = self._replayed.get(request, partial(_replayed, *request))
        if self.shows_classes:
            self._classes.get(on_screen, partial(_classes, run, on_screen, self._classes.latest or {}))
            classes = self._classes.latest or None
        if self.is_replay and self._replayed.pending:
            session.working = "Replaying…"
        elif self.shows_classes and self._classes.pending:
            session.working = f"Reading kernels… {percent(self._classes.progress)}"
        else:
            session.working = ""
        if replayed is not self._shown[0] or classes is not self._shown[1]:
            self._shown, drawn = (replayed, classes), replayed.run if replayed else run
            session.painter = LanePainter(drawn, replayed.path if replayed else None, classes)
            session.steps, session.banner = step_marks(drawn), replayed.banner if replayed else None
            session.changed()
