"""The picture of a hang: the ranks grouped by where they stand, and the culprit's own frames."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

import polars as pl

from rl_insight_tui.analysis.job.ending import ending
from rl_insight_tui.analysis.job.hang import Hang, group_name, hang_of, named, place
from rl_insight_tui.analysis.job.model import State
from rl_insight_tui.analysis.job.processes import Process, own_frame
from rl_insight_tui.analysis.job.wording import RECORDING, TO_RECORD
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.text import numbered
from rl_insight_tui.formats.dumps.model import Frame
from rl_insight_tui.report.document import Block, Code, Column, Row, Sentence, Table
from rl_insight_tui.report.styled import ALERT, BLUE, DIM, PLAIN, STRONG, Span, Styled, keyed
from rl_insight_tui.report.subject import Subject
from rl_insight_tui.store.run import Run

_ROWS_SHOWN, _FRAMES_SHOWN, _CULPRITS_SHOWN, _DEEPEST = 8, 6, 2, 4
_MAP_FROM, _MAP_UP_TO, _MAP_WIDTH, _MAP_BLOCK = 8, 256, 64, 8
_MARKS = {"to blame": ("█", ALERT), "waits": ("▒", BLUE), "in no call": ("·", PLAIN), "no dump": ("?", DIM)}
_BY_STACK = {"device": "waits for its device", "task": "waits for a Ray task", "host": "waits on its host"}


class Stand(NamedTuple):
    """A group of ranks that stand at one place, equally far from the culprit."""

    processes: list[Process]
    depth: int  # It is 0 for the culprits, and for all if there is none.
    state: str  # It is a key of `_MARKS`.
    where: str
    frame: Frame | None
    waits_for: list[int]


def run_hang(run: Run) -> Hang | None:
    """Returns what the last launch's dumps show, unless the job is known to have gone on to its end."""
    end = ending(run)
    if not run.job.launches or end.state is State.FINISHED:
        return None
    return hang_of(run.job.launches[-1], end.stood_still)


def _depths(hang: Hang) -> dict[int | None, int]:
    depths: dict[int | None, int] = {each.rank: 0 for each in hang.blamed}
    left, depth = list(hang.meetings.all), 0
    while near := [each for each in left if not each.absent.isdisjoint(depths)]:
        depth += 1
        depths = {rank: depth for each in near for rank in each.calls} | depths
        left = [each for each in left if each not in near]
    return depths


def _where(hang: Hang, process: Process) -> tuple[str, str, Frame | None]:
    meetings, frame = hang.meetings, own_frame(process.frames)
    if process.rank is not None and process.dump:
        if call := meetings.stuck_devices.get(process.rank):
            return "waits", f"device stuck at {call.op}", own_frame(process.dump.frames) or frame
        if call := meetings.standing.get(process.rank):
            group = group_name(meetings, call)
            where = call.op if group.startswith("group ") else f"{call.op} of {group}"
            return "waits", where, own_frame(process.dump.frames) or frame
    if process.wait == "peers":
        return "waits", [each for each in process.frames if each.wait == "peers"][-1].function, frame
    if process.looks:
        where = _BY_STACK.get(process.wait, "runs" if process.looks[-1].is_running else "in no call")
        return "waits" if process.wait in ("device", "task") else "in no call", where, frame
    return ("in no call", "in no call", None) if process.dump else ("no dump", "no dump", None)


def stands(hang: Hang) -> list[Stand]:
    """Groups the ranks by where they stand.

    The culprits come first, and then those who wait for them, the nearest first.
    """
    depths, blamed, found = _depths(hang), set(hang.blamed), []

    def key(process: Process) -> tuple[int, str, str, Frame | None]:
        state, where, frame = _where(hang, process)
        if process in blamed:
            return 0, "to blame", where, frame
        depth = depths.get(process.rank) or int(bool(blamed) and state == "waits")
        return depth, state, where, frame

    for (depth, state, where, frame), own in grouped(hang.processes, key).items():
        meetings = {hang.meetings.of_rank.get(-1 if each.rank is None else each.rank) for each in own}
        absent = set[int]().union(*(each.absent for each in meetings if each))
        nearer = [rank for rank in absent if depths.get(rank, depth) < depth]
        found.append(Stand(own, depth, state, where, frame, sorted(nearer or absent)))
    return sorted(found, key=lambda each: (list(_MARKS).index(each.state), each.depth))


def hang_json(run: Run) -> list[dict[str, object]]:
    hang = run_hang(run)
    return [
        {
            "ranks": [own.rank for own in each.processes if own.rank is not None],
            "processes": [own.name for own in each.processes if own.rank is None],
            "is_blamed": each.state == "to blame",
            "where": each.where,
            "waits_for": each.waits_for,
            "function": each.frame and each.frame.function,
            "file": each.frame and each.frame.file,
            "line": each.frame and each.frame.line,
        }
        for each in (stands(hang) if hang else ())
    ]


