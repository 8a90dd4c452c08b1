"""The explorer on two runs at once. Enter on a lane opens its own run, and going back returns."""

from dataclasses import replace

from rich.text import Text

from rl_insight_tui.analysis.aligned import LETTERS, align
from rl_insight_tui.analysis.diff.sides import Side
from rl_insight_tui.analysis.live import LiveLoad, LoadState
from rl_insight_tui.app import links
from rl_insight_tui.app.actions import Action
from rl_insight_tui.app.explorer import Explorer
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.state import Banner
from rl_insight_tui.app.tabs import QUESTIONS, changes
from rl_insight_tui.base.config import Config
from rl_insight_tui.render import palette
from rl_insight_tui.render.tables.diff import headline
from rl_insight_tui.render.tables.table import Row
from rl_insight_tui.render.timeline.rows import GroupRow
from rl_insight_tui.render.timeline.ruler import StepMark
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.store.run import NONE

# These read events or judge ranks, which the aligned lanes cannot stand in for.
_OF_ONE_RUN = (
    "search", "launch", "last_arrival", "slowest", "ranks_now", "peers", "replay", "critical_path", "classes", "charts",
    "table_7", "table_8", "table_9",
)  # fmt: skip


class Compare(Explorer):
    def __init__(
        self, before: Side, after: Side, config: Config | None = None, *, only_ascii: bool = False
    ) -> None:
        self.sides = before, after
        self._aligned = aligned = align(self.sides)
        load = LiveLoad([], before.run.options)
        load.state = LoadState(run=aligned.run, finished=True)
        super().__init__(load, config, only_ascii=only_ascii)
        self._questions = changes.questions(before, after, self._find_event)
        self._left_at: Viewport | None = None
        first, *rest = headline(before, after)
        titles = [
            Text.assemble((f" {a} ", palette.MARKED), f" {b.title}")
            for a, b in zip(LETTERS, self.sides, strict=True)
        ]
        self._banner = Banner(titles, [Text(" · ").join([Text(first, palette.STRONG), *map(Text, rest)])])

    @property
    def shows_both(self) -> bool:
        return self.session.run is self._aligned.run

    def take_load(self) -> None:
        self._show_both()

    def _show_both(self) -> None:
        session, self.overlays.shows_classes = self.session, False
        session.loading.progress = None
        session.replace_run(self._aligned.run)
        session.banner, session.panes.in_tables = self._banner, True
        self.tables.set_questions(self._questions)
        session.steps = []
        for slot in self._aligned.slots:
            if steps := list(dict.fromkeys(step for step in slot.steps if step is not None)):
                session.steps.append(StepMark(steps[0], slot.start_ns, slot.end_ns, False, *steps[1:]))
        view = self._left_at
        session.move(view.resize(session.view.columns) if view else session.whole_run())

    def _show_side(self, side: int) -> None:
        session, self._left_at = self.session, self.session.view
        session.replace_run(self.sides[side].run)
        self.tables.set_questions(QUESTIONS)
        session.say(f"This is {LETTERS[side]} alone. Going back leads to the comparison.")

    def _find_event(self, session: Session, row: Row) -> None:
        self._show_side(int(bool(row["after_ns"])))
        links.find(session, row["name"])

    def perform(self, action: Action) -> None:
        if self.shows_both and action.name in _OF_ONE_RUN:
            self.session.say("This needs one run: Enter on a lane opens its own.")
        elif action.name == "share":
            self.session.say("A view names one run. To share a comparison, save it as a report.")
        else:
            super().perform(action)

    def open_selection(self) -> None:
        session = self.session
        if not self.shows_both or isinstance(session.row, GroupRow):
            super().open_selection()
            return
        (side, lane), spans, view = (
            self._aligned.origins[session.lane.label],
            session.lane.spans,
            session.view,
        )
        shifts_ns = self._aligned.shifts_ns[side]
        index = max(0, int(spans.starts.searchsorted(view.cursor_ns, "right")) - 1)
        by_ns = shifts_ns[NONE if NONE in shifts_ns else int(spans.step[index])]
        self._show_side(side)
        there = session.view.fit(view.start_ns - by_ns, view.end_ns - by_ns)
        session.move(
            replace(there, cursor_ns=view.cursor_ns - by_ns, lane=session.run.lane_numbers[lane.label])
        )

    def go_back(self) -> None:
        if self.shows_both or self.session.can_go_back or self.overlays.is_replay:
            super().go_back()
        else:
            self._show_both()
