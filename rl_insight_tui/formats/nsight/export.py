"""Turns the rows of an Nsight Systems export, which come in any order, into one capture per process."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from msgspec.structs import replace

from rl_insight_tui.base.intervals import Intervals, Ints, ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.formats.chrome.trace import links
from rl_insight_tui.formats.io.spool import Spool
from rl_insight_tui.formats.model import (
    DEVICE_WORK,
    EVERYTHING,
    NO_LINK,
    Batch,
    Identity,
    Kind,
    Label,
    Numbering,
    Reading,
    RecordedRange,
    Recording,
    note_devices,
)
from rl_insight_tui.formats.nsight import names, tables
from rl_insight_tui.formats.times import BAD_TIME, MAX_TIME_NS
from rl_insight_tui.frameworks.registry import matched_stage
from rl_insight_tui.frameworks.verl.paths import are_driver_ranges, driver_phase

DRIVER, HOST_POOL = "driver", "host"
_NO_TIME = -MAX_TIME_NS  # a range that began before its capture has a small negative start
_LINK_BITS = 40
_KERNELS = (Kind.COMPUTE, Kind.COMM)
_NAMED_PROCESS = regex(r"worker_process_(\d{1,9})")
_KERNEL_LAUNCH = regex(r"cu(?:da)?(?:Launch(?:Cooperative)?Kernel|GraphLaunch)")
_SIZES = regex(r", sizes = (\[.*?\])(?:, \w+ = |$)")


class Export:
    def __init__(self, spool: Spool, problems: ProblemLog) -> None:
        self._spool, self._problems = spool, problems
        self._facts = tables.Facts()
        self._signatures: Numbering[tuple[Any, ...]] = Numbering()
        self._processes: Numbering[int] = Numbering()
        self._owners: list[int] = []  # of each signature
        self._domains: list[tuple[Any, ...]] = []
        self.partial = False

    def add(self, table: str, rows: list[Any]) -> None:
        """Adds rows, which have the table's EVENT_COLUMNS or FACT_COLUMNS."""
        if table in tables.FACT_COLUMNS:
            self._facts.add(table, rows)
        elif rows := self._nvtx_events(rows) if table == tables.NVTX else rows:
            self._add_events(table, rows)

    def lose(self, kind: str, message: str) -> None:
        self.partial = True
        self._problems.add(kind, message, Severity.LOSS)

    def _nvtx_events(self, rows: list[Any]) -> list[Any]:
        """Marks and closed ranges, with their input sizes as a further column."""
        kept: list[Any] = []
        for start, end, thread, link, event_type, domain, name_id, text in rows:
            if event_type in names.NVTX_RANGES and end is not None:
                sizes = None
                if isinstance(text, str) and (suffix := names.TORCH_SUFFIX.search(text)):
                    if ", sizes = " in text:
                        sizes = (match := _SIZES.search(text)) and match[1]
                    text = text[: suffix.start()] + names.TORCH_MARK  # or each call would be a label
                kept.append((start, end, thread, link, event_type, domain, name_id, text, sizes))
            elif event_type in names.NVTX_RANGES:
                self._problems.add("unmatched_event", "NVTX ranges with no end were left out", Severity.LOSS)
            elif event_type in names.NVTX_MARKS:
                kept.append((start, start, thread, link, event_type, domain, name_id, text, None))
            elif event_type == names.NVTX_DOMAIN:
                self._domains.append((thread, domain, text or name_id))
        return kept

    def _add_events(self, table: str, rows: list[Any]) -> None:
        starts, ends, owners, link_ids, *columns = zip(*rows, strict=True)
        label = self._signatures.numbers(zip(repeat(table), owners, *columns[:4]), len(rows))
        for signature in self._signatures.newest(len(self._signatures) - len(self._owners)):
            self._owners.append(self._processes[names.process_of(signature[1])])
        used, position = np.unique(label, return_inverse=True)
        owner = ints([self._owners[number] for number in used.tolist()])[position]
        # Rows with equal arguments share one record.
        distinct: Numbering[tuple[Any, ...]] = Numbering()
        record = distinct.numbers(zip(repeat(table, len(rows)), *columns[4:], strict=True), len(rows))
        records = [orjson.dumps({"args": _arguments(*values)}) for values in distinct]
        start_ns, end_ns = _times(starts), _times(ends)
        duration_ns = np.where(start_ns > _NO_TIME, end_ns - start_ns, BAD_TIME)
        link = links(list(link_ids)) if tables.EVENT_COLUMNS[table][3] else np.full_like(label, NO_LINK)
        link = np.where(link < 0, link, link | owner << _LINK_BITS)  # each process counts its own
        self._spool.add(owner, (start_ns, duration_ns, label, link, record), records)

    def captures(self, format_name: str, path: Path) -> Reading:
        facts, base_ns = self._facts, self._base_ns()
        signatures = [names.Signature(*signature) for signature in self._signatures]
        members = self._by_gpu(signatures)
        owners = {process: [self._processes[each] for each in own] for process, own in members.items()}
        labels = {
            process: self._labels([signatures[number] for number in self._spool.labels(own)])
            for process, own in owners.items()
        }
        workers = [process for process, each in labels.items() if _has_kind(each, *DEVICE_WORK)]
        ranged = [
            process for process, each in labels.items() if _has_kind(each, Kind.ANNOTATION, Kind.OPERATOR)
        ]
        ranked = _ranked_process({process: members[process] for process in workers or ranged}, path)
        kept = {*workers, *ranged}
        message = "processes with neither device work nor NVTX ranges were passed over"
        self._problems.add("skipped_process", message, Severity.NOTE, len(labels) - len(kept))
        if any(signature.table == tables.GRAPH for signature in signatures):
            message = "CUDA graphs were traced whole, so collectives and gaps inside them count as compute"
            self._problems.add("whole_graphs", message, Severity.NOTE)
        for process in sorted(kept):
            rank, pid = facts.rank if process == ranked else None, process & 0xFFFFFF
            identity = Identity(rank, host=facts.host, pid=pid, device_name=facts.device_name)
            is_driver = rank is None and process not in workers and _is_driver(labels[process])
            if is_driver:
                identity = replace(identity, lane=DRIVER, pool=DRIVER)
            elif workers and process not in workers:
                identity = replace(identity, lane=f"{facts.host or HOST_POOL}-pid{pid}", pool=HOST_POOL)
            timers: list[RecordedRange] = []
            nameless, unknown = self._nameless_kernels(labels[process]), list[tuple[int, int]]()
            stages = _stage_labels(labels[process])
            for batch in self._spool.batches(owners[process]):
                batch.start_ns = np.minimum(batch.start_ns + base_ns, MAX_TIME_NS)
                unknown += _time_of(batch, nameless) if facts.strings else []
                yield batch
                yield from _stage_ranges(batch, stages)
                timers += _timers(batch, labels[process]) if is_driver else []
            if len(nameless) and not facts.strings:
                unknown = [EVERYTHING]
            yield Recording(
                format_name, labels[process], identity, 0, self.partial, timers, nested=True, unknown=unknown
            )

    def _nameless_kernels(self, labels: list[Label]) -> Ints:
        """Returns the labels of kernels that have no name. Only its name tells that a kernel communicates."""
        found = ints(
            [number for number, each in enumerate(labels) if each.kind in _KERNELS and not each.name]
        )
        if len(found):
            message = (
                "the names of kernels are missing from the table StringIds, so compute cannot be told from "
                "communication, and their time is not counted; export every table"
            )
            self._problems.add("nameless_kernels", message, Severity.LOSS)
        return found

    def _by_gpu(self, signatures: list[names.Signature]) -> dict[int, list[int]]:
        """Returns the processes of each capture, by the first.

        Apart, those that share a GPU would each look idle.
        """
        gpus: dict[int, set[Any]] = {process: set() for process in sorted(self._processes)}
        for each in signatures:
            if each.table in tables.WORK_TABLES:
                process = names.process_of(each.owner)
                gpus[process].add(self._facts.gpus.get((process & 0xFFFFFF, each.place)))
        groups: dict[object, list[int]] = {}
        for process, own in gpus.items():
            groups.setdefault(frozenset(own) if own and None not in own else process, []).append(process)
        return {group[0]: group for group in groups.values()}

    def _labels(self, signatures: list[names.Signature]) -> list[Label]:
        facts = self._facts
        domains = {
            (names.process_of(thread), number): facts.text(name) for thread, number, name in self._domains
        }
        devices = {
            facts.gpus.get((names.process_of(each.owner) & 0xFFFFFF, each.place), each.place)
            for each in signatures
            if each.table in tables.WORK_TABLES
        }
        note_devices(len(devices), self._problems)
        labels = [
            names.device_label(each, facts, len(devices) > 1)
            if each.table in tables.DEVICE_TABLES
            else names.host_label(each, facts, domains)
            for each in signatures
        ]
        if devices:
            return labels
        if any(label.kind is Kind.LAUNCH and _KERNEL_LAUNCH.match(label.name) for label in labels):
            message = (
                "a process launched kernels, but the export has none of them, so its states are unknown; "
                "profile with --trace=cuda,nvtx, and export every table"
            )
            self._problems.add("device_not_recorded", message, Severity.WARNING)
        # A few calls to CUDA do not make a process a device that was idle throughout.
        idle_signs = (Kind.LAUNCH, Kind.DEVICE_OTHER)
        return [replace(label, kind=Kind.OTHER) if label.kind in idle_signs else label for label in labels]

    def _base_ns(self) -> int:
        facts = self._facts
        if facts.is_absolute:
            return 0
        if not facts.utc_ns:
            message = "the export has no UTC start time, so its clock cannot be compared with other hosts'"
            self._problems.add("local_clock", message, Severity.NOTE)
        return min(facts.utc_ns or facts.host_clock_ns or 0, MAX_TIME_NS)


