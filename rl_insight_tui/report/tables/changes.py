"""A comparison's table for each way to compare."""

import polars as pl

from rl_insight_tui.analysis.compare.rows import diff_causes, diff_phases, is_by_call
from rl_insight_tui.analysis.compare.sides import Side
from rl_insight_tui.base.text import byte_size, change, duration
from rl_insight_tui.report.document import Column, Row, Table
from rl_insight_tui.report.names import short_event_name, short_name, undecorated
from rl_insight_tui.report.styled import DIM, PLAIN, Styled
from rl_insight_tui.report.tables.common import time_column
from rl_insight_tui.report.tables.timers import BASIS_MARKS, named_as_phases
from rl_insight_tui.report.views import view_named
from rl_insight_tui.store.schema import WORK_KINDS

_STEP_DIFFS = {"phase": diff_phases, "cause": diff_causes}
_TITLES = {"op": "operator, self time"}


def _change_share(row: Row, step_ns: int) -> str:
    """Returns a row's change as a share of A's step, or says that it is noise."""
    if row["delta_ns"] is None:
        return "-"
    return "noise" if row["noise"] and row["delta_ns"] else f"{row['delta_ns'] / step_ns:+.1%}"


def _phase_name(row: Row) -> str:
    return short_name(row["name"] or "-")


def _name(row: Row) -> str:
    name = (
        undecorated(str(row["name"]))
        if row.get("kind") not in (None, *WORK_KINDS)
        else short_event_name(undecorated(row["name"] or "-"))
    )
    shape = "×".join(str(row[key]) for key in "mnk") if row.get("m") else None
    size = byte_size(row["bytes"]) if row.get("bytes") else None
    return " ".join(
        filter(None, (name, shape, row.get("dtype"), size, row.get("group"), row.get("operator")))
    )


def changes_table(by: str, before: Side, after: Side) -> Table:
    frame = (_STEP_DIFFS.get(by) or view_named(by).diff)(before, after)

    def delta(row: Row) -> Styled:
        if row["delta_ns"] is None:
            return Styled("unknown", DIM)
        text = f"{'+' if row['delta_ns'] > 0 else ''}{duration(row['delta_ns'])}"
        return Styled(text, DIM if row["noise"] else PLAIN)

    columns = [
        Column("change", delta, "delta_ns"),
        Column(
            "of A's step" if before.steps else "of A",
            lambda row: _change_share(row, before.step_ns),
            "delta_ns",
        ),
    ]
    if "before_call_ns" in frame.columns and is_by_call(before, after):
        columns += [time_column("A's call", "before_call_ns"), time_column("B's call", "after_call_ns")]
        columns.append(
            Column("calls", lambda row: f"{row['before_calls']:,.0f}, {row['after_calls']:,.0f}", spare=2)
        )
    else:
        columns += [time_column("A", "before_ns"), time_column("B", "after_ns")]
    if "phase" in frame.columns and frame["phase"].count():
        columns.append(Column("most in", lambda row: short_name(row["phase"] or "-"), is_text=True, spare=1))
    text = _phase_name if by == "phase" else _name
    name = Column(_TITLES.get(by, by), text, "name", is_text=True, least_cells=30)
    return Table(frame, [*columns, name], "One side or both recorded nothing of this kind.")


def timer_changes_table(frame: pl.DataFrame, before: Side, after: Side) -> Table:
    trees = [named_as_phases(side.timers[0]) for side in (before, after) if side.timers]
    names = {key: name for tree in trees for key, name in tree.select("timer", "name").rows() if key}

    def name(row: Row) -> str:
        notes = [basis for basis in BASIS_MARKS if basis in (row["before_basis"], row["after_basis"])]
        notes += [] if row["stacked"] else ["apart"]
        return f"{'  ' * row['depth']}{names.get(row['timer'], row['name'])}" + (
            f" ({', '.join(notes)})" if notes else ""
        )

    columns = [
        Column("change", lambda row: change(row["delta_ns"]), "delta_ns"),
        Column("of A's step", lambda row: _change_share(row, before.step_ns), "delta_ns"),
        time_column("A", "before_ns"),
        time_column("B", "after_ns"),
    ]
    return Table(frame, [*columns, Column("timer", name, "name", is_text=True)])
