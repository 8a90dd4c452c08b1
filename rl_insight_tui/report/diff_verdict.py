"""What a comparison opens with: whether B is slower and where, for how much work, and with which settings."""

from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from rl_insight_tui.analysis.compare.rows import is_by_call, missing_stages
from rl_insight_tui.analysis.compare.settings import bears_on_pace, differing, short_keys
from rl_insight_tui.analysis.compare.sides import Side, has_many_steps
from rl_insight_tui.analysis.compare.thresholds import OTHER_WORK_SHARE, STEPS_APART
from rl_insight_tui.analysis.compare.timers import diff_measures, diff_parts, diff_timers
from rl_insight_tui.analysis.compare.work import work_of
from rl_insight_tui.analysis.series.metrics import amount
from rl_insight_tui.analysis.series.steps import TRAINING
from rl_insight_tui.base.text import change, duration, plural
from rl_insight_tui.frameworks.timers import ENV_STEP, THROUGHPUT
from rl_insight_tui.report.document import Row, Sentence, Table
from rl_insight_tui.report.names import cut_short, short_event_name, short_name

_SAME_SHARE = 0.02  # A smaller change of a speed or a length is not worth a word.
_MOSTLY_SHARE = 0.5
_NAME_CHARACTERS = 48
_SETTINGS_FIRST = 5  # More would crowd the table out of a small screen.

Tables = Callable[[str], Table]  # gives the table of a way to compare


def is_step_noise(before: Side, after: Side) -> bool | None:
    quicker_ns, slower_ns = sorted((before.steps_ns, after.steps_ns))
    if min(len(quicker_ns), len(slower_ns)) >= STEPS_APART and max(quicker_ns) < min(slower_ns):
        return False  # One side's validation or spike may widen the spread beyond any change.
    spreads_ns = [ns for ns in (before.step_spread_ns, after.step_spread_ns) if ns is not None]
    choose = min if has_many_steps(before, after) else max
    return abs(after.step_ns - before.step_ns) <= choose(spreads_ns) if spreads_ns else None


def changed_settings(before: Side, after: Side) -> list[dict[str, Any]]:
    one, other = before.whole.job.settings.values, after.whole.job.settings.values
    return [{"name": key, "before": one[key], "after": other[key]} for key in differing((one, other))]


def _times(before_ns: int, after_ns: int) -> str:
    return f"{duration(before_ns)} → {duration(after_ns)} ({after_ns / max(before_ns, 1) - 1:+.1%})"


def _largest(frame: pl.DataFrame, sign: int) -> Row | None:
    """Returns the row that changed most in one direction, by more than noise."""
    rows = frame.filter(pl.col("delta_ns") * sign > 0, ~pl.col("noise").fill_null(False))
    return rows.sort(-pl.col("delta_ns").abs(), maintain_order=True).row(0, named=True) if len(rows) else None


def _where(before: Side, after: Side, tables: Tables) -> str:
    """Names the phase with most of the change, and the timer inside it that has most of that."""
    delta_ns = after.step_ns - before.step_ns
    sign = 1 if delta_ns > 0 else -1
    phases = tables("phase").frame.filter(pl.col("name").is_in([*before.run.phases, *after.run.phases]))
    if not (top := _largest(phases, sign)) or abs(top["delta_ns"]) < _MOSTLY_SHARE * abs(delta_ns):
        return ""
    where, log = f", mostly in {short_name(top['name'])} ({change(top['delta_ns'])})", after.run.log
    if log and after.run.is_log_only and (tree := diff_timers(before, after)) is not None:
        keys = [timer.key for timer in log.timers.timers if timer.phase == top["name"]]
        inner = _largest(tree.filter(pl.col("parent").is_in(keys), "stacked"), sign)
        if inner and abs(inner["delta_ns"]) >= _MOSTLY_SHARE * abs(top["delta_ns"]):
            where += f", and there in {inner['name']} ({change(inner['delta_ns'])})"
    return where


