"""The rounds in which Ray's env runners sample, and the runners that were slow in each."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from rl_insight_tui.analysis.ranks import thresholds
from rl_insight_tui.analysis.ray.actors import trials
from rl_insight_tui.frameworks.phases import SAMPLING
from rl_insight_tui.frameworks.rllib.actors import Role
from rl_insight_tui.store.run import Lane, Run


class SlowRunner(NamedTuple):
    """A runner's calls in a round in which they took far longer than its peers'."""

    lane: Lane
    start_ns: int
    end_ns: int
    calls: int
    call_ns: int  # the median of them
    usual_ns: int  # the same, on the median runner
    is_habit: bool  # it is this slow in most of its calls

    @property
    def extra_ns(self) -> int:
        return (self.call_ns - self.usual_ns) * self.calls


class SlowRound(NamedTuple):
    """A round lasts while any runner samples."""

    trial: int
    step: int | None
    runners: list[SlowRunner]  # in the order in which they finished
    rest_end_ns: int  # when the others had finished
    is_async: bool  # the others went on sampling, as in IMPALA
    rounds: int  # of the trial, slow or not

    @property
    def held_up_ns(self) -> tuple[int, int]:
        """Returns the time in which the round waited for its last runner, beyond what a
        late start explains.
        """
        last = self.runners[-1]
        return min(max(self.rest_end_ns, last.end_ns - last.extra_ns), last.end_ns), last.end_ns


def slow_rounds(run: Run) -> Iterator[SlowRound]:
    for number, trial in enumerate(trials(run)):
        runners = [a.label for a, facts in trial.items() if facts.role is Role.RUNNER and not a.partial]
        if len(runners) < 2:
            continue
        for own in _late_runners(run, runners).partition_by("round"):
            rows = own.sort("end_ns")
            slow = [SlowRunner(run.lane(a), *rest) for a, *rest in rows.select(SlowRunner._fields).rows()]
            last = rows.row(-1, named=True)
            is_async = last["rest_calls"] > last["calls"]
            yield SlowRound(number, last["step"], slow, last["rest_end_ns"], is_async, last["rounds"])


def _late_runners(run: Run, runners: list[str]) -> pl.DataFrame:
    """Returns a row for each runner in each round in which it was slow."""
    call_ns, usual_ns, calls = pl.col("call_ns"), pl.col("usual_ns"), pl.col("calls")
    own_ns = pl.coalesce(
        "compute_ns", pl.col("end_ns") - pl.col("start_ns")
    )  # with no states, the whole call
    is_slow = call_ns >= thresholds.RUNNER_FACTOR * usual_ns
    slow_calls = calls.filter(is_slow).sum().over("lane")
    is_habit = (slow_calls >= thresholds.RUNNER_MIN_CALLS) & (2 * slow_calls > calls.sum().over("lane"))
    once = (call_ns >= thresholds.RUNNER_FACTOR_ONCE * usual_ns) & (
        call_ns - usual_ns >= thresholds.HOST_NOISE_NS
    )
    return (
        run.spans.filter(pl.col("lane").is_in(runners), pl.col("phase") == SAMPLING)
        .sort("start_ns")
        .with_columns(
            round=(pl.col("start_ns") > pl.col("end_ns").cum_max().shift()).fill_null(False).cum_sum()
        )
        .group_by("round", "lane", maintain_order=True)
        .agg(
            pl.first("step"),
            pl.min("start_ns"),
            pl.max("end_ns"),
            call_ns=own_ns.quantile(0.5, "lower").cast(pl.Int64),
            calls=pl.len().cast(pl.Int64),
        )
        .filter(pl.len().over("round") > 1)
        .with_columns(usual_ns=call_ns.quantile(0.5, "lower").over("round").cast(pl.Int64))
        .with_columns(is_habit=is_habit, late=is_slow & (is_habit | once), rounds=pl.col("round").n_unique())
        .with_columns(
            rest_end_ns=pl.col("end_ns").filter(~pl.col("late")).max().over("round"),
            rest_calls=calls.filter(~pl.col("late")).median().over("round"),
        )
        .filter("late", usual_ns > 0)
    )
