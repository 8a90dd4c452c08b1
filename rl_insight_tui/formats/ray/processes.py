"""The processes of a Ray timeline: their calls, their class, when they were at work, and for which trial."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
import numpy as np

from rl_insight_tui.base.intervals import ints
from rl_insight_tui.frameworks.rllib.actors import TRAIN_METHODS, Role, evaluators, is_run_by_tune, role_of

ATTACHMENT = "ray_process"
UNPACK, EXECUTE = "task:deserialize_arguments", "task:execute"
WAITS = ("ray.get", "ray.wait")
OVERHEAD = {
    UNPACK: "unpack",
    "task:store_outputs": "store",
    "ray.put": "store",
    "submit_task": "submit",
}
_ONCE_A_CALL = (UNPACK, EXECUTE, "task:store_outputs")
_MAX_OPEN_CALLS = 64  # searched for a span's owner; an async actor may have thousands


class TimedCall(msgspec.Struct, array_like=True, frozen=True, gc=False):
    method: str
    start_ns: int
    end_ns: int
    own_ns: int  # without its waits


class Facts(msgspec.Struct, frozen=True):
    """The attachment of each lane."""

    role: Role
    class_name: str
    worker: str
    trial: str  # shared by the lanes that work for one algorithm
    inferred_phases: bool
    driver_polls: int  # events of the file's Tune driver, which has no lane
    overhead: dict[str, list[tuple[int, int]]]  # by the values of OVERHEAD
    calls: list[TimedCall] = []  # an export has its phases instead


class Span(msgspec.Struct):
    category: str
    name: str
    start_ns: int
    end_ns: int
    record: msgspec.Raw


class Call(msgspec.Struct):
    span: Span
    class_name: str | None
    method: str
    track: int
    parts: list[Span] = []

    @property
    def title(self) -> str:
        return f"{self.class_name}.{self.method}" if self.class_name else self.method

    @property
    def own_ns(self) -> int:
        waited_ns = sum(part.end_ns - part.start_ns for part in self.parts if part.category in WAITS)
        return self.span.end_ns - self.span.start_ns - waited_ns


class Process:
    def __init__(self, worker: str, host: str | None, spans: list[Span]) -> None:
        self.worker, self.host = worker, host
        self.spans = sorted(spans, key=lambda span: (span.start_ns, not _is_call(span), -span.end_ns))
        self.start_ns, self.end_ns = self.spans[0].start_ns, max(span.end_ns for span in spans)
        self.calls, self.loose = _nest(self.spans)
        self.methods = Counter(call.method for call in self.calls)
        self.class_name = self._class_name()
        self.role = Role.DRIVER if self.class_name == "driver" else role_of(self.class_name, self.methods)
        self.trains = [call.span for call in self.calls if call.method in TRAIN_METHODS]

    def _class_name(self) -> str:
        if self.worker.startswith("driver:"):
            return "driver"
        built = (call.class_name for call in self.calls if call.method == "__init__")
        named = Counter(call.class_name for call in self.calls if call.class_name)
        return next(filter(None, built), None) or next(
            (name for name, _ in named.most_common(1)), "actor" if "__init__" in self.methods else "worker"
        )


def _is_call(span: Span) -> bool:
    return span.category == "task" or span.category.startswith("task::")


def _target(span: Span) -> tuple[str | None, str]:
    """Returns the class and the method. A function has no class, and in 2019 nothing had."""
    if span.category == "task":
        return None, span.name.rpartition(".")[2]
    text = span.category.removeprefix("task::")
    owner, _, method = text.rpartition(":")[2].rpartition(".")
    if not owner:
        return None, text
    is_method = span.name in (method, span.category) and owner.isidentifier()
    return (owner if is_method and not owner.startswith("_RayTrainWorker") else None), method


def _nest(spans: list[Span]) -> tuple[list[Call], list[Span]]:
    """Gives each span to the latest call that holds it. Calls that overlap take separate tracks."""
    calls: list[Call] = []
    loose: list[Span] = []
    running: dict[int, tuple[Call, set[str]]] = {}  # by track, oldest first, with the parts seen
    ends: list[tuple[int, int]] = []
    free: list[int] = []
    for span in spans:
        while ends and ends[0][0] <= span.start_ns:
            heapq.heappush(free, track := heapq.heappop(ends)[1])
            del running[track]
        if _is_call(span):
            track = heapq.heappop(free) if free else len(running)
            calls.append(Call(span, *_target(span), track))
            running[track] = calls[-1], set()
            heapq.heappush(ends, (span.end_ns, track))
            continue
        for _, (call, seen) in zip(range(_MAX_OPEN_CALLS), reversed(running.values()), strict=False):
            # The dashboard rounds durations, so a part may outlast its call by a microsecond.
            if span.end_ns <= call.span.end_ns + 1000 and span.category not in seen:
                call.parts.append(span)
                if span.category in _ONCE_A_CALL:
                    seen.add(span.category)
                break
        else:
            loose.append(span)
    return calls, loose


def between_waits(start_ns: int, end_ns: int, waits: list[Span]) -> Iterator[tuple[int, int]]:
    """Yields what is left of an interval without these waits, which are in order of start."""
    for wait in waits:
        if wait.start_ns >= end_ns:
            break
        if wait.start_ns > start_ns:
            yield start_ns, wait.start_ns
        start_ns = max(start_ns, wait.end_ns)
    if end_ns > start_ns:
        yield start_ns, end_ns


@dataclass
class Trial:
    """An algorithm and the processes that work for it. With no algorithm, there are no steps."""

    algorithm: Process | None
    members: list[Process] = field(default_factory=list)


def find_trials(processes: list[Process]) -> list[Trial]:
    """Finds the trials, and gives the algorithms their role."""
    algorithms = [process for process in processes if process.trains and process.role is Role.OTHER]
    if len(algorithms) > 1 and not any(process.role is Role.RUNNER for process in processes):
        algorithms = [each for each in algorithms if is_run_by_tune(each.methods)]  # or it is a plain pool
    for algorithm in algorithms:
        algorithm.role = Role.ALGORITHM
    trials = [Trial(algorithm) for algorithm in algorithms] or [Trial(None)]
    submits_ns = [
        np.sort(
            [
                span.start_ns
                for span in (*each.trains, *(s for s in each.spans if s.category == "submit_task"))
            ]
        )
        for each in (algorithms if len(algorithms) > 1 else ())
    ]
    for process in processes:
        if process.role is not Role.ALGORITHM:
            # No span names its caller, but a call starts just after its caller has submitted it.
            starts_ns = ints([call.span.start_ns for call in process.calls] or [process.start_ns])
            lags_ns = [
                np.quantile(
                    abs(starts_ns - sent_ns[(sent_ns.searchsorted(starts_ns, "right") - 1).clip(0)]), 0.25
                )
                for sent_ns in submits_ns
            ]
            trials[int(np.argmin(lags_ns)) if lags_ns else 0].members.append(process)
    for trial in trials:
        if trial.algorithm:
            _mark_evaluators(trial.algorithm, trial.members)
    return trials


def _mark_evaluators(algorithm: Process, members: list[Process]) -> None:
    firsts = {process: process.calls[0] for process in members if process.role is Role.RUNNER}
    built_ns = {p: (c.span.start_ns, c.span.end_ns) for p, c in firsts.items() if c.method == "__init__"}
    waits_ns = [(span.start_ns, span.end_ns) for span in algorithm.spans if span.category in WAITS]
    for process in evaluators(built_ns, waits_ns, algorithm.trains[0].start_ns):
        process.role = Role.EVALUATOR
