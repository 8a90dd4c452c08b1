"""A log's series as a tree of timers, by its framework's rules and the user's own map."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.assemble.logs.clock import Clock, Clocks, checked, unit_of, with_time_between
from rl_insight_tui.assemble.logs.pauses import (
    with_hidden_validation,
    with_last_save,
    with_own_occasions,
    with_pauses,
    with_validation,
)
from rl_insight_tui.assemble.logs.strides import CLOCK, GENERATION, UPDATE, Rows, strided
from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.base.stats import Floats, median
from rl_insight_tui.base.text import numbered
from rl_insight_tui.formats.logs.console.detection import NO_TIMES
from rl_insight_tui.frameworks import thresholds, timers
from rl_insight_tui.frameworks.counting import counters
from rl_insight_tui.frameworks.evident import (
    evident_timers,
    has_step_timer,
    is_evaluation,
    is_saving,
    is_speed,
    is_step_timer,
    step_timer,
)
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import PAUSE, SAVING, Key, LogRules
from rl_insight_tui.frameworks.phases import ACTOR_UPDATE, ROLLOUT, VALIDATION
from rl_insight_tui.frameworks.registry import UNKNOWN
from rl_insight_tui.frameworks.series import ELAPSED, MAX_VALUE, Column, Series
from rl_insight_tui.frameworks.settings import Settings
from rl_insight_tui.frameworks.signs import CHECKPOINT
from rl_insight_tui.frameworks.timers import (
    ENV_STEP,
    EPISODES,
    Measure,
    Timer,
    TimerLog,
    fits,
    stack,
    take_out_nested,
)

STEP = "step"  # as a phase in the user's map, it marks the timer of the whole step


def timer_log(
    framework: Framework,
    series: Series,
    own_phases: Mapping[str, str],
    clocks: Clocks,
    problems: ProblemLog,
    settings: Settings,
    unit: str = STEP,
) -> TimerLog | None:
    """Returns the timers of a series with one row for each step, or None if no step's length is known."""
    rules, columns = _timer_columns(framework.logs, series, own_phases, problems)
    rules = rules.fitted(rules, columns, series.names)
    step_name = next((name for name in rules.step if name in columns), None)
    is_strided, notes = bool(rules.pace_keys) or not columns, list[str]()
    if not columns and not rules.pace_keys:
        rules, columns, step_name = _evident(rules, series, clocks, unit)
    if rules.outside_step and step_name and columns.keys() <= {step_name, *rules.occasional}:
        by_bar, own = series.column(ELAPSED), columns[step_name]
        if by_bar and len(by_bar.rows) > 2 * len(
            own.rows
        ):  # The bar times each step, and the timer only a few.
            del columns[step_name]
            step_name = None
    save_interval = framework.job.save_interval(settings, series) if framework.job.save_interval else None
    if is_strided:
        if not (timed := strided(rules, series, columns, step_name, clocks, unit in EPISODES)):
            return None
        rows, covers, steps = timed.rows, timed.covers, series.steps[timed.rows]
        if not (step_name or rules.occasional.keys() - {SAVING, PAUSE}) and _is_untimed(rules, columns):
            timed = with_validation(rules, series, timed, clocks.error_s)
            rules = replace(rules, occasional={**rules.occasional, VALIDATION: VALIDATION})
        if framework.job.save_interval:
            timed = with_pauses(timed, steps, save_interval, step_name or CLOCK, clocks.error_s)
            timed = with_last_save(rules, series, timed) if len(rows) > 1 else timed
        clock = Clock(timed.times_s[CLOCK] * 1e9, clocks.error_s * 1e9 / median(covers))
        rules, found = _strided_timers(rules, series, columns, timed, step_name, notes)
    else:
        rows = _timed_rows(rules, series, columns, step_name, problems)
        if not len(rows):
            return None
        steps, covers = series.steps[rows], np.ones(len(rows))
        clock, logged_ns = clocks.at(steps), {name: series.at(c, steps) * 1e9 for name, c in columns.items()}
        factor = unit_of(logged_ns[step_name], clock, problems) if step_name else 1
        found = {n: Timer(columns[n].name, n, (ns / factor).round().tolist()) for n, ns in logged_ns.items()}
    validates = _validates(rules, series, steps)
    rules = rules if is_strided else with_own_occasions(rules, found, validates)
    rules.correct(found, series, steps)
    rules.complete(rules, found)
    whole, nested = _nest(rules, found, step_name or (CLOCK if is_strided else None), len(steps), notes)
    whole.name = ENV_STEP if rules.counts_env_steps else unit if framework is UNKNOWN else STEP
    if rules.is_async(series.names):
        for timer in nested:
            timer.waits |= timer.phase == ROLLOUT
    ends_s = series.times_s[rows]
    log = TimerLog(framework.name, steps.tolist(), whole, nested, notes=notes, has_clock=clock.is_usable)
    log.ends_s = [] if np.isnan(ends_s).all() else ends_s.tolist()
    if updates := rules.column(series, Key.UPDATES):
        log.global_steps = [int(n) if 0 <= n < 2**62 else None for n in series.at(updates, steps).tolist()]
    if (was_profiled := profiled_rows(log, rules)).any() and not was_profiled.all():
        which = numbered("step", steps[was_profiled].tolist())
        notes.append(f"A profiler ran in {which}, which the findings therefore leave out.")
    if (covers != 1).any():
        log.measures = [Measure(timers.COVERS, "steps", covers.tolist())]
    rules.adjust(log, series)
    if step_name and rules.outside_step:
        with_time_between(log, clock, rules.outside_step)
    if step_name and not is_strided:
        with_hidden_validation(log, validates)
    if step_name or not is_strided:
        checked(log, clock, validates, None if is_strided else save_interval, problems)
    log.measures = _measures(rules, series, steps, covers, whole) + log.measures
    if framework is UNKNOWN and unit != ENV_STEP:
        log.measures += _counted_speed(series, log)
    return log


