"""Traces of the torch profiler (kineto), from 2021 to today."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from rl_insight_tui.base.intervals import ints, packed_ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.chrome.trace import (
    ChromeTrace,
    EventRun,
    Id,
    has_late_event_list,
    is_event_array,
    is_object,
    links,
    split_records,
)
from rl_insight_tui.formats.event_names import host_range_kind, is_comm_kernel
from rl_insight_tui.formats.io.read_ahead import Answers, ReadAhead
from rl_insight_tui.formats.io.spool import open_spool
from rl_insight_tui.formats.model import (
    DEVICE_WORK,
    ON_DEVICE,
    Batch,
    Collective,
    Format,
    Helpers,
    Identity,
    Kind,
    Label,
    Numbering,
    Prepared,
    Reading,
    Recording,
    note_devices,
)
from rl_insight_tui.formats.times import MAX_TIME_NS
from rl_insight_tui.formats.torch import merged
from rl_insight_tui.formats.torch.collectives import Collectives
from rl_insight_tui.formats.torch.memory import EVENT_NAME, memory_samples

NAME = "kineto"

_KIND_OF_CATEGORY = {
    "kernel": Kind.COMPUTE,
    "gpu_memcpy": Kind.COPY,
    "gpu_memset": Kind.COPY,
    "memcpy": Kind.COPY,
    "memset": Kind.COPY,
    "mtia_ccp_events": Kind.COMPUTE,
    "gpu_user_annotation": Kind.DEVICE_ANNOTATION,
    "cuda_sync": Kind.DEVICE_OTHER,
    "user_annotation": Kind.ANNOTATION,
    "cpu_op": Kind.OPERATOR,
    "operator": Kind.OPERATOR,
    "python_function": Kind.PYTHON,
    "trace": Kind.PROFILER,
    "overhead": Kind.OVERHEAD,
}
_HOST_KINDS = (Kind.OPERATOR, Kind.LAUNCH, Kind.ANNOTATION, Kind.PYTHON, Kind.HOST_COMM)
_PEER_NAMES = ("c10d::send", "c10d::recv", "gloo:send", "gloo:recv")
_TOP_LEVEL_KEY = regex(rb'"(?:traceEvents|deviceProperties|distributedInfo|baseTimeNanoseconds)"\s*:')
_TORCH_EVENT = regex(rb'"CPU functions"|"cat"\s*:\s*"(?:cpu_op|kernel|user_annotation|cuda_runtime)"')

Signature = tuple[str, str | None, str | None, Id, Id]


def _matches(path: Path, head: bytes) -> bool:
    if is_event_array(head):
        return bool(_TORCH_EVENT.search(head))
    return bool(is_object(head) and (_TOP_LEVEL_KEY.search(head) or has_late_event_list(path, head)))


def _read(path: Path, problems: ProblemLog, helpers: Helpers | None = None) -> Reading:
    trace = ChromeTrace(
        path, problems, may_stay_open=True, ahead=ReadAhead(helpers, path, _Helper) if helpers else None
    )
    yield from _read_trace(trace, problems)
    while trace.array.has_more:
        yield from _read_trace(trace, problems)


class _Helper:
    def __init__(self) -> None:
        self._labels = _Labels()
        self._answers = Answers(self._labels.numbering)

    def __call__(self, records: bytes) -> Prepared | None:
        run = ChromeTrace(Path(), ProblemLog("")).lone_run(records)
        if not run or merged.untagged(run.events[0].pid)[0]:
            return None
        batch = self._labels.batch(run)
        # A gloo send takes its peer from a call that may lie in an earlier run.
        peers = self._labels.peer_labels
        return None if peers and np.isin(batch.label, peers).any() else self._answers.of(batch)


def _read_trace(trace: ChromeTrace, problems: ProblemLog) -> Reading:
    reader, runs = _Reader(trace, problems), iter(trace)
    first = next(runs, None)
    batches = map(reader.batch, chain([first] if first else [], runs))
    if first and merged.untagged(first.events[0].pid)[0]:
        yield from _each_rank(reader, batches)
        return
    for batch in batches:
        yield batch
        yield from reader.memory(batch, reader.memory_labels)
    yield reader.recording(range(len(reader.kinds)))


class _Labels:
    """The labels that events share, numbered so that runs of events become batches."""

    def __init__(self) -> None:
        self.numbering: Numbering[Signature] = Numbering()
        self._collectives = Collectives()
        self.signatures: list[Signature] = []
        self.kinds: list[Kind] = []
        self.memory_labels: list[int] = []
        self.peer_labels: list[int] = []

    def batch(self, run: EventRun) -> Batch:
        numbering = self.numbering
        if run.ahead:
            batch = run.ahead.batch(run.records, numbering)
        else:
            label = packed_ints([numbering[e.ph, e.cat, e.name, e.pid, e.tid] for e in run.events])
            link = links([event.args.correlation for event in run.events])
            batch = Batch(run.start_ns, run.duration_ns, label, link, run.record, run.records)
        for signature in numbering.newest(len(numbering) - len(self.kinds)):
            name = signature[2] or ""
            if name == EVENT_NAME:
                self.memory_labels.append(len(self.kinds))
            elif name.startswith(_PEER_NAMES):
                self.peer_labels.append(len(self.kinds))
            self.signatures.append(signature)
            self.kinds.append(_kind(signature))
            self._collectives.add_label(name, self.kinds[-1])
        if not run.ahead:
            batch.collectives = self._collectives.of(run, batch.label)
        return batch


class _Reader(_Labels):
    def __init__(self, trace: ChromeTrace, problems: ProblemLog) -> None:
        super().__init__()
        self._trace, self._problems = trace, problems

    def memory(self, batch: Batch, labels: list[int]) -> Reading:
        if labels and len(rows := np.flatnonzero(np.isin(batch.label, labels))):
            yield from memory_samples(batch, rows, self._problems)

    def recording(self, numbers: Sequence[int]) -> Recording:
        """Returns the recording of the events that have these labels."""
        trace, own = self._trace, [(self.signatures[number], self.kinds[number]) for number in numbers]
        metadata = trace.array.metadata()
        devices = {pid for (*_, pid, _), kind in own if kind in ON_DEVICE}
        note_devices(len({pid for (*_, pid, _), kind in own if kind in DEVICE_WORK}), self._problems)
        labels = [
            Label(printable(name or ""), kind, _track(trace, kind, pid, tid, len(devices) > 1))
            for (_, _, name, pid, tid), kind in own
        ]
        pids = Counter(pid for (*_, pid, _), kind in own if kind in _HOST_KINDS)
        pid = whole_number(merged.untagged(pids.most_common(1)[0][0])[1]) if pids else None
        base_ns = whole_number(metadata.get("baseTimeNanoseconds"))
        if base_ns is None or base_ns >= MAX_TIME_NS:
            base_ns = None if trace.array.lost_metadata or "baseTimeNanoseconds" in metadata else 0
        identity = _identity(metadata, pid)
        return Recording(NAME, labels, identity, base_ns, trace.array.partial, zero_is_unplaced=True)


def _each_rank(reader: _Reader, batches: Iterator[Batch]) -> Reading:
    """Yields each rank of a merged file. Its base time comes last, so the ranks wait in a spool."""
    tags: Numbering[str] = Numbering()
    owner_of_label: list[int] = []
    collectives: defaultdict[int, deque[Collective]] = defaultdict(deque)  # in the order of their events
    with open_spool() as spool:
        for batch in batches:
            new = reader.signatures[len(owner_of_label) :]
            owner_of_label += [tags[merged.untagged(pid)[0]] for *_, pid, _ in new]
            owner = ints(owner_of_label)[batch.label]
            for row, collective in batch.collectives.items():
                collectives[int(owner[row])].append(collective)
            columns = (batch.start_ns, batch.duration_ns, batch.label, batch.link, batch.record)
            spool.add(owner, columns, split_records(batch.records))
        ranks = merged.ranks_of(tags)
        for tag, number in tags.items():
            own = spool.labels([number])
            is_comm = np.array([reader.kinds[label] in (Kind.COMM, Kind.HOST_COMM) for label in own])
            memory_labels = np.flatnonzero(np.isin(own, reader.memory_labels)).tolist()
            for batch in spool.batches([number]):
                rows = np.flatnonzero(is_comm[batch.label]).tolist()
                batch.collectives = {row: collectives[number].popleft() for row in rows}
                yield batch
                yield from reader.memory(batch, memory_labels)
            recording = reader.recording(own)
            # The keys around the events are the first rank's. Other ranks may be on other hosts.
            first, rank = recording.identity, ranks.get(tag)
            recording.identity = Identity(
                rank,
                first.world_size if max(ranks.values()) < (first.world_size or 0) else None,
                pid=first.pid,
                device_name=first.device_name,
                groups={name: members for name, members in first.groups.items() if rank in members},
            )
            yield recording


def _kind(signature: Signature) -> Kind:
    ph, category, name, pid, _ = signature
    if ph != "X" or name == EVENT_NAME:  # torch's Python exporter gives memory records a duration
        # "Record Window End" is written well after recording stopped, or at an absurd time.
        return Kind.COUNTER if ph == "C" or name == "Record Window End" else Kind.INSTANT
    category, name = (category or "").lower(), name or ""
    kind = _KIND_OF_CATEGORY.get(category, Kind.OTHER)
    if pid in ("CPU functions", "CUDA functions"):  # the profiler that came before kineto
        kind = Kind.OPERATOR if pid == "CPU functions" else Kind.COMPUTE
    if kind is Kind.COMPUTE and is_comm_kernel(name):
        return Kind.COMM
    if kind in (Kind.OPERATOR, Kind.ANNOTATION):
        return host_range_kind(name, kind)
    return Kind.LAUNCH if category.endswith(("runtime", "_driver")) else kind


def _track(trace: ChromeTrace, kind: Kind, pid: Id, tid: Id, name_device: bool) -> str:
    if kind in ON_DEVICE:
        stream = f"stream {str(tid).removeprefix('stream ')}"
        return printable(f"device {pid} {stream}" if name_device else stream)
    # Traces of 2021 give one thread as a number in some events, and as text in others.
    name = (trace.thread_names.get((pid, tid)) or trace.thread_names.get((pid, str(tid)), "")).strip()
    return printable(name if str(tid) in name else f"thread {tid} {name}".strip())


def _identity(metadata: dict[str, Any], pid: int | None) -> Identity:
    info = metadata.get("distributedInfo")
    info = info if isinstance(info, dict) else {}
    host = metadata.get("host_name")
    devices = [device.get("name") for device in _objects(metadata.get("deviceProperties"))]
    groups = {
        printable(str(group.get("pg_name"))): [n for n in map(whole_number, group["ranks"]) if n is not None]
        for group in _objects(info.get("pg_config"))
        if isinstance(group.get("ranks"), list) and None not in group["ranks"]
    }
    return Identity(
        rank=whole_number(info.get("rank")),
        world_size=whole_number(info.get("world_size")),
        host=printable(host) if isinstance(host, str) and host else None,
        pid=pid,
        device_name=printable(devices[0]) if devices and isinstance(devices[0], str) else None,
        groups=groups,
    )


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


FORMAT = Format(NAME, _matches, _read, _read)
