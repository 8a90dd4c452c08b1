"""Python stacks that faulthandler or py-spy wrote into a console."""

from collections.abc import Iterator

import polars as pl

from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.dumps.model import STACKS
from rl_insight_tui.formats.dumps.stacks import stacks_in
from rl_insight_tui.formats.logs.console.clock import Clock
from rl_insight_tui.formats.logs.console.line_kind import LineKind
from rl_insight_tui.formats.model import Attachment

# A traceback has a comma before its `in`, so the pattern leaves tracebacks alone.
_PATTERN = (
    r'most recent call first|", line [0-9]+ in |Fatal Python error|Timeout \([0-9:.]+\)!'
    r"|Process [0-9]+: |\(idle\)|\(active[+)]|\.py:[0-9]+\)"
)


def _finish(rows: pl.DataFrame, clock: Clock, problems: ProblemLog) -> Iterator[Attachment]:
    has_thread = rows["text"].str.contains("Thread |thread |Stack ").any()
    if has_thread and (stacks := stacks_in(rows.iter_rows())):
        yield Attachment(STACKS, stacks)


PRINTED_STACKS = LineKind(
    pattern=_PATTERN,
    parse=lambda lines: lines.select("line", "offset", pl.col("text").str.slice(0, 600)),
    finish=_finish,
    max_rows=200_000,
    makes_log=True,
)
