"""How the screen's lines are shared out, and which part of a line has changed."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from rich.cells import cell_len
from rich.segment import Segment

TableSize: TypeAlias = Literal["normal", "large", "hidden"]
WIDE_CELLS = 120  # from here on, panes sit side by side
TALL_LINES = 30  # below this, the verdict and the minimap take turns
_LEAST_TABLE_LINES, _LEAST_TIMELINE_LINES = 8, 3
_MOST_PLAIN_LINES, _TALL_TIMELINE_LINES = 6, 16


def timeline_lines(free: int, tables: TableSize, has_charts: bool, least_table_lines: int) -> int:
    """Returns the most that the timeline may take of the lines between the bars.

    The rest goes to the tables.
    """
    usual = free // 3 if has_charts else min((free + 1) // 2, max(_LEAST_TABLE_LINES, 2 * free // 5))
    for_tables = {
        "normal": max(usual, min(least_table_lines, free - _LEAST_TIMELINE_LINES)),
        "large": free - max(_LEAST_TIMELINE_LINES, free // 5),
        "hidden": 1,
    }
    return max(1, free - max(0, for_tables[tables]))


def lane_lines(lanes: int, other_rows: int, available: int, has_states: bool = True) -> int:
    """Returns each lane's height. Lanes grow to fill the lines, but less if they have no states to show."""
    lines = max(1, (available - other_rows) // max(lanes, 1))
    if lanes == 1:  # the only lane keeps some height above its tracks
        lines = max(lines, available // 4 if available >= _TALL_TIMELINE_LINES else 1)
    return lines if has_states else min(lines, max(_MOST_PLAIN_LINES, 2 * available // 5))


def shown_titles(titles: Sequence[str], current: int, cells: int) -> list[tuple[int, str]]:
    """Returns the index and text of each title that fits. Arrows stand for the others."""
    first, last = 0, len(titles)

    def shown() -> list[tuple[int, str]]:
        inside = list(enumerate(titles))[first:last]
        before = [(first - 1, "‹")] if first else []
        return before + inside + ([(last, "›")] if last < len(titles) else [])

    while last - first > 1 and sum(len(text) + 1 for _, text in shown()) > cells:
        first, last = (first + 1, last) if current - first >= last - current else (first, last - 1)
    return shown()


def scrolled(top: int, row: int, shown: int, rows: int) -> int:
    """Returns the first row on screen, moved just enough to show `row`."""
    return max(0, min(max(top, row - shown + 1), row, rows - shown))


def same_end_cells(old: Sequence[Segment], new: Sequence[Segment]) -> int:
    """Returns how many cells at the end of two lines are alike."""
    cells = 0
    for before, after in zip(reversed(old), reversed(new), strict=False):
        shorter, longer = sorted((before.text, after.text), key=len)
        if before.style != after.style or not longer.endswith(shorter):
            break
        cells += cell_len(shorter)
        if shorter != longer:
            break
    return cells
