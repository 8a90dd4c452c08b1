"""How the screen's lines are shared out, and which part of a line has changed."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from rich.cells import cell_len
from rich.segment import Segment

TableSize: TypeAlias = Literal["normal", "large", "hidden"]
FIXED_LINES = 7  # header, minimap, ruler, legend, status and hints
MAX_LANE_LINES = 5
_TABLE_LINES, _LEAST_TIMELINE_LINES = 8, 3


def timeline_lines(height: int, tables: TableSize) -> int:
    """The most that the timeline may take. What it does not need goes to the tables."""
    free = height - FIXED_LINES
    for_tables = {
        "normal": min(free // 2, max(_TABLE_LINES, free // 4)),
        "large": free - max(_LEAST_TIMELINE_LINES, free // 5),
        "hidden": 1,
    }
    return max(1, free - max(0, for_tables[tables]))


def lane_lines(lanes: int, other_rows: int, available: int, has_states: bool = True) -> int:
    """A bar with no states has no height to show, so it takes one line under its names."""
    return max(1, min(MAX_LANE_LINES if has_states else 2, (available - other_rows) // max(lanes, 1)))


def tab_titles(titles: Sequence[str], current: int, cells: int) -> list[tuple[int, str, str]]:
    """Each tab's index, what leads its title, and the title. Numbers give way first, then far tabs."""
    for lead in ("  {} ", " {} ", " "):
        tabs = [(at, lead.format(at + 1) if at < 9 else "  "[: len(lead)], t) for at, t in enumerate(titles)]
        if sum(len(before + title) for _, before, title in tabs) <= cells:
            return tabs
    first, last = 0, len(tabs)
    while last - first > 1 and sum(len(title) + 1 for title in titles[first:last]) + 4 > cells:
        first, last = (first + 1, last) if current - first >= last - current else (first, last - 1)
    return [(first - 1, " ", "‹")] * (first > 0) + tabs[first:last] + [(last, " ", "›")] * (last < len(tabs))


def scrolled(top: int, row: int, shown: int, rows: int) -> int:
    """The first row on screen, moved just enough to show `row`."""
    return max(0, min(max(top, row - shown + 1), row, rows - shown))


def changed_cells(old: Sequence[Segment], new: Sequence[Segment], width: int) -> tuple[int, int]:
    """The columns between which two lines of one width differ."""
    return _same_cells(old, new, 1), width - _same_cells(old, new, -1)


def _same_cells(old: Sequence[Segment], new: Sequence[Segment], direction: int) -> int:
    cells = 0
    for before, after in zip(old[::direction], new[::direction], strict=False):
        if before.style != after.style:
            break
        shorter, longer = sorted((before.text[::direction], after.text[::direction]), key=len)
        cells += cell_len(shorter) if longer.startswith(shorter) else 0
        if shorter != longer:
            break
    return cells
