"""The formats that we read. A new one is a module and a line here."""

import sys
from pathlib import Path

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.problems import InputError, ProblemLog
from rl_insight_tui.formats import plugins
from rl_insight_tui.formats.ascend import database as ascend_db, text as ascend_text
from rl_insight_tui.formats.chrome import generic as any_chrome
from rl_insight_tui.formats.dumps import flight, stacks
from rl_insight_tui.formats.exported import parquet as exported_parquet, perfetto as exported_perfetto
from rl_insight_tui.formats.io import sqlite
from rl_insight_tui.formats.io.streams import (
    DamagedStream,
    contains,
    is_archive,
    is_compressed,
    is_zip,
    plain_copy,
    read_head,
)
from rl_insight_tui.formats.io.table_rows import PARQUET_MAGIC
from rl_insight_tui.formats.logs import phase_table, registry as logs, tables
from rl_insight_tui.formats.logs.console import formats as console
from rl_insight_tui.formats.logs.console.detection import why_no_log
from rl_insight_tui.formats.model import FOREIGN, Format, Reading, Recording
from rl_insight_tui.formats.nsight import (
    database as nsight_db,
    jsonl as nsight_jsonl,
    report as nsight_report,
)
from rl_insight_tui.formats.ray import timeline as ray_timeline
from rl_insight_tui.formats.torch import expert_dump, kineto

# The first match wins, so narrower tests come first.
FORMATS = (
    exported_parquet.FORMAT,
    exported_perfetto.FORMAT,
    ascend_db.FORMAT,
    nsight_db.FORMAT,
    nsight_report.FORMAT,
    nsight_jsonl.FORMAT,
    flight.FORMAT,
    stacks.FORMAT,
    ray_timeline.FORMAT,
    ascend_text.FORMAT,
    *logs.STRUCTURED,
    any_chrome.FORMAT,
    kineto.FORMAT,
    phase_table.FORMAT,
    expert_dump.FORMAT,
    *logs.TEXT,
)
_OUR_TABLES = regex(rb"STRING_IDS|StringIds|NVTX_EVENTS|CUPTI_ACTIVITY|start_ns|(?i:end[_ -]time[_ -]ms)")
_WIDE_TEXT = regex(rb"\0{0,3}(?:[\t-~]\0{1,3}){16}")


def detect(path: Path) -> Format:
    """Returns the format of a file, from its content alone."""
    if path.is_dir():  # discovery offers no other folder
        return expert_dump.FORMAT
    try:
        head = read_head(path)
    except DamagedStream as error:
        raise InputError("unreadable_file", str(error)) from error
    if not head:
        raise InputError("empty_file", "the file is empty")
    if head.startswith((sqlite.MAGIC, PARQUET_MAGIC)) and is_compressed(path):
        if _COMPRESSED.matches(path, head):
            return _COMPRESSED
        raise InputError("foreign_file", FOREIGN)
    for candidate in FORMATS:
        if candidate.matches(path, head):
            return candidate
    if found := plugins.detect(path, head):
        return found
    if console.ANY_TEXT.matches(path, head):
        return console.ANY_TEXT
    if is_archive(head) and not is_zip(head):  # checkpoints are zip files too
        raise InputError("foreign_file", "a tar archive; name it on the command line, or unpack it")
    if not head.strip(b"\0 \t\r\n"):
        raise InputError("empty_file", "the file starts with nothing but blanks or zeros")
    if _WIDE_TEXT.match(head):
        raise InputError(
            "foreign_file", "the text is not UTF-8, and may be UTF-16 or UTF-32; save it as UTF-8"
        )
    raise InputError("foreign_file", tables.NO_TIMES if tables.lacks_times(path, head) else why_no_log(head))


def _names_our_tables(path: Path, head: bytes) -> bool:
    """Spares unpacking some other program's data."""
    return contains(path, _OUR_TABLES, sys.maxsize)


def _read_unpacked(path: Path, problems: ProblemLog) -> Reading:
    with plain_copy(path, problems) as (copy, is_cut):
        found = detect(copy)
        is_ascend = found is ascend_db.FORMAT  # which also reads the files beside the original
        for item in ascend_db.read(copy, problems, path) if is_ascend else found.read(copy, problems):
            if isinstance(item, Recording):
                item.partial |= is_cut
            yield item


_COMPRESSED = Format("compressed", _names_our_tables, _read_unpacked)