def _time_of(batch: Batch, labels: Ints) -> list[tuple[int, int]]:
    if not len(labels):
        return []
    rows = np.isin(batch.label, labels)
    return Intervals.of(batch.start_ns[rows], (batch.start_ns + batch.duration_ns)[rows]).pairs()


def _times(values: Sequence[Any]) -> Ints:
    with suppress(struct.error):
        times_ns = np.frombuffer(struct.pack(f"{len(values)}q", *values), np.int64)
        if times_ns.max() <= MAX_TIME_NS and times_ns.min() >= _NO_TIME:
            return times_ns
    return ints([_time(value) for value in values])


def _time(value: Any) -> int:
    time_ns = value if type(value) is int else whole_number(value)
    return time_ns if time_ns is not None and abs(time_ns) < MAX_TIME_NS else _NO_TIME


def _arguments(table: str, *values: Any) -> dict[str, Any]:
    if not values or values[0] is None:
        return {}
    if table == tables.NVTX:
        return {"Input Dims": values[0]}
    numbers = [whole_number(value) for value in values]
    return {"grid": numbers[:3], "block": numbers[3:]} if table == tables.KERNEL else {"bytes": numbers[0]}


def _has_kind(labels: list[Label], *kinds: Kind) -> bool:
    return any(label.kind in kinds for label in labels)


