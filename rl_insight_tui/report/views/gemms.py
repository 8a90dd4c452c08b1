"""Matrix products by shape, with their speed."""

import polars as pl

from rl_insight_tui.analysis.kernels.gemms import by_gemm
from rl_insight_tui.report.document import Column
from rl_insight_tui.report.tables.common import name_column, number_column, time_column
from rl_insight_tui.report.views.view import View, known, rate, share_column


def _columns(frame: pl.DataFrame) -> list[Column]:
    return known(
        frame,
        time_column("time", "total_ns"),
        Column("TFLOP/s", lambda row: rate(row["tflops"]), "tflops"),
        share_column("of peak", "peak_share"),
        number_column("calls", "count", spare=1),
        *(number_column(size.upper(), size) for size in "mnk"),
        *([number_column("batch", "batch")] if (frame["batch"] != 1).any() else []),
        name_column("type", "dtype", spare=2),
        name_column("name", "name", spare=3),
    )


VIEW = View(
    "GEMMs",
    by_gemm,
    _columns,
    ("name", "m", "n", "k", "batch", "dtype"),
    lambda run: run.has_states,
    terms=lambda row: ("TFLOP/s",),
)
