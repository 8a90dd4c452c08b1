"""The trainers whose rollout pool never stops: separate async and fully async."""

from .events import Capture
from .faults import StarvedPool
from .rollout import generate
from .timeline import Timeline


class AsyncTimeline(Timeline):
    def play(self) -> list[Capture]:
        scenario, cluster = self._scenario, self._cluster
        steps = list(scenario.step_numbers)
        # Fully async names its files after updates, and profiles its engines for a version of several.
        per_version = scenario.rounds if scenario.trainer == "fully_async" else 1
        engines = [*cluster.sleepers, *cluster.generators]
        for first in range(0, len(steps), per_version):
            version = steps[first : first + per_version]
            self._gather([*cluster.trainers, *engines])
            with self._engine_capture(engines, version[0]):
                starts_ns = [(step, self._play_step(step)) for step in version]
                self._generate_until(version[0], max(worker.now_ns for worker in cluster.trainers))
                self._gather(engines)
                for worker in cluster.generators:
                    if worker.capture:
                        worker.capture.later_steps = starts_ns[1:]
        self._note_clock_skew()
        return self._captures

    def _play_step(self, step: int) -> int:
        """Returns when it began, on the first trainer's clock."""
        scenario, trainers = self._scenario, self._cluster.trainers
        rounds = scenario.rounds if scenario.trainer == "separate_async" else 1
        start_ns = trainers[0].done_ns + trainers[0].offset_ns
        with self._step_capture(step):
            for number in range(rounds):
                self._wait_for_samples(step, scenario.step_ns // rounds)
                self._train(step, is_starving=False, share=1 / rounds, syncs=number == rounds - 1)
        return start_ns

    def _wait_for_samples(self, step: int, round_ns: int) -> None:
        trainers = self._cluster.trainers
        for fault in self.ledger.due(StarvedPool, step):
            start_ns = max(worker.done_ns for worker in trainers)
            end_ns = start_ns + int(round_ns * fault.extra_share)
            self.ledger.note(fault, trainers, step, None, start_ns, end_ns)
            for worker in trainers:
                worker.wait_until(end_ns)

    def _generate_until(self, step: int, end_ns: int) -> None:
        for replica in self._cluster.replicas:
            generate(self._scenario, self.ledger, replica, step, end_ns - replica.members[0].now_ns)
