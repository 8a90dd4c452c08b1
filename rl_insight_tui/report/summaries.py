"""The reports of `summary` and `gaps`. The Python API returns the rows of the same tables."""

from dataclasses import replace

import polars as pl

from rl_insight_tui.analysis import summary
from rl_insight_tui.analysis.kernels import modules
from rl_insight_tui.analysis.scope import Scope
from rl_insight_tui.analysis.series.tree import timer_tree
from rl_insight_tui.base.text import duration
from rl_insight_tui.report.document import Report, Section, Sentence, Table
from rl_insight_tui.report.heading import run_heading
from rl_insight_tui.report.styled import PhaseColours
from rl_insight_tui.report.tables import common
from rl_insight_tui.report.tables.common import modules_table
from rl_insight_tui.report.tables.timers import named_as_phases, timers_table
from rl_insight_tui.report.views import view_named
from rl_insight_tui.store.run import Run

_RANKED_ROWS = 30


def summary_table(run: Run, by: str) -> Table:
    """Returns the table for one of OVERVIEWS or VIEW_TABLES. Its frame holds the documented rows."""
    colours = PhaseColours.of(run.phases)
    match by:
        case "phase":
            return common.phases_table(run, summary.by_phase(run.spans))
        case "span":
            return common.spans_table(summary.by_span(run.spans), colours)
        case "lane":
            return common.lanes_table(summary.by_lane(run))
        case "step":
            return common.steps_table(summary.by_step(run.step_spans), colours)
        case "host" | "pool":
            return common.groups_table(summary.by_group(run, by), by)
        case "module":
            return _modules(run)
    view = view_named(by)
    return replace(view.table(view.summary(run)), brief_rows=None if view.is_of_stretches else _RANKED_ROWS)


def _modules(run: Run) -> Table:
    table = modules_table(modules.module_tree(Scope(run, run.lanes)).select(modules.TOTALS))
    if modules.MAX_DEPTH - 1 not in table.frame["depth"]:
        return table
    note = f"The tree stops at {modules.MAX_DEPTH} levels. A deeper module counts as part of the last one."
    return replace(table, notes=[Sentence(note, "note")])


def summary_report(run: Run, by: str, table: Table) -> Report:
    tables = [table]
    if by == "phase" and (log := run.log) and log.shown_rows:  # Phases are flat, and timers nest.
        tables.append(timers_table(log, named_as_phases(timer_tree(run, log)), PhaseColours.of(run.phases)))
    return Report(run.name, [Section("", [run_heading(run)]), Section("Summary", tables)])


def gaps_report(run: Run, gaps: pl.DataFrame, histogram: pl.DataFrame, min_ns: int) -> Report:
    if_none = f"No gap lasts {duration(min_ns)} or more."
    if not run.has_states:
        if_none = "This run has phases only, so it does not show when a device was idle."
    sections = [Section("Longest gaps", [common.gaps_table(gaps, PhaseColours.of(run.phases), if_none)])]
    if len(lengths := common.gap_histogram_table(histogram)):
        sections.append(Section("Gaps by length", [lengths]))
    return Report(run.name, sections)
