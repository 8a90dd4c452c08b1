"""Decides which captures ran on the same device, and so share a lane."""

from collections import Counter, defaultdict
from itertools import compress

import msgspec

from rl_insight_tui.assemble.ranks import (
    by_engine,
    evidence_apart,
    global_ranks,
    may_share,
    other_processes,
    shared_compute,
    split_concurrent,
)
from rl_insight_tui.assemble.thresholds import MAX_LANES, MAX_RIVALS, MAX_SHARED_OVERLAP
from rl_insight_tui.base.problems import InputError, Problem, Severity
from rl_insight_tui.base.text import number_ranges, plural
from rl_insight_tui.formats.chrome.generic import NAME as CHROME
from rl_insight_tui.formats.model import Numbering
from rl_insight_tui.frameworks.registry import framework_named
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.loader.discovery.walk import natural_order
from rl_insight_tui.loader.options import LoadOptions

TRAIN_POOL, ROLLOUT_POOL = "train", "rollout"
MISSING_RANKS = "missing_ranks"  # a kind of problem


class PlacedLane(msgspec.Struct):
    """The captures of one lane, in order of start."""

    pool: str
    rank: int | None
    captures: list[Capture] = []
    label: str = ""

    @property
    def host(self) -> str | None:
        stated = (capture.summary.identity.host for capture in self.captures)
        named = (capture.host for capture in self.captures)
        return next(filter(None, stated), None) or next(filter(None, named), None)


class Placement(msgspec.Struct):
    lanes: list[PlacedLane]
    inferences: list[str]
    problems: list[Problem]


def place(captures: list[Capture], options: LoadOptions) -> Placement:
    """Puts captures, which come in order of start, on their lanes."""
    result = Placement([], [], [])
    unnamed = [capture for capture in captures if capture.summary.identity.lane is None]
    if unnamed:
        result.lanes = _place_run(unnamed, options, result.inferences)
        _label(result.lanes)
        result.problems += _rank_problems(result.lanes)
    result.lanes += _named_lanes(captures, {lane.label for lane in result.lanes})
    if len(result.lanes) > MAX_LANES:
        message = f"the captures make more than the limit of {MAX_LANES:,} lanes; name fewer paths"
        raise InputError("over_limit", message)
    result.inferences = list(dict.fromkeys(result.inferences))
    return result


def _named_lanes(captures: list[Capture], taken: set[str]) -> list[PlacedLane]:
    """Returns the lanes that their formats have named."""
    lanes: dict[str, PlacedLane] = {}
    repeats: Counter[str] = Counter()
    for capture in captures:
        identity = capture.summary.identity
        if identity.lane is not None:
            label = f"{identity.lane}#{capture.summary.format}" if identity.lane in taken else identity.lane
            # Names in a Chrome trace are not unique, and AReaL's clock starts again with its process.
            if (
                capture.summary.format == CHROME
                and label in lanes
                and capture.start_ns < lanes[label].captures[-1].end_ns
            ):
                repeats[label] += 1
                label = f"{label}#{repeats[label] + 1}"
            lane = lanes.setdefault(
                label, PlacedLane(identity.pool or TRAIN_POOL, identity.rank, label=label)
            )
            lane.captures.append(capture)
    return sorted(lanes.values(), key=lambda lane: (lane.pool, natural_order(lane.label)))


def _place_run(captures: list[Capture], options: LoadOptions, inferences: list[str]) -> list[PlacedLane]:
    ranks = global_ranks(captures, inferences)
    lanes = _group_by_device([c for c in captures if c.facts.replica is None], ranks, TRAIN_POOL, inferences)
    _pools_by_role(lanes)
    if engines := by_engine(captures):
        main = None if None in engines else min(engines, key=str)
        engine_lanes = _group_by_device(engines.pop(main), ranks, ROLLOUT_POOL, inferences)
        lanes = _join_trainers(lanes, engine_lanes, options, inferences)
    for engine, own in engines.items():
        lanes += _group_by_device(own, ranks, f"{engine}-{ROLLOUT_POOL}", inferences)
    lanes.sort(
        key=lambda lane: (lane.host or "", lane.captures[0].pid or 0) if lane.rank is None else ("", 0)
    )
    return sorted(
        lanes, key=lambda s: (s.pool != ROLLOUT_POOL, s.pool != TRAIN_POOL, s.pool, s.rank is None, s.rank)
    )


