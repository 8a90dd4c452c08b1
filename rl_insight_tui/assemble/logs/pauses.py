"""The saves, validations and pauses that no known timer covers, as a log's clock or other keys show them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.assemble.logs.strides import CLOCK, Rows
from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.base.stats import Floats, median, rolling_median
from rl_insight_tui.base.text import duration
from rl_insight_tui.frameworks.evident import is_evaluation, is_saving
from rl_insight_tui.frameworks.log_rules import PAUSE, SAVING, LogRules
from rl_insight_tui.frameworks.phases import VALIDATION
from rl_insight_tui.frameworks.series import AFTER_STEPS, Series
from rl_insight_tui.frameworks.signs import CHECKPOINT
from rl_insight_tui.frameworks.thresholds import LEAST_RUN_NS
from rl_insight_tui.frameworks.timers import MAX_TIME_NS, Timer, TimerLog


def _roundest(begins: Ints, ends: Ints) -> list[int]:
    """For each of some rows, the step in it after which a script is most likely to pause."""
    lasts = [[last - last % unit for unit in thresholds.ROUND_STEPS] for last in (ends - 1).tolist()]
    return [
        next((step for step in own if step >= begin), 0)
        for begin, own in zip(begins.tolist(), lasts, strict=True)
    ]


def _roughness(times: Floats) -> float:
    """The usual difference between a row and the next."""
    return median(np.abs(np.diff(times)))


def with_pauses(found: Rows, steps: Ints, interval: int | None, whole: str, error_s: float) -> Rows:
    """Sets apart the time of saves that no timer covers, which the clock has in the row after each.

    Where the settings give no `interval`, it is the period at which every such row is slow.
    """
    clock_s, begins = found.times_s[CLOCK], steps - found.covers
    # A step's own timer varies with its work, so only what lies outside that timer is judged.
    own_s = clock_s - (0 if whole == CLOCK else found.times_s[whole])
    if (is_known := ~np.isnan(own_s)).sum() < thresholds.LEAST_ROWS_FOR_PAUSES:
        return found
    over_s = np.zeros(len(steps))
    over_s[is_known] = own_s[is_known] - rolling_median(own_s[is_known], thresholds.LEAST_ROWS_FOR_PAUSES)
    rough_s = max(_roughness(own_s[is_known]), thresholds.LEAST_ROUGHNESS * median(clock_s), 0)
    least_s = max(thresholds.PAUSE_TICKS * error_s, thresholds.LEAST_PAUSE_S)
    stands_out = over_s > np.maximum(thresholds.PAUSE_DEVIATIONS * rough_s, least_s / found.covers)
    # A save beside a validation cannot be told from it.
    validated = found.times_s.get(VALIDATION, np.zeros(len(steps))) > 0
    is_known &= ~(validated | np.append(False, validated[:-1]))
    first = np.flatnonzero(stands_out)[: thresholds.PAUSES_TRIED]
    candidates = [interval] if interval else _roundest(ints(begins[first]), steps[first])
    for each in (each for each in candidates if each >= thresholds.ROWS_PER_PAUSE * median(found.covers)):
        follows = is_known & ((steps - 1) // each > (begins - 1).clip(0) // each)
        if interval:
            is_it = follows.any() and stands_out[follows].mean() >= thresholds.SEEN_SAVES_SHARE
        else:
            is_round = each % thresholds.INTERVAL_UNIT == 0 and each >= thresholds.LEAST_INTERVAL
            is_it = is_round and follows.sum() >= thresholds.LEAST_PAUSES and stands_out[follows].all()
        if is_it:
            paused_s = np.where(follows, over_s.clip(0), 0)
            times_s = found.times_s | {CLOCK: clock_s - paused_s, SAVING if interval else PAUSE: paused_s}
            took = duration(median((paused_s * found.covers)[follows]) * 1e9)
            note = f"After every {each:,} steps, the clock shows about {took} more than around them"
            note += ", which is taken for the checkpoint that is due." if interval else "."
            return replace(found, times_s=times_s, notes=(*found.notes, note))
    return found


def with_last_save(rules: LogRules, series: Series, found: Rows) -> Rows:
    """Adds the time between the last step and the trainer's own end, in which it saves."""
    after, step = series.column(AFTER_STEPS), series.steps[found.rows[-1]]
    if not after or series.steps[after.rows[-1]] != step:
        return found
    later = (c for c in series.columns if rules.timer_name(c.name) and rules.validation_key.match(c.name))
    after_s = after.values[-1] - sum(each.values[-1] for each in later if series.steps[each.rows[-1]] == step)
    least_s = thresholds.LAST_SAVE_SHARE * np.nansum(found.times_s[CLOCK] * found.covers)
    if not max(thresholds.LEAST_LAST_SAVE_S, least_s) < after_s < MAX_TIME_NS / 1e9:
        return found
    saved_s = found.times_s.get(SAVING, np.zeros(len(found.rows))).copy()
    saved_s[-1] += after_s / found.covers[-1]
    note = (
        f"The trainer ended {duration(after_s * 1e9)} after its last step, which is taken for a checkpoint."
    )
    return replace(found, times_s=found.times_s | {SAVING: saved_s}, notes=(*found.notes, note))


