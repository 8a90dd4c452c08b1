"""Which device a capture ran on: its global rank, and the evidence that two sets of captures differ.

Rollout engines count ranks for each replica, so every replica has a rank 0.
"""

from collections import defaultdict

from rl_insight_tui.assemble.thresholds import MAX_RIVALS, MAX_SHARED_OVERLAP
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.text import percent, plural
from rl_insight_tui.loader.capture import Capture


def global_ranks(captures: list[Capture], inferences: list[str]) -> dict[Capture, int | None]:
    ranks = {capture: own_rank(capture) for capture in captures}
    for engines in by_engine(captures).values():  # each group has its own replica size
        ranks |= _relocated_ranks([c for c in engines if c.facts.rank is not None], inferences)
        if unranked := [capture for capture in engines if capture.facts.rank is None]:
            ranks |= _engine_ranks(unranked, inferences)
    return ranks


def by_engine(captures: list[Capture]) -> dict[str | None, list[Capture]]:
    """Groups the captures of replicas by their engine."""
    return grouped((c for c in captures if c.facts.replica is not None), lambda c: c.facts.engine)


def own_rank(capture: Capture) -> int | None:
    candidates = (capture.facts.rank, capture.summary.identity.rank, capture.facts.local_rank)
    return next((rank for rank in candidates if rank is not None), None)


def _rank_in_engine(capture: Capture) -> int | None:
    stated = capture.summary.identity.rank
    return capture.facts.local_rank if stated is None else stated


def _relocated_ranks(engines: list[Capture], inferences: list[str]) -> dict[Capture, int]:
    """Returns new ranks for the engines, if the global ranks in their names repeat between copies.

    A global rank in a name is the replica's first rank plus the name's own.
    """
    claims = {(capture.facts.rank, capture.facts.engine_copy) for capture in engines}
    if len(claims) == len({rank for rank, _ in claims}):
        return {}
    inferences.append(
        "Global ranks repeat in the rollout's file names, so data-parallel copies were told apart."
    )
    return {
        capture: (capture.facts.rank or 0) - (capture.facts.local_rank or 0) + rank
        for capture, rank in _local_ranks(engines, inferences).items()
    }


def _engine_ranks(engines: list[Capture], inferences: list[str]) -> dict[Capture, int]:
    local = _local_ranks(engines, inferences)
    by_replica: defaultdict[int, set[int]] = defaultdict(set)
    for capture, rank in local.items():
        by_replica[capture.facts.replica or 0].add(rank)
    stated_size = max(capture.summary.identity.world_size or 0 for capture in engines)
    seen_size = max(local.values()) + 1
    widest = max(map(len, by_replica.values()))
    if len(by_replica) > 1 and all(rank // widest == n for n, ranks in by_replica.items() for rank in ranks):
        inferences.append(
            "Rollout ranks were taken as global, since each replica continues the previous one's."
        )
        return local
    size = max(stated_size, seen_size)
    evidence = "the engines' world size" if stated_size >= seen_size else "the ranks seen in the replicas"
    inferences.append(
        f"Rollout rank = replica x {size} + local rank, for {plural(len(by_replica), 'replica')}; "
        f"the replica size is from {evidence}."
    )
    return {capture: (capture.facts.replica or 0) * size + rank for capture, rank in local.items()}


def _local_ranks(engines: list[Capture], inferences: list[str]) -> dict[Capture, int]:
    known = {capture: rank for capture in engines if (rank := _rank_in_engine(capture)) is not None}
    # An engine's data-parallel copies may each count from 0 as well.
    copies: defaultdict[tuple[int | None, int], set[int | None]] = defaultdict(set)
    for capture, rank in known.items():
        copies[capture.facts.replica, rank].add(capture.facts.engine_copy)
    if any(len(each) > 1 for each in copies.values()):
        width = max(max(rank + 1, c.summary.identity.world_size or 0) for c, rank in known.items())
        known = {capture: (capture.facts.engine_copy or 0) * width + rank for capture, rank in known.items()}

    processes: defaultdict[int | None, dict[tuple[str, int], int]] = defaultdict(dict)
    for capture, rank in known.items():
        processes[capture.facts.replica][capture.host or "", capture.pid or 0] = rank
    unranked = [capture for capture in engines if capture not in known]
    for capture in sorted(unranked, key=lambda c: (c.host or "", c.pid or 0)):
        seen = processes[capture.facts.replica]
        known[capture] = seen.setdefault(
            (capture.host or "", capture.pid or 0), max(seen.values(), default=-1) + 1
        )
    if unranked:
        inferences.append(
            "Rollout captures that state no rank were numbered in order of host and process id."
        )
    return known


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
    """Returns what shows that two sets of captures ran on different devices."""
    hosts = [{_short_host(c.host) for c in captures if c.host} for captures in (these, those)]
    if all(hosts) and hosts[0].isdisjoint(hosts[1]):
        return "they ran on other hosts"
    overlap = shared_compute(these, those)
    return (
        f"{percent(overlap)} of their compute ran at the same time" if overlap > MAX_SHARED_OVERLAP else None
    )


def _short_host(host: str) -> str:
    """Returns a host's first label, since one producer may write its full name and another only that."""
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
