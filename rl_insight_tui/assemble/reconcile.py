"""Makes a set of captures fit together: each one once, and all on one clock."""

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
from rl_insight_tui.loader.discovery.walk import natural_order
from rl_insight_tui.loader.load import Loaded

_NO_KERNELS = "device_not_recorded"  # a kind of problem


def reconcile(captures: list[Capture]) -> tuple[list[Capture], list[Problem]]:
    """The distinct captures in order of start."""
    problems: list[Problem] = []
    captures = _copies_as_replicas([_with_true_name(capture) for capture in captures])
    captures = _without_other_forms(_distinct(_with_bases(captures, problems), problems), problems)
    return sorted(captures, key=lambda capture: capture.start_ns), list(dict.fromkeys(problems))


def with_sleeping_replicas(loaded: Loaded) -> Loaded:
    """Replicas share their profiler's settings. So one with no kernels, beside one that has some, slept.

    Its states are then known, although its own events tell none: it was idle.
    """
    engines = [capture for capture in loaded.captures if capture.facts.replica is not None]
    blind = {problem.path for problem in loaded.problems if problem.kind == _NO_KERNELS}
    asleep = {c.path for c in engines} & blind if any(c.digest.compute_ns for c in engines) else set()
    captures = [
        replace(c, digest=msgspec.structs.replace(c.digest, unknown=None, has_states=True))
        if c.path in asleep or ASLEEP in c.digest.attachments
        else c
        for c in loaded.captures
    ]
    problems = [each for each in loaded.problems if each.kind != _NO_KERNELS or each.path not in asleep]
    return replace(loaded, captures=captures, problems=problems)


def _with_true_name(capture: Capture) -> Capture:
    """A name only looks like `host_pid` if the number is not the process id that the file holds."""
    facts, pid = capture.facts, capture.digest.identity.pid
    if facts.host is None or pid in (None, facts.pid):
        return capture
    return replace(capture, facts=replace(facts, host=None, pid=None))


def _copies_as_replicas(captures: list[Capture]) -> list[Capture]:
    """An engine's data-parallel copies that each count their ranks from 0 are replicas in all but name."""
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
    """Older traces end with their base time, so a cut file loses it. Its siblings have the same."""
    starts_by_base: defaultdict[int, list[int]] = defaultdict(list)
    for capture in sorted(captures, key=lambda capture: capture.start_ns):
        if capture.digest.base_ns:
            starts_by_base[capture.offset_ns].append(capture.digest.start_ns)
    result = []
    for capture in captures:
        digest = capture.digest
        if digest.base_ns is None and digest.partial and digest.start_ns < EARLIEST_EPOCH_NS:
            nearest = ((_distance(digest.start_ns, starts), base) for base, starts in starts_by_base.items())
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


def _distinct(captures: list[Capture], problems: list[Problem]) -> list[Capture]:
    originals: dict[tuple[object, ...], list[Capture]] = {}
    # The copy whose path says the most is the one to keep.
    for capture in sorted(
        captures, key=lambda c: (_named(c).count(None), len(c.path), natural_order(c.path))
    ):
        digest = capture.digest
        key = (digest.fingerprint, digest.events, capture.start_ns, digest.identity.rank, digest.identity.pid)
        same_events = originals.setdefault((*key, digest.identity.host, digest.identity.lane), [])
        original = next((other for other in same_events if _names_agree(capture, other)), None)
        if original:
            problems.append(
                Problem(capture.path, "duplicate", 1, f"a copy of {original.path}", Severity.NOTE)
            )
        else:
            same_events.append(capture)
    return sorted((c for group in originals.values() for c in group), key=lambda c: natural_order(c.path))


def _without_other_forms(captures: list[Capture], problems: list[Problem]) -> list[Capture]:
    """Drops a text export beside its database, and a cut copy beside the whole file."""
    if len({(capture.digest.format, capture.digest.partial) for capture in captures}) < 2:
        return captures
    kept: defaultdict[int | None, list[Capture]] = defaultdict(list)  # by process id
    dropped = set()
    for capture in sorted(captures, key=lambda c: (c.digest.partial, c.digest.format, -c.digest.events)):
        own = kept[capture.digest.identity.pid]
        if original := next((other for other in own if _is_other_form(capture, other)), None):
            message = f"the same recording as {original.path}, which is used instead"
            problems.append(Problem(capture.path, "duplicate", 1, message, Severity.NOTE))
            dropped.add(capture)
        else:
            own.append(capture)
    return [capture for capture in captures if capture not in dropped]


def _is_other_form(capture: Capture, better: Capture) -> bool:
    one, other = capture.digest, better.digest
    if one.format == other.format and not one.partial:
        return False
    shared_ns = min(capture.end_ns, better.end_ns) - max(capture.start_ns, better.start_ns)
    if 2 * shared_ns < min(one.end_ns - one.start_ns, other.end_ns - other.start_ns):
        return False
    stated = ((one.identity.rank, other.identity.rank), (one.identity.host, other.identity.host))
    if not _names_agree(capture, better) or any(None not in pair and pair[0] != pair[1] for pair in stated):
        return False
    if one.format != other.format:
        return one.identity.pid is not None and one.format.split("-")[0] == other.format.split("-")[0]
    # Process ids repeat between hosts, so a cut copy must also share its original's name or first events.
    return capture.path.rpartition(".json")[0] == better.path.rpartition(".json")[0] != "" or (
        one.opening == other.opening and one.identity.pid is not None and one.identity.rank is not None
    )


def _named(capture: Capture) -> tuple[object, ...]:
    facts = capture.facts
    place = facts.rank, facts.local_rank, facts.replica, facts.engine_copy
    return *place, facts.worker, facts.stage, facts.step


def _names_agree(one: Capture, other: Capture) -> bool:
    return all(a is None or b is None or a == b for a, b in zip(_named(one), _named(other), strict=True))
