"""The one state that every widget draws from: the run, the viewport on it, and what is chosen."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

from rl_insight_tui.analysis.events.search import Matches
from rl_insight_tui.analysis.events.tracks import Event
from rl_insight_tui.analysis.scope import Scope
from rl_insight_tui.app.jobs import Jobs, Post
from rl_insight_tui.app.open_lanes import OpenedLanes, track_key, within_budget
from rl_insight_tui.app.state import Banner, EventKey, Focus, Loading, Panes, Place, Search
from rl_insight_tui.render.timeline import navigation
from rl_insight_tui.render.timeline.arrangement import Arrangement, filtered, ordered
from rl_insight_tui.render.timeline.axis import STRAIGHT, Axis
from rl_insight_tui.render.timeline.captions import captured_near
from rl_insight_tui.render.timeline.lanes import LanePainter
from rl_insight_tui.render.timeline.markers import sampled_rows
from rl_insight_tui.render.timeline.rows import GroupRow, LaneRow, Row, TrackRow, build_rows
from rl_insight_tui.render.timeline.ruler import StepMark
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.report.heading import worth_a_look
from rl_insight_tui.store.run import Lane, Run

_NO_RUN = Run("", 0, (), (), (), ())
_HISTORY_LENGTH = 200
_MARKER_CELLS, _SHARE_CELLS, SCROLLBAR_CELLS = 2, 6, 1
_WIDE_LABEL_CELLS = 13  # for the names of groups and tracks


class Session:
    def __init__(self, post: Post, on_change: Callable[[], None]) -> None:
        self.changed = on_change
        self.jobs = Jobs(post, on_change, self.say)
        self.run = _NO_RUN
        self.loading, self.panes, self.search = Loading(), Panes(), Search(self.jobs)
        self.painter = LanePainter(self.run)
        self.steps: list[StepMark] = []
        self.view = Viewport()
        self.banner: Banner | None = None
        self.notice = ""  # what the last key did, or why it did nothing
        self.working = ""  # what the timeline is waiting for

        self.arrangement = Arrangement()
        self.rows: list[Row] = []
        self.pinned_rows = 0
        self.row_number = 0
        self.row_key = ""  # kept while its row is still being read
        self.opened = OpenedLanes(self.jobs, self._lay_out)
        self.fold: bool | None = None  # None: if most of the run was not captured
        self.folded_axis = STRAIGHT

        self.scope = Scope(self.run, ())  # what the filter, the mark and the focus leave
        self.focus = Focus()
        self.anchor_ns: int | None = None  # where a mark that is still being made began
        self.flagged: tuple[str, ...] = ()  # the lanes that a finding names
        self.launched: EventKey | None = None  # the device event that the cursor left for its launch

        self._opening: object = None  # the window that the explorer opened on
        self._lanes: list[int] = []
        self._sought: EventKey | None = None
        self._visited = ""  # a lane that was opened only to show an event
        self._history: deque[Place] = deque(maxlen=_HISTORY_LENGTH)

    @property
    def has_tables(self) -> bool:
        """Whether any table has rows. Expert dumps fill a table, and no lane."""
        return bool(self.rows or self.run.attachments)

    @property
    def can_go_back(self) -> bool:
        return bool(self._history) or any(self.focus)

    @property
    def lane(self) -> Lane:
        return self.run.drawn_lanes[self.view.lane]

    @property
    def drawn_lane(self) -> Lane:
        """Returns the cursor's lane as it is drawn. In a replay, it differs from the recorded one."""
        return self.painter.run.drawn_lanes[self.view.lane]

    @property
    def time_ns(self) -> int:
        """Returns the instant that the status line describes for the cursor."""
        return captured_near(self.lane, self.view)

    @property
    def row(self) -> Row:
        return self.rows[self.row_number]

    @property
    def selected(self) -> int | None:
        """Returns the event under the cursor, as a position in its row's tracks."""
        row = self.row
        return (
            row.level.near(self.view.cursor_ns, self.view.cell_ns // 2) if isinstance(row, TrackRow) else None
        )

    @property
    def event(self) -> Event | None:
        row, selected = self.row, self.selected
        return row.tracks.event(selected) if isinstance(row, TrackRow) and selected is not None else None

    @property
    def mark_ns(self) -> tuple[int, int] | None:
        if self.anchor_ns is None:
            return self.scope.range_ns
        return min(self.anchor_ns, self.view.cursor_ns), max(self.anchor_ns, self.view.cursor_ns)

    @property
    def matches(self) -> Matches | None:
        return self.search.matches(self.run)

    @property
    def gutter_cells(self) -> int:
        arrangement, cells = self.arrangement, self.painter.label_cells
        if arrangement.opened or arrangement.dense or arrangement.grouping != "none":
            cells = max(cells, _WIDE_LABEL_CELLS + (6 if self.panes.width >= 120 else 0))
        return min(_MARKER_CELLS + cells + _SHARE_CELLS, max(_MARKER_CELLS, self.panes.width // 2))

    def whole_run(self) -> Viewport:
        return self.view.fit(self.run.start_ns, self.run.end_ns)

    def say(self, notice: str) -> None:
        self.notice = notice
        self.changed()

    def set_run(self, run: Run) -> None:
        """Takes a newer state of the same run.

        A view of the whole run grows with it. Any other stays on its instant and its lane.
        """
        if not (run.drawn_lanes and self.run.drawn_lanes):  # there is no place to keep
            self._history.clear()
            self.run, self.view = _NO_RUN, Viewport().resize(self.view.columns)
            self.anchor_ns, self.scope, self.focus = None, Scope(run, ()), Focus()
        was_whole = self._shows_whole_run()
        was_opening = not self.run.drawn_lanes or (
            self.view.window == self._opening and not self.loading.following
        )
        old, self.run = self.run, run
        shift_ns = old.origin_ns - run.origin_ns
        self.folded_axis = Axis.folding(run)

        def carried(view: Viewport) -> Viewport:
            lane = run.lane_numbers.get(old.drawn_lanes[view.lane].label, 0)
            start_ns, end_ns, cursor_ns = (
                ns + shift_ns for ns in (view.start_ns, view.end_ns, view.cursor_ns)
            )
            return replace(view, axis=self._axis(), lane=lane, cursor_ns=cursor_ns).fit(start_ns, end_ns)

        self.painter, self.steps, self.banner = LanePainter(run), navigation.step_marks(run), None
        self._history = deque((p._replace(view=carried(p.view)) for p in self._history), _HISTORY_LENGTH)
        untouched = was_whole and (self.view.cursor_ns, self.view.lane) == (old.start_ns, 0)
        self.view = (
            replace(self.view, cursor_ns=run.start_ns, axis=self._axis()) if untouched else carried(self.view)
        )
        self.view = self.whole_run() if was_whole else self.view
        self.anchor_ns = None if self.anchor_ns is None else self.anchor_ns + shift_ns
        self._sought, self.launched = None, None
        mark_ns = self.scope.range_ns
        self.set_mark(mark_ns and (mark_ns[0] + shift_ns, mark_ns[1] + shift_ns))
        if was_opening and run.drawn_lanes:
            self._open_on_steps()
        if self.loading.sticks:
            self.stick()

    def replace_run(self, run: Run) -> None:
        """Shows another run altogether, to which nothing carries over."""
        self.run, self.arrangement, self.flagged = _NO_RUN, Arrangement(), ()
        self.search.query, self.row_key, self.fold = "", "", None
        self.set_run(run)

    def _open_on_steps(self) -> None:
        """Fits the view to the steps.

        The view stays on them as files load and the screen is resized, until the user moves it.
        """
        start_ns, end_ns = worth_a_look(self.run)
        self.view = self._clamped(self.view.fit(start_ns, end_ns))
        self._opening = self.view.window

    def stick(self) -> None:
        if self.steps:
            _, start_ns, end_ns, *_ = self.steps[-1]
            self.move(replace(self.view.fit(start_ns, end_ns), cursor_ns=start_ns))
        self.loading.sticks = True

    def set_size(self, width: int, height: int) -> None:
        was_opening = self.view.window == self._opening
        self.panes.width, self.panes.height = width, height
        self._lay_out()
        if was_opening and self.run.drawn_lanes:
            self._open_on_steps()

    def set_focus(self, focus: Focus) -> None:
        if focus != self.focus:
            self.focus, self.flagged = focus, focus.lanes
            self._choose_lanes()
            self._lay_out()

    def set_mark(self, range_ns: tuple[int, int] | None) -> None:
        self.scope = replace(self.scope, range_ns=range_ns)
        self._choose_lanes()
        self._lay_out()

    def set_fold(self, fold: bool) -> None:
        was_whole, self.fold = self._shows_whole_run(), fold
        self.view = self.view.on_axis(self._axis())
        self.move(self.whole_run() if was_whole else self.view)

    def arrange(self, arrangement: Arrangement) -> None:
        old, self.arrangement = (
            self.arrangement,
            replace(arrangement, opened=within_budget(self.run, arrangement.opened)),
        )
        if self.arrangement != arrangement:
            self.notice = "Closed the lane that was opened first, to keep memory small."
        if (old.filter, old.order, old.pinned) != (arrangement.filter, arrangement.order, arrangement.pinned):
            self._choose_lanes()
        if self.arrangement != old:
            self._lay_out()

    def move(self, view: Viewport, row_key: str | None = None) -> None:
        """Moves the view. A move to another lane shows that lane, whatever hid it."""
        previous, self.view, self._sought = self.view, self._clamped(view), None
        self.loading.sticks &= self.view.window == previous.window
        if self.view.lane != previous.lane or row_key is not None:
            self.row_key = row_key or ""
            self._reveal()
            self._find_row()
        self._read_opened()
        self.changed()

    def go_to_row(self, number: int, lane: int) -> None:
        self.row_number, self.row_key, self._sought = number, self.rows[number].key, None
        self.view = replace(self.view, lane=lane)
        self.changed()

    def remember(self) -> None:
        place = Place(self.view, self.row_key, self.arrangement, self.focus)
        if not self._history or self._history[-1] != place:
            self._history.append(place)

    def jump(self, view: Viewport | None, otherwise: str = "", row_key: str | None = None) -> None:
        """Moves the view so that going back undoes it. With no view, it says `otherwise`."""
        if view is None:
            self.say(otherwise)
            return
        if self._clamped(view) != self.view or row_key not in (None, self.row_key):
            self.remember()
        self.move(view, row_key)
        if row_key is not None:  # a dense row may show another lane than the one that was asked for
            self.arrange(replace(self.arrangement, dense=False))

    def show_event(self, key: EventKey) -> None:
        """Opens the event's lane. The cursor gets to its row once the lane has been read."""
        self.remember()
        label, opened = self.run.drawn_lanes[key.lane].label, self.arrangement.opened
        if label not in opened:
            opened, self._visited = (*(each for each in opened if each != self._visited), label), label
        self.arrange(replace(self.arrangement, opened=opened, dense=False))
        self.move(replace(navigation.show_event(self.view, key.start_ns, key.end_ns), lane=key.lane), "")
        self._sought = key
        self._find_sought()

    def go_back(self) -> None:
        if not self._history:
            self.say("" if any(self.focus) else "Nothing to go back to.")
            self.set_focus(Focus())
            return
        view, row_key, arrangement, focus = self._history.pop()
        self.set_focus(focus)
        self.arrange(arrangement)
        self.move(view.on_axis(self.view.axis).resize(self.view.columns), row_key)

    def _axis(self) -> Axis:
        axis = self.folded_axis
        return axis if (axis.halves(self.run) if self.fold is None else self.fold) else STRAIGHT

    def _choose_lanes(self) -> None:
        run, arrangement = self.run, self.arrangement
        passing = filtered(run, arrangement.filter) or range(len(run.drawn_lanes))
        numbers = sorted(
            {*passing, *(run.lane_numbers[p] for p in arrangement.pinned if p in run.lane_numbers)}
        )
        lanes, named = tuple(run.drawn_lanes[number] for number in numbers), set(self.focus.lanes)
        self.scope = Scope(
            run,
            tuple(lane for lane in lanes if lane.label in named) or lanes,
            self.scope.range_ns,
            frozenset(self.focus.steps) or None,
            frozenset(phase for phase in self.focus.phases if phase is None or phase in run.phases) or None,
        )
        self._lanes = ordered(run, numbers, arrangement.order, self.scope.bounds_ns)

    def _read_opened(self) -> None:
        self.opened.keep(
            self.run, () if self.arrangement.dense else self.arrangement.opened, self.view.cursor_ns
        )

    def _lay_out(self) -> None:
        was_whole = self._shows_whole_run()
        self.view = self.view.resize(self.panes.width - self.gutter_cells - SCROLLBAR_CELLS)
        self.view = self._clamped(self.whole_run() if was_whole else self.view)
        self._read_opened()
        self.rows, self.pinned_rows = build_rows(
            self.run,
            self.arrangement,
            self._lanes,
            self.panes.timeline_lines - 1,
            self.opened.rows,
            sampled_rows(self.run),
        )
        if self.rows:
            self._find_row()
            self._find_sought()
        self.changed()

    def _reveal(self) -> None:
        arrangement = self.arrangement
        if self.view.lane not in self._lanes:
            self.notice = f"Cleared the filter, which hid {self.lane.label}."
            arrangement = replace(arrangement, filter="")
        groups = [row for row in self.rows if isinstance(row, GroupRow) and self.view.lane in row.lanes]
        if groups and all(row.collapsed and row.key != self.row_key for row in groups):
            hiding = {row.group.name for row in groups}
            arrangement = replace(
                arrangement, collapsed=tuple(n for n in arrangement.collapsed if n not in hiding)
            )
        self.arrange(arrangement)

    def _find_row(self) -> None:
        """Selects the row with the wanted key, or else the lane's own, in its role at the cursor."""
        spans = self.lane.spans
        index = spans.index_at(self.view.cursor_ns)
        phase = None if index is None else spans.phase[index]

        def fit(number: int) -> tuple[bool, ...]:
            row = self.rows[number]
            is_lane = isinstance(row, LaneRow)
            return row.key == self.row_key, isinstance(row, LaneRow) and row.phase == phase, is_lane

        own = [number for number, row in enumerate(self.rows) if self.view.lane in row.lanes]
        self.row_number = max(own, key=fit, default=0)
        if not own:
            self.view, self.row_key = replace(self.view, lane=self.row.lanes[0]), self.row.key

    def _find_sought(self) -> None:
        if (key := self._sought) and (tracks := self.opened.tracks(key.lane)):
            self._sought = None
            if (index := tracks.find(key.capture, key.event)) is not None:
                level = tracks.level_of(index)
                self.row_key = track_key(level.track, level.depth)
                self._find_row()

    def _shows_whole_run(self) -> bool:
        return not self.run.drawn_lanes or self.view.window == self.whole_run().window

    def _clamped(self, view: Viewport) -> Viewport:
        return view.clamp(self.run.start_ns, self.run.end_ns, len(self.run.drawn_lanes))
