"""What a run had or asked for, beside how busy each pool was."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from rl_insight_tui.analysis.ray import actors as ray
from rl_insight_tui.analysis.scope import Scope
from rl_insight_tui.frameworks.rllib.actors import Role
from rl_insight_tui.frameworks.rllib.settings import CONFIG, LEARNERS, MAIN, RUNNERS, TrialConfig
from rl_insight_tui.frameworks.rllib.trial import Trial, describe_trial
from rl_insight_tui.loader.discovery.walk import Source
from rl_insight_tui.store.run import Lane, Run

_CONFIGURED_AS = {Role.RUNNER: RUNNERS, Role.LEARNER: LEARNERS, Role.ALGORITHM: MAIN}


def _trial_path(source: Source) -> str:
    return source.shown_path.rpartition("/")[0] or "."


def _configured_trials(run: Run) -> list[Trial]:
    """Returns a trial for each folder. Its params.json may be partial, so the fuller config wins."""
    found = [(each.source, each.read(CONFIG, TrialConfig)) for each in run.attachments]
    found += [(capture.source, capture.attachments.read(CONFIG, TrialConfig)) for capture in run.captures]
    folders: dict[str, TrialConfig] = {}
    for source, values in found:
        for stored in values:
            known = folders.setdefault(_trial_path(source), TrialConfig())
            less, more = sorted((known.config, stored.config), key=len)
            known.config, known.parameters = less | more, known.parameters | stored.parameters
    trials = [describe_trial(path, each.config, each.parameters) for path, each in sorted(folders.items())]
    return [trial for trial in trials if trial.settings or trial.model.parameters]


@dataclass(frozen=True)
class Pool:
    name: str
    lanes: int
    busy_share: float | None  # of captured time, without Ray's start-up; None for a source with no states
    compute_share: float | None
    configured_as: str | None  # the `applies_to` of its settings


@dataclass(frozen=True)
class Host:
    name: str | None
    lanes: int
    ranks: list[int]
    devices: dict[str, int]  # lanes by the name of their device


@dataclass(frozen=True)
class Group:
    ranks: list[int]
    names: list[str]
    in_replica: bool  # of a rollout engine, which counts its ranks per replica


@dataclass(frozen=True)
class Resources:
    pools: list[Pool]
    hosts: list[Host]
    world_size: int | None
    groups: list[Group]
    trials: list[Trial]


def has_resources(run: Run) -> bool:
    return bool(run.lanes) or any(CONFIG in each.blocks for each in run.attachments)


def resources(run: Run, scope: Scope | None = None) -> Resources:
    """Returns the run's resources.

    A scope narrows the pools, the hosts and the groups. Settings have no lane or time.
    """
    scope = scope or Scope(run, run.lanes)
    ranks = {lane.rank for lane in scope.lanes}
    pools: defaultdict[str, list[Lane]] = defaultdict(list)
    hosts: defaultdict[str | None, list[Lane]] = defaultdict(list)
    if run.lanes:
        for lane in scope.lanes:
            pools[lane.pool].append(lane)
            hosts[lane.host].append(lane)
    trainers = [capture for capture in run.captures if capture.facts.replica is None]
    sizes = [capture.world_size for capture in trainers]
    timed = (
        {_trial_path(run.log.source): _phase_shares(run, run.log_lane)} if run.log and run.log_lane else {}
    )
    return Resources(
        [_pool(scope, name, lanes) for name, lanes in pools.items()],
        [_host(name, lanes) for name, lanes in hosts.items()],
        max(filter(None, sizes), default=None),
        [g for g in _groups(run) if not scope.picks_lanes or g.in_replica or ranks.intersection(g.ranks)],
        [replace(trial, phase_shares=timed.get(trial.path, {})) for trial in _configured_trials(run)],
    )


def _phase_shares(run: Run, lane: Lane) -> dict[str, float]:
    lengths_ns = lane.spans.ends - lane.spans.starts
    return {
        name: float(lengths_ns[lane.spans.phase == number].sum() / lengths_ns.sum())
        for number, name in enumerate(run.phases)
        if number in lane.spans.phase
    }


def _pool(scope: Scope, name: str, lanes: list[Lane]) -> Pool:
    compute_ns = idle_ns = whole_ns = 0
    for lane in (lane for lane in lanes if lane.has_states):
        time = ray.steady_time(scope.run, lane) if lane.is_actor else lane.timeline.captured
        time = time if scope.is_whole else time & scope.time_of(lane)
        states_ns = lane.timeline.states_within(time.starts, time.ends).sum(axis=1).tolist()
        compute_ns, idle_ns, whole_ns = (
            compute_ns + states_ns[0],
            idle_ns + states_ns[3],
            whole_ns + sum(states_ns),
        )
    facts = ray.ray_facts(lanes[0])
    return Pool(
        name,
        len(lanes),
        1 - idle_ns / whole_ns if whole_ns else None,
        compute_ns / whole_ns if whole_ns else None,
        _CONFIGURED_AS.get(facts.role) if facts else None,
    )


def _host(name: str | None, lanes: list[Lane]) -> Host:
    devices = Counter(_first(c.summary.identity.device_name for c in lane.captures) for lane in lanes)
    ranks = sorted({lane.rank for lane in lanes if lane.rank is not None})
    return Host(name, len(lanes), ranks, {device: count for device, count in devices.items() if device})


def _first(names: Iterable[str | None]) -> str | None:
    return next(filter(None, names), None)


def _groups(run: Run) -> list[Group]:
    names: defaultdict[tuple[bool, tuple[int, ...]], set[str]] = defaultdict(set)
    # A process states the same groups in each of its captures.
    for capture in {
        (c.host, c.pid, c.summary.identity.rank): c for c in run.captures if c.summary.identity.groups
    }.values():
        for name, ranks in capture.summary.identity.groups.items():
            if ranks:
                names[capture.facts.replica is not None, tuple(ranks)].add(name)
    in_order = sorted(names, key=lambda key: (key[0], -len(key[1]), key[1]))
    return [
        Group(list(ranks), sorted(names[in_replica, ranks]), in_replica) for in_replica, ranks in in_order
    ]
