"""The tables of what ran inside a phase: each view, and a slow rank beside a typical one."""

from dataclasses import replace

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.compare.peers import kernels_of, pair_in
from rl_insight_tui.analysis.scope import OnProgress
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables.spec import Request, TableSpec, show_longest_event, show_on_lane
from rl_insight_tui.base.text import change, duration, plural
from rl_insight_tui.render import palette
from rl_insight_tui.report.document import Column, Row, Table
from rl_insight_tui.report.names import short_event_name
from rl_insight_tui.report.styled import ALERT, DIM, STRONG, Styled
from rl_insight_tui.report.tables.common import time_column
from rl_insight_tui.report.views import all_views
from rl_insight_tui.report.views.view import View

_BAR_CELLS = 10
_WAITS = ("comm", "host_comm")


def _build_peers(request: Request, report: OnProgress) -> Table:
    if (pair := pair_in(request.scope)) is None:
        return Table(
            pl.DataFrame(),
            [],
            "No other lane of the same pool recorded this, so there is nothing to compare.",
        )
    names = pair.lane.label, pair.typical.label
    frame = kernels_of(request.scope, pair, report).with_columns(names=pl.lit(list(names)))
    most_ns = max(1, frame.select(pl.max("delta_ns")).item() or 0)

    def delta(row: Row) -> Styled:
        return Styled(change(row["delta_ns"]), STRONG if row["delta_ns"] > 0 else DIM)

    def bar(row: Row) -> Styled:
        return Styled("■" * round(_BAR_CELLS * row["delta_ns"] / most_ns), ALERT)

    def calls(row: Row) -> str:
        return " / ".join(dict.fromkeys(f"{row[key]:,}" for key in ("count", "count_typical")))

    columns = [
        Column("change", delta, "delta_ns"),
        Column("", bar, is_text=True, spare=2),
        time_column(names[0], "self_ns"),
        time_column(f"typical {names[1]}", "typical_ns"),
        Column(
            "ratio", lambda row: f"{row['self_ns'] / row['typical_ns']:.2f}×" if row["typical_ns"] else "-"
        ),
        Column("calls", calls, "count", spare=1),
        Column("name", lambda row: short_event_name(row["name"]), "name", True, least_cells=28),
    ]
    return Table(frame, columns, "No kernel ran here.")


def _explain_peers(row: Row) -> Text:
    lane, typical = row["names"]
    own = f"{duration(row['self_ns'])} in {plural(row['count'], 'call')}"
    usual = f"{duration(row['typical_ns'])} in {plural(row['count_typical'], 'call')}"
    text = f"{lane} took {own}, and {typical} {usual}. "
    if row["kind"] in _WAITS:
        text += "A collective is shortest on the rank that the others wait for. "
    return Text.assemble(text, (row["name"], palette.DIM))


PEERS = TableSpec(
    "Peers",
    _build_peers,
    show_longest_event,
    lambda run: sum(lane.has_states for lane in run.drawn_lanes) > 1,
    _explain_peers,
    terms=lambda row: ("typical rank",),
    leads_to="opens its longest call",
    gives_way=("ratio",),
)


def _open_view(session: Session, row: Row) -> None:
    if row["event"] is None:
        show_on_lane(session, row["lane"], row["start_ns"], row["end_ns"])
    else:
        show_longest_event(session, row)


def _spec(view: View) -> TableSpec:
    def build(request: Request, report: OnProgress) -> Table:
        answer = view.answer(request.scope, report)
        frame = answer.rows.with_columns(notes=pl.lit(" ".join(answer.notes)))
        parts = [frame.filter(rows) for _, rows in view.parts]
        return replace(view.table(answer), frame=pl.concat(parts or [frame]))

    return TableSpec(
        view.title,
        build,
        _open_view,
        view.applies,
        lambda row: Text.assemble(view.explain(row), "\n", (row["notes"], palette.DIM)),
        terms=view.terms,
        leads_to="shows it on the timeline",
        hints=view.hints,
        gives_way=view.gives_way,
        reads_events=True,
    )


def view_tables(tab: str) -> list[TableSpec]:
    return [_spec(view) for view in all_views().values() if view.tab == tab]