def _pools_by_role(lanes: list[PlacedLane]) -> None:
    """Makes a pool of the workers that only generate, or that have one other role beside the actors."""
    roles = [{capture.facts.worker or "" for capture in lane.captures} for lane in lanes]
    has_actors = any(capture.facts.trains_policy for lane in lanes for capture in lane.captures)
    for lane, (role, *others) in zip(lanes, roles, strict=True):
        is_apart = role == ROLLOUT_POOL or (has_actors and role and not lane.captures[0].facts.trains_policy)
        if lane.pool == TRAIN_POOL and is_apart and not others:
            lane.pool = role


def _are_beyond(engines: list[PlacedLane], trainers: list[PlacedLane]) -> list[bool]:
    """Whether each engine is numbered after the trainers' devices, as a pool is after sleeping replicas."""
    size = max((capture.world_size or 0 for lane in trainers for capture in lane.captures), default=0)
    last = max((lane.rank or 0 for lane in trainers), default=0)
    later = [lane for lane in engines if (lane.rank or 0) > last]
    # Where no file gives the trainers' number, an engine that computes while they do is none of theirs.
    is_apart = {
        id(lane): lane.rank is not None and lane.rank >= size
        if size
        else shared_compute(trainers[0].captures, lane.captures) > MAX_SHARED_OVERLAP
        for lane in (later if trainers else ())
    }
    return [is_apart.get(id(lane), False) for lane in engines]


def _join_trainers(
    lanes: list[PlacedLane], engine_lanes: list[PlacedLane], options: LoadOptions, inferences: list[str]
) -> list[PlacedLane]:
    trainers: defaultdict[int | None, list[PlacedLane]] = defaultdict(list)
    for lane in lanes:
        trainers[lane.rank].append(lane)
    beyond = _are_beyond(engine_lanes, [] if options.placement else lanes)
    own_pool = list(compress(engine_lanes, beyond))
    engine_lanes = [lane for lane, is_beyond in zip(engine_lanes, beyond, strict=True) if not is_beyond]
    first_group = [lane for lane in engine_lanes if lane.pool == ROLLOUT_POOL]
    colocated = bool(first_group) and _is_colocated(first_group, trainers, options, inferences)
    if own_pool and (colocated or not first_group):
        ranks = number_ranges(lane.rank for lane in own_pool if lane.rank is not None)
        inferences.append(
            f"Rollout ranks {ranks} have their own devices, since they come after the trainers'."
        )
    lanes += own_pool
    for lane in engine_lanes:
        if colocated and lane.pool == ROLLOUT_POOL:
            if trainers[lane.rank]:
                shared = trainers[lane.rank][0]
                shared.captures = sorted(shared.captures + lane.captures, key=lambda c: c.start_ns)
                continue
            lane.pool = TRAIN_POOL
        lanes.append(lane)
    return lanes


def _family(capture: Capture) -> tuple[object, ...]:
    """Returns what the processes of one group tend to have in common."""
    folder = capture.source.path.parent
    folder = folder if capture.facts.replica is None else folder.parent
    return capture.facts.worker, capture.world_size, folder


