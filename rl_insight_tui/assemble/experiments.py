"""Tells apart the experiments whose traces lie in different folders, even if they ran at the same time.

One run has folders too: for each stage, step, node, replica or role. Those never hold two processes that
do the same work as the same rank at once, and the folders of two experiments do.
"""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from pathlib import PurePath

import msgspec

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.assemble.ranks import own_rank
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.memo import regex
from rl_insight_tui.formats.ray.processes import ATTACHMENT as ACTOR_FACTS
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.loader.discovery.walk import natural_order

# A folder with such a name holds one group of a run's processes, which counts its ranks from 0.
_ROLE_FOLDER = regex(
    r"(?:actor|policy|critic|value|ref(?:erence)?|reward|rm|teacher|student|train(?:er|ing)?|learner|rollout"
    r"|gen(?:erat(?:or|ion))?|inference|engine|server|replica|prefill|decode|vllm|sglang|worker|group|pool)"
    r"(?:[-_]?(?:model|worker|group|pool)?s?)(?:[-_]?\d+)?",
    re.IGNORECASE,
)
_NEIGHBOURS = 64  # A folder is compared with this many that began before it, which keeps the search linear.


class _Folder(msgspec.Struct, frozen=True, eq=False, dict=True):
    """The captures under one subfolder. Those that lie beside the subfolders have the name ""."""

    name: str
    captures: list[Capture]

    @cached_property
    def start_ns(self) -> int:
        return min(capture.start_ns for capture in self.captures)

    @cached_property
    def end_ns(self) -> int:
        return max(capture.end_ns for capture in self.captures)

    @cached_property
    def trainers(self) -> list[Capture]:
        """Engines are left out, since each of a run's replicas has a rank 0."""
        return [c for c in self.captures if own_rank(c) is not None and not _is_engine(c)]

    @cached_property
    def by_work(self) -> dict[tuple[object, ...], list[Capture]]:
        """Returns the captures of each rank, worker and stage."""
        found: dict[tuple[object, ...], list[Capture]] = {}
        for capture in self.trainers:
            stages = {capture.facts.stage, *map(known_stage, set(capture.ranges.names))} - {None}
            for stage in stages or {None}:
                found.setdefault((own_rank(capture), capture.facts.worker, stage), []).append(capture)
        return found

    @cached_property
    def hosts(self) -> set[str]:
        return {capture.host for capture in self.trainers if capture.host}

    @cached_property
    def ranks(self) -> set[int | None]:
        return {own_rank(capture) for capture in self.trainers}

    @cached_property
    def actors(self) -> set[str | None]:
        return {c.summary.identity.lane for c in self.captures if ACTOR_FACTS in c.summary.attachments}

    @cached_property
    def kinds(self) -> set[tuple[str, int | None]]:
        return {(capture.summary.format, capture.world_size) for capture in self.trainers}

    def apart_ns(self, other: "_Folder") -> int:
        """Returns the time between two folders, which is negative where they overlap."""
        return max(self.start_ns, other.start_ns) - min(self.end_ns, other.end_ns)


def _is_engine(capture: Capture) -> bool:
    return capture.facts.replica is not None or capture.facts.stage == ROLLOUT


def _are_rivals(one: _Folder, other: _Folder) -> bool:
    """Whether two folders cannot be of one run. What follows a pause is left to `runs.py`."""
    if one.actors and other.actors:  # One timeline of Ray has all the actors of its cluster.
        return one.actors.isdisjoint(other.actors)
    if one.actors or other.actors:
        return one.apart_ns(other) > thresholds.STRANGER_PAUSE_NS
    if one.apart_ns(other) >= 0 or all(_ROLE_FOLDER.fullmatch(each.name) for each in (one, other)):
        return False
    # Nameless work on one host may be of two groups, which get a pool each.
    is_other_host = bool(one.hosts and other.hosts) and one.hosts.isdisjoint(other.hosts)
    return any(
        (is_other_host or any(key[1:])) and _are_two_processes(own, other.by_work[key])
        for key, own in one.by_work.items()
        if key in other.by_work
    )


def _are_two_processes(ours: list[Capture], theirs: list[Capture]) -> bool:
    """Containers give every run the same host and ids, but one process records one capture at a time."""
    if {(c.host, c.pid) for c in ours}.isdisjoint((c.host, c.pid) for c in theirs):
        return True
    pairs = product(ours[:_NEIGHBOURS], theirs[:_NEIGHBOURS])
    return any(
        a.facts.step == b.facts.step and a.start_ns < b.end_ns and b.start_ns < a.end_ns for a, b in pairs
    )


def _may_complete(folder: _Folder, family: list[_Folder]) -> bool:
    """Whether a folder may hold more of the same run: its other ranks, or its engines."""
    if any(_are_rivals(folder, each) or not folder.ranks.isdisjoint(each.ranks) for each in family):
        return False
    if any(bool(each.actors) != bool(folder.actors) for each in family):
        return False
    is_alike = not folder.kinds or all(each.kinds in (folder.kinds, set()) for each in family)
    return is_alike and any(folder.apart_ns(each) < thresholds.STRANGER_PAUSE_NS for each in family)


def _shared_letters(one: str, other: str) -> int:
    return next(
        (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other))
    )


def _families(folders: list[_Folder]) -> list[list[_Folder]]:
    """Groups folders into experiments.

    A folder stands alone unless it completes another, as `exp-node1` does.
    """
    families: list[list[_Folder]] = []
    for folder in sorted(folders, key=lambda each: (not each.trainers, natural_order(each.name))):
        fitting = (family for family in families[-_NEIGHBOURS:] if _may_complete(folder, family))
        best = max(
            fitting,
            key=lambda family: (_shared_letters(folder.name, family[0].name), not family[0].name),
            default=None,
        )
        if best is None:
            families.append([folder])
        else:
            best.append(folder)
    return families


def _labelled(
    captures: list[Capture], parts: dict[Capture, tuple[str, ...]], depth: int, label: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], list[Capture]]]:
    """Labels captures with the names of the experiments' folders above them, whichever node's they are."""
    named = grouped(captures, lambda capture: parts[capture][depth] if depth < len(parts[capture]) else "")
    folders = [_Folder(name, own) for name, own in named.items()]
    folders.sort(key=lambda folder: folder.start_ns)
    has_rivals = any(
        _are_rivals(earlier, folder)
        for at, folder in enumerate(folders)
        for earlier in folders[max(0, at - _NEIGHBOURS) : at]
    )
    for family in _families(folders) if has_rivals else [folders]:
        own = (*label, family[0].name) if has_rivals else label
        for folder in family:
            if folder.name:
                yield from _labelled(folder.captures, parts, depth + 1, own)
            else:
                yield own, folder.captures


def experiments(captures: list[Capture]) -> list[list[Capture]]:
    """Returns the captures of each experiment, in their given order.

    One experiment may still be several runs.
    """
    parts = {capture: PurePath(os.path.abspath(capture.source.path)).parts[:-1] for capture in captures}
    labels = {capture: label for label, own in _labelled(captures, parts, 0, ()) for capture in own}
    return list(grouped(captures, labels.__getitem__).values())
