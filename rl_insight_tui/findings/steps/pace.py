"""What sets the pace of an RLlib trial, by its timers. Being means over runners, they name no lane."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from rl_insight_tui.analysis.series.tree import unaccounted_ns
from rl_insight_tui.base.stats import Floats, median
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.steps.loss import Loss, in_rows
from rl_insight_tui.frameworks.phases import LEARNING, SAMPLING, WEIGHT_SYNC
from rl_insight_tui.frameworks.rllib.timers import (
    ENV,
    INFERENCE,
    LEARNER_THREAD,
    OBSERVATIONS,
    RUNNER_SAMPLE,
    WALL,
)
from rl_insight_tui.store.log import Log

CALLBACKS, UNEVEN, STARVED = "callbacks", "uneven_runners", "starved_pool"
_BOUNDS = {  # by the topic of its hint: the kind, its name in a sentence, and its phase
    "env": ("env_bound", "the environment", SAMPLING),
    "observations": ("env_bound", "the environment", SAMPLING),
    "inference": ("inference_bound", "inference", SAMPLING),
    LEARNING: ("learner_bound", "the learner", LEARNING),
    WEIGHT_SYNC: ("sync_bound", "weight sync", WEIGHT_SYNC),
}
_ABOUT = {"estimated": "an estimated ", "smoothed": "a smoothed "}


def losses(log: Log) -> Iterator[Loss]:
    return _Bounds(log).losses()


def after_iterations(log: Log, calls_ns: Mapping[int, int]) -> Iterator[Loss]:
    """The loss to `on_train_result`, which runs outside all timers. `calls_ns` are the calls, by row."""
    if not log.is_joined or not log.timers.callbacks:
        return
    rows = list(calls_ns)
    after_ns = (np.array(list(calls_ns.values())) - log.timers.whole.spent[rows]).clip(0)
    if (share := after_ns.sum() / sum(calls_ns.values())) >= thresholds.CALLBACKS_SHARE / 3:
        message = (
            f"train calls outlast their timed iteration by {duration(after_ns.mean())} "
            f"({percent(share)}), which is when on_train_result runs; the config names {log.timers.callbacks}"
        )
        yield Loss(
            CALLBACKS,
            in_rows(log, rows, after_ns),
            None,
            message,
            "Every actor waits for it. Run it less often.",
        )


class _Bounds:
    def __init__(self, log: Log) -> None:
        self._log, self._rows = log.timers, list(log.kept)
        self._whole_log = log
        self._hints = log.framework.hints
        self._whole_ns = self._log.whole.values[self._rows]
        self._phases = {timer.phase: timer for timer in self._log.timers if timer.phase}

    def losses(self) -> Iterator[Loss]:
        if self._log.whole.key != WALL or not self._rows:
            return
        uneven = list(self._uneven())
        yield from uneven
        yield from self._callbacks()
        yield from self._starved_learner()
        if not uneven:  # or one runner's delay would be taken for that of all
            yield from self._bound()

    def _share(self, times_ns: Floats) -> float:
        return median(times_ns[self._rows] / self._whole_ns)

    def _took(self, times_ns: Floats, basis: str) -> str:
        return (
            f"{_ABOUT.get(basis, '')}{duration(median(times_ns[self._rows]))} "
            f"of a usual iteration ({percent(self._share(times_ns))})"
        )

    def _loss(self, kind: str, times_ns: Floats, phase: str | None, message: str, topic: str) -> Loss:
        # What is above the usual belongs to a slow iteration.
        lost_ns = np.minimum(np.nan_to_num(times_ns[self._rows]), median(times_ns[self._rows]))
        lost_ns = in_rows(self._whole_log, self._rows, lost_ns)
        return Loss(kind, lost_ns, phase, message, self._hints[topic], is_ceiling=True)

    def _uneven(self) -> Iterator[Loss]:
        sampling, mean = self._phases.get(SAMPLING), self._log.timer(RUNNER_SAMPLE)
        if not sampling or not mean or mean.basis == "estimated" or (self._log.runners or 0) < 2:
            return
        wait_ns = sampling.values - mean.values
        slowest_ns, mean_ns = (median(timer.values[self._rows]) for timer in (sampling, mean))
        if (
            slowest_ns >= thresholds.UNEVEN_FACTOR * mean_ns
            and self._share(wait_ns) >= thresholds.UNEVEN_SHARE
        ):
            message = (
                f"sampling took {duration(slowest_ns)} while the mean runner needed {duration(mean_ns)}: "
                "one runner is slow, or episodes take long to transfer"
            )
            yield replace(self._loss(UNEVEN, wait_ns, SAMPLING, message, UNEVEN), needs_no_timeline=True)

    def _callbacks(self) -> Iterator[Loss]:
        outer, name = self._log.timer(OBSERVATIONS, RUNNER_SAMPLE), self._log.callbacks
        if not name or not outer or not (outer.key == OBSERVATIONS or self._log.timer(*ENV)):
            return
        if outer.key == OBSERVATIONS:
            times_ns, where = outer.values, f"{outer.name}, which holds episode callbacks and preprocessing,"
        else:
            times_ns = unaccounted_ns(self._log, outer)
            where = f"the part of {outer.name} where callbacks run"
        if self._share(times_ns) >= thresholds.CALLBACKS_SHARE:
            message = f"{where} took {self._took(times_ns, 'estimated')}; the config names {name}"
            yield self._loss(CALLBACKS, times_ns, SAMPLING, message, CALLBACKS)

    def _starved_learner(self) -> Iterator[Loss]:
        """Ape-X and IMPALA learn in a thread, which times its wait for a batch and its work on one."""
        wait, *work = (self._log.timer(*keys) for keys in LEARNER_THREAD)
        if not wait or not work[0]:
            return
        shares = wait.spent / np.maximum(wait.spent + sum(timer.spent for timer in work if timer), 1)
        if (share := median(shares[self._rows])) >= thresholds.BOUND_SHARE:
            message = (
                f"the learner waits for its next batch for {percent(share)} of its time, "
                f"in a usual iteration of {duration(median(self._whole_ns))}"
            )
            loss = self._loss(STARVED, shares * self._log.whole.spent, None, message, "starved_trainer")
            yield replace(loss, can_estimate=False)

    def _bound(self) -> Iterator[Loss]:
        log = self._log
        timers = {
            "env": log.timer(*ENV),
            "observations": None if log.callbacks else log.timer(OBSERVATIONS),
            "inference": log.timer(*INFERENCE),
            **self._phases,
        }
        shares = [(self._share(t.values), t, key) for key in _BOUNDS if (t := timers.get(key))]
        if not shares:
            return
        share, timer, topic = max(shares, key=lambda each: each[0])
        # Sampling competes by its parts, which may all be shorter than learning although the whole is not.
        if topic == LEARNING and (sampling := timers.get(SAMPLING)) and self._share(sampling.values) > share:
            return
        kind, what, phase = _BOUNDS[topic]
        if share >= (thresholds.SYNC_SHARE if phase == WEIGHT_SYNC else thresholds.BOUND_SHARE):
            each = f", at {duration(timer.call_ns)} a call" if timer.call_ns else ""
            message = f"bound by {what}: {timer.name} took {self._took(timer.values, timer.basis)}{each}"
            # It is the job's own work, which no fix takes away whole.
            yield replace(self._loss(kind, timer.values, phase, message, topic), can_estimate=False)