def _evident(
    rules: LogRules, series: Series, clocks: Clocks, unit: str
) -> tuple[LogRules, dict[str, Column], str | None]:
    """The rules, the timers and the step's timer of a program that we do not know."""
    columns = evident_timers(series)
    step_name = step_timer(columns)
    # Another of that kind times a step of something else, as of one episode in an iteration.
    columns = {name: each for name, each in columns.items() if name == step_name or not is_step_timer(name)}
    if step_name and (pace := series.fullest_column):
        took_s, covers = clocks.spans(series.steps[columns[step_name].rows])
        timed_s, clocked_s = median(columns[step_name].values), median(took_s)
        is_alike = clocked_s / thresholds.TIMED_FACTOR < timed_s * median(covers)
        is_alike &= timed_s < thresholds.OVER_CLOCK_FACTOR * clocked_s + clocks.error_s
        is_alike &= 2 * len(columns[step_name].rows) >= len(pace.rows)
        is_alike &= not re.search("(?i)avg|aver|mean", step_name)  # It may be the mean of all steps so far.
        if np.nansum(took_s) > 0 and (not is_alike or median(covers) > 1 or unit in EPISODES):
            del columns[step_name]  # The clock says the same or better.
            step_name = None
    occasional = {name: VALIDATION for name in columns if is_evaluation(name)}
    occasional |= {name: CHECKPOINT for name in columns if is_saving(name)}
    rules = replace(rules, occasional=occasional, phases=occasional, counts_env_steps=unit == ENV_STEP)
    return rules, columns, step_name


def _counted_speed(series: Series, log: TimerLog) -> Iterator[Measure]:
    """The speed in the smaller steps that such a program counts beside its own."""
    steps, took_s = ints(log.steps), log.whole.spent * log.covers / 1e9
    before = (
        0 if steps[0] <= log.covers[0] else np.nan
    )  # It is the count before the first row, if that is known.
    for unit, column in counters(series):
        if unit in (ENV_STEP, STEP, "frame") and np.ptp(column.values) > 2 * np.ptp(steps) > 0:
            speeds = np.diff(series.at(column, steps), prepend=before) / np.maximum(took_s, 1e-9)
            yield Measure(timers.THROUGHPUT, f"{unit}s/s", np.where(speeds > 0, speeds, np.nan).tolist())
            return
    for column in (each for each in series.columns if is_speed(each.name)):
        speeds = series.at(column, steps).clip(0, MAX_VALUE)
        if median(speeds * log.whole.spent / 1e9) > 2:  # It is not merely the speed of these steps.
            yield Measure(timers.THROUGHPUT, "env steps/s", speeds.tolist())
            return


