"""The largest cause that belongs to the job, in one sentence."""

from dataclasses import dataclass

import polars as pl

from rl_insight_tui.analysis.account import causes
from rl_insight_tui.analysis.account.totals import account, by_cause
from rl_insight_tui.base.memo import once_each
from rl_insight_tui.base.text import percent
from rl_insight_tui.store.run import Run


@dataclass(frozen=True)
class Verdict:
    cause: str
    share: float  # of the mean step of `pool`
    message: str
    pool: str | None = None


@once_each
def verdict(run: Run) -> Verdict:
    rows = by_cause(account(run)).filter(pl.col("cause").is_in(causes.OF_THE_JOB))
    if rows.is_empty():
        return Verdict(causes.NOT_CAPTURED, 1.0, "No work was recorded.")
    top = rows.sort("share", descending=True).row(0, named=True)
    message = f"{percent(top['share'])} of the step is {top['cause']}: {causes.MEANINGS[top['cause']]}."
    return Verdict(top["cause"], top["share"], message, top["pool"])
