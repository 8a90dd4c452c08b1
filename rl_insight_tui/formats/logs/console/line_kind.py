"""What a reader declares to get its lines from the one pass over a console."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import polars as pl

from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.logs.console.clock import Clock
from rl_insight_tui.formats.logs.console.scan import Wanted
from rl_insight_tui.formats.model import Attachment


@dataclass(frozen=True, kw_only=True)
class LineKind(Wanted):
    """Both functions are pure, so a kind works the same on a file that is still growing."""

    # From the `chunk.LINES` of one chunk to the few columns that matter, with `offset` among them.
    # A chunk may end anywhere, so whatever spans several lines belongs in `finish`.
    parse: Callable[[pl.DataFrame], pl.DataFrame] = lambda lines: lines
    # From the parsed rows of the whole file, if it has any, to what is cached. Console text must not be
    # in it: see base/privacy.py. Keep `offset`, and read the text from the file when it is asked for.
    finish: Callable[[pl.DataFrame, Clock, ProblemLog], Iterable[Attachment]]
    max_rows: int | None = None  # With more, the first and the last half are kept. Set it if rows hold text
    makes_log: bool = False  # whether its attachments make a file a log, even with no step
