"""The rows of `summary --by`, for the command and the Python API alike."""

from collections.abc import Callable

import polars as pl

from rl_insight_tui.analysis import summary
from rl_insight_tui.analysis.kernels import modules, ops
from rl_insight_tui.analysis.scope import Scope
from rl_insight_tui.store.run import Run

SUMMARIES: dict[str, Callable[[Run], pl.DataFrame]] = {
    "phase": lambda run: summary.by_phase(run.spans),
    "span": lambda run: summary.by_span(run.spans),
    "lane": summary.by_lane,
    "step": lambda run: summary.by_step(run.spans),
    "op": ops.by_op,
    "module": lambda run: modules.module_tree(Scope(run, run.lanes)).select(modules.TOTALS),
    "host": lambda run: summary.by_group(run, "host"),
    "pool": lambda run: summary.by_group(run, "pool"),
}
