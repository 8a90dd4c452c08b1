"""One process: a host thread that launches work, and a device that runs behind it."""

import random
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from .events import COMPUTE_STREAM, Capture, Group, HostSpan, Launch, Process, Stage
from .kernels import Kernel

LAUNCH_NS = 12_000
_DISPATCH_NS = 3_000
_CALL_NS = 5_000
_RETURN_NS = 2_000
_DEVICE_LATENCY_NS = 1_000
# A real queue holds about a thousand launches; one simulated kernel stands for many real ones.
_QUEUE_DEPTH = 8
# Ascend names a flow after its task's start, so each stream starts tasks on nanoseconds of its own.
_START_GRID_NS = 32


class Worker:
    """Keeps true time, and adds its host's clock offset to whatever it records."""

    def __init__(self, process: Process, now_ns: int, offset_ns: int, jitter: float, seed: int) -> None:
        self.process = process
        self.now_ns = now_ns
        self.offset_ns = offset_ns
        self.capture: Capture | None = None
        self._jitter = jitter
        self._random = random.Random(f"{seed}/{process.pid}")
        self._stream_free_ns = {COMPUTE_STREAM: now_ns}
        self._queued_ends_ns: deque[int] = deque(maxlen=_QUEUE_DEPTH)
        self._collectives: Counter[str] = Counter()

    @property
    def done_ns(self) -> int:
        """When both the host and the device will have nothing left to do."""
        return max(self.now_ns, *self._stream_free_ns.values())

    def jittered(self, duration_ns: float, scale: float = 1.0) -> int:
        return max(500, int(duration_ns * self._random.gauss(1, self._jitter * scale)))

    def wait_until(self, time_ns: int) -> None:
        self.now_ns = max(self.now_ns, time_ns)

    def open_capture(self, step: int, phase: str | None) -> None:
        self.capture = Capture(self.process, step, phase, self.now_ns + self.offset_ns)

    def run_on_host(self, operator: str, duration_ns: int) -> None:
        start_ns = self.now_ns
        self.now_ns += duration_ns
        self.record("cpu_op", operator, start_ns)

    def synchronize(self, operator: str = "aten::item") -> None:
        start_ns = self.now_ns
        self.now_ns = self.done_ns + _DISPATCH_NS + _CALL_NS
        self.record("cuda_runtime", "cudaStreamSynchronize", start_ns + _DISPATCH_NS)
        self.now_ns += _RETURN_NS
        self.record("cpu_op", operator, start_ns)

    def record(
        self, category: Literal["user_annotation", "cpu_op", "cuda_runtime"], name: str, start_ns: int
    ) -> None:
        """Record a host span that ends now."""
        if self.capture:
            span = HostSpan(category, name, start_ns + self.offset_ns, self.now_ns + self.offset_ns)
            self.capture.host_spans.append(span)

    def launch(self, kernel: Kernel, duration_ns: int, host_delay_ns: int = 0) -> None:
        host_times_ns = self._call(host_delay_ns)
        start_ns = self._earliest_start_ns(COMPUTE_STREAM)
        self._run(kernel, host_times_ns, start_ns, start_ns + duration_ns, None)

    def hold_compute_until(self, time_ns: int) -> None:
        """Make the compute stream wait for another stream, as `cudaStreamWaitEvent` does."""
        self._stream_free_ns[COMPUTE_STREAM] = max(self._stream_free_ns[COMPUTE_STREAM], time_ns)

    def _call(self, delay_ns: int) -> tuple[int, int, int, int]:
        operator_start_ns = self.now_ns
        call_start_ns = operator_start_ns + _DISPATCH_NS + delay_ns
        call_end_ns = call_start_ns + _CALL_NS
        if len(self._queued_ends_ns) == _QUEUE_DEPTH:
            call_end_ns = max(call_end_ns, self._queued_ends_ns[0])
        self.now_ns = call_end_ns + LAUNCH_NS - _DISPATCH_NS - _CALL_NS
        return operator_start_ns, call_start_ns, call_end_ns, call_end_ns + _RETURN_NS

    def _earliest_start_ns(self, stream: int) -> int:
        # A collective needs the output of the compute launched before it.
        free_ns = self._stream_free_ns
        start_ns = max(self.now_ns, free_ns[COMPUTE_STREAM], free_ns.get(stream, 0)) + _DEVICE_LATENCY_NS
        return start_ns + (stream - start_ns) % _START_GRID_NS

    def _run(
        self,
        kernel: Kernel,
        host_times_ns: tuple[int, int, int, int],
        start_ns: int,
        end_ns: int,
        group: Group | None,
    ) -> None:
        stream, sequence = COMPUTE_STREAM, 0
        if group:
            self._collectives[group.name] += 1
            stream, sequence = group.stream, self._collectives[group.name]
        self._stream_free_ns[stream] = end_ns
        self._queued_ends_ns.append(end_ns)
        if self.capture:
            shown_ns = [time_ns + self.offset_ns for time_ns in (*host_times_ns, start_ns, end_ns)]
            self.capture.launches.append(Launch._make((kernel, *shown_ns, stream, group, sequence)))


class Team:
    """The members of one process group."""

    def __init__(self, group: Group, members: Sequence[Worker]) -> None:
        self.group = group
        self.members = members

    def start(self, kernel: Kernel, transfer_ns: float) -> int:
        """Run a collective beside compute. It starts as each member arrives and ends for all at once."""
        if len(self.members) == 1:
            return 0
        calls = [(w, w._call(0), w._earliest_start_ns(self.group.stream)) for w in self.members]
        end_ns = max(start_ns for _, _, start_ns in calls) + self.members[0].jittered(transfer_ns)
        for worker, host_times_ns, start_ns in calls:
            worker._run(kernel, host_times_ns, start_ns, end_ns, self.group)
        return end_ns

    def wait(self, end_ns: int) -> None:
        for worker in self.members:
            worker.hold_compute_until(end_ns)

    def run(self, kernel: Kernel, transfer_ns: float) -> None:
        """Run a collective whose result the next kernel needs."""
        self.wait(self.start(kernel, transfer_ns))


@contextmanager
def annotate(workers: Sequence[Worker], name: str | None) -> Iterator[None]:
    """Wrap what each worker launches in a `record_function` range; None records nothing."""
    starts_ns = [worker.now_ns for worker in workers]
    for worker in workers:
        worker.now_ns += _RETURN_NS
    yield
    for worker, start_ns in zip(workers, starts_ns, strict=True):
        worker.now_ns += _RETURN_NS
        if name:
            worker.record("user_annotation", name, start_ns)


@contextmanager
def stage_range(workers: Sequence[Worker], phase: str, is_marked: bool = True) -> Iterator[None]:
    """Wrap what each worker launches in verl's range for a stage."""
    marks = [(w, w.now_ns, len(w.capture.launches) if w.capture else 0) for w in workers]
    with annotate(workers, None):
        yield
    for worker, start_ns, first_launch in marks:
        if worker.capture:
            launches = worker.capture.launches[first_launch:]
            (worker.capture.stages if is_marked else worker.capture.unmarked_stages).append(
                Stage(
                    phase,
                    start_ns + worker.offset_ns,
                    worker.now_ns + worker.offset_ns,
                    min(launch.start_ns for launch in launches),
                    max(launch.end_ns for launch in launches),
                )
            )