def _ranked_process(members: dict[int, list[int]], path: Path) -> int | None:
    """Returns the process that the stored rank belongs to.

    The stored environment is that of the process that nsys started, which may be only a launcher.
    """
    processes = list(members)
    if len(processes) > 1 and (named := _NAMED_PROCESS.search(path.name)):
        processes = [first for first, own in members.items() if int(named[1]) in {p & 0xFFFFFF for p in own}]
    return processes[0] if len(processes) == 1 else None


def _is_driver(labels: list[Label]) -> bool:
    return are_driver_ranges({label.name for label in labels if label.kind is Kind.ANNOTATION})


def _timers(batch: Batch, labels: list[Label]) -> Iterator[RecordedRange]:
    """Yields the driver's timers.

    They are named apart from the workers' phases: the driver waits for them, and would always look slowest.
    """
    columns = (batch.start_ns, batch.start_ns + batch.duration_ns, batch.label)
    for start_ns, end_ns, number in zip(*(column.tolist() for column in columns), strict=True):
        if (label := labels[number]).kind is Kind.ANNOTATION:
            yield RecordedRange(driver_phase(label.name), start_ns, end_ns)


def _stage_labels(labels: list[Label]) -> Ints:
    """Appends a label for each stage that a framework has its own name for. Returns each label's, or -1."""
    stages = [matched_stage(label.name) if label.kind is Kind.ANNOTATION else None for label in labels]
    numbers = {stage: len(labels) + n for n, stage in enumerate(dict.fromkeys(filter(None, stages)))}
    labels += [Label(stage, Kind.ANNOTATION, "stages") for stage in numbers]
    return ints([numbers[stage] if stage else -1 for stage in stages])


def _stage_ranges(batch: Batch, stages: Ints) -> Iterator[Batch]:
    """Repeats those ranges under the names that make them phases."""
    label = stages[batch.label]
    if (rows := label >= 0).any():
        first = np.zeros_like(label[rows])
        yield Batch(
            batch.start_ns[rows], batch.duration_ns[rows], label[rows], batch.link[rows], first, b"[{}]"
        )
