"""The processes that a launch's dumps and stacks show, each with all that was recorded of it."""

from contextlib import suppress

import msgspec
import numpy as np

from rl_insight_tui.formats.dumps.model import FLIGHT, STACKS, FlightDump, Frame, Stack, Wait, rank_of_file
from rl_insight_tui.frameworks.places import PLACES, StepPlaces
from rl_insight_tui.loader.capture import Attachments
from rl_insight_tui.loader.discovery.walk import Source
from rl_insight_tui.store.job import Launch

_CLOCK_ERROR_S = 60


class Process(msgspec.Struct, eq=False):
    rank: int | None
    name: str = ""  # It stands in for an unknown rank, as in "pid 1960".
    dump: FlightDump | None = None
    dump_source: Source | None = None
    dumped_s: float | None = None  # This is its file's time, so a copy makes it later.
    looks: list[Stack] = []  # The oldest comes first.
    stack_source: Source | None = None

    @property
    def frames(self) -> list[Frame]:
        return self.looks[-1].frames if self.looks else []

    @property
    def wait(self) -> Wait:
        return wait_of(self.frames)


def wait_of(frames: list[Frame]) -> Wait:
    """What a stack waits for. Every thread but the main one starts in `threading`, which is no wait."""
    for kind in ("peers", "device", "task"):
        if any(each.wait == kind for each in frames):
            return kind
    return frames[0].wait if frames else ""


def own_frame(frames: list[Frame]) -> Frame | None:
    """The innermost frame of the job's own code."""
    return next((each for each in frames if not each.is_library), frames[0] if frames else None)


def _written_s(held: Attachments) -> float | None:
    with suppress(OSError):
        return None if held.source.archive else held.source.files[0].stat().st_mtime
    return None


def _rank_of(dump: FlightDump, number: int | None) -> int | None:
    """The number in a file's name may be a pid or a local rank. A rank is a member of all its own groups."""
    used = (each.members for each in dump.groups.values() if each.members and each.slot is not None)
    return number if all(f",{number}," in f",{members}," for members in used) else None


def processes_of(launch: Launch) -> list[Process]:
    """They come in the order of their ranks. What was recorded before the last step is left out."""
    found: dict[int | str, Process] = {}
    times_s = launch.series.times_s
    stepped_s = np.nanmax(times_s, initial=0)
    for held in sorted(launch.files, key=lambda each: _written_s(each) or 0):
        path = held.source.path
        for dump in held.read(FLIGHT, FlightDump):
            if dump.last_call_s and dump.last_call_s + _CLOCK_ERROR_S < stepped_s:
                continue
            rank = _rank_of(dump, rank_of_file(path, is_numbered=True))
            process = found.setdefault(str(path) if rank is None else rank, Process(rank, path.name))
            process.dump, process.dump_source, process.dumped_s = dump, held.source, _written_s(held)
        stacks = [stack for own in held.read(STACKS, list[Stack]) for stack in own]
        if stacks and (offsets := [at for own in held.read(PLACES, StepPlaces) for at in own.offsets[-1:]]):
            stacks = [each for each in stacks if (each.offset or 0) > offsets[-1]]
        is_of_one = len({each.process for each in stacks}) == 1
        for stack in stacks:
            rank = rank_of_file(path, False) if stack.rank is None and is_of_one else stack.rank
            # Hosts number their processes alike, so only a process's own file tells it from the others.
            key = f"{path} {stack.process}" if rank is None else rank
            is_named_by_file = is_of_one and not stack.process.startswith("pid")
            name = held.source.shown_path.rpartition("/")[2] if is_named_by_file else stack.process
            process = found.setdefault(key, Process(rank, name))
            process.looks.append(stack)
            process.stack_source = held.source
    return sorted(found.values(), key=lambda each: (each.rank is None, each.rank or 0))
