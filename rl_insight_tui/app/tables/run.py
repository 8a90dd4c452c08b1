"""The tables of the run itself: its resources, and what was wrong with the input."""

import os

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.resources import has_resources
from rl_insight_tui.analysis.scope import OnProgress, captures_in
from rl_insight_tui.app.tables.spec import Request, TableSpec
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.base.text import plural
from rl_insight_tui.render import palette
from rl_insight_tui.report.document import Column, Row, Table
from rl_insight_tui.report.styled import ALERT, DIM, Styled
from rl_insight_tui.report.tables.common import name_column, number_column
from rl_insight_tui.report.tables.resources import resource_lines, resources_table

NO_PROBLEMS = "Nothing was wrong with the input."
_SCHEMA = {"severity": pl.String, "count": pl.Int64, "path": pl.String, "message": pl.String}


def _severity(row: Row) -> Styled:
    return Styled(row["severity"], DIM if row["severity"] == Severity.NOTE else ALERT)


def _build_problems(request: Request, report: OnProgress) -> Table:
    """Lists the problems in scope. A problem with a file that is on no lane may bear on any scope."""
    run, scope = request.run, request.scope
    shown = run.captures if scope.is_whole else [capture for _, capture, _ in captures_in(scope, report)]
    hidden = {capture.path for capture in run.captures} - {capture.path for capture in shown}
    rows = [(str(p.severity), p.count, p.path, p.message) for p in run.problems if p.path not in hidden]
    if outside := len(run.problems) - len(rows):
        rows.append((str(Severity.NOTE), outside, "", f"Outside this scope: {plural(outside, 'problem')}."))
    columns = [
        Column("severity", _severity, "severity", is_text=True),
        number_column("count", "count"),
        Column("file", lambda row: os.path.basename(row["path"]), "path", is_text=True),
        name_column("problem", "message"),
    ]
    return Table(pl.DataFrame(rows, _SCHEMA, orient="row"), columns, NO_PROBLEMS)


PROBLEMS = TableSpec(
    "Problems",
    _build_problems,
    applies=lambda run: bool(run.problems) or not run.drawn_lanes,
    explain=lambda row: Text.assemble(row["message"], (f" {row['path']}", palette.DIM)),
    unscoped="files on no lane stay listed",
    narrow_cells=42,
    gives_way=("count", "file"),
)


RESOURCES = TableSpec(
    "Resources",
    lambda request, report: resources_table(resource_lines(request.run, scope=request.scope)),
    applies=has_resources,
    unscoped="settings are of the whole run",
    needs_whole_run=True,
    narrow_cells=0,
)
