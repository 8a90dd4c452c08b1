"""The JSON lines export of Nsight Systems: a row to a line, with its table's name."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.chrome.trace import is_object
from rl_insight_tui.formats.io.json_lines import objects
from rl_insight_tui.formats.io.spool import open_spool
from rl_insight_tui.formats.io.sqlite import BATCH_ROWS
from rl_insight_tui.formats.model import Format, Reading
from rl_insight_tui.formats.nsight.export import Export
from rl_insight_tui.formats.nsight.tables import EVENT_COLUMNS, FACT_COLUMNS, unversioned

NAME = "nsight-jsonl"

_COLUMNS = FACT_COLUMNS | EVENT_COLUMNS
_TABLE = regex(
    rb'"table"\s*:\s*"(?:StringIds"|ANALYSIS_|NVTX_|CUPTI_|META_DATA_|TARGET_INFO_|ENUM_(?:NSYS|CUDA)_)'
)


def _matches(path: Path, head: bytes) -> bool:
    return is_object(head) and b'"table"' in head and bool(_TABLE.search(head))


def _read(path: Path, problems: ProblemLog) -> Reading:
    with open_spool() as spool:
        export = Export(spool, problems)
        pending: defaultdict[str, list[tuple[Any, ...]]] = defaultdict(list)
        for fields in objects(path, export.lose):
            if not isinstance(table := fields.get("table"), str):
                continue
            if table not in _COLUMNS and (table := unversioned(table)) not in _COLUMNS:
                continue
            row = tuple(map(fields.get, _COLUMNS[table]))
            if isinstance(row[0], str) and row[0].isdigit():  # some tools quote 64-bit numbers
                row = tuple(value if (number := whole_number(value)) is None else number for value in row)
            try:
                hash(row)
            except TypeError:
                export.lose("lost_event", "rows with a list or an object for a value were left out")
                continue
            pending[table].append(row)
            if len(pending[table]) == BATCH_ROWS:
                export.add(table, pending.pop(table))
        for table in _COLUMNS:
            if table in pending:
                export.add(table, pending[table])
        yield from export.captures(NAME, path)


FORMAT = Format(NAME, _matches, _read)
