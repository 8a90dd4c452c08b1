"""Lets other processes parse the runs of one large trace, a little before its reader comes to them.

Each of them reads the whole file, which is cheaper than being sent its share. The reader still sees every
byte and cuts every run itself. A prepared run stands in only for the very same text, so damage is handled,
and everything is numbered, exactly as without help.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from isal.isal_zlib import crc32

from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.formats.io.json_lines import as_event_list
from rl_insight_tui.formats.io.json_runs import last_run
from rl_insight_tui.formats.io.streams import read_pieces
from rl_insight_tui.formats.model import Batch, Helpers, Numbering, Prepared, Preparing

_MAX_CARRY_BYTES = 1 << 22  # a larger event is left to the reader
_UNNUMBERED = -1

_Event = TypeVar("_Event")


def likely_runs(path: Path) -> Iterator[bytes]:
    """Yields, for each piece of the text, the run that ends in it if the file is sound, or else nothing."""
    carried = b""
    for piece in as_event_list(read_pieces(path)):
        carried = carried + piece if len(carried) < _MAX_CARRY_BYTES else piece
        text, carried = last_run(carried) or (b"", carried)
        yield text


def identity(text: bytes) -> tuple[int, int]:
    return len(text), crc32(text)


class Answers:
    """A helper's side. Its `numbering` lasts from run to run, so each signature is sent once."""

    def __init__(self, numbering: Numbering[Any]) -> None:
        self._numbering, self._sent = numbering, 0

    def of(self, batch: Batch) -> Prepared:
        new, self._sent = self._numbering.newest(len(self._numbering) - self._sent), len(self._numbering)
        columns = ints([batch.start_ns, batch.duration_ns, batch.label, batch.link, batch.record])
        return Prepared(new, columns.tobytes(), batch.collectives, answered=batch.answered)


class ReadAhead:
    """The reader's side."""

    def __init__(self, helpers: Helpers, path: Path, start: Callable[[], Preparing]) -> None:
        self._answers = helpers.answers(path, start)
        self._signatures: defaultdict[int, list[Any]] = defaultdict(list)  # by helper
        self._numbering: Numbering[Any] | None = None
        self._labels: dict[int, Ints] = {}  # by helper: the reader's number for each of its signatures
        self._due: tuple[int, Prepared] | None = None  # the run that ends in the latest piece
        self.is_prepared = False  # the latest text that was decoded

    def pieces(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            self._due = next(self._answers)
            if self._due:
                self._signatures[self._due[0]] += self._due[1].signatures
            yield piece

    def decoder(
        self, decode: Callable[[bytes], list[_Event]], stand_in: _Event
    ) -> Callable[[bytes], list[_Event]]:
        """Returns a decoder that skips prepared runs.

        A prepared run decodes to `stand_in` alone, and `batch` then gives it.
        """

        def decode_unless_prepared(text: bytes) -> list[_Event]:
            self.is_prepared = self._due is not None and self._due[1].text == identity(text)
            return [stand_in] if self.is_prepared else decode(text)

        return decode_unless_prepared

    def batch(self, records: bytes, numbering: Numbering[Any]) -> Batch:
        assert self._due
        helper, run = self._due
        if numbering is not self._numbering:  # a second trace in the file
            self._numbering, self._labels = numbering, {}
        start_ns, duration_ns, own, link, record = np.frombuffer(run.columns, np.int64).reshape(5, -1)
        signatures, labels = self._signatures[helper], self._labels.get(helper, ints([]))
        if len(labels) < len(signatures):  # with room to grow
            labels = self._labels[helper] = np.append(labels, np.full(len(signatures), _UNNUMBERED))
        for new in dict.fromkeys(own[labels[own] == _UNNUMBERED].tolist()):
            labels[new] = numbering[signatures[new]]
        return Batch(
            start_ns,
            duration_ns,
            labels[own],
            link,
            record,
            records,
            run.collectives,
            run.packed,
            run.answered,
        )
