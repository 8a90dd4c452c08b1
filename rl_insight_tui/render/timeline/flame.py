"""Draws one row of a track: named bars, and counted runs of the events too small to see."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from rich.segment import Segment
from rich.style import Style

from rl_insight_tui.analysis.kernels.tracks import Level, Tracks
from rl_insight_tui.base.intervals import Ints, locate
from rl_insight_tui.base.text import duration
from rl_insight_tui.formats.model import Kind
from rl_insight_tui.render import palette
from rl_insight_tui.render.clipping import clip
from rl_insight_tui.render.names import fitted, short_event_name
from rl_insight_tui.render.timeline.lanes import Line
from rl_insight_tui.render.timeline.viewport import Viewport

EDGE, FOLD = "▏", "┊"
_EMPTY, _SMALL = -1, -2
_LEAST_NAMED_CELLS = 3
_FAMILIES = {
    "kernel": (Kind.COMPUTE, Kind.VENDOR_COMPUTE),
    "comm": (Kind.COMM, Kind.VENDOR_COMM, Kind.HOST_COMM, Kind.COMM_ANNOTATION),
    "copy": (Kind.COPY,),
    "op": (Kind.OPERATOR,),
    "launch": (Kind.LAUNCH,),
    "range": (Kind.ANNOTATION, Kind.DEVICE_ANNOTATION, Kind.STEP),
}
_STYLES: dict[int, Style] = dict.fromkeys(map(int, Kind), palette.EVENT_STYLES["other"]) | {
    kind: palette.EVENT_STYLES[family] for family, kinds in _FAMILIES.items() for kind in kinds
}


class Piece(NamedTuple):
    """Columns that show `events` consecutive events of a level: none, a bar's one, or a run's many."""

    first_column: int
    cells: int
    first_event: int
    events: int


def pieces(starts_ns: Ints, ends_ns: Ints, edges_ns: Ints) -> list[Piece]:
    """Every event that starts on screen is in exactly one piece. The cost follows the columns alone."""
    firsts, columns = starts_ns.searchsorted(edges_ns), len(edges_ns) - 1
    if firsts[0] == firsts[-1]:  # as on most rows of a close view
        if not firsts[0] or ends_ns[firsts[0] - 1] <= edges_ns[0]:
            return [Piece(0, columns, 0, 0)]
        if ends_ns[firsts[0] - 1] >= edges_ns[-1] and columns > 1:
            return [Piece(0, columns, int(firsts[0]) - 1, 1)]
    widths_ns, begun = edges_ns[1:] - edges_ns[:-1], firsts[1:] - firsts[:-1]

    def is_wide(index: Ints) -> np.typing.NDArray[np.bool_]:
        # Two cells long, it fills one of them alone.
        return (index >= 0) & (ends_ns[index] - starts_ns[index] >= 2 * widths_ns)

    small = begun - ((begun > 0) & is_wide(firsts[1:] - 1))
    under = locate(starts_ns, ends_ns, edges_ns[:-1] + widths_ns // 2)
    on_bar, crowded = is_wide(under), small > 0
    owner = np.where(on_bar & ~crowded, under, np.where(crowded | (under >= 0), _SMALL, _EMPTY))
    cuts = [0, *((owner[1:] != owner[:-1]).nonzero()[0] + 1).tolist(), len(owner)]
    counts = np.add.reduceat(small, cuts[:-1]).tolist()
    found = []
    for first, last, index, count in zip(cuts, cuts[1:], owner[cuts[:-1]].tolist(), counts, strict=False):
        if index != _SMALL:
            found.append(Piece(first, last - first, max(index, 0), int(index != _EMPTY)))
        else:  # at the left edge, a run may open with an event that began off screen
            carried = int(0 <= under[first] < firsts[first] and not on_bar[first])
            found.append(Piece(first, last - first, int(firsts[first]) - carried, count + carried))
    return found


def flame_line(
    tracks: Tracks, level: Level, view: Viewport, selected: int | None, matches: Ints | None
) -> Line:
    """`selected` and the sorted `matches` are positions in `tracks`."""
    line = []
    for _, cells, index, events in pieces(level.starts, level.ends, view.edges_ns):
        first = level.first + index
        if events != 1:
            segment = _unnamed(cells, events)
        elif cells < _LEAST_NAMED_CELLS:
            segment = Segment(EDGE.ljust(cells), _STYLES[tracks.kinds.item(first)])
        else:
            took_ns = level.ends.item(index) - level.starts.item(index)
            text = _bar_text(tracks.names[tracks.name_numbers.item(first)], took_ns, cells)
            segment = Segment(text, _STYLES[tracks.kinds.item(first)])
        if events == 1 and first == selected:
            segment = Segment(segment.text, palette.CURSOR)
        elif matches is not None and matches.searchsorted(first) < matches.searchsorted(first + events):
            segment = Segment(segment.text, palette.MATCH)
        line.append(segment)
    return line


@lru_cache(maxsize=4096)
def _unnamed(cells: int, events: int) -> Segment:
    if not events:
        return Segment(" " * cells, palette.PAGE)
    count = f"×{events:,}"
    return Segment((count if len(count) <= cells else "").center(cells, FOLD), palette.FOLDED)


@lru_cache(maxsize=4096)
def _bar_text(name: str, took_ns: int, cells: int) -> str:
    short = short_event_name(name)
    timed = f"{short} {duration(took_ns)}"
    return EDGE + clip(timed if len(timed) < cells else fitted(short, cells - 1), cells - 1)
