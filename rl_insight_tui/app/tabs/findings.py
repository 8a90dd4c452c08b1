"""Where the time went. A row leads to its evidence, and flags the ranks that it names."""

from dataclasses import replace

from rich.text import Text

from rl_insight_tui.analysis.findings import find
from rl_insight_tui.analysis.scope import Report
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tabs.tab import Request, Tab, show_on_lane
from rl_insight_tui.base.text import duration
from rl_insight_tui.render import palette, tables
from rl_insight_tui.render.table import Row, Table


def _build(request: Request, report: Report) -> Table:
    table = tables.findings_table(find(request.run), request.colours)
    # Summed over lanes, it may exceed the run's length, which "lost" alone would not explain.
    columns = [replace(each, title="lane-time") if each.title == "lost" else each for each in table.columns]
    return replace(table, columns=columns)


def _open(session: Session, row: Row) -> None:
    lanes = [label for label in row["lanes"] if label in session.run.lane_numbers]
    session.flagged = tuple(lanes)
    show_on_lane(
        session,
        lanes[0] if lanes else session.lane.label,
        row["start_ns"],
        row["start_ns"] + row["duration_ns"],
    )


def _explain(row: Row) -> Text:
    text = Text(f"{row['message']}. ")
    if row["estimated_step_ns"] is not None:
        text.append(f"Without it, a step of {duration(row['step_ns'])} would take an estimated ")
        text.append(f"{duration(row['estimated_step_ns'])}. ")
    return text.append(row["hint"], palette.DIM)


TAB = Tab("Findings", _build, "run", _open, explain=_explain, needs_whole_run=True)
