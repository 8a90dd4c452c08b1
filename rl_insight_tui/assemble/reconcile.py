"""Corrects what a capture says of itself by what the others say: its name, its base time and its states."""

from bisect import bisect
from collections import defaultdict
from dataclasses import replace

import msgspec

from rl_insight_tui.assemble.ranks import own_rank
from rl_insight_tui.assemble.thresholds import BASE_TIME_REACH_NS
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import duration
from rl_insight_tui.formats.exported.rows import ASLEEP
from rl_insight_tui.formats.times import EARLIEST_EPOCH_NS
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.loader.load import Loaded

_NO_KERNELS = "device_not_recorded"  # a kind of problem


def reconciled(loaded: Loaded) -> Loaded:
    problems = list(loaded.problems)
    captures = _copies_as_replicas([_with_true_name(capture) for capture in loaded.captures])
    return _with_sleeping_replicas(
        replace(loaded, captures=_with_bases(captures, problems), problems=problems)
    )


def _with_sleeping_replicas(loaded: Loaded) -> Loaded:
    """Replicas share their profiler's settings. So one with no kernels, beside one that has some, slept.

    Its states are then known, although its own events tell none: it was idle.
    """
    engines = [capture for capture in loaded.captures if capture.facts.replica is not None]
    blind = {problem.path for problem in loaded.problems if problem.kind == _NO_KERNELS}
    asleep = {c.path for c in engines} & blind if any(c.summary.compute_ns for c in engines) else set()
    captures = [
        replace(c, summary=msgspec.structs.replace(c.summary, unknown=None, has_states=True))
        if c.path in asleep or ASLEEP in c.summary.attachments
        else c
        for c in loaded.captures
    ]
    problems = [each for each in loaded.problems if each.kind != _NO_KERNELS or each.path not in asleep]
    return replace(loaded, captures=captures, problems=problems)


def _with_true_name(capture: Capture) -> Capture:
    """Drops a host and a process id that were misread from a name.

    A name only looks like `host_pid` if the number is not the process id that the file holds.
    """
    facts, pid = capture.facts, capture.summary.identity.pid
    if facts.host is None or pid in (None, facts.pid):
        return capture
    return replace(capture, facts=replace(facts, host=None, pid=None))


def _copies_as_replicas(captures: list[Capture]) -> list[Capture]:
    """Treats an engine's data-parallel copies as replicas, if each counts its ranks from 0."""
    copies = {c for c in captures if c.facts.engine_copy is not None and c.facts.replica is None}
    claims = {(own_rank(capture), capture.facts.engine_copy) for capture in copies}
    if len(claims) == len({rank for rank, _ in claims}):
        return captures
    return [
        replace(c, facts=replace(c.facts, replica=c.facts.engine_copy, engine_copy=None))
        if c in copies
        else c
        for c in captures
    ]


def _with_bases(captures: list[Capture], problems: list[Problem]) -> list[Capture]:
    """Gives a cut file the base time of its siblings. Older traces end with it, so a cut loses it."""
    starts_by_base: defaultdict[int, list[int]] = defaultdict(list)
    for capture in sorted(captures, key=lambda capture: capture.start_ns):
        if capture.summary.base_ns:
            starts_by_base[capture.offset_ns].append(capture.summary.start_ns)
    result = []
    for capture in captures:
        summary = capture.summary
        if summary.base_ns is None and summary.partial and summary.start_ns < EARLIEST_EPOCH_NS:
            nearest = ((_distance(summary.start_ns, starts), base) for base, starts in starts_by_base.items())
            distance_ns, base_ns = min(nearest, default=(BASE_TIME_REACH_NS, 0))
            if distance_ns < BASE_TIME_REACH_NS:
                capture = replace(capture, offset_ns=base_ns)
                message = f"its base time was lost; used that of a capture {duration(distance_ns)} away"
            else:
                message = "its base time was lost, so its clock cannot be compared with other captures'"
            problems.append(Problem(capture.path, "base_time_lost", 1, message, Severity.WARNING))
        result.append(capture)
    return result


def _distance(time_ns: int, sorted_ns: list[int]) -> int:
    index = bisect(sorted_ns, time_ns)
    return min(abs(time_ns - near_ns) for near_ns in sorted_ns[max(index - 1, 0) : index + 1])
