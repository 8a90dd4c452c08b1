"""What changed from one side to the other, for each step or each call, ranked by contribution."""

from collections.abc import Callable

import polars as pl

from rl_insight_tui.analysis.account.breakdown import NOT_CAPTURED
from rl_insight_tui.analysis.compare import thresholds
from rl_insight_tui.analysis.compare.samples import DELTA_NS, Samples, compare, in_every_step, judged
from rl_insight_tui.analysis.compare.sides import Side, has_many_steps
from rl_insight_tui.analysis.kernels.classes import class_times
from rl_insight_tui.analysis.kernels.ops import op_times
from rl_insight_tui.analysis.scope import Scope
from rl_insight_tui.analysis.summary import phase_times
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.frameworks.registry import known_stage

_OP = ["name", "kind"]


def missing_stages(side: Side, other: Side) -> list[str]:
    """Returns the stages of `other` that this side's traces lack.

    A stage has files of its own, which may be lost.
    """
    if side.run.is_log_only:  # a log times all that ran
        return []
    own, filed = set(side.spans["phase"]), {capture.facts.stage for capture in other.run.captures}
    others = other.spans["phase"].drop_nulls().unique(maintain_order=True)
    return [name for name in others if name not in own and (known_stage(name) or name in filed)]


def _lacking(before: Side, after: Side) -> list[str]:
    return [*missing_stages(before, after), *missing_stages(after, before)]


def _outside(phases: list[str]) -> pl.Expr:
    return ~pl.col("phase").is_in(phases).fill_null(False)


def diff_phases(before: Side, after: Side) -> pl.DataFrame:
    """Compares the phases. A phase is compared with itself even if it moved to another pool."""

    def samples(side: Side) -> Samples:
        paces = pl.col("step_ns") >= thresholds.SAME_PACE_SHARE * pl.max("step_ns")
        is_phase = pl.col("phase").is_in(side.run.phases)
        # Among pools that keep one pace, what one leaves unaccounted may be another's phase.
        time_ns = pl.when(is_phase.first()).then(pl.max("time_ns")).otherwise(pl.min("time_ns"))
        means = side.breakdown.filter(paces | is_phase).group_by(name="phase").agg(time_ns=time_ns)
        by_step = phase_times(side.spans).group_by("step", name="phase").agg(time_ns=pl.max("duration_ns"))
        return Samples(means, in_every_step(by_step, ["name"], side.steps))

    def known(column: str, lacks: list[str]) -> pl.Expr:
        return pl.when(~pl.col("name").is_in(lacks)).then(column)

    rows = compare(samples(before), samples(after), ["name"]).with_columns(
        known("before_ns", missing_stages(before, after)), known("after_ns", missing_stages(after, before))
    )
    return _ranked(before, after, rows.filter((pl.col("name") != NOT_CAPTURED) | (DELTA_NS != 0)))


