"""Several ranks' traces in one file, as SGLang merges them: each `pid` gains a tag, as in `[TP02] 4102`."""

import re
from collections.abc import Iterable
from pathlib import Path

from rl_insight_tui.base.memo import regex
from rl_insight_tui.formats.chrome.trace import Id

_TAGGED = regex(r"\[(TP\d{1,6}(?:-[A-Z]{2}\d{1,6}){0,8})\] (.*)", re.ASCII | re.DOTALL)
_MERGED_NAME = regex(r"merged-(.+)\.trace\.json(?:\.\w+)?")


def untagged(pid: Id) -> tuple[str, Id]:
    """Returns the tag, which is empty in any other trace, and the pid that the rank's own file had."""
    match = _TAGGED.fullmatch(pid) if isinstance(pid, str) else None
    return (match[1], match[2]) if match else ("", pid)


def ranks_of(tags: Iterable[str]) -> dict[str, int]:
    """Returns each tag's rank.

    That is TP alone, unless pipeline stages or data-parallel copies each count it from 0.
    """
    places = {tag: {part[:2]: int(part[2:]) for part in tag.split("-")} for tag in tags if tag}
    ranks = {tag: place["TP"] for tag, place in places.items()}
    for axis in ("PP", "DP"):
        pairs = {(ranks[tag], place.get(axis, 0)) for tag, place in places.items()}
        if len(pairs) > len(set(ranks.values())):
            width = max(ranks.values()) + 1
            ranks = {tag: ranks[tag] + width * place.get(axis, 0) for tag, place in places.items()}
    return ranks


def repeated(paths: list[Path]) -> set[Path]:
    """Returns the merged files among these whose ranks' own files are among them too."""
    merged = {path: match[1] for path in paths if (match := _MERGED_NAME.fullmatch(path.name))}
    if not merged:
        return set()
    originals = {(path.parent, path.name.partition("-TP-")[0]) for path in paths if "-TP-" in path.name}
    return {path for path, profile in merged.items() if (path.parent, profile) in originals}
