"""The explorer's state, by the view that it belongs to. `Session` holds one of each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from rich.text import Text

from rl_insight_tui.analysis.events.search import Matches, search
from rl_insight_tui.analysis.job.watch import Watch
from rl_insight_tui.app.jobs import Job, Jobs
from rl_insight_tui.render import screen
from rl_insight_tui.render.timeline.arrangement import Arrangement
from rl_insight_tui.render.timeline.viewport import Viewport
from rl_insight_tui.store.run import Run


class Focus(NamedTuple):
    """What a drill-down has narrowed the tables to. An empty part leaves that side open."""

    lanes: tuple[str, ...] = ()
    steps: tuple[int, ...] = ()
    phases: tuple[str | None, ...] = ()


class Place(NamedTuple):
    view: Viewport
    row_key: str
    arrangement: Arrangement
    focus: Focus


class EventKey(NamedTuple):
    lane: int
    capture: int
    event: int
    start_ns: int
    end_ns: int


class Banner(NamedTuple):
    """What stands above lanes that are not one recorded run."""

    titles: list[Text]  # in the place of the header
    lines: list[Text]  # and of the verdict


@dataclass
class Loading:
    progress: tuple[int, int] | None = (0, 0)  # files done and in all; None once all are loaded
    following: bool = False
    sticks: bool = False  # to the newest step, until the user moves the view
    watch: Watch = field(default_factory=Watch)


@dataclass
class Panes:
    in_tables: bool = True  # which pane has the keys
    is_in_use: bool = False  # from the first key or click on
    table_size: screen.TableSize = "normal"
    width: int = 80
    height: int = 24
    has_charts: bool = False
    in_colour: bool = True  # with all the colours and glyphs, so that charts need no textures
    bar_lines: int = 7  # of all that is neither the timeline nor the tables
    least_table_lines: int = 0
    note_lines: int = 0  # that the tables need while they show only a note under the charts

    @property
    def timeline_lines(self) -> int:
        free = self.height - self.bar_lines
        if self.note_lines and self.table_size == "normal":
            return max(1, free - min(self.note_lines, free // 2))
        return screen.timeline_lines(free, self.table_size, self.has_charts, self.least_table_lines)


class Search:
    def __init__(self, jobs: Jobs) -> None:
        self.query = ""
        self.index = -1  # of the match that the cursor is on
        self.on_found: Callable[[], None] = lambda: None
        self.job: Job[Matches] = Job(jobs, lambda: self.on_found())

    def matches(self, run: Run) -> Matches | None:
        return self.job.get((run, self.query), partial(search, run, self.query)) if self.query else None
