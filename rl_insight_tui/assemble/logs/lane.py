"""The run of a load that has logs and no traces: a lane and a pool for each log, since two share nothing."""

from dataclasses import replace

import msgspec
import numpy as np

from rl_insight_tui.assemble.build import assemble, filtered
from rl_insight_tui.assemble.logs.reading import timed_sources
from rl_insight_tui.assemble.phases import phase_by_rule
from rl_insight_tui.base.config import PhaseRules
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.problems import Problem
from rl_insight_tui.formats.model import NO_LINK, Batch, Identity, Kind, Label, Reading, Recording
from rl_insight_tui.frameworks.timers import MAX_TIME_NS, Timer
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.loader.load import Loaded
from rl_insight_tui.loader.made import made_captures
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.log import LANE_MARK, Log, placed_timers, step_parts
from rl_insight_tui.store.run import NONE, Run, Spans


def log_run(name: str, loaded: Loaded, options: LoadOptions, logs: list[Log], problems: list[Problem]) -> Run:
    """A log may have 100,000 steps, so its spans are laid out in columns and not range by range."""
    exported = {capture.source for capture in loaded.captures}
    laid = {LANE_MARK + log.name: log for log in logs if log.source not in exported}
    captures = _exported_captures(loaded, logs)
    captures += [capture for log in laid.values() for capture in made_captures(log.source, _reading(log))]
    captures.sort(key=lambda capture: capture.start_ns)
    run = assemble(name, loaded, replace(options, steps=None, phases=None), captures, problems)
    phases, lanes = {phase: number for number, phase in enumerate(run.phases)}, []
    for lane in run.lanes:
        log = laid.get(lane.label)
        lanes.append(
            replace(lane, spans=_spans(log, options.phase_rules, phases, run.origin_ns)) if log else lane
        )
    if options.steps or options.phases:
        lanes = [filtered(lane, tuple(phases), options, run.origin_ns) for lane in lanes]
    return replace(
        run,
        lanes=tuple(lane for lane in lanes if lane.captures),
        phases=tuple(phases),
        framework=logs[0].framework if logs else run.framework,
        options=options,
    )


def _identity(log: Log) -> Identity:
    return Identity(lane=LANE_MARK + log.name, pool=log.name)


def _exported_captures(loaded: Loaded, logs: list[Log]) -> list[Capture]:
    """An export has the lane as its filters left it."""
    by_source, passed_over = {log.source: log for log in logs}, timed_sources(loaded)
    captures = []
    for capture in loaded.captures:
        if log := by_source.get(capture.source):
            captures.append(
                replace(capture, digest=msgspec.structs.replace(capture.digest, identity=_identity(log)))
            )
        elif capture.source not in passed_over:  # its timers were damaged
            captures.append(capture)
    return captures


def _reading(log: Log) -> Reading:
    """The timers as events."""
    placed = placed_timers(log.timers)
    labels = [Label(each.timer.name, Kind.ANNOTATION, "timers") for each in placed]
    records = msgspec.json.encode([{"args": {"timer": p.timer.key, "basis": p.timer.basis}} for p in placed])
    # The loader takes a time that is weeks from the rest of its capture for damage.
    parts = placed[0].starts_ns // MAX_TIME_NS
    for rows in np.split(np.arange(len(parts)), np.flatnonzero(np.diff(parts)) + 1):
        base_ns = int(placed[0].starts_ns[rows[0]]) - 1  # and a time of 0 for a missing one
        starts_ns, took_ns = ints([[p.starts_ns[rows] for p in placed], [p.took_ns[rows] for p in placed]])
        number = np.nonzero(ran := took_ns > 0)[0]
        yield Batch(
            starts_ns[ran] - base_ns, took_ns[ran], number, np.full_like(number, NO_LINK), number, records
        )
        yield Recording(log.format, labels, _identity(log), base_ns, reconstructed=True)


def _spans(log: Log, rules: PhaseRules, phases: dict[str, int], origin_ns: int) -> Spans:
    """Adds to `phases`, in order of first appearance."""

    def by_rule(timer: Timer) -> str | None:
        return phase_by_rule(rules, timer.name)

    is_ruled = any(by_rule(timer) for timer in log.timers.timers if timer.stacked)
    parts = step_parts(log.timers, by_rule) if is_ruled else step_parts(log.timers)
    parts = [part for part in parts if part.took_ns.any()]
    for part in sorted(parts, key=lambda part: part.starts_ns[(part.took_ns > 0).argmax()]):
        if part.phase:
            phases.setdefault(part.phase, len(phases))
    took_ns = ints([part.took_ns for part in parts]).T
    row, number = np.nonzero(took_ns)
    phase = ints([phases.get(part.phase or "", NONE) for part in parts])[number]
    ends_ns = took_ns[row, number].cumsum()
    # What several timers leave over is one stretch.
    is_last = np.append((phase[1:] != NONE) | (phase[:-1] != NONE) | (row[1:] != row[:-1]), True)
    ends_ns = ends_ns[is_last] - origin_ns
    starts_ns = np.append(-origin_ns, ends_ns[:-1])
    return Spans(starts_ns, ends_ns, phase[is_last], log.steps[row[is_last]], np.zeros(len(ends_ns), bool))
