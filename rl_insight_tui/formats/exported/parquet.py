"""Our own Parquet export."""

import os
from collections.abc import Iterator
from pathlib import Path

from rl_insight_tui.base.problems import InputError, ProblemLog
from rl_insight_tui.formats.exported import rows as exported
from rl_insight_tui.formats.model import Format, Reading

ROWS_AT_ONCE = 50_000
_FOOTER_BYTES = 1 << 14  # the keys come last in a footer, after the row groups


def _matches(path: Path, head: bytes) -> bool:
    if not head.startswith(b"PAR1"):
        return False
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _FOOTER_BYTES))
        return exported.KEY.encode() in file.read()


def _read(path: Path, problems: ProblemLog) -> Reading:
    import polars as pl

    def frames() -> Iterator[pl.DataFrame]:
        schema = exported.row_schema()
        rows = pl.scan_parquet(path.absolute(), glob=False).select(schema.names()).cast(schema)
        for first in range(0, rows.select(pl.len()).collect().item(), ROWS_AT_ONCE):
            yield rows.slice(first, ROWS_AT_ONCE).collect()

    try:
        with path.open("rb") as file:
            header = exported.read_header(pl.read_parquet_metadata(file).get(exported.KEY, ""))
        yield from exported.read_rows(header, frames(), problems, lambda: False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError("damaged_export", f"the Parquet data is damaged ({cause})") from error


FORMAT = Format("exported_parquet", _matches, _read)
