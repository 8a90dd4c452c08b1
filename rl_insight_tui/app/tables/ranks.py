"""The lanes side by side: their totals, and what each is doing at the cursor's instant."""

from dataclasses import replace

import polars as pl

from rl_insight_tui.analysis.compare.peers import lane_totals
from rl_insight_tui.analysis.ranks.side_by_side import NOT_CAPTURED, lanes_at
from rl_insight_tui.analysis.scope import OnProgress
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables.spec import Request, TableSpec
from rl_insight_tui.base.text import change
from rl_insight_tui.report.document import Column, Row, Table
from rl_insight_tui.report.styled import ALERT, DIM, PLAIN, Styled
from rl_insight_tui.report.tables import common as tables

_BAR_CELLS = 16
_STYLES = {"idle": ALERT, NOT_CAPTURED: DIM}


def _build(request: Request, report: OnProgress) -> Table:
    assert request.cursor
    columns = [
        tables.name_column("lane", "lane"),
        Column(
            "state now",
            lambda row: Styled(row["state"] or "-", _STYLES.get(row["state"], PLAIN)),
            "state",
            True,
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


def _build_totals(request: Request, report: OnProgress) -> Table:
    frame = lane_totals(request.scope)
    most_ns = max(1, frame.select(pl.max("own_ns")).item() or 0)

    def lead(row: Row) -> str:
        return change(row["lead_ns"])

    columns = [tables.name_column("lane", "lane")]
    if frame["pool"].n_unique() > 1:
        columns.append(tables.name_column("pool", "pool", spare=2))
    columns += [
        tables.time_column("own time", "own_ns"),
        Column("", lambda row: "■" * round(_BAR_CELLS * row["own_ns"] / most_ns), is_text=True, spare=4),
    ]
    if len(frame) > 1:
        columns.append(Column("over median", lead, "lead_ns"))
    columns += [tables.time_column("captured", "duration_ns", spare=2), *tables.state_columns(frame)]
    return Table(frame, columns, "Nothing was captured here.")


def _focus(session: Session, row: Row) -> None:
    session.remember()
    session.set_focus(session.focus._replace(lanes=(row["lane"],)))
    session.move(replace(session.view, lane=session.run.lane_numbers[row["lane"]]), "")


TOTALS = TableSpec(
    "Totals",
    _build_totals,
    _focus,
    lambda run: not run.is_log_only,
    terms=lambda row: ("own time", "over median"),
    leads_to="narrows every table to this lane",
)
NOW = TableSpec(
    "Now",
    _build,
    _open,
    lambda run: len(run.drawn_lanes) > 1,
    follows_cursor=True,
    terms=lambda row: (row["state"], row["phase"]),
    leads_to="goes to this lane",
    gives_way=("since", "step", "for another"),
)
