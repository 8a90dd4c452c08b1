"""Taking something out of the explorer: the selection, a picture, or the view itself."""

import re
import shlex
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from itertools import count
from pathlib import Path

from msgspec import structs
from rich.text import Text

from rl_insight_tui.analysis.events.search import query_error
from rl_insight_tui.analysis.scope import OnProgress
from rl_insight_tui.app.controls import Controls
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.state import Focus
from rl_insight_tui.app.tables.details import describe
from rl_insight_tui.app.tables.spec import Cursor
from rl_insight_tui.base.bookmark import VERSION, Bookmark
from rl_insight_tui.base.text import number_ranges, printable
from rl_insight_tui.loader.options import Numbers
from rl_insight_tui.render.terminal import report_lines
from rl_insight_tui.render.timeline.arrangement import Arrangement, filtered
from rl_insight_tui.render.timeline.axis import STRAIGHT
from rl_insight_tui.report.diff import Comparison, diff_report
from rl_insight_tui.report.subject import Subject
from rl_insight_tui.report.triage import run_report

_LEAST_REPORT_CELLS, _OVERLAY_MARGIN_CELLS = 40, 5
_REMOTE_FONTS = re.compile(r"@font-face\s*\{[^}]*\}")


def copy_selection(app: Controls) -> None:
    """Copies the selection and shows it too, since a terminal may ignore the request and never say so."""
    session = app.session

    def copy(text: str) -> None:
        app.copy_to_clipboard(text)
        session.say(f"Copied: {' · '.join(text.splitlines())}" if text else "Nothing to copy.")

    if session.panes.in_tables and not app.tables.shows_details:
        copy(app.tables.state.row_text())
        return
    run, cursor = session.run, Cursor.of(session)
    app.when_done(
        lambda report: "\n".join(f"{name:<6} {value}" for name, value in describe(run, cursor)), copy
    )


def _save(suffix: str, content: bytes) -> str:
    """Saves a file under a free name in the current folder, and returns what to tell the user."""
    for number in count(1):
        path = Path(f"rl-insight-tui-{number}{suffix}")
        try:
            with path.open("xb") as file:
                file.write(content)
        except FileExistsError:
            continue
        except OSError as error:
            with suppress(OSError):
                path.unlink()
            return f"Could not save {path} in this folder: {error.strerror}."
        break
    return f"Saved {path} in {printable(str(path.absolute().parent))}"


def save_svg(app: Controls) -> None:
    # The picture's text uses the viewer's own font, and so fetches nothing.
    svg = _REMOTE_FONTS.sub("", app.export_screenshot(title="rl-insight-tui", simplify=True))
    app.session.say(_save(".svg", svg.encode()))


def read_report(app: Controls) -> None:
    """Shows what `triage` or `diff` prints, with every section that no pane of the explorer has."""
    session, comparison = app.session, app.comparing.current
    run, width = session.run, max(_LEAST_REPORT_CELLS, session.panes.width - _OVERLAY_MARGIN_CELLS)
    sides = comparison.sides if comparison and app.comparing.shows_both else None
    if session.loading.progress is not None:
        session.say("The report can be read once every file has loaded.")
        return

    def work(progress: OnProgress) -> list[Text]:
        report = (
            diff_report(Comparison(*sides, is_shared=True))
            if sides
            else run_report(Subject(run, is_shared=True))
        )
        return list(report_lines(report, width))

    session.say("Composing the report…")
    app.when_done(work, lambda lines: app.show_lines("OnProgress", lines))


def save_report(app: Controls) -> None:
    session, write, comparison = app.session, app.write_report, app.comparing.current
    shown = comparison.sides if comparison and app.comparing.shows_both else session.run
    if write is None or session.loading.progress is not None:
        session.say("A report can be saved once every file has loaded.")
        return

    def work(report: OnProgress) -> str:
        write(shown, page := BytesIO())
        return _save(".html", page.getvalue())

    session.say("Writing the report…")
    app.when_done(work, session.say)


def share_view(app: Controls) -> None:
    if app.comparing.current:
        app.session.say("A view names one run. To share a comparison, save it as a report.")
        return
    view = bookmark_of(app.session, app.tables.state.spec.title)
    view = structs.replace(view, charts=app.charts.is_shown, key=app.charts.keys)
    command = shlex.join([*app.command, "--view", view.text()])
    app.show_shared(printable(command))


def bookmark_of(session: Session, table: str) -> Bookmark:
    view, arrangement = session.view, session.arrangement
    return Bookmark(
        v=VERSION,
        start=view.start_ns,
        end=view.end_ns,
        at=view.cursor_ns,
        lane=session.lane.label,
        row=session.row_key,
        fold=view.axis is not STRAIGHT,
        group=arrangement.grouping,
        order=arrangement.order,
        filter=arrangement.filter,
        dense=arrangement.dense,
        open=arrangement.opened,
        pin=arrangement.pinned,
        collapse=arrangement.collapsed,
        flag=session.flagged,
        mark=session.scope.range_ns or (),
        search=session.search.query,
        table=table,
        lanes=session.focus.lanes,
        steps=number_ranges(session.focus.steps),
        phases=tuple(phase or "" for phase in session.focus.phases),
    )


def _focus_of(session: Session, bookmark: Bookmark) -> Focus:
    try:
        wanted = Numbers.parse(bookmark.steps)
    except ValueError:
        wanted = Numbers(())
    steps = tuple(sorted(each.step for each in session.steps if each.step in wanted))
    return Focus(bookmark.lanes, steps, tuple(phase or None for phase in bookmark.phases))


def restore(app: Controls, bookmark: Bookmark) -> None:
    session, run, mark = app.session, app.session.run, bookmark.mark
    app.tables.show(bookmark.table)
    app.charts.is_wanted = bookmark.charts
    app.charts.keys = tuple(map(printable, bookmark.key))
    lane_filter = bookmark.filter if filtered(run, bookmark.filter) else ""
    opened, pinned = (tuple(dict.fromkeys(labels)) for labels in (bookmark.open, bookmark.pin))
    session.set_focus(_focus_of(session, bookmark))
    session.panes.in_tables, session.flagged = False, bookmark.flag
    session.search.query = "" if query_error(bookmark.search) else printable(bookmark.search)
    session.set_fold(bookmark.fold)
    session.set_mark((mark[0], mark[1]) if len(mark) == 2 and mark[0] < mark[1] else None)
    session.arrange(
        Arrangement(
            bookmark.group, bookmark.order, lane_filter, bookmark.dense, opened, pinned, bookmark.collapse
        )
    )
    view = session.view.fit(bookmark.start, bookmark.end)
    session.move(
        replace(view, cursor_ns=bookmark.at, lane=run.lane_numbers.get(bookmark.lane, 0)), bookmark.row
    )
    if bookmark.lane not in run.lane_numbers or not run.start_ns <= bookmark.at <= run.end_ns:
        session.say("This view was made on another run, or with other filters. This is the nearest place.")
