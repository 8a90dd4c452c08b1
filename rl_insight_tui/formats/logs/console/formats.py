"""A console as a format, once for text that shows its timers early, and once for any other text."""

from pathlib import Path

import numpy as np

from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.io.streams import HEAD_BYTES
from rl_insight_tui.formats.logs.console.detection import NAME, may_be_console, shows_timers
from rl_insight_tui.formats.logs.folders import CONSOLE_COPY, wandb_beside
from rl_insight_tui.formats.logs.growing import Growing, fed
from rl_insight_tui.formats.logs.wandb import WandbReader
from rl_insight_tui.formats.model import Attachment, Format, Reading
from rl_insight_tui.frameworks.series import LoggedRows


def _is_worth_reading(path: Path, head: bytes) -> bool:
    """Only the pass itself can tell of a long text. Its answer is cached, whichever it is."""
    if not may_be_console(path, head):
        return False
    from rl_insight_tui.formats.logs.console.reader import may_be_log

    return len(head) >= HEAD_BYTES - 3 or may_be_log(head)


def new_reader(path: Path) -> Growing:
    from rl_insight_tui.formats.logs.console.reader import ConsoleReader  # Traces load without polars.

    return ConsoleReader(path)


def _read(path: Path, problems: ProblemLog) -> Reading:
    cut_steps: list[int] = []
    for each in fed(new_reader(path), path, problems):
        if isinstance(each, Attachment) and isinstance(each.value, LoggedRows):
            cut_steps += each.value.cut_steps
        yield each
    if cut_steps and path.name == CONSOLE_COPY and (whole := wandb_beside(path)):
        for each in fed(WandbReader(), whole, ProblemLog("")):  # its problems are its own, if it is loaded
            if isinstance(each, Attachment) and isinstance(rows := each.value, LoggedRows):
                rows.series = rows.series.where(np.isin(rows.series.steps, cut_steps))
                rows.is_excerpt = True
                yield each


FORMAT = Format(NAME, shows_timers, _read)
ANY_TEXT = Format(NAME, _is_worth_reading, _read)  # asked last, after the plugins
