"""A console's own text, read from its file around one place and never stored.

Nothing is indexed, so a log of any size opens at once. Line numbers are counted from a known line.
"""

import codecs
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import IO, NamedTuple, TypeAlias

import numpy as np

from rl_insight_tui.analysis.job.model import Evidence
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.dumps.model import STACKS
from rl_insight_tui.formats.io.streams import DamagedStream, is_compressed, read_pieces
from rl_insight_tui.frameworks.places import PLACES, StepPlaces
from rl_insight_tui.frameworks.series import ROWS, LoggedRows
from rl_insight_tui.loader.discovery.walk import Source
from rl_insight_tui.store.job import Job

_FIRST_BYTES, _CHUNK_BYTES = 1 << 15, 1 << 20
_SHOWN_BYTES, _MOST_FOLDED, _LONGEST_ALIKE_BYTES = 20_000, 10_000, 400
_QUOTED_CHARACTERS = 500
_COLOUR = regex(rb"\x1b\[[0-9;?]*[A-Za-z]|\0")
_FIGURES = b"0123456789 "
Test: TypeAlias = Callable[[bytes], bool]  # It is given one line or many, in lower case.


class Place(NamedTuple):
    """A line of a console. With neither an offset nor a number, it is the file's end."""

    source: Source
    offset: int | None = None
    line: int | None = None


@dataclass(frozen=True)
class Line:
    """A line, or the first of several that repeat it. What `\\r` ends is a line too."""

    offset: int
    end: int
    number: int | None  # It counts from 1, as `grep -n` does.
    next_number: int | None  # This is the number at `end`.
    raw: bytes
    count: int = 1

    @property
    def text(self) -> str:
        data = _COLOUR.sub(b"", self.raw[:_SHOWN_BYTES]).rstrip(b"\r\n")
        return printable(data.decode("utf-8", "replace").expandtabs(4))

    @property
    def form(self) -> bytes:
        """What its repeats share. They may differ in their figures, unless those may be a step's."""
        if len(self.raw) > _LONGEST_ALIKE_BYTES or b"step" in self.raw.lower():
            return self.raw
        return self.raw.translate(None, _FIGURES).rstrip()


def consoles(job: Job) -> list[Source]:
    """The job's files of text, those of the last launch first."""
    files = (held for launch in reversed(job.launches) for held in launch.files)
    return list(dict.fromkeys(held.source for held in files if held.blocks.keys() & {PLACES, STACKS}))


def step_place(job: Job, step: int) -> Place | None:
    """Where a step was printed last."""
    for held in (held for launch in reversed(job.launches) for held in launch.files):
        for places in held.read(PLACES, StepPlaces):
            if len(rows := np.flatnonzero(held.read(ROWS, LoggedRows)[0].series.steps == step)):
                return Place(held.source, places.offsets[rows[-1]], places.lines[rows[-1]])
    return None


def having(text: str) -> Test:
    wanted = text.encode().lower()
    return lambda data: wanted in data


def written_by(text: str) -> Test:
    """Finds the lines of the rank that a number names, or else those with this text."""
    if not (text.isascii() and text.isdecimal()):
        return having(text)
    number = text.lstrip("0").encode() or b"0"
    # A search is quick only if its pattern begins with a literal, so each form has its own.
    forms = (rb"rank(?<!local_rank)[ =:]{0,8}%b(?![0-9])", rb"\[default%b\]", rb"\n *%b: ")
    patterns = [re.compile(form % number) for form in forms]
    return lambda data: number in data and any(each.search(b"\n" + data) for each in patterns)


