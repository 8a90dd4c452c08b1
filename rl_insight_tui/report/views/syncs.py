"""The calls in which the host waited for the device."""

import polars as pl

from rl_insight_tui.analysis.kernels.syncs import by_sync
from rl_insight_tui.report.document import Column
from rl_insight_tui.report.tables.common import name_column, number_column, time_column
from rl_insight_tui.report.views.view import View, known, short_column


def _columns(frame: pl.DataFrame) -> list[Column]:
    return known(
        frame,
        time_column("lost", "lost_ns"),
        time_column("idle after", "idle_ns", spare=2),
        time_column("host waited", "total_ns"),
        number_column("calls", "count"),
        name_column("call", "name", spare=bool(frame["operator"].count() and frame["frame"].count())),
        name_column("operator", "operator"),
        short_column("frame", "frame"),
    )


VIEW = View(
    "Syncs",
    by_sync,
    _columns,
    ("name", "operator", "frame"),
    explain=lambda row: " › ".join(filter(None, (row["frame"], row["operator"], row["name"]))),
    terms=lambda row: ("syncs",),  # Alone, "sync" is the short name of a phase.
    gives_way=("calls", "host waited", "frame"),
)
