"""verl's driver loop: the order of phases, the waits between them, and when profilers run."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from . import kernels
from .cluster import START_NS, Cluster, host_name
from .events import Capture
from .faults import (
    CRITIC_UPDATE,
    LOG_PROB,
    REF_LOG_PROB,
    ROLLOUT,
    UPDATE,
    VALUES,
    Bubble,
    ClockSkew,
    SlowStep,
    StarvedPool,
)
from .ledger import Ledger
from .pipeline import PipelinePhase
from .rollout import generate
from .scenario import Scenario
from .training import TrainingPhase
from .worker import Worker, stage_range

# Shares of `Scenario.step_ns`.
_ROLLOUT_SHARE = 0.42
_TRAINING_SHARES = {LOG_PROB: 0.12, REF_LOG_PROB: 0.11, VALUES: 0.1, CRITIC_UPDATE: 0.3, UPDATE: 0.35}
_DRIVER_SHARE = 0.0003
_REWARD_SHARE = 0.001
_WEIGHT_SYNC_SHARE = 0.0005
_FILE_WRITE_SHARE = 0.03
_EDGE_OPERATOR_NS = 4_000
# Shares of a rollout.
_BEFORE_WINDOW_SHARE, _WINDOW_SHARE = 0.2, 0.1


class Timeline:
    def __init__(self, scenario: Scenario) -> None:
        self.ledger = Ledger(scenario)
        self._scenario = scenario
        self._cluster = Cluster(scenario)
        self._captures: list[Capture] = []
        self._rollout_ns = scenario.step_ns * _ROLLOUT_SHARE
        # When the separate pool last delivered a batch.
        self._handover_ns = START_NS

    def play(self) -> list[Capture]:
        scenario = self._scenario
        if scenario.placement == "separate":
            self._warm_up()
        for step in scenario.step_numbers:
            with self._around_step(step), self._step_capture(step):
                if scenario.placement == "separate":
                    self._rollout_on_separate_pool(step)
                else:
                    self._rollout_on_trainers(step)
                self._train(step)
        self._note_clock_skew()
        return self._captures

    def _warm_up(self) -> None:
        """Train the unprofiled step that the first rollout runs beside, and size rollouts to match it."""
        step = self._scenario.first_step - 1
        with self._step_capture(step):
            self._train(step, is_starving=False)
        period_ns = max(worker.now_ns for worker in self._cluster.trainers) - START_NS
        self._rollout_ns = period_ns - self._share_ns(_FILE_WRITE_SHARE + _DRIVER_SHARE)
        for worker in self._cluster.trainers:
            worker.now_ns += int(self._rollout_ns * (self._starvation("rollout", step + 1) - 1))

    def _rollout_on_trainers(self, step: int) -> None:
        cluster = self._cluster
        everyone = [*cluster.trainers, *cluster.generators]
        self._gather(everyone)
        if self._scenario.rollout_engine == "worker":
            with self._stage(step, ROLLOUT):
                self._generate(step)
            return
        if self._scenario.engine_capture == "window":
            self._generate(step, _BEFORE_WINDOW_SHARE)
        with self._engine_capture(cluster.generators, step):
            self._generate(step, _WINDOW_SHARE if self._scenario.engine_capture == "window" else 1)
            # The driver stops every engine's profiler once the last replica is done.
            self._gather(cluster.generators)
        if self._scenario.engine_capture == "window":
            self._generate(step, 1 - _BEFORE_WINDOW_SHARE - _WINDOW_SHARE)
        for worker in cluster.generators:
            worker.now_ns += self._share_ns(self._scenario.engine_export_share)
        self._gather(everyone)

    def _rollout_on_separate_pool(self, step: int) -> None:
        cluster = self._cluster
        for worker in cluster.generators:
            worker.wait_until(self._handover_ns + self._share_ns(_FILE_WRITE_SHARE))
        with self._engine_capture(cluster.generators, step):
            self._generate(step)
            pools = {"train": cluster.trainers, "rollout": cluster.generators}
            ready_ns = {pool: max(w.now_ns for w in workers) for pool, workers in pools.items()}
            self._gather([*cluster.trainers, *cluster.generators])
        self._handover_ns = max(worker.now_ns for worker in cluster.generators)
        for worker in cluster.trainers:
            worker.wait_until(self._handover_ns)
        for fault in self.ledger.due(StarvedPool, step):
            waiting = pools[fault.waiting]
            self.ledger.note(fault, waiting, step, None, ready_ns[fault.waiting], self._handover_ns)

    def _generate(self, step: int, share: float = 1) -> None:
        generators = self._cluster.generators
        start_ns = generators[0].now_ns
        duration_ns = self._rollout_ns * self.ledger.slowdown(step, ROLLOUT) * self._starvation("train", step)
        for replica in self._cluster.replicas:
            generate(self._scenario, self.ledger, replica, step, duration_ns * share)
        self._note_slow_step(generators, step, ROLLOUT, start_ns)

    def _train(self, step: int, is_starving: bool = True, share: float = 1, syncs: bool = True) -> None:
        scenario, cluster = self._scenario, self._cluster
        # This step's training runs beside the next step's rollout.
        starvation = self._starvation("rollout", step + 1) if is_starving else 1.0
        self._gather(cluster.trainers, _REWARD_SHARE)
        for phase in scenario.training_phases:
            self._gather(cluster.trainers)
            if not scenario.discrete:
                self._bubble(step, phase, None)
            with self._stage(step, phase):
                if scenario.discrete:
                    self._bubble(step, phase, phase)
                start_ns = cluster.trainers[0].done_ns
                duration_ns = scenario.step_ns * _TRAINING_SHARES[phase] * share
                duration_ns = duration_ns * self.ledger.slowdown(step, phase) * starvation
                kind = PipelinePhase if scenario.pipeline_stages > 1 else TrainingPhase
                kind(scenario, cluster, self.ledger, step, phase, duration_ns).play()
                self._note_slow_step(cluster.trainers, step, phase, start_ns)
        if not syncs:
            return
        # The weight sync has no range of its own.
        self._gather(cluster.trainers)
        cluster.world.run(kernels.GATHER_ROOT, self._share_ns(_WEIGHT_SYNC_SHARE))
        for worker in cluster.trainers:
            worker.launch(kernels.COPY_WEIGHTS, worker.jittered(self._share_ns(_WEIGHT_SYNC_SHARE)))
            worker.synchronize("aten::to")

    def _starvation(self, waiting: str, step: int) -> float:
        """How many times longer the other pool takes while `waiting` waits for it."""
        return 1 + sum(
            fault.extra_share
            for fault in self._scenario.faults
            if isinstance(fault, StarvedPool) and fault.waiting == waiting and fault.hits(step)
        )

    def _bubble(self, step: int, before: str, inside: str | None) -> None:
        trainers = self._cluster.trainers
        for fault in self.ledger.due(Bubble, step):
            if fault.before == before:
                start_ns = max(worker.done_ns for worker in trainers)
                self.ledger.note(fault, trainers, step, inside, start_ns, start_ns + fault.duration_ns)
                for worker in trainers:
                    worker.wait_until(start_ns + fault.duration_ns)

    def _gather(self, workers: Sequence[Worker], driver_share: float = _DRIVER_SHARE) -> None:
        """The driver waits for every host, but not for their devices, and then calls them again."""
        last_ns = max(worker.now_ns for worker in workers)
        for worker in workers:
            worker.wait_until(last_ns + worker.jittered(self._share_ns(driver_share)))

    def _engine_capture(self, engines: Sequence[Worker], step: int) -> AbstractContextManager[None]:
        scenario = self._scenario
        if scenario.engine_capture in ("none", "step") or scenario.trainer == "one_step_off":
            return nullcontext()
        return self._capture(engines, step, ROLLOUT)

    @contextmanager
    def _around_step(self, step: int) -> Iterator[None]:
        """Between 0.9.0 and 0.9.1, verl stopped the engines' profilers only after the workers'."""
        if self._scenario.engine_capture != "step":
            yield
            return
        everyone = [*self._cluster.trainers, *self._cluster.generators]
        self._gather(everyone)
        with self._capture(self._cluster.generators, step, ROLLOUT):
            yield
            self._gather(everyone)

    @contextmanager
    def _step_capture(self, step: int) -> Iterator[None]:
        if self._scenario.discrete or self._scenario.captures_update_only:
            yield
            return
        with self._trainer_capture(step, None):
            yield

    @contextmanager
    def _stage(self, step: int, phase: str) -> Iterator[None]:
        scenario = self._scenario
        if scenario.captures_update_only:
            # 0.6.1 profiles the first mini-batches only; 0.7.0 overwrites its file in every step.
            kept_step = scenario.step_numbers[0 if scenario.version == "0.6.1" else -1]
            with self._trainer_capture(step, None) if (step, phase) == (kept_step, UPDATE) else nullcontext():
                yield
            return
        with (
            self._trainer_capture(step, phase) if scenario.discrete else nullcontext(),
            stage_range(self._cluster.trainers, phase, is_marked=phase not in (VALUES, CRITIC_UPDATE)),
        ):
            yield

    @contextmanager
    def _trainer_capture(self, step: int, phase: str | None) -> Iterator[None]:
        with self._capture(self._cluster.trainers, step, phase):
            yield
        for worker in self._cluster.trainers:
            worker.now_ns += self._share_ns(_FILE_WRITE_SHARE)

    @contextmanager
    def _capture(self, workers: Sequence[Worker], step: int, phase: str | None) -> Iterator[None]:
        for worker in workers:
            # Starting and stopping a profiler both wait for the device.
            worker.wait_until(worker.done_ns)
            if step in self._scenario.step_numbers and self._is_profiled(worker):
                worker.open_capture(step, phase)
            self._capture_edge(worker)
        yield
        for worker in workers:
            worker.wait_until(worker.done_ns)
            self._capture_edge(worker)
            if worker.capture:
                worker.capture.end_ns = worker.now_ns + worker.offset_ns
                self._captures.append(worker.capture)
                worker.capture = None

    def _capture_edge(self, worker: Worker) -> None:
        # Ascend's profiler records no span of its own, so only an operator shows where a capture ends.
        if self._scenario.platform == "ascend":
            worker.run_on_host("aten::empty", _EDGE_OPERATOR_NS)
        else:
            worker.now_ns += _EDGE_OPERATOR_NS

    def _is_profiled(self, worker: Worker) -> bool:
        chosen, process = self._scenario.profiled_ranks, worker.process
        if chosen is None:
            return True
        if process.replica is None:
            return process.rank in chosen
        return any(rank // self._scenario.replica_size == process.replica for rank in chosen)

    def _note_slow_step(self, workers: Sequence[Worker], step: int, phase: str, start_ns: int) -> None:
        for fault in self.ledger.due(SlowStep, step, phase):
            self.ledger.note(fault, workers, step, phase, start_ns, max(w.done_ns for w in workers))

    def _note_clock_skew(self) -> None:
        everyone = [*self._cluster.trainers, *self._cluster.generators]
        for fault in self._scenario.faults:
            if isinstance(fault, ClockSkew):
                workers = [worker for worker in everyone if worker.process.host == host_name(fault.host)]
                end_ns = max(worker.done_ns for worker in workers)
                for step in self._scenario.step_numbers:
                    self.ledger.note(fault, workers, step, None, START_NS, end_ns)

    def _share_ns(self, share: float) -> int:
        return int(self._scenario.step_ns * share)
