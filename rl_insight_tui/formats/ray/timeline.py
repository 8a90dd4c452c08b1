"""`ray.timeline()`, the dashboard's download and the 2019 format: one recording for each process."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import msgspec
import numpy as np

from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.chrome.trace import ChromeTrace, Id, is_event_array, split_records
from rl_insight_tui.formats.model import (
    NO_LINK,
    Attachment,
    Batch,
    Format,
    Identity,
    Kind,
    Label,
    Numbering,
    Reading,
    Recording,
)
from rl_insight_tui.formats.ray.caps import Caps
from rl_insight_tui.formats.ray.processes import (
    ATTACHMENT,
    EXECUTE,
    OVERHEAD,
    WAITS,
    Facts,
    Process,
    Span,
    TimedCall,
    between_waits,
    find_trials,
)
from rl_insight_tui.frameworks.rllib.actors import APPLY, Role, is_run_by_tune, pool_of, shown_class

NAME, DASHBOARD = "ray", "ray-dashboard"

_RAY_EVENT = re.compile(
    rb'"tid"\s*:\s*"(?:worker|driver):[0-9a-f]{8}|"cat"\s*:\s*"(?:task:[:a-z]|submit_task"|ray\.(?:get|wait|put)")'
)
_ID_CHARACTERS = 6
_BATCH_ROWS = 4096
_MAX_REACH_NS = 90 * 24 * 3600 * 10**9  # from the median event


class _Row(NamedTuple):
    label: Label
    start_ns: int
    end_ns: int
    record: msgspec.Raw


class _Arguments(msgspec.Struct, omit_defaults=True, gc=False):
    """What identifies a call. The rest, such as a `runtime_env` or an error's text, may hold secrets."""

    name: Any = None
    task_id: Any = None
    job_id: Any = None
    actor_id: Any = None
    attempt_number: Any = None
    func_or_class_name: Any = None
    type: Any = None  # of the error that it raised


class _Record(msgspec.Struct, gc=False):
    args: _Arguments | None = None


def _used_arguments(record: msgspec.Raw) -> msgspec.Raw:
    try:
        return msgspec.Raw(msgspec.json.encode(msgspec.json.decode(record, type=_Record)))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return msgspec.Raw(b"{}")


def _is_empty(head: bytes) -> bool:
    return head.split() in ([b"[]"], [b"[", b"]"])


def _matches(path: Path, head: bytes) -> bool:
    if is_event_array(head):
        return bool(_RAY_EVENT.search(head))
    return "timeline" in path.name and len(head) < 16 and _is_empty(head)


def _read(path: Path, problems: ProblemLog) -> Reading:
    trace = ChromeTrace(path, problems)
    processes = _processes(trace, problems)
    if not processes:
        raise InputError(
            "no_events",
            "the Ray timeline is empty; set RAY_PROFILING=1, leave RAY_task_events_report_interval_ms "
            "unset, and call ray.timeline() before ray.shutdown()",
        )
    caps = Caps(processes, bool(trace.thread_names), problems)
    polls = 0
    if any(is_run_by_tune(process.methods) for process in processes):
        polls = sum(len(process.spans) for process in processes if process.role is Role.DRIVER)
        processes = [process for process in processes if process.role is not Role.DRIVER]
    lanes = _lane_names(processes)
    trials = find_trials(processes)
    if len(trials) > 1:
        message = (
            f"it holds {len(trials):,} trials, whose steps each count from 1; "
            "actors were given to trials by the timing of their calls"
        )
        problems.add("several_trials", message, Severity.WARNING)
    for number, trial in enumerate(trials, 1):
        for process in filter(None, (*trial.members, trial.algorithm)):
            labels: Numbering[Label] = Numbering()
            rows = iter(sorted(_rows(process), key=lambda row: row.start_ns))
            while some := list(islice(rows, _BATCH_ROWS)):
                yield _batch(some, labels)
            yield Attachment(ATTACHMENT, _facts(process, (trial.algorithm or processes[0]).worker, polls))
            identity = Identity(
                host=process.host,
                # Ray gives no pid. This stands in, so that both forms of one timeline count once.
                pid=zlib.crc32(process.worker.encode()) >> 1,
                lane=lanes[process],
                pool=_pool(process) + (f"-{number}" if number > 1 else ""),
            )
            form = DASHBOARD if trace.thread_names else NAME
            partial = trace.array.partial or caps.lacks_calls
            yield Recording(form, list(labels), identity, 0, partial, unknown=caps.unknown(process))


