"""Another split of the devices between a traced rollout pool and its trainers, from their accounts."""

import msgspec
import polars as pl

from rl_insight_tui.analysis.account import causes
from rl_insight_tui.analysis.account.totals import account
from rl_insight_tui.analysis.replay.result import Replay, can_replay
from rl_insight_tui.analysis.series.split import Split, best_split, is_split_bound
from rl_insight_tui.analysis.steps import mean_steps
from rl_insight_tui.analysis.waits.pools import device_pools, lacks_ranks
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.settings import Meaning
from rl_insight_tui.store.run import Run

_NO_WORK = (causes.WAIT_POOL, causes.DRIVER, causes.PROFILER)
_IN_TURN_SHARE = 0.25  # of the quicker pool's work; if less of it runs beside the other's, they take turns


class TracedPools(msgspec.Struct, frozen=True, eq=False):
    """The work of each pool in the mean step."""

    run: Run
    split: Split
    rollout_ns: int
    training_ns: int
    in_turn: bool
    slower: str  # the pool whose steps are the run's

    def best(self, now: Split) -> Split:
        engine_gpus = self.run.job.settings.count(Meaning.ENGINE_GPUS) or 1
        return best_split(now, self.rollout_ns, self.training_ns, engine_gpus, self.in_turn)

    def _paced_ns(self, factors: tuple[float, float]) -> float:
        times_ns = self.rollout_ns * factors[0], self.training_ns * factors[1]
        return sum(times_ns) if self.in_turn else max(times_ns)

    def with_split(self, now: Split, new: Split) -> Replay:
        saved_ns = round(self._paced_ns((1, 1)) - self._paced_ns(new.factors(now)))
        numbers, starts_ns, ends_ns = mean_steps(self.run)[self.slower]
        took_ns = ends_ns - starts_ns
        steps = pl.DataFrame({"step": numbers, "measured_ns": took_ns, "replayed_ns": took_ns})
        steps = steps.with_columns(predicted_ns=(pl.col("measured_ns") - saved_ns).clip(0))
        return Replay(steps, not self.in_turn and is_split_bound(now, new, self.rollout_ns, self.training_ns))


def traced_pools(run: Run) -> TracedPools | None:
    """Returns the pools if the run has just two pools of devices, of which one only generates."""
    pools, rows = device_pools(run), account(run)
    if len(pools) != 2 or not can_replay(run) or not len(run.lane_steps):
        return None
    generating = set(rows.filter(phase=ROLLOUT, cause=causes.COMPUTE)["pool"])
    if len(generating) != 1:
        return None
    order = sorted(pools, key=lambda pool: pool not in generating)
    settings, counted = run.job.settings, Split(*(len(pools[pool]) for pool in order))
    if settings.rollout_gpus and settings.training_gpus:
        counted = Split(settings.rollout_gpus, settings.training_gpus)
    elif any(lacks_ranks(run, pools[pool][0]) for pool in order):
        return None
    # Time in no phase that nothing recorded is a pause between two captures.
    is_work = ~pl.col("cause").is_in(_NO_WORK) & pl.col("phase").is_not_null()
    works_ns = [int(rows.filter(is_work, pool=pool)["time_ns"].sum()) for pool in order]
    slower = order[works_ns[0] < works_ns[1]]
    waited_ns = rows.filter(pool=slower, cause=causes.WAIT_POOL)["time_ns"].sum()
    in_turn = bool(waited_ns >= (1 - _IN_TURN_SHARE) * min(works_ns))
    return TracedPools(run, counted, works_ns[0], works_ns[1], in_turn, slower) if all(works_ns) else None
