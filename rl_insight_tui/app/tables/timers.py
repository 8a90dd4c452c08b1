"""A log's timers as a tree, with the step at the cursor. A row leads to the step where it took longest."""

from dataclasses import replace

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis.scope import Report, spans_in
from rl_insight_tui.analysis.series.tree import measures, timer_tree
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables.spec import Request, TableSpec, show_on_lane
from rl_insight_tui.findings import glossary
from rl_insight_tui.render import palette
from rl_insight_tui.report.document import Column, Row, Table
from rl_insight_tui.report.styled import Styled
from rl_insight_tui.report.tables import timers
from rl_insight_tui.store.log import Log


def _in_phases(tree: pl.DataFrame, phases: frozenset[str | None]) -> pl.Series:
    """The timers of those phases, with all that lies inside them and all that they lie in."""
    kept = [False] * len(tree)
    path: list[tuple[int, bool]] = []  # from the root to the row, and whether each is in one of the phases
    for at, (depth, phase) in enumerate(tree.select("depth", "phase").rows()):
        del path[depth:]
        path.append((at, bool(path and path[-1][1]) or (phase is not None and phase in phases)))
        if path[-1][1] or not depth:
            for above, _ in path:
                kept[above] = True
    return pl.Series(kept, dtype=pl.Boolean)


def _rows(request: Request, log: Log, step: int | None) -> pl.DataFrame:
    """The tree, then the measures. Both are of the steps in scope."""
    rows = log.shown_rows
    scope = request.scope
    if (scope.range_ns or scope.steps is not None) and log.run_steps:
        spans = spans_in(replace(scope, phases=None))
        marked = set((spans if log.is_joined else spans.filter(pl.col("lane") == log.lane))["step"])
        rows = [row for row, own in log.run_steps.items() if own in marked]
    tree = timer_tree(request.run, log, rows)
    if scope.phases is not None:
        tree = tree.filter(_in_phases(tree, scope.phases))
    at = next((log.kept.index(row) for row, own in log.run_steps.items() if own == step), None)
    steps = {log.timers.steps[row]: own for row, own in log.run_steps.items()}
    tree = tree.with_columns(
        at_cursor=pl.col("times_ns").list.get(pl.lit(at, pl.Int64), null_on_oob=True).cast(pl.Float64),
        worst_step=pl.col("max_step").replace_strict(steps, default=None, return_dtype=pl.Int64),
        lane=pl.lit(None if log.is_joined else log.lane, pl.String),
        unit=pl.lit(None, pl.String),
    )
    rates = [
        {
            "name": f"{each['name']}, {each['unit']}",
            "depth": 0,
            "unit": each["unit"],
            "times_ns": each["values"],
        }
        | {"mean_ns": each["median"], "at_cursor": None if at is None else each["values"][at]}
        for each in measures(log, rows)
    ]
    floats = tree.cast({"times_ns": pl.List(pl.Float64), "mean_ns": pl.Float64})
    return pl.concat([floats, pl.DataFrame(rates, floats.schema)])


def _for_measures(column: Column) -> Column:
    """A measure has a median and a trend, but is no time."""

    def text(row: Row) -> str | Styled:
        if row["unit"] is None or column.is_text:
            return column.text(row)
        value = {"median": row["mean_ns"], "step": row["at_cursor"]}.get(column.title.partition(" ")[0])
        return "" if value is None else timers.amount(value)

    return replace(column, text=text)


def _build(request: Request, report: Report) -> Table:
    assert request.cursor and request.run.log
    lane, log = request.cursor.lane, request.run.log
    index = lane.spans.index_at(request.cursor.time_ns)
    step = None if index is None or lane.spans.step[index] < 0 else int(lane.spans.step[index])
    frame = _rows(request, log, step)
    if not log.run_steps:
        is_root = (pl.col("depth") == 0) & pl.col("unit").is_null()
        frame = frame.with_columns(name=pl.when(is_root).then(pl.lit(log.name)).otherwise("name"))
    at_cursor = Column(
        f"step {'-' if step is None else step}", lambda row: timers.marked(row, row["at_cursor"])
    )
    is_joined = log.is_joined and log.framework.numbers_steps_alike
    table = timers.tree_table(frame, request.colours, is_joined, [at_cursor], request.width)
    return replace(table, columns=[_for_measures(column) for column in table.columns])


def _open(session: Session, row: Row) -> None:
    spans = session.run.spans.filter(pl.col("step") == pl.lit(row["worst_step"], pl.Int64))
    if row["lane"]:
        spans = spans.filter(pl.col("lane") == row["lane"])
    if len(in_phase := spans.filter(pl.col("phase").eq_missing(row["phase"]))) and row["phase"]:
        spans = in_phase.top_k(1, by=pl.col("end_ns") - pl.col("start_ns"))
    if len(spans):
        show_on_lane(session, *spans.select(pl.first("lane"), pl.min("start_ns"), pl.max("end_ns")).row(0))


def _explain(row: Row) -> Text:
    text = glossary.paragraph(row["timer"] or row["name"].partition(",")[0])
    if row["unit"]:
        return Text(text or "As logged for each step.")
    return Text.assemble(
        text or "A timer that we do not know.", (f" Here, {timers.describe_row(row)}.", palette.DIM)
    )


TABLE = TableSpec(
    "Timers", _build, _open, lambda run: run.log is not None, _explain, follows_cursor=True, fills_width=True
)
