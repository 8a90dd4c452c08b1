"""Ascend's database export, `ascend_pytorch_profiler_<rank>.db`."""

import sqlite3
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import orjson

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.ascend import folder as ascend_folder, memory as ascend_memory
from rl_insight_tui.formats.ascend.device import COMMUNICATION_DOMAIN, mstx_range, unknown_time
from rl_insight_tui.formats.ascend.hccl import Hccl
from rl_insight_tui.formats.event_names import host_range_kind
from rl_insight_tui.formats.io.sqlite import Database, journals, open_database, table_names
from rl_insight_tui.formats.model import (
    Batch,
    Format,
    Identity,
    Kind,
    Label,
    Numbering,
    Reading,
    Recording,
    note_devices,
)
from rl_insight_tui.formats.times import MAX_TIME_NS

NAME = "ascend-db"

_API_KINDS = {50001: Kind.OPERATOR, 50002: Kind.LAUNCH, 50003: Kind.PYTHON}
_MSTX_RANGES = (1, 2)  # push/pop and start/end; the other types are markers
_COLLECTIVE_RANGE = -1  # our own type, for a range in torch_npu's domain

Signature = tuple[str, Any, Any, Any]  # table, and a query's name, type and track


class _Query(msgspec.Struct, frozen=True):
    """The SQL for each column of a table's events. The table is `t`."""

    table: str
    name: str
    type: str = "0"
    track: str = "0"
    link: str = "NULL"
    join: str = ""
    end: str = "t.endNs"
    args: tuple[tuple[str, str], ...] = ()

    @property
    def sql(self) -> str:
        # Some tables store times as text, and any may hold nulls.
        times = (f"IFNULL(CAST({value} AS INTEGER), -1)" for value in ("t.startNs", self.end, self.link))
        columns = (*times, self.name, self.type, self.track, *(sql for _, sql in self.args))
        return f"SELECT {', '.join(columns)} FROM {self.table} t {self.join}"


def _matches(path: Path, head: bytes) -> bool:
    return "STRING_IDS" in table_names(path, head)


def _queries(db: Database) -> Iterator[_Query]:
    def column(table: str, name: str, alias: str = "t") -> str:
        return f"{alias}.{name}" if name in db.columns(table) else "NULL"

    def described(table: str, alias: str, **columns: str) -> tuple[tuple[str, str], ...]:
        return tuple((key.replace("_", " "), column(table, name, alias)) for key, name in columns.items())

    link, stream = column("TASK", "connectionId"), column("TASK", "streamId")
    if "COMPUTE_TASK_INFO" in db.tables:
        join = "LEFT JOIN COMPUTE_TASK_INFO c ON c.globalTaskId = t.globalTaskId"
        args = described("COMPUTE_TASK_INFO", "c", Op_type="opType", Input_shapes="inputShapes")
        name = f"IFNULL(c.name, {column('TASK', 'taskType')})"
        yield _Query("TASK", name, "c.globalTaskId IS NOT NULL", stream, link, join, args=args)
    else:
        yield _Query("TASK", column("TASK", "taskType"), "0", stream, link)
    table = "COMMUNICATION_OP"
    args = described(table, "t", Group="groupName", Algorithm="algType")
    args += (("data_type", column(table, "dataType")), ("count", column(table, "count")))
    yield _Query(table, "t.opName", "0", column(table, "groupName"), column(table, "connectionId"), args=args)
    yield _Query("PYTORCH_API", "t.name", column("PYTORCH_API", "type"), "t.globalTid",
                 f"CASE WHEN {column('PYTORCH_API', 'type')} = 50002 THEN NULL "
                 f"ELSE {column('PYTORCH_API', 'connectionId')} END",
                 args=described("PYTORCH_API", "t", Input_Dims="inputShapes", Input_type="inputDtypes",
                                Call_stack="callchainId"))  # fmt: skip
    yield _Query("CANN_API", "t.name", "0", "t.globalTid", column("CANN_API", "connectionId"))
    end = f"CASE WHEN t.eventType IN {_MSTX_RANGES} THEN t.endNs ELSE t.startNs END"
    args = described("MSTX_EVENTS", "t", domain="domainId")
    domains = f"SELECT id FROM STRING_IDS WHERE value = '{COMMUNICATION_DOMAIN}'"
    is_own = f"t.eventType IN {_MSTX_RANGES} AND {column('MSTX_EVENTS', 'domainId')} IN ({domains})"
    event_type = f"CASE WHEN {is_own} THEN {_COLLECTIVE_RANGE} ELSE t.eventType END"
    yield _Query("MSTX_EVENTS", "t.message", event_type, "t.globalTid", end=end, args=args)
    yield _Query("STEP_TIME", "t.id")


