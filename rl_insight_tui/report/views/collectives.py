"""Collectives by group and size, divided into transfer and waiting."""

import polars as pl

from rl_insight_tui.analysis.collectives import transfers
from rl_insight_tui.base.text import byte_size, duration, percent
from rl_insight_tui.report.document import Column, Row
from rl_insight_tui.report.tables.common import number_column, time_column
from rl_insight_tui.report.views.view import View, event_name, known, rate
from rl_insight_tui.store.run import Run


def _bandwidth(row: Row) -> str:
    if row["min_bytes_per_s"] is not None:
        return f">{rate(row['min_bytes_per_s'] / 1e9)}"
    if row["bytes_per_s"] is None:
        return "-"
    return ("" if row["complete"] else ">") + rate(row["bytes_per_s"] / 1e9)


def _last(row: Row) -> str:
    return "-" if row["last_lane"] is None else f"{row['last_lane']} {percent(row['last_share'])}"


def _columns(frame: pl.DataFrame) -> list[Column]:
    def bus(row: Row) -> str:
        return rate(row["bus_bytes_per_s"] and row["bus_bytes_per_s"] / 1e9)

    def bounded(title: str, key: str, sign: str) -> Column:
        """Returns a column that marks a bound, since a member that was not recorded may have been the
        shortest.
        """
        return Column(
            title, lambda row: ("" if row[key] is None or row["complete"] else sign) + duration(row[key]), key
        )

    def size(row: Row) -> str:
        return "-" if row["bytes"] is None else byte_size(row["bytes"])

    return [
        *known(
            frame,
            Column("collective", event_name, "name", True, least_cells=14),
            Column("group", lambda row: row["group"] or "-", "group", True, 3, keeps_end=True, least_cells=8),
            number_column("ranks", "group_size", spare=4),
            Column("size", size, "bytes"),
            number_column("calls", "count", spare=1),
            time_column("total", "total_ns"),
            bounded("transfer", "transfer_ns", "<"),
            bounded("waiting", "wait_ns", ">"),
        ),
        *([Column("alg GB/s", _bandwidth, "bytes_per_s")] if frame["bytes"].count() else []),
        *known(
            frame,
            Column("bus GB/s", bus, "bus_bytes_per_s", spare=2),
            Column("last", _last, "last_lane", True, keeps_end=True),
        ),
    ]


def _communicates(run: Run) -> bool:
    return any(
        len(lane.timeline.comm) or len(lane.timeline.overlap) for lane in run.lanes if not lane.is_actor
    )


VIEW = View(
    "Collectives",
    transfers.by_collective,
    _columns,
    transfers.KEYS,
    _communicates,
    tab="Ranks",
    terms=lambda row: ("transfer", "waiting"),
    gives_way=("total", "alg GB/s", "size"),
)