def _group_by_device(
    captures: list[Capture], ranks: dict[Capture, int | None], pool: str, inferences: list[str]
) -> list[PlacedLane]:
    """Groups captures by rank, and splits them again wherever one rank number stands for several devices."""
    by_process: defaultdict[object, list[Capture]] = defaultdict(list)
    for capture in captures:
        process = (capture.host, capture.pid)
        by_process[ranks[capture], process, capture.path if process == (None, None) else None].append(capture)
    groups = [group for own in by_process.values() for group in split_concurrent(own)]
    # Placing one family after another gives every rank the same first group, whoever started first.
    families: Numbering[tuple[object, ...]] = Numbering()
    groups.sort(key=lambda group: (not group[0].facts.trains_policy, families[_family(group[0])]))
    by_rank: defaultdict[object, list[PlacedLane]] = defaultdict(list)
    shared_ranks = set()
    for group in groups:
        first, rank = group[0], ranks[group[0]]
        rivals = by_rank[(first.host, first.pid, first.pid is None and first.path) if rank is None else rank]
        lane = next((lane for lane in rivals[:MAX_RIVALS] if may_share(lane.captures, group)), None)
        if lane is None:
            name = pool
            if rivals and rank is not None:
                is_new_name = all(
                    r.captures[0].facts.worker != first.facts.worker for r in rivals[:MAX_RIVALS]
                )
                name = first.facts.worker if first.facts.worker and is_new_name else pool
                name = f"{name}{len(rivals) + 1}" if name in (pool, TRAIN_POOL) else name
            rivals.append(lane := PlacedLane(name, rank))
        elif rank is not None and other_processes(lane.captures[0], first):
            shared_ranks.add(rank)
        lane.captures = sorted(lane.captures + group, key=lambda capture: capture.start_ns)
    if shared_ranks:
        inferences.append(
            f"Several processes are {pool} rank {number_ranges(shared_ranks)}. Those of one rank share "
            "a lane, since neither hosts nor simultaneous work show that they had different devices."
        )
    return [lane for rivals in by_rank.values() for lane in rivals]


def _is_colocated(
    engines: list[PlacedLane],
    trainers: dict[int | None, list[PlacedLane]],
    options: LoadOptions,
    inferences: list[str],
) -> bool:
    """Gives one answer for the whole run, since verl places all replicas alike."""
    if options.placement:
        inferences.append(f"Rollout is {options.placement}, as --placement says.")
        return options.placement == "colocated"
    if not any(trainers.values()):
        return False
    pairs = [(engine, trainers[engine.rank][0]) for engine in engines if trainers[engine.rank]]
    evidence = [
        found for engine, trainer in pairs if (found := evidence_apart(trainer.captures, engine.captures))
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


def _label(lanes: list[PlacedLane]) -> None:
    used: Counter[str] = Counter()
    for lane in lanes:
        pid = lane.captures[0].pid
        name = f"r{lane.rank}" if lane.rank is not None else "lane" if pid is None else f"pid{pid}"
        name = name if lane.pool == TRAIN_POOL else f"{lane.pool}-{name}"
        used[name] += 1
        lane.label = name if used[name] == 1 else f"{name}#{used[name]}"


def _rank_problems(lanes: list[PlacedLane]) -> list[Problem]:
    problems = []
    trained = {lane.rank for lane in lanes if lane.pool == TRAIN_POOL}
    for lane in lanes:
        path = lane.captures[0].path
        if lane.rank is None:
            message = f"neither its name nor its content gives a rank, so its lane is {lane.label}"
            problems.append(Problem(path, "no_rank", 1, message, Severity.NOTE))
        elif lane.pool not in (TRAIN_POOL, ROLLOUT_POOL) and (lane.rank in trained or not trained):
            message = f"another device is also rank {lane.rank}, so this one has its own lane, {lane.label}"
            problems.append(Problem(path, "repeated_rank", 1, message, Severity.NOTE))
    trainers = [lane for lane in lanes if lane.pool == TRAIN_POOL and lane.rank is not None]
    own = [capture for lane in trainers for capture in lane.captures if capture.facts.replica is None]
    world_size = max((c.world_size or 0 for c in own), default=0)
    # One numbering may run through several roles.
    workers = [lane for lane in lanes if any(c.facts.replica is None for c in lane.captures)]
    counted = [*trainers, *(lane for lane in workers if lane.rank not in trained)]
    present = {lane.rank for lane in counted if lane.rank is not None and lane.rank < world_size}
    if len(present) < world_size:
        message = f"ranks are missing: of {world_size}, only these have a capture: {number_ranges(present)}"
        if advice := framework_named(own[0].facts.framework).hints.get("all_ranks"):
            message += f". {advice}"
        problems.append(
            Problem(own[0].path, MISSING_RANKS, world_size - len(present), message, Severity.NOTE)
        )
    return problems
