"""The tables of time: phases, steps, a log's timers, and idle gaps."""

from dataclasses import replace

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis import summary
from rl_insight_tui.analysis.account.gaps import with_causes
from rl_insight_tui.analysis.job.console_text import step_place
from rl_insight_tui.analysis.scope import OnProgress, gaps_in, spans_in, steps_in
from rl_insight_tui.analysis.series.tree import measures, timer_tree
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables.spec import Request, TableSpec, show_on_lane
from rl_insight_tui.app.tables.why import account_in
from rl_insight_tui.base.text import duration
from rl_insight_tui.findings import glossary
from rl_insight_tui.render import palette
from rl_insight_tui.render.bars import stacked_bar
from rl_insight_tui.report.document import Column, Part, Row, Table, off_scale
from rl_insight_tui.report.names import short_name
from rl_insight_tui.report.styled import DIM, Styled
from rl_insight_tui.report.tables import timers
from rl_insight_tui.report.tables.common import gaps_table, phases_table, steps_table
from rl_insight_tui.store.log import Log

_MINOR_SHARE = 0.01  # of the step. Such phases follow the others.


def _in_phases(tree: pl.DataFrame, phases: frozenset[str | None]) -> pl.Series:
    """Returns which timers belong to the phases, lie inside those that do, or contain them."""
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
    """Returns the tree of timers and then the measures, both for the steps in scope."""
    rows = log.shown_rows
    scope = request.scope
    if (scope.range_ns or scope.steps is not None) and log.run_steps:
        spans = spans_in(replace(scope, phases=None))
        marked = set((spans if log.is_joined else spans.filter(pl.col("lane") == log.lane))["step"])
        rows = [row for row, own in log.run_steps.items() if own in marked]
    tree = timer_tree(request.run, log, rows)
    tree = timers.minor_last(timers.named_as_phases(tree.with_columns(logged="name")))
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
    """Adapts a column to measures, which have a median and a trend but are not times."""

    def text(row: Row) -> str | Styled:
        if row["unit"] is None or column.is_text:
            return column.text(row)
        value = {"median": row["mean_ns"], "step": row["at_cursor"]}.get(column.title.partition(" ")[0])
        return "" if value is None else timers.amount(value)

    return replace(column, text=text)


def _build_timers(request: Request, report: OnProgress) -> Table:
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


def _open_timers(session: Session, row: Row) -> None:
    spans = session.run.spans.filter(pl.col("step") == pl.lit(row["worst_step"], pl.Int64))
    if row["lane"]:
        spans = spans.filter(pl.col("lane") == row["lane"])
    if len(in_phase := spans.filter(pl.col("phase").eq_missing(row["phase"]))) and row["phase"]:
        spans = in_phase.top_k(1, by=pl.col("end_ns") - pl.col("start_ns"))
    if len(spans):
        show_on_lane(session, *spans.select(pl.first("lane"), pl.min("start_ns"), pl.max("end_ns")).row(0))


def _explain_timers(row: Row) -> Text:
    text = glossary.paragraph(row["timer"] or row["name"].partition(",")[0])
    if row["unit"]:
        return Text(text or "As logged for each step.")
    logged = f" It is logged as {row['logged']}." if row["timer"] and row["logged"] != row["name"] else ""
    return Text.assemble(
        text or "A timer that we do not know.", (f"{logged} Here, {timers.describe_row(row)}.", palette.DIM)
    )


TIMERS = TableSpec(
    "Timers",
    _build_timers,
    _open_timers,
    lambda run: run.log is not None,
    _explain_timers,
    follows_cursor=True,
    fills_width=True,
)


def _build_phases(request: Request, report: OnProgress) -> Table:
    rows, _ = account_in(request.scope)
    table = phases_table(request.run, summary.by_phase(spans_in(request.scope)), rows)
    frame = table.frame.sort(pl.col("share").fill_null(0) < _MINOR_SHARE, maintain_order=True)
    return replace(table, frame=frame, empty_note="Nothing was captured here.")


def _open_phases(session: Session, row: Row) -> None:
    """Shows the phase's slowest lane in its worst step, or the longest span of time in no phase."""
    spans = spans_in(session.scope).filter(pl.col("phase").eq_missing(row["phase"]))
    if row["slowest_lane"] is not None:
        spans = spans.filter(
            pl.col("lane") == row["slowest_lane"], pl.col("step").eq_missing(row["slowest_step"])
        )
    for span in spans.top_k(1, by=summary.DURATION_NS).iter_rows(named=True):
        show_on_lane(session, span["lane"], span["start_ns"], span["end_ns"])


