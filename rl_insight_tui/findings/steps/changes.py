"""Spikes, shifts of level and drift in a log's timers, with validation and checkpoints set apart."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np

from rl_insight_tui.analysis.series import thresholds as log_thresholds
from rl_insight_tui.analysis.series.account import plain_name
from rl_insight_tui.analysis.series.costs import comparable_rows, is_model, own_steps_ns, parts_of
from rl_insight_tui.analysis.series.metrics import amount, moved_with
from rl_insight_tui.analysis.series.trends import (
    Shift,
    drift,
    growth,
    is_gradual,
    local_median,
    outliers,
    shifts,
    token_shifts,
)
from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.stats import Floats, mean, median
from rl_insight_tui.base.text import duration, percent, plural
from rl_insight_tui.findings import thresholds
from rl_insight_tui.findings.model import Course
from rl_insight_tui.findings.steps.events import event_at, jumps_at, resumes
from rl_insight_tui.findings.steps.loss import SLOW_STEP, Loss, in_rows
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.timers import Timer
from rl_insight_tui.store.log import Log

_WINDOW = log_thresholds.MOVED_WINDOW
_STRETCHES_NAMED = 3


def losses(log: Log) -> Iterator[Loss]:
    return iter(()) if log.is_paced else _Changes(log).losses()


class _Changes:
    """Arrays have a value for each step that passes the filters and that no profiler slowed."""

    def __init__(self, log: Log) -> None:
        self._whole_log, self._log = log, log.timers
        self._rows = comparable_rows(log, log.kept)
        self._steps = log.steps[self._rows]
        self._noun = self._log.whole.name
        self._occasional = [t for t in self._log.timers if t.occasional and t.stacked]
        self._own_ns = own_steps_ns(log)[self._rows]
        self._usual_ns = local_median(self._own_ns)
        self._lengths = log.logged(Key.LENGTH_MEAN)[self._rows]
        self._noise_ns = thresholds.LOG_NOISE_NS / max(median(self._log.covers[self._rows]), 1)
        self._resumes = resumes(log)
        self._longest = log.logged(Key.LENGTH_MAX)[self._rows]
        # A smoothed timer cannot say which step was slow.
        self._parts = [
            t for t in self._log.timers if t.phase and not t.occasional and t.basis in ("exact", "recovered")
        ]
        untimed = (part.took_ns for part in parts_of(log) if part.phase is None)
        self._untimed_ns: Floats = np.sum([np.zeros(len(log.steps)), *untimed], axis=0)[self._rows]
        # By phase, what the losses so far have claimed in each row.
        self._taken_ns: defaultdict[str | None, Floats] = defaultdict(lambda: np.zeros(len(self._rows)))
        self._explained: set[tuple[str, int]] = set()  # the timers that a resume slowed, and where

    def losses(self) -> Iterator[Loss]:
        yield from self._spikes()
        spiked_ns = sum(self._taken_ns.values())
        yield from self._at_resumes()
        for timer in (*self._parts, None):
            yield from self._shifts(timer)
        yield from self._drift(self._own_ns - (sum(self._taken_ns.values()) - spiked_ns))

    def _spent(self, timer: Timer) -> Floats:
        return timer.spent[self._rows]

    def _take(self, lost_ns: Floats, grown_ns: list[Floats]) -> dict[str | None, Floats]:
        """Divides a loss of whole steps among the parts and the untimed rest, by how much each grew."""
        grown_ns = [each.clip(0) for each in grown_ns]
        share = lost_ns / np.maximum(sum(grown_ns), 1)
        by_phase: dict[str | None, Floats] = {}
        for phase, each_ns in zip([*(t.phase for t in self._parts), None], grown_ns, strict=True):
            self._taken_ns[phase] = self._taken_ns[phase] + share * each_ns
            by_phase[phase] = by_phase.get(phase, 0) + self._in_rows(share * each_ns)
        return by_phase

    def _in_rows(self, lost_ns: Floats) -> Floats:
        return in_rows(self._whole_log, self._rows, lost_ns)

    def _diff(self, before: slice, after: slice) -> str:
        return f"`diff PATH --before steps={self._span(before)} --after steps={self._span(after)}`"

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
        before, after = median(self._lengths[usual]), median(self._lengths[changed])
        if not before > 0 or not after > 0:
            return False, ""
        longest, usual_longest = median(self._longest[changed]), median(self._longest[usual])
        least = log_thresholds.RESPONSES_SHARE * (factor - 1)
        is_generation = grown is not None and grown.phase == ROLLOUT and usual_longest > 0
        if is_generation and longest / usual_longest - 1 >= max(least, 2 * (after / before - 1)):
            return (
                True,
                f"; the longest response explains it ({longest:,.0f} tokens against {usual_longest:,.0f})",
            )
        if after < log_thresholds.SAME_LEVEL_FACTOR * before:
            return False, f"; responses did not grow ({after:,.0f} tokens against {before:,.0f})"
        if grown and not (grown.waits or is_model(self._whole_log, grown)):
            return False, ""
        if after / before - 1 >= least:
            return True, f"; longer responses explain it ({after:,.0f} tokens against {before:,.0f})"
        return False, f"; responses grew by only {percent(after / before - 1)}, to {after:,.0f} tokens"

    def _around(self, at: int, reach: int) -> Ints:
        near: Ints = np.arange(max(0, at - reach), min(len(self._rows), at + reach + 1))
        return near.compress(near != at)

    def _spikes(self) -> Iterator[Loss]:
        extra_ns = outliers(self._own_ns, self._noise_ns).extra_ns
        if not len(slow := np.flatnonzero(extra_ns)):
            return
        usual_ns = {timer.key: local_median(self._spent(timer)) for timer in self._parts}
        grown_ns = [self._spent(timer) - usual_ns[timer.key] for timer in self._parts]
        rest_grown_ns = self._untimed_ns - local_median(self._untimed_ns)
        groups: dict[Hashable, Loss] = {}
        lost_ns: defaultdict[Hashable, Floats] = defaultdict(lambda: np.zeros(len(self._rows)))
        for at in sorted(slow.tolist(), key=lambda at: -extra_ns[at]):
            main_ns, here = thresholds.MAIN_CAUSE_SHARE * extra_ns[at], slice(at, at + 1)
            grown = next(
                (t for t, own in zip(self._parts, grown_ns, strict=True) if own[at] >= main_ns), None
            )
            factor = self._own_ns[at] / max(self._usual_ns[at], 1)
            near = self._around(at, log_thresholds.NEIGHBOURS // 2)
            by_length, responses = self._by_responses(grown, factor, near, here)
            step = self._steps[at]
            since = self._whole_log.first_steps[self._rows[at]]
            is_first = bool(
                self._rows[at] == 0 and since <= (2 if self._whole_log.timers.global_steps else 1)
            )
            is_first |= self._rows[at] in self._resumes
            # An asynchronous trainer's last step also holds what was left over.
            is_first |= at == len(self._rows) - 1 and any(timer.waits for timer in self._parts)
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
                levels_ns = sorted([self._usual_ns[at], median(self._own_ns)])
                against = f"the usual {duration(self._usual_ns[at])}"
                if levels_ns[1] > log_thresholds.RAISED_FACTOR * levels_ns[0]:
                    against = f"{duration(self._usual_ns[at])} in the {self._noun}s around it"
                took = f"{self._noun} {step} took {duration(self._own_ns[at])}"
                if since < step:
                    took = f"{self._noun}s {since}-{step} took {duration(self._own_ns[at])} on average"
                spent_ns = self._spent(self._log.whole) * self._log.covers[self._rows]
                if len(spent_ns) > log_thresholds.NEIGHBOURS and 3 * spent_ns[at] > spent_ns.sum():
                    took += f" ({percent(spent_ns[at], spent_ns.sum())} of all steps' time)"
                short = f"{took}{without}, against {against}{where}"
                message = short + responses + moved
                whole_ns = self._spent(self._log.whole)[near]  # so that one with a validation is passed over
                usual_step = self._steps[near[np.abs(whole_ns - self._usual_ns[at]).argmin()]]
                hint = f"Compare it with a usual one: `diff PATH --steps {usual_step},{step}`."
                phase = grown.phase if grown else None
                groups[cause] = Loss(
                    SLOW_STEP,
                    lost_ns[cause],
                    phase,
                    message,
                    hint,
                    course=Course.SPIKE,
                    short=short,
                    matters=not is_first,
                )
            lost_ns[cause][at] = extra_ns[at]
        for loss in groups.values():
            others, by_phase = "", self._take(loss.lost_ns, [*grown_ns, rest_grown_ns])
            if more := int(np.count_nonzero(loss.lost_ns)) - 1:
                which = self._noun if (self._log.covers == 1).all() else "row"
                others = f"; {plural(more, f'other {which}')} {'were' if more > 1 else 'was'} slow too"
            yield replace(
                loss,
                lost_ns=self._in_rows(loss.lost_ns),
                message=loss.message + others,
                short=loss.short + others,
                by_phase=by_phase,
            )

    def _loads(self, timer: Timer | None) -> list[Floats]:
        """What a timer may rightly grow with. The first counts its tokens, and may be unknown."""
        if timer and timer.phase == ROLLOUT:
            return [self._lengths, self._longest]
        counts = [self._whole_log.logged(key)[self._rows] for key in (Key.TOKENS, Key.LOAD_MEAN)]
        return [tokens for tokens in counts if not np.isnan(tokens).all()][:1] or [counts[0], self._lengths]

    def _at_resumes(self) -> Iterator[Loss]:
        """The timers that have been slower, for their tokens, ever since a launch began."""
        cuts = [0, *self._rows.searchsorted(sorted(self._resumes)).tolist(), len(self._rows)]
        for first, at, stop in zip(cuts, cuts[1:], cuts[2:], strict=False):
            base, raised = slice(first, at), slice(at, stop)
            if min(at - first, stop - at) < log_thresholds.MIN_LEVEL_STEPS:
                continue
            slower = {
                t.key: (t, ns) for t in self._parts if (ns := self._excess(t, base, raised)) is not None
            }
            lost_ns = sum((ns for _, ns in slower.values()), np.zeros(len(self._rows)))
            least_ns = max(log_thresholds.SHIFT_SHARE * median(self._own_ns[base]), self._noise_ns)
            if median(lost_ns[raised]) < least_ns or not (event := event_at(self._whole_log, self._rows[at])):
                continue
            grown_ns = [slower[t.key][1] if t.key in slower else 0 * lost_ns for t in self._parts]
            by_phase = self._take(lost_ns, [*grown_ns, 0 * lost_ns])
            self._explained.update((key, at) for key in slower)
            timers = [timer for timer, _ in sorted(slower.values(), key=lambda pair: -pair[1].sum())]
            took = [
                [t.name, *(duration(median(self._spent(t)[at])) for at in (raised, base))] for t in timers
            ]
            listed = ", ".join(f"{name} takes {after} against {before}" for name, after, before in took)
            name = plain_name(self._whole_log, timers[0].phase or "")
            short = f"since {event.words}, {name} takes {took[0][1]} against {took[0][2]}"
            speed = self._whole_log.logged(Key.TRAINING_SPEED)[self._rows]
            was, now = median(speed[base][-_WINDOW:]), median(speed[raised][:_WINDOW])
            fell = f"; training fell there from {was:,.0f} to {now:,.0f} tokens/s" if 0 < now < was else ""
            responses = self._by_responses(timers[0], np.inf, base, raised)[1]
            yield Loss(
                *(SLOW_STEP, self._in_rows(lost_ns), timers[0].phase if len(timers) == 1 else None),
                f"since {event.words}, {listed}{fell}{responses}",
                f"{event.hint} {self._diff(base, raised)} shows each timer.",
                course=Course.SHIFT,
                by_phase=by_phase,
                short=short + fell,
            )

    def _excess(self, timer: Timer, base: slice, raised: slice) -> Floats | None:
        """What a timer lost in a stretch, if it jumped where that began and stayed up until its end."""
        times_ns, loads = self._spent(timer), self._loads(timer) if is_model(self._whole_log, timer) else []
        tokens = next((each for each in loads if (each[base.start : raised.stop] > 0).all()), None)
        costs = times_ns if tokens is None else times_ns / np.where(tokens > 0, tokens, 1)
        expected_ns = median(times_ns[base]) * max(1, growth(loads, base, raised))
        least_ns = min(median(times_ns[raised]), median(times_ns[raised][-_WINDOW:]))
        if least_ns < log_thresholds.RAISED_FACTOR * expected_ns:
            return None
        if not jumps_at(costs[base.start : raised.stop], raised.start - base.start):
            return None
        lost_ns = np.zeros(len(times_ns))
        lost_ns[raised] = (times_ns - self._taken_ns[timer.phase] - expected_ns)[raised].clip(0)
        return lost_ns

    def _raised(self, timer: Timer | None, times_ns: Floats) -> Iterator[tuple[Shift, float]]:
        """Each stretch, and the factor by which its tokens let its time differ from its base's."""
        loads, is_raised = self._loads(timer), np.zeros(len(times_ns), bool)
        # A wait is what is left of another pool's step, so it changes by far more than that step did.
        rest_ns = median(self._own_ns - times_ns) if timer and timer.waits else 0.0
        for shift in shifts(times_ns + rest_ns, loads):
            is_raised[shift.raised] = True
            yield shift, max(1, growth(loads, *shift))
        for shift in token_shifts(times_ns, loads) if timer and is_model(self._whole_log, timer) else ():
            is_short = 0 < median(self._lengths[shift.base]) < log_thresholds.LEAST_TOKENS
            if not is_short and not is_raised[shift.raised].any():
                yield shift, growth(loads, *shift)

    def _shifts(self, timer: Timer | None) -> Iterator[Loss]:
        """Of a timer, or of the time that none covers."""
        times_ns, phase = (self._spent(timer), timer.phase) if timer else (self._untimed_ns, None)
        if timer is None and len(self._parts) < sum(
            bool(t.phase) and not t.occasional for t in self._log.timers
        ):
            return  # it is what smoothed timers leave
        lost_ns, found, factors = np.zeros(len(times_ns)), list[Shift](), list[float]()
        for shift, factor in self._raised(timer, times_ns):
            if any(
                timer and timer.key == key and abs(shift.raised.start - at) < _WINDOW
                for key, at in self._explained
            ):
                continue
            expected_ns = median(times_ns[shift.base]) * factor
            least_ns = max(log_thresholds.SHIFT_SHARE * median(self._own_ns[shift.base]), self._noise_ns)
            if median(times_ns[shift.raised]) - expected_ns >= least_ns:
                free_ns = times_ns[shift.raised] - self._taken_ns[phase][shift.raised]
                lost_ns[shift.raised] = (free_ns - expected_ns).clip(0)
                found.append(shift)
                factors.append(factor)
        if not found:
            return
        self._taken_ns[phase] = self._taken_ns[phase] + lost_ns
        base, raised = worst = max(found, key=lambda shift: lost_ns[shift.raised].sum())
        before_ns, after_ns = median(times_ns[base]), median(times_ns[raised])
        name = timer.name if timer else "time that no timer covers" if self._parts else f"a {self._noun}"
        message = (
            f"{name} took {duration(after_ns)} in {self._noun}s {self._span(raised)}, "
            f"against {duration(before_ns)} in {self._span(base)}"
        )
        course = Course.DRIFT if is_gradual(times_ns, worst) else Course.SHIFT
        if course is Course.DRIFT:
            late = slice(
                raised.stop - min(base.stop - base.start, raised.stop - raised.start) // 2, raised.stop
            )
            early = slice(base.start, (base.start + base.stop) // 2)
            from_ns, to_ns = median(times_ns[early]), median(times_ns[late])
            each_ns = (to_ns - from_ns) / (median(self._steps[late]) - median(self._steps[early]))
            message = (
                f"{name} grew steadily, by {duration(each_ns)} a {self._noun}: from {duration(from_ns)} in "
                f"{self._noun}s {self._span(early)} to {duration(to_ns)} in {self._span(late)}"
            )
        short = message
        if others := [self._span(shift.raised) for shift in found if shift is not worst]:
            more = " and more" * (len(others) > _STRETCHES_NAMED)
            message += f", and was also slow in {', '.join(others[:_STRETCHES_NAMED])}{more}"
        if (fall := factors[found.index(worst)]) < 1:
            each = after_ns / before_ns / fall
            why = f"; it had {percent(1 - fall)} fewer tokens, so each took {each:.1f} times as long"
        else:
            why = self._by_responses(timer, np.inf, base, raised)[1]
        is_told = (
            timer is None or timer.waits or is_model(self._whole_log, timer)
        )  # Only then do tokens matter.
        # A time that only did not follow its tokens down may be a fixed cost, as padding is.
        is_rise, has_risen = base.start < raised.start, after_ns >= log_thresholds.RAISED_FACTOR * before_ns
        usual, changed = (np.arange(part.start, part.stop) for part in worst)
        edge = (usual[-_WINDOW:], changed[:_WINDOW]) if is_rise else (usual[:_WINDOW], changed[-_WINDOW:])
        step = self._steps[raised.start if is_rise else raised.stop]
        hint = f"Look for what changed near {self._noun} {step}, on the hosts too: {self._diff(*worst)}."
        if course is Course.DRIFT:
            hint = f"Look for a leak, or for state that piles up: {self._diff(*worst)}."
        elif fall < 1 and not has_risen:
            message = f"{name} did not fall with its tokens: it{message.removeprefix(name)}"
            hint = f"Look for a fixed cost, such as padding to the longest: {self._diff(*worst)}."
        elif is_rise and has_risen and (event := event_at(self._whole_log, self._rows[raised.start])):
            why, hint = f"; it began at {event.words}", f"{event.hint} {self._diff(*worst)} shows each timer."
            is_told = True
        message += why + ("" if course is Course.DRIFT else self._moved(*edge))
        # Where the tokens fell, some of the phase's cost is fixed.
        yield Loss(
            SLOW_STEP,
            self._in_rows(lost_ns),
            phase,
            message,
            hint,
            course=course,
            is_ceiling=min(factors) < 1,
            may_lead=has_risen,
            short=short + (why if is_told else ""),
        )

    def _drift(self, own_ns: Floats) -> Iterator[Loss]:
        if not (found := drift(own_ns, self._noise_ns)):
            return
        early, late, first, lost_ns = found
        before_ns, after_ns = median(self._own_ns[early]), median(self._own_ns[late])
        if after_ns < log_thresholds.RAISED_FACTOR * before_ns:  # It rose only against a mended slow start.
            return
        phases = [*(timer.phase for timer in self._parts), None]
        parts_ns = [*map(self._spent, self._parts), self._untimed_ns]
        free_ns = [each - self._taken_ns[phase] for phase, each in zip(phases, parts_ns, strict=True)]
        by_phase = self._take(lost_ns, [each - median(each[early]) for each in free_ns])
        grown = sorted(
            ((median(self._spent(t)[late]) - median(self._spent(t)[early]), t) for t in self._parts),
            key=lambda pair: -pair[0],
        )
        grown = [
            pair for pair in grown[:2] if pair[0] >= thresholds.DRIFT_PART_SHARE * (after_ns - before_ns)
        ]
        where = ", ".join(f"{timer.name} +{duration(by_ns)}" for by_ns, timer in grown)
        by_length, responses = self._by_responses(
            grown[0][1] if grown else None, after_ns / before_ns, early, late
        )
        edge = slice(max(0, first - _WINDOW), first), slice(first, first + _WINDOW)
        moved = "" if by_length else self._moved(*edge)
        # A jump that longer responses explain is no shift of a timer, and so is found only here.
        is_jump = min(first, len(own_ns) - first) >= log_thresholds.MIN_LEVEL_STEPS and not is_gradual(
            own_ns, Shift(slice(0, first), slice(first, len(own_ns)))
        )
        verb, when = ("rose", "near") if is_jump else ("grew", "starting near")
        message = (
            f"{self._noun}s {verb} from {duration(before_ns)} in {self._span(early)} "
            f"to {duration(after_ns)} in {self._span(late)}{f' ({where})' if where else ''}, "
            f"{when} {self._steps[first]}{responses}{moved}"
        )
        short = (
            f"{self._noun}s {verb} from {duration(before_ns)} to {duration(after_ns)}, "
            f"{when} {self._noun} {self._steps[first]}{responses}"
        )
        hint = f"Look for a leak or a busier machine: {self._diff(early, late)}."
        if by_length:
            is_capped = (
                mean(self._whole_log.logged(Key.AT_CAP)[self._rows][late]) >= log_thresholds.MANY_AT_CAP
            )
            remedy = "penalise" if is_capped else "cap or penalise"
            hint = f"There are more tokens to process. If that is unwanted, {remedy} response length."
        phase = grown[0][1].phase if len(grown) == 1 else None
        yield Loss(
            *(SLOW_STEP, self._in_rows(lost_ns), phase, message, hint),
            course=Course.SHIFT if is_jump else Course.DRIFT,
            is_ceiling=by_length,  # The tokens may be wanted.
            by_phase=by_phase,
            short=short,
        )
