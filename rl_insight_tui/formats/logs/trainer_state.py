"""The Hugging Face trainer's `trainer_state.json`. Each checkpoint has one, with all rows so far."""

import json
import math
from pathlib import Path

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.formats.io.text import lines
from rl_insight_tui.formats.model import Attachment, Format, Reading
from rl_insight_tui.frameworks.series import MAX_STEP, ROWS, LoggedRows, SeriesBuilder
from rl_insight_tui.frameworks.trl import TRL, logged_key

NAME = "trainer-state"
_HISTORY = regex(r'"log_history"\s*:\s*\[')
_BETWEEN = regex(r"[\s,]*")


def _matches(path: Path, head: bytes) -> bool:
    return head.lstrip().startswith(b"{") and b'"log_history"' in head[:4096]


def _read(path: Path, problems: ProblemLog) -> Reading:
    text = "".join(lines(path, lambda kind, message: problems.add(kind, message, Severity.LOSS)))
    if not (start := _HISTORY.search(text)):
        raise InputError("foreign_file", "its log_history is no list")
    # The entries are decoded one by one, so that a file that was cut keeps those before the cut.
    rows, at, decoder = SeriesBuilder(problems), start.end(), json.JSONDecoder(parse_int=float)
    while (gap := _BETWEEN.match(text, at)) and not text.startswith("]", gap.end()):
        try:
            entry, at = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError):
            problems.add("truncated", "log_history is cut or damaged; kept the steps before", Severity.LOSS)
            break
        step = whole_number(entry.pop("step", None)) if isinstance(entry, dict) else None
        if step is None or step > MAX_STEP:
            problems.add("bad_step", "entries with no step were left out", Severity.LOSS)
        else:
            rows.add(step, math.nan, {logged_key(k): v for k, v in entry.items() if isinstance(v, float)})
    yield Attachment(ROWS, LoggedRows(NAME, rows.series(), TRL.name))


FORMAT = Format(NAME, _matches, _read)
