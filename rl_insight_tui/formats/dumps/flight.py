"""torch's flight recorder: a rank's last collectives, as a pickle or as JSON.

The layout is that of `FlightRecorder::dump` and `dump_json` in torch/csrc/distributed/c10d.
"""

import math
import pickle
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.privacy import code_name
from rl_insight_tui.base.problems import InputError, ProblemLog
from rl_insight_tui.formats.dumps import plain_pickle
from rl_insight_tui.formats.dumps.model import FLIGHT, MAX_FRAMES, Call, FlightDump, Frame, Group, frame
from rl_insight_tui.formats.io.streams import DamagedStream, read_pieces
from rl_insight_tui.formats.model import Attachment, Format, Reading
from rl_insight_tui.frameworks.series import ROWS, LoggedRows, Series

NAME = "flight-recorder"
MAX_BYTES, _MAX_GROUPS, _MAX_MEMBERS_TEXT = 64_000_000, 2000, 1 << 20
_UNFINISHED_KEPT, _RECENT_KEPT = 200, 32
_DEFAULT_NAME = regex(r"(?:nccl|comm_lib|hccl|xccl)_trace_rank_[0-9]+")
_KEYS = regex(rb"pg_config|pg_status|collective_seq_id|profiling_name")
_JSON_START = regex(
    rb'\s*\{\s*"(?:comm_lib_version|entries|nccl_comm_state|nccl_version|pg_config|pg_status|version)"'
)
_MESSAGE = regex(r"(send|recv) [0-9]+(?:->|<-)([0-9]{1,7})")
_Entry = dict[str, Any]


def _matches(path: Path, head: bytes) -> bool:
    is_ours = (head[0] == pickle.PROTO[0] or _JSON_START.match(head)) and _KEYS.search(head)
    return bool(is_ours or _DEFAULT_NAME.fullmatch(path.name))


def _read(path: Path, problems: ProblemLog) -> Reading:
    try:
        dump = _dump(_parsed(path))
    except plain_pickle.NotPlain as error:
        raise _bad("it is not a pickle of plain data, and nothing in it was run") from error
    except (EOFError, pickle.PickleError, DamagedStream, msgspec.DecodeError) as error:
        raise _bad("it is cut short or damaged") from error
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise _bad("it does not have the layout that torch writes") from error
    except (RecursionError, MemoryError) as error:
        raise _bad("it is nested too deeply, or asks for far more memory than its size explains") from error
    yield Attachment(ROWS, LoggedRows(NAME, Series()))
    yield Attachment(FLIGHT, dump)


def _bad(cause: str) -> InputError:
    return InputError("bad_dump", f"this flight-recorder dump cannot be read: {cause}")


def _parsed(path: Path) -> Any:
    pieces, size_bytes = [], 0
    for piece in read_pieces(path, 1 << 22):
        pieces.append(piece)
        if (size_bytes := size_bytes + len(piece)) > MAX_BYTES:
            raise _bad(f"it is over the limit of {MAX_BYTES // 10**6} MB")
    data = b"".join(pieces)
    if data.startswith(pickle.PROTO):
        return plain_pickle.loads(data)
    if not data.lstrip().startswith(b"{"):
        raise _bad("it is neither a pickle nor JSON")
    return msgspec.json.decode(data)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return code_name(value)


def _number(value: Any) -> int:
    if abs(number := int(value)) >= 2**63:
        raise ValueError
    return number


def _group_of(entry: _Entry) -> tuple[str, str]:
    name, description = entry.get("process_group") or (str(_number(entry["pg_id"])), "")
    return _text(name), _text(description)


def _call(entry: _Entry) -> Call:
    title = entry["profiling_name"][:200].rpartition(":")[2]
    message = _MESSAGE.match(title)
    op = message[1] if message else code_name(title).strip("_").removesuffix("_base")
    is_message = bool(message or entry.get("is_p2p") or op in ("send", "recv"))
    shapes, types = entry.get("input_sizes") or [], entry.get("input_dtypes") or []
    elements = sum(math.prod(map(_number, shape[:16])) for shape in shapes[:64])
    return Call(
        _group_of(entry)[0],
        _number(entry.get("collective_seq_id", entry.get("seq_id"))),
        op,
        int(message[2]) if message else None,
        max(_number(entry.get("p2p_seq_id", 0)), 1) if is_message else 0,
        f"{elements:,} {_text(types[0]).lower()}" if types else "",
        entry.get("state") == "started",
    )


def _dump(whole: dict[str, Any]) -> FlightDump:
    entries: list[_Entry] = whole.get("entries", [])
    if not (entries or "pg_config" in whole or "pg_status" in whole):
        raise ValueError
    backend = code_name(entries[-1]["profiling_name"].partition(":")[0]) if entries else ""
    statuses = {
        _number(slot): (_number(own["last_enqueued_collective"]), _number(own["last_completed_collective"]))
        for slot, own in whole.get("pg_status", {}).items()
    }
    groups = _groups(whole, entries, statuses)
    unfinished = _unfinished(entries, backend, groups, statuses)
    starts_s = np.array([each.get("time_created_ns", 0) for each in entries], np.float64) / 1e9
    pauses_s = np.sort(np.diff(starts_s))
    standing = unfinished[0][0] if unfinished else entries[-1] if entries else {}
    return FlightDump(
        backend,
        groups,
        [call for _, call in unfinished],
        [_call(each) for each in entries[-_RECENT_KEPT:]],
        [_frame(each) for each in standing.get("frames", [])[:MAX_FRAMES]],
        (float(starts_s[-1]) or None) if entries else None,
        float(pauses_s[-2]) if len(pauses_s) > 1 else 0,
        _number(standing.get("timeout_ms", 0)) / 1000 or None,
    )


