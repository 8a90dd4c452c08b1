"""Writes simulated NCCL flight-recorder dumps, in the layout and with the opcodes that torch uses."""

import struct
from collections import Counter

START_NS = 1_767_258_000 * 10**9


class Recorder:
    """One rank's recorder. `groups` gives each group's description and members, in the order of creation."""

    def __init__(self, rank, groups, frames=()):
        self.rank, self.entries, self._frames = rank, [], frames
        self._groups = {str(n): group for n, group in enumerate(groups) if rank in group[1]}
        self._collectives, self._messages, self._ops, self._status = Counter(), Counter(), Counter(), {}

    def call(self, description, op="all_reduce", state="completed", size=1024, peer=None, same_batch=False):
        slot, (name, (_, members)) = next(
            e for e in enumerate(self._groups.items()) if e[1][1][0] == description
        )
        is_message = peer is not None or same_batch
        counter = self._messages if is_message else self._collectives
        self._ops[name] += op != "coalesced"
        counter[name] += not same_batch
        if peer is not None:
            op = f"{op} {members.index(self.rank)}{'->' if op == 'send' else '<-'}{members.index(peer)}"
        status = self._status.setdefault(str(slot), {"last_completed_collective": -1})
        status["last_enqueued_collective"] = counter[name]
        if state == "completed":
            status["last_completed_collective"] = counter[name]
        self.entries.append(
            {
                "frames": list(self._frames),
                "record_id": len(self.entries),
                "pg_id": slot,
                "process_group": (name, description),
                "thread_name": "python3",
                "thread_id": "23456244340032",
                "collective_seq_id": self._collectives[name],
                "p2p_seq_id": self._messages[name],
                "op_id": self._ops[name],
                "profiling_name": f"nccl:{op}",
                "time_created_ns": START_NS + len(self.entries) * 10**7,
                "input_sizes": [[size, 8]],
                "input_dtypes": ["BFloat16"],
                "output_sizes": [[size, 8]],
                "output_dtypes": ["BFloat16"],
                "state": state,
                "time_discovered_started_ns": None,
                "time_discovered_completed_ns": START_NS if state == "completed" else None,
                "retired": state == "completed",
                "timeout_ms": 600_000,
                "is_p2p": is_message,
            }
        )
        return self

    def dump(self, only_active=False):
        configs = {
            n: {"name": n, "desc": own[0], "ranks": str(list(own[1]))} for n, own in self._groups.items()
        }
        entries = [each for each in self.entries if not (only_active and each["state"] == "completed")]
        return {"version": "2.10", "pg_config": configs, "pg_status": self._status, "entries": entries}


def pickled(value):
    """torch's pickler keeps texts and frames in the memo, and nothing else."""
    memo, out = {}, bytearray(b"\x80\x02")

    def remembered(key, write):
        if key in memo:
            out.extend(b"h%c" % memo[key] if memo[key] < 256 else b"j" + struct.pack("<I", memo[key]))
            return
        write()
        memo[key] = number = len(memo)
        out.extend(b"q%c" % number if number < 256 else b"r" + struct.pack("<I", number))

    def items(start, parts, end):
        out.extend(start)
        for part in parts:
            put(part)
        out.extend(end)

    def put(own):
        if isinstance(own, str):
            remembered(own, lambda: out.extend(b"X" + struct.pack("<I", len(own.encode())) + own.encode()))
        elif isinstance(own, dict):
            parts = [part for item in own.items() for part in item]
            if "filename" in own:
                remembered(id(own), lambda: items(b"}(", parts, b"u"))
            else:
                items(b"}(", parts, b"u")
        elif isinstance(own, list | tuple):
            items(*((b"](", own, b"e") if isinstance(own, list) else (b"", own, b"\x86")))
        elif own is None or isinstance(own, bool):
            out.extend({None: b"N", True: b"\x88", False: b"\x89"}[own])
        elif 0 <= own < 65536:
            out.extend(b"K%c" % own if own < 256 else b"M" + struct.pack("<H", own))
        else:
            out.extend(
                b"J" + struct.pack("<i", own) if abs(own) < 2**31 else b"\x8a\x08" + struct.pack("<q", own)
            )

    put(value)
    return bytes(out + b".")
