"""The sections that only a full report of a run has room for."""

from collections.abc import Iterator
from dataclasses import replace

from rl_insight_tui.analysis import summary
from rl_insight_tui.analysis.account.gaps import longest_gaps, with_causes
from rl_insight_tui.analysis.memory.allocations import live_allocations
from rl_insight_tui.analysis.memory.peaks import peaks
from rl_insight_tui.analysis.scope import Scope
from rl_insight_tui.analysis.series.gpus import run_gpus
from rl_insight_tui.analysis.series.metrics import usual_plots
from rl_insight_tui.report import charts, logged_memory, memory
from rl_insight_tui.report.account import account_table
from rl_insight_tui.report.document import Block, Place, SectionSpec, Sentence, Swimlanes
from rl_insight_tui.report.subject import Subject
from rl_insight_tui.report.tables import common
from rl_insight_tui.report.views import all_views
from rl_insight_tui.report.views.view import View
from rl_insight_tui.store.memory import has_memory

_LEAST_GAP_NS, _GAPS_LISTED = 1_000_000, 20
_MOST_LOGGED_SPANS = 20_000  # More would swell a page, and its chart of steps shows the same.


def _laid_out_log(subject: Subject) -> Iterator[Block]:
    if subject.run.is_log_only and 0 < len(subject.run.spans) <= _MOST_LOGGED_SPANS:
        yield Swimlanes(subject.run)
        yield Sentence(
            "These steps are laid end to end from their timers, so they are on no real clock.", "note"
        )


def _step_charts(subject: Subject) -> Iterator[Block]:
    run = subject.run
    if not run.lanes or run.is_log_only:
        return
    yield from (chart for chart in charts.traced_step_charts(run, subject.colours) if len(chart.steps) > 1)
    if subject.log and len(subject.log.kept) > 1:
        yield replace(charts.logged_step_chart(subject.log, subject.colours), title="as logged")
        yield from charts.gpu_sentences(subject.log, subject.colours)


def _logged_series(subject: Subject) -> Iterator[Block]:
    if (log := subject.log) and len(log.kept) > 1:
        yield from (charts.line_chart(log, plot) for plot in usual_plots(log))
        if run_gpus(log):
            yield charts.gpu_chart(log)


def _account(subject: Subject) -> Iterator[Block]:
    if subject.has_times and len(rows := subject.triage.account):
        ranked = rows.sort("time_ns", descending=True, maintain_order=True)
        yield account_table(ranked, subject.colours, subject.run.is_log_only)


def _phases(subject: Subject) -> Iterator[Block]:
    if subject.has_times and subject.run.phases and not subject.run.is_log_only:
        yield common.phases_table(subject.run, summary.by_phase(subject.run.spans), subject.triage.account)


def _lanes(subject: Subject) -> Iterator[Block]:
    if subject.run.has_states:
        yield common.lanes_table(summary.by_lane(subject.run))


def _gaps(subject: Subject) -> Iterator[Block]:
    run = subject.run
    if run.has_states and len(gaps := longest_gaps(run, _LEAST_GAP_NS, _GAPS_LISTED)):
        yield common.gaps_table(with_causes(run, gaps), subject.colours)


def _memory(subject: Subject) -> Iterator[Block]:
    run = subject.run
    if not has_memory(run) or (found := peaks(Scope(run, run.lanes))).rows.is_empty():
        return
    rows = found.rows.sort("allocated_bytes", descending=True, maintain_order=True)
    yield memory.peaks_table(rows, subject.colours)
    if len(held := live_allocations(run, found.highest)):
        yield replace(memory.allocations_table(held), title=memory.peak_title(found.highest))


def _view_section(view: View) -> SectionSpec[Subject]:
    def blocks(subject: Subject) -> Iterator[Block]:
        if not view.applies(subject.run):
            return
        table = view.table(view.summary(subject.run))
        parts = [replace(table, frame=table.frame.filter(rows), title=title) for title, rows in view.parts]
        yield from filter(len, parts or [table])

    return SectionSpec(view.title, blocks, Place.DETAIL)


SECTIONS: tuple[SectionSpec[Subject], ...] = (
    SectionSpec("Step time by phase", _step_charts, Place.DETAIL),
    SectionSpec("Logged series", _logged_series, Place.DETAIL),
    SectionSpec("Logged memory", logged_memory.section, Place.DETAIL),
    SectionSpec("Timeline", _laid_out_log, Place.DETAIL),
    SectionSpec("The mean step by phase and cause", _account, Place.DETAIL),
    SectionSpec("Phases", _phases, Place.DETAIL),
    SectionSpec("Lanes, over all that was captured", _lanes, Place.DETAIL),
    SectionSpec("The longest idle gaps", _gaps, Place.DETAIL),
    SectionSpec("Memory", _memory, Place.DETAIL),
    *map(_view_section, all_views().values()),
)
