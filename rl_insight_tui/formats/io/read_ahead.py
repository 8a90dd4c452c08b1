"""Lets other processes parse the runs of one large trace, a little before its reader comes to them.

The reader still sees every byte and cuts every run itself. A prepared run stands in only for the very
same text, so damage is handled, and everything is numbered, exactly as without help.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.formats.io.json_runs import last_run
from rl_insight_tui.formats.io.streams import DamagedStream
from rl_insight_tui.formats.model import Batch, Crew, Prepared, Preparing

ALONE_BYTES = 32_000_000  # are read in the time that a helper takes to start
_RUNS_PER_HELPER = 4
_MAX_CARRY_BYTES = 1 << 22  # a larger event is left to the reader

_Event = TypeVar("_Event")
_Promise = tuple[bytes, Callable[[], Prepared | None]]


def prepared(signatures: list[Any], batch: Batch) -> Prepared:
    columns = np.array([batch.start_ns, batch.duration_ns, batch.label, batch.link, batch.record], np.int64)
    return Prepared(signatures, columns.tobytes(), batch.collectives)


def batch_of(run: Prepared, labels: Ints, records: bytes) -> Batch:
    """`labels` are the reader's numbers for the run's signatures."""
    start_ns, duration_ns, label, link, record = np.frombuffer(run.columns, np.int64).reshape(5, -1)
    return Batch(start_ns, duration_ns, labels[label], link, record, records, run.collectives, run.packed)


class ReadAhead:
    def __init__(self, crew: Crew, prepare: Preparing) -> None:
        self._crew, self._prepare = crew, prepare
        self._due: _Promise | None = None  # the run that ends in the latest piece
        self.found: Prepared | None = None  # for the latest text that was decoded

    def pieces(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        waiting: deque[tuple[bytes, _Promise | None]] = deque()
        carried, read_bytes, damage = b"", 0, None
        try:
            for piece in pieces:
                promise, read_bytes = None, read_bytes + len(piece)
                if read_bytes > ALONE_BYTES:
                    carried = carried + piece if len(carried) < _MAX_CARRY_BYTES else piece
                    if run := last_run(carried):
                        text, carried = run
                        promise = text, self._crew.submit(self._prepare, text)
                waiting.append((piece, promise))
                if len(waiting) > _RUNS_PER_HELPER * self._crew.size:
                    piece, self._due = waiting.popleft()
                    yield piece
        except DamagedStream as error:
            damage = error
        while waiting:
            piece, self._due = waiting.popleft()
            yield piece
        if damage:
            raise damage

    def decoder(
        self, decode: Callable[[bytes], list[_Event]], stand_in: _Event
    ) -> Callable[[bytes], list[_Event]]:
        """A prepared run decodes to `stand_in` alone, and is then in `found`."""

        def decode_unless_prepared(text: bytes) -> list[_Event]:
            self.found = self._due[1]() if self._due and text == self._due[0] else None
            return [stand_in] if self.found else decode(text)

        return decode_unless_prepared
