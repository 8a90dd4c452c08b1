"""Place workers on hosts and join them into process groups."""

from collections.abc import Sequence
from itertools import pairwise

from .events import Group, Process
from .scenario import Scenario
from .worker import Team, Worker

# 2026-09-01 12:00:00 UTC
START_NS = 1_788_264_000_000_000_000
_WORLD_STREAM, _DATA_STREAM, _TENSOR_STREAM, _PIPELINE_STREAM = 16, 20, 24, 30


def host_name(index: int) -> str:
    """node-a to node-z, then node-aa."""
    letters = ""
    while index >= 0:
        letters = chr(ord("a") + index % 26) + letters
        index = index // 26 - 1
    return f"node-{letters}"


class Cluster:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        ranks = tuple(range(scenario.ranks))
        world = Group("0", "default_pg", ranks, _WORLD_STREAM)
        data_groups, tensor_groups = [world], []
        if (size := scenario.tensor_parallel) > 1:
            data_groups = [
                Group(str(1 + i), "DATA_PARALLEL_GROUP", ranks[i::size], _DATA_STREAM) for i in range(size)
            ]
            tensor_groups = [
                Group(str(1 + size + i), "TENSOR_MODEL_PARALLEL_GROUP", members, _TENSOR_STREAM)
                for i, members in enumerate(_chunks(ranks, size))
            ]
        copies = scenario.ranks // scenario.pipeline_stages
        if scenario.pipeline_stages > 1:
            data_groups = [
                Group(str(1 + i), "DATA_PARALLEL_GROUP", members, _DATA_STREAM)
                for i, members in enumerate(_chunks(ranks, copies))
            ]
        replicas = _chunks(ranks, scenario.replica_size)
        in_worker = scenario.rollout_engine == "worker"
        rollout_groups = [
            Group(str(1 + size + scenario.ranks + i), "mesh_infer_tp", members, _TENSOR_STREAM + 4)
            for i, members in enumerate(replicas)
        ]

        groups_of_rank: list[list[Group]] = [[] for _ in ranks]
        sub_groups = [*data_groups, *tensor_groups] if size * scenario.pipeline_stages > 1 else []
        if in_worker and scenario.replica_size > 1:
            sub_groups += rollout_groups
        for group in (world, *sub_groups):
            for rank in group.ranks:
                groups_of_rank[rank].append(group)

        self.trainers = [self._worker(rank, tuple(groups_of_rank[rank]), None) for rank in ranks]
        self.world = self._team(world)
        self.data_teams = [self._team(group) for group in data_groups]
        self.tensor_teams = [self._team(group) for group in tensor_groups]
        # For each data-parallel copy, the pairs of neighbouring stages.
        self.pipelines = [
            [
                self._team(Group("pipeline", "", pair, _PIPELINE_STREAM))
                for pair in pairwise(ranks[copy::copies])
            ]
            for copy in range(copies)
        ]
        self.sleepers: list[Worker] = []
        if scenario.trainer == "separate_async":
            # Replicas that sleep on the trainers' devices take the first numbers.
            self.sleepers = [w for n, own in enumerate(replicas) for w in self._engine(n, own).members]
            replicas = [tuple(scenario.ranks + rank for rank in own) for own in replicas]
        if in_worker:
            self.replicas = [self._team(group) for group in rollout_groups]
        else:
            self.replicas = [self._engine(own[0] // scenario.replica_size, own) for own in replicas]
        self.generators = [worker for replica in self.replicas for worker in replica.members]

    def _team(self, group: Group) -> Team:
        return Team(group, [self.trainers[rank] for rank in group.ranks])

    def _engine(self, replica: int, ranks: Sequence[int]) -> Team:
        # Every replica is a world of its own, so all of them name their groups alike.
        local_ranks = tuple(range(len(ranks)))
        world = Group("0", "default_pg", local_ranks, _WORLD_STREAM)
        tensor = Group("3", "undefined", local_ranks, _TENSOR_STREAM)
        return Team(tensor, [self._worker(rank, (world, tensor), replica) for rank in ranks])

    def _worker(self, rank: int, groups: tuple[Group, ...], replica: int | None) -> Worker:
        scenario = self._scenario
        place = rank % scenario.ranks
        host = place * scenario.hosts // scenario.ranks
        first_rank_of_host = -(-host * scenario.ranks // scenario.hosts)
        is_separate = replica is not None and scenario.placement == "separate"
        if scenario.trainer == "separate_async":
            is_separate = rank >= scenario.ranks
        if is_separate:
            host += scenario.hosts
        process = Process(
            pool="rollout" if is_separate else "train",
            rank=rank,
            host=host_name(host),
            device=place - first_rank_of_host,
            pid=(41_000 if replica is None else 52_000) + rank,
            groups=groups,
            replica=replica,
            own_rank=rank if replica is None else rank % scenario.replica_size,
        )
        return Worker(process, START_NS, scenario.clock_offset_ns(host), scenario.jitter, scenario.seed)


def _chunks(ranks: tuple[int, ...], size: int) -> list[tuple[int, ...]]:
    return [ranks[first : first + size] for first in range(0, len(ranks), size)]
