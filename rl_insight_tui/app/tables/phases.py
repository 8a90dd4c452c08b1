"""Each phase's times. A row leads to its slowest lane."""

from dataclasses import replace

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis import summary
from rl_insight_tui.analysis.scope import Report, spans_in
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables.account import account_in
from rl_insight_tui.app.tables.spec import Request, TableSpec, show_on_lane
from rl_insight_tui.base.text import duration
from rl_insight_tui.report.document import Row, Table
from rl_insight_tui.report.names import undecorated
from rl_insight_tui.report.tables.common import phases_table


def _build(request: Request, report: Report) -> Table:
    rows, _ = account_in(request.scope)
    table = phases_table(summary.by_phase(spans_in(request.scope)), request.colours, rows)
    return replace(table, empty_note="Nothing was captured here.")


def _open(session: Session, row: Row) -> None:
    """The slowest lane in its worst step; for time in no phase, its longest stretch."""
    spans = spans_in(session.scope).filter(pl.col("phase").eq_missing(row["phase"]))
    if row["slowest_lane"] is not None:
        spans = spans.filter(
            pl.col("lane") == row["slowest_lane"], pl.col("step").eq_missing(row["slowest_step"])
        )
    for span in spans.top_k(1, by=summary.DURATION_NS).iter_rows(named=True):
        show_on_lane(session, span["lane"], span["start_ns"], span["end_ns"])


def _explain(row: Row) -> Text:
    text = f"{undecorated(row['phase'] or 'Time in no phase')} usually takes {duration(row['median_ns'])}"
    if row["slowest_stands_out"]:
        step = "" if row["slowest_step"] is None else f" in step {row['slowest_step']}"
        text += (
            f". Waits left out, {row['slowest_lane']} took {duration(row['slowest_step_excess_ns'])} longer"
        )
        text += f" than the median lane{step}"
    return Text(f"{text}.")


TABLE = TableSpec(
    "Phases",
    _build,
    _open,
    explain=_explain,
    terms=lambda row: (row["phase"] or "no phase",),
    leads_to="shows its slowest lane",
    needs_whole_run=True,
    gives_way=("min", "n", "max", "comm"),
)
