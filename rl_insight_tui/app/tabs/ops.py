"""Kernels, operators and runtime calls by name. A row leads to its longest event."""

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.kernels.ops import ops_in
from rl_insight_tui.analysis.scope import Report
from rl_insight_tui.app.tabs.tab import Request, Tab, has_states, show_longest_event
from rl_insight_tui.render.names import short_event_name
from rl_insight_tui.render.tables.common import number_column, time_column
from rl_insight_tui.render.tables.table import Column, Row, Table
from rl_insight_tui.store.schema import WORK_KINDS


def _kind(row: Row) -> str:
    """A runtime call may also be a wait, such as cudaStreamSynchronize or ray.get."""
    return "call" if row["kind"] == "launch" else str(row["kind"])


def _build(request: Request, report: Report) -> Table:
    columns = [
        time_column("self", "self_ns"),
        time_column("total", "total_ns"),
        number_column("count", "count"),
        time_column("mean", "mean_ns", spare=1),
        time_column("max", "max_ns", spare=2),
        Column("kind", _kind, "kind", is_text=True, spare=3),
        Column("name", lambda row: short_event_name(row["name"]), "name", True, least_cells=48),
    ]
    # The host's calls are mostly waiting for the device, and would bury what it waits for.
    on_host = ~pl.col("kind").is_in(WORK_KINDS)
    return Table(
        ops_in(request.scope, report).sort(on_host, maintain_order=True),
        columns,
        "No kernel or operator ran here.",
    )


def _explain(row: Row) -> Text:
    return Text("" if short_event_name(row["name"]) == row["name"] else row["name"])


TAB = Tab("Ops", _build, "scope", show_longest_event, has_states, _explain)
