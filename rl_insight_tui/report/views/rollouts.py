"""Each lane's generation in each step, divided into prefill, decode and idle time."""

import polars as pl

from rl_insight_tui.analysis.compare.rows import diff_totals
from rl_insight_tui.analysis.compare.sides import Side
from rl_insight_tui.analysis.kernels.iterations import has_iterations
from rl_insight_tui.analysis.kernels.rollout import by_rollout
from rl_insight_tui.analysis.scope import Scope, unwatched
from rl_insight_tui.base.text import duration, percent, plural
from rl_insight_tui.report.document import Column, Row
from rl_insight_tui.report.names import short_event_name
from rl_insight_tui.report.tables.common import name_column, number_column, step_column, time_column
from rl_insight_tui.report.views.view import View, known, short_column


def _columns(frame: pl.DataFrame) -> list[Column]:
    def graphs(row: Row) -> str:
        return percent(row["graph_iterations"], row["iterations"])

    return known(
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
        short_column("in the gaps", "gap_activity", spare=3),
    )


def _explain(row: Row) -> str:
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


def _diff(before: Side, after: Side) -> pl.DataFrame:
    """Compares the columns, since the rows are lanes and steps."""

    def totals(scope: Scope) -> pl.DataFrame:
        rows = by_rollout(scope, unwatched).rows
        parts = rows.unpivot(["prefill_ns", "decode_ns", "idle_ns"], index="iterations", variable_name="name")
        return parts.select(pl.col("name").str.strip_suffix("_ns"), total_ns="value", count="iterations")

    return diff_totals(before, after, totals, ["name"])


VIEW = View(
    "Rollout",
    by_rollout,
    _columns,
    ("lane", "step"),
    has_iterations,
    _diff,
    explain=_explain,
    terms=lambda row: ("tail",),
    gives_way=("peak", "iters"),
)
