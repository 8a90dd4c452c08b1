"""Tells the error that ended a launch from its echoes, from what it survived, and from later noise."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import msgspec

from rl_insight_tui.analysis.job import thresholds
from rl_insight_tui.analysis.job.progress import counts_steps, silence, stall_s, steps_left
from rl_insight_tui.frameworks.signs import Kind, Milestone, Sign
from rl_insight_tui.store.job import LATE_STEPS, Launch, Trail

# A process that catches one of these and prints it cannot go on.
_NEVER_HARMLESS = {
    *("device_memory", "engine_memory", "device_assert", "illegal_access", "device_fault"),
    *("engine_dead", "collective", "ray_memory", "interrupt"),
}
_OF_A_DEVICE = {"device_memory", "device_assert", "illegal_access", "device_fault"}
_FAULTS = (Kind.EXCEPTION, Kind.DEVICE_OOM, Kind.HOST_OOM, Kind.CRASH, Kind.KILLED)


class Seen(NamedTuple):
    sign: Sign
    trail: Trail

    def precedes(self, other: "Seen") -> bool:
        """Only the lines of one file have a sure order."""
        return self.trail is other.trail and self.sign.offset < other.sign.offset


@dataclass(frozen=True)
class Errors:
    """The signs of a launch, sorted by what they mean for its ending."""

    survived: list[Seen]  # Steps followed them.
    caught: list[Seen]  # No step followed, but their process handled them.
    ending: list[Seen]
    attempts: int = 0  # This many starts followed the last step's launch, and finished no step.

    def of_kind(self, *kinds: Kind) -> list[Seen]:
        return [each for each in self.ending if each.sign.kind in kinds]


def _habit(sign: Sign) -> tuple[object, ...]:
    return sign.kind, sign.form, sign.name, sign.function


def _unannounced_starts(trail: Trail) -> Iterator[int]:
    """A job that prints no start began again if its clock ran on from a last word to a new fault."""
    for last, later in pairwise(each for each in trail.signs if each.is_final or each.is_fatal):
        is_own = later.kind in (Kind.EXCEPTION, Kind.DEVICE_OOM) and later.form != "communication"
        if last.is_final and is_own and later.time_s - last.next_s >= thresholds.LEAST_ATTEMPT_S:
            yield last.offset + 1


def _start_after_silent_end(launch: Launch, trail: Trail, last_move: int) -> int | None:
    """Where a later launch with an error begins, although nothing says that the one before had ended."""
    found = [m.offset for m in trail.milestones if m.milestone is Milestone.AGAIN]
    starts = [m.offset for m in trail.milestones if m.milestone is Milestone.START]
    # A launcher's line counts if it opened this launch too, and no helper printed it among the steps.
    # After the last planned step it may start another program, such as an evaluation.
    places = set(trail.offsets.searchsorted(starts).tolist())
    if places == {0, len(trail.offsets)} and steps_left(launch) != 0:
        found += starts
    last_error = max((each.offset for each in trail.signs if each.is_fatal or each.is_final), default=-1)
    return min((at for at in found if last_move < at < last_error), default=None)


def _tail_start(launch: Launch, trail: Trail) -> tuple[int, int]:
    """The offset of a file's last progress, and the number of fruitless starts up to there."""
    moves = trail.offsets.tolist() + [m.offset for m in trail.milestones if m.milestone is Milestone.LOOP]
    moves += [trail.bar[2]] if trail.bar and trail.bar[0] and counts_steps(launch, trail) else []
    starts = [m.offset for m in trail.milestones if m.milestone is Milestone.START]
    starts = starts if len(starts) > 1 else sorted([*starts, *_unannounced_starts(trail)])
    last_step = int(trail.offsets[-1]) if len(trail.offsets) else -1
    finals = [each.offset for each in trail.signs if each.is_final]
    # Where all that went to stderr comes first, the bar shows that the steps below were already done.
    counted = trail.bar[2] if trail.bar and counts_steps(launch, trail) else math.inf
    finals = [
        at
        for at in finals
        if at > counted or len(trail.offsets) - trail.offsets.searchsorted(at) <= LATE_STEPS
    ]
    # Each start that follows a last word is a new attempt.
    attempts, begin = 0, -1
    if len(trail.offsets) and (again := _start_after_silent_end(launch, trail, last_step)) is not None:
        attempts, begin = 1, again
    for start in starts:
        if start > last_step and any(begin < at < start for at in finals):
            attempts, begin = attempts + 1, start
    # Ray and pipes hold lines back, so a few steps may be printed after the job's last word.
    until = next((at for at in finals if at > begin), None)
    return max([begin, *(at for at in moves if until is None or at < until)]), attempts


