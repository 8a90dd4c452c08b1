"""The run of a log with no traces. Its steps are laid end to end, for tables and drawings."""

from dataclasses import replace

import numpy as np

from rl_insight_tui.assemble.phases import phase_by_rule
from rl_insight_tui.base.config import PhaseRules
from rl_insight_tui.base.intervals import NO_TIME, ints
from rl_insight_tui.frameworks.registry import phases_named
from rl_insight_tui.frameworks.series import MAX_STEP
from rl_insight_tui.frameworks.timers import Timer
from rl_insight_tui.store.log import LANE_MARK, Log, step_parts
from rl_insight_tui.store.run import NONE, Lane, Run, Spans
from rl_insight_tui.store.timeline import Timeline


def with_log_alone(run: Run, log: Log, exported: set[str]) -> Run:
    """Adds a log to a run with no lanes. `exported` are the phases that an export's filter kept, if any."""
    options = run.options
    spans, phases = _spans(log, options.phase_rules)
    # A row that stands for several steps is kept if any of them is wanted.
    is_wanted = np.full(len(log.steps), not options.steps)
    for each in options.steps.ranges if options.steps else ():
        is_wanted |= (log.steps >= min(each.start, MAX_STEP + 1)) & (
            log.first_steps < min(each.stop, MAX_STEP + 1)
        )
    kept = tuple(np.flatnonzero(is_wanted).tolist())
    keep = is_wanted[log.steps.searchsorted(spans.step)]
    if options.phases:
        wanted = phases_named(options.phases)
        keep &= np.array([*(name in wanted for name in phases), False])[spans.phase]
    if exported and exported < set(phases):
        keep &= np.array([*(name in exported for name in phases), False])[spans.phase]
    if options.ranks or not keep.any():
        return run
    spans, shown = spans.where(keep), set(spans.step[keep].tolist())
    timeline = Timeline.from_work(spans.time, NO_TIME, NO_TIME, NO_TIME)
    lane = Lane(LANE_MARK + log.name, None, log.name, None, (), timeline, spans)
    run_steps = {row: step for row, step in enumerate(log.timers.steps) if step in shown}
    log = replace(log, lane=lane.label, kept=kept, run_steps=run_steps)
    return replace(run, phases=phases, framework=log.framework, log=log, log_lane=lane)


def _spans(log: Log, rules: PhaseRules) -> tuple[Spans, tuple[str, ...]]:
    """The spans, and their phases in order of first appearance. They are laid out in columns, for speed."""

    def by_rule(timer: Timer) -> str | None:
        return phase_by_rule(rules, timer.name)

    is_ruled = any(by_rule(timer) for timer in log.timers.timers if timer.stacked)
    parts = step_parts(log.timers, by_rule) if is_ruled else step_parts(log.timers)
    parts = [part for part in parts if part.took_ns.any()]
    in_order = sorted(parts, key=lambda part: part.starts_ns[(part.took_ns > 0).argmax()])
    phases = tuple(dict.fromkeys(part.phase for part in in_order if part.phase))
    took_ns = ints([part.took_ns for part in parts]).T
    row, number = np.nonzero(took_ns)
    phase = ints([phases.index(part.phase) if part.phase else NONE for part in parts])[number]
    ends_ns = took_ns[row, number].cumsum()
    # What several timers leave over is one stretch.
    is_last = np.append((phase[1:] != NONE) | (phase[:-1] != NONE) | (row[1:] != row[:-1]), True)
    ends_ns = ends_ns[is_last]
    starts_ns = np.append(0, ends_ns[:-1])
    steps = log.steps[row[is_last]]
    return Spans(starts_ns, ends_ns, phase[is_last], steps, np.zeros(len(ends_ns), bool)), phases
