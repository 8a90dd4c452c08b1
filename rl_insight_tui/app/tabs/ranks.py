"""What every lane is doing at the cursor's instant."""

from dataclasses import replace

from rich.text import Text

from rl_insight_tui.analysis.moment import NOT_CAPTURED, lanes_at
from rl_insight_tui.analysis.scope import Report
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tabs.tab import Request, Tab
from rl_insight_tui.render import palette
from rl_insight_tui.render.tables import common as tables
from rl_insight_tui.render.tables.table import Column, Row, Table

_STYLES = {"idle": palette.ALERT, NOT_CAPTURED: palette.DIM}


def _build(request: Request, report: Report) -> Table:
    assert request.cursor
    columns = [
        tables.name_column("lane", "lane"),
        Column(
            "state now", lambda row: Text(row["state"] or "-", _STYLES.get(row["state"], "")), "state", True
        ),
        tables.time_column("since", "since_ns"),
        tables.time_column("for another", "until_ns"),
        tables.step_column(),
        tables.phase_column(request.colours),
        tables.time_column("phase ends in", "phase_left_ns", spare=1),
        tables.name_column("host", "host", spare=2),
    ]
    return Table(lanes_at(request.run, request.scope.lanes, request.cursor.time_ns), columns)


def _open(session: Session, row: Row) -> None:
    session.jump(replace(session.view, lane=session.run.lane_numbers[row["lane"]]), row_key="")


TAB = Tab("Ranks", _build, "cursor", _open, lambda run: len(run.lanes) > 1)