def _by_call(tables: Tables) -> str:
    """Compares captures that have no common step, by what the same calls take."""
    ops = tables("op").frame.drop_nulls(["before_ns", "after_ns"])
    kernels = tables("class").frame.drop_nulls(["before_ns", "after_ns"])
    rows, what = (kernels, "the device's work") if len(kernels) else (ops, "the operators")
    before_ns, after_ns = int(rows["before_ns"].sum()), int(rows["after_ns"].sum())
    if not before_ns:
        return "The captures have no step and no call in common, so they cannot be compared."
    share = after_ns / before_ns - 1
    lead = "About the same" if abs(share) < _SAME_SHARE else "B is slower" if share > 0 else "B is faster"
    text = f"{lead}: for A's number of calls, {what} would take {_times(before_ns, after_ns)}."
    top = _largest(ops.drop_nulls(["before_call_ns", "after_call_ns"]), 1 if share > 0 else -1)
    if top:
        name = cut_short(short_event_name(top["name"]), _NAME_CHARACTERS)
        text += f" A call of {name} changed most: {_times(top['before_call_ns'], top['after_call_ns'])}."
    return text


def _other_work(before: Side, after: Side) -> list[str]:
    """Returns what makes the two steps unequal tasks."""
    one, other, found = work_of(before), work_of(after), []
    if one.tokens and other.tokens and abs(other.tokens / one.tokens - 1) >= OTHER_WORK_SHARE:
        found.append(f"{other.tokens / one.tokens:.2f} times the tokens a step")
    elif one.env_steps and other.env_steps and abs(other.env_steps / one.env_steps - 1) >= OTHER_WORK_SHARE:
        found.append(f"{other.env_steps / one.env_steps:.2f} times the env steps in each")
    if one.gpus and other.gpus and one.gpus != other.gpus:
        found.append(f"{plural(other.gpus, 'GPU')} against A's {one.gpus:,}")
    elif one.rollout_gpus and other.rollout_gpus and one.rollout_gpus != other.rollout_gpus:
        found.append(f"{plural(other.rollout_gpus, 'rollout GPU')} against A's {one.rollout_gpus:,}")
    return found


def _speed(before: Side, after: Side) -> tuple[float, float, str] | None:
    """Returns both sides' logged throughput, or else their tokens over the time and the GPUs."""
    if logged := next((each for each in diff_measures(before, after) if each["name"] == THROUGHPUT), None):
        return (logged["before"], logged["after"], logged["unit"]) if logged["before"] > 0 else None
    one, other = work_of(before), work_of(after)
    if not (one.tokens and other.tokens and before.logged_step_ns and after.logged_step_ns):
        return None
    speeds = one.tokens / before.logged_step_ns * 1e9, other.tokens / after.logged_step_ns * 1e9
    if one.gpus and other.gpus:
        return speeds[0] / one.gpus, speeds[1] / other.gpus, "tokens/s/GPU"
    return *speeds, "tokens/s"


def _for_each_token(before: Side, after: Side, work: list[str]) -> str:
    text = f"B has {' and '.join(work)}."
    if speed := _speed(before, after):
        share, each = speed[1] / speed[0] - 1, "token and GPU" if speed[2].endswith("/GPU") else "token"
        each = ENV_STEP if speed[2].startswith(ENV_STEP) else each
        how = "as fast" if abs(share) < _SAME_SHARE else "faster" if share > 0 else "slower"
        speeds = f"{amount(speed[0])} → {amount(speed[1])} {speed[2]}"
        text += f" For each {each} it is {how}: {speeds} ({share:+.1%})."
    elif (gpus := work_of(before).gpus) and (others := work_of(after).gpus):
        text += f" A step costs {_times(before.step_ns * gpus, after.step_ns * others)} of GPU time."
    return text


def _hidden_training(before: Side, after: Side) -> str | None:
    """Words the times of training, if it is slower while A's validation or checkpoints
    make A's step longer.
    """
    one, other = before.logged, after.logged
    if not (one and other and len(one.steps) and len(other.steps)) or after.step_ns > before.step_ns:
        return None
    if not (before.run.is_log_only and after.run.is_log_only):
        return None
    one_ns, other_ns = (round(each.usual_mean_ns(TRAINING)) for each in (one, other))
    return _times(one_ns, other_ns) if other_ns > (1 + _SAME_SHARE) * one_ns else None


