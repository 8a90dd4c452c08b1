"""Device time by class of kernel."""

import polars as pl

from rl_insight_tui.analysis.compare.rows import diff_classes
from rl_insight_tui.analysis.kernels.classes import by_class
from rl_insight_tui.report.document import Column, Row
from rl_insight_tui.report.styled import BLUE, Styled
from rl_insight_tui.report.tables.common import name_column, number_column, time_column
from rl_insight_tui.report.views.view import View, share_column

_BAR_CELLS = 20


def _columns(frame: pl.DataFrame) -> list[Column]:
    def bar(row: Row) -> Styled:
        return Styled("■" * round(_BAR_CELLS * (row["share"] or 0)), BLUE)

    return [
        name_column("class", "name"),
        time_column("device time", "total_ns"),
        share_column("share", "share"),
        Column("", bar, is_text=True, spare=2),
        number_column("kernels", "count"),
        time_column("longest", "max_ns", spare=1),
    ]


VIEW = View(
    "Classes",
    by_class,
    _columns,
    ("name",),
    own_diff=diff_classes,
    terms=lambda row: (f"class {row['name']}",),
    hints=(("colour by class", "classes"),),
)
