"""Our own Perfetto export: a Chrome trace whose events carry the rows of `exported`."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.exported import rows as exported
from rl_insight_tui.formats.io.json_runs import EventArray
from rl_insight_tui.formats.io.streams import read_head, read_pieces
from rl_insight_tui.formats.model import Format, Reading
from rl_insight_tui.formats.times import texts_to_ns

STEP_BAR = "step_bar"  # drawn for the viewer alone: spans carry their steps

_HEADER = regex(rb'\s*\{\s*"%s"\s*:\s*(\{[^{}]*\})' % exported.KEY.encode())
_ZERO, _NOTHING = msgspec.Raw(b"0"), msgspec.Raw(b"")


class _Event(msgspec.Struct, gc=False):
    ph: str
    cat: str | None = None
    name: str | None = None
    pid: int = 0
    tid: int = 0
    ts: msgspec.Raw = _ZERO
    early_ts: msgspec.Raw = _NOTHING  # in place of a negative `ts`, which Perfetto refuses
    dur: msgspec.Raw = _ZERO
    capture: exported.Number | None = None
    link: exported.Number | None = None
    collective: msgspec.Raw = _NOTHING
    args: msgspec.Raw = _NOTHING


def _text(raw: msgspec.Raw) -> str:
    return str(memoryview(raw), "utf-8", "replace")


def _read(path: Path, problems: ProblemLog) -> Reading:
    import polars as pl

    found = _HEADER.match(read_head(path))
    header = exported.read_header(found[1] if found else b"")
    array = EventArray(read_pieces(path), msgspec.json.Decoder(list[_Event]).decode, dict, problems)
    tracks: dict[tuple[int, int], str] = {}

    def frames() -> Iterator[pl.DataFrame]:
        for _, run in array:
            for event in run:
                if event.cat is None and event.name == "thread_name":
                    tracks[event.pid, event.tid] = exported.decode(_text(event.args), dict[str, str]).get(
                        "name", ""
                    )
            if not (events := [event for event in run if event.cat not in (None, STEP_BAR)]):
                continue
            start_ns = texts_to_ns([_text(event.early_ts or event.ts) for event in events])
            columns = {
                "kind": [event.cat for event in events],
                "lane": [None] * len(events),
                "capture": [event.capture for event in events],
                "track": [tracks.get((event.pid, event.tid)) for event in events],
                "name": [event.name for event in events],
                "start_ns": start_ns,
                "end_ns": start_ns + texts_to_ns([_text(event.dur) for event in events]),
                "link": [event.link for event in events],
                "args": [_text(event.args) or None for event in events],
                "collective": [_text(event.collective) or None for event in events],
            }
            yield pl.DataFrame(columns, exported.row_schema())

    yield from exported.read_rows(header, frames(), problems, lambda: array.partial)


FORMAT = Format("exported_perfetto", lambda path, head: bool(_HEADER.match(head)), _read)
