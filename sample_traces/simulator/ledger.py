"""Say which faults are due, and note where and when each one struck."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from .faults import Fault, SlowStep, Stall
from .scenario import Scenario
from .truth import PlantedFault
from .worker import Worker

AnyFault = TypeVar("AnyFault", bound=Fault)


class _Strike(NamedTuple):
    workers: Sequence[Worker]
    step: int
    phase: str | None
    start_ns: int
    end_ns: int


class Ledger:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._strikes: dict[Fault, list[_Strike]] = {fault: [] for fault in scenario.faults}

    def due(self, kind: type[AnyFault], step: int, phase: str | None = None) -> list[AnyFault]:
        if step not in self._scenario.step_numbers:
            return []
        return [
            fault
            for fault in self._strikes
            if isinstance(fault, kind) and fault.hits(step) and getattr(fault, "phase", None) in (None, phase)
        ]

    def note(
        self,
        fault: Fault,
        workers: Sequence[Worker],
        step: int,
        phase: str | None,
        start_ns: int,
        end_ns: int,
    ) -> None:
        """Takes true times, and keeps them as the first worker's clock shows them."""
        offset_ns = workers[0].offset_ns
        self._strikes[fault].append(_Strike(workers, step, phase, start_ns + offset_ns, end_ns + offset_ns))

    def slowdown(self, step: int, phase: str) -> float:
        """How many times longer than usual the phase takes on every rank."""
        progress = (step - self._scenario.first_step) / max(1, self._scenario.steps - 1)
        factor = 1.0
        for fault in self.due(SlowStep, step, phase):
            factor *= 1 + (fault.factor - 1) * (progress if fault.drift else 1)
        return factor

    def stall(self, workers: Sequence[Worker], step: int, phase: str) -> int:
        """Play the stalls that are due on these workers, and return the longest."""
        longest_ns = 0
        for fault in self.due(Stall, step, phase):
            for worker in workers:
                if worker.process.rank == fault.rank:
                    worker.synchronize()
                    self.note(fault, [worker], step, phase, worker.now_ns, worker.now_ns + fault.duration_ns)
                    worker.run_on_host(fault.operator, fault.duration_ns)
                    longest_ns = max(longest_ns, fault.duration_ns)
        return longest_ns

    def planted(self) -> list[PlantedFault]:
        return [_summarize(fault, strikes) for fault, strikes in self._strikes.items()]


def _summarize(fault: Fault, strikes: list[_Strike]) -> PlantedFault:
    phases = {strike.phase for strike in strikes}
    return PlantedFault(
        kind=fault.kind,
        pool=strikes[-1].workers[0].process.pool,
        ranks=sorted({worker.process.rank for strike in strikes for worker in strike.workers}),
        steps=sorted({strike.step for strike in strikes}),
        phase=phases.pop() if len(phases) == 1 else None,
        start_ns=min(strike.start_ns for strike in strikes),
        end_ns=max(strike.end_ns for strike in strikes),
        spans_ns=[(strike.start_ns, strike.end_ns) for strike in strikes],
    )
