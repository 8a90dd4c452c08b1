"""Tells apart the runs that share a folder.

Time alone proves little: a run may profile step 1 and step 500, and a host's clock may be hours
off. A new run shows when, after a pause, the same rank is another process or counts its steps again.
"""

from dataclasses import dataclass, field

from rl_insight_tui.assemble.ranks import own_rank
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.frameworks.phases import MINI_BATCH_STAGES, ROLLOUT
from rl_insight_tui.loader.capture import Capture

UNRELATED = "unrelated_run"  # a kind of problem
_SECOND_NS = 10**9
_HOUR_NS = 3600 * _SECOND_NS
_RESTART_NS = 20 * _SECOND_NS  # no distributed job starts again sooner


def _role(capture: Capture) -> tuple[object, ...]:
    facts = capture.facts
    return own_rank(capture), facts.worker, facts.stage, facts.engine, facts.replica, facts.engine_copy


def _slot(capture: Capture) -> tuple[object, ...]:
    """What verl's file names give to one process at a time, whichever stage it records."""
    facts = capture.facts
    return (facts.rank, facts.worker) if facts.worker and facts.rank is not None else _role(capture)


def _repeats(old: Capture, new: Capture) -> bool:
    """Another process holds the slot, and does a step that was done already."""
    before, after = old.facts.step, new.facts.step
    is_other = new.facts.worker and None not in (old.pid, new.pid) and old.pid != new.pid
    return bool(is_other) and before is not None and after is not None and after <= before


def _process(capture: Capture) -> tuple[object, ...]:
    return own_rank(capture), capture.host, capture.pid


@dataclass
class _Run:
    captures: list[Capture] = field(default_factory=list)
    latest: dict[tuple[object, ...], Capture] = field(default_factory=dict)  # by role
    processes: set[tuple[object, ...]] = field(default_factory=set)
    hosts: set[str] = field(default_factory=set)

    def add(self, captures: list[Capture]) -> None:
        self.captures += captures
        self.latest |= {key(c): c for c in captures if own_rank(c) is not None for key in (_role, _slot)}
        self.hosts |= {c.host for c in captures if c.host}
        self.processes |= {_process(c) for c in captures if c.pid is not None}

    def successions(self, captures: list[Capture]) -> list[tuple[Capture, Capture]]:
        """For each role that both sides have, its last capture here and its first there."""
        firsts = {_role(capture): capture for capture in reversed(captures)}
        pairs = [(self.latest[role], first) for role, first in firsts.items() if role in self.latest]
        slots = ((self.latest.get(_slot(first)), first) for first in firsts.values())
        return pairs or [(old, first) for old, first in slots if old and _repeats(old, first)]


def split_runs(captures: list[Capture], problems: list[Problem]) -> list[list[Capture]]:
    """`captures` are in order of start, and so is each run."""
    runs = [_Run()]
    bursts = _bursts(captures)
    last_burst = {_process(c): number for number, (_, burst) in enumerate(bursts) for c in burst}
    for number, (pause_ns, burst) in enumerate(bursts):
        run = runs[-1]
        pairs = run.successions(burst)
        goes_on = any(_process(capture) in run.processes for capture in burst)
        # Two groups that take turns also swap processes, but the first group comes back.
        replaced = not goes_on and any(
            None not in (old.pid, new.pid) and last_burst[_process(old)] < number for old, new in pairs
        )
        steps = [(old.facts.step, new.facts.step) for old, new in pairs]
        resumed = any(old is not None and new is not None and new > old for old, new in steps)
        kind, message = UNRELATED, None
        if evidence := next(filter(None, (_restart(old, new) for old, new in pairs)), None):
            message = f"{evidence}, so it belongs to another run"
        elif replaced and resumed:
            kind, message = "resumed_run", "new processes go on with later steps, as after a restart"
        elif replaced:
            evidence = message = "its rank is now another process, so it belongs to another run"
        elif run.captures and not goes_on and pause_ns > _suspect_pause_ns(run.hosts, burst):
            message = "no process is known to go on, so it may belong to another run, or its clock is off"
        if evidence:
            runs.append(_Run())
            message = f"{message}, whose lanes are named run{len(runs)}-…; load one run at a time"
        if message:
            message = f"starts after a pause of {_pause(pause_ns)}; {message}"
            problems.append(Problem(burst[0].path, kind, 1, message, Severity.WARNING))
        runs[-1].add(burst)
    return [run.captures for run in runs]


def _bursts(captures: list[Capture]) -> list[tuple[int, list[Capture]]]:
    """The stretches between long pauses, each with the pause before it."""
    bursts: list[tuple[int, list[Capture]]] = []
    end_ns, latest = 0, dict[tuple[object, ...], Capture]()
    for capture in captures:
        pause_ns, previous = capture.start_ns - end_ns, latest.get(_slot(capture))
        if (
            not bursts
            or pause_ns >= _RESTART_NS
            or (pause_ns > 0 and previous and _repeats(previous, capture))
        ):
            bursts.append((pause_ns, []))
            latest = {}
        bursts[-1][1].append(capture)
        latest[_slot(capture)] = capture
        end_ns = max(end_ns, capture.end_ns)
    return bursts


def _restart(old: Capture, new: Capture) -> str | None:
    """Evidence that holds even where a container gives every run the same process ids."""
    if _process(old) != _process(new) and old.facts.worker is None and old.facts.step is None:
        return None  # perhaps two groups
    sizes = [c.world_size for c in (old, new)]
    if all(sizes) and sizes[0] != sizes[1]:
        return f"the world size changes from {sizes[0]} to {sizes[1]}"
    before, after = old.facts.step, new.facts.step
    if before is None or after is None:
        return None
    # Only verl's own file names promise one capture for a step.
    may_repeat = new.facts.continues_step or new.facts.rank is None
    may_repeat |= new.facts.stage in (ROLLOUT, *MINI_BATCH_STAGES)
    return f"step {after} comes again after step {before}" if after < before + (not may_repeat) else None


def _suspect_pause_ns(earlier_hosts: set[str], captures: list[Capture]) -> int:
    hosts = {capture.host for capture in captures if capture.host}
    # Another host's clock may be a time zone away.
    return 27 * _HOUR_NS if hosts and earlier_hosts and hosts.isdisjoint(earlier_hosts) else _HOUR_NS


def _pause(time_ns: int) -> str:
    for unit, unit_ns in (("days", 24 * _HOUR_NS), ("hours", _HOUR_NS), ("minutes", 60 * _SECOND_NS)):
        if time_ns >= 2 * unit_ns:
            return f"{time_ns // unit_ns:,} {unit}"
    return f"{time_ns // _SECOND_NS} s"
