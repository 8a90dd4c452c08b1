"""The one-line widgets: header, legend, cursor status and key hints."""

from rich.text import Text
from textual.strip import Strip

from rl_insight_tui.app.line_widget import LineWidget
from rl_insight_tui.app.session import Session
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.base.text import plural
from rl_insight_tui.render import captions, palette
from rl_insight_tui.render.viewport import Viewport

_PROGRESS_CELLS = 16


class Bar(LineWidget):
    DEFAULT_CSS = "Bar { height: 1; }"

    def text(self, width: int) -> Text:
        raise NotImplementedError

    def render_line(self, y: int) -> Strip:
        text = self.text(self.size.width - 2)
        text.truncate(max(1, self.size.width - 2), overflow="ellipsis")
        return self.strip(Text.assemble(" ", text))


class Header(Bar):
    DEFAULT_CSS = "Header { background: #262626; }"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._progress: tuple[int, int] | None = (0, 0)

    def show_progress(self, progress: tuple[int, int] | None) -> None:
        """Files done and files in all, or None once the load has finished."""
        self._progress = progress
        self.refresh()

    def text(self, width: int) -> Text:
        run = self.session.run
        left = captions.run_line(run) if run.lanes else Text("Loading…")
        right = Text()
        if serious := sum(problem.severity is not Severity.NOTE for problem in run.problems):
            right.append(f"{plural(serious, 'problem')}  ", palette.ALERT)
        if self._progress and self._progress[1]:
            done, total = self._progress
            filled = _PROGRESS_CELLS * done // total
            right += Text.assemble(
                ("━" * filled, palette.ink(0)), ("─" * (_PROGRESS_CELLS - filled), palette.DIM)
            )
            right.append(f" {done}/{total} files")
        elif run.lanes:
            shares = captions.run_shares(run)
            fits = left.cell_len + right.cell_len + len(shares) < width
            right.append(shares if fits else shares.rpartition("  ")[2])
        if (excess := left.cell_len + right.cell_len + 1 - width) > 0 and len(run.name) > excess + 8:
            left = Text.assemble(left[: len(run.name) - excess - 1], "…", left[len(run.name) :])
        left.truncate(max(1, width - right.cell_len - 1), overflow="ellipsis", pad=True)
        return Text.assemble(left, " ", right)


class Legend(Bar):
    def text(self, width: int) -> Text:
        run = self.session.run
        return captions.legend(self.session.painter, run.phases, width) if run.lanes else Text()


class Status(Bar):
    def view_changed(self, previous: Viewport) -> None:
        self.refresh()

    def text(self, width: int) -> Text:
        session = self.session
        if session.notice or not session.run.lanes:
            return Text(session.notice, palette.ALERT)
        return captions.cursor_line(session.painter, session.lane, session.view)


class Hints(Bar):
    """The focused widget's most useful keys. Help and quit always fit."""

    DEFAULT_CSS = "Hints { background: #262626; }"

    def on_mount(self) -> None:
        self.watch(self.screen, "focused", self.run_changed)

    def text(self, width: int) -> Text:
        def joined(hints: list[tuple[str, str]]) -> Text:
            return Text("  ").join(
                Text.assemble((keys, palette.STRONG), f" {action}") for keys, action in hints
            )

        hints = list(getattr(self.screen.focused, "HINTS", ()))
        always = [("?", "help"), ("q", "quit")]
        while hints and joined(hints + always).cell_len > width:
            hints.pop()
        return joined(hints + always)
