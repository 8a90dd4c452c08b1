"""Simulated gloo programs, recorded as torch.profiler records real ones. Times are in microseconds."""

import json
from collections import defaultdict
from typing import NamedTuple

from tests import traces as t

POSTING_US, TRANSFER_US, CLOSING_US, STEPS = 100, 300, 200, 3
ROLLOUT, UPDATE = "rollout_generate", "actor_update"


class Call(NamedTuple):
    """Posted when a program first yields it, and waited for when it yields it again."""

    name: str
    key: object  # the same on all its ranks
    needs: tuple  # the ranks that must have posted it before this one can leave
    peer: int | None = None
    group: int = 0


def message(name, rank, peer, key):
    ends = (rank, peer) if name == "send" else (peer, rank)
    return Call(name, (ends, key), ends, peer)


def blocking(name, key, needs, group=0):
    return [Call(name, key, tuple(needs), group=group)] * 2


def _recorded(call, start, done, returned, nth):
    inputs = {"Concrete Inputs": ["", "", str(call.peer), "0"]}
    sizes = {"Input type": ["float"], "Input Dims": [[100 + call.group]]}
    is_message = call.peer is not None
    posting = {"send": "send", "recv": "recv_"}.get(call.name, f"{call.name}_")
    end, tid = (returned, 7) if is_message else (done + CLOSING_US, 10 + 2 * call.group + nth % 2)
    return [
        t.operator(start, start + POSTING_US // 2, f"c10d::{posting}", **inputs),
        t.span("user_annotation", f"gloo:{call.name}", start + POSTING_US // 4, end, tid=tid, **sizes),
    ]


def _step(programs, slow):
    """Runs the programs again and again, until no call's time of posting moves."""
    posted, before = defaultdict(int), None
    while posted != before:
        before, events, ends = dict(posted), defaultdict(list), []
        for rank, program in enumerate(programs):
            now, open_calls, counts = 0, set(), defaultdict(int)
            for item in program:
                if not isinstance(item, Call):
                    took = round(1000 * item * slow.get(rank, 1))
                    events[rank].append(t.operator(now, now + took))
                    now += took
                elif item not in open_calls:
                    open_calls.add(item)
                    posted[rank, item.key] = now
                    now += POSTING_US
                else:
                    done = max(posted[each, item.key] for each in item.needs) + TRANSFER_US
                    now = max(now, done) + 10
                    counts[item.group] += 1
                    events[rank] += _recorded(item, posted[rank, item.key], done, now - 5, counts[item.group])
            ends.append(now + CLOSING_US)
    return events, ends


def record(folder, program, ranks, slow=None, groups=(), generators=(), ahead_us=None):
    """Writes three steps, and returns the length of one in nanoseconds. `ahead_us` is by rank."""
    everyone = range(ranks)
    programs = [[*blocking("barrier", "start", everyone), *program(rank)] for rank in everyone]
    events, ends = _step(programs, slow or {})
    for rank in everyone:
        phase, role = (ROLLOUT, "rollout") if rank in generators else (UPDATE, "actor")
        listed = [list(each) for each in (everyone, *groups) if rank in each]
        config = [{"pg_name": str(each), "pg_size": len(each), "ranks": each} for each in listed]
        ahead = (ahead_us or {}).get(rank, 0)
        for step in range(1, STEPS + 1):
            start = step * (max(ends) + 50_000) + ahead
            own = [t.annotation(phase, 0, ends[rank]), *events[rank]]
            own = [{**event, "ts": event["ts"] + start} for event in own]
            document = json.loads(t.trace_text(own, rank, ranks, f"node-{ahead}"))
            document["distributedInfo"] |= {"backend": "gloo", "pg_config": config}
            t.write(folder / t.verl_name(rank, step, role, world=ranks), json.dumps(document))
    return 1000 * max(ends)
