"""The table of the `nn.Module` tree."""

import polars as pl

from rl_insight_tui.base.text import percent
from rl_insight_tui.report.document import Column, Row, Table
from rl_insight_tui.report.styled import BLUE, DIM, Styled
from rl_insight_tui.report.tables.common import number_column, time_column

NO_MODULES = "No nn.Module was called here. Modules are recorded only with stacks (with_stack=True)."
_BAR_CELLS = 10


def modules_table(frame: pl.DataFrame) -> Table:
    on_device = bool(frame["device_ns"].sum())
    key = "device" if on_device else "host"
    total_ns = int(frame[f"self_{key}_ns"].sum())

    def name(row: Row) -> Styled:
        return Styled.of(Styled("│ " * row["depth"], DIM), row["module"])

    def bar(row: Row) -> Styled:
        return Styled("■" * round(_BAR_CELLS * (row[f"{key}_ns"] or 0) / max(total_ns, 1)), BLUE)

    columns = [
        Column("module", name, "name", is_text=True),
        number_column("calls", "calls"),
        time_column("host", "host_ns"),
        time_column("self", "self_host_ns", spare=2 * on_device),
    ]
    if on_device:
        columns += [time_column("device", "device_ns"), time_column("self", "self_device_ns", spare=1)]
    columns.append(Column(f"of {key}", lambda row: percent(row[f"{key}_ns"], total_ns), f"{key}_ns"))
    return Table(frame, [*columns, Column("", bar, is_text=True, spare=3)], NO_MODULES)
