"""Ascend's text export, `trace_view.json`."""

from pathlib import Path

import msgspec
import numpy as np

from rl_insight_tui.base.intervals import Ints, packed_ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.ascend import folder as ascend_folder, memory as ascend_memory
from rl_insight_tui.formats.ascend.device import COMMUNICATION_DOMAIN, mstx_range, unknown_time
from rl_insight_tui.formats.ascend.hccl import Hccl
from rl_insight_tui.formats.chrome.trace import Args, ChromeTrace, EventRun, Id, is_event_array, links
from rl_insight_tui.formats.event_names import ASCEND_NODE_LAUNCH, host_range_kind
from rl_insight_tui.formats.io.read_ahead import Answers, ReadAhead
from rl_insight_tui.formats.model import (
    NO_LINK,
    Batch,
    Format,
    Helpers,
    Kind,
    Label,
    Numbering,
    Prepared,
    Reading,
    Recording,
)

NAME = "ascend-text"

_MARKS = regex(rb'"ts"\s*:\s*"\d{16}|"(?:Overlap Analysis|Ascend Hardware)"')
_COMPUTE_TASK = regex(r"AI_?(?:CORE|VEC|CPU)|MIX_AI|DSA|DVPP|FFTS_PLUS|KERNEL_|STARS_COMMON")
_OVERLAP_KINDS = {
    "Computing": Kind.VENDOR_COMPUTE,
    "Communication": Kind.VENDOR_COMM,
    "Communication(Not Overlapped)": Kind.VENDOR_COMM,
    "Free": Kind.VENDOR_OTHER,
}
_HOST_KINDS = {"python_function": Kind.PYTHON, "enqueue": Kind.LAUNCH, "dequeue": Kind.LAUNCH}
_MSTX, _MSTX_COLLECTIVE = "mstx", "mstx communication"
# This flow leaves the torch operator, and its id is the start of the device task in nanoseconds.
_LAUNCH_FLOW = "async_npu"

# From level1, CANN's launch and its task share a connection id, which shows a task that was lost.
_CONNECTIONS = 2**62  # added to such an id, to set it apart from the flows'
_FROM_CANN, _FLOW, _HCCL, _NODE_LAUNCH, _TASK = 1, 2, 4, 8, 16

Signature = tuple[str, str, str | None, Id, Id, bool]  # the last: it has no category, unlike torch's events


def _matches(path: Path, head: bytes) -> bool:
    return is_event_array(head) and bool(_MARKS.search(head))


def _batch(run: EventRun, signatures: Numbering[Signature], roles: bytearray) -> tuple[Batch, list[int]]:
    """Returns the batch, and its rows of HCCL operations, which are still to be described."""
    if run.ahead:
        return run.ahead.batch(run.records, signatures), []
    events = run.events
    label = packed_ints(
        [
            signatures[e.ph, e.cat, e.name, e.pid, e.tid, False]
            if e.cat
            else signatures[
                e.ph, _mstx(e.args) if e.args.event_type else e.args.task_type, e.name, e.pid, e.tid, True
            ]
            for e in events
        ]
    )
    roles.extend(map(_role, signatures.newest(len(signatures) - len(roles))))
    role = np.frombuffer(roles, np.uint8)[label]
    link = np.where(role & _FROM_CANN, run.start_ns, NO_LINK)
    flows = np.flatnonzero(role & _FLOW)
    link[flows] = links([events[row].id for row in flows.tolist()])
    batch = Batch(run.start_ns, run.duration_ns, label, link, run.record, run.records)

    def connections(rows: Ints) -> Ints:
        ids = links([events[row].args.connection_id for row in rows.tolist()])
        return np.where(ids < 0, NO_LINK, ids | _CONNECTIONS)

    launches = np.flatnonzero(role & _NODE_LAUNCH)
    link[launches] = connections(launches)
    batch.answered = connections(np.flatnonzero(role & (_TASK | _HCCL))).tolist()
    return batch, np.flatnonzero(role & _HCCL).tolist()


class _Helper:
    def __init__(self) -> None:
        self._signatures: Numbering[Signature] = Numbering()
        self._roles, self._answers = bytearray(), Answers(self._signatures)

    def __call__(self, records: bytes) -> Prepared | None:
        if not (run := ChromeTrace(Path(), ProblemLog(""), _LAUNCH_FLOW).lone_run(records)):
            return None
        batch, hccl_rows = _batch(run, self._signatures, self._roles)
        return None if hccl_rows else self._answers.of(batch)