def read(file: Path, problems: ProblemLog, original: Path | None = None) -> Reading:
    """Reads a capture's database.

    `original` is where the capture lies, if `file` is only an unpacked copy.
    """
    path = original or file
    with open_database(file, problems) as db:
        reader, partial = _Reader(db, path, problems), bool(journals(file))
        for query in _queries(db):
            try:
                if query.table in db.tables:
                    for rows in db.batches(query.sql):
                        yield reader.batch(query, rows)
            except sqlite3.Error as error:
                partial = True
                problems.add("corrupt_table", f"table {query.table} is unreadable: {error}", Severity.LOSS)
        if db.tables.isdisjoint(ascend_memory.TABLES):
            yield from ascend_memory.from_files(path, problems)
        yield from ascend_memory.from_database(db, reader.text, problems)
        note_devices(reader.device_count(), problems)
        labels = [reader.label(signature) for signature in reader.signatures]
        unknown = unknown_time(labels, problems)
        yield Recording(NAME, labels, reader.identity(), partial=partial, unknown=unknown)


class _Reader:
    def __init__(self, db: Database, path: Path, problems: ProblemLog) -> None:
        self._db, self._hccl, self._identity = db, Hccl(path, problems), ascend_folder.read_identity(path)
        self._data_types = dict(db.rows("ENUM_HCCL_DATA_TYPE", "id", "name"))
        self.signatures: Numbering[Signature] = Numbering()
        self._strings: dict[Any, str] = {key: str(text) for key, text in db.rows("STRING_IDS", "id", "value")}
        self._connections = _Connections(db)
        self._stacks: dict[Any, list[str]] = {}
        frame_text = cache(self.text)
        frames = db.rows("PYTORCH_CALLCHAINS", "id", "stack", "stackDepth")
        for chain, frame, _ in sorted(frames, key=lambda row: whole_number(row[2]) or 0):
            self._stacks.setdefault(chain, []).append(frame_text(frame))

    def batch(self, query: _Query, rows: list[Any]) -> Batch:
        starts, ends, link_ids, names, types, tracks, *args = zip(*rows, strict=True)
        start_ns, end_ns = ints(starts).clip(-1, MAX_TIME_NS), ints(ends).clip(-1, MAX_TIME_NS)
        label = self.signatures.numbers(
            zip([query.table] * len(rows), names, types, tracks, strict=True), len(rows)
        )
        link = self._connections.links(ints(link_ids), of_torch_calls=query.table == "PYTORCH_API")
        # Rows with equal arguments share one record.
        distinct: Numbering[tuple[Any, ...]] = Numbering()
        record = distinct.numbers(zip(*args, strict=True) if args else [()] * len(rows), len(rows))
        records = orjson.dumps([{"args": self._args(query, values)} for values in distinct])
        batch = Batch(start_ns, end_ns - start_ns, label, link, record, records)
        if query.table == "COMMUNICATION_OP":
            for row, (name, group, data_type, count) in enumerate(
                zip(names, tracks, *args[-2:], strict=True)
            ):
                dtype = self._data_types.get(data_type)
                collective = self._hccl.describe(self.text(name), count, dtype, self.text(group))
                if collective.direction:
                    collective = msgspec.structs.replace(collective, peer=self._peer(name, group))
                batch.collectives[row] = collective
        return batch

    def _peer(self, name: Any, group: Any) -> int | None:
        """Returns the peer of a send or a receive.

        An operation's tasks name both ends by their place in the group.
        """
        members = self._identity.groups.get(self.text(group), [])
        ends = {members[end] for end in self._ends.get((name, group), ()) if end < len(members)}
        others = ends - {self._identity.rank}
        return others.pop() if len(others) == 1 and self._identity.rank in members else None

    @cached_property
    def _ends(self) -> dict[tuple[Any, Any], set[int]]:
        ends: dict[tuple[Any, Any], set[int]] = {}
        columns = ("name", "groupName", "srcRank", "dstRank")
        if self._db.columns("COMMUNICATION_TASK_INFO").issuperset(columns):
            for rows in self._db.batches(
                f"SELECT DISTINCT {', '.join(columns)} FROM COMMUNICATION_TASK_INFO"
            ):
                for name, group, *ranks in rows:
                    ends.setdefault((name, group), set()).update(
                        n for n in map(whole_number, ranks) if n is not None
                    )
        return ends

    def text(self, string_id: Any) -> str:
        return printable(self._strings.get(string_id, string_id if isinstance(string_id, str) else ""))

    def _args(self, query: _Query, values: tuple[Any, ...]) -> dict[str, Any]:
        args: dict[str, Any] = {}
        for (key, _), value in zip(query.args, values, strict=True):
            if key == "Call stack":
                args[key] = ";\n".join(self._stacks.get(value, ()))
            elif key == "data_type":
                args[key] = str(self._data_types.get(value, ""))
            else:
                args[key] = whole_number(value) if key == "count" else self._strings.get(value)
        return {key: value for key, value in args.items() if value not in (None, "")}

    def label(self, signature: Signature) -> Label:
        table, name_id, event_type, track = signature
        name = self.text(name_id)
        thread = f"thread {(whole_number(track) or 0) & 0xFFFFFFFF}"
        if table == "TASK":
            is_compute = event_type and not ascend_folder.is_comm_helper(name)
            return Label(
                name, Kind.COMPUTE if is_compute else Kind.DEVICE_OTHER, f"stream {whole_number(track)}"
            )
        if table == "COMMUNICATION_OP":
            return Label(name, Kind.COMM, f"HCCL {self.text(track)}")
        if table == "STEP_TIME":
            return Label(f"ProfilerStep#{whole_number(name_id) or 0}", Kind.STEP, "steps")
        if table == "CANN_API":
            return Label(name, Kind.LAUNCH, f"CANN {thread}")
        if table == "MSTX_EVENTS":
            if event_type in (*_MSTX_RANGES, _COLLECTIVE_RANGE):
                return Label(*mstx_range(name, event_type == _COLLECTIVE_RANGE), thread)
            return Label(name, Kind.INSTANT, thread)
        kind = _API_KINDS.get(event_type or 50001, Kind.OTHER)
        if kind is Kind.OPERATOR:
            kind = Kind.OTHER if name.startswith("mstx_") else host_range_kind(name, kind)
        return Label(name, kind, thread)

    def device_count(self) -> int:
        try:
            return len(set(self._db.rows("NPU_INFO", "id")))
        except sqlite3.Error:
            return 0

    def identity(self) -> Identity:
        def first(table: str, column: str) -> Any:
            try:
                return next(iter(self._db.rows(table, column)), [None])[0]
            except sqlite3.Error:
                return None

        identity = self._identity
        threads = (whole_number(track) for table, _, _, track in self.signatures if table.endswith("_API"))
        return msgspec.structs.replace(
            identity,
            rank=whole_number(first("RANK_DEVICE_MAP", "rankId")) if identity.rank is None else identity.rank,
            host=self.text(first("HOST_INFO", "hostName")) or None,
            pid=next((thread >> 32 for thread in threads if thread), None),
            device_name=self.text(first("NPU_INFO", "name")) or None,
        )


