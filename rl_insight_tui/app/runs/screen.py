"""The application that lists runs. It ends with what the user chose: a run to open, or two to compare."""

import time
from collections.abc import Callable
from functools import partial
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from rl_insight_tui.analysis.compare.pairing import sides_of_runs
from rl_insight_tui.analysis.compare.sides import Side
from rl_insight_tui.analysis.live import LiveLoad
from rl_insight_tui.analysis.opening import Runs
from rl_insight_tui.analysis.scope import OnProgress
from rl_insight_tui.app.jobs import Job
from rl_insight_tui.app.keymap import Keymap
from rl_insight_tui.app.runs.state import ListState
from rl_insight_tui.app.runs.view import ListView
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.themed import ThemedApp
from rl_insight_tui.app.widgets.prompt import Prompt
from rl_insight_tui.base.config import Config
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.findings.listing import EMPTY, UNREADABLE, Listed
from rl_insight_tui.render import palette
from rl_insight_tui.render.charts.overlay import MOST_LINES
from rl_insight_tui.report.document import Block, LineChart, Sentence
from rl_insight_tui.report.previews import overlaid_charts, preview
from rl_insight_tui.store.run import Run

_OWN_KEYS = {"mark_run": ("space", "m"), "diff": ("d",)}  # The others are the explorer's.
_NOTHING_LOGGED = "Its files hold no timed step and no error. It may be starting, or have been killed early."
_WHEEL_ROWS = 3
_PAUSE_S_PER_ROW = 0.002
_HELP = (
    ("row_up row_down", "Choose a run"),
    ("open_row", "Open it. Backspace then leads back here"),
    ("mark_run", "Mark it, or take its mark away"),
    ("diff", "Compare the two marked runs, or the marked one with the chosen"),
    ("charts", "Draw the charts of the marked runs over each other"),
    ("sort_table reverse_table", "Sort by the next column, and reverse"),
    ("search", "Filter by words in names, states, verdicts and settings"),
    ("clear", "Clear the filter and the marks"),
    ("theme", "Light or dark theme"),
    ("quit", "Quit"),
)


class Choice(NamedTuple):
    number: int
    shown: Run | tuple[Side, Side]


