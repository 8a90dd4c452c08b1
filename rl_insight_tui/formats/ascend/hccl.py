"""What an Ascend capture says about its collectives, in the trace and in the vendor's analysis beside it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.formats.ascend import folder as ascend_folder
from rl_insight_tui.formats.io.sqlite import open_database
from rl_insight_tui.formats.model import Collective
from rl_insight_tui.formats.tensors import element_type, message_bytes

# An operation is named `hcom_<op>__<group hash>_<index in the group>_<iteration>`.
_NAME = regex(r"hcom_([A-Za-z]+)_+(\d+)_(\d{1,18})_\d+")
_DIRECTIONS = {"send": "send", "receive": "recv", "recv": "recv"}
_MAX_ANALYSIS_BYTES = 256_000_000  # about 200,000 operations; it is parsed whole
_MAX_TRANSIT_MS = 1e9


class Hccl:
    def __init__(self, trace: Path, problems: ProblemLog) -> None:
        # By name, then by group: two groups may share the three digits of hash in a name.
        self._transit_ns: dict[str, dict[str, int | None]] = {}
        for file in ascend_folder.transit_files(trace):
            if file.suffix == ".json" and file.stat().st_size > _MAX_ANALYSIS_BYTES:
                message = (
                    f"{file.name} is over the limit of {_MAX_ANALYSIS_BYTES // 10**6} MB and was not read, "
                    "so collectives have no transit times; the database export has them at any size"
                )
                problems.add("no_transit_times", message, Severity.WARNING)
            for name, group, transit_ms in _from_database(file) if file.suffix == ".db" else _from_json(file):
                known = self._transit_ns.setdefault(str(name), {})
                is_valid = type(transit_ms) in (int, float) and 0 < transit_ms < _MAX_TRANSIT_MS
                is_new = str(group) not in known
                known[str(group)] = round(transit_ms * 1e6) if is_valid and is_new else None
            if self._transit_ns:
                break

    def describe(self, name: str, count: object, data_type: object, group: str = "") -> Collective:
        """Describes a collective. `group` is the whole name, where the operation's has only a hash of it."""
        elements, (dtype, size_bytes) = whole_number(count), element_type(data_type)
        by_group = self._transit_ns.get(name, {})
        match = _NAME.match(name)
        op = match[1] if match else None
        # HCCL counts a rank's own share, which a scatter receives and any other operation sends.
        is_output = (op or "").lower().endswith("scatter")
        counted_bytes = message_bytes(elements, size_bytes)
        return Collective(
            op,
            group or (match[2] if match else None),
            sequence=int(match[3]) if match else None,
            elements=elements,
            dtype=dtype,
            in_bytes=None if is_output else counted_bytes,
            out_bytes=counted_bytes if is_output else None,
            direction=_DIRECTIONS.get((op or "").lower()),
            transit_ns=next(iter(by_group.values())) if len(by_group) == 1 else by_group.get(group),
        )


def _from_database(file: Path) -> Iterator[Any]:
    with suppress(InputError, OSError), open_database(file) as db:
        yield from db.rows("CommAnalyzerTime", "hccl_op_name", "group_name", "transit_time")


def _from_json(file: Path) -> Iterator[Any]:
    """Yields the operations' transit times.

    Steps hold "p2p" and "collective", which hold operations under `name@group`.
    """
    for step in ascend_folder.read_object(file, _MAX_ANALYSIS_BYTES).values():
        for operations in _object(step).values():
            for key, operation in _object(operations).items():
                name, _, group = key.partition("@")
                times = _object(_object(operation).get("Communication Time Info"))
                yield name, group, times.get("Transit Time(ms)")


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