def has_times(rules: LogRules, series: Series) -> bool:
    """Whether some key tells how long steps took, in a log with no timer that we know and no event times."""
    is_evident = not rules.pace_keys and has_step_timer(series)
    return is_evident or bool(series.column(ELAPSED) or rules.column(series, Key.RUNTIME))


def why_no_times(series: Series) -> str:
    if not series.columns or not np.isnan(series.times_s).all() or series.column(ELAPSED):
        return "it has logged no step whose length is known"
    return NO_TIMES


def _is_untimed(rules: LogRules, columns: Mapping[str, Column]) -> bool:
    return rules.counts_env_steps or not (rules.pace_keys or columns)


def _strided_timers(
    rules: LogRules,
    series: Series,
    columns: Mapping[str, Column],
    timed: Rows,
    step_name: str | None,
    notes: list[str],
) -> tuple[LogRules, dict[str, Timer]]:
    """The timers of such rows, and the rules with those in them that no log has."""
    times_s = {name: each for name, each in timed.times_s.items() if not (step_name and name == CLOCK)}
    found = {}
    for name, each in times_s.items():
        each = np.where(each > 0, each, np.nan) if name in rules.occasional else each
        found[name] = Timer(
            columns[name].name if name in columns else name, name, (each * 1e9).round().tolist()
        )
    notes += timed.notes
    if not timed.notes and not _is_untimed(rules, columns) and (usual := round(median(timed.covers))) > 1:
        notes.append(f"Each row is the mean of the {usual:,} steps up to its own.")
    if not rules.pace_keys and not columns:
        notes.append(
            "No timer inside a step is known. If it logs any, name them under [timers] in the config."
        )
    elif not rules.pace_keys:
        notes.append("The framework is unknown, so keys count as timers by their names. [timers] overrides.")
    return replace(rules, phases={GENERATION: ROLLOUT, **rules.phases, UPDATE: ACTOR_UPDATE}), found


def _validates(rules: LogRules, series: Series, steps: Ints) -> NDArray[np.bool_]:
    """Whether each step logged the scores of a validation."""
    scored = [series.steps[each.rows] for each in series.columns if rules.validation_key.match(each.name)]
    return np.isin(steps, concat(scored)) if scored else np.zeros(len(steps), bool)


def profiled_rows(log: TimerLog, rules: LogRules) -> NDArray[np.bool_]:
    stop = next((timer for timer in log.timers if rules.profiler and timer.name == rules.profiler[1]), None)
    return stop.spent >= thresholds.LEAST_RUN_NS if stop else np.zeros(len(log.steps), bool)


def _timer_columns(
    rules: LogRules, series: Series, own_phases: Mapping[str, str], problems: ProblemLog
) -> tuple[LogRules, dict[str, Column]]:
    """The rules with the user's map in them, and the usable times of each timer."""
    columns, own = {}, {}
    for column in series.columns:
        if not (name := rules.timer_name(column.name) or (column.name in own_phases and column.name)):
            continue
        usable = (column.values >= 0) & (column.values <= timers.MAX_TIME_NS / 1e9)
        if not usable.all():
            step, value = series.steps[column.rows[~usable][0]], column.values[~usable][0]
            message = f"step {step}: {column.name} is {value:g}, which is no usable time"
            problems.add("bad_time", message, Severity.LOSS, int((~usable).sum()))
            column = Column.of(column.name, column.rows[usable], column.values[usable])
        if column.packed_rows:
            name = column.name if name in columns else name
            columns[name] = column
            own[column.name] = name
    if len(columns) > timers.MAX_TIMERS:
        message = f"the log has more than the limit of {timers.MAX_TIMERS} timers; the shortest were left out"
        problems.add("over_limit", message, Severity.LOSS, len(columns) - timers.MAX_TIMERS)
        longest = set(sorted(columns, key=lambda name: -columns[name].values.sum())[: timers.MAX_TIMERS])
        columns = {name: column for name, column in columns.items() if name in longest}
    if not (mapped := {own[key]: phase for key, phase in own_phases.items() if key in own}):
        return rules, columns
    return replace(
        rules,
        step=(*(name for name, phase in mapped.items() if phase == STEP), *rules.step),
        phases={**rules.phases, **{name: phase for name, phase in mapped.items() if phase != STEP}},
        background=tuple(name for name in rules.background if name not in mapped),
    ), columns


