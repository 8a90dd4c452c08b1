"""One training phase, sharded as FSDP does it: a layer's weights arrive under the layer before."""

import random
from collections.abc import Sequence
from contextlib import nullcontext

from . import kernels
from .cluster import Cluster
from .faults import CRITIC_UPDATE, UPDATE, ExposedComm, Imbalance, LaunchBound, Straggler
from .ledger import Ledger
from .scenario import Scenario
from .worker import LAUNCH_NS, Worker, annotate

# Shares of one layer's compute. Only the first is hidden, so the others must stay small for a run
# without faults to be healthy.
_HIDDEN_TRANSFER_SHARE = 0.12
_BLOCKING_TRANSFER_SHARE = 0.003
_COPY_SHARE = 0.004
_HEAD_SHARE = 0.25
BACKWARD_FACTOR = 2


class TrainingPhase:
    def __init__(
        self, scenario: Scenario, cluster: Cluster, ledger: Ledger, step: int, phase: str, duration_ns: float
    ) -> None:
        self._scenario, self._cluster, self._ledger = scenario, cluster, ledger
        self._step, self._phase = step, phase
        self._trains = phase in (UPDATE, CRITIC_UPDATE)
        detail = scenario.detail
        layers_of_work = (detail.layers + _HEAD_SHARE) * (1 + BACKWARD_FACTOR * self._trains)
        self._layer_ns = duration_ns / detail.micro_batches / layers_of_work
        self._stragglers = ledger.due(Straggler, step, phase)
        self._launch_bound = ledger.due(LaunchBound, step, phase)
        self._exposed = ledger.due(ExposedComm, step, phase)
        self._uneven = ledger.due(Imbalance, step, phase)
        self._dice = random.Random(f"{scenario.seed}/{step}/{phase}")
        self._heavy_rank: int | None = None
        self._layers_done = 0
        self._layers_total = detail.micro_batches * detail.layers * (1 + self._trains)
        self._gather_ends_ns: list[int] = []

    def play(self) -> None:
        cluster = self._cluster
        start_ns = cluster.trainers[0].done_ns
        for worker in cluster.trainers:
            worker.launch(kernels.COPY_IN, worker.jittered(self._layer_ns * _COPY_SHARE))
            worker.synchronize("aten::to")
        self._gather_ends_ns = [
            team.start(kernels.GATHER_ROOT, self._layer_ns * _BLOCKING_TRANSFER_SHARE)
            for team in cluster.data_teams
        ]
        is_profiled_critic = self._phase == CRITIC_UPDATE and self._scenario.critic == "profiled"
        with (
            annotate(cluster.trainers, self._inner_range("mini_batch0") if self._trains else None),
            annotate(cluster.trainers, "train_batch") if is_profiled_critic else nullcontext(),
        ):
            for index in range(count := self._scenario.detail.micro_batches):
                self._heavy_rank = (self._step * count + index) % len(cluster.trainers)
                with annotate(cluster.trainers, self._inner_range(f"micro_batch{index}")):
                    self._micro_batch()
            self._heavy_rank = None
            if self._trains:
                self._optimize()
        self._note_faults(start_ns)

    def _inner_range(self, name: str) -> str | None:
        return name if self._scenario.version == "0.9.1" and self._scenario.platform == "cuda" else None

    def _micro_batch(self) -> None:
        layers = range(self._scenario.detail.layers)
        for _ in layers:
            self._layer(kernels.FORWARD, self._layer_ns)
        # The host reads the loss late or not at all, so the device outlasts the phase's host range.
        self._compute(((kernels.LOG_SOFTMAX, _HEAD_SHARE),), self._layer_ns)
        if not self._trains:
            return
        for _ in layers:
            self._layer(kernels.BACKWARD, self._layer_ns * BACKWARD_FACTOR)
            for team in self._cluster.data_teams:
                team.start(kernels.REDUCE_SCATTER, self._layer_ns * _HIDDEN_TRANSFER_SHARE)
        self._compute(((kernels.EMBEDDING_GRAD, _HEAD_SHARE),), self._layer_ns)

    def _layer(self, layer: kernels.Layer, layer_ns: float) -> None:
        cluster = self._cluster
        if self._layers_done == (self._layers_total - 1) // 2:
            self._ledger.stall(cluster.trainers, self._step, self._phase)
        self._layers_done += 1
        for team, end_ns in zip(cluster.data_teams, self._gather_ends_ns, strict=True):
            team.wait(end_ns)
        late = [w for w in cluster.trainers if self._dice.random() < self._scenario.late_prefetch_share]
        half = len(layer) // 2
        self._compute(layer[:half], layer_ns, late)
        if self._layers_done < self._layers_total:
            share = max((1 + fault.extra_share for fault in self._exposed), default=_HIDDEN_TRANSFER_SHARE)
            self._gather_ends_ns = [
                team.start(kernels.ALL_GATHER, layer_ns * share) for team in cluster.data_teams
            ]
        self._compute(layer[:half], layer_ns, [worker for worker in cluster.trainers if worker not in late])
        self._compute(layer[half:], layer_ns)
        for team in cluster.tensor_teams:
            team.run(kernels.ALL_REDUCE, layer_ns * _BLOCKING_TRANSFER_SHARE)

    def _optimize(self) -> None:
        self._cluster.world.run(kernels.REDUCE_NORM, self._layer_ns * _BLOCKING_TRANSFER_SHARE)
        for worker in self._cluster.trainers:
            # Gradient clipping reads the norm on the host.
            worker.synchronize()
            worker.launch(kernels.MEMSET, worker.jittered(self._layer_ns * _COPY_SHARE))
        self._compute(((kernels.ADAM, _HEAD_SHARE),), self._layer_ns)

    def _compute(
        self, layer: kernels.Layer, layer_ns: float, workers: Sequence[Worker] | None = None
    ) -> None:
        for worker in self._cluster.trainers if workers is None else workers:
            rank = worker.process.rank
            work_ns = layer_ns
            for straggler in self._stragglers:
                if straggler.rank == rank:
                    work_ns *= straggler.factor
            for uneven in self._uneven if rank == self._heavy_rank else ():
                work_ns *= uneven.factor
            slow_host = next((f for f in self._launch_bound if f.ranks is None or rank in f.ranks), None)
            for kernel, share in layer:
                if slow_host:
                    _launch_slowly(worker, kernel, work_ns * share, slow_host)
                else:
                    worker.launch(kernel, worker.jittered(work_ns * share))

    def _note_faults(self, start_ns: int) -> None:
        trainers = self._cluster.trainers
        when = (self._step, self._phase, start_ns, max(worker.done_ns for worker in trainers))
        for straggler in self._stragglers:
            self._ledger.note(straggler, [trainers[straggler.rank]], *when)
        for slow_host in self._launch_bound:
            ranks = slow_host.ranks or range(len(trainers))
            self._ledger.note(slow_host, [trainers[rank] for rank in ranks], *when)
        for shared in (*self._exposed, *self._uneven):
            self._ledger.note(shared, trainers, *when)


def _launch_slowly(worker: Worker, kernel: kernels.Kernel, work_ns: float, fault: LaunchBound) -> None:
    delay_ns = max(0, fault.kernel_ns + fault.gap_ns - LAUNCH_NS)
    for _ in range(max(1, round(work_ns / fault.kernel_ns))):
        worker.launch(kernel, worker.jittered(fault.kernel_ns), worker.jittered(delay_ns))
