"""Kernels and operators, by their self time."""

import polars as pl

from rl_insight_tui.analysis.compare.rows import diff_ops
from rl_insight_tui.analysis.kernels.ops import ops_in
from rl_insight_tui.analysis.kernels.totals_by_key import Answer
from rl_insight_tui.report.document import Column
from rl_insight_tui.report.tables.common import number_column, time_column
from rl_insight_tui.report.views.view import View, event_name, share_column
from rl_insight_tui.store.schema import WORK_KINDS

_IS_WORK = pl.col("kind").is_in(WORK_KINDS)


def _columns(frame: pl.DataFrame) -> list[Column]:
    return [
        time_column("self", "self_ns"),
        share_column("share", "share"),
        time_column("total", "total_ns", spare=1),
        number_column("calls", "count"),
        time_column("mean", "mean_ns", spare=2),
        time_column("max", "max_ns", spare=4),
        # A runtime call may also be a wait, such as cudaStreamSynchronize or ray.get.
        Column("kind", lambda row: "call" if row["kind"] == "launch" else row["kind"], "kind", True, spare=3),
        Column("name", event_name, "name", True, least_cells=40),
    ]


VIEW = View(
    "Ops",
    lambda scope, report: Answer(ops_in(scope, report)),
    _columns,
    ("name", "kind"),
    lambda run: run.has_states,
    diff_ops,
    # The host's calls mostly wait for the device, and would bury its work.
    parts=(("On the device", _IS_WORK), ("On the host", ~_IS_WORK)),
    explain=lambda row: str(row["name"]),
    terms=lambda row: ("self",),
)
