"""The tables of the views that look inside a phase."""

from collections.abc import Callable

import polars as pl

from rl_insight_tui.analysis.kernels.tally import Answer
from rl_insight_tui.base.text import byte_size, duration, percent, plural
from rl_insight_tui.report.document import Column, Row, Sentence, Table
from rl_insight_tui.report.names import cut_short, short_event_name
from rl_insight_tui.report.styled import BLUE, Styled
from rl_insight_tui.report.tables.common import name_column, number_column, step_column, time_column

_BAR_CELLS = 20
_MAX_NAME_CELLS = 80


def _share_column(title: str, key: str, spare: int = 0) -> Column:
    return Column(title, lambda row: percent(row[key]), key, spare=spare)


def _event_name(row: Row) -> str:
    return cut_short(short_event_name(row["name"]), _MAX_NAME_CELLS)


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
    def bar(row: Row) -> Styled:
        return Styled("■" * round(_BAR_CELLS * (row["share"] or 0)), BLUE)

    return [
        name_column("class", "name"),
        time_column("device time", "total_ns"),
        _share_column("share", "share"),
        Column("", bar, is_text=True, spare=2),
        number_column("kernels", "count"),
        time_column("longest", "max_ns", spare=1),
    ]


def _known(frame: pl.DataFrame, *columns: Column) -> list[Column]:
    """Those that have anything to show."""
    return [column for column in columns if frame.is_empty() or frame[column.sort_by or ""].count()]


def _rate(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _gemm_columns(frame: pl.DataFrame) -> list[Column]:
    return _known(
        frame,
        time_column("time", "total_ns"),
        Column("TFLOP/s", lambda row: _rate(row["tflops"]), "tflops"),
        _share_column("of peak", "peak_share"),
        number_column("calls", "count", spare=1),
        *(number_column(size.upper(), size) for size in "mnk"),
        *[number_column("batch", "batch")] * (frame["batch"] != 1).any(),
        name_column("type", "dtype", spare=2),
        name_column("name", "name", spare=3),
    )


def _bandwidth(row: Row) -> str:
    if row["min_bytes_per_s"] is not None:
        return f">{_rate(row['min_bytes_per_s'] / 1e9)}"
    return (
        "-" if row["bytes_per_s"] is None else ">" * (not row["complete"]) + _rate(row["bytes_per_s"] / 1e9)
    )


def _last(row: Row) -> str:
    return "-" if row["last_lane"] is None else f"{row['last_lane']} {percent(row['last_share'])}"


def _collective_columns(frame: pl.DataFrame) -> list[Column]:
    def bus(row: Row) -> str:
        return _rate(row["bus_bytes_per_s"] and row["bus_bytes_per_s"] / 1e9)

    def bounded(title: str, key: str, sign: str) -> Column:
        """A member that was not recorded may have been the shortest."""
        return Column(
            title, lambda row: sign * (row[key] is not None and not row["complete"]) + duration(row[key]), key
        )

    def size(row: Row) -> str:
        return "-" if row["bytes"] is None else byte_size(row["bytes"])

    return [
        *_known(
            frame,
            Column("collective", _event_name, "name", True, least_cells=14),
            Column("group", lambda row: row["group"] or "-", "group", True, 3, keeps_end=True, least_cells=8),
            number_column("ranks", "group_size", spare=4),
            Column("size", size, "bytes"),
            number_column("calls", "count", spare=1),
            time_column("total", "total_ns"),
            bounded("transfer", "transfer_ns", "<"),
            bounded("waiting", "wait_ns", ">"),
        ),
        *[Column("alg GB/s", _bandwidth, "bytes_per_s")] * bool(frame["bytes"].count()),
        *_known(
            frame,
            Column("bus GB/s", bus, "bus_bytes_per_s", spare=2),
            Column("last", _last, "last_lane", True, keeps_end=True),
        ),
    ]


def _short_column(title: str, key: str, spare: int = 0) -> Column:
    return Column(title, lambda row: short_event_name(row[key] or "-"), key, True, spare)


def _sync_columns(frame: pl.DataFrame) -> list[Column]:
    return _known(
        frame,
        time_column("lost", "lost_ns"),
        time_column("idle after", "idle_ns", spare=2),
        time_column("host waited", "total_ns"),
        number_column("calls", "count"),
        name_column("call", "name", spare=bool(frame["operator"].count() and frame["frame"].count())),
        name_column("operator", "operator"),
        _short_column("frame", "frame"),
    )


def _rollout_columns(frame: pl.DataFrame) -> list[Column]:
    def graphs(row: Row) -> str:
        return percent(row["graph_iterations"], row["iterations"])

    return _known(
        frame,
        name_column("lane", "lane"),
        step_column(),
        time_column("prefill", "prefill_ns"),
        time_column("decode", "decode_ns"),
        time_column("other", "other_ns", spare=4),
        time_column("idle", "idle_ns"),
        number_column("iters", "iterations"),
        time_column("per decode", "median_decode_ns", spare=1),
        number_column("peak", "max_running"),
        time_column("tail", "tail_ns"),
        Column("graphs", graphs, "graph_iterations", spare=2),
        _short_column("in the gaps", "gap_activity", spare=3),
    )


_COLUMNS: dict[str, Callable[[pl.DataFrame], list[Column]]] = {
    "op": _op_columns,
    "class": _class_columns,
    "gemm": _gemm_columns,
    "collective": _collective_columns,
    "sync": _sync_columns,
    "rollout": _rollout_columns,
}


def view_table(view: str, answer: Answer) -> Table:
    note = " ".join(answer.notes) or "No kernel or operator ran here."
    return Table(
        answer.rows,
        _COLUMNS[view](answer.rows),
        note,
        notes=[Sentence(each, "note") for each in answer.notes],
    )


def _explain_rollout(row: Row) -> str:
    text = (
        f"{plural(row['prefill_iterations'], 'prefill iteration')} "
        f"({row['mixed_iterations']:,} with decodes mixed in) "
        f"and {plural(row['decode_iterations'], 'decode iteration')}, "
        f"of up to {plural(row['max_running'], 'request')}. "
        f"The device idled {duration(row['gap_ns'])} between iterations"
    )
    if row["gap_activity"]:
        text += f", {duration(row['gap_activity_ns'])} of it under {short_event_name(row['gap_activity'])}"
    return f"{text}."


def explain_row(view: str, row: Row) -> str:
    """What the columns have no room for."""
    if view == "rollout":
        return _explain_rollout(row)
    if view == "sync":
        return " › ".join(filter(None, (row["frame"], row["operator"], row["name"])))
    return "" if short_event_name(row["name"]) == row["name"] else row["name"]
