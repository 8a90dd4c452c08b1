"""The losses, by what fixing each would save. A row narrows the tables to its ranks, steps and phase."""

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.scope import Report
from rl_insight_tui.app.answers import triage_of
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.state import Focus
from rl_insight_tui.app.tabs.tab import Request, Tab, drill_down
from rl_insight_tui.base.text import duration, numbered, percent
from rl_insight_tui.findings.model import findings_frame
from rl_insight_tui.render import palette
from rl_insight_tui.render.tables.table import Column, Row, Table
from rl_insight_tui.store.run import Run

NOTE = "note"  # the kind of a row that follows the findings
_NO_FINDINGS = "No findings, and no rank is blamed. The account shows where the step's time goes."


def _build(request: Request, report: Report) -> Table:
    """What `triage` is unsure of follows the findings, as rows with no place to go to."""
    if request.run.spans.is_empty():
        return Table(findings_frame([]), [], _NO_FINDINGS)
    result, colours = triage_of(request.run), request.colours
    frame = findings_frame(result.findings)
    if not result.findings:
        return Table(frame, [], "\n".join([_NO_FINDINGS, *result.notes]))
    notes = [{"kind": NOTE, "steps": [], "message": note} for note in result.notes]

    def kind(row: Row) -> Text:
        return Text(row["kind"].replace("_", " "), palette.DIM if row["kind"] == NOTE else palette.ALERT)

    def saves(row: Row) -> Text:
        return Text("" if row["kind"] == NOTE else duration(row["saves_ns"]), palette.STRONG)

    def share(row: Row) -> str:
        return "" if row["saves_ns"] is None else percent(row["saves_ns"], result.step_ns)

    def phase(row: Row) -> Text:
        return Text(palette.short_name(row["phase"] or ""), colours.ink(row["phase"]))

    columns = [
        Column("finding", kind, "kind", is_text=True),
        Column("saves", saves, "saves_ns"),
        Column("of step", share, spare=1),
        Column("steps", lambda row: numbered("", row["steps"]), is_text=True, spare=3),
        Column("phase", phase, "phase", is_text=True, spare=2),
        Column("evidence", lambda row: row["message"], "message", is_text=True, least_cells=40),
    ]
    return Table(pl.concat([frame, pl.DataFrame(notes, frame.schema)]).with_row_index("number"), columns)


def _open(session: Session, row: Row) -> None:
    if row["kind"] == NOTE:
        session.say("This note is about the whole run.")
        return
    lanes = tuple(label for label in row["lanes"] if label in session.run.lane_numbers)
    focus = Focus(lanes, tuple(row["steps"]), (row["phase"],) if row["phase"] else ())
    lane = lanes[0] if lanes else session.lane.label
    drill_down(session, focus, lane, row["start_ns"], row["start_ns"] + row["duration_ns"])


def change_of(run: Run, row: Row | None) -> Change | None:
    """What a replay would do to fix the row's finding."""
    return triage_of(run).findings[row["number"]].change if row and row["kind"] != NOTE else None


def _explain(row: Row) -> Text:
    if row["kind"] == NOTE:
        return Text(row["message"])
    text = Text(f"{row['message']}. ")
    if row["estimated_step_ns"] is not None:
        text.append(f"Without it, a step of {duration(row['step_ns'])} would take an estimated ")
        text.append(f"{duration(row['estimated_step_ns'])}. ")
    return text.append(row["hint"], palette.DIM)


TAB = Tab(
    "Findings",
    _build,
    "run",
    _open,
    explain=_explain,
    terms=lambda row: (row["kind"], row["phase"]),
    leads_to="shows the evidence, and narrows every table to it",
    hints=(("evidence", "open_row"), ("replay", "replay"), ("path", "critical_path"), ("peers", "peers")),
    needs_whole_run=True,
)
