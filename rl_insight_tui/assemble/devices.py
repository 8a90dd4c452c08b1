"""The evidence that two sets of captures ran on different devices."""

from rl_insight_tui.assemble.thresholds import MAX_RIVALS, MAX_SHARED_OVERLAP
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import percent
from rl_insight_tui.loader.capture import Capture


def other_processes(one: Capture, other: Capture) -> bool:
    return None not in (one.pid, other.pid) and one.pid != other.pid


def may_share(these: list[Capture], those: list[Capture]) -> bool:
    one, other = these[0], those[0]
    # verl runs the roles of one device in one process. Only an engine, which names its files its
    # own way, is a second process there.
    if other_processes(one, other) and (one.facts.rank is None) == (other.facts.rank is None):
        workers = {one.facts.worker, other.facts.worker}
        if None not in workers and len(workers) > 1:
            return False
        spans = Intervals.covering(these), Intervals.covering(those)
        if (spans[0] & spans[1]).total_ns > MAX_SHARED_OVERLAP * min(span.total_ns for span in spans):
            return False
    return not evidence_apart(these, those)


def split_concurrent(captures: list[Capture]) -> list[list[Capture]]:
    """Containers reuse process ids, but one process never records two captures at once."""
    groups: list[list[Capture]] = []
    for capture in captures:
        group = next(
            (g for g in groups[:MAX_RIVALS] if shared_compute(g[-1:], [capture]) <= MAX_SHARED_OVERLAP), None
        )
        if group is None:
            groups.append(group := [])
        group.append(capture)
    return groups


def evidence_apart(these: list[Capture], those: list[Capture]) -> str | None:
    """What shows that two sets of captures ran on different devices."""
    hosts = [{_short_host(c.host) for c in captures if c.host} for captures in (these, those)]
    if all(hosts) and hosts[0].isdisjoint(hosts[1]):
        return "they ran on other hosts"
    overlap = shared_compute(these, those)
    return (
        f"{percent(overlap)} of their compute ran at the same time" if overlap > MAX_SHARED_OVERLAP else None
    )


def _short_host(host: str) -> str:
    """One producer may write a host's full name, and another only its first label."""
    return host if host[0].isdigit() else host.partition(".")[0].lower()


def shared_compute(these: list[Capture], those: list[Capture]) -> float:
    """Simultaneous compute, as a share of the lesser side's. Both lists are in order of start."""
    both_ns, first = 0, 0
    for one in these:
        while first < len(those) and those[first].end_ns <= one.start_ns:
            first += 1
        for index in range(first, len(those)):
            other = those[index]
            if other.start_ns >= one.end_ns:
                break
            if one.summary.host_only == other.summary.host_only:  # operators are no evidence about a device
                both_ns += (one.work()[0] & other.work()[0].shifted(other.offset_ns - one.offset_ns)).total_ns
    if not both_ns:
        return 0.0
    return both_ns / min(sum(capture.summary.compute_ns for capture in side) for side in (these, those))
