"""Makes a set of captures fit together: each one once, and all on one clock."""

from dataclasses import replace

from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import duration
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.loader.discover import natural_order

_DAY_NS = 24 * 3600 * 10**9
_EARLIEST_EPOCH_NS = 10**17  # 1973: a time before this counts from some base


def reconcile(captures: list[Capture]) -> tuple[list[Capture], list[Problem]]:
    """The distinct captures in order of start."""
    problems: list[Problem] = []
    captures = _distinct(_with_bases(captures, problems), problems)
    captures.sort(key=lambda capture: capture.start_ns)
    latest_ns = captures[0].end_ns if captures else 0
    for capture in captures:
        if capture.start_ns - latest_ns > _DAY_NS:
            hours = (capture.start_ns - latest_ns) * 24 // _DAY_NS
            message = (
                f"starts {hours:,} hours after every earlier capture ended, so it may belong to another run"
            )
            problems.append(Problem(capture.path, "unrelated_run", 1, message, Severity.WARNING))
        latest_ns = max(latest_ns, capture.end_ns)
    return captures, problems


def _with_bases(captures: list[Capture], problems: list[Problem]) -> list[Capture]:
    """Older traces end with their base time, so a cut file loses it. Its siblings have the same."""
    start_by_base = {c.offset_ns: c.start_ns for c in captures if c.digest.base_ns}
    result = []
    for capture in captures:
        if capture.digest.partial and capture.start_ns < _EARLIEST_EPOCH_NS:
            distances = {base: abs(base + capture.start_ns - start) for base, start in start_by_base.items()}
            base_ns = min(distances, key=distances.__getitem__, default=None)
            if base_ns is not None and distances[base_ns] < _DAY_NS:
                capture = replace(capture, offset_ns=base_ns)
                message = (
                    f"its base time was lost; used that of a capture {duration(distances[base_ns])} away"
                )
            else:
                message = "its base time was lost, so its clock cannot be compared with other captures'"
            problems.append(Problem(capture.path, "base_time_lost", 1, message, Severity.WARNING))
        result.append(capture)
    return result


def _distinct(captures: list[Capture], problems: list[Problem]) -> list[Capture]:
    originals: dict[tuple[object, ...], list[Capture]] = {}
    # The copy whose path says the most is the one to keep.
    for capture in sorted(
        captures, key=lambda c: (_named(c).count(None), len(c.path), natural_order(c.path))
    ):
        digest = capture.digest
        key = (digest.fingerprint, digest.events, capture.start_ns, digest.identity.rank, digest.identity.pid)
        same_events = originals.setdefault((*key, digest.identity.host), [])
        original = next((other for other in same_events if _names_agree(capture, other)), None)
        if original:
            problems.append(
                Problem(capture.path, "duplicate", 1, f"a copy of {original.path}", Severity.NOTE)
            )
        else:
            same_events.append(capture)
    return sorted((c for group in originals.values() for c in group), key=lambda c: natural_order(c.path))


def _named(capture: Capture) -> tuple[object, ...]:
    facts = capture.facts
    return facts.rank, facts.local_rank, facts.replica, facts.stage, facts.step


def _names_agree(one: Capture, other: Capture) -> bool:
    return all(a is None or b is None or a == b for a, b in zip(_named(one), _named(other), strict=True))
