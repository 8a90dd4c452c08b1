"""A log is only ever appended to, so its reader takes it a piece at a time and can stop anywhere."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Protocol

from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.formats.io.streams import DamagedStream, read_pieces
from rl_insight_tui.formats.model import Reading

OPEN_LINE = "open_line"  # a kind of problem
MAX_LINE_BYTES = 64_000_000


class Growing(Protocol):
    def feed(self, data: bytes) -> None: ...

    def reading(self, problems: ProblemLog) -> Reading:
        """All that was fed so far. More may be fed afterwards."""


def fed(reader: Growing, path: Path, problems: ProblemLog) -> Reading:
    try:
        with closing(read_pieces(path)) as pieces:
            for piece in pieces:
                reader.feed(piece)
    except DamagedStream as error:
        problems.add(error.kind, f"{error}; kept the steps before", Severity.LOSS)
    return reader.reading(problems)


def copy_problems(found: ProblemLog, problems: ProblemLog) -> None:
    for each in found:
        problems.add(each.kind, each.message, each.severity, each.count)


def note_open_line(step: int, problems: ProblemLog) -> None:
    message = f"the last line has no line end, so the last value of step {step} may lack digits"
    problems.add(OPEN_LINE, message, Severity.NOTE)


def note_long_line(problems: ProblemLog) -> None:
    problems.add(
        "over_limit", f"a line over the limit of {MAX_LINE_BYTES // 10**6} MB was left out", Severity.LOSS
    )


class Lines:
    """Joins pieces into whole lines. The last one stays open until its end arrives."""

    def __init__(self, on_line: Callable[[str], None], problems: ProblemLog) -> None:
        self._on_line, self._problems = on_line, problems
        self._open, self._is_skipping = bytearray(), False
        self._after_return = False

    @property
    def open_line(self) -> str:
        return self._open.decode("utf-8", "replace")

    def feed(self, data: bytes) -> None:
        if self._after_return:
            data = data.removeprefix(b"\n")
        self._after_return = data.endswith(b"\r")
        for piece in data.splitlines(keepends=True):
            is_whole = piece.endswith((b"\n", b"\r"))
            if self._is_skipping:
                self._is_skipping = not is_whole
            elif len(self._open) + len(piece) > MAX_LINE_BYTES:
                note_long_line(self._problems)
                self._open, self._is_skipping = bytearray(), not is_whole
            elif not is_whole:
                self._open += piece
            else:
                line, self._open = self._open + piece if self._open else piece, bytearray()
                self._on_line(line.decode("utf-8", "replace").rstrip("\r\n"))
