"""The rows of `summary --by`, for the command and the Python API alike."""

from collections.abc import Callable

import polars as pl

from rl_insight_tui.analysis import summary
from rl_insight_tui.analysis.kernels import modules
from rl_insight_tui.analysis.kernels.tally import Answer
from rl_insight_tui.analysis.kernels.views import VIEWS
from rl_insight_tui.analysis.scope import Scope
from rl_insight_tui.store.run import Run

_OVERVIEWS: dict[str, Callable[[Run], pl.DataFrame]] = {
    "phase": lambda run: summary.by_phase(run.spans),
    "span": lambda run: summary.by_span(run.spans),
    "lane": summary.by_lane,
    "step": lambda run: summary.by_step(run.step_spans),
    "host": lambda run: summary.by_group(run, "host"),
    "pool": lambda run: summary.by_group(run, "pool"),
}
GROUPINGS = (*_OVERVIEWS, "module", *VIEWS)


def summarise(run: Run, by: str) -> Answer:
    if by == "module":
        rows = modules.module_tree(Scope(run, run.lanes)).select(modules.TOTALS)
        note = (
            f"The tree stops at {modules.MAX_DEPTH} levels. A deeper module counts as part of the last one."
        )
        return Answer(rows, [note] * (modules.MAX_DEPTH - 1 in rows["depth"]))
    return VIEWS[by].summary(run) if by in VIEWS else Answer(_OVERVIEWS[by](run))
