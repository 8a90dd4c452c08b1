"""rl-insight's summary table: a row for each phase of each rank. Any framework can write it."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rl_insight_tui.base.intervals import Intervals, ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.io import table_rows
from rl_insight_tui.formats.io.spool import MAX_PROCESSES
from rl_insight_tui.formats.io.streams import contains
from rl_insight_tui.formats.model import (
    NO_LINK,
    Batch,
    Format,
    Identity,
    Kind,
    Label,
    Numbering,
    Reading,
    RecordedRange,
    Recording,
)
from rl_insight_tui.formats.times import BAD_TIME, text_to_ns

NAME = "phase-table"

_START, _END = "start_time_ms", "end_time_ms"
_END_NAME = regex(rb"end[_ -]time[_ -]ms")  # Lower-cased text is searched far sooner than any case.
_END_KEY = regex(rb'"end_time_ms"\s*[:,\]]', re.IGNORECASE)
_FIRST_COLUMN = regex(
    rb'\W{0,9}\{\s*"(?:name|role|domain|rank_id|step|start_time_ms|duration_ms)"\s*:\s*[\[{]'
)
_COLUMN_REACH_BYTES = 64_000_000
_DECIMAL_COMMA = regex(r"\d+,(?:\d{1,2}|\d{4,})|\d{4,},\d{3}|0,\d{3}")  # 1,234 could be either
# A space, a second group or a decimal mark tells the mark of thousands from a decimal one.
_THOUSANDS = regex(
    r"(?!\d+[.,]\d+$)[1-9]\d{0,2}(?P<mark>[,.'\s])\d{3}(?:(?P=mark)\d{3})*(?:(?!(?P=mark))[.,]\d+)?"
)
_DECORATION = regex(r"\x1b\[[\d;]*m|\0")  # a terminal's colours, and padding
# 10, step_10 or "rank 10"; and 10.0, since a column with a blank in it becomes floats in pandas.
_COUNT = regex(r"(?:[^\W\d_][^\d]{0,40}|[#+])?(\d+)(?:[.,]0+)?")
_BLANKS = ("", "nan", "none", "null", "na", "n/a", "-")
_MAIN_POOL = "train"
_MAX_SHARED_OVERLAP = 0.1
_POOLS_TRIED = 8


class _Row(NamedTuple):
    name: str
    role: str  # empty where it only repeats the name, as in rl-insight's own tables
    rank: int
    start_ns: int
    end_ns: int
    step: int | None
    host: str


def _matches(path: Path, head: bytes) -> bool:
    if head.startswith(table_rows.PARQUET_MAGIC):
        return bool(_END_NAME.search(table_rows.parquet_footer(path).lower()))
    if table_rows.is_json(head):
        # Written column by column, the one that we know it by may come late.
        is_late = _FIRST_COLUMN.match(head) and contains(path, _END_KEY, _COLUMN_REACH_BYTES)
        return bool(_END_KEY.search(head) or is_late)
    first_lines = (
        head[:8192].decode("utf-8", "replace").splitlines() if _END_NAME.search(head[:8192].lower()) else []
    )
    return any(table_rows.is_csv_header(line, _END) for line in first_lines)


def _read(path: Path, problems: ProblemLog) -> Reading:
    partial: set[int | None] = set()  # the ranks that lost rows; None for any

    def lose(kind: str, message: str) -> None:
        partial.add(None)
        problems.add(kind, message, Severity.LOSS)

    def warn(kind: str, message: str) -> None:
        problems.add(kind, message, Severity.WARNING)

    rows, columns = [], set[str]()
    for number, fields in enumerate(table_rows.read_rows(path, _END, lose, warn), 1):
        columns.update(fields)
        try:
            rows.append(_row(fields))
            if rows[-1].step is None and (step := _text(fields.get("step"))).lower() not in _BLANKS:
                message = (
                    f"steps that name no whole number were ignored, first {step[:40]!r} in row {number:,}"
                )
                warn("bad_step", message)
        except ValueError as error:
            problems.add(
                "bad_row", f"rows were left out; the first is row {number:,}, {error}", Severity.LOSS
            )
            partial |= {_count(fields.get("rank_id"))} - {None}
    if columns and (missing := sorted({"name", "rank_id", _START} - columns)) and not rows:
        raise InputError("missing_column", f"the table has no column {' or '.join(missing)}")
    pools = _pools(rows)
    lanes: defaultdict[tuple[str, int], list[_Row]] = defaultdict(list)
    for row in rows:
        lanes[pools[row.role], row.rank].append(row)
    if len(lanes) > MAX_PROCESSES:
        raise InputError("over_limit", f"it holds more than the limit of {MAX_PROCESSES:,} lanes")
    for (pool, rank), own in lanes.items():
        labels: Numbering[Label] = Numbering()
        label = labels.numbers(
            (Label(row.name, Kind.ANNOTATION, row.role or "phases") for row in own), len(own)
        )
        start_ns, end_ns = ints([(row.start_ns, row.end_ns) for row in own]).T.copy()
        link = np.full_like(label, NO_LINK)
        yield Batch(start_ns, end_ns - start_ns, label, link, np.zeros_like(label), b"[{}]")
        lane = f"r{rank}" if pool == _MAIN_POOL else f"{pool}-r{rank}"
        identity = Identity(rank, host=own[0].host or None, lane=lane, pool=pool)
        recorded = [RecordedRange(row.name, row.start_ns, row.end_ns, row.step) for row in own]
        yield Recording(
            NAME, list(labels), identity, 0, not partial.isdisjoint((rank, None)), recorded, nested=True
        )


def _row(fields: table_rows.Row) -> _Row:
    name, role, host = (_text(fields.get(column)) for column in ("name", "role", "host"))
    rank, step = _count(fields.get("rank_id")), _count(fields.get("step"))
    start_ns, end_ns = _time_ns(fields, _START), _time_ns(fields, _END)
    if not name and not role:
        raise ValueError("which has no name")
    if rank is None:
        raise ValueError(f"whose rank_id is {_text(fields.get('rank_id'))[:40]!r}, not a whole number")
    if end_ns < start_ns:
        raise ValueError("which ends before it starts")
    return _Row(name or role, "" if role == (name or role) else role, rank, start_ns, end_ns, step, host)


def _text(value: Any) -> str:
    return "" if value is None else printable(_DECORATION.sub("", str(value)).strip())


def _count(value: Any) -> int | None:
    match = _COUNT.fullmatch(str(value).strip())
    return whole_number(match[1]) if match else None


def _time_ns(fields: table_rows.Row, column: str) -> int:
    text = _text(fields.get(column))
    number = text.removesuffix("ms").rstrip()
    if grouped := _THOUSANDS.fullmatch(number):
        number = number.replace(grouped["mark"], "").replace(",", ".")
    elif _DECIMAL_COMMA.fullmatch(number):
        number = number.replace(",", ".")
    time_ns = text_to_ns(number, 10**6)
    if time_ns == BAD_TIME:
        raise ValueError(f"whose {column} is {text[:40]!r}, not milliseconds such as 1250.5")
    return time_ns


def _pools(rows: list[_Row]) -> dict[str, str]:
    """Each role's pool. Roles that take turns on their ranks share one, as colocated workers do."""
    by_role: defaultdict[str, defaultdict[int, list[_Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        by_role[row.role][row.rank].append(row)
    groups: list[tuple[list[str], dict[int, Intervals], dict[int, str]]] = []
    for role, by_rank in sorted(by_role.items()):
        busy = {
            rank: Intervals.of([row.start_ns for row in own], [row.end_ns for row in own])
            for rank, own in by_rank.items()
        }
        hosts = {rank: own[0].host for rank, own in by_rank.items() if own[0].host}
        for roles, taken, known_hosts in groups[:_POOLS_TRIED]:
            if all(known_hosts.get(rank, host) == host for rank, host in hosts.items()) and _take_turns(
                busy, taken
            ):
                roles.append(role)
                taken |= {rank: Intervals.union([own, taken.get(rank, own)]) for rank, own in busy.items()}
                known_hosts |= hosts
                break
        else:
            groups.append(([role], busy, hosts))
    return {role: (len(groups) > 1 and roles[0]) or _MAIN_POOL for roles, _, _ in groups for role in roles}


def _take_turns(these: dict[int, Intervals], those: dict[int, Intervals]) -> bool:
    pairs = [(own, those[rank]) for rank, own in these.items() if rank in those]
    both_ns = sum((one & other).total_ns for one, other in pairs)
    return both_ns <= _MAX_SHARED_OVERLAP * sum(min(one.total_ns, other.total_ns) for one, other in pairs)


FORMAT = Format(NAME, _matches, _read)
