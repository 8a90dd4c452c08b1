"""Simulated runs of a 1F1B pipeline by data-parallel copies, timed by plain rules, in microseconds."""

import random
from collections import defaultdict
from dataclasses import dataclass, field

from tests import traces as t

FORWARD_US, BACKWARD_US, OPTIMIZER_US, TRANSFER_US = 20_000, 40_000, 10_000, 300


@dataclass
class Schedule:
    stages: int = 4
    copies: int = 1
    micro_batches: int = 8
    steps: int = 3
    slow: dict = field(default_factory=dict)  # rank to factor
    uneven: float = 0  # each micro-batch of each copy is up to this much larger
    seed: int = 0
    size: float = 1  # of every micro-batch
    named: bool = False  # sends and receives name their peers. Otherwise an exchange is one bare kernel
    ahead_us: tuple = ()  # each stage's clock, on a host of its own

    @property
    def ranks(self):
        return self.stages * self.copies

    def program(self, rank, step):
        """Work as its time, an exchange as (peer, directions), and a collective as its ranks."""
        stage, copy = divmod(rank, self.copies)
        before, after = (
            (rank - self.copies) if stage else None,
            (rank + self.copies) if stage + 1 < self.stages else None,
        )
        lengths, dice = random.Random(f"{self.seed} {step} {copy}"), random.Random(f"{step} rank {rank}")
        sizes = [self.size * (1 + self.uneven * lengths.random() ** 3) for _ in range(self.micro_batches)]
        factor = self.slow.get(rank, 1)
        forward, backward = (
            iter([took * size * factor * dice.uniform(0.99, 1.01) for size in sizes])
            for took in (FORWARD_US, BACKWARD_US)
        )
        ahead = min(self.stages - stage - 1, self.micro_batches)
        for _ in range(ahead):
            yield from [(before, ["recv"]), next(forward), (after, ["send"])]
        yield before, ["recv"]
        for left in reversed(range(self.micro_batches - ahead)):
            yield from [
                next(forward),
                (after, ["send", "recv"]),
                next(backward),
                (before, ["send", "recv"][: 1 + (left > 0)]),
            ]
        for _ in range(ahead):
            yield from [(after, ["recv"]), next(backward), (before, ["send"])]
        yield range(stage * self.copies, (stage + 1) * self.copies)
        yield range(self.ranks)
        yield OPTIMIZER_US * factor

    def call(self, item, start, end):
        if isinstance(item, range):
            group = {"Process Group Name": f"{item[0]}-{len(item)}", "Process Group Ranks": str(list(item))}
            return [t.nccl(start, end, **{"Collective name": "allreduce", "Group size": len(item), **group})]
        if not self.named:
            return [t.kernel(start, end, "ncclDevKernel_SendRecv", stream=21)]
        peers = {"send": "Dst Rank", "recv": "Src Rank"}
        return [
            t.kernel(
                start, end, "ncclDevKernel_SendRecv", 21 + n, **{"Collective name": way, peers[way]: item[0]}
            )
            for n, way in enumerate(item[1])
        ]

    def step(self, step, start):
        """Each rank's events, and when the step ends."""
        programs = {rank: self.program(rank, step) for rank in range(self.ranks)}
        now, events = dict.fromkeys(programs, start), defaultdict(list)
        waiting, ready = defaultdict(dict), list(programs)
        while ready:
            rank = ready.pop()
            for item in programs[rank]:
                if not isinstance(item, range | tuple):
                    events[rank].append(t.kernel(now[rank] + 5, now[rank] + item))
                    now[rank] += item
                    continue
                members = frozenset(item if isinstance(item, range) else (rank, item[0])) - {None}
                if len(members) < 2:
                    continue
                met = waiting[members, type(item)]
                met[rank] = item
                if len(met) == len(members):
                    end = max(now[each] for each in members) + TRANSFER_US
                    for each, own in waiting.pop((members, type(item))).items():
                        events[each] += self.call(own, now[each] + 5, end)
                        now[each] = end
                    ready += members
                break
        for rank in programs:
            events[rank] += [
                t.annotation(name, start, now[rank]) for name in (f"ProfilerStep#{step}", "actor_update")
            ]
        return events, max(now.values())

    def step_ns(self):
        return sorted(1000 * self.step(step, 0)[1] for step in range(1, self.steps + 1))[self.steps // 2]

    def run(self, folder):
        events, start = defaultdict(list), 1_000_000
        for step in range(1, self.steps + 1):
            own, start = self.step(step, start + 100)
            for rank in own:
                events[rank] += own[rank]
        for rank, own in events.items():
            stage = rank // self.copies if self.ahead_us else 0
            for event in own if self.ahead_us else ():
                event["ts"] += self.ahead_us[stage]
            t.write_trace(folder / f"{rank}.json", own, rank=rank, world=self.ranks, host=f"node-{stage}")
        return t.load(folder)
