"""Each capture's global rank. Rollout engines count ranks per replica, so each has a rank 0."""

from collections import defaultdict

from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.text import plural
from rl_insight_tui.loader.capture import Capture


def global_ranks(captures: list[Capture], inferences: list[str]) -> dict[Capture, int | None]:
    ranks = {capture: own_rank(capture) for capture in captures}
    for engines in by_engine(captures).values():  # each group has its own replica size
        ranks |= _relocated_ranks([c for c in engines if c.facts.rank is not None], inferences)
        if unranked := [capture for capture in engines if capture.facts.rank is None]:
            ranks |= _engine_ranks(unranked, inferences)
    return ranks


def by_engine(captures: list[Capture]) -> dict[str | None, list[Capture]]:
    """Those of replicas."""
    return grouped((c for c in captures if c.facts.replica is not None), lambda c: c.facts.engine)


def own_rank(capture: Capture) -> int | None:
    candidates = (capture.facts.rank, capture.summary.identity.rank, capture.facts.local_rank)
    return next((rank for rank in candidates if rank is not None), None)


def _rank_in_engine(capture: Capture) -> int | None:
    stated = capture.summary.identity.rank
    return capture.facts.local_rank if stated is None else stated


def _relocated_ranks(engines: list[Capture], inferences: list[str]) -> dict[Capture, int]:
    """A global rank in a name is the replica's first plus the name's own, which repeats between copies."""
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