class ConsoleText:
    """Each method may raise OSError. `checkpoint` is called between chunks, and may raise to give up."""

    def __init__(self, source: Source, checkpoint: Callable[[], None] = lambda: None) -> None:
        path = source.readable_files(checkpoint)[0]
        self._file: IO[bytes] = path.open("rb")
        mark = self._file.read(len(codecs.BOM_UTF8))
        self._skipped = len(mark) if mark == codecs.BOM_UTF8 else 0
        if is_compressed(path) or mark.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            self._file.close()
            self._file = tempfile.TemporaryFile()  # noqa: SIM115  (It has no name, and goes with `close`.)
            with suppress(DamagedStream):  # Loading has reported it.
                for piece in read_pieces(path):
                    checkpoint()
                    self._file.write(piece)
            self._file.flush()

    def close(self) -> None:
        self._file.close()

    @property
    def size_bytes(self) -> int:
        return os.fstat(self._file.fileno()).st_size - self._skipped

    def _read(self, start: int, stop: int) -> bytes:
        return os.pread(self._file.fileno(), stop - start, start + self._skipped)

    def _chunks(self, at: int, is_backward: bool) -> Iterator[tuple[int, bytes]]:
        """Whole lines with their offset, from `at` on or back. A line longer than a chunk comes in pieces."""
        size_bytes = _FIRST_BYTES
        while True:
            start = max(0, at - size_bytes) if is_backward else at
            if not (data := self._read(start, at if is_backward else at + size_bytes)):
                return
            cut = 0
            if is_backward and start:
                cut = data.find(b"\n", 0, -1) + 1 or data.find(b"\r", 0, -2) + 1
                start, data = start + cut, data[cut:]
            elif not is_backward and len(data) == size_bytes:
                cut = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
                data = data[: cut or None]
            if cut or len(data) < size_bytes or size_bytes == _CHUNK_BYTES:
                yield start, data
                at = start if is_backward else start + len(data)
            size_bytes = min(4 * size_bytes, _CHUNK_BYTES)

    def lines(
        self,
        at: int,
        number: int | None,
        is_backward: bool,
        wanted: tuple[Test, ...] = (),
        checkpoint: Callable[[], None] = lambda: None,
    ) -> Iterator[Line]:
        """The lines after or before an offset whose number is given, if they match all that is wanted."""
        for start, data in self._chunks(at, is_backward):
            checkpoint()
            count = data.count(b"\n")
            first = number if number is None or not is_backward else number - count
            first = 1 if start == 0 else first
            number = first if first is None or is_backward else first + count
            if wanted and not all(each(data.lower()) for each in wanted):
                continue
            found = []
            for raw in data.splitlines(keepends=True):
                after = first if first is None or not raw.endswith(b"\n") else first + 1
                if raw != b"\r" and (not wanted or all(each(raw.lower()) for each in wanted)):
                    found.append(Line(start, start + len(raw), first, after, raw))
                start, first = start + len(raw), after
            yield from reversed(found) if is_backward else found

    def start_of(self, place: Place) -> tuple[int, int | None]:
        """The offset and the number of a place's line."""
        if place.offset is not None and place.offset < self.size_bytes:
            return place.offset, place.line
        if place.offset is None and place.line is not None:
            for line in self.lines(0, 1, False):
                if line.number == place.line:
                    return line.offset, line.number
        return self.size_bytes, None


def folded(lines: Iterator[Line]) -> Iterator[Line]:
    """Each row of repeats as one line. They may come in either direction."""
    held, form = None, b""
    for line in lines:
        if held and line.form == form and held.count < _MOST_FOLDED:
            first, last = (held, line) if held.offset < line.offset else (line, held)
            held = replace(first, end=last.end, next_number=last.next_number, count=held.count + 1)
            continue
        if held:
            yield held
        held, form = line, line.form
    if held:
        yield held


def line_text(evidence: Evidence) -> str | None:
    """A line of evidence. It is None where the file cannot be read here, as on another node."""
    if evidence.offset is None or not evidence.source.files:
        return None
    with suppress(OSError, InputError), closing(ConsoleText(evidence.source)) as console:
        if line := next(console.lines(evidence.offset, evidence.line, is_backward=False), None):
            return line.text.strip()[:_QUOTED_CHARACTERS] or None
    return None
