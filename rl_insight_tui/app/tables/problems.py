"""What was wrong with the input."""

import os

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.scope import Report
from rl_insight_tui.app.tables.spec import Request, TableSpec
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.render import palette
from rl_insight_tui.render.tables.common import name_column, number_column
from rl_insight_tui.render.tables.table import Column, Row, Table

_SCHEMA = {"severity": pl.String, "count": pl.Int64, "path": pl.String, "message": pl.String}


def _severity(row: Row) -> Text:
    return Text(row["severity"], palette.DIM if row["severity"] == Severity.NOTE else palette.ALERT)


def _build(request: Request, report: Report) -> Table:
    rows = [(str(each.severity), each.count, each.path, each.message) for each in request.run.problems]
    columns = [
        Column("severity", _severity, "severity", is_text=True),
        number_column("count", "count"),
        Column("file", lambda row: os.path.basename(row["path"]), "path", is_text=True),
        name_column("problem", "message"),
    ]
    return Table(pl.DataFrame(rows, _SCHEMA, orient="row"), columns, "Nothing was wrong with the input.")


TABLE = TableSpec("Problems", _build, explain=lambda row: Text(f"{row['path']}: {row['message']}"))
