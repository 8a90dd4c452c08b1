"""Tells apart the traced runs that share a folder.

Time alone proves little: a run may profile step 1 and step 500, and a host's clock may be hours
off. A new run shows when, after a pause, the same rank is another process or counts its steps again.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

import msgspec

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.assemble.ranks import own_rank
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.formats.event_names import profiler_step
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.loader.capture import Capture

UNRELATED = "unrelated_run"  # a kind of problem
_SECOND_NS = 10**9
_HOUR_NS = 3600 * _SECOND_NS


class TracedRun(msgspec.Struct, frozen=True, eq=False):
    """The captures of one run, in order of start."""

    captures: list[Capture]
    problems: list[Problem]
    evidence: str  # It says what shows that this is not the run before it.

    @property
    def is_one_run(self) -> bool:
        return all(problem.kind != UNRELATED for problem in self.problems)

    @property
    def bounds_s(self) -> tuple[float, float]:
        return self.captures[0].start_ns / 1e9, max(capture.end_ns for capture in self.captures) / 1e9


def _role(capture: Capture) -> tuple[object, ...]:
    facts = capture.facts
    return own_rank(capture), facts.worker, facts.stage, facts.engine, facts.replica, facts.engine_copy


def _slot(capture: Capture) -> tuple[object, ...]:
    """Returns what verl's file names give to one process at a time, whichever stage it records."""
    facts = capture.facts
    return (facts.rank, facts.worker) if facts.worker and facts.rank is not None else _role(capture)


def _repeats(old: Capture, new: Capture) -> bool:
    """Whether another process holds the slot, and does a step that was done already."""
    before, after = old.facts.step, new.facts.step
    is_other = new.facts.worker and None not in (old.pid, new.pid) and old.pid != new.pid
    return bool(is_other) and before is not None and after is not None and after <= before


def _process(capture: Capture) -> tuple[object, ...]:
    return own_rank(capture), capture.host, capture.pid


def _worlds(captures: list[Capture]) -> set[tuple[str | None, int]]:
    return {(c.facts.worker, c.world_size) for c in captures if c.world_size and c.facts.replica is None}


class _Run(msgspec.Struct):
    evidence: str = ""  # that it is not the run before it
    captures: list[Capture] = []
    problems: list[Problem] = []
    latest: dict[tuple[object, ...], Capture] = {}  # by role
    processes: set[tuple[object, ...]] = set()
    hosts: set[str] = set()
    worlds: set[tuple[str | None, int]] = set()
    longest_pause_ns: int = 0  # before a worker's capture
    open_pause_ns: int = 0  # the longest since the last worker's capture

    def add(self, captures: list[Capture]) -> None:
        self.captures += captures
        self.latest |= {key(c): c for c in captures if own_rank(c) is not None for key in (_role, _slot)}
        self.hosts |= {c.host for c in captures if c.host}
        self.processes |= {_process(c) for c in captures if c.pid is not None}
        self.worlds |= _worlds(captures)

    def successions(self, captures: list[Capture]) -> list[tuple[Capture, Capture]]:
        """Returns, for each role that both sides have, its last capture here and its first there."""
        firsts = {_role(capture): capture for capture in reversed(captures)}
        pairs = [(self.latest[role], first) for role, first in firsts.items() if role in self.latest]
        slots = ((self.latest.get(_slot(first)), first) for first in firsts.values())
        return pairs or [(old, first) for old, first in slots if old and _repeats(old, first)]


def traced_runs(captures: list[Capture], logged_s: Sequence[tuple[float, float]] = ()) -> list[TracedRun]:
    """Returns the runs that these captures are of, the oldest first.

    `captures` are in order of start. `logged_s` are the first and last epoch times of the runs that logs show
    to have been resumed.
    """
    runs = _split_runs([capture for capture in captures if capture.summary.identity.lane is None], logged_s)
    runs = _with_named_lanes(runs, [c for c in captures if c.summary.identity.lane is not None])
    return [TracedRun(sorted(r.captures, key=lambda c: c.start_ns), r.problems, r.evidence) for r in runs]


