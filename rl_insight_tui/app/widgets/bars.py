"""The one-line widgets: header, legend, cursor status, and key hints or the prompt."""

from collections.abc import Callable, Hashable, Iterator

from rich.text import Text
from textual.strip import Strip

from rl_insight_tui.app.keymap import Keymap
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.widgets.charts import Charts
from rl_insight_tui.app.widgets.line_widget import LineWidget
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.base.text import duration, instant, percent, plural
from rl_insight_tui.render import palette
from rl_insight_tui.render.timeline import captions
from rl_insight_tui.render.timeline.rows import GroupRow, TrackRow
from rl_insight_tui.report import heading
from rl_insight_tui.report.names import short_event_name

_PROGRESS_CELLS, _LEAST_NAME_CELLS = 16, 9
_LINES_FOR_A_LEGEND = 8  # of the screen, for each line that it may take


class Bar(LineWidget):
    DEFAULT_CSS = "Bar { height: 1; }"

    def text(self, width: int) -> Text:
        raise NotImplementedError

    def draw(self) -> Iterator[Strip]:
        width = max(1, self.session.panes.width - 2)
        text = self.text(width)
        text.truncate(width, overflow="ellipsis")
        yield self.strip(Text.assemble(" ", text))


def _both_ends(left: Text, right: Text, width: int) -> Text:
    if right:
        left.truncate(max(1, width - right.cell_len - 1), overflow="ellipsis", pad=True)
    return Text.assemble(left, " ", right) if right else left


class Header(Bar):
    PAPER = palette.BAND

    def depends_on(self) -> Hashable:
        return self.session.run, self.session.loading.progress, id(self.session.banner)

    def text(self, width: int) -> Text:
        if banner := self.session.banner:
            together = Text("  ").join(banner.titles)
            return together if together.cell_len <= width else banner.titles[0].copy()
        run, progress = self.session.run, self.session.loading.progress
        if run.drawn_lanes:
            left = palette.as_text(heading.run_line(run))
        elif run.attachments or progress is None:
            state = "no timeline" if run.attachments else "waiting for profiles or logs…"
            left = Text.assemble((run.name, palette.STRONG), f" · {state}")
        else:
            left = Text("Loading…")
        right = Text()
        if serious := sum(problem.severity is not Severity.NOTE for problem in run.problems):
            right.append(f"{plural(serious, 'problem')}  ", palette.ALERT)
        if progress and progress[1]:
            done, total = progress
            filled = _PROGRESS_CELLS * done // total
            right += Text.assemble(
                ("━" * filled, palette.ink(0)), ("─" * (_PROGRESS_CELLS - filled), palette.DIM)
            )
            right.append(f" {done}/{total} files")
        elif run.drawn_lanes:
            right.append(heading.ray_overhead(run))
            right.rstrip()
            if left.cell_len + right.cell_len >= width:  # The ruler tells the length too.
                left = palette.as_text(heading.run_line(run, with_length=False))
        if 0 < (excess := left.cell_len + right.cell_len + 1 - width) <= len(run.name) - _LEAST_NAME_CELLS:
            left = Text.assemble(left[: len(run.name) - excess - 1], "…", left[len(run.name) :])
        return _both_ends(left, right, width)


class Legend(LineWidget):
    """The legend of the lanes. A row's own legend takes its place in as many lines, so that nothing moves."""

    def depends_on(self) -> Hashable:
        session = self.session
        return (
            session.painter,
            session.panes.height,
            session.row if session.rows and session.row_key else None,
        )

    def draw(self) -> Iterator[Strip]:
        session, panes, lines = self.session, self.session.panes, [Text()]
        if session.rows:
            most = max(1, panes.height // _LINES_FOR_A_LEGEND)
            lines = captions.legend(session.painter, session.run.phases, panes.width - 2, most)
            lines = [own, *[Text()] * (len(lines) - 1)] if (own := session.row.legend()) else lines
        yield from (self.strip(Text.assemble(" ", line)) for line in lines)


class Status(Bar):
    def __init__(self, session: Session, charts: Charts) -> None:
        super().__init__(session)
        self._charts = charts

    def text(self, width: int) -> Text:
        session, charts = self.session, self._charts
        if not (session.panes.is_in_use or session.notice or session.working or charts.compared):
            return Text()  # Nobody has put the cursor anywhere yet.
        if charts.is_shown and (dashboard := charts.dashboard) and not session.notice:
            found = Text()
            if charts.keys and charts.keys[0] in charts.found:
                place = charts.found.index(charts.keys[0]) + 1
                found = Text(f" {place:,} of {plural(len(charts.found), 'key')} ", palette.MATCH)
            return _both_ends(dashboard.status(charts.view), found, width)
        if charts.is_shown and charts.compared and not session.notice:
            return Text(
                "Step times share one scale. Figures are means for phases, else medians.", palette.DIM
            )
        if not session.rows:
            return Text(session.notice, palette.ALERT)
        left = (
            Text(session.notice or session.working, palette.ALERT) or self._marked() or self._under_cursor()
        )
        return _both_ends(left, self._found(), width)

    def _marked(self) -> Text | None:
        session, mark_ns = self.session, self.session.mark_ns
        if session.anchor_ns is None or mark_ns is None:
            return None
        lane = session.drawn_lane
        states_ns = lane.timeline.states_between(*mark_ns)
        shares = heading.state_shares(states_ns) if lane.has_states else ""
        measured = f" · {lane.label}: {shares}" if shares else ""
        return Text.assemble((f" marking {duration(mark_ns[1] - mark_ns[0])} ", palette.MARKED), measured)

    def _under_cursor(self) -> Text:
        session, view, row = self.session, self.session.view, self.session.row
        now = instant(view.cursor_ns, view.cell_ns, view.end_ns)
        if isinstance(row, GroupRow):
            return Text.assemble(
                (row.group.name, palette.STRONG), f" · {plural(len(row.lanes), 'lane')} · {now}"
            )
        if reading := row.at_cursor(view):
            return Text.assemble((session.lane.label, palette.STRONG), f" · {now} · {reading}")
        if not isinstance(row, TrackRow):
            return captions.cursor_line(session.painter, session.drawn_lane, view, session.panes.width - 2)
        where = Text.assemble((session.lane.label, palette.STRONG), f" · {now} · ")
        if event := session.event:
            where.append(f"{duration(event.end_ns - event.start_ns)} · ")
            where.append(short_event_name(event.name), palette.STRONG)
        return where.append(f"{' ·' if event else 'no event on this row of'} {row.level.track}", palette.DIM)

    def _found(self) -> Text:
        session, matches = self.session, self.session.matches
        if matches is None:
            searching = session.search.query and session.search.job.pending
            return Text(
                f" searching {percent(session.search.job.progress)} " if searching else "", palette.MATCH
            )
        place = f"{session.search.index + 1:,} of " if matches and session.search.index >= 0 else ""
        kept = f", {len(matches):,} listed" if len(matches) < matches.count else ""
        counted = f"{place}{matches.count:,} on {plural(matches.lanes, 'lane')}{kept}"
        return Text(f" {counted if matches else 'no match'} ", palette.MATCH)


class Footer(Bar):
    PAPER = palette.BAND

    def __init__(self, session: Session, keymap: Keymap, useful: Callable[[], dict[str, str]]) -> None:
        super().__init__(session)
        self._keymap, self._useful = keymap, useful

    def depends_on(self) -> Hashable:
        return tuple(self._useful().items()), self.session.loading.sticks

    def text(self, width: int) -> Text:
        return self._keymap.hints(self.session, self._useful(), width)