def stands_table(found: list[Stand], is_full: bool) -> Table:
    def who(row: Row) -> Styled:
        stand = found[row["at"]]
        glyph, ink = _MARKS[stand.state]
        branch = f"{' ' * (min(stand.depth, _DEEPEST) - 1)}└ " if stand.depth else ""
        names = named(stand.processes).removeprefix("ranks ").removeprefix("rank ")
        return Styled.of(
            Span(f"{glyph} ", ink), Span(branch, DIM), Span(names, ALERT if ink == ALERT else PLAIN)
        )

    def awaited(row: Row) -> str:
        stand = found[row["at"]]
        return numbered("", stand.waits_for) or ("" if stand.state in ("waits", "no dump") else "nobody")

    columns = [
        Column("ranks", who, is_text=True),
        Column("stand", lambda row: found[row["at"]].where, is_text=True),
    ]
    if any(each.waits_for for each in found):
        columns.append(Column("wait for", awaited, is_text=True))
    if any(each.frame for each in found):
        columns.append(Column("at", lambda row: place(found[row["at"]].frame), is_text=True, keeps_end=True))
    frame = pl.DataFrame({"at": range(len(found))})
    return Table(frame, columns, brief_rows=None if is_full else _ROWS_SHOWN)


def _map(found: list[Stand]) -> Iterator[Block]:
    """Yields a map with one cell for each rank, in which a whole host or a stage shows as a block."""
    states = {own.rank: each.state for each in found for own in each.processes if own.rank is not None}
    if not _MAP_FROM <= len(states) <= (count := max(states, default=0) + 1) <= _MAP_UP_TO:
        return
    lines = []
    for first in range(0, count, _MAP_WIDTH):
        cells = [Span(f"rank {first:<{len(str(count))}}", DIM)]
        for rank in range(first, min(first + _MAP_WIDTH, count)):
            glyph, ink = _MARKS[states.get(rank, "no dump")]
            cells.append(Span(glyph if rank % _MAP_BLOCK else f" {glyph}", ink))
        lines.append(Styled.of(*cells))
    used = (keyed(glyph, name, ink) for name, (glyph, ink) in _MARKS.items() if name in states.values())
    legend = Styled.joined("  ", used)
    yield Code([Styled.of(lines[0], "   ", legend)] if count <= 3 * _MAP_BLOCK else [*lines, legend])


def frames_of(process: Process) -> tuple[Frame, ...]:
    return tuple(process.frames or (process.dump.frames if process.dump else ()))


def telling_frames(frames: tuple[Frame, ...]) -> list[Frame]:
    """Returns the frames worth showing.

    Of a row of library frames, only the one that the job called says anything.
    """
    pairs = zip_longest(frames, frames[1:])
    return [each for each, outer in pairs if not (each.is_library and outer and outer.is_library)]


def frames_title(hang: Hang, own: list[Process]) -> str:
    """Returns the title above some ranks' frames.

    A flight recorder keeps the frames of calls, so of a rank in none it has only those of the last.
    """
    is_past = not own[0].looks and own[0].rank not in hang.meetings.standing
    return f"The {'last finished call' if is_past else 'stack'} of {named(own)}, innermost first:"


def _frames(hang: Hang, is_full: bool) -> Iterator[Block]:
    alike = [(frames, own) for frames, own in grouped(hang.blamed, frames_of).items() if frames]
    for frames, own in alike[:_CULPRITS_SHOWN]:
        yield Sentence(frames_title(hang, own), "note")
        shown = telling_frames(frames)
        culprit = own_frame(shown)
        yield Code(
            [
                Styled(place(each), STRONG if each is culprit else DIM if each.is_library else PLAIN)
                for each in shown[: None if is_full else _FRAMES_SHOWN]
            ]
        )


def picture(subject: Subject) -> Iterator[Block]:
    if not (hang := run_hang(subject.run)):
        return
    if hang.blame.message not in ending(subject.run).message:
        yield Sentence(f"{hang.blame.message} {hang.blame.advice}".strip())
    if hang.blame.is_stuck or not subject.has_times:
        found = stands(hang)
        yield from _map(found)
        yield stands_table(found, subject.is_full)
        yield from _frames(hang, subject.is_full)
    if not (hang.blamed or hang.meetings.dumps or ending(subject.run).commands) and hang.blame.advice:
        yield from (Sentence(TO_RECORD), Code(RECORDING))
