"""The whole run as one Parquet table."""

from typing import BinaryIO

from rl_insight_tui.export import rows
from rl_insight_tui.export.frames import SCHEMA, frames
from rl_insight_tui.export.lazy import Lazy
from rl_insight_tui.formats.exported import rows as exported
from rl_insight_tui.formats.exported.parquet import ROWS_AT_ONCE
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.run import Run


def write_parquet(run: Run, options: LoadOptions, file: BinaryIO) -> None:
    with Lazy() as lazy:
        lazy.frame(SCHEMA, lambda _: frames(rows.stretches(run, options))).sink_parquet(
            lazy.output(file),
            row_group_size=ROWS_AT_ONCE,
            statistics=False,
            metadata={exported.KEY: rows.header(run)},
        )
