"""Any other trace in the Chrome format, such as AReaL's: ranges with no states, and a capture per process."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.chrome.trace import (
    ChromeTrace,
    EventRun,
    Id,
    is_event_array,
    is_object,
    split_records,
)
from rl_insight_tui.formats.event_names import profiler_step
from rl_insight_tui.formats.io.json_lines import is_event_lines
from rl_insight_tui.formats.io.json_runs import EVENT_LIST
from rl_insight_tui.formats.io.spool import Spool, open_spool
from rl_insight_tui.formats.io.streams import read_head
from rl_insight_tui.formats.model import (
    NO_LINK,
    Format,
    Identity,
    Kind,
    Label,
    Numbering,
    Reading,
    RecordedRange,
    Recording,
)
from rl_insight_tui.formats.times import EARLIEST_EPOCH_NS
from rl_insight_tui.formats.torch import kineto
from rl_insight_tui.frameworks.registry import known_stage

NAME = "chrome"

_TORCH_KEYS = ("schemaVersion", "deviceProperties", "distributedInfo", "baseTimeNanoseconds", "traceName")
_TORCH_KEY = regex(b'"(?:%s)"' % "|".join(_TORCH_KEYS).encode())
_TORCH_CATEGORY = regex(
    r"kernel|Kernel|gpu_mem(?:cpy|set)|Mem(?:cpy|set)|(?:gpu_)?user_annotation|cpu_op|Operator|Runtime|Trace"
    r"|python_function|cpu_instant_event|(?:cuda|xpu|mtia|hpu)_(?:runtime|driver|sync|op|ccp_events)"
)
_TORCH_PROCESSES = ("CPU functions", "CUDA functions")
_AREAL_PROCESS = regex(rb'Rank \d+, Process"')
_RANK_IN_NAME = regex(r"(?<![a-z])rank[ _=:#-]*(\d{1,9})(?!\d)", re.IGNORECASE)
_AREAL_ORIGIN_NS = 24 * 3600 * 10**9  # any instant would do


class _Args(msgspec.Struct, frozen=True, gc=False):
    rank: Any = None
    role: Any = None
    global_step: Any = None


class _Record(msgspec.Struct, gc=False):
    args: _Args = _Args()


class _Owner(NamedTuple):
    pid: Id
    rank: int | None
    role: str | None


_DECODE_ARGS = msgspec.json.Decoder(list[_Record]).decode


def _matches(path: Path, head: bytes) -> bool:
    if is_event_lines(head):
        return True
    if not is_event_array(head) and not (
        is_object(head) and not _TORCH_KEY.search(head) and EVENT_LIST.search(head)
    ):
        return False
    categories = set(re.findall(rb'"cat"\s*:\s*"(\w+)"', head))
    is_torch = any(_TORCH_CATEGORY.fullmatch(category.decode()) for category in categories)
    if _AREAL_PROCESS.search(head) or not (is_torch or b'"CPU functions"' in head):
        return True
    return not kineto.FORMAT.matches(path, head)  # `_read` hands over what kineto would not know


def _read(path: Path, problems: ProblemLog) -> Reading:
    """Reads a Chrome trace.

    The start of a file cannot prove that torch did not write it, so nothing is yielded before the end.
    """
    own_problems = ProblemLog(problems.path)
    with open_spool() as spool:
        reader = _Reader(path, spool, own_problems)
        if reader.read():
            for problem in own_problems:
                problems.add(problem.kind, problem.message, problem.severity, problem.count)
            yield from reader.captures(problems)
            return
    yield from kineto.FORMAT.read(path, problems)


class _Reader:
    def __init__(self, path: Path, spool: Spool, problems: ProblemLog) -> None:
        self._trace, self._spool = ChromeTrace(path, problems, with_async=True, may_stay_open=True), spool
        head = read_head(path)
        # AReaL mixes torch's events into a few steps. As states, they would show all the rest as idle.
        self._is_areal = bool(_AREAL_PROCESS.search(head)) or (
            is_event_lines(head) and b'"rank"' in head and b'"role"' in head
        )
        self._signatures: Numbering[kineto.Signature] = Numbering()
        self._kinds: list[Kind] = []
        self._owners: Numbering[_Owner] = Numbering()
        self._steps: defaultdict[int, dict[tuple[int, int, Id], int]] = defaultdict(
            dict
        )  # by owner and range

    def read(self) -> bool:
        """Reads the events, and returns False as soon as the trace turns out to be torch's."""
        while True:
            if not all(map(self._add, self._trace)):
                return False
            if not self._is_areal and not self._trace.array.metadata().keys().isdisjoint(_TORCH_KEYS):
                return False
            if not self._trace.array.has_more:
                return True

    def _add(self, run: EventRun) -> bool:
        events, count = run.events, len(run.events)
        label = self._signatures.numbers([(e.ph, e.cat, e.name, e.pid, e.tid) for e in events], count)
        for ph, category, name, pid, _ in self._signatures.newest(len(self._signatures) - len(self._kinds)):
            is_torch = pid in _TORCH_PROCESSES or bool(_TORCH_CATEGORY.fullmatch(category or ""))
            if is_torch and not self._is_areal:
                return False
            self._kinds.append(Kind.OTHER if is_torch and ph == "X" else _kind(ph, name or ""))
        records = _DECODE_ARGS(run.records.decode("utf-8", "replace"))
        args = [records[index].args for index in run.record.tolist()]
        owners = (
            _Owner(event.pid, whole_number(each.rank), each.role if isinstance(each.role, str) else None)
            for event, each in zip(events, args, strict=True)
        )
        owner = self._owners.numbers(owners, count)
        for row, each in enumerate(args):
            if (step := whole_number(each.global_step)) is not None:
                key = int(run.start_ns[row]), int(run.duration_ns[row]), events[row].tid
                self._steps[int(owner[row])][key] = step
        columns = (run.start_ns, run.duration_ns, label, np.full(count, NO_LINK), run.record)
        self._spool.add(owner, columns, split_records(run.records))
        return True

    def captures(self, problems: ProblemLog) -> Reading:
        signatures, processes = list(self._signatures), self._processes()
        for process, owners in processes.items():
            own = [(signatures[number], self._kinds[number]) for number in self._spool.labels(owners)]
            steps = {key: step for owner in owners for key, step in self._steps[owner].items()}
            # Other threads run beside the loop that counts the steps, and hold no phases of it.
            threads = {tid for _, _, tid in steps}
            ranges, first_ns = [], EARLIEST_EPOCH_NS
            for batch in self._spool.batches(owners):
                yield batch
                first_ns = int(batch.start_ns.min(initial=first_ns, where=batch.start_ns >= 0))
                rows = np.array([batch.start_ns, batch.duration_ns, batch.label]).T.tolist() if steps else []
                for start_ns, duration_ns, number in rows:
                    (_, _, name, _, tid), kind = own[number]
                    if kind is Kind.ANNOTATION and tid in threads:
                        step = steps.get((start_ns, duration_ns, tid))
                        ranges.append(
                            RecordedRange(printable(name or ""), start_ns, start_ns + duration_ns, step)
                        )
            base_ns = 0
            if self._is_areal and first_ns < EARLIEST_EPOCH_NS:
                base_ns = _AREAL_ORIGIN_NS - min((start_ns for start_ns, _, _ in steps), default=first_ns)
                message = (
                    "AReaL's processes share no clock, so they were lined up at their first step or event"
                )
                problems.add("local_clock", message, Severity.NOTE)
            labels = [Label(printable(each[2] or ""), kind, self._track(each)) for each, kind in own]
            identity = self._identity(process, len(processes) > 1)
            yield Recording(NAME, labels, identity, base_ns, self._trace.array.partial, ranges, nested=True)

    def _processes(self) -> dict[_Owner, list[int]]:
        """Groups the events' owners into processes.

        Events that name no rank or no role join the one owner of their pid that agrees with them.
        """
        by_pid: defaultdict[Id, list[_Owner]] = defaultdict(list)
        processes: dict[_Owner, list[int]] = {}
        for owner in sorted(self._owners, key=lambda owner: owner[1:].count(None)):
            fuller = by_pid[owner.pid] if None in owner[1:] and len(by_pid[owner.pid]) < 64 else []
            fits = [o for o in fuller if owner.rank in (None, o.rank) and owner.role in (None, o.role)]
            if len(fits) != 1:
                by_pid[owner.pid].append(owner)
            processes.setdefault(fits[0] if len(fits) == 1 else owner, []).append(self._owners[owner])
        return processes

    def _track(self, signature: kineto.Signature) -> str:
        ph, _, _, pid, tid = signature
        name = self._trace.thread_names.get((pid, tid), "")
        return "async" if ph == "b" else printable(f"thread {'' if tid is None else tid} {name}".strip())

    def _identity(self, owner: _Owner, has_company: bool) -> Identity:
        name = self._trace.process_names.get(owner.pid) or (owner.pid if isinstance(owner.pid, str) else "")
        rank, pid = owner.rank, whole_number(owner.pid)
        if rank is None and (match := _RANK_IN_NAME.search(name)):
            rank = int(match[1])
        if owner.role and rank is not None:
            role = printable(owner.role)
            return Identity(rank, pid=pid, lane=f"{role}-r{rank}", pool=role)
        if rank is None and has_company:
            return Identity(pid=pid, lane=printable(owner.role or name or f"pid{owner.pid}"))
        return Identity(rank, pid=pid)


def _kind(ph: str, name: str) -> Kind:
    if ph == "b":  # these overlap freely, so only a stage's name makes one a phase
        return Kind.ANNOTATION if known_stage(name) else Kind.OTHER
    if ph == "X":
        return Kind.ANNOTATION if profiler_step(name) is None else Kind.STEP
    return Kind.COUNTER if ph == "C" else Kind.INSTANT


FORMAT = Format(NAME, _matches, _read)
