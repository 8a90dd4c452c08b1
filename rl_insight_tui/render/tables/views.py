"""The tables of the views that look inside a phase."""

from collections.abc import Callable
from typing import Any

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.kernels.tally import Answer
from rl_insight_tui.base.text import percent
from rl_insight_tui.render import palette
from rl_insight_tui.render.names import short_event_name
from rl_insight_tui.render.tables.common import name_column, number_column, time_column
from rl_insight_tui.render.tables.table import Column, Row, Table

_BAR_CELLS = 20
_MAX_NAME_CELLS = 80


def _share_column(title: str, key: str, spare: int = 0) -> Column:
    return Column(title, lambda row: percent(row[key]), key, spare=spare)


def _event_name(row: Row) -> Text:
    name = Text(short_event_name(row["name"]))
    name.truncate(_MAX_NAME_CELLS, overflow="ellipsis")
    return name


def _op_columns(frame: pl.DataFrame) -> list[Column]:
    return [
        time_column("self", "self_ns"),
        _share_column("share", "share"),
        time_column("total", "total_ns", spare=1),
        number_column("calls", "count"),
        time_column("mean", "mean_ns", spare=2),
        time_column("max", "max_ns", spare=4),
        # A runtime call may also be a wait, such as cudaStreamSynchronize or ray.get.
        Column("kind", lambda row: "call" if row["kind"] == "launch" else row["kind"], "kind", True, spare=3),
        Column("name", _event_name, "name", True, least_cells=40),
    ]


def _class_columns(frame: pl.DataFrame) -> list[Column]:
    def bar(row: Row) -> Text:
        return Text("■" * round(_BAR_CELLS * (row["share"] or 0)), palette.ink(0))

    return [
        name_column("class", "name"),
        time_column("device time", "total_ns"),
        _share_column("share", "share"),
        Column("", bar, is_text=True, spare=2),
        number_column("kernels", "count"),
        time_column("longest", "max_ns", spare=1),
    ]


_COLUMNS: dict[str, Callable[[pl.DataFrame], list[Column]]] = {
    "op": _op_columns,
    "class": _class_columns,
}


def view_table(view: str, answer: Answer) -> Table:
    """With no rows, the answer's notes are the table's `empty_note`. Otherwise they belong under it."""
    note = " ".join(answer.notes) or "No kernel or operator ran here."
    return Table(answer.rows, _COLUMNS[view](answer.rows), note)


def explain_row(view: str, row: dict[str, Any]) -> Text:
    """What the columns have no room for."""
    name = row.get("name") or ""
    return Text("" if short_event_name(name) == name else name)