def _with_named_lanes(runs: list[_Run], named: list[Capture]) -> list[_Run]:
    """Adds the captures with named lanes to the runs.

    An export is one run, or a part of one. Other named lanes, such as a driver's, join by time.
    """
    exported = (capture for capture in named if capture.summary.identity.export_origin)
    for own in grouped(exported, lambda capture: capture.shard).values():
        if run := next((run for run in runs if _is_part(own, run)), None):
            run.add(own)
        else:
            runs.append(_Run("an export has other processes or repeats steps"))
            runs[-1].add(own)
    others = [capture for capture in named if not capture.summary.identity.export_origin]
    if not runs:
        return [_Run(captures=others)] if others else []
    runs.sort(key=lambda run: run.captures[0].start_ns)
    runs[-1].evidence = runs[-1].evidence or runs[0].evidence
    # Halfway through each pause, since a driver begins before its workers.
    cuts_ns = [(max(c.end_ns for c in a.captures) + b.captures[0].start_ns) // 2 for a, b in pairwise(runs)]
    for capture in others:
        runs[bisect_right(cuts_ns, capture.start_ns)].captures.append(capture)
    return runs


def _is_part(exported: list[Capture], run: _Run) -> bool:
    """Whether it ran at the same time, or in the same processes for other steps."""
    ours, theirs = (
        (min(c.start_ns for c in each), max(c.end_ns for c in each)) for each in (exported, run.captures)
    )
    if max(ours[0], theirs[0]) - min(ours[1], theirs[1]) < thresholds.RESTART_NS:
        return True
    steps = [{c.facts.step for c in each} - {None} for each in (exported, run.captures)]
    return any(_process(c) in run.processes for c in exported) and steps[0].isdisjoint(steps[1])


def _split_runs(captures: list[Capture], logged_s: Sequence[tuple[float, float]]) -> list[_Run]:
    runs: list[_Run] = []
    bursts = _bursts(captures)
    last_burst = {_process(c): number for number, (_, burst) in enumerate(bursts) for c in burst}
    gone: set[tuple[object, ...]] = set()  # the processes that record nothing more
    for number, (pause_ns, burst) in enumerate(bursts):
        gone.update(_process(c) for c in bursts[number - 1][1] if last_burst[_process(c)] < number)
        if not runs:
            runs.append(_Run())
        elif evidence := _long_after(runs[-1], burst, pause_ns, logged_s) or _new_run(
            runs[-1], burst, pause_ns, gone
        ):
            old = runs[-1]
            runs.append(_Run(f"after a pause of {_pause(pause_ns)}, {evidence}"))
            # A run begins with its rollout, whose files have no step to betray it.
            earlier_ns, previous = bursts[number - 1]
            is_rollout = all(capture.facts.replica is not None for capture in previous)
            if is_rollout and earlier_ns > pause_ns and len(previous) < len(old.captures):
                del old.captures[-len(previous) :]
                runs[-1].add(previous)
        elif any(capture.facts.replica is None for capture in burst):
            runs[-1].longest_pause_ns, runs[-1].open_pause_ns = max(runs[-1].longest_pause_ns, pause_ns), 0
        else:
            runs[-1].open_pause_ns = max(runs[-1].open_pause_ns, pause_ns)
        runs[-1].add(burst)
    return runs


def _long_after(
    run: _Run, burst: list[Capture], pause_ns: int, logged_s: Sequence[tuple[float, float]]
) -> str | None:
    """Says why captures after a very long pause are of another run, if they are.

    Only a log ties later steps to a job that stopped over a day before, whatever their process ids.
    """
    if pause_ns <= thresholds.MAX_CLOCK_ERROR_NS or not (pairs := run.successions(burst)):
        return None
    before, after = (capture.facts.step for capture in pairs[0])
    middle_s = (burst[0].start_ns - pause_ns / 2) / 1e9
    is_resumed = any(first_s < middle_s < last_s for first_s, last_s in logged_s)
    if is_resumed or before is None or after is None or after <= before:
        return None
    return _only_alike(run, pairs, pause_ns)


def _new_run(run: _Run, burst: list[Capture], pause_ns: int, gone: set[tuple[object, ...]]) -> str | None:
    """Returns what shows that these captures are of another run.

    Lesser doubts become problems of this one.
    """
    pairs = run.successions(burst)
    is_long = max(pause_ns, run.open_pause_ns) > max(
        thresholds.REPEAT_PAUSE_NS, thresholds.REPEAT_PAUSE_FACTOR * run.longest_pause_ns
    )
    if evidence := next(filter(None, (_restart(old, new, is_long) for old, new in pairs)), None):
        return evidence
    # The engines may be new processes already, if their rollout came just before.
    workers = [capture for capture in burst if capture.facts.replica is None]
    if any(_process(capture) in run.processes for capture in workers or burst):
        if reason := _only_alike(run, pairs, pause_ns):
            message = (
                f"starts after a pause of {_pause(pause_ns)}; {reason}, so the job was probably started "
                "again with the same process ids, as in a container. --steps shows either part alone"
            )
            run.problems.append(Problem(burst[0].path, "resumed_run", 1, message, Severity.WARNING))
        return None
    doubt = None
    # Two groups that take turns also swap processes, but the first group comes back.
    if any(None not in (old.pid, new.pid) and _process(old) in gone for old, new in pairs):
        steps = [(old.facts.step, new.facts.step) for old, new in pairs]
        # An engine's files have no step, so its trainers' tell later on.
        if not workers and any(capture.facts.replica is None for capture in run.captures):
            return None
        if not any(old is not None and new is not None and new > old for old, new in steps):
            return "the same ranks are other processes"
        doubt = "resumed_run", "new processes go on with later steps, as after a restart"
    elif not pairs and (sizes := _other_size(run, burst)) and _process(run.captures[-1]) in gone:
        return "the world size changes from {} to {}".format(*sizes)
    elif _is_lone_rerun(run, burst, gone):
        return "a process with no rank follows another"
    elif pause_ns > thresholds.REPEAT_PAUSE_NS:
        hosts, last = {capture.host for capture in burst if capture.host}, run.captures[-1]
        # On one host the clock is no excuse for a pause between processes of the same kind.
        is_rival = hosts & run.hosts and last.facts.replica is None and _process(last) in gone
        is_rival = is_rival and any(capture.facts.worker == last.facts.worker for capture in workers)
        has_pids = run.processes and any(capture.pid is not None for capture in burst)
        if has_pids and (is_rival or pause_ns > thresholds.MAX_CLOCK_ERROR_NS):
            return "no process goes on"
        is_other_host = hosts and run.hosts and hosts.isdisjoint(run.hosts)
        if pause_ns > thresholds.STRANGER_PAUSE_NS and not is_other_host:
            doubt = (
                UNRELATED,
                "no process is known to go on, so it may be of another run, or its clock is off",
            )
    if doubt:
        message = f"starts after a pause of {_pause(pause_ns)}; {doubt[1]}"
        run.problems.append(Problem(burst[0].path, doubt[0], 1, message, Severity.WARNING))
    return None


def _is_lone_rerun(run: _Run, burst: list[Capture], gone: set[tuple[object, ...]]) -> bool:
    """Whether a program with one process was started again. No rank or file name ties it to the last one."""
    old, new = run.captures[-1], burst[0]
    is_plain = all(
        c.pid is not None and not c.facts.framework and _role(c) == (None,) * len(_role(c))
        for c in (old, new)
    )
    is_alone = all(_process(c) == _process(new) for c in burst) and run.processes == {_process(old)}
    return is_plain and is_alone and old.host == new.host and _process(old) in gone


def _only_alike(run: _Run, pairs: list[tuple[Capture, Capture]], pause_ns: int) -> str | None:
    """Returns what shows that processes with the ids of earlier ones did not run through the pause."""
    if pause_ns <= thresholds.STRANGER_PAUSE_NS or not pairs:
        return None
    old, new = pairs[0]
    if old.facts.step is None or new.facts.step is None:
        has_steps = any(capture.facts.step is not None for capture in run.captures)
        return "no step counts on" if pause_ns > thresholds.MAX_CLOCK_ERROR_NS and not has_steps else None
    earlier = [c for c in run.captures if _role(c) == _role(old) and c.facts.step is not None]
    steps_ns = [
        (after.start_ns - before.start_ns) // apart
        for before, after in pairwise(earlier)
        if (apart := (after.facts.step or 0) - (before.facts.step or 0)) > 0
    ]
    step_ns = max(old.end_ns - old.start_ns, new.end_ns - new.start_ns, *steps_ns)
    # A capture may hold little of its step, so any step is allowed an hour.
    most_ns = max(thresholds.PAUSE_TIMES_STEPS * step_ns, _HOUR_NS)
    if pause_ns > most_ns * max(1, new.facts.step - old.facts.step):
        return f"the steps from {old.facts.step} to {new.facts.step} cannot have taken that long"
    return None


def _other_size(run: _Run, burst: list[Capture]) -> tuple[int, int] | None:
    """Returns the old and the new world size, if they differ.

    A smaller job overwrites only some files of a larger one, and so shares no rank with the rest.
    """
    worlds = _worlds(burst)
    if not worlds.isdisjoint(run.worlds):
        return None
    return next(((old, new) for one, old in run.worlds for other, new in worlds if one == other), None)


def _bursts(captures: list[Capture]) -> list[tuple[int, list[Capture]]]:
    """Returns the groups of captures between long pauses, each with the pause before it."""
    bursts: list[tuple[int, list[Capture]]] = []
    end_ns, latest = 0, dict[tuple[object, ...], Capture]()
    for capture in captures:
        pause_ns, previous = capture.start_ns - end_ns, latest.get(_slot(capture))
        if (
            not bursts
            or pause_ns >= thresholds.RESTART_NS
            or (pause_ns > 0 and previous and _repeats(previous, capture))
        ):
            bursts.append((pause_ns, []))
            latest = {}
        bursts[-1][1].append(capture)
        latest[_slot(capture)] = capture
        end_ns = max(end_ns, capture.end_ns)
    return bursts


def _restart(old: Capture, new: Capture, after_long_pause: bool) -> str | None:
    """Returns evidence of a restart that holds even where every run has the same process ids."""
    if _process(old) != _process(new) and old.facts.worker is None and old.facts.step is None:
        return None  # perhaps two groups
    sizes = [c.world_size for c in (old, new)]
    if all(sizes) and sizes[0] != sizes[1]:
        return f"the world size changes from {sizes[0]} to {sizes[1]}"
    before, after = old.facts.step, new.facts.step
    if before is None or after is None:
        counted, again = _profiler_steps(old), _profiler_steps(new)
        return (
            f"ProfilerStep#{again[0]} comes again" if counted and again and again[0] <= counted[-1] else None
        )
    # Only verl's own file names promise one capture for a step. A stage may be called again, as with LoRA.
    may_repeat = new.facts.continues_step or new.facts.rank is None or new.facts.stage == ROLLOUT
    may_repeat |= new.facts.stage is not None and not after_long_pause and not _repeats(old, new)
    return f"step {after} comes again after step {before}" if after < before + (not may_repeat) else None


def _profiler_steps(capture: Capture) -> list[int]:
    """Returns a capture's `ProfilerStep` numbers.

    An RL framework's have none that count, since it starts a new profiler for each.
    """
    facts, names = capture.facts, set(capture.ranges.names)
    if facts.framework or facts.stage or facts.replica is not None or any(map(known_stage, names)):
        return []
    return sorted(step for name in names if (step := profiler_step(name)) is not None)


def _pause(time_ns: int) -> str:
    for unit, unit_ns in (("days", 24 * _HOUR_NS), ("hours", _HOUR_NS), ("minutes", 60 * _SECOND_NS)):
        if time_ns >= 2 * unit_ns:
            return f"{time_ns // unit_ns:,} {unit}"
    return f"{time_ns // _SECOND_NS} s"