def _timed_rows(
    rules: LogRules, series: Series, columns: dict[str, Column], step_name: str | None, problems: ProblemLog
) -> Ints:
    """A step after the last whole one is still being written. Where timers come in groups, each
    group has its own writer, so one alone says nothing of the step."""
    is_timed = np.zeros(len(series.steps), bool)
    for column in columns.values():
        is_timed[column.rows] = True
    rows = np.flatnonzero(is_timed)
    if not step_name or len(rows) == len(columns[step_name].rows):
        return rows
    is_open = rows > columns[step_name].rows[-1]
    # An evaluation before training has a row of its own, and is no step.
    of_steps = (
        c.rows for name, c in columns.items() if rules.parents.get(name, name) not in rules.occasional
    )
    is_of_a_step = np.isin(rows, concat([rows[:0], *map(ints, of_steps)]))
    is_early = ~is_of_a_step & (rows < columns[step_name].rows[0])
    is_partial = ~np.isin(rows, columns[step_name].rows) & ~is_open & (is_early | bool(rules.groups))
    is_lost = is_partial & is_of_a_step
    for kind, own, severity in (
        ("open_step", is_open, Severity.NOTE),
        ("partial_step", is_lost, Severity.LOSS),
    ):
        if own.any():
            which = numbered("step", series.steps[rows[own]].tolist())
            message = f"left out, for having some timers but not that of the whole step: {which}"
            problems.add(kind, message, severity, int(own.sum()))
    return rows.compress(~is_open & ~is_partial)


def _is_inside(timer: Timer, room_ns: Floats, step_ns: Floats) -> bool:
    """An occasional timer is inside the step's if it fits, and the steps that have it are longer by it."""
    ran = timer.spent >= thresholds.LEAST_RUN_NS
    ran = ran if ran.any() else ~np.isnan(timer.values)
    times_ns, grew_ns = timer.values[ran], median(room_ns[ran]) - median(room_ns[~ran])
    return fits(times_ns, room_ns[ran], step_ns[ran]) and grew_ns >= median(times_ns) / 2


def _children(rules: LogRules, found: dict[str, Timer]) -> dict[str | None, list[Timer]]:
    """Returns the timers by their parent's name, in the order in which they run."""
    start, stop = rules.profiler or ("", "")
    order = [start, *rules.phases, *(name for name in found if name not in rules.phases)]
    last = [*rules.occasional, stop]
    places = {name: place for place, name in enumerate([*order, *last])} | {start: 0}
    for group in rules.groups:
        inner = (places[name] for name, parent in rules.parents.items() if parent == group and name in places)
        places[group] = min(inner, default=len(order))
    children: dict[str | None, list[Timer]] = {None: []}
    for name in sorted(found, key=places.__getitem__):
        parent = rules.parents.get(name, name.partition("/")[0])
        children.setdefault(parent if parent != name and parent in found else None, []).append(found[name])
    return children


