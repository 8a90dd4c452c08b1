"""One side of a comparison: a run, or some of its steps or ranks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from rl_insight_tui.analysis.account.breakdown import (
    chosen_spans,
    mean_step_notes,
    step_breakdown,
    step_time_ns,
)
from rl_insight_tui.analysis.account.totals import account
from rl_insight_tui.analysis.compare import thresholds
from rl_insight_tui.analysis.compare.samples import spread
from rl_insight_tui.analysis.series.steps import StepTimes, logged_times, traced_times
from rl_insight_tui.analysis.series.tree import measures, timer_tree
from rl_insight_tui.base.text import numbered, plural
from rl_insight_tui.store.run import Lane, Run


def has_many_steps(*sides: "Side") -> bool:
    """Whether the sides have enough steps for quartiles.

    Then the steadier side sets the spread, since the other's shifts and spikes may be the very change.
    """
    return all(len(side.steps) >= thresholds.STEPS_FOR_QUARTILES for side in sides)


@dataclass(frozen=True, eq=False)
class Side:
    run: Run  # narrowed to the side's steps and ranks
    whole: Run  # with the other ranks, whom its own may have waited for
    logged: StepTimes | None  # the steps of its log that are compared, traced or not
    asked: Run  # before `pairing` took any steps away
    shares_steps: bool = True  # False: it is set against other steps of the other run, for want of the same
    remarks: tuple[str, ...] = ()  # on what `pairing` did

    @staticmethod
    def of(run: Run, whole: Run) -> "Side":
        return Side(run, whole, logged_times(run.log) if run.log and run.log.kept else None, run)

    @property
    def lanes(self) -> tuple[Lane, ...]:
        return self.run.drawn_lanes

    @cached_property
    def spans(self) -> pl.DataFrame:
        """Returns the SPANS rows with their `pool`, of the steps that make the mean."""
        return chosen_spans(self.run)

    @cached_property
    def steps(self) -> list[int]:
        return sorted(self.spans["step"].drop_nulls().unique().to_list())

    @cached_property
    def breakdown(self) -> pl.DataFrame:
        return step_breakdown(self.run)

    @property
    def step_ns(self) -> int:
        """Returns the step's time as `triage` shows it. A run with no steps counts as one."""
        return step_time_ns(self.breakdown)

    @property
    def pacing_pool(self) -> str:
        """Pools run side by side, so the one with the longest step sets the pace."""
        return str(self.breakdown.sort("step_ns", descending=True, maintain_order=True)["pool"][0])

    def account(self, steps: list[int]) -> pl.DataFrame:
        """Returns the ACCOUNT rows of the pool that sets the pace."""
        rows = account(self.whole, steps or None, [self.whole.lane(lane.label) for lane in self.lanes])
        return rows.filter(pl.col("pool") == self.pacing_pool)

    @cached_property
    def step_bounds(self) -> pl.DataFrame:
        bounds = self.run.lane_steps.filter(pl.col("step").is_in(self.steps))
        return bounds.group_by("step").agg(pl.min("start_ns"), pl.max("end_ns")).sort("step")

    @cached_property
    def step_times(self) -> StepTimes:
        """Returns the steps that its tables describe."""
        if self.run.is_log_only and self.logged:
            return self.logged
        return traced_times(
            dict(self.step_bounds.select("step", pl.col("end_ns") - pl.col("start_ns")).rows())
        )

    @property
    def is_numbered(self) -> bool:
        """Whether its steps have the job's own numbers, and were not counted from 1."""
        return not self.spans["step_inferred"].all()

    @property
    def step_spread_ns(self) -> int | None:
        took_ns = pl.col("end_ns") - pl.col("start_ns")
        found: int | None = self.step_bounds.select(spread(took_ns)).item()
        return found

    @property
    def steps_ns(self) -> list[int]:
        return self.step_bounds.select(pl.col("end_ns") - pl.col("start_ns")).to_series().to_list()

    @property
    def notes(self) -> list[str]:
        return [*mean_step_notes(self.asked), *self.remarks]

    @property
    def title(self) -> str:
        steps = (
            ("mean of " if len(self.steps) > 1 else "") + numbered("step", self.steps)
            if self.steps
            else "no steps"
        )
        ranks = {lane.rank for lane in self.lanes if lane.rank is not None}
        is_some = ranks and len(self.lanes) < len(self.whole.drawn_lanes)
        lanes = numbered("rank", ranks) if is_some else plural(len(self.lanes), "lane")
        return " · ".join((self.run.name, steps) if self.run.is_log_only else (self.run.name, lanes, steps))

    @property
    def logged_step_ns(self) -> int | None:
        """Returns the mean of the logged steps that are compared, traced or not, without rare events."""
        return self.logged.mean_ns if self.logged and len(self.logged.steps) else None

    @cached_property
    def timers(self) -> tuple[pl.DataFrame, list[dict[str, Any]]] | None:
        """Returns the tree and the measures of its log."""
        log = self.run.log
        return (timer_tree(self.run, log), measures(log)) if log and log.kept else None
