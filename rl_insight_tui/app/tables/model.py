"""The tables of the model: peaks of memory, the `nn.Module` tree, and the load of MoE experts."""

from dataclasses import replace
from functools import lru_cache

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.experts.dumps import has_experts
from rl_insight_tui.analysis.experts.load import expert_load
from rl_insight_tui.analysis.kernels.modules import has_modules, module_tree
from rl_insight_tui.analysis.memory.allocations import live_allocations
from rl_insight_tui.analysis.memory.peaks import peaks
from rl_insight_tui.analysis.scope import OnProgress, steps_in
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables.spec import Request, TableSpec, show_longest_event
from rl_insight_tui.base.text import plural
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.render import palette
from rl_insight_tui.render.charts.plots import load_chart
from rl_insight_tui.render.table import lay_out
from rl_insight_tui.render.timeline.markers import ALLOCATED_ROW_KEY
from rl_insight_tui.report import experts, logged_memory, memory
from rl_insight_tui.report.document import Row, Table
from rl_insight_tui.report.tables.common import modules_table
from rl_insight_tui.store.memory import has_memory
from rl_insight_tui.store.run import Run

_ALLOCATIONS_SHOWN, _FRAMES_SHOWN = 30, 4


def _build_memory(request: Request, report: OnProgress) -> Table:
    rows = peaks(request.scope, report).rows.sort("allocated_bytes", descending=True, maintain_order=True)
    return memory.peaks_table(rows, request.colours)


def _open_memory(session: Session, row: Row) -> None:
    """Fits the phase that holds the peak, with the cursor on the lane's memory track."""
    number, opened = session.run.lane_numbers[row["lane"]], session.arrangement.opened
    spans = session.run.drawn_lanes[number].spans
    index = spans.index_at(row["time_ns"]) or 0
    session.remember()
    if row["lane"] not in opened:
        session.arrange(replace(session.arrangement, opened=(*opened, row["lane"]), dense=False))
    view = session.view.fit(int(spans.starts[index]), int(spans.ends[index]), 0.05)
    session.move(replace(view, lane=number, cursor_ns=row["time_ns"]), ALLOCATED_ROW_KEY)


def _study(run: Run, row: Row, width: int) -> list[Text]:
    held = live_allocations(run, row)
    table = memory.allocations_table(held, _FRAMES_SHOWN)
    if held.is_empty():
        return [Text(table.empty_note, palette.DIM)]
    layout = lay_out(table, width)
    lines = [layout.header(), *map(layout.line, held.head(_ALLOCATIONS_SHOWN).iter_rows(named=True))]
    notes = {memory.RELATIVE_NOTE: row["relative"], memory.ESTIMATED_NOTE: held["estimated"].any()}
    return lines + [Text(note, palette.DIM) for note, applies in notes.items() if applies]


def _build_logged_memory(request: Request, report: OnProgress) -> Table:
    assert request.run.log
    return logged_memory.series_table(request.run.log)


LOGGED_MEMORY = TableSpec(
    "Logged memory",
    _build_logged_memory,
    applies=lambda run: bool(logged_memory.shown_series(run.log)),
    unscoped="logged memory is of all steps",
    needs_whole_run=True,
    narrow_cells=0,
)


MEMORY = TableSpec(
    "Memory",
    _build_memory,
    _open_memory,
    has_memory,
    study=_study,
    needs_whole_run=True,
    narrow_cells=34,
    gives_way=("step", "growth", "reserved"),
)


def _build_modules(request: Request, report: OnProgress) -> Table:
    return modules_table(module_tree(request.scope, report))


MODULES = TableSpec(
    "Modules",
    _build_modules,
    show_longest_event,
    has_modules,
    lambda row: Text(row["name"].replace("/", " › ")),
    gives_way=("calls", "self", "host"),
)


_HOTTEST_SHOWN = 2  # so that the line fits 80 columns


@lru_cache(maxsize=1)  # a resize lays the map out again, but need not read the dumps
def _layers(run: Run, options: LoadOptions) -> pl.DataFrame:
    return expert_load(run, options).layers


def _build_experts(request: Request, report: OnProgress) -> Table:
    layers, scope = _layers(request.run, request.options), request.scope
    ranks = {lane.rank for lane in scope.lanes} if scope.picks_lanes else None
    for key, wanted in (("rank", ranks), ("step", steps_in(scope)), ("role", scope.phases)):
        if wanted is not None:  # a dump that does not say may belong to any
            layers = layers.filter(pl.col(key).is_in([*wanted - {None}]).fill_null(True))
    return experts.heat_table(layers, request.width - 2, with_place=True)


def _explain_experts(row: Row) -> Text:
    loads, mean = row["loads"], row["tokens"] / len(row["loads"])
    hottest = sorted(range(len(loads)), key=lambda expert: -loads[expert])[:_HOTTEST_SHOWN]
    named = ", ".join(
        f"{each} ({loads[each]:,}, {loads[each] / mean:.1f}×)" for each in hottest if loads[each]
    )
    facts = (
        f"{plural(row['tokens'], 'token')} · {row['unused']} of {len(loads)} unused · hottest {named or '-'}"
    )
    return Text.assemble(facts, "\n", palette.as_text(experts.heat_legend()))


EXPERTS = TableSpec(
    "Experts",
    _build_experts,
    applies=has_experts,
    explain=_explain_experts,
    needs_whole_run=True,
    fills_width=True,
    narrow_cells=0,
    chart=lambda row, width, height: load_chart(row["loads"], width, height),
)
