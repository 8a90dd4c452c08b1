"""The formats that we read. A new one is a module and a line here."""

from pathlib import Path

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.formats import plugins
from rl_insight_tui.formats.ascend import database as ascend_db, text as ascend_text
from rl_insight_tui.formats.chrome import generic as any_chrome
from rl_insight_tui.formats.exported import parquet as exported_parquet, perfetto as exported_perfetto
from rl_insight_tui.formats.io.streams import DamagedStream, is_archive, is_zip, read_head
from rl_insight_tui.formats.logs import phase_table, registry as logs
from rl_insight_tui.formats.model import Format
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
    ray_timeline.FORMAT,
    ascend_text.FORMAT,
    *logs.STRUCTURED,
    any_chrome.FORMAT,
    kineto.FORMAT,
    phase_table.FORMAT,
    expert_dump.FORMAT,
    *logs.TEXT,
)


def detect(path: Path) -> Format:
    """The format of a file, from its content alone."""
    if path.is_dir():  # discovery offers no other folder
        return expert_dump.FORMAT
    try:
        head = read_head(path)
    except DamagedStream as error:
        raise InputError("unreadable_file", str(error)) from error
    if not head:
        raise InputError("empty_file", "the file is empty")
    for candidate in FORMATS:
        if candidate.matches(path, head):
            return candidate
    if found := plugins.detect(path, head):
        return found
    if is_archive(head) and not is_zip(head):  # checkpoints are zip files too
        raise InputError("foreign_file", "a tar archive; name it on the command line, or unpack it")
    if not head.strip(b"\0 \t\r\n"):
        raise InputError("empty_file", "the file starts with nothing but blanks or zeros")
    raise InputError("foreign_file", "not a profile in a format that we read")