def diff_causes(before: Side, after: Side) -> pl.DataFrame:
    """Compares the causes, by the account of the pool that sets the pace.

    `phase` is where the cause changed most.
    """
    is_known = _outside(_lacking(before, after))

    def times(side: Side, steps: list[int]) -> pl.DataFrame:
        return side.account(steps).filter(is_known).select("phase", "time_ns", name="cause")

    def samples(side: Side) -> Samples:
        some = side.steps[:: -(-len(side.steps) // thresholds.STEPS_SAMPLED) or 1]
        if len(some) < 2:
            return Samples(times(side, side.steps))
        each = pl.concat(times(side, [step]).with_columns(step=pl.lit(step, pl.Int64)) for step in some)
        by_step = each.group_by("step", "name").agg(pl.sum("time_ns"))
        return Samples(times(side, side.steps), in_every_step(by_step, ["name"], some))

    rows = compare(samples(before), samples(after), ["name"])
    return _ranked(before, after, rows.clear() if is_by_call(before, after) else rows)


@memoize
def _op_times(side: Side) -> pl.DataFrame:
    return op_times(side.run).with_columns(time_ns="self_ns")


def diff_ops(before: Side, after: Side) -> pl.DataFrame:
    """Compares the operators' self time. `phase` is where the operator changed most."""
    return _diff_events(before, after, _op_times, _OP)


def diff_classes(before: Side, after: Side) -> pl.DataFrame:
    return _diff_events(
        before, after, lambda side: class_times(side.run).with_columns(time_ns="total_ns"), ["name"]
    )


def diff_totals(
    before: Side, after: Side, totals_of: Callable[[Scope], pl.DataFrame], keys: list[str]
) -> pl.DataFrame:
    """Compares the `total_ns` and `count` of each key, for a mean lane in a mean step."""
    lacking = set(_lacking(before, after))

    def samples(side: Side) -> Samples:
        phases = frozenset({None, *side.run.phases} - lacking) if lacking else None
        scope = Scope(side.run, side.run.lanes, None, frozenset(side.steps) or None, phases)
        count = side.spans.select("lane", "step").n_unique()
        means = {"time_ns": pl.sum("total_ns") // count, "calls": (pl.sum("count") / count).round(6)}
        return Samples(totals_of(scope).group_by(keys).agg(**means))

    return _diff_calls(before, after, [samples(before), samples(after)], keys)


def is_by_call(before: Side, after: Side) -> bool:
    """Whether the sides share no unit of work: one has no steps, and they made different calls."""
    if before.steps and after.steps:
        return False
    one, other = (_mean_step(side, _op_times(side), _OP) for side in (before, after))
    if one.is_empty() or other.is_empty():
        return False
    rows = compare(Samples(one), Samples(other), _OP)
    is_same, time_ns = (
        pl.col("before_calls") == pl.col("after_calls"),
        pl.col("before_ns") + pl.col("after_ns"),
    )
    return bool(
        rows.select(time_ns.filter(is_same).sum() < thresholds.SAME_CALLS_SHARE * time_ns.sum()).item()
    )


def _for_a_mean_lane(side: Side, times: pl.DataFrame) -> pl.DataFrame:
    """Turns times that are summed over a pool's lanes into a mean lane's, and adds the pool's `steps`."""
    lanes = side.spans.group_by("pool", "step").agg(lanes=pl.col("lane").n_unique())
    lanes = lanes.with_columns(steps=pl.len().over("pool"))
    return times.join(lanes, on=["pool", "step"], nulls_equal=True).with_columns(
        pl.col("time_ns", "count") / pl.col("lanes")
    )


def _mean_step(side: Side, times: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    return (
        _for_a_mean_lane(side, times)
        .group_by(keys)
        .agg(
            time_ns=(pl.col("time_ns") / pl.col("steps")).sum(),
            calls=(pl.col("count") / pl.col("steps")).sum(),
        )
        .with_columns(pl.col("time_ns").round().cast(pl.Int64), pl.col("calls").round(6))
    )


def _diff_events(
    before: Side, after: Side, times_of: Callable[[Side], pl.DataFrame], keys: list[str]
) -> pl.DataFrame:
    """Compares events. `times_of` gives `time_ns` and `count` by pool, step, phase and `keys`."""

    def samples(side: Side) -> Samples:
        times = times_of(side).filter(_outside(_lacking(before, after)))
        by_step = _for_a_mean_lane(side, times).group_by("step", *keys).agg(pl.sum("time_ns"))
        return Samples(_mean_step(side, times, [*keys, "phase"]), in_every_step(by_step, keys, side.steps))

    return _diff_calls(before, after, [samples(before), samples(after)], keys)


def _diff_calls(before: Side, after: Side, samples: list[Samples], keys: list[str]) -> pl.DataFrame:
    rows = compare(samples[0], samples[1], keys)
    if any(each.means.is_empty() for each in samples):  # A side that recorded no events did not spend 0.
        rows = rows.clear()
    return _ranked(before, after, _by_call(before, after, rows))


def _by_call(before: Side, after: Side, rows: pl.DataFrame) -> pl.DataFrame:
    """Adds the time of one call. With no common step, B's time becomes that of A's number of calls."""
    rows = rows.with_columns(_call_ns("before"), _call_ns("after"))
    if not is_by_call(before, after):
        return rows
    scaled_ns = (pl.col("after_ns") / pl.col("after_calls") * pl.col("before_calls")).round()
    is_in_both = (pl.col("before_calls") > 0) & (pl.col("after_calls") > 0)
    rows = rows.with_columns(
        after_ns=pl.when(is_in_both).then(scaled_ns).otherwise("after_ns").cast(pl.Int64)
    )
    # A rare call may just have fallen outside the other window.
    is_rare = pl.max_horizontal("before_calls", "after_calls") < thresholds.CALLS_TO_BE_NEW
    return rows.with_columns(
        pl.when(~is_rare | (pl.col(f"{name}_calls") > 0)).then(f"{name}_ns") for name in ("before", "after")
    )


def _call_ns(side: str) -> pl.Expr:
    calls = pl.col(f"{side}_calls")
    mean_ns = pl.when(calls > 0).then(pl.col(f"{side}_ns") / calls)
    return mean_ns.round().cast(pl.Int64).alias(f"{side}_call_ns")


def _ranked(before: Side, after: Side, rows: pl.DataFrame) -> pl.DataFrame:
    return judged(rows, has_many_steps(before, after)).sort(
        -pl.col("delta_ns").abs(), "name", nulls_last=True
    )
