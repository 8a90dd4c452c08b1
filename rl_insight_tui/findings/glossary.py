"""What each timer, phase and term means.

The texts are the TOML files in words/, listed in the order of their names. An entry's `also` has its other
spellings, and the phase that a timer measures. A group's `respelt` has patterns that turn further keys into
its entries' names. A rule brings the text for its own kind of finding.
"""

import difflib
import re
import tomllib
from functools import cache
from importlib.resources import files
from itertools import islice, product
from typing import Any

import msgspec

from rl_insight_tui.base.machine import give_way
from rl_insight_tui.findings.rules import RULES


class Entry(msgspec.Struct, frozen=True):
    group: str
    name: str
    covers: str
    unit: str | None = None
    averaged: str | None = None
    nests_in: str | None = None
    high: str | None = None
    also: tuple[str, ...] = ()

    def fields(self) -> list[tuple[str, str]]:
        named = {
            "covers": self.covers,
            "unit": self.unit,
            "averaged": self.averaged,
            "nests in": self.nests_in,
            "if high": self.high,
        }
        return [(label, text) for label, text in named.items() if text]

    def paragraph(self, is_timer: bool = True) -> str:
        """Returns the entry as a paragraph.

        What matters most comes first, since a pane may cut it short. The rest is about a log's timer.
        """
        rest = (
            ("If high", self.high),
            ("Unit", self.unit),
            ("Averaged", self.averaged),
            ("In", self.nests_in),
        )[: None if is_timer else 1]
        return " ".join([self.covers, *(f"{label}: {text.rstrip('.')}." for label, text in rest if text)])


@cache
def _groups() -> dict[str, dict[str, Any]]:
    pages = sorted((files(__package__) / "words").iterdir(), key=lambda page: page.name)
    groups: dict[str, dict[str, Any]] = {}
    for page in pages:
        give_way()
        groups |= tomllib.loads(page.read_text("utf-8"))
    return groups


@cache
def entries() -> list[Entry]:
    """Returns all entries. A group's `defaults` apply to each of its entries."""
    found = [
        msgspec.convert({"group": group, "name": name} | own.get("defaults", {}) | each, Entry)
        for group, own in _groups().items()
        for name, each in own.items()
        if name not in ("defaults", "respelt")
    ]
    meanings = (each for rule in RULES for each in rule.meanings.items())
    return found + [Entry("Findings", kind, text) for kind, text in meanings]


def _plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip("() ").lower())


@cache
def _by_spelling() -> dict[str, list[Entry]]:
    found: dict[str, list[Entry]] = {}
    for entry in entries():
        names = [_plain(name) for name in (entry.name, *entry.also)]
        bare = [name.removesuffix("/connector_pipeline_timer").rpartition("/")[2] for name in names]
        for spelling in dict.fromkeys(names + [each for each in bare if each != "*"]):
            found.setdefault(spelling, []).append(entry)
    return found


def look_up(name: str) -> list[Entry]:
    """Returns the entries for a name. A short name may mean one thing to verl and another to RLlib."""
    name, known = _plain(name), _by_spelling()
    respelt = (re.sub(old, new, name) for own in _groups().values() for old, new in own.get("respelt", ()))
    return next(filter(None, map(known.get, (name, *respelt))), [])


def paragraph(name: str, is_timer: bool = True) -> str:
    """Returns the text for a full key or a phase, or "" for one that we do not know."""
    found = look_up(name)
    exact = [entry for entry in found if name in (entry.name, *entry.also)]
    return (exact or found)[0].paragraph(is_timer) if found else ""


def suggestions(name: str) -> list[str]:
    name, known = _plain(name).rpartition("/")[2], _by_spelling()
    close = difflib.get_close_matches(name[:200], known, 8, 0.6)
    holding = [spelling for spelling in known if len(name) > 2 and name in spelling]
    words = {word for spelling in known for word in re.split("[_/]", spelling)}
    guesses = (difflib.get_close_matches(word, words, 2, 0.7) or [word] for word in name[:200].split("_"))
    meant = [each for parts in islice(product(*guesses), 16) if len(each := "_".join(parts)) > 2]
    mended = [spelling for spelling in known if any(each in spelling for each in meant)]
    found = (entry.name for spelling in close + holding + mended for entry in known[spelling])
    return list(dict.fromkeys(found))[:5]
