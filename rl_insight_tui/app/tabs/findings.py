"""Where the time went. A row leads to its evidence, and flags the ranks that it names."""

from dataclasses import replace

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.scope import Report
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tabs.tab import Request, Tab, show_on_lane
from rl_insight_tui.base.text import duration
from rl_insight_tui.findings.triage import triage
from rl_insight_tui.render import palette
from rl_insight_tui.render.tables import common as tables
from rl_insight_tui.render.tables.table import Row, Table

_ELSEWHERE = "The next tables show where the time went: press 2 for Phases."


def _build(request: Request, report: Report) -> Table:
    """What `triage` is unsure of follows the findings, as rows with no place to go to."""
    if request.run.spans.is_empty():
        return tables.findings_table([], request.colours)
    result = triage(request.run)
    table = tables.findings_table(result.findings, request.colours)
    if not result.findings:
        return replace(table, empty_note="\n".join([table.empty_note, *result.notes, _ELSEWHERE]))
    notes = [{"kind": tables.NOTE, "steps": [], "message": note} for note in result.notes]
    return replace(table, frame=pl.concat([table.frame, pl.DataFrame(notes, table.frame.schema)]))


def _open(session: Session, row: Row) -> None:
    if row["kind"] == tables.NOTE:
        session.say("This note is about the whole run.")
        return
    lanes = [label for label in row["lanes"] if label in session.run.lane_numbers]
    session.flagged = tuple(lanes)
    show_on_lane(
        session,
        lanes[0] if lanes else session.lane.label,
        row["start_ns"],
        row["start_ns"] + row["duration_ns"],
    )


def _explain(row: Row) -> Text:
    if row["kind"] == tables.NOTE:
        return Text(row["message"])
    text = Text(f"{row['message']}. ")
    if row["estimated_step_ns"] is not None:
        text.append(f"Without it, a step of {duration(row['step_ns'])} would take an estimated ")
        text.append(f"{duration(row['estimated_step_ns'])}. ")
    return text.append(row["hint"], palette.DIM)


TAB = Tab("Findings", _build, "run", _open, explain=_explain, needs_whole_run=True)