def _stack(rules: LogRules, siblings: list[Timer], whole_ns: Floats, is_top: bool) -> list[Timer]:
    """Gives phases to the timers that find room. Returns those that lie outside the step's timer."""
    known = [t for t in siblings if (t.name in rules.phases or t.name in rules.groups) and not t.occasional]
    # If the phases overfill the step, generation is the one that ran in the background.
    room_ns = stack(sorted(known, key=lambda timer: rules.phases.get(timer.name) == ROLLOUT), whole_ns)
    outside = []
    for timer in sorted((t for t in siblings if t.occasional), key=lambda t: -np.count_nonzero(t.spent)):
        is_apart = bool(rules.pace_keys) or timer.name in (rules.profiler or ())
        if is_top and (is_apart or not _is_inside(timer, room_ns, whole_ns)):
            outside.append(timer)
        else:
            room_ns -= timer.spent
    others = [timer for timer in siblings if not timer.occasional and all(timer is not k for k in known)]
    stack(sorted(others, key=lambda timer: -timer.spent.sum()), np.maximum(room_ns, 0))
    for timer in siblings:
        if timer.stacked and timer.name not in rules.groups:
            timer.phase = rules.phases.get(timer.name, timer.name)
    return outside


def _nest(
    rules: LogRules, found: dict[str, Timer], step_name: str | None, count: int, notes: list[str]
) -> tuple[Timer, list[Timer]]:
    """The whole step and the timers in it."""
    step = found.pop(step_name) if step_name else None
    for name, timer in found.items():
        timer.stacked, timer.waits = name not in rules.background, name in rules.waits
        timer.occasional = name in rules.occasional or name in (rules.profiler or ())
    children = _children(rules, found)
    usual = [timer for timer in children[None] if timer.stacked and not timer.occasional]
    known = [timer for timer in usual if timer.name in rules.phases or timer.name in rules.groups]
    summed_ns = sum((timer.spent for timer in known or usual), np.zeros(count))
    step_ns = summed_ns if step is None else np.where(np.isnan(step.values), summed_ns, step.values)
    if step is None or np.isnan(step.values).any():
        notes.append("Where no `step` timer was logged, a step is the sum of its phases.")
    if step and rules.catch_all:
        others = [timer for timer in usual if all(timer is not each for each in known)]
        notes += filter(None, [take_out_nested(known, others, rules.catch_all, step_ns)])
    outside = _stack(rules, children[None], step_ns, is_top=True)
    nested = list(children[None])
    for parent in nested:  # grows as it goes
        inner = children.get(parent.name, [])
        if parent.name in rules.groups and parent.stacked:
            _stack(rules, inner, parent.spent, is_top=False)
        else:
            stack(inner, parent.spent)
            for timer in inner:
                timer.phase = rules.phases.get(timer.name) if parent.phase and timer.stacked else None
        for timer in inner:
            timer.parent = parent.key
        nested += inner
    key = step.key if step else STEP
    listed = (timer.name for timer in outside if timer.spent.sum() >= 0.001 * step_ns.sum())
    if step and step_name != CLOCK and (names := ", ".join(listed)):
        notes.append(f"Added to each step, since `{key}` leaves them out: {names}.")
    return Timer(key, STEP, (step_ns + sum(timer.spent for timer in outside)).tolist()), nested


def _measures(rules: LogRules, series: Series, steps: Ints, covers: Floats, whole: Timer) -> list[Measure]:
    def usable(values: Floats) -> list[float]:
        return list(np.where((values >= 0) & (values < MAX_VALUE), values, np.nan).tolist())

    measures = []
    if rules.counts_env_steps:
        measures.append(Measure(timers.THROUGHPUT, "env steps/s", usable(1e9 / np.maximum(whole.spent, 1))))
    elif column := rules.column(series, Key.THROUGHPUT):
        measures.append(Measure(timers.THROUGHPUT, rules.throughput_unit, usable(series.at(column, steps))))
    elif column := rules.column(series, Key.TOKENS):
        rates = series.at(column, steps).clip(-1, MAX_VALUE) / np.maximum(whole.spent / 1e9, 1e-9)
        measures.append(Measure(timers.THROUGHPUT, "tokens/s", usable(rates)))
    if column := rules.column(series, Key.LENGTH_MEAN):
        measures.append(
            Measure(timers.RESPONSE_LENGTH, "tokens", usable(series.means(column, steps, covers)))
        )
    return measures