def with_validation(rules: LogRules, series: Series, found: Rows, error_s: float) -> Rows:
    """Sets apart by how much the rows in which a validation's scores were logged outlast the others."""
    is_score = rules.validation_key.match if rules.pace_keys else is_evaluation
    scored = [series.steps[each.rows] for each in series.columns if is_score(each.name)]
    at = series.steps[found.rows].searchsorted(np.unique(concat([found.rows[:0], *scored])))
    if error_s and len(at) > 2 * len(np.unique(at)):
        return found  # A coarse clock's window holds several, which it cannot tell from a change of pace.
    times_s = found.times_s[CLOCK]
    for rows in (at, at + 1):  # Scores that follow their step's own line leave the time in the next step.
        validates = np.isin(np.arange(len(times_s)), rows)
        if validates.all() or not validates.any():
            continue
        others = np.flatnonzero(~validates)
        usual_s = rolling_median(times_s[others], 3)  # A neighbour may hold a save.
        over_s = times_s - np.interp(np.arange(len(times_s)), others, usual_s)
        over_s[~validates] = 0
        took_s = np.where(over_s * found.covers > thresholds.VALIDATION_TICKS * error_s, over_s, 0)
        is_clear = median(over_s[validates]) > thresholds.VALIDATION_DEVIATIONS * _roughness(times_s[others])
        if is_clear and took_s.any():
            return replace(found, times_s=found.times_s | {CLOCK: times_s - took_s, VALIDATION: took_s})
    return found


def with_own_occasions(rules: LogRules, found: Mapping[str, Timer], validates: np.ndarray) -> LogRules:
    """The rules with a validation or a save that a fork times under its own name, or that the user mapped.

    Such a timer runs only now and then, and has a telling name or runs where scores are logged.
    """
    kinds = {name: phase for name, phase in rules.phases.items() if phase in (VALIDATION, CHECKPOINT)}
    known = {*rules.step, *rules.phases, *rules.occasional, *rules.groups, *rules.parents, *rules.background}
    known.update(rules.waits, rules.profiler or ())
    others = (name for name in found if name not in known and "/" not in name)
    ran = {name: found[name].values >= LEAST_RUN_NS for name in others}
    rare = [name for name in ran if 0 < ran[name].sum() <= thresholds.OCCASIONAL_SHARE * len(validates)]
    for name in sorted(rare, key=lambda name: -found[name].spent.sum()):
        is_validation = is_evaluation(name) or validates[ran[name]].all()
        kind = CHECKPOINT if is_saving(name) else VALIDATION if is_validation else None
        # One that runs with another of its kind may be a part of that.
        alike = (found[n] for n, own in {**rules.occasional, **kinds}.items() if own == kind and n in found)
        if kind and not any((timer.spent[ran[name]] >= LEAST_RUN_NS).any() for timer in alike):
            kinds[name] = kind
    if not kinds:
        return rules
    return replace(rules, occasional={**rules.occasional, **kinds}, phases={**rules.phases, **kinds})


def with_hidden_validation(log: TimerLog, validates: np.ndarray) -> None:
    """Adds a validation that lies inside the step's timer, and has none of its own."""
    if not validates.any() or validates.mean() > thresholds.OCCASIONAL_SHARE:
        return
    timed = [timer for timer in log.children(None) if timer.stacked]
    if any(
        t.occasional and (t.spent[validates] >= LEAST_RUN_NS).any() and not is_saving(t.name) for t in timed
    ):
        return
    rest_ns = log.whole.spent - sum(timer.spent for timer in timed)
    over_ns = rest_ns - median(rest_ns[~validates])
    least_ns = thresholds.UNTIMED_ONCE_SHARE * median(log.whole.values)
    if median(over_ns[validates]) > max(
        least_ns, thresholds.VALIDATION_DEVIATIONS * _roughness(rest_ns[~validates])
    ):
        times_ns = np.where(validates & (over_ns > 0), np.minimum(over_ns, rest_ns).round(), np.nan).tolist()
        key = f"{log.whole.key} ({VALIDATION})"
        log.timers.append(Timer(key, VALIDATION, times_ns, None, VALIDATION, "estimated", occasional=True))
