"""A Ray env runner that takes much longer to sample than its peers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import median_low

import polars as pl

from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.analysis.ranks.thresholds import HOST_NOISE_NS
from rl_insight_tui.analysis.ray import actors as ray
from rl_insight_tui.base.intervals import Intervals, ints, locate
from rl_insight_tui.base.text import duration, plural
from rl_insight_tui.findings import long_tail, straggler, thresholds
from rl_insight_tui.findings.model import Claim, lanes_of
from rl_insight_tui.frameworks.phases import SAMPLING
from rl_insight_tui.frameworks.rllib.actors import Role
from rl_insight_tui.store.lane_names import name_lanes
from rl_insight_tui.store.run import Lane


def claims_of(evidence: Evidence, earlier: Sequence[Claim]) -> Iterator[Claim]:
    trials = ray.trials(evidence.run)
    for number, trial in enumerate(trials):
        runners = [
            lane.label for lane, facts in trial.items() if facts.role is Role.RUNNER and not lane.partial
        ]
        if len(runners) > 1:
            for each in _claims(evidence, number, list(trial), _late_parts(evidence, runners)):
                # Trials share their step numbers.
                yield each if len(trials) == 1 else replace(each, can_estimate=False)


def _late_parts(evidence: Evidence, runners: list[str]) -> pl.DataFrame:
    """A round lasts while any runner samples. A part is one runner's calls in a round."""
    call_ns, usual_ns, calls = pl.col("call_ns"), pl.col("usual_ns"), pl.col("calls")
    own_ns = pl.coalesce(
        "compute_ns", pl.col("end_ns") - pl.col("start_ns")
    )  # with no states, the whole call
    is_slow = call_ns >= thresholds.RUNNER_FACTOR * usual_ns
    slow_calls = calls.filter(is_slow).sum().over("lane")
    always = (slow_calls >= thresholds.RUNNER_MIN_CALLS) & (2 * slow_calls > calls.sum().over("lane"))
    once = (call_ns >= thresholds.RUNNER_FACTOR_ONCE * usual_ns) & (call_ns - usual_ns >= HOST_NOISE_NS)
    return (
        evidence.run.spans.filter(pl.col("lane").is_in(runners), pl.col("phase") == SAMPLING)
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
        .with_columns(always=always, late=is_slow & (always | once), rounds=pl.col("round").n_unique())
        .with_columns(
            rest_end_ns=pl.col("end_ns").filter(~pl.col("late")).max().over("round"),
            rest_calls=calls.filter(~pl.col("late")).median().over("round"),
        )
        .filter("late", usual_ns > 0)
    )


def _claims(evidence: Evidence, trial: int, lanes: list[Lane], late: pl.DataFrame) -> Iterator[Claim]:
    rounds = [rows.sort("end_ns").to_dicts() for rows in late.partition_by("round")]
    if not rounds:
        return
    # A runner that merely began late is not charged for that.
    ends_ns = ints([rows[-1]["end_ns"] for rows in rounds])
    extras_ns = ints([(rows[-1]["call_ns"] - rows[-1]["usual_ns"]) * rows[-1]["calls"] for rows in rounds])
    starts_ns = ints([rows[-1]["rest_end_ns"] for rows in rounds]).clip(ends_ns - extras_ns, ends_ns)
    held_up = Intervals.of(starts_ns, ends_ns)
    waits = {lane: lane.timeline.idle_in(held_up) - evidence.charged[lane] for lane in lanes}
    time = evidence.lane_time(waits)
    times = time.split(locate(starts_ns, ends_ns, time.starts_ns), len(rounds))
    for rows, start_ns, waited in zip(rounds, starts_ns.tolist(), times, strict=True):
        last = rows[-1]
        # Where the others go on sampling, as in IMPALA, the loss is the runner's own extra time.
        is_async = last["rest_calls"] > last["calls"]
        extra_ns = sum((row["call_ns"] - row["usual_ns"]) * row["calls"] for row in rows)
        yield Claim(
            straggler.KIND if last["always"] else long_tail.KIND,
            ("ray", trial),
            lanes=[evidence.run.lane(row["lane"]) for row in rows if row["always"] == last["always"]],
            step=last["step"],
            phase=SAMPLING,
            start_ns=last["start_ns"] if is_async else start_ns,
            end_ns=last["end_ns"],
            time=waited,
            delay_ns=0 if is_async else last["end_ns"] - start_ns,
            explain=partial(_explain, last["always"], last["rounds"]),
            counts=(last["call_ns"], last["usual_ns"]),
            can_estimate=not is_async,
            lost_ns=extra_ns if is_async else 0,
        )


def _explain(always: bool, rounds: int, claims: Sequence[Claim]) -> tuple[str, str]:
    call_ns, usual_ns = (median_low([each.counts[index] for each in claims]) for index in (0, 1))
    message = (
        f"{name_lanes(lanes_of(claims))} sampled {call_ns / usual_ns:.1f} times slower than its peers "
        f"({duration(call_ns)} against {duration(usual_ns)}) "
        f"in {len(claims):,} of {plural(rounds, 'round')}"
    )
    if always:
        advice = "Look at that runner: its environment is slower than the others, or its CPU is busy."
        return message, advice
    return message, "Look for slow resets or long episodes, which hold a whole round up."
