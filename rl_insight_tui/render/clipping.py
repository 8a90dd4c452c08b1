"""Text cut or padded to a number of cells."""

from functools import lru_cache

from rich.cells import cell_len, set_cell_size

from rl_insight_tui.base.memo import regex
from rl_insight_tui.report.names import shorter_forms

_LEAST_CUT_CELLS = 8  # a shorter stump of a name says nothing
_WORD_START = regex(r"(?<=[a-z])(?=[A-Z])")


@lru_cache(maxsize=4096)
def clip_label(label: str, cells: int) -> str:
    """Fits a lane's label.

    What follows the last hyphen tells a pool's lanes apart, so the cut falls before it.
    """
    head, hyphen, tail = label.rpartition("-")
    spare = cells - cell_len(tail)
    # A class is told by its last words, as in SingleAgentEnvRunner.
    endings = (head[word.start() :] + hyphen for word in _WORD_START.finditer(head[:200]))
    if cell_len(label) > cells and (ending := next((e for e in endings if cell_len(e) <= spare), None)):
        return clip(ending + tail, cells)
    return clip(head + hyphen, spare) + tail if cell_len(label) > cells and spare > 3 else clip(label, cells)


def clip_middle(text: str, cells: int) -> str:
    """Cuts the middle out of a text that is too long. The end gets two thirds, as lanes differ there."""
    tail = set_cell_size(text[::-1], 2 * cells // 3)[::-1]
    return clip(text, cells - cell_len(tail)) + tail


def clip(text: str, cells: int, align_right: bool = False) -> str:
    """Returns a text exactly `cells` wide, with an ellipsis where it was cut."""
    width = cell_len(text)
    if width > cells:
        return set_cell_size(text, cells - 1) + "…" if cells > 0 else ""
    return " " * (cells - width) + text if align_right else text + " " * (cells - width)


@lru_cache(maxsize=4096)
def fitted(name: str, cells: int, least_cut_cells: int = _LEAST_CUT_CELLS) -> str:
    """Returns the fullest form of a name that fits and still means something, or else nothing."""
    forms = shorter_forms(name)
    whole = next((text for text in forms if cell_len(text) <= cells), None)
    return whole or (clip(forms[-1], cells) if cells >= least_cut_cells else "")
