"""Formats that other packages add through an entry point. docs/reference/python.md is their contract."""

import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache, partial
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
import numpy as np

from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.model import (
    NO_LINK,
    Batch,
    Format,
    Identity,
    Kind,
    Label,
    Numbering,
    Reading,
    RecordedRange,
    Recording,
)
from rl_insight_tui.frameworks.registry import known_stage

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "rl_insight_tui.formats"
_KINDS = {"phase": Kind.ANNOTATION, "compute": Kind.COMPUTE, "comm": Kind.COMM, "copy": Kind.COPY}
_Number = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class _Event(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    rank: _Number
    name: str
    start_ns: _Number
    end_ns: _Number
    kind: Literal["phase", "compute", "comm", "copy"] = "phase"
    step: _Number | None = None


@cache
def releases() -> list[str]:
    """Returns the name and version of each package that adds formats, and a checksum of
    its reader's module.
    """
    return [f"{e.dist.name} {e.dist.version} {_checksum(e.module)}" for e in _entries() if e.dist]


def _checksum(module: str) -> int:
    """Returns a module's checksum without importing it, which a load from the cache never needs."""
    top, *inner = module.split(".")
    spec = find_spec(top)
    for name in inner:
        spec = spec and PathFinder.find_spec(name, spec.submodule_search_locations or [])
    file = Path((spec and spec.origin) or "")
    return zlib.crc32(file.read_bytes()) if file.is_file() else 0


@cache
def _entries() -> list["EntryPoint"]:
    """Returns the plugins' entry points.

    Importing the library that lists them slows each worker's start, and few users have a plugin.
    """
    if not any(map(_may_name_the_group, sys.path)):
        return []
    from importlib.metadata import entry_points

    return sorted(entry_points(group=GROUP), key=lambda entry: entry.name)


def _may_name_the_group(folder: str) -> bool:
    try:
        files = Path(folder).glob("*-info/entry_points.txt")
        return Path(folder).is_file() or any(GROUP.encode() in file.read_bytes() for file in files)
    except OSError:
        return True


@cache
def _plugins() -> dict[str, Any]:
    """Returns each plugin's reader, or why it failed to import."""

    found: dict[str, Any] = {}
    for entry in _entries():
        try:
            found[entry.name] = entry.load()
        except Exception as error:
            found[entry.name] = error
    return found


@contextmanager
def _prints_to_stderr() -> Iterator[None]:
    """Sends what a plugin prints to stderr, so that it does not end up inside our results."""
    with redirect_stdout(sys.stderr):
        yield


@_prints_to_stderr()
def detect(path: Path, head: bytes) -> Format | None:
    """Returns the plugin's format for a file that none of our own formats takes."""
    failure = None
    for name, plugin in _plugins().items():
        try:
            if isinstance(plugin, Exception):
                failure = _failed(name, plugin)
            elif plugin.matches(path, head):
                return Format(name, plugin.matches, partial(_read, name, plugin))
        except Exception as error:
            failure = _failed(name, error)
    if failure:
        raise InputError("foreign_file", f"not a profile in a format that we read, and {failure}")
    return None


def _failed(name: str, error: Exception) -> str:
    return f"the format plugin {name} failed ({type(error).__name__}: {error})"


def _read(name: str, plugin: Any, path: Path, problems: ProblemLog) -> Reading:
    by_rank: defaultdict[int, list[_Event]] = defaultdict(list)
    is_cut = False
    try:
        with _prints_to_stderr():
            for item in plugin.read(path):
                event = msgspec.convert(item, _Event)
                by_rank[event.rank].append(event)
    except Exception as error:
        if not by_rank:
            raise InputError("plugin_failed", _failed(name, error)) from error
        is_cut = True
        problems.add("plugin_failed", f"{_failed(name, error)}; kept the events before that", Severity.LOSS)
    for rank, events in sorted(by_rank.items()):
        keys: Numbering[tuple[str, str]] = Numbering()
        label = keys.numbers(((event.name, event.kind) for event in events), len(events))
        start_ns, end_ns = ints([(event.start_ns, event.end_ns) for event in events]).T
        yield Batch(
            start_ns, end_ns - start_ns, label, np.full_like(label, NO_LINK), np.zeros_like(label), b"[{}]"
        )
        phases = [
            RecordedRange(
                known_stage(event.name) or printable(event.name), event.start_ns, event.end_ns, event.step
            )
            for event in events
            if event.kind == "phase"
        ]
        labels = [Label(printable(text), _KINDS[kind], kind) for text, kind in keys]
        yield Recording(printable(name), labels, Identity(rank=rank), 0, partial=is_cut, recorded=phases)
