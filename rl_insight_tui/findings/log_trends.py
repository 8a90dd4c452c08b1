"""Spikes, shifts of level and drift in a log's timers, with validation and checkpoints set apart."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np

from rl_insight_tui.analysis.timers import thresholds as log_thresholds
from rl_insight_tui.analysis.timers.costs import comparable_rows, is_model, parts_of
from rl_insight_tui.analysis.timers.levels import Shift, growth, local_median, moved_with, shifts
from rl_insight_tui.analysis.timers.rollout import mean
from rl_insight_tui.analysis.timers.series import amount
from rl_insight_tui.assemble.logs import Log
from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.text import duration, percent, plural
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.model import Claim, logged_claim, saying
from rl_insight_tui.findings.slow_step import KIND as SLOW_STEP, least_excess_ns
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.registry import hint as framework_hint
from rl_insight_tui.frameworks.timers import RESPONSE_LENGTH, Floats, Timer, typical

_WINDOW = log_thresholds.MOVED_WINDOW
_STRETCHES_NAMED = 3


class Trends:
    def __init__(self, log: Log) -> None:
        self._whole_log, self._log, rows = log, log.timers, np.array(log.kept, np.int64)
        self._all_rows = rows
        self._rows = comparable_rows(log, log.kept)
        self._steps = log.steps[self._rows]
        self._framework = log.framework
        self._noun = self._log.whole.name
        self._occasional = [t for t in self._log.timers if t.occasional and t.stacked]
        self._own_ns = (self._log.whole.spent - sum(t.spent for t in self._occasional))[self._rows]
        self._usual_ns = local_median(self._own_ns)
        lengths = self._log.measure(RESPONSE_LENGTH)
        self._lengths = np.array(lengths.values)[self._rows] if lengths else np.full(len(self._rows), np.nan)
        self._longest = log.logged(Key.LENGTH_MAX)[self._rows]
        # A smoothed timer cannot say which step was slow.
        self._parts = [
            t for t in self._log.timers if t.phase and not t.occasional and t.basis in ("exact", "recovered")
        ]
        untimed = (part.took_ns for part in parts_of(log) if part.phase is None)
        self._untimed_ns: Floats = np.sum([np.zeros(len(log.steps)), *untimed], axis=0)[self._rows]

    def losses(self) -> Iterator[Claim]:
        spiked_ns, shifted_ns = np.zeros((2, len(self._rows)))
        found = list(self._spikes()) if len(self._rows) >= thresholds.MIN_STEPS else []
        for loss in found:
            spiked_ns[self._rows.searchsorted(list(loss.logged_ns))] = list(loss.logged_ns.values())
        yield from found
        for timer in (*self._parts, None):
            for loss, lost_ns in self._shifts(timer, spiked_ns):
                shifted_ns = shifted_ns + lost_ns
                yield loss
        if len(self._rows) >= thresholds.LOG_STEPS_OF_DRIFT:
            yield from self._drift(self._own_ns - shifted_ns)
        for timer in self._occasional:
            if timer.name not in (self._framework.logs.profiler or ()):
                yield from self._occasional_losses(timer)

    def _spent(self, timer: Timer) -> Floats:
        return timer.spent[self._rows]

    def _by_row(self, lost_ns: Floats, rows: Ints | None = None) -> dict[int, float]:
        rows = self._rows if rows is None else rows
        return dict(zip(rows[lost_ns > 0].tolist(), lost_ns[lost_ns > 0].tolist(), strict=True))

    def _span(self, part: slice) -> str:
        return f"{self._steps[part][0]}-{self._steps[part][-1]}"

    def _moved(self, usual: Ints | slice, changed: Ints | slice) -> str:
        if len(self._rows[usual]) < log_thresholds.MIN_LEVEL_STEPS:
            return ""
        moves = moved_with(self._whole_log, self._rows[usual], self._rows[changed])
        listed = ", ".join(f"{each.key} {amount(each.before)} → {amount(each.after)}" for each in moves)
        return f"; with it moved {listed}" if listed else ""

    def _by_responses(
        self, grown: Timer | None, factor: float, usual: Ints | slice, changed: Ints | slice
    ) -> tuple[bool, str]:
        """Whether responses grew enough to account for a step `factor` times as long, and that in words."""
        before, after = typical(self._lengths[usual]), typical(self._lengths[changed])
        if not before > 0 or not after > 0:
            return False, ""
        longest, usual_longest = typical(self._longest[changed]), typical(self._longest[usual])
        is_generation = grown is not None and grown.phase == ROLLOUT and usual_longest > 0
        if is_generation and longest / usual_longest - 1 >= max(0.8 * (factor - 1), 2 * (after / before - 1)):
            return (
                True,
                f"; the longest response explains it ({longest:,.0f} tokens against {usual_longest:,.0f})",
            )
        if after < 1.05 * before:
            return False, f"; responses were no longer ({after:,.0f} tokens against {before:,.0f})"
        if grown and not (grown.waits or is_model(self._whole_log, grown)):
            return False, ""
        enough = after / before - 1 >= 0.8 * (factor - 1)
        how = "explain it" if enough else "explain only part of it"
        return enough, f"; longer responses {how} ({after:,.0f} tokens against {before:,.0f})"

    def _around(self, at: int, reach: int) -> Ints:
        near: Ints = np.arange(max(0, at - reach), min(len(self._rows), at + reach + 1))
        return near.compress(near != at)

    def _spikes(self) -> Iterator[Claim]:
        extra_ns = self._own_ns - self._usual_ns
        least_ns = least_excess_ns(self._usual_ns, typical(np.abs(extra_ns)))
        slow = np.flatnonzero(extra_ns >= np.maximum(least_ns, thresholds.LOG_NOISE_NS))
        if not len(slow):
            return
        usual_ns = {timer.key: local_median(self._spent(timer)) for timer in self._parts}
        grown_ns = [self._spent(timer) - usual_ns[timer.key] for timer in self._parts]
        rest_grown_ns = self._untimed_ns - local_median(self._untimed_ns)
        groups: dict[Hashable, Claim] = {}
        lost_ns: defaultdict[Hashable, dict[int, float]] = defaultdict(dict)
        for at in sorted(slow.tolist(), key=lambda at: -extra_ns[at]):
            main_ns, here = thresholds.MAIN_CAUSE_SHARE * extra_ns[at], slice(at, at + 1)
            grown = next(
                (t for t, own in zip(self._parts, grown_ns, strict=True) if own[at] >= main_ns), None
            )
            factor = self._own_ns[at] / max(self._usual_ns[at], 1)
            near = self._around(at, log_thresholds.NEIGHBOURS // 2)
            by_length, responses = self._by_responses(grown, factor, near, here)
            step = self._steps[at]
            is_first = bool(self._rows[at] == 0 and step <= (2 if self._whole_log.timers.global_steps else 1))
            cause = (grown and grown.key, by_length, is_first)
            if cause not in groups:
                where = ""
                if grown:
                    took_ns, usually_ns = self._spent(grown)[at], usual_ns[grown.key][at]
                    where = f": {grown.name} took {duration(took_ns)} against {duration(usually_ns)}"
                elif self._parts and rest_grown_ns[at] >= main_ns:
                    where = ", in time that no timer covers"
                set_apart = [t.name for t in self._occasional if self._spent(t)[at] > 1e-3 * extra_ns[at]]
                without = f" without {' and '.join(set_apart)}" if set_apart else ""
                moved = "" if is_first or by_length else self._moved(self._around(at, _WINDOW), here)
                message = (
                    f"{self._noun} {step} took {duration(self._own_ns[at])}{without}, "
                    f"against the usual {duration(self._usual_ns[at])}{where}"
                ) + ("" if is_first else responses + moved)
                usual_step = self._steps[np.abs(self._own_ns - self._usual_ns[at]).argmin()]
                hint = f"Compare it with a usual one: `diff PATH --steps {usual_step},{step}`."
                if is_first:
                    hint = (
                        f"The first {self._noun} often pays for warm-up, which matters only in a short run."
                    )
                phase = grown.phase if grown else None
                groups[cause] = logged_claim(SLOW_STEP, cause, lost_ns[cause], phase, message, hint)
            lost_ns[cause][int(self._rows[at])] = extra_ns[at]
        for loss in groups.values():
            message, hint = loss.explain([loss])
            if more := len(loss.logged_ns) - 1:
                message += f"; {plural(more, f'other {self._noun}')} {'were' if more > 1 else 'was'} slow too"
            yield replace(loss, explain=saying(message, hint))

    def _loads(self, timer: Timer | None) -> list[Floats]:
        """What a timer may rightly grow with."""
        if timer and timer.phase == ROLLOUT:
            return [self._lengths, self._longest]
        tokens = self._whole_log.logged(Key.TOKENS)[self._rows]
        return [tokens, self._lengths] if np.isnan(tokens).all() else [tokens]

    def _shifts(self, timer: Timer | None, spiked_ns: Floats) -> Iterator[tuple[Claim, Floats]]:
        """Of a timer, or of the time that none covers."""
        times_ns, loads = self._spent(timer) if timer else self._untimed_ns, self._loads(timer)
        if timer is None and len(self._parts) < sum(
            bool(t.phase) and not t.occasional for t in self._log.timers
        ):
            return  # it is what smoothed timers leave
        # A wait is what is left of another pool's step, so it changes by far more than that step did.
        rest_ns = typical(self._own_ns - times_ns) if timer and timer.waits else 0.0
        lost_ns, found = np.zeros(len(times_ns)), list[Shift]()
        for shift in shifts(times_ns + rest_ns, loads):
            expected_ns = typical(times_ns[shift.base]) * growth(loads, *shift)
            least_ns = max(
                log_thresholds.SHIFT_SHARE * typical(self._own_ns[shift.base]), thresholds.LOG_NOISE_NS
            )
            if typical(times_ns[shift.raised]) - expected_ns >= least_ns:
                lost_ns[shift.raised] = ((times_ns - spiked_ns)[shift.raised] - expected_ns).clip(0)
                found.append(shift)
        if not found:
            return
        base, raised = worst = max(found, key=lambda shift: lost_ns[shift.raised].sum())
        before_ns, after_ns = typical(times_ns[base]), typical(times_ns[raised])
        name = timer.name if timer else "time that no timer covers" if self._parts else f"a {self._noun}"
        message = (
            f"{name} took {duration(after_ns)} in {self._noun}s {self._span(raised)}, "
            f"against {duration(before_ns)} in {self._span(base)}"
        )
        if others := [self._span(shift.raised) for shift in found if shift is not worst]:
            more = " and more" * (len(others) > _STRETCHES_NAMED)
            message += f", and was also slow in {', '.join(others[:_STRETCHES_NAMED])}{more}"
        message += self._by_responses(timer, np.inf, base, raised)[1]
        is_rise = base.start < raised.start
        usual, changed = (np.arange(part.start, part.stop) for part in worst)
        edge = (usual[-_WINDOW:], changed[:_WINDOW]) if is_rise else (usual[:_WINDOW], changed[-_WINDOW:])
        sides = f"--before steps={self._span(base)} --after steps={self._span(raised)}"
        step = self._steps[raised.start if is_rise else raised.stop]
        hint = f"Look for what changed near {self._noun} {step}, on the hosts too: `diff PATH {sides}`."
        cause, phase = ("shift", timer and timer.key), timer.phase if timer else None
        yield (
            logged_claim(SLOW_STEP, cause, self._by_row(lost_ns), phase, message + self._moved(*edge), hint),
            lost_ns,
        )

    def _drift(self, own_ns: Floats) -> Iterator[Claim]:
        count, usual_ns = max(3, len(self._rows) // 5), local_median(own_ns)
        early, late = slice(count), slice(-count, None)
        before_ns, after_ns = typical(own_ns[early]), typical(own_ns[late])
        noise_ns = max(thresholds.LOG_NOISE_NS, 3 * typical(np.abs(own_ns - usual_ns)))
        if not before_ns or after_ns - before_ns < max(
            (thresholds.LOG_DRIFT_FACTOR - 1) * before_ns, noise_ns
        ):
            return
        # Only the last stretch above the early level counts: what went back to it was no drift.
        level = np.flatnonzero(usual_ns[:-count] <= 1.05 * before_ns)
        first = int(level[-1]) + 1 if len(level) else 0
        lost_ns = (np.minimum(own_ns, usual_ns) - before_ns).clip(0)
        lost_ns[:first] = 0
        before_ns, after_ns = typical(self._own_ns[early]), typical(self._own_ns[late])
        grown = sorted(
            ((typical(self._spent(t)[late]) - typical(self._spent(t)[early]), t) for t in self._parts),
            key=lambda pair: -pair[0],
        )
        grown = [pair for pair in grown[:2] if pair[0] >= 0.2 * (after_ns - before_ns)]
        where = ", ".join(f"{timer.name} +{duration(by_ns)}" for by_ns, timer in grown)
        by_length, responses = self._by_responses(
            grown[0][1] if grown else None, after_ns / before_ns, early, late
        )
        moved = self._moved(slice(max(0, first - _WINDOW), first), slice(first, first + _WINDOW))
        message = (
            f"{self._noun}s grew from {duration(before_ns)} in {self._span(early)} "
            f"to {duration(after_ns)} in {self._span(late)}{f' ({where})' if where else ''}, "
            f"starting near {self._steps[first]}{responses}{moved}"
        )
        pair = ",".join(
            str(self._steps[part][np.abs(self._own_ns[part] - level_ns).argmin()])
            for part, level_ns in ((early, before_ns), (late, after_ns))
        )
        hint = f"Look for a leak or a busier machine: `diff PATH --steps {pair}`."
        if by_length:
            is_capped = (
                mean(self._whole_log.logged(Key.AT_CAP)[self._rows][late]) >= log_thresholds.MANY_AT_CAP
            )
            remedy = "penalise" if is_capped else "cap or penalise"
            hint = f"There are more tokens to process. If that is unwanted, {remedy} response length."
        phase = grown[0][1].phase if len(grown) == 1 else None
        yield logged_claim(SLOW_STEP, "drift", self._by_row(lost_ns), phase, message, hint)

    def _occasional_losses(self, timer: Timer) -> Iterator[Claim]:
        rows = self._all_rows
        times_ns, usual_ns = timer.spent[rows], typical(timer.values[rows])
        count = np.count_nonzero(times_ns)
        is_slow = (times_ns >= max(thresholds.OCCASIONAL_FACTOR * usual_ns, thresholds.LOG_NOISE_NS)) & (
            count >= thresholds.MIN_STEPS
        )
        extra_ns = np.where(is_slow, times_ns - usual_ns, 0)
        if is_slow.any():
            step = f"{self._noun} {self._whole_log.steps[rows[times_ns.argmax()]]}"
            message = f"{timer.name} took {duration(times_ns.max())} in {step}, "
            message += f"against the usual {duration(usual_ns)}"
            hint = f"Check the storage and the job's messages around {step}."
            yield logged_claim(SLOW_STEP, timer.key, self._by_row(extra_ns, rows), timer.phase, message, hint)
        spent_ns, whole_ns = times_ns - extra_ns, self._log.whole.spent[rows].sum()
        kind = self._framework.logs.occasional.get(timer.name)
        if kind and count and spent_ns.sum() >= thresholds.OCCASIONAL_SHARE * whole_ns:
            took = (
                f"usually for {duration(usual_ns)}"
                if count >= thresholds.MIN_STEPS
                else f"for {duration(times_ns.sum())}"
            )
            message = (
                f"{timer.name} ran in {count:,} of {plural(len(times_ns), self._noun)}, "
                f"{took}: {percent(spent_ns.sum(), whole_ns)} of the logged time"
            )
            advice = framework_hint(self._framework, kind)
            yield logged_claim(kind, timer.key, self._by_row(spent_ns, rows), timer.phase, message, advice)
