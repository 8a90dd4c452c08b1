"""The views that look inside a phase, as `summary --by` has them. A row leads to its longest event."""

from dataclasses import replace

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.kernels.views import VIEWS, View
from rl_insight_tui.analysis.scope import Report
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables.spec import Request, TableSpec, show_longest_event, show_on_lane
from rl_insight_tui.render import palette
from rl_insight_tui.report.document import Row, Table
from rl_insight_tui.report.tables.views import explain_row, view_table
from rl_insight_tui.store.schema import WORK_KINDS

_GIVES_WAY = {
    "collective": ("total", "alg GB/s", "size"),
    "sync": ("calls", "host waited", "frame"),
    "rollout": ("peak", "iters"),
}
_TERMS = {
    "op": ("self",),
    "gemm": ("TFLOP/s",),
    "collective": ("transfer", "waiting"),
    "sync": ("syncs",),  # alone, "sync" is the short name of a phase
    "rollout": ("tail",),
}


def _open(session: Session, row: Row) -> None:
    if row["event"] is None:
        show_on_lane(session, row["lane"], row["start_ns"], row["end_ns"])
    else:
        show_longest_event(session, row)


def _spec(view: View) -> TableSpec:
    def build(request: Request, report: Report) -> Table:
        answer = view.answer(request.scope, report)
        table = view_table(view.name, answer)
        frame = table.frame.with_columns(notes=pl.lit(" ".join(answer.notes)))
        if view.name == "op":  # the host's calls mostly wait for the device, and would bury its work
            frame = frame.sort(~pl.col("kind").is_in(WORK_KINDS), maintain_order=True)
        return replace(table, frame=frame)

    def explain(row: Row) -> Text:
        own = explain_row(view.name, row) or (row["name"] if view.name == "op" else "")
        return Text.assemble(own, "\n", (row["notes"], palette.DIM))

    return TableSpec(
        view.title,
        build,
        _open,
        view.applies,
        explain,
        terms=lambda row: (f"class {row['name']}",) if view.name == "class" else _TERMS.get(view.name, ()),
        leads_to="shows it on the timeline",
        hints=(("colour by class", "classes"),) * (view.name == "class"),
        gives_way=_GIVES_WAY.get(view.name, ()),
        reads_events=True,
    )


TABLES = {name: _spec(view) for name, view in VIEWS.items()}