class _Connections:
    """A torch call names its device tasks through CONNECTION_IDS. All of them take the last one's link."""

    def __init__(self, db: Database) -> None:
        pairs = [np.empty((0, 2), np.int64)]
        if {"id", "connectionId"} <= db.columns("CONNECTION_IDS") and "connectionId" in db.columns("TASK"):
            query = (
                "SELECT CAST(id AS INTEGER), CAST(connectionId AS INTEGER) FROM CONNECTION_IDS "
                "WHERE id IS NOT NULL AND connectionId IN (SELECT connectionId FROM TASK)"
            )
            if {"type", "connectionId"} <= db.columns("PYTORCH_API"):  # the queue numbers its own connections
                query += " AND id IN (SELECT connectionId FROM PYTORCH_API WHERE type IS NOT 50002)"
            pairs += map(ints, db.batches(query))
        calls, tasks = np.concatenate(pairs).T
        order = np.lexsort((-tasks, calls))
        calls, tasks = calls[order], tasks[order]
        links, by_task = tasks[calls.searchsorted(calls)], tasks.argsort(kind="stable")
        self._of_calls, self._of_tasks = (calls, links), (tasks[by_task], links[by_task])

    def links(self, ids: Ints, of_torch_calls: bool) -> Ints:
        known, links = self._of_calls if of_torch_calls else self._of_tasks
        otherwise = np.full_like(ids, -1) if of_torch_calls else ids
        if not len(known):
            return otherwise
        index = known.searchsorted(ids).clip(max=len(known) - 1)
        return np.where(known[index] == ids, links[index], otherwise)


FORMAT = Format(NAME, _matches, read)
