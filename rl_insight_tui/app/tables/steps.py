"""Each step, with a stacked bar of its phases."""

from dataclasses import replace

import polars as pl
from rich.text import Text

from rl_insight_tui.analysis import summary
from rl_insight_tui.analysis.scope import Report, spans_in, steps_in
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables.spec import Request, TableSpec
from rl_insight_tui.base.text import duration
from rl_insight_tui.render.bars import stacked_bar
from rl_insight_tui.report.document import Column, Part, Row, Table, outliers
from rl_insight_tui.report.names import short_name
from rl_insight_tui.report.styled import DIM, Styled
from rl_insight_tui.report.tables.common import steps_table

_LEAST_BAR_CELLS, _NUMBERS_CELLS = 10, 28


def _build(request: Request, report: Report) -> Table:
    """A step keeps its whole length. Its bar shows the phases and lanes in scope, and dots for the rest."""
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
    cell_ns = lengths_ns[~outliers(lengths_ns)].max(initial=1) / cells

    def bar(row: Row) -> Styled:
        phases = [(each["phase"], each["duration_ns"]) for each in row["phases"] or ()]
        parts = [Part(short_name(phase), time_ns, colours.ink(phase)) for phase, time_ns in phases]
        rest = Part("", max(0, row["duration_ns"] - sum(part.time_ns for part in parts)), DIM, "·")
        return stacked_bar([*parts, rest], cell_ns, cells, duration)

    stacked = Column("phases", bar, is_text=True)
    return replace(listed, columns=[*listed.columns[:-1], stacked])


def _open(session: Session, row: Row) -> None:
    session.remember()
    session.set_focus(session.focus._replace(steps=(row["step"],)))
    session.move(replace(session.view.fit(row["start_ns"], row["end_ns"]), cursor_ns=row["start_ns"]))


def _explain(row: Row) -> Text:
    phases = ", ".join(f"{each['phase']} {duration(each['duration_ns'])}" for each in row["phases"] or ())
    return Text(
        f"Step {row['step']} took {duration(row['duration_ns'])}."
        + f" On the lane where each took longest: {phases}." * bool(phases)
    )


TABLE = TableSpec(
    "Steps",
    _build,
    _open,
    lambda run: run.spans["step"].count() > 0,
    _explain,
    leads_to="shows it, and narrows every table to it",
    fills_width=True,
)
