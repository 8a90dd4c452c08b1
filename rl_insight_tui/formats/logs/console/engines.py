"""The status lines of vLLM and SGLang, which give an engine's requests, its KV cache and its speed.

Ray folds lines that differ only in their numbers, so a console shows only some of the engines at a time.
All that is kept is therefore for the mean engine that spoke, and nothing is summed but preemptions.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.logs.console.clock import Clock
from rl_insight_tui.formats.logs.console.line_kind import LineKind
from rl_insight_tui.formats.model import Attachment
from rl_insight_tui.frameworks.engines import CACHE_USE, PREEMPTIONS, RUNNING, SAMPLES, TOKENS_PER_S, WAITING
from rl_insight_tui.frameworks.series import Column, Series

_TEXT = pl.col("text")
_GAUGES = (RUNNING, WAITING, CACHE_USE, TOKENS_PER_S)


def _after(*labels: str) -> pl.Expr:
    """The number after any of some labels of one length. A pattern with no group is several times quicker."""
    pattern = f"(?:{'|'.join(map(pl.escape_regex, labels))})[0-9.]+"
    return _TEXT.str.extract(pattern, 0).str.slice(len(labels[0])).cast(pl.Float32, strict=False)


# By the words that mark a kind of line, its fields. Releases add others between them.
_FIELDS: dict[str, dict[str, pl.Expr]] = {
    "Avg generation throughput: ": {
        RUNNING: _after("Running: "),
        WAITING: _after("Waiting: ", "Pending: "),
        CACHE_USE: _after("KV cache usage: ") / 100,
        TOKENS_PER_S: _after("Avg generation throughput: "),
        PREEMPTIONS: _after("Preemptions: "),
    },
    # vLLM's first engine warns of its first preemption, and then of every 50th.
    "total_num_cumulative_preemption=": {PREEMPTIONS: _after("total_num_cumulative_preemption=").clip(1, 50)},
    "gen throughput (token/s): ": {
        RUNNING: _after("#running-req: "),
        WAITING: _after("#queue-req: "),
        CACHE_USE: _after("token usage: "),
        TOKENS_PER_S: _after("gen throughput (token/s): "),
    },
    # Every tensor-parallel rank of SGLang reports the same retraction.
    "#retracted_reqs: ": {
        PREEMPTIONS: pl.when(~_TEXT.str.contains(" TP[1-9]")).then(_after("#retracted_reqs: "))
    },
}
_NO_FIELDS = dict.fromkeys((*_GAUGES, PREEMPTIONS), pl.lit(None, pl.Float32))


def _parse(lines: pl.DataFrame) -> pl.DataFrame:
    found: list[pl.DataFrame] = []
    for mark, fields in _FIELDS.items():
        is_own = lines["text"].str.contains(mark, literal=True)
        if is_own.all():
            return pl.concat([*found, lines.select("offset", **(_NO_FIELDS | fields))]).sort("offset")
        if is_own.any():
            found.append(lines.filter(is_own).select("offset", **(_NO_FIELDS | fields)))
            lines = lines.filter(~is_own)
    return pl.concat(found).sort("offset") if found else lines.clear().select("offset", **_NO_FIELDS)


def _finish(rows: pl.DataFrame, clock: Clock, problems: ProblemLog) -> Iterator[Attachment]:
    times_s = np.floor(clock.before_s(ints(rows["offset"])))
    # The lines of one second become one sample. Those with no time stay apart.
    firsts = np.flatnonzero(np.append(True, times_s[1:] != times_s[:-1]))
    columns = []
    for name in _NO_FIELDS:
        values = rows[name].to_numpy()
        is_known = np.isfinite(values)
        counts = np.add.reduceat(is_known, firsts, dtype=np.int64)
        sums = np.add.reduceat(np.where(is_known, values, 0), firsts, dtype=np.float64)[counts > 0]
        means = sums if name == PREEMPTIONS else sums / counts[counts > 0]
        columns.append(Column.of(name, np.flatnonzero(counts), means.round(4)))
    if columns[0].packed_rows:
        yield Attachment(SAMPLES, Series.of(ints(rows["offset"])[firsts], times_s[firsts], columns))


ENGINES = LineKind(
    pattern="|".join(f"{pl.escape_regex(mark)}[0-9]" for mark in _FIELDS),
    timed=True,
    is_raw=True,
    parse=_parse,
    finish=_finish,
    makes_log=True,
)
