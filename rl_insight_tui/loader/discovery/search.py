"""Looks for runs under a folder that nobody pointed at, such as a whole home folder. It goes by names."""

import os
from collections import deque
from pathlib import Path

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.ascend import folder as ascend_folder
from rl_insight_tui.formats.logs.folders import without_clutter
from rl_insight_tui.frameworks.trl import STATE_FILE

MAX_ENTRIES = 200_000  # The search ends after this many names, with the deepest folders unseen.
_FIRST_ENTRIES = 1000  # A folder is data if no run's file or folder is among so many of its names.
_PASSED_OVER = regex(
    r"\..*|__pycache__|node_modules|(?:site|dist)-packages|.*\.(?:egg|dist)-info|(?:ana|mini)conda\d?"
    r"|(?:mini|mamba)forge\d?|(?:micro)?mamba|datasets?|data|(?:models|datasets)--.*|huggingface|hf_cache"
    r"|iter_\d+|checkpoint_\d+"
)
_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")  # Only its folder has one of these.
_RUN_SUFFIX = regex(r"\.(?:log|out|err|wandb|sqlite|nsys-rep|[oe]\d+)(?:[.-]\d[\d_-]*)?$")
_RUN_MARK = regex(r"tfevents|nccl_trace|trace_rank_?\d+$|^std(?:out|err)$")
# Files with these suffixes are mostly something else, so their names must have one of these words.
_RUN_WORDS = {
    "txt": regex("log|train|output|console|slurm|stack|spy|^error"),
    "csv": regex("progress|metric|monitor|history|wandb_export|log"),
    **dict.fromkeys(
        ("json", "jsonl"), regex(f"trace|rank|prof|timeline|result|metric|log|wandb-summary|{STATE_FILE}")
    ),
}


def _may_be_of_a_run(name: str) -> bool:
    name = name.lower().removesuffix(".gz").removesuffix(".zst")
    words = _RUN_WORDS.get(name.rpartition(".")[2])
    return bool(_RUN_SUFFIX.search(name) or _RUN_MARK.search(name) or (words and words.search(name)))


def search(root: Path) -> tuple[list[Path], list[Problem]]:
    """Returns the files and Ascend folders that may be runs', the shallowest first."""
    found, pending, left = list[Path](), deque([root]), MAX_ENTRIES
    seen: set[tuple[int, int]] = set()
    while pending and left > 0:
        folder = pending.popleft()
        try:
            status = folder.stat()
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            entries = _entries(folder, left)
        except OSError:  # Nobody asked for this folder, and another user's is often closed.
            continue
        left -= len(entries)
        if folder != root and any(entry.name in _ENVIRONMENT for entry in entries):
            continue
        if any(entry.name == ascend_folder.OUTPUT_FOLDER for entry in entries):
            found.append(folder)
            continue
        for entry in sorted(without_clutter(folder, entries), key=lambda entry: entry.name):
            if not _is_folder(entry):
                found += [folder / entry.name] if _may_be_of_a_run(entry.name) else []
            elif not _PASSED_OVER.fullmatch(entry.name):
                pending.append(folder / entry.name)
    if not pending:
        return found, []
    message = (
        f"the search for runs stopped at its limit of {MAX_ENTRIES:,} names, with {len(pending):,} folders "
        "unseen; name the folder that holds the runs"
    )
    return found, [Problem(printable(str(root)), "over_limit", 1, message, Severity.WARNING)]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # It is a link that leads to itself.
        return False


def _entries(folder: Path, most: int) -> list[os.DirEntry[str]]:
    """Lists at most `most` entries of a folder.

    Listing a million images would take longer than all the rest.
    """
    entries: list[os.DirEntry[str]] = []
    with os.scandir(folder) as listed:
        for entry in listed:
            entries.append(entry)
            is_data = len(entries) == _FIRST_ENTRIES and not any(
                _may_be_of_a_run(each.name) or _is_folder(each) for each in entries
            )
            if is_data or len(entries) >= most:
                break
    return entries
