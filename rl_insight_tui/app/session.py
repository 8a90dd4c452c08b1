"""The one state that every widget draws from: the run, and the viewport on it."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

from rl_insight_tui.render.lanes import LanePainter
from rl_insight_tui.render.navigation import step_marks
from rl_insight_tui.render.ruler import StepMark
from rl_insight_tui.render.viewport import Viewport
from rl_insight_tui.store.run import Lane, Run

_HISTORY_LENGTH = 200
_MARKER_CELLS, _SHARE_CELLS, SCROLLBAR_CELLS = 2, 6, 1


class Session:
    def __init__(self) -> None:
        self.run = Run("", 0, (), (), (), ())
        self.painter = LanePainter(self.run)
        self.steps: list[StepMark] = []
        self.view = Viewport()
        self.notice = ""  # why the last key did nothing
        self.on_view: list[Callable[[Viewport], None]] = []  # given the previous viewport
        self.on_run: list[Callable[[], None]] = []
        self._history: deque[Viewport] = deque(maxlen=_HISTORY_LENGTH)
        self._width = 80

    @property
    def lane(self) -> Lane:
        return self.run.lanes[self.view.lane]

    @property
    def gutter_cells(self) -> int:
        return _MARKER_CELLS + self.painter.label_cells + _SHARE_CELLS

    def whole_run(self) -> Viewport:
        return self.view.fit(self.run.start_ns, self.run.end_ns)

    def set_run(self, run: Run) -> None:
        """A view of the whole run grows with it. Any other stays on its instant and its lane."""
        was_whole = self._shows_whole_run()
        old, self.run = self.run, run

        def carried(view: Viewport) -> Viewport:
            if not old.lanes:
                return view
            shift_ns = old.origin_ns - run.origin_ns
            lane = run.lane_numbers.get(old.lanes[view.lane].label, view.lane)
            return self._clamped(
                replace(
                    view, start_ns=view.start_ns + shift_ns, cursor_ns=view.cursor_ns + shift_ns, lane=lane
                )
            )

        self.painter, self.steps = LanePainter(run), step_marks(run)
        self._history = deque(map(carried, self._history), _HISTORY_LENGTH)
        untouched = was_whole and (self.view.cursor_ns, self.view.lane) == (old.start_ns, 0)
        self.view = replace(self.view, cursor_ns=run.start_ns) if untouched else carried(self.view)
        self.view = self._laid_out(was_whole)
        for listener in self.on_run:
            listener()

    def set_width(self, width: int) -> None:
        self._width = width
        self.move(self._laid_out(self._shows_whole_run()))

    def move(self, view: Viewport, notice: str = "") -> None:
        previous, self.view, self.notice = self.view, self._clamped(view), notice
        for listener in self.on_view:
            listener(previous)

    def jump(self, view: Viewport | None, otherwise: str = "") -> None:
        """A move that going back undoes."""
        if view is None:
            self.move(self.view, otherwise)
            return
        if self._clamped(view) != self.view:
            self._history.append(self.view)
        self.move(view)

    def go_back(self) -> None:
        if self._history:
            self.move(self._history.pop().resize(self.view.columns))
        else:
            self.move(self.view, "Nothing to go back to.")

    def _shows_whole_run(self) -> bool:
        return not self.run.lanes or self.view.window == self.whole_run().window

    def _laid_out(self, whole_run: bool) -> Viewport:
        view = self.view.resize(self._width - self.gutter_cells - SCROLLBAR_CELLS)
        return self._clamped(view.fit(self.run.start_ns, self.run.end_ns) if whole_run else view)

    def _clamped(self, view: Viewport) -> Viewport:
        return view.clamp(self.run.start_ns, self.run.end_ns, len(self.run.lanes))