def _processes(trace: ChromeTrace, problems: ProblemLog) -> list[Process]:
    """Reads the processes.

    The file is in no order, so all of it is held. Ray caps the tasks that it keeps.
    """
    found: defaultdict[tuple[Id, Id], list[Span]] = defaultdict(list)
    while True:
        for run in trace:
            records = list(map(_used_arguments, split_records(run.records)))
            columns = (run.start_ns.tolist(), run.duration_ns.tolist(), run.record.tolist())
            for event, start_ns, duration_ns, record in zip(run.events, *columns, strict=True):
                span = Span(
                    event.cat or "", event.name or "", start_ns, start_ns + duration_ns, records[record]
                )
                found[event.pid, event.tid].append(span)
        if not trace.array.has_more:
            break
    middle_ns = median_low([s.start_ns for spans in found.values() for s in spans if s.start_ns > 0] or [0])
    low_ns, high_ns = max(0, middle_ns - _MAX_REACH_NS), middle_ns + _MAX_REACH_NS
    processes = []
    for (pid, tid), spans in found.items():
        valid = [span for span in spans if low_ns <= span.start_ns <= span.end_ns <= high_ns]
        message = "events with a zero, negative or absurd time or duration were left out"
        problems.add("bad_time", message, Severity.LOSS, len(spans) - len(valid))
        if tid is None:
            problems.add("no_process", 'events with no "tid" were left out', Severity.LOSS, len(valid))
        elif valid:
            host = trace.process_names.get(pid, pid if isinstance(pid, str) else "").removeprefix("Node ")
            worker = trace.thread_names.get(
                (pid, tid), tid if isinstance(tid, str) else f"worker:{pid}.{tid}"
            )
            processes.append(Process(printable(worker), printable(host) or None, valid))
    return sorted(processes, key=lambda process: (process.start_ns, process.worker))


def _lane_names(processes: list[Process]) -> dict[Process, str]:
    def name(process: Process, characters: int | None) -> str:
        own = shown_class(process.class_name, process.role)
        return printable(f"{own}-{process.worker.rpartition(':')[2][:characters]}")

    counts = Counter(name(process, _ID_CHARACTERS) for process in processes)
    return {
        process: name(process, _ID_CHARACTERS if counts[name(process, _ID_CHARACTERS)] == 1 else None)
        for process in processes
    }


def _pool(process: Process) -> str:
    if process.class_name == "actor":  # the format has no classes, but like actors get like calls
        return printable(
            f"actor.{min(process.methods, key=lambda m: (m == '__init__', -process.methods[m], m))}"
        )
    return "tasks" if process.class_name == "worker" else printable(pool_of(process.class_name, process.role))


def _rows(process: Process) -> Iterator[_Row]:
    """Yields a process's rows.

    A lane works wherever an operator runs, so executing is cut into the pieces between its waits.
    """
    for call in process.calls:
        span, title = call.span, printable(call.title)
        track = f"calls {call.track + 1}" if call.track else "calls"
        yield _Row(Label(title, Kind.ANNOTATION, track), span.start_ns, span.end_ns, span.record)
        parts = call.parts
        if not any(part.category == EXECUTE for part in parts):
            parts = [Span(EXECUTE, "", span.start_ns, span.end_ns, span.record), *parts]
        yield from _part_rows(parts, f"executing {title}", track)
    loose = process.loose
    if process.role is Role.DRIVER and any(span.category in WAITS for span in loose):
        loose = [Span(EXECUTE, "", process.start_ns, process.end_ns, msgspec.Raw(b"{}")), *loose]
    yield from _part_rows(loose, "executing", "calls")


def _part_rows(parts: list[Span], executing: str, track: str) -> Iterator[_Row]:
    for index, part in enumerate(parts):
        if part.category == EXECUTE or part.category in OVERHEAD:
            label = Label(executing if part.category == EXECUTE else part.category, Kind.OPERATOR, track)
            waits = []
            for later in range(index + 1, len(parts)):
                if parts[later].start_ns >= part.end_ns:
                    break
                if parts[later].category in WAITS:
                    waits.append(parts[later])
            pieces = (
                between_waits(part.start_ns, part.end_ns, waits) if waits else [(part.start_ns, part.end_ns)]
            )
            yield from (_Row(label, *piece, part.record) for piece in pieces)
        else:
            kind = Kind.LAUNCH if part.category in WAITS else Kind.OTHER
            label = Label(printable(part.name or part.category), kind, track)
            yield _Row(label, part.start_ns, part.end_ns, part.record)


def _batch(rows: list[_Row], labels: Numbering[Label]) -> Batch:
    start_ns, end_ns = ints([(row.start_ns, row.end_ns) for row in rows]).T.copy()
    label = labels.numbers((row.label for row in rows), len(rows))
    records = b"[" + b",".join(bytes(row.record) for row in rows) + b"]"
    return Batch(
        start_ns, end_ns - start_ns, label, np.full_like(label, NO_LINK), np.arange(len(rows)), records
    )


def _facts(process: Process, trial: str, polls: int) -> Facts:
    overhead = defaultdict(list)
    for span in process.spans:
        if span.category in OVERHEAD:
            overhead[OVERHEAD[span.category]].append((span.start_ns, span.end_ns))
    is_inferred = process.role in (Role.RUNNER, Role.LEARNER) and APPLY in process.methods
    names = {method: printable(method) for method in process.methods}
    calls = [TimedCall(names[c.method], c.span.start_ns, c.span.end_ns, c.own_ns) for c in process.calls]
    role, class_name = process.role, printable(process.class_name)
    return Facts(role, class_name, process.worker, trial, is_inferred, polls, dict(overhead), calls)


FORMAT = Format(NAME, _matches, _read)
