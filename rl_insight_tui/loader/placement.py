"""Decides which captures ran on the same device, and so share a lane."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import number_ranges, percent, plural
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.loader.ranks import global_ranks

TRAIN_POOL, ROLLOUT_POOL = "train", "rollout"
# Processes that take turns on a device still overlap a little, at weight sync and by clock error.
MAX_SHARED_OVERLAP = 0.1


@dataclass
class Seat:
    """The captures of one lane, in order of start."""

    pool: str
    rank: int | None
    captures: list[Capture] = field(default_factory=list)
    label: str = ""

    @property
    def host(self) -> str | None:
        stated = (capture.digest.identity.host for capture in self.captures)
        named = (capture.host for capture in self.captures)
        return next(filter(None, stated), None) or next(filter(None, named), None)


@dataclass
class Placement:
    seats: list[Seat]
    inferences: list[str]
    problems: list[Problem]


def place(captures: list[Capture], options: LoadOptions) -> Placement:
    """`captures` are in order of start."""
    result = Placement([], [], [])
    ranks = global_ranks(captures, result.inferences)
    engines = [capture for capture in captures if capture.facts.replica is not None]
    seats = _seat([c for c in captures if c.facts.replica is None], ranks, TRAIN_POOL)
    if engines:
        trainers: defaultdict[int | None, list[Seat]] = defaultdict(list)
        for seat in seats:
            trainers[seat.rank].append(seat)
        engine_seats = _seat(engines, ranks, ROLLOUT_POOL)
        colocated = _is_colocated(engine_seats, trainers, options, result.inferences)
        joined: set[int | None] = set()
        for seat in engine_seats:
            if colocated and seat.rank not in joined and trainers[seat.rank]:
                shared = trainers[seat.rank][0]
                shared.captures = sorted(shared.captures + seat.captures, key=lambda c: c.start_ns)
            else:
                seat.pool = TRAIN_POOL if colocated and seat.rank not in joined else seat.pool
                seats.append(seat)
            joined.add(seat.rank)
    result.seats = sorted(
        seats, key=lambda s: (s.pool != ROLLOUT_POOL, s.pool != TRAIN_POOL, s.pool, s.rank is None, s.rank)
    )
    _label(result.seats)
    result.problems = _rank_problems(result.seats, options)
    return result


def _seat(captures: list[Capture], ranks: dict[Capture, int | None], pool: str) -> list[Seat]:
    """Group by rank, then apart again wherever one rank number stands for several devices."""
    by_process: defaultdict[object, list[Capture]] = defaultdict(list)
    for capture in captures:
        process = (capture.host, capture.pid)
        by_process[ranks[capture], process, capture.path if process == (None, None) else None].append(capture)
    by_rank: defaultdict[object, list[Seat]] = defaultdict(list)
    for own in by_process.values():
        rank = ranks[own[0]]
        rivals = by_rank[(own[0].host, own[0].pid) if rank is None else rank]
        for group in _split_concurrent(own):
            seat = next((seat for seat in rivals if not _evidence_apart(seat.captures, group)), None)
            if seat is None:
                worker = group[0].facts.worker
                is_other_group = rivals and rank is not None
                has_own_name = worker and worker != rivals[0].captures[0].facts.worker if rivals else False
                name = str(worker) if has_own_name else f"{pool}{len(rivals) + 1}"
                rivals.append(seat := Seat(name if is_other_group else pool, rank))
            seat.captures = sorted(seat.captures + group, key=lambda capture: capture.start_ns)
    return [seat for rivals in by_rank.values() for seat in rivals]


def _split_concurrent(captures: list[Capture]) -> list[list[Capture]]:
    """Containers reuse process ids, but one process never records two captures at once."""
    groups: list[list[Capture]] = []
    for capture in captures:
        group = next((g for g in groups if _overlap(g[-1:], [capture]) <= MAX_SHARED_OVERLAP), None)
        if group is None:
            groups.append(group := [])
        group.append(capture)
    return groups


def _evidence_apart(these: list[Capture], those: list[Capture]) -> str | None:
    """What shows that two sets of captures ran on different devices."""
    hosts = [{_short_host(c.host) for c in captures if c.host} for captures in (these, those)]
    if all(hosts) and hosts[0].isdisjoint(hosts[1]):
        return "they ran on other hosts"
    overlap = _overlap(these, those)
    return (
        f"{percent(overlap)} of their compute ran at the same time" if overlap > MAX_SHARED_OVERLAP else None
    )


def _short_host(host: str) -> str:
    """One producer may write a host's full name, and another only its first label."""
    return host if host[0].isdigit() else host.partition(".")[0].lower()