def _paces(before: Side, after: Side) -> str:
    """Words both steps as speeds, if they are too short to speak of."""
    one, other = (side.run.log if side.run.is_log_only else None for side in (before, after))
    if not (one and other and one.is_quick and other.is_quick):
        return ""
    return f"{one.pace(before.step_ns, is_bare=True)} → {other.pace(after.step_ns)}"


def verdict(before: Side, after: Side, tables: Tables) -> str:
    if is_by_call(before, after):
        return _by_call(tables)
    step = "a step" if before.steps and after.steps else "the capture"
    lacks = {"A": missing_stages(before, after), "B": missing_stages(after, before)}
    if lacking := " and ".join(f"{side} lacks {', '.join(names)}" for side, names in lacks.items() if names):
        both = f"{duration(before.step_ns)} and {duration(after.step_ns)}"
        return f"The steps of {both} are not comparable: {lacking}."
    times, work = _times(before.step_ns, after.step_ns), _other_work(before, after)
    is_longer = after.step_ns > before.step_ns
    if before.step_ns == after.step_ns:
        text = f"No change: {step} takes {times}."
    elif not work and (training := _hidden_training(before, after)):
        text = f"B trains more slowly: {training}. With validation and checkpoints, {step} takes {times}."
    elif is_noise := is_step_noise(before, after):
        text = f"No clear change: {step} takes {times}, within the spread between steps: noise."
    elif is_noise is None and abs(after.step_ns - before.step_ns) < _SAME_SHARE * before.step_ns:
        text = f"About the same: {step} takes {times}."
    elif work:  # A longer step that does more is not slower.
        text = f"B's step is {'longer' if is_longer else 'shorter'}: {times}{_where(before, after, tables)}."
    else:
        where = _where(before, after, tables)
        text = f"B is {'slower' if is_longer else 'faster'}: {step} takes {times}{where}."
    if paces := _paces(before, after):
        return f"{text} That is {paces}."
    return f"{text} {_for_each_token(before, after, work)}" if work else text


def _worded_settings(before: Side, after: Side) -> list[str]:
    """Words each setting that changed, with those that bear on pace first."""
    short = short_keys({*before.whole.job.settings.values, *after.whole.job.settings.values})
    changed = sorted(changed_settings(before, after), key=lambda each: not bears_on_pace(each["name"]))
    return [f"{short[each['name']]} {each['before']} → {each['after']}" for each in changed]


def more_settings(before: Side, after: Side) -> Iterator[Sentence]:
    if rest := _worded_settings(before, after)[_SETTINGS_FIRST:]:
        yield Sentence(f"The other settings that changed: {', '.join(rest)}.")


def details(before: Side, after: Side) -> Iterator[Sentence]:
    """Yields the first settings, and the figures that the verdict has not given."""
    if changed := _worded_settings(before, after):
        more = f" and {len(changed) - _SETTINGS_FIRST} more" if changed[_SETTINGS_FIRST:] else ""
        yield Sentence(f"Settings that changed: {', '.join(changed[:_SETTINGS_FIRST])}{more}.")
    figures = []
    if len(parts := diff_parts(before, after)) > 1:  # Validation or checkpoints may hide what training did.
        training, *others = parts
        figures.append(f"{training['name']} alone {_times(training['before_ns'], training['after_ns'])}")
        figures += [
            f"{p['name']} {duration(p['before_ns'])} → {duration(p['after_ns'])} a step" for p in others
        ]
    logged_ns = before.logged_step_ns, after.logged_step_ns
    if logged_ns[0] and logged_ns[1] and not (before.run.is_log_only and after.run.is_log_only):
        figures.append(f"logged step time {_times(logged_ns[0], logged_ns[1])}")
    for each in diff_measures(before, after):
        is_said = each["name"] == THROUGHPUT and (_other_work(before, after) or _paces(before, after))
        if not is_said and abs(each["after"] - each["before"]) >= _SAME_SHARE * abs(each["before"]):
            figures.append(
                f"{each['name']} {amount(each['before'])} → {amount(each['after'])} {each['unit']}"
            )
    if figures:
        yield Sentence(f"Also: {'; '.join(figures)}.")
