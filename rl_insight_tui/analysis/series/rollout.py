"""What a log's other keys say about its rollout, its balance and its pools."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.series import thresholds
from rl_insight_tui.analysis.series.costs import comparable_rows, is_model
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.stats import Floats, correlation, mean, median, slope
from rl_insight_tui.base.text import percent
from rl_insight_tui.frameworks.advice import advice
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.settings import Meaning, Value
from rl_insight_tui.frameworks.timers import Timer
from rl_insight_tui.store.log import Log

TOOLS, SCORING = "tools", "its reward"
_PAUSES = ((TOOLS, Key.TOOLS_MEAN, Key.SLOWEST_TOOLS), (SCORING, Key.SCORE_MEAN, Key.SLOWEST_SCORE))


class Pause(NamedTuple):
    name: str
    usual_ns: float  # of the mean trajectory
    slowest_ns: float
    gain_ns: Floats  # by row, if it took no time


class Rollout:
    """Arrays have a value for each of `rows`, and NaN where the log does not tell."""

    def __init__(self, log: Log, rows: Ints | Sequence[int]) -> None:
        self._log, self.rows = log, ints(rows)
        timers = [timer for timer in log.timers.timers if timer.phase]
        self.waiting = [timer for timer in timers if timer.waits]
        self.generating = [timer for timer in timers if timer.phase == ROLLOUT and not timer.waits]
        self.training = [
            timer
            for timer in timers
            if is_model(log, timer)
            and timer.phase != ROLLOUT
            and timer.name not in log.framework.logs.generating
        ]
        self.is_async = bool(self.waiting)
        self.wait_ns, self.generation_ns = self._spent(self.waiting), self._spent(self.generating)
        self.training_ns = self._spent(self.training)
        self.at_cap = mean(self.logged(Key.AT_CAP))
        self.mean_length, self.max_length = self.logged(Key.LENGTH_MEAN), self.logged(Key.LENGTH_MAX)
        self.engine_mean_ns, self.engine_max_ns = self._ns(Key.ENGINE_MEAN), self._ns(Key.ENGINE_MAX)
        self.tools_mean_ns = self._ns(Key.TOOLS_MEAN)

    def _spent(self, timers: list[Timer]) -> Floats:
        return sum((timer.spent[self.rows] for timer in timers), np.zeros(len(self.rows)))

    def logged(self, key: Key) -> Floats:
        return self._log.logged(key)[self.rows]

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

    @property
    def is_pinned(self) -> bool:
        """Whether the longest response nearly always runs to the cap."""
        longest = self.max_length[self.max_length > 0]
        return bool(len(longest) and (longest == longest.max()).mean() >= thresholds.PINNED_SHARE)

    def tail_advice(self) -> str:
        """A lower cap is advised only where it would cut the longest responses and spare the usual ones."""
        log, longest = self._log, median(self.max_length)
        fact, tries = "", dict[Meaning, Value]()
        if self.at_cap >= thresholds.MANY_AT_CAP:
            fact = f"{percent(self.at_cap)} of responses already run to the length limit. "
            tries[Meaning.MAX_RESPONSE_TOKENS] = None
        elif longest >= 1:
            cap = 2 ** round(np.log2(longest / 2))
            is_safe = cap >= thresholds.CAP_LENGTH_FACTOR * median(self.mean_length)
            tries[Meaning.MAX_RESPONSE_TOKENS] = cap if is_safe else None
            if not is_safe:
                fact = "A lower cap on responses would cut the usual ones too. "
        return fact + advice(log.framework, "rollout_tail", log.settings, tries)

    def about_turns(self) -> str:
        """What an agent's trajectories are like, if that is worth saying."""
        turns, succeed = mean(self.logged(Key.TURNS)), mean(self.logged(Key.TOOL_SUCCESS))
        facts = [f"a trajectory has {turns:.0f} turns"] if turns >= thresholds.MANY_TURNS else []
        if succeed < thresholds.FEW_SUCCEED:
            facts.append(f"{percent(succeed)} of tool calls succeed")
        return ", and ".join(facts)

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
        if self.is_pinned:
            return self._pinned_tail_ns(took_ns, usual)
        if longest.mean() < thresholds.TAIL_LENGTH_FACTOR * usual.mean() or not took_ns.std():
            return None
        if correlation(took_ns, longest) < max(thresholds.TAIL_CORRELATION, correlation(took_ns, usual)):
            return None
        ns_a_token = min(
            np.cov(took_ns, longest, bias=True)[0, 1] / longest.var(), took_ns.sum() / longest.sum()
        )
        return self._within((self.max_length - self.mean_length) * ns_a_token)

    def _pinned_tail_ns(self, took_ns: Floats, usual: Floats) -> Floats | None:
        """Where the longest response always runs to the cap, generation must be seen to ignore the mean."""
        if mean(self.max_length) < thresholds.PINNED_LENGTH_FACTOR * usual.mean() or not np.ptp(usual):
            return None
        tokens, took = np.log(usual), np.log(took_ns)
        (elasticity, error), (of_changes, their_error) = (
            slope(tokens, took),
            slope(np.diff(tokens), np.diff(took)),
        )
        # Two series that wander can seem unrelated by chance, which their changes from step to step cannot.
        if not np.maximum(elasticity + 2 * error, of_changes + 2 * their_error) < thresholds.MEAN_ELASTICITY:
            return None
        above_mean = 1 - self.mean_length / np.where(self.max_length > 0, self.max_length, np.nan)
        return self._within(self.generation_ns * above_mean * (1 - max(0, elasticity)))

    @property
    def has_pauses(self) -> bool:
        return any(self._log.has(usual, slowest) for _, usual, slowest in _PAUSES)

    def pauses(self) -> Iterator[Pause]:
        """The waits of a trajectory outside the engine. Without them the engine's slowest would remain."""
        room_ns = self.generation_ns - np.nan_to_num(self.engine_max_ns)
        for name, usual, slowest in _PAUSES:
            usual_ns, slowest_ns = self._ns(usual), self._ns(slowest)
            gain_ns = self._within(np.minimum(np.where(np.isnan(slowest_ns), usual_ns, slowest_ns), room_ns))
            if mean(self.engine_mean_ns + usual_ns) > thresholds.OVERFULL_FACTOR * mean(self.generation_ns):
                gain_ns = self._within(usual_ns)  # some forks count them inside the engine's time
            room_ns = room_ns - gain_ns
            yield Pause(name, mean(usual_ns), mean(slowest_ns), gain_ns)

    def load_factor(self) -> Floats:
        """The tokens of the busiest training rank over the mean."""
        usual = self.logged(Key.LOAD_MEAN)
        return self.logged(Key.LOAD_MAX) / np.where(usual > 0, usual, np.nan)


@memoize
def rollout_of(log: Log) -> Rollout:
    """The rollout of the steps that pass the filters and that no profiler slowed."""
    return Rollout(log, comparable_rows(log, log.kept))
