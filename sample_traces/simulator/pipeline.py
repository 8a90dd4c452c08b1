"""One training phase under Megatron's pipeline schedule: one forward, then one backward."""

from collections import deque
from collections.abc import Iterator

from . import kernels
from .training import BACKWARD_FACTOR, TrainingPhase
from .worker import Team, annotate

_TRANSFER_SHARE = 0.003  # of one stage's forward pass
_FORWARD, _BACKWARD, _PREVIOUS, _NEXT = "forward", "backward", "previous", "next"


def _schedule(stage: int, stages: int, batches: int, trains: bool) -> Iterator[str]:
    """A stage's passes, and its meetings with its neighbours. A send and a receive may share one meeting."""
    warm_up = stages - 1 - stage if trains else batches
    yield from (_PREVIOUS, _FORWARD, _NEXT) * warm_up
    if trains:
        yield _PREVIOUS
        yield from (_FORWARD, _NEXT, _BACKWARD, _PREVIOUS) * (batches - warm_up)
        yield from (_NEXT, _BACKWARD, _PREVIOUS) * warm_up


class PipelinePhase(TrainingPhase):
    def play(self) -> None:
        scenario, cluster = self._scenario, self._cluster
        start_ns = cluster.trainers[0].done_ns
        with annotate(cluster.trainers, self._inner_range("mini_batch0") if self._trains else None):
            for links in cluster.pipelines:
                self._play_copy(links)
            if self._trains:
                for team in cluster.data_teams:
                    team.run(
                        kernels.REDUCE_SCATTER, self._layer_ns * _TRANSFER_SHARE * scenario.detail.layers
                    )
                self._optimize()
        self._note_faults(start_ns)

    def _play_copy(self, links: list[Team]) -> None:
        """`links` join each stage of one data-parallel copy to the next."""
        detail, stages = self._scenario.detail, len(links) + 1
        workers = [links[0].members[0], *(link.members[1] for link in links)]
        pass_ns = self._layer_ns * detail.layers * detail.micro_batches / (detail.micro_batches + stages - 1)
        ends = {(0, _PREVIOUS), (stages - 1, _NEXT)}
        queues = [
            deque(
                each
                for each in _schedule(n, stages, detail.micro_batches, self._trains)
                if (n, each) not in ends
            )
            for n in range(stages)
        ]
        while any(queues):
            for stage, (worker, queue) in enumerate(zip(workers, queues, strict=True)):
                while queue and queue[0] in (_FORWARD, _BACKWARD):
                    if queue.popleft() == _FORWARD:
                        self._compute(kernels.FORWARD, pass_ns, [worker])
                    else:
                        self._compute(kernels.BACKWARD, pass_ns * BACKWARD_FACTOR, [worker])
                earlier = queues[stage - 1] if stage else None
                if earlier and queue and (earlier[0], queue[0]) == (_NEXT, _PREVIOUS):
                    earlier.popleft()
                    queue.popleft()
                    links[stage - 1].run(kernels.SEND_RECV, pass_ns * _TRANSFER_SHARE)
                    for member in links[stage - 1].members:
                        member.synchronize()
