"""The text of a line of evidence. It is read from the file when asked for, and never kept."""

import re
from contextlib import closing, suppress

from rl_insight_tui.analysis.job.model import Evidence
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.io.streams import is_compressed, read_pieces
from rl_insight_tui.formats.logs.console.steps import visible

_LINE_BYTES, _SHOWN_CHARACTERS = 4096, 500


def line_text(evidence: Evidence) -> str | None:
    """It is None where the file cannot be read here, as on another node or after an export."""
    if evidence.offset is None or not evidence.source.files:
        return None
    path, data = evidence.source.files[0], b""
    with suppress(OSError, InputError):
        if is_compressed(path):
            skipped = evidence.offset
            with closing(read_pieces(path)) as pieces:
                for piece in pieces:
                    data, skipped = (
                        data + piece[skipped : skipped + _LINE_BYTES],
                        max(skipped - len(piece), 0),
                    )
                    if len(data) >= _LINE_BYTES:
                        break
        else:
            with path.open("rb") as file:
                file.seek(evidence.offset)
                data = file.read(_LINE_BYTES)
    text = visible(re.split(rb"[\r\n]", data, maxsplit=1)[0].decode("utf-8", "replace"))
    return printable(text.strip()[:_SHOWN_CHARACTERS]) or None
