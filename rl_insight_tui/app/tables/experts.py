"""The heat map of MoE expert load: a row per step, role, rank and layer, and a cell per expert."""

from functools import lru_cache

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.experts.dumps import has_experts
from rl_insight_tui.analysis.experts.load import expert_load
from rl_insight_tui.analysis.scope import Report
from rl_insight_tui.app.tables.spec import Request, TableSpec
from rl_insight_tui.base.text import plural
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.render.tables import experts
from rl_insight_tui.render.tables.table import Row, Table
from rl_insight_tui.store.run import Run

_HOTTEST_SHOWN = 2  # so that the line fits 80 columns


@lru_cache(maxsize=1)  # a resize lays the map out again, but need not read the dumps
def _layers(run: Run, options: LoadOptions) -> pl.DataFrame:
    return expert_load(run, options).layers


def _build(request: Request, report: Report) -> Table:
    return experts.heat_table(_layers(request.run, request.options), request.width - 2, with_place=True)


def _explain(row: Row) -> Text:
    loads, mean = row["loads"], row["tokens"] / len(row["loads"])
    hottest = sorted(range(len(loads)), key=lambda expert: -loads[expert])[:_HOTTEST_SHOWN]
    named = ", ".join(
        f"{each} ({loads[each]:,}, {loads[each] / mean:.1f}×)" for each in hottest if loads[each]
    )
    facts = (
        f"{plural(row['tokens'], 'token')} · {row['unused']} of {len(loads)} unused · hottest {named or '-'}"
    )
    return Text.assemble(facts, "\n", experts.heat_legend())


TABLE = TableSpec(
    "Experts",
    _build,
    applies=has_experts,
    explain=_explain,
    needs_whole_run=True,
    fills_width=True,
    has_details=False,
    chart=lambda row, width, height: experts.load_chart(row["loads"], width, height),
)
