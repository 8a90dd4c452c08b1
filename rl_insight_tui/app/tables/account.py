"""The mean step by phase and cause. A row leads to the stretch that holds most of its time."""

from dataclasses import replace

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.account.causes import LOG_MEANINGS, MEANINGS
from rl_insight_tui.analysis.account.totals import account, evidence_at
from rl_insight_tui.analysis.scope import Report, Scope, steps_in
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables.spec import Request, TableSpec, drill_down
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.report.account import account_table, verdicts_pool_first
from rl_insight_tui.report.document import Row, Table
from rl_insight_tui.report.names import undecorated
from rl_insight_tui.report.subject import triage_of

_PHASE_CELLS = 14  # a phase takes its short name before a column gives way


def account_in(scope: Scope) -> tuple[pl.DataFrame, frozenset[int] | None]:
    """With the steps that it is of. A mark in no step leaves them open."""
    steps = steps_in(scope) or scope.steps
    if steps is not None or scope.picks_lanes:
        return account(scope.run, steps, scope.lanes), steps
    return triage_of(scope.run).account, steps


def _build(request: Request, report: Report) -> Table:
    run, scope = request.run, request.scope
    rows, steps = account_in(scope)
    if scope.phases is not None:
        rows = rows.filter(
            pl.col("phase").is_in(pl.Series(list(scope.phases), dtype=pl.String).implode(), nulls_equal=True)
        )
    rows = verdicts_pool_first(rows.sort("share", descending=True, maintain_order=True), triage_of(run))
    listed = pl.lit(None if steps is None else sorted(steps), pl.List(pl.Int64))
    table = account_table(rows, request.colours)
    is_log = run.is_log_only  # whose timers cannot tell work from waiting
    columns = [
        replace(column, least_cells=_PHASE_CELLS) if column.title == "phase" else column
        for column in table.columns
        if not (is_log and column.title == "meaning")
    ]
    return replace(table, frame=table.frame.with_columns(steps=listed, is_log=is_log), columns=columns)


def _open(session: Session, row: Row) -> None:
    run = session.run
    found = evidence_at(run, row["pool"], row["cause"], [row["phase"]], row["steps"])
    if found is None:
        session.say("This time has no one place on the timeline.")
        return
    lane, start_ns, end_ns = found
    in_pool = tuple(each.label for each in session.scope.lanes if each.pool == row["pool"])
    lanes = in_pool if len(in_pool) < len(session.scope.lanes) else session.focus.lanes
    drill_down(
        session, session.focus._replace(lanes=lanes, phases=(row["phase"],)), lane.label, start_ns, end_ns
    )


def _explain(row: Row) -> Text:
    where = f"in {undecorated(row['phase'])}" if row["phase"] else "outside all phases"
    took = f"{duration(row['time_ns'])} of the mean step ({percent(row['share'])})"
    return Text(f"{took}, {where}: {(LOG_MEANINGS if row['is_log'] else MEANINGS)[row['cause']]}.")


TABLE = TableSpec(
    "Account",
    _build,
    _open,
    explain=_explain,
    terms=lambda row: (None if row["is_log"] else row["cause"], row["phase"]),
    leads_to="shows where most of it lies, and narrows every table to the phase",
    gives_way=("per step",),
    needs_whole_run=True,
)
