"""The console: a job's own log, opened at one line. Its text is drawn as text, and is never stored."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import Static
from textual.worker import get_current_worker

from rl_insight_tui.analysis.job.console_text import (
    ConsoleText,
    Line,
    Place,
    Test,
    folded,
    having,
    written_by,
)
from rl_insight_tui.app.widgets.prompt import Prompt
from rl_insight_tui.base.privacy import public_path
from rl_insight_tui.base.text import byte_size
from rl_insight_tui.formats.dumps.model import rank_of_file
from rl_insight_tui.loader.discovery.walk import Source
from rl_insight_tui.render import palette
from rl_insight_tui.store.run import Run

_BAR_LINES, _PAN_CELLS = 2, 40
_ALARMING = re.compile(r"\w*(?:Error|Exception)\b|Traceback|\bSIG[A-Z]{3,4}\b|[Tt]imed out|FAILED")
_KEYS = {
    "escape,q,backspace": "close",
    "down,j": "move(1)",
    "up,k": "move(-1)",
    "pagedown,space": "page(1)",
    "pageup": "page(-1)",
    "home,g": "edge(False)",
    "end,G": "edge(True)",
    "right,l": "pan(1)",
    "left,h": "pan(-1)",
    "slash": "search",
    "n": "match(False)",
    "N": "match(True)",
    "r,F": "filter",
    "z": "fold",
    "right_square_bracket": "file(1)",
    "left_square_bracket": "file(-1)",
    "y": "copy",
}
_HINTS = (
    ("/", "search"), ("n/N", "match"), ("r", "rank"), ("z", "repeats"), ("[ ]", "file"), ("g/G", "ends"),
    ("←→", "pan"), ("y", "copy"),
)  # fmt: skip


class _Superseded(Exception):
    """A later key has made a search or a move needless."""


@dataclass(frozen=True)
class _View:
    """The lines that have been read around the cursor."""

    source: Source
    text: ConsoleText | None = None
    lines: Sequence[Line] = ()
    cursor: int = 0
    top: int = 0
    query: str = ""
    writer: str = ""  # Only the lines of this rank, or with this text, are shown.
    is_folded: bool = True
    notice: str = ""

    @property
    def wanted(self) -> tuple[Test, ...]:
        return (written_by(self.writer),) if self.writer else ()

    @property
    def place(self) -> Place:
        line = self.lines[self.cursor] if self.lines else None
        return Place(self.source, line.offset, line.number) if line else Place(self.source)


def _checkpoint() -> None:
    if get_current_worker().is_cancelled:
        raise _Superseded


def _rows(view: _View, at: int, number: int | None, is_backward: bool, count: int) -> list[Line]:
    assert view.text
    lines = view.text.lines(at, number, is_backward, view.wanted, _checkpoint)
    found = list(islice(folded(lines) if view.is_folded else lines, count))
    return found[::-1] if is_backward else found


def _opened(view: _View, place: Place, height: int) -> _View:
    if not view.text or place.source != view.source:
        view = replace(view, source=place.source, text=ConsoleText(place.source, _checkpoint))
    assert view.text
    at, number = view.text.start_of(place)
    before, after = _rows(view, at, number, True, height), _rows(view, at, number, False, height)
    cursor = len(before) if after else max(len(before) - 1, 0)
    top = max(0, cursor - (height // 2 if after else height - 1))
    notice = "" if before or after else "No line matches the filter." if view.writer else "The file is empty."
    return replace(view, lines=[*before, *after], cursor=cursor, top=top, notice=notice)


def _moved(view: _View, rows: int, height: int) -> _View:
    """Reads on where the cursor nears an end of what was read, and forgets what lies far behind."""
    if not view.lines:
        return view
    lines, cursor, top = list(view.lines), view.cursor + rows, view.top
    if rows > 0 and cursor + height > len(lines):
        lines += _rows(view, lines[-1].end, lines[-1].next_number, False, cursor + 2 * height - len(lines))
    elif rows < 0 and cursor < height:
        before = _rows(view, lines[0].offset, lines[0].number, True, 2 * height - cursor)
        lines, cursor, top = before + lines, cursor + len(before), top + len(before)
    cursor = min(max(cursor, 0), len(lines) - 1)
    top, first = min(max(top, cursor - height + 1), cursor), max(0, cursor - 3 * height)
    return replace(view, lines=lines[first : cursor + 3 * height], cursor=cursor - first, top=top - first)


def _found(view: _View, is_backward: bool, height: int) -> _View:
    if not (view.text and view.lines and view.query):
        return replace(view, notice="Search with / first.")
    line, wanted = view.lines[view.cursor], (having(view.query), *view.wanted)
    start = (line.offset, line.number) if is_backward else (line.end, line.next_number)
    other_end = (view.text.size_bytes, None) if is_backward else (0, 1)
    for notice, (at, number) in (("", start), ("The search went on from the other end.", other_end)):
        if match := next(view.text.lines(at, number, is_backward, wanted, _checkpoint), None):
            return replace(
                _opened(view, Place(view.source, match.offset, match.number), height), notice=notice
            )
    return replace(view, notice=f"No line has {view.query}.")


class Console(ModalScreen[None]):
    DEFAULT_CSS = """
    Console { background: #121212; color: #d0d0d0; }
    Console > Static { height: 1; text-wrap: nowrap; text-overflow: clip; }
    Console > #title, Console > #hints { background: #262626; }
    Console > #lines { height: 1fr; }
    """
    AUTO_FOCUS = ""
    # With priority, so that `/` has opened the prompt before the letters that follow it arrive.
    BINDINGS: ClassVar[list[BindingType]] = [Binding(*each, priority=True) for each in _KEYS.items()]

    def __init__(self, run: Run, sources: Sequence[Source], place: Place) -> None:
        super().__init__()
        self._run, self._sources, self._first = run, sources, place
        self.view, self._left, self.prompt = _View(place.source), 0, Prompt(self._draw)
        self._queued: list[Callable[[_View], _View]] = []

    def compose(self) -> ComposeResult:
        yield from (Static(id=name, markup=False) for name in ("title", "lines", "hints"))
        yield self.prompt

    @property
    def _height(self) -> int:
        return max(1, self.app.size.height - _BAR_LINES)

    @property
    def is_settled(self) -> bool:
        return not self._queued

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not self.prompt.is_open

    def on_mount(self) -> None:
        self._change(lambda view: _opened(view, self._first, self._height))

    def on_unmount(self) -> None:
        self.workers.cancel_node(self)
        if self.view.text:
            self.view.text.close()

    def on_resize(self) -> None:
        self.action_move(1)
        self.action_move(-1)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.action_move(3)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.action_move(-3)

    def _change(self, change: Callable[[_View], _View]) -> None:
        """Queues a change of the view.

        Changes run in order and off the UI thread, since one may read gigabytes.
        """
        self._queued.append(change)
        if len(self._queued) == 1:
            self.run_worker(self._work, thread=True)
            self.set_timer(0.2, self._draw)

    def _work(self) -> None:
        try:
            view = self._queued[0](replace(self.view, notice=""))
        except _Superseded:
            return
        except (OSError, ValueError, IndexError) as error:  # The last two follow from closing meanwhile.
            view = replace(self.view, notice=f"The file cannot be read: {getattr(error, 'strerror', error)}")
        worker = get_current_worker()
        self.call_later(lambda: None if worker.is_cancelled else self._take(view))

    def _take(self, view: _View) -> None:
        if self.view.text and self.view.text is not view.text:
            self.view.text.close()
        self.view, self._queued = view, self._queued[1:]
        if self._queued:
            self.run_worker(self._work, thread=True)
        else:
            self._draw()

    def action_close(self) -> None:
        """Closes the console, or only stops a long search if one is running."""
        if self._queued and self.view.text:
            self.workers.cancel_node(self)
            self._queued = []
            self._draw()
        else:
            self.dismiss()

    def action_move(self, rows: int) -> None:
        self._change(lambda view: _moved(view, rows, self._height))

    def action_page(self, direction: int) -> None:
        self.action_move(direction * self._height)

    def action_edge(self, is_end: bool) -> None:
        self._change(lambda v: _opened(v, Place(v.source) if is_end else Place(v.source, 0, 1), self._height))

    def action_pan(self, direction: int) -> None:
        self._left = max(0, self._left + direction * _PAN_CELLS)
        self._draw()

    def action_search(self) -> None:
        def find(query: str) -> None:
            self._change(lambda view: _found(replace(view, query=query), False, self._height))

        self.prompt.open("/", "text, in any letter case", find)
        self._draw()

    def action_match(self, is_backward: bool) -> None:
        self._change(lambda view: _found(view, is_backward, self._height))

    def action_filter(self) -> None:
        def keep(view: _View, writer: str) -> _View:
            own = [each for each in self._sources if str(rank_of_file(each.path, False)) == writer]
            if own and rank_of_file(view.source.path, False) is not None:  # Each rank has its own file.
                return _opened(replace(view, writer=""), Place(own[0]), self._height)
            return _opened(replace(view, writer=writer), view.place, self._height)

        example = "a rank, or text such as pid=1234; nothing for all"
        self.prompt.open("Show", example, lambda text: self._change(lambda view: keep(view, text.strip())))
        self._draw()

    def action_fold(self) -> None:
        self._change(lambda v: _opened(replace(v, is_folded=not v.is_folded), v.place, self._height))

    def action_file(self, direction: int) -> None:
        def turn(view: _View) -> _View:
            at = (self._sources.index(view.source) + direction) % len(self._sources)
            return _opened(view, Place(self._sources[at]), self._height)

        self._change(turn)

    def action_copy(self) -> None:
        if self.view.lines:
            self.app.copy_to_clipboard(self.view.lines[self.view.cursor].text)
            self._change(lambda view: replace(view, notice="The line is copied, if the terminal allows."))

    def _draw(self) -> None:
        hints = self.query_one("#hints", Static)
        hints.display = not self.prompt.is_open
        hints.update(self._hints())
        self.query_one("#title", Static).update(self._title())
        self.query_one("#lines", Static).update(Text("\n", no_wrap=True).join(self._lines()))

    def _title(self) -> Text:
        view = self.view
        facts = [byte_size(view.text.size_bytes)] if view.text else []
        if len(self._sources) > 1:
            facts.append(f"file {self._sources.index(view.source) + 1} of {len(self._sources):,}")
        if view.writer:
            facts.append(f"only {'rank ' if view.writer.isdecimal() else ''}{view.writer}")
        facts.append("repeats folded" if view.is_folded else "every line")
        name = public_path(self._run.paths, view.source.shown_path)
        return Text.assemble(" ", (name, palette.STRONG), (f" · {' · '.join(facts)}", palette.DIM))

    def _hints(self) -> Text:
        if notice := "Reading… esc stops" if self._queued else self.view.notice:
            return Text(f" {notice}", palette.ALERT)
        line = Text(" ")
        for keys, meaning in (("esc", "close"), *_HINTS):
            is_useful = keys != "[ ]" or len(self._sources) > 1
            if is_useful and len(line) + len(keys + meaning) < self.app.size.width:
                line.append(keys, palette.STRONG).append(f" {meaning}  ")
        return line

    def _lines(self) -> list[Text]:
        """Returns the lines on screen.

        The cursor's line is wrapped, since a step's or an error's is far wider than a screen.
        """
        view = self.view
        if not view.lines:
            return []
        digits = len(str(max(line.number or 0 for line in view.lines)))
        drawn = [
            list(self._line(line, digits, at == view.cursor))
            for at, line in enumerate(view.lines[view.top : view.top + self._height], view.top)
        ]
        to_cursor = sum(map(len, drawn[: view.cursor - view.top + 1]))
        return [each for own in drawn for each in own][max(0, to_cursor - self._height) :][: self._height]

    def _line(self, line: Line, digits: int, is_cursor: bool) -> Iterator[Text]:
        plain = line.text[self._left :]
        gutter = f"{'▶' if is_cursor else ' '}{line.number or '':>{digits}} "
        cells = max(8, self.app.size.width - len(gutter))
        text = Text(plain[: cells * (self._height // 2 if is_cursor else 1) + cells])
        if is_cursor:
            text.stylize(palette.STRONG)
        text.highlight_regex(_ALARMING, palette.ALERT)
        if self.view.query:
            text.highlight_words([self.view.query], palette.MATCH, case_sensitive=False)
        if line.count > 1:
            text = Text.assemble((f"×{line.count:,}", palette.MARKED), " ", text)
        parts = list(text.wrap(self.app.console, cells, overflow="fold")) if is_cursor else [text]
        for at, part in enumerate(parts[: max(1, self._height // 2)]):
            part.truncate(cells, overflow="ellipsis")
            yield Text.assemble((" " * len(gutter) if at else gutter, palette.DIM), part)
