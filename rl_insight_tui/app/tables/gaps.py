"""The longest idle gaps. Causes need events, so they are found only for the rows on screen."""

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.account.gap_causes import with_causes
from rl_insight_tui.analysis.scope import Report, gaps_in
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables.spec import Request, TableSpec, show_on_lane
from rl_insight_tui.base.text import duration
from rl_insight_tui.report.document import Row, Table
from rl_insight_tui.report.tables.common import gaps_table

LISTED_GAPS = 100_000


def _build(request: Request, report: Report) -> Table:
    frame = gaps_in(request.scope, LISTED_GAPS, report)
    return gaps_table(frame.with_columns(cause=pl.lit("…")), request.colours)


def _open(session: Session, row: Row) -> None:
    show_on_lane(session, row["lane"], row["start_ns"], row["start_ns"] + row["duration_ns"])


def _explain(row: Row) -> Text:
    return Text(f"{row['lane']} was idle for {duration(row['duration_ns'])}: {row['cause']}")


TABLE = TableSpec(
    "Gaps",
    _build,
    _open,
    lambda run: run.has_states,
    _explain,
    enrich=with_causes,
    terms=lambda row: (row.get("cause_key"), "gap"),
    leads_to="shows the gap",
    gives_way=("start", "step", "phase"),
)
