"""The whole run as one Parquet table."""

from typing import BinaryIO

from rl_insight_tui.export import rows
from rl_insight_tui.export.tables import Lazy
from rl_insight_tui.formats import exported
from rl_insight_tui.formats.exported_parquet import ROWS_AT_ONCE
from rl_insight_tui.store.run import Run


def write_parquet(run: Run, file: BinaryIO) -> None:
    with Lazy() as lazy:
        lazy.frame(rows.SCHEMA, lambda _: rows.run_rows(run)).sink_parquet(
            file, row_group_size=ROWS_AT_ONCE, statistics=False, metadata={exported.KEY: rows.header(run)}
        )
