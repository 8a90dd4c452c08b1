"""The totals of each kernel and operator: over a run, in its mean step, or in a marked range."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from rl_insight_tui.analysis.account.breakdown import chosen_spans
from rl_insight_tui.analysis.kernels.nesting import with_self_time
from rl_insight_tui.analysis.scope import EVENT_KEY, TIMED_KINDS, Report, Scope, pieces
from rl_insight_tui.base.intervals import ints, locate
from rl_insight_tui.formats.ascend.folder import HCCL_CALL
from rl_insight_tui.formats.model import DEVICE_WORK, ON_DEVICE, Kind
from rl_insight_tui.store.run import Run
from rl_insight_tui.store.schema import EVENTS

# Runtime calls are read so that the waiting in them leaves their operators' self time.
_OP_KINDS = (*DEVICE_WORK, Kind.OPERATOR, Kind.HOST_COMM, Kind.LAUNCH)
_NESTED_KINDS = tuple(kind for kind in TIMED_KINDS if kind in DEVICE_WORK or kind not in ON_DEVICE)
_EVERYWHERE = (-(2**62), 2**62)  # so that an event is whole, even if it outlasts what the filters keep
_TOTALS = ("count", "total_ns", "self_ns")


def _timed(events: pl.DataFrame, window_ns: tuple[int, int]) -> pl.DataFrame:
    timed = with_self_time(events, window_ns).with_columns(count=pl.col("is_new").cast(pl.Int64))
    if timed.filter(pl.col("kind") == "comm")["name"].str.contains(HCCL_CALL).any():
        return timed.with_columns(pl.col("name").str.replace(HCCL_CALL, "$1"))
    return timed


def _no_rows() -> pl.DataFrame:
    return _timed(EVENTS.to_frame().with_columns(is_new=True), (0, 0))


def _ranked(totals: pl.DataFrame) -> pl.DataFrame:
    return totals.with_columns(mean_ns=pl.col("total_ns") // pl.col("count")).sort(
        "self_ns", "name", "kind", descending=[True, False, False]
    )


def _by_step_and_phase(run: Run) -> Iterator[pl.DataFrame]:
    """A window of a capture at a time. An event counts where it starts."""
    for lane in (lane for lane in run.lanes if len(lane.spans)):
        spans = lane.spans
        for events, window_ns in pieces(Scope(run, (lane,), _EVERYWHERE), _OP_KINDS, lambda done: None):
            events = _timed(events, window_ns).filter(pl.col("kind") != "launch")
            index = locate(spans.starts, spans.ends, ints(events["start_ns"]))
            yield (
                events.with_columns(step=spans.step[index], phase=run.phase_names(spans.phase[index]))
                .filter(index >= 0)
                .group_by("name", "kind", "step", "phase")
                .agg(pl.col(_TOTALS).sum())
                .with_columns(pl.when(pl.col("step") >= 0).then("step"), pool=pl.lit(lane.pool))
            )


def by_op(run: Run) -> pl.DataFrame:
    """Kernels and host operators over all lanes, by falling self time."""
    rows = pl.concat(list(_by_step_and_phase(run)) or [_no_rows()])
    return _ranked(rows.group_by("name", "kind").agg(pl.col(_TOTALS).sum()))


def op_breakdown(run: Run, step: int | None = None) -> pl.DataFrame:
    """Each operator's self time in each phase, for a mean lane of its pool in a mean step."""
    lane_steps = chosen_spans(run, step).select("lane", "pool", "step").unique()
    counts, steps = Counter(lane_steps["pool"]), lane_steps.drop("lane").unique()
    mean_ns = pl.col("self_ns") / pl.col("pool").replace_strict(counts, return_dtype=pl.Int64)
    return (
        pl.concat(_by_step_and_phase(run))
        .join(steps, on=["pool", "step"], how="semi", nulls_equal=True)
        .group_by("name", "kind", "phase")
        .agg(time_ns=mean_ns.sum().round().cast(pl.Int64))
    )


def ops_in(scope: Scope, report: Report) -> pl.DataFrame:
    """The totals of kernels, operators and runtime calls inside the range, each with its longest event."""

    def merged(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.group_by("name", "kind").agg(
            pl.col(_TOTALS).sum(), pl.col(*EVENT_KEY, "max_ns").get(pl.col("max_ns").arg_max())
        )

    def totals(rows: pl.DataFrame) -> pl.DataFrame:
        start_ns, end_ns = (pl.col(name).clip(*scope.bounds_ns) for name in ("start_ns", "end_ns"))
        is_op = pl.col("kind").is_in([kind.name.lower() for kind in _OP_KINDS])
        return merged(rows.filter(is_op).with_columns(max_ns=end_ns - start_ns))

    found = totals(_no_rows())
    for events, window_ns in pieces(scope, _NESTED_KINDS, report):
        found = merged(pl.concat([found, totals(_timed(events, window_ns))]))
    return _ranked(found)
