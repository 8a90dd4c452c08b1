"""The views that look inside a phase. The commands, SQL, the explorer and `diff` all read this list."""

from collections.abc import Callable
from dataclasses import dataclass

from rl_insight_tui.analysis.kernels import transfers
from rl_insight_tui.analysis.kernels.classes import by_class
from rl_insight_tui.analysis.kernels.gemms import by_gemm
from rl_insight_tui.analysis.kernels.iterations import has_iterations
from rl_insight_tui.analysis.kernels.ops import ops_in
from rl_insight_tui.analysis.kernels.rollout import by_rollout
from rl_insight_tui.analysis.kernels.syncs import by_sync
from rl_insight_tui.analysis.kernels.tally import Answer
from rl_insight_tui.analysis.scope import EVENT_KEY, Report, Scope, unwatched
from rl_insight_tui.store.run import Run


def has_device(run: Run) -> bool:
    return any(lane.has_states and not lane.host_only for lane in run.lanes)


@dataclass(frozen=True)
class View:
    """Its rows end in EVENT_KEY, their longest event. A stretch of a lane has a null `event`."""

    name: str  # as in `summary --by`
    title: str
    table: str  # in SQL
    answer: Callable[[Scope, Report], Answer]
    keys: tuple[str, ...]  # the columns that tell its rows apart
    applies: Callable[[Run], bool] = has_device  # reads no events
    time: str = "total_ns"  # divided by `count`, the time of one call
    count: str = "count"

    def summary(self, run: Run) -> Answer:
        """The whole run's rows, without the event that each leads to."""
        rows, notes = self.answer(Scope(run, run.lanes), unwatched)
        is_stretch = "lane" in self.keys
        return Answer(rows.drop(("capture", "event") if is_stretch else EVENT_KEY), notes)


def _has_states(run: Run) -> bool:
    return run.has_states


def _communicates(run: Run) -> bool:
    return any(
        len(lane.timeline.comm) or len(lane.timeline.overlap) for lane in run.lanes if not lane.is_actor
    )


def _ops(scope: Scope, report: Report) -> Answer:
    return Answer(ops_in(scope, report))


VIEWS = {
    view.name: view
    for view in (
        View("op", "Ops", "ops", _ops, ("name", "kind"), _has_states, "self_ns"),
        View("class", "Classes", "classes", by_class, ("name",)),
        View(
            "gemm",
            "GEMMs",
            "gemms",
            by_gemm,
            ("name", "m", "n", "k", "batch", "dtype", "peak_tflops"),
            _has_states,
        ),
        View(
            "collective", "Collectives", "collectives", transfers.by_collective, transfers.KEYS, _communicates
        ),
        View("sync", "Syncs", "syncs", by_sync, ("name", "operator", "frame")),
        View(
            "rollout",
            "Rollout",
            "rollouts",
            by_rollout,
            ("lane", "step"),
            has_iterations,
            "decode_ns",
            "decode_iterations",
        ),
    )
}
