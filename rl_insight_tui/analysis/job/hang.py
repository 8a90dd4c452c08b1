"""The rank that hangs: a verdict on a launch's dumps and stacks. A rank that waits is never the culprit."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

import msgspec

from rl_insight_tui.analysis.job.meetings import Meeting, Meetings
from rl_insight_tui.analysis.job.model import Blame, Evidence
from rl_insight_tui.analysis.job.processes import Process, own_frame, processes_of, wait_of
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.memo import memoize, memoize_by_key
from rl_insight_tui.base.text import duration, numbered, plural
from rl_insight_tui.formats.dumps.model import FLIGHT, STACKS, Call, Frame
from rl_insight_tui.frameworks.series import ROWS
from rl_insight_tui.store.job import Launch

# A wait is no hang while it is shorter than this, or than this many of the job's usual long pauses.
_LEAST_WAIT_S, _LEAST_PAUSES = 2, 2
_EVIDENCE_KEPT, _NAMES_SHOWN = 4, 3
_ONE_LOOK = "Stacks show one moment, so this holds only if the job stood still."
_LOOK_AGAIN = "Append a second dump of each process to its file a minute later, to show whether they move."
_IN_CALLS = ("peers", "device")
_WEAK = "A missing dump is weak evidence: it may only not have been copied."


@dataclass(frozen=True)
class _Verdict:
    message: str
    blamed: Sequence[Process] = ()
    advice: str = ""
    certainty: Literal["sure", "likely"] = "sure"
    is_stuck: bool = True


class Hang(msgspec.Struct, frozen=True, eq=False):
    processes: list[Process]  # A rank that left nothing is among them if a group lists it.
    meetings: Meetings
    blame: Blame
    blamed: Sequence[Process] = msgspec.field(default=())


def named(processes: Collection[Process]) -> str:
    """`ranks 1-3`, or the names of processes whose rank is unknown."""
    ranks = [each.rank for each in processes if each.rank is not None]
    names = [each.name for each in processes if each.rank is None]
    more = [f"{len(names) - _NAMES_SHOWN:,} more"] if len(names) > _NAMES_SHOWN else []
    return ", ".join([*([numbered("rank", ranks)] if ranks else []), *names[:_NAMES_SHOWN], *more])


def place(frame: Frame | None) -> str:
    return f"{frame.function} ({frame.file}:{frame.line})" if frame else ""


def group_name(meetings: Meetings, call: Call) -> str:
    description = meetings.descriptions.get(call.group, "")
    if description in ("", "undefined"):
        return f"group {call.group}"
    return description.removesuffix("_GROUP").lower() if description.isupper() else description


def _call(meetings: Meetings, call: Call) -> str:
    return f"{call.op}{'' if call.batch else f' #{call.number}'} of {group_name(meetings, call)}"


def _says(who: Collection[Process] | Collection[int], one: str, many: str) -> str:
    """A subject with its verb, as in `rank 3 is`."""
    processes = [Process(each) if isinstance(each, int) else each for each in who]
    return f"{named(processes)} {one if len(who) == 1 else many}"


def _upper(text: str) -> str:
    return text[0].upper() + text[1:] if text.startswith(("rank", "pid")) else text


def _standing_at(processes: Sequence[Process]) -> str:
    places = {place(own_frame(each.frames)) for each in processes}
    return f" in {places.pop()}" if len(places) == 1 and "" not in places else ""


def _held(count: int) -> str:
    return f"{plural(count, 'rank')} {'waits' if count == 1 else 'wait'}"


_processes = memoize(processes_of)


@memoize_by_key
def hang_of(launch: Launch, stood_still: bool) -> Hang | None:
    """None if the launch left no dump. `stood_still` says that its log shows a hang by itself."""
    if not (processes := _processes(launch)):
        return None
    ranked = {each.rank: each for each in processes if each.rank is not None}
    dumps = {rank: each.dump for rank, each in ranked.items() if each.dump}
    timed_out = {
        rank for rank, dump in dumps.items() if not 0 <= _waited_s([ranked[rank]]) < (dump.timeout_s or 0)
    }
    meetings = Meetings(dumps, set(ranked), timed_out)
    if dumps:
        ranked |= {rank: Process(rank) for rank in meetings.missing - ranked.keys()}
        processes = [ranked[rank] for rank in sorted(ranked)] + [p for p in processes if p.rank is None]
    verdict = _by_dumps(ranked, meetings, stood_still) if dumps else None
    is_settled = verdict and (verdict.blamed or (meetings.standing and not verdict.is_stuck))
    if not is_settled and (by_stacks := _by_stacks(processes, stood_still or bool(meetings.all))):
        verdict = by_stacks if by_stacks.blamed or not (verdict and verdict.is_stuck) else verdict
    verdict = verdict or _Verdict("The dumps' names do not say which ranks wrote them.", is_stuck=False)
    return Hang(processes, meetings, _as_blame(verdict, processes), verdict.blamed)


def blame(launch: Launch, stood_still: bool = False) -> Blame | None:
    return found.blame if (found := hang_of(launch, stood_still)) else None


def has_only_dumps(launch: Launch) -> bool:
    """Whether no log is among its files, so that nothing says how far it had come."""
    return all(held.blocks.keys() <= {ROWS, FLIGHT, STACKS} for held in launch.files)


def _as_blame(verdict: _Verdict, processes: list[Process]) -> Blame:
    evidence = []
    for each in (verdict.blamed or processes)[:_EVIDENCE_KEPT]:
        if each.stack_source:
            what, look = f"{named([each])} stands in {place(own_frame(each.frames))}", each.looks[-1]
            evidence.append(Evidence(each.stack_source, what, look.line, look.offset, each.rank))
        if each.dump_source:
            evidence.append(Evidence(each.dump_source, f"the last calls of {named([each])}", rank=each.rank))
    frame = own_frame(verdict.blamed[0].frames) if verdict.blamed else None
    return Blame(
        verdict.is_stuck,
        tuple(each.rank for each in verdict.blamed if each.rank is not None),
        verdict.certainty if verdict.blamed else "none",
        _upper(verdict.message),
        tuple(dict.fromkeys(evidence))[:_EVIDENCE_KEPT],
        frame.function if frame else None,
        verdict.advice,
    )


def _waited_s(processes: Collection[Process]) -> float:
    """The time from the last call of any of them to their dumps. It is negative if that is unknown."""
    called_s = [each.dump.last_call_s for each in processes if each.dump and each.dump.last_call_s]
    dumped_s = [each.dumped_s for each in processes if each.dumped_s]
    # A file's time is coarser than a call's, so it may lie a little before.
    waited_s = median(dumped_s) - max(called_s) if called_s and dumped_s else -1
    return 0 if -1 < waited_s < 0 else waited_s


def _by_dumps(ranked: dict[int, Process], meetings: Meetings, stood_still: bool) -> _Verdict:
    dumps = meetings.dumps.values()
    if meetings.outdated:
        return _Verdict(
            f"The dumps are of different moments: {_says(meetings.outdated, 'is', 'are')} behind a call that "
            "others finished, so the job was moving, or some dumps are of an earlier launch.",
            is_stuck=False,
        )
    if not meetings.standing:
        return _Verdict(f"No rank waits for another in the {plural(len(dumps), 'dump')}.", is_stuck=False)
    waited_s = _waited_s(ranked.values())
    usual_s = max(_LEAST_WAIT_S, _LEAST_PAUSES * median(each.usual_pause_s for each in dumps))
    timeout_s = min((each.timeout_s for each in dumps if each.timeout_s), default=usual_s)
    if not stood_still and 0 <= waited_s < min(usual_s, 0.9 * timeout_s):
        message = (
            f"The dumps were written {duration(waited_s * 1e9)} after the last call, which is no hang yet."
        )
        return _Verdict(message, is_stuck=False)
    return (
        _outsiders(ranked, meetings)
        or _mismatch(ranked, meetings)
        or _deadlock(ranked, meetings)
        or _missing(ranked, meetings)
        or _all_came(meetings)
    )


def _outsiders(ranked: dict[int, Process], meetings: Meetings) -> _Verdict | None:
    """The ranks that others wait for, and that wait for nobody themselves."""
    awaited = [ranked[rank] for rank in sorted(meetings.awaited) if rank in ranked]
    devices = [each for each in awaited if each.rank in meetings.stuck_devices]
    hosts = [p for p in awaited if p.dump and p.rank not in meetings.standing and p.wait != "peers"]
    if not (hosts or devices):
        return None
    blamed, sentences = sorted([*hosts, *devices], key=lambda each: each.rank or 0), []
    unseen = [each for each in hosts if not each.looks]
    meeting = max((own for own in meetings.all if blamed[0].rank in own.absent), key=lambda m: len(m.calls))
    call = _call(meetings, meeting.call)
    if 2 * len(hosts) > meetings.world:
        message = f"{_says(meeting.calls, 'waits', 'wait')} in {call}, which {named(hosts)} never called."
        advice = "Most ranks are not in that call, so check first whether the few should make it at all."
        return _Verdict(message, advice=advice)
    if meetings.hides_messages and len(hosts) > 1 and unseen:
        message = (
            f"{_says(hosts, 'has', 'have')} made no further collective. gloo records no sends or receives, "
            "so some of them may only wait for a message."
        )
        return _Verdict(
            message, advice="Their stacks would tell: `py-spy dump --pid PID > rankN.txt` on each."
        )
    if hosts:
        sentences.append(
            f"{_says(hosts, 'is', 'are')} stuck{_standing_at(hosts) or ' outside any collective'}"
        )
    if devices:
        own = meetings.stuck_devices[devices[0].rank or 0]
        sentences.append(
            f"{_says(devices, 'is stuck on its device', 'are stuck on their devices')}, "
            f"at a call that peers got past ({_call(meetings, own)})"
        )
    pronoun = "it" if len(blamed) == 1 else "them"
    message = f"{'; '.join(sentences)}. {_held(len(meetings.of_rank))} for {pronoun}, first in {call}."
    if missing := meetings.missing & meetings.awaited:
        message += f" {_upper(_says(missing, 'has', 'have'))} no dump, and may be stuck too."
    if devices:
        advice = f"Look for a device error on the host of {named(devices)}, in dmesg and in its own log."
    elif unseen:
        advice = f"`py-spy dump --pid PID` on {named(unseen)} shows where it stands."
    else:
        advice = "Give that call a timeout, or make every rank take the same path."
    return _Verdict(message, blamed, advice, "likely" if unseen and meetings.hides_messages else "sure")


def _mismatch(ranked: dict[int, Process], meetings: Meetings) -> _Verdict | None:
    if not (found := meetings.mismatch()):
        return None
    meeting, odd = found
    has_one_op = len({call.op for call in meeting.calls.values()}) == 1
    forms = grouped(meeting.calls, lambda r: meeting.calls[r].tensor if has_one_op else meeting.calls[r].op)
    said = [
        f"{_says(ranks, *(('passes', 'pass') if has_one_op else ('calls', 'call')))} {form}"
        for form, ranks in sorted(forms.items(), key=lambda each: each[1][0] not in odd)[:_NAMES_SHOWN]
    ]
    call = f"{meeting.call.op if has_one_op else 'call'} #{meeting.call.number}"
    message = f"The ranks disagree on {call} of {group_name(meetings, meeting.call)}: {', and '.join(said)}."
    advice = "Look for a branch or a shape that depends on a rank's own data."
    return _Verdict(message, [ranked[rank] for rank in odd], advice)


def _deadlock(ranked: dict[int, Process], meetings: Meetings) -> _Verdict | None:
    if not (found := meetings.deadlock()):
        return None
    ring, odd = found
    sides = [sorted(own.calls.keys() & ring[at - 1].absent) for at, own in enumerate(ring)]
    calls = [
        f"{numbered('rank', side)} in {_call(meetings, own.call)}"
        for side, own in zip(sides, ring, strict=True)
    ]
    everyone = sorted(rank for side in sides for rank in side)
    message = f"{numbered('rank', everyone)} wait for each other: {', and '.join(calls[:_NAMES_SHOWN])}."
    if odd:
        message += f" {_upper(_left_order(meetings, ring, odd))}."
    advice = (
        "Look for a loop or a branch that depends on a rank's own data, such as its count of micro-batches."
    )
    return _Verdict(message, [ranked[rank] for rank in odd or everyone], advice, "sure" if odd else "likely")


def _left_order(meetings: Meetings, ring: list[Meeting], odd: list[int]) -> str:
    first, second = (each.call for each in ring)
    who, made = numbered("rank", odd), meetings.made(odd[0], first.group) or 0
    if made >= first.number:
        return f"{who} made them in another order than the other ranks"
    if meetings.is_alone(ring[1], odd):
        return f"{who} made a call in {group_name(meetings, second)} that no other rank made"
    return (
        f"{who} made {plural(first.number - made, 'call')} fewer in {group_name(meetings, first)} than others"
    )


def _missing(ranked: dict[int, Process], meetings: Meetings) -> _Verdict | None:
    absent = [ranked[rank] for rank in sorted(meetings.missing & meetings.awaited)]
    if not (suspects := [each for each in absent if each.wait != "peers"]):
        return None
    message = f"{_says(suspects, 'has', 'have')} no dump, and {_held(len(meetings.of_rank))} for "
    message += "it." if len(suspects) == 1 else "them."
    # A rank with no dump may itself wait for one that stands outside every call.
    idle = [rank for rank in meetings.dumps if rank not in meetings.standing and ranked[rank].wait != "peers"]
    # It may as well be waiting rightly, while its peer makes a call too many.
    awaiting = [own for own in meetings.all if suspects[0].rank in own.absent]
    is_doubtful = idle or any(meetings.is_alone(own, own.calls) for own in awaiting)
    if is_doubtful or (len(suspects) > 1 and 2 * len(suspects) >= meetings.world):
        return _Verdict(f"{message} That singles nobody out.", advice="Gather the dumps of every host.")
    if at := _standing_at(suspects):
        message = f"{_says(suspects, 'is', 'are')} stuck{at}, and wrote no flight-recorder dump."
        return _Verdict(f"{message} {_held(len(meetings.of_rank))}.", suspects, certainty="likely")
    advice = f"Check whether {_says(suspects, 'is', 'are')} alive, and read the host's dmesg."
    return _Verdict(f"{message} {_WEAK}", suspects, advice, "likely")


def _all_came(meetings: Meetings) -> _Verdict:
    if whole := [each for each in meetings.all if not each.absent]:
        message = f"Every known member made {_call(meetings, whole[0].call)}, and yet it did not finish."
        advice = (
            "Suspect the network, or a device that never got there. "
            "With TORCH_NCCL_ENABLE_TIMING=1 the dumps tell which devices started it."
        )
        return _Verdict(message, advice=advice)
    return _Verdict(f"{_held(len(meetings.standing))} for ranks whose own waits were not recorded.")


def _peers_by_stack(processes: list[Process]) -> list[Process]:
    """Those that run the program of the waiting, or else of most. A driver or a launcher does not."""

    def program(process: Process) -> tuple[str, str]:
        look = process.looks[-1]
        return look.role, "" if look.role else look.frames[-1].file

    seen = [each for each in processes if each.looks and each.wait != "task"]
    programs = {program(each) for each in seen if each.wait in _IN_CALLS}
    programs = programs or {own for own, _ in Counter(map(program, seen)).most_common(1)}
    return [each for each in seen if each.rank is not None or program(each) in programs]


def _stood_still(peers: list[Process]) -> bool | None:
    """What the last two looks at each process show. It is None where they show nothing either way."""
    pairs = [each.looks[-2:] for each in peers if len(each.looks) > 1]
    moved = [(before.frames, after.frames) for before, after in pairs if before.frames != after.frames]
    if 2 * len(moved) > len(pairs):
        return False
    # A rank that loops moves among the lines of its loop, but no waiting rank does.
    is_still = 2 * len(pairs) > len(peers) and not any(
        wait_of(each) in _IN_CALLS for own in moved for each in own
    )
    return True if is_still else None


def _crowd(others: list[Process], count: int, stood_still: bool) -> list[Process]:
    """Most ranks at one line. A wait in a backward pass or in `.item()` has no frame of its own."""
    places = grouped((each for each in others if each.wait != "host"), lambda each: tuple(each.frames))
    frames, crowd = max(places.items(), key=lambda each: len(each[1]), default=((), []))
    if len(crowd) < 2 or 2 * len(crowd) <= count:
        return []
    is_in_backward = frames[0].is_library and frames[0].function.endswith("backward")
    return crowd if stood_still or (is_in_backward and any(each.wait == "host" for each in others)) else []


def _by_stacks(processes: list[Process], stood_still: bool) -> _Verdict | None:
    if not any(each.looks for each in processes):
        return None
    peers = _peers_by_stack(processes)
    if (by_looks := _stood_still(peers)) is False and not stood_still:
        return _Verdict("The stacks differ from one look to the next, so the job was moving.", is_stuck=False)
    stood_still |= bool(by_looks)
    waiting = [each for each in peers if each.wait in _IN_CALLS]
    others = [each for each in peers if each.wait not in _IN_CALLS]
    if len(crowd := _crowd(others, len(peers), stood_still)) < len(peers):
        waiting, others = waiting + crowd, [each for each in others if each not in crowd]
    if not waiting:
        advice = "" if stood_still else _LOOK_AGAIN
        return _Verdict("No stack stands in a call to other ranks.", advice=advice, is_stuck=False)
    # With NCCL a rank may wait at any line that needs a result, so only a wait on the host is telling.
    suspects = [each for each in others if each.wait == "host"]
    is_few = 2 * len(others) <= len(peers) and bool(suspects)
    if not suspects and len({place(own_frame(each.frames)) for each in others}) == 1:
        suspects, is_few = others, len(others) == 1 or 4 * len(others) <= len(peers)
        is_few &= stood_still or not any(each.looks[-1].is_running for each in others)
    if not is_few:
        message = f"{_held(len(waiting))} for others, and the stacks do not show for whom."
        ranks = {each.rank for each in peers if each.rank is not None}
        if not others and (unseen := set(range(max(ranks, default=0))) - ranks):
            message += f" {_upper(_says(unseen, 'has', 'have'))} no stack, which is weak evidence."
        if stood_still:
            return _Verdict(message)
        advice = _LOOK_AGAIN
        return _Verdict(
            f"{message} One look does not show that the job stood still.", (), advice, is_stuck=False
        )
    message = (
        f"{_says(suspects, 'is', 'are')} stuck{_standing_at(suspects) or ' outside any collective'}, "
        f"while {_held(len(waiting))} for others."
    )
    advice = "Give that call a timeout, or make every rank take the same path."
    verdict = _Verdict(message, suspects, advice, "likely")
    return verdict if stood_still else replace(verdict, message=f"{message} {_ONE_LOOK}")
