"""The Hugging Face trainer's `trainer_state.json`. Each checkpoint has one, with all rows so far."""

import json
import math
from contextlib import suppress
from pathlib import Path

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.formats.io.streams import read_head
from rl_insight_tui.formats.io.text import lines
from rl_insight_tui.formats.logs.settings import listed
from rl_insight_tui.formats.model import Attachment, Format, Reading
from rl_insight_tui.frameworks.series import MAX_STEP, ROWS, LoggedRows, Row, SeriesBuilder
from rl_insight_tui.frameworks.settings import SETTINGS, Stated
from rl_insight_tui.frameworks.signs import MILESTONES, Milestone, Passed
from rl_insight_tui.frameworks.trl import CHECKPOINT_FOLDER, STATE_FILE, TRL
from rl_insight_tui.frameworks.trl.console import TRAIN_RUNTIME, logged_key

NAME = "trainer-state"
_RESULTS = ("train_results.json", "all_results.json")
_HISTORY = regex(r'"log_history"\s*:\s*\[')
_BETWEEN = regex(r"[\s,]*")
# Its other intervals have a value whether or not they are in force.
_STATED = regex(r'"(global_step|max_steps|num_train_epochs)"\s*:\s*([0-9]{1,15})\s*[,}]')


def _matches(path: Path, head: bytes) -> bool:
    return head.lstrip().startswith(b"{") and b'"log_history"' in head[:4096]


def side_files(path: Path) -> list[Path]:
    """The totals that a script saved above its checkpoints, whose own states were written too early."""
    if path.stem != STATE_FILE or not CHECKPOINT_FOLDER.fullmatch((folder := path.absolute().parent).name):
        return []
    return [each for name in _RESULTS if (each := folder.with_name(name)).is_file()][:1]


def _closing(path: Path, step: int) -> list[Row]:
    """The row of those totals, if they are of a training with so many steps."""
    for each in side_files(path):
        with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
            totals = json.loads(read_head(each), parse_int=float)
            took_s, speed = float(totals["train_runtime"]), float(totals["train_steps_per_second"])
            if took_s > 0 and abs(step / took_s - speed) < 0.001:  # The speed has three decimals.
                return [(step, math.nan, {TRAIN_RUNTIME: took_s})]
    return []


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
    stated = dict(_STATED.findall(text[: start.start()] + text[at:]))
    is_last = "max_steps" in stated and stated["max_steps"] == stated.get("global_step")
    closing = _closing(path, int(stated["max_steps"])) if is_last else []
    yield Attachment(ROWS, LoggedRows(NAME, rows.series(closing), TRL.name, is_snapshot=True))
    yield Attachment(SETTINGS, Stated(listed(stated.items())))
    # Only a checkpoint's state says that it was saved, and the trainer writes it after the weights.
    steps = {Milestone.PLANNED: stated.get("max_steps")}
    steps[Milestone.SAVED] = (
        stated.get("global_step") if CHECKPOINT_FOLDER.fullmatch(path.absolute().parent.name) else None
    )
    yield Attachment(MILESTONES, [Passed(k, 0, 0, math.nan, math.nan, int(n)) for k, n in steps.items() if n])


FORMAT = Format(NAME, _matches, _read)