def _read(path: Path, problems: ProblemLog, helpers: Helpers | None = None) -> Reading:
    trace = ChromeTrace(
        path, problems, _LAUNCH_FLOW, ahead=ReadAhead(helpers, path, _Helper) if helpers else None
    )
    signatures: Numbering[Signature] = Numbering()
    hccl, roles = Hccl(path, problems), bytearray()
    for run in trace:
        batch, hccl_rows = _batch(run, signatures, roles)
        for row in hccl_rows:
            event = run.events[row]
            batch.collectives[row] = hccl.describe(event.name or "", event.args.count, event.args.data_type)
        yield batch

    yield from ascend_memory.from_files(path, problems)
    labels = [_label(trace, signature) for signature in signatures]
    kinds = {label.kind for label in labels}
    if Kind.COMPUTE in kinds and Kind.VENDOR_COMPUTE not in kinds:
        message = "there are no Overlap Analysis rows, so states come from the device's tasks"
        problems.add("no_overlap_analysis", message, Severity.NOTE)
    pid = next((whole_number(pid) for _, category, _, pid, *_ in signatures if category == "cpu_op"), None)
    identity = msgspec.structs.replace(ascend_folder.read_identity(path), pid=pid)
    yield Recording(
        NAME, labels, identity, partial=trace.array.partial, unknown=unknown_time(labels, problems)
    )


def _role(signature: Signature) -> int:
    ph, category, name, _, _, is_from_cann = signature
    roles = {
        _FROM_CANN: is_from_cann,
        _FLOW: ph == "s",
        _HCCL: (name or "").startswith("hcom_"),
        _NODE_LAUNCH: name == ASCEND_NODE_LAUNCH,
        _TASK: is_from_cann and bool(category),
    }
    return sum(role for role, holds in roles.items() if holds)


def _mstx(args: Args) -> str:
    return _MSTX_COLLECTIVE if args.domain == COMMUNICATION_DOMAIN else _MSTX


def _label(trace: ChromeTrace, signature: Signature) -> Label:
    ph, category, name, pid, tid, _ = signature
    name = name or ""
    process, thread = trace.process_names.get(pid, ""), trace.thread_names.get((pid, tid), "")
    if process in ("HCCL", "Communication", "Overlap Analysis", "CANN"):
        track = f"{process} {thread or tid}"
    else:
        track = f"stream {tid}" if process == "Ascend Hardware" else f"thread {tid}"
    if ph == "X" and category in (_MSTX, _MSTX_COLLECTIVE):
        name, kind = mstx_range(name, category == _MSTX_COLLECTIVE)
        kind = Kind.DEVICE_ANNOTATION if process == "Ascend Hardware" else kind
    else:
        kind = _kind(ph, category, name, process, thread)
    return Label(printable(name), kind, printable(track))


def _kind(ph: str, category: str, name: str, process: str, thread: str) -> Kind:
    if ph != "X":
        return {"C": Kind.COUNTER, "s": Kind.LAUNCH}.get(ph, Kind.INSTANT)
    # A cut file may have lost its process names, which come in the middle of the array.
    if process in ("Overlap Analysis", "") and not category and name in _OVERLAP_KINDS:
        return _OVERLAP_KINDS[name]
    if process in ("HCCL", "Communication") or (not process and not category and name.startswith("hcom_")):
        # The planes repeat each operation in pieces.
        is_whole = "Group" in thread or (not thread and name.startswith("hcom_"))
        return Kind.COMM if is_whole else Kind.DEVICE_OTHER
    if process == "Ascend Hardware" or (not process and _COMPUTE_TASK.search(category)):
        is_compute = _COMPUTE_TASK.search(category) and not ascend_folder.is_comm_helper(name)
        return Kind.COMPUTE if is_compute else Kind.DEVICE_OTHER
    if category == "cpu_op":
        return Kind.OTHER if name.startswith("mstx_") else host_range_kind(name, Kind.OPERATOR)
    return Kind.LAUNCH if process == "CANN" else _HOST_KINDS.get(category, Kind.OTHER)


FORMAT = Format(NAME, _matches, _read, _read)
