"""The widgets from top to bottom: which of them show, and how many lines each gets."""

from collections.abc import Callable

from rl_insight_tui.app.keymap import Keymap
from rl_insight_tui.app.overlays import Overlays
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.widgets.bars import Footer, Header, Legend, Status
from rl_insight_tui.app.widgets.charts import Charts
from rl_insight_tui.app.widgets.live import Live
from rl_insight_tui.app.widgets.prompt import Prompt
from rl_insight_tui.app.widgets.ruler import Minimap, Ruler
from rl_insight_tui.app.widgets.summary import Summary
from rl_insight_tui.app.widgets.table_pane import TablePane
from rl_insight_tui.app.widgets.timeline import Timeline
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.render.screen import TALL_LINES

_BAR_LINES = 3  # header, status and hints
_RULER_LINES = 2


class Layout:
    def __init__(
        self, session: Session, keymap: Keymap, options: LoadOptions, useful: Callable[[], dict[str, str]]
    ) -> None:
        self._session, self.overlays = session, Overlays(session)
        first_keys = {name: next(iter(each.key_names), "") for name, each in keymap.actions.items()}
        self.timeline, self.charts = Timeline(session), Charts(session)
        self.tables, self.prompt = TablePane(session, options, first_keys), Prompt(session.changed)
        self._summary, self._minimap, self._ruler = Summary(session), Minimap(session), Ruler(session)
        self._legend, self._footer = Legend(session), Footer(session, keymap, useful)
        live = [Live(session)] if session.loading.following else []
        above = (Header(session), self._summary, self._minimap, self._ruler)
        below = (self._legend, Status(session, self.charts), self.tables, *live, self._footer)
        self.parts = (*above, self.charts, self.timeline, *below)

    def redraw(self) -> None:
        with self._session.jobs.guard():
            self._choose_bars()
        for part in self.parts:
            if part.display:
                part.redraw()
            if part is self.timeline:
                self._share_lines()
        if self.overlays.shows_classes:  # for the lanes that have just come on screen
            with self._session.jobs.guard():
                self._update_overlays()

    def _update_overlays(self) -> None:
        self.overlays.update(self.timeline.lanes_on_screen if self.overlays.shows_classes else ())

    def _choose_bars(self) -> None:
        session, panes, summary = self._session, self._session.panes, self._summary
        self.charts.display = self.charts.is_shown
        has_lanes = (bool(session.rows) or not session.has_tables) and not self.charts.display
        self._update_overlays()
        summary.reads_on |= self.tables.is_past_first_finding
        summary.redraw()
        summary.set_lines(summary.drawn_lines)
        self._footer.display = not self.prompt.is_open
        self._minimap.display = has_lanes and (panes.height >= TALL_LINES or summary.gives_way)
        self._ruler.display = self._legend.display = self.timeline.display = has_lanes
        self._legend.redraw()
        self._legend.set_lines(self._legend.drawn_lines)
        lines = _BAR_LINES + session.loading.following + summary.drawn_lines
        if has_lanes:
            lines += self._minimap.display + _RULER_LINES + self._legend.drawn_lines
        headings = 1 + any(session.focus)  # the breadcrumb gets a line
        note_lines = self.tables.note_lines if self.charts.display else 0
        wanted = lines, self.charts.display, summary.advice_lines + headings, note_lines
        if wanted != (panes.bar_lines, panes.has_charts, panes.least_table_lines, panes.note_lines):
            panes.bar_lines, panes.has_charts, panes.least_table_lines, panes.note_lines = wanted
            session.set_size(panes.width, panes.height)

    def _share_lines(self) -> None:
        """Shares out the lines. What the timeline does not need goes to the tables."""
        session, panes = self._session, self._session.panes
        lines = panes.timeline_lines if self.charts.display else 0
        self.charts.set_lines(lines)
        if self.timeline.display:
            self.timeline.set_lines(
                lines := self.timeline.wanted_lines if session.rows else panes.timeline_lines
            )
        self.tables.lines = panes.height - panes.bar_lines - lines
