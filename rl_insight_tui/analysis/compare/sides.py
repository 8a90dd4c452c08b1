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
from rl_insight_tui.analysis.series.tree import measures, timer_tree
from rl_insight_tui.base.text import numbered, plural
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Lane, Run


def spread(times_ns: pl.Expr) -> pl.Expr:
    """How much steps differ: the range of their middle half, or of all if they are few. Null for one."""
    middle_ns = times_ns.quantile(0.75, "higher") - times_ns.quantile(0.25, "lower")
    # What runs only now and then, such as validation, is 0 throughout the middle half.
    middle_ns = pl.max_horizontal(middle_ns, 2 * times_ns.std() / times_ns.len().sqrt())
    is_many = times_ns.len() >= thresholds.STEPS_FOR_QUARTILES
    found_ns = pl.when(is_many).then(middle_ns).otherwise(times_ns.max() - times_ns.min())
    return pl.when(times_ns.len() > 1).then(found_ns).cast(pl.Int64)


def has_many_steps(*sides: "Side") -> bool:
    """Then the steadier side sets the spread, since the other's shifts and spikes may be the very change."""
    return all(len(side.steps) >= thresholds.STEPS_FOR_QUARTILES for side in sides)


def with_noise(before: "Side", after: "Side", rows: pl.DataFrame) -> pl.DataFrame:
    """Judges each row's change by its two spreads. `noise` is null where neither side has two steps."""
    spreads = ["before_spread_ns", "after_spread_ns"]
    choose = pl.min_horizontal if has_many_steps(before, after) else pl.max_horizontal
    return (
        rows.with_columns(delta_ns=pl.col("after_ns") - pl.col("before_ns"), spread_ns=choose(spreads))
        .with_columns(noise=pl.col("delta_ns").abs() <= pl.col("spread_ns"))
        .drop(spreads)
    )


@dataclass(frozen=True, eq=False)
class Side:
    run: Run  # narrowed to the side's steps and ranks
    whole: Run  # with the other ranks, whom its own may have waited for

    @property
    def lanes(self) -> tuple[Lane, ...]:
        return self.run.drawn_lanes

    @cached_property
    def spans(self) -> pl.DataFrame:
        """SPANS rows with their `pool`, of the steps that make the mean."""
        return chosen_spans(self.run)

    @cached_property
    def steps(self) -> list[int]:
        return sorted(self.spans["step"].drop_nulls().unique().to_list())

    @cached_property
    def breakdown(self) -> pl.DataFrame:
        return step_breakdown(self.run)

    @property
    def step_ns(self) -> int:
        """As `triage` shows it. A run with no steps counts as one."""
        return step_time_ns(self.breakdown)

    @property
    def pacing_pool(self) -> str:
        """Pools run side by side, so the one with the longest step sets the pace."""
        return str(self.breakdown.sort("step_ns", descending=True, maintain_order=True)["pool"][0])

    def account(self, steps: list[int]) -> pl.DataFrame:
        """The ACCOUNT rows of that pool."""
        rows = account(self.whole, steps or None, [self.whole.lane(lane.label) for lane in self.lanes])
        return rows.filter(pl.col("pool") == self.pacing_pool)

    @cached_property
    def step_bounds(self) -> pl.DataFrame:
        bounds = self.run.lane_steps.filter(pl.col("step").is_in(self.steps))
        return bounds.group_by("step").agg(pl.min("start_ns"), pl.max("end_ns")).sort("step")

    @property
    def step_spread_ns(self) -> int | None:
        found: int | None = self.step_bounds.select(spread(pl.col("end_ns") - pl.col("start_ns"))).item()
        return found

    @property
    def notes(self) -> list[str]:
        return mean_step_notes(self.run)

    @property
    def title(self) -> str:
        steps = (
            "mean of " * (len(self.steps) > 1) + numbered("step", self.steps) if self.steps else "no steps"
        )
        ranks = {lane.rank for lane in self.lanes if lane.rank is not None}
        is_some = ranks and len(self.lanes) < len(self.whole.drawn_lanes)
        lanes = numbered("rank", ranks) if is_some else plural(len(self.lanes), "lane")
        return f"{self.run.name} · {lanes} · {steps}"

    @cached_property
    def logs(self) -> list[Log]:
        return [self.run.log] if self.run.log and self.run.log.kept else []

    @property
    def logged_step_ns(self) -> int | None:
        """The mean of every logged step, profiled or not. Of several logs, the slowest's."""
        means_ns = [round(log.timers.whole.spent[list(log.kept)].mean()) for log in self.logs]
        return max(means_ns, default=None)

    @cached_property
    def timers(self) -> tuple[pl.DataFrame, list[dict[str, Any]]] | None:
        """The tree and the measures of its log, if it has just one."""
        if len(self.logs) != 1:
            return None
        [log] = self.logs
        return timer_tree(self.run, log), measures(log)
