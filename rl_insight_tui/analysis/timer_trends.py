"""Slow steps and drift in a log's timers, with validation and checkpoints set apart."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from rl_insight_tui.analysis.logs import Log
from rl_insight_tui.analysis.timers import unaccounted_ns
from rl_insight_tui.base.text import duration, percent, plural
from rl_insight_tui.formats.timers import RESPONSE_LENGTH, Floats, Timer, typical

SLOW_STEP = "slow_step"
MIN_STEPS, MIN_STEPS_OF_DRIFT = 3, 8
MIN_FACTOR, MIN_DEVIATIONS, NOISE_NS = 1.25, 5, 50_000_000
MIN_FACTOR_OF_DRIFT, MIN_FACTOR_OF_OCCASIONAL = 1.2, 3
MIN_SHARE_OF_OCCASIONAL = 0.05
_NEIGHBOURS = 11
_MAIN_CAUSE_SHARE = 0.6
_BY_LENGTH = ("gen", "gen_max", "old_log_prob", "ref", "values", "update_critic", "update_actor")
_OCCASIONAL = {
    "testing": ("validation", "Validate less often (trainer.test_freq), or on fewer prompts."),
    "save_checkpoint": ("checkpoint", "Save less often (trainer.save_freq), or to faster storage."),
    "evaluation_iteration": (
        "validation",
        "Raise evaluation_interval, or set evaluation_parallel_to_training.",
    ),
}


@dataclass(frozen=True)
class Loss:
    """Time that a log shows to be lost to one cause."""

    kind: str
    cause: Hashable
    lost_ns: dict[int, float]  # by row of the log
    phase: str | None
    message: str
    hint: str


def _local_median(values: Floats) -> Floats:
    """Among the neighbouring steps, so that a lasting change does not make every later step slow."""
    rolled = pl.Series(values, nan_to_null=True).rolling_median(_NEIGHBOURS, min_samples=1, center=True)
    return np.array(rolled.to_numpy(), np.float64)


class Trends:
    def __init__(self, log: Log) -> None:
        self._log, self._rows = log.timers, np.array(log.kept, np.int64)
        self._steps = np.array(self._log.steps)[self._rows]
        self._noun = self._log.whole.name
        self._occasional = [t for t in self._log.children(None) if t.occasional and t.stacked]
        self._own_ns = (self._log.whole.spent - sum(t.spent for t in self._occasional))[self._rows]
        self._usual_ns = _local_median(self._own_ns)
        lengths = self._log.measure(RESPONSE_LENGTH)
        self._lengths = np.array(lengths.values)[self._rows] if lengths else np.full(len(self._rows), np.nan)

    def losses(self) -> Iterator[Loss]:
        if len(self._rows) >= MIN_STEPS:
            yield from self._spikes()
        if len(self._rows) >= MIN_STEPS_OF_DRIFT:
            yield from self._drift()
        for timer in self._occasional:
            yield from self._occasional_losses(timer)

    def _spent(self, timer: Timer) -> Floats:
        return timer.spent[self._rows]

    def _by_row(self, lost_ns: Floats) -> dict[int, float]:
        return dict(zip(self._rows[lost_ns > 0].tolist(), lost_ns[lost_ns > 0].tolist(), strict=True))

    def _parts(self) -> list[Timer]:
        """A smoothed timer cannot say which step was slow."""
        return [
            t for t in self._log.timers if t.phase and not t.occasional and t.basis in ("exact", "recovered")
        ]

    def _by_responses(
        self, grown: Timer | None, factor: float, before: float, after: float
    ) -> tuple[bool, str]:
        """Whether responses grew enough to account for a step `factor` times as long, and that in words."""
        if not before > 0 or not after > 0:
            return False, ""
        if after < 1.05 * before:
            return False, f"; responses were no longer ({after:,.0f} tokens against {before:,.0f})"
        if grown and grown.name not in _BY_LENGTH:
            return False, ""
        enough = after / before - 1 >= 0.8 * (factor - 1)
        how = "explain it" if enough else "explain only part of it"
        return enough, f"; longer responses {how} ({after:,.0f} tokens against {before:,.0f})"

    def _spikes(self) -> Iterator[Loss]:
        extra_ns = self._own_ns - self._usual_ns
        least_ns = max(MIN_DEVIATIONS * typical(np.abs(extra_ns)), NOISE_NS)
        slow = np.flatnonzero(extra_ns >= np.maximum((MIN_FACTOR - 1) * self._usual_ns, least_ns))
        parts = self._parts()
        usual_ns = {timer.key: _local_median(self._spent(timer)) for timer in parts}
        grown_ns = [self._spent(timer) - usual_ns[timer.key] for timer in parts]
        rest_ns = np.nan_to_num(unaccounted_ns(self._log, self._log.whole))[self._rows]
        rest_grown_ns, usual_lengths = rest_ns - _local_median(rest_ns), _local_median(self._lengths)
        groups: dict[Hashable, Loss] = {}
        for at in sorted(slow.tolist(), key=lambda at: -extra_ns[at]):
            main_ns = _MAIN_CAUSE_SHARE * extra_ns[at]
            grown = next((t for t, own in zip(parts, grown_ns, strict=True) if own[at] >= main_ns), None)
            factor = self._own_ns[at] / max(self._usual_ns[at], 1)
            by_length, responses = self._by_responses(grown, factor, usual_lengths[at], self._lengths[at])
            cause = (grown and grown.key, by_length, bool(self._steps[at] == 1))
            if cause not in groups:
                step, where = self._steps[at], ""
                if grown:
                    took_ns, usually_ns = self._spent(grown)[at], usual_ns[grown.key][at]
                    where = f": {grown.name} took {duration(took_ns)} against {duration(usually_ns)}"
                elif parts and rest_grown_ns[at] >= main_ns:
                    where = ", in time that no timer covers"
                set_apart = [
                    timer.name for timer in self._occasional if self._spent(timer)[at] > 1e-3 * extra_ns[at]
                ]
                without = f" without {' and '.join(set_apart)}" if set_apart else ""
                message = (
                    f"{self._noun} {step} took {duration(self._own_ns[at])}{without}, "
                    f"against the usual {duration(self._usual_ns[at])}{where}{responses}"
                )
                usual_step = self._steps[np.abs(self._own_ns - self._usual_ns[at]).argmin()]
                hint = f"Compare it with a usual one: `diff PATH --steps {usual_step},{step}`."
                if step == 1:
                    hint = (
                        f"The first {self._noun} often pays for warm-up, which matters only in a short run."
                    )
                groups[cause] = Loss(SLOW_STEP, cause, {}, grown.phase if grown else None, message, hint)
            groups[cause].lost_ns[int(self._rows[at])] = extra_ns[at]
        yield from groups.values()

    def _drift(self) -> Iterator[Loss]:
        count = max(3, len(self._rows) // 5)
        early, late = slice(count), slice(-count, None)
        before_ns, after_ns = typical(self._own_ns[early]), typical(self._own_ns[late])
        noise_ns = max(NOISE_NS, 3 * typical(np.abs(self._own_ns - self._usual_ns)))
        if not before_ns or after_ns - before_ns < max((MIN_FACTOR_OF_DRIFT - 1) * before_ns, noise_ns):
            return
        # Only the last stretch above the early level counts: what went back to it was no drift.
        level = np.flatnonzero(self._usual_ns[:-count] <= 1.05 * before_ns)
        lost_ns = (np.minimum(self._own_ns, self._usual_ns) - before_ns).clip(0)
        lost_ns[: level[-1] + 1 if len(level) else 0] = 0
        grown = sorted(
            ((typical(self._spent(t)[late]) - typical(self._spent(t)[early]), t) for t in self._parts()),
            key=lambda pair: -pair[0],
        )
        grown = [pair for pair in grown[:2] if pair[0] >= 0.2 * (after_ns - before_ns)]
        where = ", ".join(f"{timer.name} +{duration(by_ns)}" for by_ns, timer in grown)
        lengths = typical(self._lengths[early]), typical(self._lengths[late])
        by_length, responses = self._by_responses(
            grown[0][1] if grown else None, after_ns / before_ns, *lengths
        )
        first, last = (f"{self._steps[part][0]}-{self._steps[part][-1]}" for part in (early, late))
        message = (
            f"{self._noun}s grew from {duration(before_ns)} in {first} to {duration(after_ns)} in {last}"
            f"{f' ({where})' if where else ''}{responses}"
        )
        pair = ",".join(
            str(self._steps[part][np.abs(self._own_ns[part] - level_ns).argmin()])
            for part, level_ns in ((early, before_ns), (late, after_ns))
        )
        hint = f"Look for a leak or a busier machine: `diff PATH --steps {pair}`."
        if by_length:
            hint = "There are more tokens to process. If that is unwanted, cap or penalise response length."
        phase = grown[0][1].phase if len(grown) == 1 else None
        yield Loss(SLOW_STEP, "drift", self._by_row(lost_ns), phase, message, hint)

    def _occasional_losses(self, timer: Timer) -> Iterator[Loss]:
        times_ns, usual_ns = self._spent(timer), typical(timer.values[self._rows])
        count = np.count_nonzero(times_ns)
        is_slow = (times_ns >= max(MIN_FACTOR_OF_OCCASIONAL * usual_ns, NOISE_NS)) & (count >= MIN_STEPS)
        extra_ns = np.where(is_slow, times_ns - usual_ns, 0)
        if is_slow.any():
            at = times_ns.argmax()
            message = (
                f"{timer.name} took {duration(times_ns[at])} in {self._noun} {self._steps[at]}, "
                f"against the usual {duration(usual_ns)}"
            )
            hint = f"Check the storage and the job's messages around {self._noun} {self._steps[at]}."
            yield Loss(SLOW_STEP, timer.key, self._by_row(extra_ns), timer.phase, message, hint)
        usual_ns_by_row, whole_ns = times_ns - extra_ns, self._spent(self._log.whole).sum()
        if (
            timer.name in _OCCASIONAL
            and count
            and usual_ns_by_row.sum() >= MIN_SHARE_OF_OCCASIONAL * whole_ns
        ):
            kind, hint = _OCCASIONAL[timer.name]
            took = (
                f"usually for {duration(usual_ns)}"
                if count >= MIN_STEPS
                else f"for {duration(times_ns.sum())}"
            )
            message = (
                f"{timer.name} ran in {count:,} of {plural(len(times_ns), self._noun)}, "
                f"{took}: {percent(usual_ns_by_row.sum(), whole_ns)} of the logged time"
            )
            yield Loss(kind, timer.key, self._by_row(usual_ns_by_row), timer.phase, message, hint)