class RunsApp(ThemedApp[Choice], inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c,ctrl+q", "quit", priority=True)]
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = ""
    CSS = "Screen { overflow: hidden; } Prompt { dock: bottom; }"

    def __init__(self, load: LiveLoad, state: ListState, config: Config, only_ascii: bool = False) -> None:
        super().__init__(config, only_ascii)
        self._load, self.state = load, state
        self._redraw_due, self._is_untouched = False, not state.shown.rows
        self._drawn_s = 0.0
        self._keys = {name: action.keys for name, action in Keymap(config.keys).actions.items()} | _OWN_KEYS
        self.session = Session(self.call_later, self._progressed)
        self.view, self.prompt = ListView(self.session, state), Prompt(self._changed)
        self.view.in_colour = not only_ascii and self.appearance.colours == "many"
        jobs = self.session.jobs
        self._reading: Job[bool] = Job(jobs)
        self._about: Job[list[Block]] = Job(jobs)
        self._charting: Job[list[list[LineChart | None]]] = Job(jobs, self._show_charts)
        self._opening: Job[Choice] = Job(jobs, self._leave)
        self._actions: dict[str, Callable[[], object]] = {
            "row_up": partial(self._move, -1),
            "row_down": partial(self._move, 1),
            "rows_up": lambda: self._move(-self.view.page_rows),
            "rows_down": lambda: self._move(self.view.page_rows),
            "first_row": partial(self._move, -(10**9)),
            "last_row": partial(self._move, 10**9),
            "open_row": self._open,
            "mark_run": self._mark,
            "diff": self._compare,
            "charts": self._overlay,
            "sort_table": self._sort_next,
            "reverse_table": lambda: state.sort_by(state.sort[0] if state.sort else "run"),
            "search": lambda: self.prompt.open(
                "Show", "words, such as failed or enforce_eager=True", state.filter
            ),
            "back": self._clear,
            "clear": self._clear,
            "theme": self.switch_theme,
            "help": self._show_help,
            "quit": self.exit,
        }

    def compose(self) -> ComposeResult:
        yield from (self.view, self.prompt)

    def on_mount(self) -> None:
        self.session.set_size(*self.size)
        self._load.on_change = self._progressed
        self._redraw()

    @property
    def is_settled(self) -> bool:
        return not (self._redraw_due or self.session.jobs.running)

    def _changed(self) -> None:
        """Queues a redraw.

        The loader's thread calls it too, so the flag is set before the drawing can clear it.
        """
        if not self._redraw_due:
            self._redraw_due = True
            self.call_later(self._redraw)

    def _progressed(self) -> None:
        """Asks for a redraw, but seldom while a long list fills, since each one words all its rows."""
        load, listing = self._load.state, self.state.listing
        is_filling = self._reading.pending and (listing.runs is load.runs or not load.finished)
        if not is_filling or time.monotonic() >= self._drawn_s + _PAUSE_S_PER_ROW * len(
            self.state.shown.rows
        ):
            self._changed()

    def _redraw(self) -> None:
        self._redraw_due = False
        load, state, view = self._load.state, self.state, self.view
        if load.finished and (self._load.error or not (load.runs and load.runs.found)):
            self.exit()  # The command says why.
            return
        # While files load, whole rows of the last time say more than a part of the new ones would.
        if load.runs and (load.finished or state.listing.runs or not state.listing.rows):
            self._reading.get((load.runs, load.finished), partial(self._read, load.runs, load.finished))
        state.take_rows()
        unread = sum(row.summary is None for row in state.shown.rows)
        view.progress = f"{unread:,} to read" if unread else ""
        if not load.finished:
            done, files = load.loaded.indexed, load.loaded.to_index
            view.progress = f"reading {done:,} of {files:,} files" if files else "looking for changes…"
        elif self._is_untouched and state.listing.runs is load.runs and state.listing.count == 1:
            self._is_untouched = False
            self._open()
        view.about, view.hints = self._blocks(state.selected), self._hints()
        view.redraw()
        self._drawn_s = time.monotonic()

    def _read(self, runs: Runs, is_whole: bool, report: OnProgress) -> bool:
        for count, _ in enumerate(self.state.listing.read(runs, is_whole)):
            report(0)
            if not count:
                self.session.jobs.post(self._changed)
        return True

    def _blocks(self, row: Listed | None) -> list[Block]:
        if not row or not row.summary or not (runs := self._whole_runs):
            return []
        if row.summary.state == EMPTY:
            return [Sentence(_NOTHING_LOGGED)]
        if row.number is None or row.summary.state == UNREADABLE:
            return [Sentence(f"It cannot be read: {row.summary.verdict}.")]
        files = runs.found[row.number - 1]
        return self._about.get(files, lambda _: preview(runs.build(files))) or []

    @property
    def _whole_runs(self) -> Runs | None:
        """Returns the runs that the rows number, once every file has loaded."""
        load = self._load.state
        is_current = self.state.listing.runs is load.runs and len(self.state.listing.rows) == len(
            self.state.shown.rows
        )
        return load.runs if load.finished and is_current else None

    def _key_name(self, names: str) -> str:
        keys = [key for name in names.split() for key in self._keys[name][:1]]
        return " ".join({"up": "↑", "down": "↓", "escape": "esc", "backspace": "⌫"}.get(k, k) for k in keys)

    def _hints(self) -> list[tuple[str, str]]:
        marks = len(self.state.marked)
        hints = {"open": "open_row", "mark": "mark_run", "compare": "diff", "charts": "charts"}
        hints = hints if marks else {"open": "open_row", "mark to compare": "mark_run"}
        hints |= {"sort": "sort_table", "filter": "search"}
        hints |= {"clear": "clear"} if marks or self.state.words else {}
        if self.view.charts:
            hints = {"more charts": "row_up row_down", "back": "back"} | (
                {"compare": "diff"} if marks == 2 else {}
            )
        return [
            (self._key_name(names), word)
            for word, names in (hints | {"help": "help", "quit": "quit"}).items()
        ]

    async def on_event(self, event: events.Event) -> None:
        """Runs a key's action at once, so that keys act in the order in which they came."""
        is_typed = isinstance(event, events.Key) and not event.is_forwarded and len(self.screen_stack) == 1
        if isinstance(event, events.Key) and is_typed and not self.prompt.is_open:
            self._is_untouched, self.session.notice = False, ""
            self._changed()
            for name, perform in self._actions.items():
                if event.key in self._keys[name] or event.character in self._keys[name]:
                    with self.session.jobs.guard():
                        perform()
                    return
        await super().on_event(event)
        if is_typed and self.prompt.is_open:
            await self.prompt.catch_up()

    def on_click(self, event: events.Click) -> None:
        view, state, line = self.view, self.state, event.screen_y - self.view.title_line
        if view.charts or not view.fields or len(self.screen_stack) > 1:
            return
        if line == 0 and (column := view.fields.column_at(event.screen_x - 2)) and column.sort_by:
            state.sort_by(column.sort_by)
        elif 0 < line <= view.page_rows:
            state.move(state.top + line - 1 - state.row)
            if event.chain > 1:
                self._open()
        self._changed()

    def on_mouse_scroll_down(self) -> None:
        self._move(_WHEEL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self._move(-_WHEEL_ROWS)

    def _move(self, by: int) -> None:
        if self.view.charts:
            self.view.first_chart += by
        else:
            self.state.move(by)
        self._changed()

    def _mark(self) -> None:
        if self.view.charts:
            return
        if len(self.state.marked) == MOST_LINES and self.state.selected not in self.state.marked:
            self.session.say(f"At most {MOST_LINES} runs can be marked.")
        else:
            self.state.toggle_mark()
            self.state.move(1)

    def _sort_next(self) -> None:
        fields, sort = self.view.fields.fields if self.view.fields else [], self.state.sort
        keys = [column.sort_by for column, _ in fields if column.sort_by and column.sort_by != "run"]
        following = keys[keys.index(sort[0]) + 1 :] if sort and sort[0] in keys else keys
        self.state.sort_by(following[0] if following else None)

    def _clear(self) -> None:
        self._opening.cancel()
        if self.view.charts:
            self.view.charts = ()
        elif self.state.words:
            self.state.filter("")
        else:
            self.state.marked = []

    def _numbers(self, rows: list[Listed]) -> tuple[Runs, list[int]]:
        if not (runs := self._whole_runs):
            raise InputError("not_loaded", "Wait until every file has loaded.")
        for row in rows:
            if row.summary and row.summary.state == EMPTY:
                raise InputError("no_steps", f"{row.name} has logged nothing to show.")
            if row.summary and row.summary.state == UNREADABLE:
                raise InputError("unreadable_file", f"{row.name} cannot be read: {row.summary.verdict}.")
        return runs, [row.number or 0 for row in rows]

    def _open(self) -> None:
        if (row := self.state.selected) and not self.view.charts:
            runs, (number,) = self._numbers([row])
            self.session.say("Opening…")
            self._opening.get(object(), lambda _: Choice(number, runs.chosen(number)))

    def _leave(self) -> None:
        if self._opening.latest:
            self.exit(self._opening.latest)

    def _compare(self) -> None:
        marked, row = self.state.marked, self.state.selected
        pair = [*marked, row] if len(marked) == 1 and row and row not in marked else marked
        if len(pair) != 2:
            self.session.say(f"Mark two runs with {self._key_name('mark_run')}, to compare them.")
            return
        runs, (before, after) = self._numbers(pair)
        self.session.say("Comparing…")
        self._opening.get(object(), lambda _: Choice(after, sides_of_runs(runs, before, after)))

    def _overlay(self) -> None:
        if self.view.charts:
            self.view.charts = ()
        elif not self.state.marked:
            self.session.say(
                f"Mark some runs with {self._key_name('mark_run')}, to draw their charts together."
            )
        else:
            runs, numbers = self._numbers(self.state.marked)
            self._charting.get(
                object(), lambda _: overlaid_charts([runs.build(runs.found[n - 1]) for n in numbers])
            )

    def _show_charts(self) -> None:
        self.view.charts, self.view.first_chart = self._charting.latest or (), 0
        self.session.say("" if self.view.charts else "The marked runs have no steps to draw.")

    def _show_help(self) -> None:
        from rl_insight_tui.app.widgets.screens import Lines

        lines = [Text.assemble((f"{self._key_name(names):7}", palette.STRONG), text) for names, text in _HELP]
        about = (
            "",
            "A step is the usual one: the median of the latest steady stretch, without",
            "validation and checkpoints. Throughput is the median of the same steps.",
            "The small chart is step time over the whole run, on a scale from 0.",
            "A row names the settings in which it differs from most runs.",
        )
        self.push_screen(Lines("Help", [*lines, *map(Text, about)]))
