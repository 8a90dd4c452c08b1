"""A comparison as text: its headline, and a table for each way to compare."""

from collections.abc import Iterator

from rich.text import Text

from rl_insight_tui.analysis.compare.rows import DIFFS, is_by_call, missing_stages
from rl_insight_tui.analysis.compare.sides import Side, has_many_steps
from rl_insight_tui.analysis.compare.timers import diff_measures
from rl_insight_tui.base.text import byte_size, duration
from rl_insight_tui.render import palette
from rl_insight_tui.render.names import short_event_name, undecorated
from rl_insight_tui.render.tables.common import change_share, time_column
from rl_insight_tui.render.tables.table import Column, Row, Table
from rl_insight_tui.render.tables.timers import amount
from rl_insight_tui.store.schema import WORK_KINDS

_TITLES = {"op": "operator, self time"}


def _change(before_ns: int, after_ns: int, is_noise: bool = False) -> str:
    noise = ", within the spread between steps: noise" * is_noise
    return f"{duration(before_ns)} → {duration(after_ns)} ({after_ns / max(before_ns, 1) - 1:+.1%}{noise})"


def is_step_noise(before: Side, after: Side) -> bool | None:
    spreads_ns = [ns for ns in (before.step_spread_ns, after.step_spread_ns) if ns is not None]
    choose = min if has_many_steps(before, after) else max
    return abs(after.step_ns - before.step_ns) <= choose(spreads_ns) if spreads_ns else None


def headline(before: Side, after: Side) -> list[str]:
    """The change of the step comes first."""
    return list(_headline(before, after))


def _headline(before: Side, after: Side) -> Iterator[str]:
    lacks = {"A": missing_stages(before, after), "B": missing_stages(after, before)}
    if is_by_call(before, after):
        yield "No common step, so calls are compared: B's times are for A's number of calls."
    elif any(lacks.values()):
        lacking = " and ".join(
            f"{letter} lacks {', '.join(names)}" for letter, names in lacks.items() if names
        )
        yield f"step time {duration(before.step_ns)} and {duration(after.step_ns)}, not comparable: {lacking}"
    else:
        is_noise = bool(is_step_noise(before, after)) and before.step_ns != after.step_ns
        yield f"step time {_change(before.step_ns, after.step_ns, is_noise)}"
    logged_ns = before.logged_step_ns, after.logged_step_ns
    if logged_ns[0] and logged_ns[1] and not (before.run.is_log_only and after.run.is_log_only):
        yield f"logged step time {_change(logged_ns[0], logged_ns[1])}"
    for each in diff_measures(before, after):
        yield f"{each['name']} {amount(each['before'])} → {amount(each['after'])} {each['unit']}"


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


def diff_table(by: str, before: Side, after: Side) -> Table:
    frame = DIFFS[by](before, after)

    def change(row: Row) -> Text:
        if row["delta_ns"] is None:
            return Text("unknown", palette.DIM)
        text = f"{'+' if row['delta_ns'] > 0 else ''}{duration(row['delta_ns'])}"
        return Text(text, palette.DIM if row["noise"] else "")

    columns = [
        Column("change", change, "delta_ns"),
        Column(
            "of A's step" if before.steps else "of A",
            lambda row: change_share(row, before.step_ns),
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
        columns.append(
            Column("most in", lambda row: palette.short_name(row["phase"] or "-"), is_text=True, spare=1)
        )
    name = Column(_TITLES.get(by, by), _name, "name", is_text=True, least_cells=30)
    return Table(frame, [*columns, name], "One side or both recorded nothing of this kind.")