def _frame(own: dict[str, Any]) -> Frame:
    return frame(own["name"][:500], own["filename"][-500:], _number(own["line"]))


def _groups(
    whole: dict[str, Any], entries: list[_Entry], statuses: dict[int, tuple[int, int]]
) -> dict[str, Group]:
    groups: dict[str, Group] = {}
    configs, last = whole.get("pg_config"), {each["pg_id"]: each for each in entries}
    configs = configs if isinstance(configs, dict) else {}
    if max(len(configs), len(last)) > _MAX_GROUPS:
        raise _bad(f"it has more than the limit of {_MAX_GROUPS:,} groups")
    text_left = 16 * _MAX_MEMBERS_TEXT
    for name, own in configs.items():
        ranks = own.get("ranks", "")
        members = (ranks if isinstance(ranks, str) else ",".join(str(_number(r)) for r in ranks)).strip("[]")
        if (text_left := text_left - len(members)) < 0 or not re.fullmatch(r"[0-9, ]*", members):
            raise ValueError
        if name:  # gloo writes one entry, with no name.
            groups[_text(name)] = Group(_text(own.get("desc", "")), members.replace(" ", ""))
    for slot, entry in last.items():
        name, description = _group_of(entry)
        group, call = groups.setdefault(name, Group()), _call(entry)
        group.description, group.slot = description, _number(slot)
        group.made = group.finished = call.number
        # gloo records no send or receive, but counts them among its operations.
        is_ahead = entry["profiling_name"].startswith("gloo") and entry.get("op_id", 0) > call.number
        group.has_messages = bool(call.batch or entry.get("p2p_seq_id") or is_ahead)
    # Nothing names a status's group. But both are numbered in the order in which the groups were created.
    if len(statuses) == len(groups) and all(map(str.isdecimal, groups)):
        paired = list(zip((groups[name] for name in sorted(groups, key=int)), sorted(statuses), strict=True))
        if all(group.slot in (None, slot) for group, slot in paired):
            for group, slot in paired:
                if group.slot is None:
                    group.slot, group.is_counted = slot, True
                    group.made, group.finished = (max(number, 0) for number in statuses[slot])
    return groups


def _unfinished(
    entries: list[_Entry], backend: str, groups: dict[str, Group], statuses: dict[int, tuple[int, int]]
) -> list[tuple[_Entry, Call]]:
    """Returns the calls that have not ended.

    It also lowers each group's `finished` to just before the first.
    """
    # NCCL retires a call that timed out too. gloo has no device to ask, so its state never changes.
    ends_by_state = backend == "nccl"
    found, ended, ended_batches = [], dict[int, int](), set[tuple[int, int]]()
    is_open = [
        each["state"] != "completed" and (ends_by_state or not each.get("retired")) for each in entries
    ]
    first_open = is_open.index(True) if True in is_open else len(entries)
    # The parts of a batch, and calls captured in a CUDA graph, are never marked as ended themselves.
    for entry, has_not_ended in zip(entries[first_open:], is_open[first_open:], strict=True):
        if has_not_ended:
            found.append(entry)
        elif entry.get("is_p2p"):
            ended_batches.add((entry["pg_id"], entry.get("p2p_seq_id", 0)))
        else:
            ended[entry["pg_id"]] = entry.get("collective_seq_id", 0)

    parts = Counter((each["pg_id"], each.get("p2p_seq_id", 0)) for each in found if each.get("is_p2p"))

    def is_waiting(entry: _Entry) -> bool:
        slot = entry["pg_id"]
        if entry.get("is_p2p"):
            made, finished = statuses.get(slot, (0, -1))
            collectives, batch = entry.get("collective_seq_id", 0), entry.get("p2p_seq_id", 0)
            # A status has one counter for both, so a finished collective may bear a lone message's number.
            may_be_other = finished == collectives and parts[slot, batch] == 1
            return (made != finished or may_be_other) and (slot, batch) not in ended_batches
        return bool(entry.get("collective_seq_id", 1) > ended.get(slot, 0))

    unfinished = [(entry, _call(entry)) for entry in islice(filter(is_waiting, found), _UNFINISHED_KEPT)]
    for entry in reversed([each for each in found if not each.get("is_p2p") and is_waiting(each)]):
        number = _number(entry.get("collective_seq_id", entry.get("seq_id")))
        groups[_group_of(entry)[0]].finished = number - 1
    return [(entry, call) for entry, call in unfinished if not (call.batch and call.op == "coalesced")]


FORMAT = Format(NAME, _matches, _read)