def _explain_phases(row: Row) -> Text:
    text = f"{short_name(row['phase'] or 'Time in no phase')} usually takes {duration(row['median_ns'])}"
    if row["slowest_stands_out"]:
        step = "" if row["slowest_step"] is None else f" in step {row['slowest_step']}"
        text += (
            f". Waits left out, {row['slowest_lane']} took {duration(row['slowest_step_excess_ns'])} longer"
        )
        text += f" than the median lane{step}"
    return Text(f"{text}.")


PHASES = TableSpec(
    "Phases",
    _build_phases,
    _open_phases,
    lambda run: not run.is_log_only,
    explain=_explain_phases,
    terms=lambda row: (row["phase"] or "no phase",),
    leads_to="shows its slowest lane",
    needs_whole_run=True,
    gives_way=("min", "n", "max", "comm"),
)


_LEAST_BAR_CELLS, _NUMBERS_CELLS = 10, 28


def _build_steps(request: Request, report: OnProgress) -> Table:
    """Lists the steps in scope, each at its whole length.

    A step's bar shows the phases and lanes in scope, and dots for the rest.
    """
    scope, frame = request.scope, summary.by_step(request.run.step_spans)
    if scope.phases is not None or scope.picks_lanes:
        own = summary.by_step(spans_in(replace(scope, range_ns=None)))
        lengths = frame.select("step", "start_ns", "end_ns", "duration_ns")
        frame = lengths.join(own.drop(lengths.columns[1:]), on="step", maintain_order="left")
    if (steps := steps_in(scope)) is not None:
        frame = frame.filter(pl.col("step").is_in(list(steps)))
    listed = steps_table(frame, request.colours)
    # Pools that work side by side may have more phase time than the step is long.
    timed_ns = pl.col("phases").list.eval(pl.element().struct["duration_ns"]).list.sum()
    lengths_ns = (
        frame.select(pl.max_horizontal("duration_ns", timed_ns).cast(pl.Float64)).to_series().to_numpy()
    )
    cells, colours = max(_LEAST_BAR_CELLS, request.width - _NUMBERS_CELLS), request.colours
    cell_ns = lengths_ns[~off_scale(lengths_ns)].max(initial=1) / cells

    def bar(row: Row) -> Styled:
        phases = [(each["phase"], each["duration_ns"]) for each in row["phases"] or ()]
        parts = [Part(short_name(phase), time_ns, colours.ink(phase)) for phase, time_ns in phases]
        rest = Part("", max(0, row["duration_ns"] - sum(part.time_ns for part in parts)), DIM, "·")
        return stacked_bar([*parts, rest], cell_ns, cells, duration)

    stacked = Column("phases", bar, is_text=True)
    return replace(listed, columns=[*listed.columns[:-1], stacked])


def _open_steps(session: Session, row: Row) -> None:
    session.remember()
    session.set_focus(session.focus._replace(steps=(row["step"],)))
    session.move(replace(session.view.fit(row["start_ns"], row["end_ns"]), cursor_ns=row["start_ns"]))


def _explain_steps(row: Row) -> Text:
    phases = ", ".join(
        f"{short_name(each['phase'])} {duration(each['duration_ns'])}" for each in row["phases"] or ()
    )
    text = Text(f"Step {row['step']} took {duration(row['duration_ns'])}.")
    if phases:
        text.append(f" On the lane where each took longest: {phases}.")
    return text


STEPS = TableSpec(
    "Steps",
    _build_steps,
    _open_steps,
    lambda run: run.spans["step"].count() > 0,
    _explain_steps,
    console=lambda run, row: step_place(run.job, row["step"]),
    leads_to="opens it",
    fills_width=True,
)


LISTED_GAPS = 100_000


def _build_gaps(request: Request, report: OnProgress) -> Table:
    frame = gaps_in(request.scope, LISTED_GAPS, report)
    return gaps_table(frame.with_columns(cause=pl.lit("…")), request.colours)


def _open_gaps(session: Session, row: Row) -> None:
    show_on_lane(session, row["lane"], row["start_ns"], row["start_ns"] + row["duration_ns"])


def _explain_gaps(row: Row) -> Text:
    return Text(f"{row['lane']} was idle for {duration(row['duration_ns'])}: {row['cause']}")


GAPS = TableSpec(
    "Gaps",
    _build_gaps,
    _open_gaps,
    lambda run: run.has_states,
    _explain_gaps,
    enrich=with_causes,
    terms=lambda row: (row.get("cause_key"), "gap"),
    leads_to="shows the gap",
    gives_way=("start", "step", "phase"),
)