def _is_stale(launch: Launch, trail: Trail) -> bool:
    """Whether the job's steps went on long after a file with none was last written."""
    stepped = [each for each in launch.trails if len(each.steps)]
    if not stepped or len(trail.steps) or not (trail.signs and trail.written_s) or trail.clock.is_epoch:
        return False
    # A later line of the console that is no step also makes its file newer.
    has_later_sign = any(each.signs and each.signs[-1].offset > each.offsets[-1] for each in stepped)
    if has_later_sign or silence(launch):
        return False
    return max(each.written_s for each in stepped) - trail.written_s > stall_s(launch)


def sorted_errors(launch: Launch) -> Errors:
    survived, tail, attempts = list[Seen](), list[Seen](), 0
    moved_s = max((float(each.before_s[-1]) for each in launch.trails if len(each.steps)), default=0)
    habits = set()
    for trail in launch.trails:
        start, own_attempts = _tail_start(launch, trail)
        attempts, is_stale = max(attempts, own_attempts), _is_stale(launch, trail)
        last_words = {_habit(each)[:3] for each in trail.signs if each.is_final and each.offset >= start}
        for sign in trail.signs:
            if sign.rank is None and trail.rank is not None and sign.form not in ("exit", "launcher"):
                sign = msgspec.structs.replace(sign, rank=trail.rank)
            is_earlier = not len(trail.steps) and (is_stale or sign.next_s < moved_s)
            steps_after = len(trail.offsets) - trail.offsets.searchsorted(sign.offset)
            is_ahead = (
                sign.is_fatal and steps_after == 1 and _habit(sign)[:3] in last_words and not own_attempts
            )
            if (sign.offset >= start and not is_earlier) or is_ahead:
                tail.append(Seen(sign, trail))
            elif not own_attempts or (len(trail.offsets) and sign.offset < trail.offsets[-1]):
                survived.append(Seen(sign, trail))
                if len(trail.offsets) and trail.offsets[0] < sign.offset < trail.offsets[-1]:
                    habits.add(_habit(sign))
    has_last_word = any(sign.is_final or (sign.form == "exit" and sign.is_fatal) for sign, _ in tail)
    ending, caught = list[Seen](), list[Seen]()
    for each in tail:
        sign = each.sign
        is_grave = sign.is_fatal or sign.form in _NEVER_HARMLESS
        is_habit = _habit(sign) in habits and not (has_last_word and is_grave and not sign.is_relayed)
        (ending if sign.is_final or (is_grave and not is_habit) else caught).append(each)
    return Errors(survived, caught, _without_shutdown(ending), attempts)


