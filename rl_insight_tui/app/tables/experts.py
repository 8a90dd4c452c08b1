"""The heat map of MoE expert load: a row per step, role, rank and layer, and a cell per expert."""

from functools import lru_cache

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.experts.dumps import has_experts
from rl_insight_tui.analysis.experts.load import expert_load
from rl_insight_tui.analysis.scope import Report, steps_in
from rl_insight_tui.app.tables.spec import Request, TableSpec
from rl_insight_tui.base.text import plural
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.render import palette
from rl_insight_tui.render.charts.experts import load_chart
from rl_insight_tui.report.document import Row, Table
from rl_insight_tui.report.tables import experts
from rl_insight_tui.store.run import Run

_HOTTEST_SHOWN = 2  # so that the line fits 80 columns


@lru_cache(maxsize=1)  # a resize lays the map out again, but need not read the dumps
def _layers(run: Run, options: LoadOptions) -> pl.DataFrame:
    return expert_load(run, options).layers


def _build(request: Request, report: Report) -> Table:
    layers, scope = _layers(request.run, request.options), request.scope
    ranks = {lane.rank for lane in scope.lanes} if scope.picks_lanes else None
    for key, wanted in (("rank", ranks), ("step", steps_in(scope)), ("role", scope.phases)):
        if wanted is not None:  # a dump that does not say may belong to any
            layers = layers.filter(pl.col(key).is_in([*wanted - {None}]).fill_null(True))
    return experts.heat_table(layers, request.width - 2, with_place=True)


def _explain(row: Row) -> Text:
    loads, mean = row["loads"], row["tokens"] / len(row["loads"])
    hottest = sorted(range(len(loads)), key=lambda expert: -loads[expert])[:_HOTTEST_SHOWN]
    named = ", ".join(
        f"{each} ({loads[each]:,}, {loads[each] / mean:.1f}×)" for each in hottest if loads[each]
    )
    facts = (
        f"{plural(row['tokens'], 'token')} · {row['unused']} of {len(loads)} unused · hottest {named or '-'}"
    )
    return Text.assemble(facts, "\n", palette.as_text(experts.heat_legend()))


TABLE = TableSpec(
    "Experts",
    _build,
    applies=has_experts,
    explain=_explain,
    needs_whole_run=True,
    fills_width=True,
    narrow_cells=0,
    chart=lambda row, width, height: load_chart(row["loads"], width, height),
)
