"""The triage of a run, which several panes ask for at once from their own threads."""

import threading

import polars as pl

from rl_insight_tui.base.memo import once_each
from rl_insight_tui.findings.triage import Triage, triage
from rl_insight_tui.store.run import Run

_LEAST_SHARE = 0.01  # of the step; a smaller row matters less than another pool
_once = once_each(triage)
_one_at_a_time = threading.Lock()


def triage_of(run: Run) -> Triage:
    with _one_at_a_time:
        return _once(run)


def verdicts_pool_first(rows: pl.DataFrame, result: Triage) -> pl.DataFrame:
    """Where only some of an account is on screen, it is the part that the verdict speaks of."""
    is_told = pl.col("pool").eq_missing(result.verdict.pool) & (pl.col("share") >= _LEAST_SHARE)
    return rows.sort(~is_told, maintain_order=True)
