"""The peak of memory in each phase of each lane, with what held the selected one."""

from dataclasses import replace

from rich.text import Text

from rl_insight_tui.analysis.memory.allocations import live_allocations
from rl_insight_tui.analysis.memory.peaks import peaks
from rl_insight_tui.analysis.scope import Report
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables.spec import Request, TableSpec
from rl_insight_tui.render import palette
from rl_insight_tui.render.table import lay_out
from rl_insight_tui.render.timeline.memory import ALLOCATED_ROW_KEY
from rl_insight_tui.report.document import Row, Table
from rl_insight_tui.report.tables import memory
from rl_insight_tui.store.memory import has_memory
from rl_insight_tui.store.run import Run

_ALLOCATIONS_SHOWN, _FRAMES_SHOWN = 30, 4


def _build(request: Request, report: Report) -> Table:
    rows = peaks(request.scope, report).rows.sort("allocated_bytes", descending=True, maintain_order=True)
    return memory.peaks_table(rows, request.colours)


def _open(session: Session, row: Row) -> None:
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


TABLE = TableSpec(
    "Memory",
    _build,
    _open,
    has_memory,
    study=_study,
    needs_whole_run=True,
    narrow_cells=34,
    gives_way=("step", "growth", "reserved"),
)