def _without_shutdown(found: list[Seen]) -> list[Seen]:
    """Once a job is told to stop, its processes die in any order and complain of each other."""
    if not (stops := [each for each in found if each.sign.kind.is_stop]):
        return found

    def is_noise(each: Seen) -> bool:
        sign = each.sign
        if sign.kind.is_stop or sign.form == "cgroup_memory":
            return False
        if sign.kind in (Kind.ECHO, Kind.EXIT) or sign.form == "communication":
            return True
        return any(
            stop.precedes(each)
            or (stop.trail is not each.trail and sign.kind in (Kind.CRASH, Kind.KILLED))
            or (stop.trail is not each.trail and sign.time_s >= stop.sign.time_s)
            for stop in stops[:: max(len(stops) // 8, 1)]
        )

    return [each for each in found if not is_noise(each)]


def at_shutdown(errors: Errors) -> list[Seen]:
    """Ray may print a finished job's last step after the deaths of the workers that it has already ended."""

    def is_late(sign: Sign, trail: Trail) -> bool:
        return len(trail.offsets) > 1 and trail.offsets[-2] < sign.offset < trail.offsets[-1]

    return [each for each in errors.survived if each.sign.is_fatal and is_late(*each)]


def first_error(errors: Errors) -> Seen | None:
    """The fault that the others follow from. A timeout, an echo and an order to stop are no fault."""
    victims = errors.of_kind(Kind.TIMEOUT, Kind.ECHO)
    timeouts = errors.of_kind(Kind.TIMEOUT)
    first_timeouts = list({id(each.trail): each for each in reversed(timeouts)}.values())
    # The sign of a dead worker has the dead process's id, and not its writer's.
    victim_ranks = {each.sign.rank for each in victims if each.sign.form != "worker_dead"} - {None}
    victim_pids = {each.sign.pid for each in timeouts} - {None}
    has_aborted_victim = any(
        each.sign.name == "SIGABRT" or each.sign.kind is Kind.TIMEOUT for each in victims
    )

    def is_echo(each: Seen) -> bool:
        sign = each.sign
        if sign.kind is Kind.HOST_OOM:
            return False
        is_victim = sign.rank in victim_ranks or sign.pid in victim_pids
        if any(timeout.precedes(each) for timeout in first_timeouts):
            return is_victim or sign.form not in _OF_A_DEVICE
        # torch aborts a process whose collective has failed.
        return sign.kind is Kind.CRASH and (is_victim or (sign.name == "SIGABRT" and has_aborted_victim))

    faults = [each for each in errors.of_kind(*_FAULTS) if not is_echo(each)]
    if timeouts:
        faults = [each for each in faults if each.sign.form != "communication"]
    # Among the files of many ranks, the earliest clock has the first error.
    if len({id(each.trail) for each in faults}) > 1 and all(each.sign.time_s > 0 for each in faults):
        faults.sort(key=lambda each: each.sign.time_s)
    return min(faults, key=lambda each: _doubt(each.sign), default=None)


def _doubt(sign: Sign) -> int:
    """Of several faults the first counts, unless a later one says more."""
    if sign.form in ("ray_memory", "cgroup_memory", "node_failure"):
        return 0
    if sign.form == "communication":  # It is as often the echo of a peer's death as a fault of the network.
        return 5
    if sign.kind in (Kind.CRASH, Kind.KILLED):
        if sign.form in ("exit", "member", "shell"):
            return 4
        # A Ray worker that crashed may be a helper that nobody missed.
        return 3 if sign.is_relayed or sign.name == "SIGABRT" else 2
    return 1 if sign.form in _OF_A_DEVICE else 2


def alike(errors: Errors, first: Seen) -> list[Seen]:
    """The signs of the same fault as the first, in whichever process."""
    own = first.sign
    if own.kind in (Kind.CRASH, Kind.KILLED):
        return [each for each in errors.of_kind(own.kind) if each.sign.name == own.name]
    return [each for each in errors.ending if _habit(each.sign)[:3] == _habit(own)[:3]]


def ranks_of(found: list[Seen]) -> tuple[int, ...]:
    return tuple(sorted({each.sign.rank for each in found if each.sign.rank is not None}))


def failed_ranks(errors: Errors, first: Seen) -> tuple[int, ...]:
    """The ranks with the first error, unless it struck all alike, and so is no rank's own."""
    same = alike(errors, first)
    ranks = ranks_of(same)
    if first.sign.form == "communication" or any(each.sign.is_folded for each in same):
        return ()
    if len(ranks) == 1:
        others = {each.sign.pid for each in same if each.sign.rank is None and each.sign.is_relayed}
        return () if others else ranks
    spared = set(ranks_of(errors.of_kind(Kind.ECHO, Kind.TIMEOUT))) - set(ranks)
    return ranks if spared else ()


def silent_rank(launch: Launch, errors: Errors) -> int | None:
    """The one rank that did not give up waiting, where all the others did.

    With two such ranks, one may only have been ended before its own timeout came.
    """
    timeouts = [each for each in errors.of_kind(Kind.TIMEOUT) if each.sign.form == "collective"]
    if any(each.sign.is_folded or each.sign.rank is None for each in timeouts if each.sign.is_relayed):
        return None
    waiting = set(ranks_of(timeouts + [e for e in errors.of_kind(Kind.ECHO) if e.sign.form == "lost_peer"]))
    sizes = [max(ranks_of(errors.ending), default=0) + 1, launch.settings.training_gpus or 0]
    for each in timeouts:  # A gather or a scatter gives the size of its group away.
        few, many = sorted(each.sign.figures.get(key, 0) for key in ("numel_in", "numel_out"))
        sizes += [int(many // few)] if few and "ALLTOALL" not in each.sign.name else []
    size = max(sizes)
    if size < thresholds.LEAST_RANKS_FOR_A_SILENT_ONE or len(waiting) != size - 1:
        return None
    return next(rank for rank in range(size) if rank not in waiting)
