"""What a log's other keys say about its rollout, its balance and its pools."""

from collections.abc import Sequence

import numpy as np

from rl_insight_tui.analysis.timers import thresholds
from rl_insight_tui.analysis.timers.costs import is_model
from rl_insight_tui.assemble.logs import Log
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.timers import Floats


def mean(values: Floats) -> float:
    """Of the known values. NaN if there is none, which fails every comparison."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


class Rollout:
    """Arrays have a value for each of `rows`, and NaN where the log does not tell."""

    def __init__(self, log: Log, rows: Ints | Sequence[int]) -> None:
        self._log, self._rows = log, ints(rows)
        self._none = np.zeros(len(rows))
        self.wait_ns: Floats
        self.generation_ns: Floats
        self.training_ns: Floats
        timers = [timer for timer in log.timers.timers if timer.phase]
        self.is_async = any(timer.waits for timer in timers)
        self.wait_ns = sum((t.spent[self._rows] for t in timers if t.waits), self._none)
        own = (timer for timer in timers if timer.phase == ROLLOUT and not timer.waits)
        self.generation_ns = sum((timer.spent[self._rows] for timer in own), self._none)
        training = (
            t
            for t in timers
            if is_model(log, t) and t.phase != ROLLOUT and t.name not in log.framework.logs.generating
        )
        self.training_ns = sum((timer.spent[self._rows] for timer in training), self._none)
        self.at_cap = mean(self.logged(Key.AT_CAP))
        self.mean_length, self.max_length = self.logged(Key.LENGTH_MEAN), self.logged(Key.LENGTH_MAX)
        self.engine_mean_ns, self.engine_max_ns = self._ns(Key.ENGINE_MEAN), self._ns(Key.ENGINE_MAX)
        self.tools_mean_ns, self.slowest_tools_ns = self._ns(Key.TOOLS_MEAN), self._ns(Key.SLOWEST_TOOLS)

    def logged(self, key: Key) -> Floats:
        return self._log.logged(key)[self._rows]

    def _ns(self, key: Key) -> Floats:
        return np.asarray(self.logged(key).clip(0, 1e9) * 1e9)

    def _within(self, times_ns: Floats) -> Floats:
        return np.nan_to_num(times_ns).clip(0, self.generation_ns)

    @property
    def has_tail(self) -> bool:
        slowest_ns = mean(self.engine_max_ns)
        # A trajectory that far outlasts the step's generation ran in the background.
        is_waited_for = slowest_ns <= thresholds.TAIL_FACTOR * mean(self.generation_ns + self.wait_ns)
        return is_waited_for and slowest_ns >= thresholds.TAIL_FACTOR * mean(self.engine_mean_ns) > 0

    def tail_ns(self) -> Floats | None:
        """At most what generation would gain if every trajectory took the mean time."""
        if self.has_tail:
            return self._within(self.engine_max_ns - self.engine_mean_ns)
        known = (self.max_length > 0) & (self.mean_length > 0) & (self.generation_ns > 0)
        if not np.isnan(self.engine_max_ns).all() or known.sum() < thresholds.MIN_CORRELATED_STEPS:
            return None
        # With lengths alone, generation must be seen to follow the longest response and not the mean.
        took_ns, longest, usual = (
            each[known] for each in (self.generation_ns, self.max_length, self.mean_length)
        )
        if longest.mean() < thresholds.TAIL_LENGTH_FACTOR * usual.mean() or not (
            longest.std() and took_ns.std()
        ):
            return None
        with_mean = np.corrcoef(took_ns, usual)[0, 1] if usual.std() else 0
        if np.corrcoef(took_ns, longest)[0, 1] < max(thresholds.TAIL_CORRELATION, with_mean):
            return None
        ns_a_token = min(
            np.cov(took_ns, longest, bias=True)[0, 1] / longest.var(), took_ns.sum() / longest.sum()
        )
        return self._within((self.max_length - self.mean_length) * ns_a_token)

    def tools_ns(self) -> Floats:
        """What generation would gain if tools took no time. The engine's slowest trajectory would remain."""
        # Some forks count the tools inside the engine's time.
        if mean(self.engine_mean_ns + self.tools_mean_ns) > 1.05 * mean(self.generation_ns):
            return self._within(self.tools_mean_ns)
        slowest_ns = np.where(np.isnan(self.slowest_tools_ns), self.tools_mean_ns, self.slowest_tools_ns)
        return self._within(np.minimum(slowest_ns, self.generation_ns - np.nan_to_num(self.engine_max_ns)))

    def load_factor(self) -> Floats:
        """The tokens of the busiest training rank over the mean."""
        usual = self.logged(Key.LOAD_MEAN)
        return self.logged(Key.LOAD_MAX) / np.where(usual > 0, usual, np.nan)
