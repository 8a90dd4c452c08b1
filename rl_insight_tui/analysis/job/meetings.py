"""Who waits for whom, by the flight recorders: the calls in which ranks stand, and who is absent."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from functools import cached_property

import msgspec

from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.formats.dumps.model import MAX_RANK, Call, FlightDump

_WORLD = "default_pg"  # torch describes the group of all ranks so.
_OF_EQUAL_INPUTS = ("all_reduce", "broadcast", "reduce", "all_gather", "reduce_scatter")


def _needs_all(call: Call) -> bool:
    """Whether no member can finish it before all have come. A broadcast's source, for one, can."""
    return not call.batch and call.op.startswith(("all", "barrier", "reduce_scatter"))


class Meeting(msgspec.Struct, eq=False):
    """A call that is the oldest unfinished one of some ranks. With NCCL, later ones queue behind it."""

    calls: dict[int, Call]  # They are keyed by the rank that waits.
    absent: set[int] = set()

    @property
    def call(self) -> Call:
        return next(iter(self.calls.values()))


def _form(call: Call) -> tuple[str, str]:
    return call.op, call.tensor if call.op in _OF_EQUAL_INPUTS else ""


class Meetings:
    def __init__(self, dumps: Mapping[int, FlightDump], seen: set[int], timed_out: set[int]) -> None:
        """`seen` are the ranks that left anything. `timed_out` may have been dumped after a timeout."""
        self.dumps, self._seen = dumps, seen
        self._listed, self._named = dict[str, list[int]](), defaultdict[str, list[int]](list)
        self._has_messages: set[str] = set()
        self.descriptions: dict[str, str] = {}
        for rank, dump in dumps.items():
            for name, group in dump.groups.items():
                self._named[name].append(rank)
                self.descriptions[name] = group.description
                if group.has_messages:
                    self._has_messages.add(name)
                if group.members and name not in self._listed:
                    numbers = (int(each) for each in group.members.split(",") if 0 < len(each) < 8)
                    self._listed[name] = [each for each in numbers if each < MAX_RANK]
        self._least_made = {
            name: min((made for rank in ranks if (made := self.made(rank, name)) is not None), default=0)
            for name, ranks in self._named.items()
        }
        self.standing = {
            rank: call for rank in dumps if (call := self._standing(rank, rank in timed_out)) is not None
        }

    def made(self, rank: int, name: str) -> int | None:
        group = self.dumps[rank].groups.get(name)
        return None if not group or (group.is_counted and name in self._has_messages) else group.made

    def _finished(self, rank: int, name: str) -> int:
        if self.made(rank, name) is None:
            return 0
        finished, call = self.dumps[rank].groups[name].finished or 0, self.standing.get(rank)
        return min(finished, call.number - 1) if call and call.group == name and not call.batch else finished

    def _standing(self, rank: int, may_have_timed_out: bool) -> Call | None:
        dump = self.dumps[rank]
        if dump.unfinished:
            return dump.unfinished[0]
        # gloo marks a call that failed as ended. It cannot have succeeded if a member never made it.
        if may_have_timed_out and dump.backend == "gloo" and _needs_all(last := dump.recent[-1]):
            return last if self._least_made.get(last.group, last.number) < last.number else None
        return None

    @property
    def hides_messages(self) -> bool:
        """Whether the job sends and receives, and its recorder leaves those calls out."""
        return bool(self._has_messages) and any(dump.backend == "gloo" for dump in self.dumps.values())

    def _kind(self, rank: int, name: str) -> Hashable:
        """What the groups of one kind share, such as all tensor-parallel groups."""
        group = self.dumps[rank].groups.get(name)
        return (group.description, group.slot) if group else None

    @cached_property
    def world(self) -> int:
        """The count of ranks. Where no group lists its members, a group smaller than its kind lacks some."""
        highest = max([*self._seen, *(max(ranks, default=0) for ranks in self._listed.values())], default=-1)
        if self._listed:
            return highest + 1
        lacking = 0
        for names in grouped(self._named, lambda name: self._kind(self._named[name][0], name)).values():
            sizes = [len(self._named[name]) for name in names]
            if any(call.group in names for call in self.standing.values()):
                unplaced = len(self.dumps) - sum(sizes)  # These may be members that made no call in it yet.
                lacking = max(lacking, sum(max(sizes) - size for size in sizes) - max(unplaced, 0))
        # More than one could as well be groups of uneven size.
        return max(highest + 1, len(self.dumps) + (lacking == 1))

    @cached_property
    def missing(self) -> set[int]:
        return set(range(self.world)) - self.dumps.keys()

    def _members(self, name: str) -> list[int]:
        if name not in self._listed and self.descriptions.get(name) == _WORLD:
            return list(range(self.world))
        return self._listed.get(name) or self._named.get(name, [])

    @cached_property
    def _passed(self) -> dict[str, int]:
        """By group, the number of the last call that some rank finished and that needs every member."""
        passed = defaultdict[str, int](int)
        for rank, dump in self.dumps.items():
            for call in dump.recent:
                if _needs_all(call) and passed[call.group] < call.number <= self._finished(rank, call.group):
                    passed[call.group] = call.number
        return passed

    @cached_property
    def outdated(self) -> set[int]:
        """Ranks whose dumps lack a call that others finished with them, so they were written earlier."""
        found = {
            rank
            for name, number in self._passed.items()
            for rank in self._named.get(name, [])
            if (made := self.made(rank, name)) is not None and made < number
        }
        return found | {rank for rank in self._overtaken if self.dumps[rank].backend == "gloo"}

    @cached_property
    def _overtaken(self) -> dict[int, Call]:
        most = {name: max(self._finished(rank, name) for rank in own) for name, own in self._named.items()}
        return {
            rank: call
            for rank, dump in self.dumps.items()
            for call in reversed(dump.unfinished)
            if _needs_all(call) and call.number <= most.get(call.group, 0)
        }

    @cached_property
    def stuck_devices(self) -> dict[int, Call]:
        """Ranks with a call that their peers finished or started, while their own device did not."""
        found = dict(self._overtaken)
        for calls in self._collectives:
            if any(call.has_started for call in calls.values()):
                found |= {rank: call for rank, call in calls.items() if not call.has_started}
        return found

    @cached_property
    def _collectives(self) -> list[dict[int, Call]]:
        waiting = ((rank, call) for rank, call in self.standing.items() if not call.batch)
        return [dict(own) for own in grouped(waiting, lambda each: (each[1].group, each[1].number)).values()]

    @cached_property
    def all(self) -> list[Meeting]:
        meetings = []
        for calls in self._collectives:
            if waiting := {rank: call for rank, call in calls.items() if rank not in self.stuck_devices}:
                meetings.append(meeting := Meeting(waiting))
                name, number = meeting.call.group, meeting.call.number
                meeting.absent = {
                    rank
                    for rank in self._members(name)
                    if rank not in waiting and (rank not in self.dumps or self._finished(rank, name) < number)
                }
                if not meeting.absent and name not in self._listed and self.descriptions.get(name) != _WORLD:
                    meeting.absent = self._possible_members(meeting)
        for rank, call in self.standing.items():
            if call.batch and rank not in self.stuck_devices:
                meetings.append(Meeting({rank: call}, set(self._peers(rank, call))))
        return meetings

    def _possible_members(self, meeting: Meeting) -> set[int]:
        """With no list of members, a rank shows as one only once its dump has a call in the group."""
        if self.missing or meeting.call.number > 1:
            return set(self.missing)
        return self.dumps.keys() - self.standing.keys()

    def _peers(self, rank: int, call: Call) -> Iterator[int]:
        """The other ends of a batch of sends and receives, but for those that stand in the matching call."""
        members = self._listed.get(call.group, [])
        for own in self._batch(rank):
            if own.peer is not None and own.peer < len(members):
                peer = members[own.peer]
                is_met = any(
                    other.group == own.group and other.op != own.op and members[other.peer :][:1] == [rank]
                    for other in self._batch(peer)
                )
                if not is_met:
                    yield peer

    def _batch(self, rank: int) -> list[Call]:
        if not (call := self.standing.get(rank)) or not call.batch:
            return []
        return [c for c in self.dumps[rank].unfinished if (c.group, c.batch) == (call.group, call.batch)]

    @cached_property
    def of_rank(self) -> dict[int, Meeting]:
        return {rank: meeting for meeting in self.all for rank in meeting.calls}

    @cached_property
    def awaited(self) -> set[int]:
        return set().union(*(meeting.absent for meeting in self.all))

    def mismatch(self) -> tuple[Meeting, list[int]] | None:
        """A call whose members disagree on its kind or size, and those who differ from most ranks."""
        for meeting in self.all:
            votes = Counter(map(_form, meeting.calls.values()))
            if len(votes) == 1:
                continue
            if 2 * max(votes.values()) <= len(meeting.calls):  # The groups of its kind break the tie.
                kind = self._kind(next(iter(meeting.calls)), meeting.call.group)
                votes.update(
                    _form(call)
                    for rank, dump in self.dumps.items()
                    for call in dump.recent
                    if call.number == meeting.call.number and rank not in meeting.calls
                    if _form(call) in votes and self._kind(rank, call.group) == kind
                )
            usual, count = votes.most_common(1)[0]
            odd = [rank for rank, call in meeting.calls.items() if _form(call) != usual]
            return meeting, odd if 2 * count > votes.total() else []
        return None

    def deadlock(self) -> tuple[list[Meeting], list[int]] | None:
        """Calls that wait for each other in a ring, and the ranks that left the order which others keep."""
        awaits = {
            meeting: dict.fromkeys(
                self.of_rank[rank] for rank in sorted(meeting.absent) if rank in self.of_rank
            )
            for meeting in self.all
        }
        pairs = [(one, other) for one, own in awaits.items() for other in own if one in awaits[other]]
        for one, other in pairs:
            if odd := self._out_of_order(one, other):
                return [one, other], odd
        if pairs:
            return list(pairs[0]), []
        # Calls that wait for no other call are peeled off, so any walk through the rest ends in a ring.
        while free := {meeting for meeting, own in awaits.items() if not any(each in awaits for each in own)}:
            awaits = {meeting: own for meeting, own in awaits.items() if meeting not in free}
        if not awaits:
            return None
        walked, at = list[Meeting](), next(iter(awaits))
        while at not in walked:
            walked.append(at)
            at = next(each for each in awaits[at] if each in awaits)
        return walked[walked.index(at) :], []

    def _out_of_order(self, first: Meeting, second: Meeting) -> list[int]:
        """The ranks in `second` that `first` waits for, if all other ranks show that `first` comes first."""
        if first.call.batch or second.call.batch:
            return []
        late, early = second.calls.keys() & first.absent, first.calls.keys() & second.absent
        marks = [(self._kind(min(own.calls), own.call.group), own.call.number) for own in (first, second)]
        votes: Counter[bool] = Counter()
        for rank in self.dumps.keys() - late - early:
            order = [(self._kind(rank, c.group), c.number) for c in self.dumps[rank].recent if not c.batch]
            kinds = {self._kind(rank, name) for name in self.dumps[rank].groups}
            made = [mark for mark in order if mark in marks]
            is_witness = made and marks[0] != marks[1] and {kind for kind, _ in marks} <= kinds
            if is_witness and (made[0] == marks[0] or self._is_short_of(rank, marks[0])):
                votes[made[0] == marks[0]] += 1
        return sorted(late) if votes[True] and not votes[False] else []

    def is_alone(self, meeting: Meeting, ranks: Collection[int]) -> bool:
        """Whether there are other groups of this call's kind, and only these ranks came as far in any."""
        kind = self._kind(min(meeting.calls), meeting.call.group)
        others = [
            (name, self.made(rank, name) or 0)
            for name, members in self._named.items()
            if self._kind(members[0], name) == kind
            for rank in members
            if rank not in ranks
        ]
        has_others = any(name != meeting.call.group for name, _ in others)
        return has_others and not meeting.call.batch and all(made < meeting.call.number for _, made in others)

    def _is_short_of(self, rank: int, mark: tuple[Hashable, int]) -> bool:
        """Whether a rank made the marked call among its last ones or not at all, and not long ago."""
        kind, number = mark
        dump = self.dumps[rank]
        if any((self._kind(rank, call.group), call.number) == mark for call in dump.recent):
            return True
        return all(
            (self.made(rank, name) or 0) < number for name in dump.groups if self._kind(rank, name) == kind
        )
