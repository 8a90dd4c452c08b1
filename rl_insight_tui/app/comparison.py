"""Two runs, or two sets of one run's steps, at once. Enter on a lane opens its own side."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from rich.text import Text

from rl_insight_tui.analysis.compare.aligned import LETTERS, Aligned, align
from rl_insight_tui.analysis.compare.pairing import paired
from rl_insight_tui.analysis.compare.sides import Side
from rl_insight_tui.analysis.live import LiveLoad
from rl_insight_tui.analysis.opening import build_run, run_name
from rl_insight_tui.analysis.scope import OnProgress
from rl_insight_tui.app import event_actions
from rl_insight_tui.app.jobs import Job
from rl_insight_tui.app.overlays import Overlays
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.state import Banner
from rl_insight_tui.app.tables import TABS, changes
from rl_insight_tui.app.tables.spec import Tab
from rl_insight_tui.app.widgets.charts import Charts
from rl_insight_tui.app.widgets.tables import Tables
from rl_insight_tui.base.text import number_ranges
from rl_insight_tui.loader.options import Numbers
from rl_insight_tui.render import palette
from rl_insight_tui.render.charts.dashboard import Dashboard
from rl_insight_tui.render.timeline.ruler import StepMark
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.report import diff
from rl_insight_tui.report.document import Row, Sentence
from rl_insight_tui.report.styled import PhaseColours
from rl_insight_tui.store.run import NONE, Run

# These read events or judge ranks, which the aligned lanes cannot stand in for.
OF_ONE_RUN = (
    "search", "launch", "last_arrival", "slowest", "ranks_now", "peers", "replay", "critical_path", "classes",
    "table_7", "table_8", "table_9",
)  # fmt: skip
_MOST_STEPS_SHOWN = 5  # at first; more are too narrow to compare by eye


class Comparison(NamedTuple):
    sides: tuple[Side, Side]
    aligned: Aligned
    banner: Banner
    tabs: list[Tab]
    dashboards: tuple[Dashboard, Dashboard] | None  # if each side is one log


class Comparing:
    def __init__(
        self, session: Session, tables: Tables, charts: Charts, overlays: Overlays, load: LiveLoad
    ) -> None:
        self._charts = charts
        self._session, self._tables, self._overlays, self._load = session, tables, overlays, load
        self.current: Comparison | None = None
        self._home: tuple[Run, Viewport] | None = None  # the run whose steps are compared
        self._left_at: Viewport | None = None
        self._job: Job[Comparison] = Job(session.jobs, self._on_prepared)

    @property
    def shows_both(self) -> bool:
        return self.current is not None and self._session.run is self.current.aligned.run

    def prepare(self, before: Side, after: Side) -> Comparison:
        """Works out the comparison of two sides. It is slow, and safe off the UI thread."""
        sides, compared = (before, after), diff.Comparison(before, after)
        first, *rest = (
            each.plain for each in diff.top_of_diff(compared).blocks if isinstance(each, Sentence)
        )
        titles = [
            Text.assemble((f" {a} ", palette.MARKED), f" {b.title}")
            for a, b in zip(LETTERS, sides, strict=True)
        ]
        banner = Banner(titles, [Text(" ").join([Text(first, palette.STRONG), *map(Text, rest)])])
        aligned, dashboards = align(sides), None
        logs = [side.run.log for side in sides if side.run.log and side.run.is_log_only]
        if len(logs) == len(sides):
            colours = PhaseColours.of(aligned.run.phases)
            dashboards = Dashboard(logs[0], colours), Dashboard(logs[1], colours)
        return Comparison(sides, aligned, banner, changes.tabs(compared, self._find_event), dashboards)

    def compare_steps(self) -> None:
        """Compares the steps in scope with the others.

        With none in scope, it compares those from the cursor on with those before.
        """
        session = self._session
        chosen = set(session.focus.steps)
        if not chosen or len(chosen) == len(session.steps):
            spans = session.lane.spans
            ahead = spans.step[(spans.ends > session.view.cursor_ns) & (spans.step != NONE)]
            chosen = {each.step for each in session.steps if len(ahead) and each.step >= ahead[0]}
        others = {each.step for each in session.steps} - chosen
        if self.current or session.loading.progress is not None:
            session.say(
                "This is a comparison already." if self.current else "Wait until every file has loaded."
            )
        elif not (chosen and others):
            session.say("Move the cursor to a later step, to compare those from there on with those before.")
        else:
            session.say("Comparing…")
            self._job.get(object(), partial(self._of_steps, session.run, others, chosen))

    def _of_steps(
        self, run: Run, before: Collection[int], after: Collection[int], report: OnProgress
    ) -> Comparison:
        def narrow(_: int, steps: Numbers) -> Run:
            options = replace(self._load.options, steps=steps)
            return build_run(run_name(self._load.paths), self._load.state.loaded, options)

        sides = [Side.of(narrow(0, Numbers.parse(number_ranges(steps))), run) for steps in (before, after)]
        return self.prepare(*paired(sides, narrow, by_number=False))

    def _on_prepared(self) -> None:
        if self._job.latest and not self.current:
            self._home, self._session.notice = (self._session.run, self._session.view), ""
            self.begin(self._job.latest)

    def begin(self, comparison: Comparison) -> None:
        self.current, self._left_at = comparison, None
        self._show_both(comparison)
        if len(slots := comparison.aligned.slots) > _MOST_STEPS_SHOWN:
            self._session.move(self._session.view.fit(0, slots[_MOST_STEPS_SHOWN - 1].end_ns))

    def _show(self, run: Run, view: Viewport | None = None) -> None:
        session = self._session
        session.replace_run(run)
        self._overlays.shows_classes, self._charts.is_wanted = False, None
        self._charts.compared = self.current.dashboards if self.current and self.shows_both else None
        self._tables.set_tabs(self.current.tabs if self.current and self.shows_both else TABS)
        if view:
            session.move(view.resize(session.view.columns), "")

    def _show_both(self, comparison: Comparison) -> None:
        session = self._session
        self._show(comparison.aligned.run, self._left_at)
        session.banner, session.panes.in_tables, session.steps = comparison.banner, True, []
        for slot in comparison.aligned.slots:
            if steps := list(dict.fromkeys(step for step in slot.steps if step is not None)):
                session.steps.append(StepMark(steps[0], slot.start_ns, slot.end_ns, False, *steps[1:]))

    def _show_side(self, side: int) -> None:
        assert self.current
        self._left_at = self._session.view
        self._show(self.current.sides[side].run)
        self._session.say(f"This is {LETTERS[side]} alone. Going back leads to the comparison.")

    def _find_event(self, session: Session, row: Row) -> None:
        self._show_side(int(bool(row["after_ns"])))
        event_actions.find(session, row["name"])

    def open_side(self) -> None:
        """Opens the side that the cursor's lane belongs to, at the same place."""
        assert self.current
        session, aligned = self._session, self.current.aligned
        (side, lane), spans, view = aligned.origins[session.lane.label], session.lane.spans, session.view
        shifts_ns = aligned.shifts_ns[side]
        index = max(0, int(spans.starts.searchsorted(view.cursor_ns, "right")) - 1)
        by_ns = shifts_ns[NONE if NONE in shifts_ns else int(spans.step[index])]
        self._show_side(side)
        there = session.view.fit(view.start_ns - by_ns, view.end_ns - by_ns)
        session.move(
            replace(there, cursor_ns=view.cursor_ns - by_ns, lane=session.run.lane_numbers[lane.label])
        )

    def go_back(self) -> bool:
        """Goes from a side to both, and from both to the run that they came from.

        Returns False if neither applies.
        """
        if self.current and not self.shows_both:
            self._show_both(self.current)
        elif self.current and self._home:
            self.current = None
            self._show(*self._home)
            self._load.on_change()  # a followed run may have grown meanwhile
        else:
            return False
        return True
