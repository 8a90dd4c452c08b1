"""Draws one row of a track: named bars, and counted runs of the events too small to see."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from rich.segment import Segment
from rich.style import Style

from rl_insight_tui.analysis.events.tracks import Level, Tracks
from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.text import duration
from rl_insight_tui.formats.model import Kind
from rl_insight_tui.render import palette
from rl_insight_tui.render.clipping import clip, fitted
from rl_insight_tui.render.timeline.lanes import Line
from rl_insight_tui.report.names import short_event_name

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


# The first column, the cells, the first event, and how many events: none, a bar's one, or a run's many.
Piece: TypeAlias = tuple[int, int, int, int]


def pieces(levels: Sequence[tuple[Ints, Ints]], edges_ns: Ints) -> list[list[Piece]]:
    """Cuts each row's events, given by their starts and ends, into the pieces that are drawn.

    Every event that starts on screen is in exactly one piece. The cost follows the columns alone. Rows go
    together, since numpy's cost is per call at this size.
    """
    widths_ns, columns = np.diff(edges_ns), len(edges_ns) - 1
    middles_ns = edges_ns[:-1] + widths_ns // 2
    # For each column, the last event to begin by its middle, and then the last to begin before its end.
    probes_ns = np.concatenate([edges_ns[:1], np.stack([middles_ns + 1, edges_ns[1:]], axis=1).ravel()])
    counts = np.array([starts_ns.searchsorted(probes_ns) for starts_ns, _ in levels])
    lasts = counts[:, 1:] - 1
    starts_ns, ends_ns = (
        np.array([each[end][at] for each, at in zip(levels, lasts, strict=True)]) for end in (0, 1)
    )
    # Two cells long, an event fills one of them alone.
    is_wide = (lasts >= 0) & (ends_ns - starts_ns >= 2 * widths_ns.repeat(2))
    firsts, under = counts[:, ::2], np.where(middles_ns < ends_ns[:, ::2], lasts[:, ::2], -1)
    begun = np.diff(firsts)
    small, on_bar = begun - ((begun > 0) & is_wide[:, 1::2]), is_wide[:, ::2] & (under >= 0)
    owner = np.where(on_bar & (small == 0), under, np.where((small > 0) | (under >= 0), _SMALL, _EMPTY))
    # At the left edge, a run may open with an event that began off screen.
    carried = (under >= 0) & (under < firsts[:, :-1]) & ~on_bar
    begins = np.ones(owner.shape, bool)
    begins[:, 1:] = owner[:, 1:] != owner[:, :-1]
    cuts, own = np.flatnonzero(begins), owner[begins]
    found = (
        cuts % columns,
        np.diff(cuts, append=owner.size),
        np.where(own == _SMALL, (firsts[:, :-1] - carried)[begins], own.clip(0)),
        np.where(own == _SMALL, np.add.reduceat(small.ravel(), cuts) + carried[begins], own != _EMPTY),
    )
    every = list(zip(*(column.tolist() for column in found), strict=True))
    return [every[first:stop] for first, stop in pairwise([0, *begins.sum(axis=1).cumsum().tolist()])]


def flame_line(
    tracks: Tracks, level: Level, found: list[Piece], selected: int | None, matches: Ints | None
) -> Line:
    """Draws one row of a track. `selected` and the sorted `matches` are positions in `tracks`."""
    line = []
    for _, cells, index, events in found:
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
