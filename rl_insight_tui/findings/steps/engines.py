"""What the status lines of the inference engines show: a full KV cache, and a rollout's tail."""

from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np

from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.engines import by_row, full_cache, unplaced_samples
from rl_insight_tui.analysis.series.metrics import amount
from rl_insight_tui.analysis.series.rollout import rollout_of
from rl_insight_tui.base.stats import Floats, mean
from rl_insight_tui.base.text import duration, percent, plural
from rl_insight_tui.findings.model import Finding
from rl_insight_tui.findings.steps.loss import Loss, ceiling
from rl_insight_tui.findings.steps.rollout import LONG_TAIL
from rl_insight_tui.frameworks import engines
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run

CACHE_FULL = "cache_full"


def _of_training(log: Log, key: str) -> Floats:
    """A key by row of the rollout. Validation generates too, so a step with it gets the others' mean."""
    rows, values = rollout_of(log).rows, by_row(log, key)
    others = (timer.spent for timer in log.timers.timers if timer.occasional)
    is_mixed = sum(others, np.zeros(len(values)))[rows] > 0
    return np.where(is_mixed, mean(values[rows][~is_mixed]), values[rows])


def full_caches(log: Log) -> Iterator[Loss]:
    if not log.series.column(engines.FULL_S):
        return
    rollout = rollout_of(log)
    room_ns, full_ns = rollout.generation_ns + rollout.wait_ns, _of_training(log, engines.FULL_S) * 1e9
    if not mean(full_ns) >= thresholds.FULL_CACHE_TIME_SHARE * mean(room_ns) > 0:
        return
    struck = rollout.rows[full_ns > 0]
    waiting, running = (amount(mean(by_row(log, key)[struck])) for key in (engines.WAITING, engines.RUNNING))
    message = (
        f"the engines' KV cache is full for {duration(mean(full_ns))} a step; "
        f"on the mean engine {running} requests run and {waiting} wait"
    )
    if preempted := round(np.nansum(by_row(log, engines.PREEMPTIONS)[rollout.rows])):
        message += f", and the log shows {plural(preempted, 'preemption')}"
    # With room for every request, the time would shrink at most by the share of them that waited.
    lost_ns = np.minimum(np.nan_to_num(_of_training(log, engines.QUEUED_S)) * 1e9, room_ns)
    within = rollout.generating or rollout.waiting
    yield ceiling(log, CACHE_FULL, rollout.rows, lost_ns, within, message, engines.CACHE_HINT)


def tails(log: Log) -> Iterator[Loss]:
    """The framework's own keys tell of a tail more exactly, so this is for a log that lacks them."""
    if not log.series.column(engines.TAIL_S):
        return
    rollout = rollout_of(log)
    if rollout.is_async or rollout.tail_ns() is not None:
        return
    tail_ns = np.minimum(_of_training(log, engines.TAIL_S) * 1e9, rollout.generation_ns)
    if mean(tail_ns) >= thresholds.ENGINE_TAIL_SHARE * mean(rollout.generation_ns) > 0:
        message = (
            f"in the last {duration(mean(tail_ns))} of a generation of "
            f"{duration(mean(rollout.generation_ns))}, "
            f"the engines run under a tenth of their {amount(mean(_of_training(log, engines.PEAK_RUNNING)))} "
            "requests, and none waits"
        )
        advice = rollout.tail_advice()
        yield ceiling(log, LONG_TAIL, rollout.rows, tail_ns, rollout.generating, message, advice)


def server_findings(run: Run) -> list[Finding]:
    """The findings of an engine whose lines lie under no step. They have no step to be priced against."""
    samples = unplaced_samples(run)
    if samples is None or not (full := full_cache(samples)):
        return []
    clock = f"{datetime.fromtimestamp(full.first_s, UTC):%H:%M:%S}"
    when = (
        f"from {clock}"
        if full.lasts
        else f"in {percent(full.full_s, full.busy_s)} of the time, first at {clock},"
    )
    message = f"{when} the KV cache is {full.use:.1%} full and {amount(full.waiting)} requests wait"
    lost_share = full.waiting / (full.waiting + full.running)
    if (other := full.other_tokens_per_s) and full.tokens_per_s < thresholds.SLOWER_WHEN_FULL * other:
        message += f", and generation falls from {other:,.0f} to {full.tokens_per_s:,.0f} tokens/s"
        lost_share = max(lost_share, 1 - full.tokens_per_s / other)
    if full.preemptions:
        message += f"; the log shows {plural(full.preemptions, 'preemption')}"
    start_ns, lost_s = (
        round((full.first_s - samples["time_s"].drop_nulls()[0]) * 1e9),
        lost_share * full.full_s,
    )
    return [
        Finding(
            *(CACHE_FULL, (), (), (), ROLLOUT, start_ns, round(full.full_s * 1e9), round(lost_s * 1e9)),
            *(lost_s / full.busy_s, message, engines.CACHE_HINT),
            is_ceiling=True,
        )
    ]