def _overlap(these: list[Capture], those: list[Capture]) -> float:
    """Simultaneous compute, as a share of the lesser side's. Both lists are in order of start."""
    both_ns, first = 0, 0
    for one in these:
        while first < len(those) and those[first].end_ns <= one.start_ns:
            first += 1
        for index in range(first, len(those)):
            other = those[index]
            if other.start_ns >= one.end_ns:
                break
            if one.digest.host_only == other.digest.host_only:  # operators are no evidence about a device
                both_ns += (one.work[0] & other.work[0].shifted(other.offset_ns - one.offset_ns)).total_ns
    if not both_ns:
        return 0.0
    return both_ns / min(sum(capture.work[0].total_ns for capture in side) for side in (these, those))


def _is_colocated(
    engines: list[Seat], trainers: dict[int | None, list[Seat]], options: LoadOptions, inferences: list[str]
) -> bool:
    """One answer for the run, since verl places all replicas alike."""
    if options.placement:
        inferences.append(f"Rollout is {options.placement}, as --placement says.")
        return options.placement == "colocated"
    if not any(trainers.values()):
        return False
    pairs = [(engine, trainers[engine.rank][0]) for engine in engines if trainers[engine.rank]]
    evidence = [
        found for engine, trainer in pairs if (found := _evidence_apart(trainer.captures, engine.captures))
    ]
    if evidence and 2 * len(evidence) >= len(pairs):
        inferences.append(
            f"Rollout has its own devices: for {len(evidence)} of {plural(len(pairs), 'rank')} that "
            f"both pools have, {evidence[0]}. --placement overrides this."
        )
        return False
    inferences.append(
        "Rollout shares the trainers' devices: neither hosts nor simultaneous compute show otherwise. "
        "--placement overrides this."
    )
    return True


def _label(seats: list[Seat]) -> None:
    used: Counter[str] = Counter()
    for seat in seats:
        pid = seat.captures[0].pid
        name = f"r{seat.rank}" if seat.rank is not None else "lane" if pid is None else f"pid{pid}"
        name = name if seat.pool == TRAIN_POOL else f"{seat.pool}-{name}"
        used[name] += 1
        seat.label = name if used[name] == 1 else f"{name}#{used[name]}"


def _rank_problems(seats: list[Seat], options: LoadOptions) -> list[Problem]:
    problems = []
    for seat in seats:
        path = seat.captures[0].path
        if seat.rank is None:
            message = f"neither its name nor its content gives a rank, so its lane is {seat.label}"
            problems.append(Problem(path, "no_rank", 1, message, Severity.NOTE))
        elif seat.pool not in (TRAIN_POOL, ROLLOUT_POOL):
            message = f"another device is also rank {seat.rank}, so this one has its own lane, {seat.label}"
            problems.append(Problem(path, "repeated_rank", 1, message, Severity.NOTE))
    trainers = [seat for seat in seats if seat.pool == TRAIN_POOL and seat.rank is not None]
    own = [capture for seat in trainers for capture in seat.captures if capture.facts.replica is None]
    world_size = max((c.facts.world_size or c.digest.identity.world_size or 0 for c in own), default=0)
    present = {seat.rank for seat in trainers if seat.rank is not None and seat.rank < world_size}
    if not options.filters and len(present) < world_size:
        message = f"only {len(present)} of {world_size} ranks have a capture: {number_ranges(present)}"
        problems.append(
            Problem(own[0].path, "missing_ranks", world_size - len(present), message, Severity.NOTE)
        )
    return problems
