"""The tables that the explorer offers, and where each one's rows lead."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import polars as pl

from rl_insight_tui.analysis import summary
from rl_insight_tui.analysis.gaps import longest_gaps
from rl_insight_tui.app.session import Session
from rl_insight_tui.render import navigation, tables
from rl_insight_tui.render.table import Row, Table
from rl_insight_tui.render.viewport import Viewport
from rl_insight_tui.store.run import Run

LISTED_GAPS = 1000


@dataclass(frozen=True)
class Tab:
    title: str
    build: Callable[[Session], Table]
    target: Callable[[Session, Row], Viewport | None]
    applies: Callable[[Run], bool] = lambda run: True


def on_lane(session: Session, lane: str, start_ns: int, end_ns: int) -> Viewport:
    return replace(navigation.show(session.view, start_ns, end_ns), lane=session.run.lane_numbers[lane])


def _phase_target(session: Session, row: Row) -> Viewport:
    """The slowest lane in its worst step; for time in no phase, its longest stretch."""
    spans = session.run.spans.filter(pl.col("phase").eq_missing(row["phase"]))
    if row["slowest_lane"] is not None:
        spans = spans.filter(
            pl.col("lane") == row["slowest_lane"], pl.col("step").eq_missing(row["slowest_step"])
        )
    span = spans.top_k(1, by=summary.DURATION_NS).row(0, named=True)
    return on_lane(session, span["lane"], span["start_ns"], span["end_ns"])


def _gap_target(session: Session, row: Row) -> Viewport:
    return on_lane(session, row["lane"], row["start_ns"], row["start_ns"] + row["duration_ns"])


TABS = (
    Tab(
        "Phases",
        lambda s: tables.phases_table(summary.by_phase(s.run.spans), s.painter.colours),
        _phase_target,
    ),
    Tab(
        "Gaps",
        lambda s: tables.gaps_table(longest_gaps(s.run, top=LISTED_GAPS), s.painter.colours),
        _gap_target,
        lambda run: any(lane.has_states for lane in run.lanes),
    ),
)
