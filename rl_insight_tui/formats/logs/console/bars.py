"""tqdm's progress bars. The one that lasts longest counts the job's steps, and is a clock for them."""

from collections.abc import Iterator

import polars as pl

from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.logs.console.clock import Clock
from rl_insight_tui.formats.logs.console.line_kind import LineKind
from rl_insight_tui.formats.model import Attachment
from rl_insight_tui.frameworks.places import PROGRESS, Progress

_COUNT = (
    r"\| *(?<done>[0-9]{1,15})/(?<total>[0-9]{1,15}) \[(?:(?<h>[0-9]{1,6}):)?(?<m>[0-9]{2}):(?<s>[0-9]{2})<"
)
_TITLE = r"([A-Za-z]*):? *[0-9]{1,3}%\|"  # Its last word is enough to tell bars apart.


def _parse(lines: pl.DataFrame) -> pl.DataFrame:
    text = pl.col("text")
    return (
        lines.select(
            "offset", "line", title=text.str.extract(_TITLE).hash(), count=text.str.extract_groups(_COUNT)
        )
        .unnest("count")
        .cast(dict.fromkeys(("done", "total", "h", "m", "s"), pl.Int64))
        .drop_nulls("done")
        .select(
            *("offset", "line", "title", "done", "total"),
            elapsed_s=pl.col("h").fill_null(0) * 3600 + pl.col("m") * 60 + pl.col("s"),
        )
    )


def _finish(rows: pl.DataFrame, clock: Clock, problems: ProblemLog) -> Iterator[Attachment]:
    longest = rows.row(rows["elapsed_s"].arg_max() or 0, named=True)
    own = rows.filter(pl.col("title") == longest["title"], pl.col("total") == longest["total"])
    # A bar is drawn again with the same count, and the first time is when the step ended.
    own = own.filter((pl.col("done").diff() != 0).fill_null(True) | (pl.col("elapsed_s").diff() < 0))
    columns = (ints(own[name]).tolist() for name in ("offset", "line", "done", "elapsed_s"))
    yield Attachment(PROGRESS, Progress(longest["total"], *columns))


BARS = LineKind(pattern=r"\| *[0-9]+/[0-9]+ \[[0-9:]+<", parse=_parse, finish=_finish)
