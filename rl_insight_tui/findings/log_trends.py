"""Slow steps and drift in a log's timers, with validation and checkpoints set apart."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np
import polars as pl

from rl_insight_tui.analysis.timers.tree import unaccounted_ns
from rl_insight_tui.assemble.logs import Log
from rl_insight_tui.base.text import duration, percent, plural
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.model import Claim, logged_claim
from rl_insight_tui.findings.slow_step import KIND as SLOW_STEP, least_excess_ns
from rl_insight_tui.frameworks.registry import hint as framework_hint
from rl_insight_tui.frameworks.timers import RESPONSE_LENGTH, Floats, Timer, typical


def _local_median(values: Floats) -> Floats:
    """Among the neighbouring steps, so that a lasting change does not make every later step slow."""
    rolled = pl.Series(values, nan_to_null=True).rolling_median(
        thresholds.LOG_NEIGHBOURS, min_samples=1, center=True
    )
    return np.array(rolled.to_numpy(), np.float64)


class Trends:
    def __init__(self, log: Log) -> None:
        self._log, self._rows = log.timers, np.array(log.kept, np.int64)
        self._steps = np.array(self._log.steps)[self._rows]
        self._framework = log.framework
        self._noun = self._log.whole.name
        self._occasional = [t for t in self._log.children(None) if t.occasional and t.stacked]
        self._own_ns = (self._log.whole.spent - sum(t.spent for t in self._occasional))[self._rows]
        self._usual_ns = _local_median(self._own_ns)
        lengths = self._log.measure(RESPONSE_LENGTH)
        self._lengths = np.array(lengths.values)[self._rows] if lengths else np.full(len(self._rows), np.nan)

    def losses(self) -> Iterator[Claim]:
        if len(self._rows) >= thresholds.MIN_STEPS:
            yield from self._spikes()
        if len(self._rows) >= thresholds.LOG_STEPS_OF_DRIFT:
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
        if grown and grown.name not in self._framework.token_timers:
            return False, ""
        enough = after / before - 1 >= 0.8 * (factor - 1)
        how = "explain it" if enough else "explain only part of it"
        return enough, f"; longer responses {how} ({after:,.0f} tokens against {before:,.0f})"

    def _spikes(self) -> Iterator[Claim]:
        extra_ns = self._own_ns - self._usual_ns
        least_ns = least_excess_ns(self._usual_ns, typical(np.abs(extra_ns)))
        slow = np.flatnonzero(extra_ns >= np.maximum(least_ns, thresholds.LOG_NOISE_NS))
        parts = self._parts()
        usual_ns = {timer.key: _local_median(self._spent(timer)) for timer in parts}
        grown_ns = [self._spent(timer) - usual_ns[timer.key] for timer in parts]
        rest_ns = np.nan_to_num(unaccounted_ns(self._log, self._log.whole))[self._rows]
        rest_grown_ns, usual_lengths = rest_ns - _local_median(rest_ns), _local_median(self._lengths)
        groups: dict[Hashable, Claim] = {}
        lost_ns: defaultdict[Hashable, dict[int, float]] = defaultdict(dict)
        for at in sorted(slow.tolist(), key=lambda at: -extra_ns[at]):
            main_ns = thresholds.MAIN_CAUSE_SHARE * extra_ns[at]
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
                groups[cause] = logged_claim(
                    SLOW_STEP, cause, lost_ns[cause], grown.phase if grown else None, message, hint
                )
            lost_ns[cause][int(self._rows[at])] = extra_ns[at]
        yield from groups.values()

    def _drift(self) -> Iterator[Claim]:
        count = max(3, len(self._rows) // 5)
        early, late = slice(count), slice(-count, None)
        before_ns, after_ns = typical(self._own_ns[early]), typical(self._own_ns[late])
        noise_ns = max(thresholds.LOG_NOISE_NS, 3 * typical(np.abs(self._own_ns - self._usual_ns)))
        if not before_ns or after_ns - before_ns < max(
            (thresholds.LOG_DRIFT_FACTOR - 1) * before_ns, noise_ns
        ):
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
        yield logged_claim(SLOW_STEP, "drift", self._by_row(lost_ns), phase, message, hint)

    def _occasional_losses(self, timer: Timer) -> Iterator[Claim]:
        times_ns, usual_ns = self._spent(timer), typical(timer.values[self._rows])
        count = np.count_nonzero(times_ns)
        is_slow = (times_ns >= max(thresholds.OCCASIONAL_FACTOR * usual_ns, thresholds.LOG_NOISE_NS)) & (
            count >= thresholds.MIN_STEPS
        )
        extra_ns = np.where(is_slow, times_ns - usual_ns, 0)
        if is_slow.any():
            at = times_ns.argmax()
            message = (
                f"{timer.name} took {duration(times_ns[at])} in {self._noun} {self._steps[at]}, "
                f"against the usual {duration(usual_ns)}"
            )
            hint = f"Check the storage and the job's messages around {self._noun} {self._steps[at]}."
            yield logged_claim(SLOW_STEP, timer.key, self._by_row(extra_ns), timer.phase, message, hint)
        usual_ns_by_row, whole_ns = times_ns - extra_ns, self._spent(self._log.whole).sum()
        if (
            timer.name in self._framework.occasional_timers
            and count
            and usual_ns_by_row.sum() >= thresholds.OCCASIONAL_SHARE * whole_ns
        ):
            kind = self._framework.occasional_timers[timer.name]
            took = (
                f"usually for {duration(usual_ns)}"
                if count >= thresholds.MIN_STEPS
                else f"for {duration(times_ns.sum())}"
            )
            message = (
                f"{timer.name} ran in {count:,} of {plural(len(times_ns), self._noun)}, "
                f"{took}: {percent(usual_ns_by_row.sum(), whole_ns)} of the logged time"
            )
            advice = framework_hint(self._framework, kind)
            yield logged_claim(kind, timer.key, self._by_row(usual_ns_by_row), timer.phase, message, advice)
