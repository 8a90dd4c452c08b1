"""What the user asked to load. Imports nothing heavy, so that argument parsing stays quick."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Literal

import msgspec

from rl_insight_tui.base.config import PhaseRules


class Numbers(msgspec.Struct, frozen=True, dict=True):
    """A set such as `0,4-7`, kept as ranges because one may be vast."""

    ranges: tuple[range, ...]

    @staticmethod
    def parse(text: str) -> "Numbers":
        ranges = []
        for piece in text.split(","):
            first, dash, last = piece.strip().partition("-")
            ranges.append(range(int(first), int(last if dash else first) + 1))
            if not ranges[-1]:
                raise ValueError(f"{piece} counts backwards")
        return Numbers(tuple(ranges))

    def __contains__(self, number: object) -> bool:
        if not isinstance(number, int):
            return False
        starts, reaches = self._sorted
        before = bisect_right(starts, number)
        return before > 0 and number < reaches[before - 1]

    @cached_property
    def _sorted(self) -> tuple[list[int], list[int]]:
        """Returns the ranges' starts in order, and for each the farthest stop so far."""
        ranges = sorted(self.ranges, key=lambda each: each.start)
        return [each.start for each in ranges], list(accumulate((each.stop for each in ranges), max))

    def any_within(self, first: int, stop: int | None) -> bool:
        return any(each.stop > first and (stop is None or each.start < stop) for each in self.ranges)


def is_host_and_port(text: str) -> bool:
    match = re.fullmatch(r"(?:[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})", text)
    return bool(match and 0 < int(match[1]) < 65536)


def ray_address(text: str) -> str:
    """Checks a Ray address.

    Only forms that join a cluster pass. Given `local` or nothing, Ray would start one.
    """
    if text == "auto" or is_host_and_port(text):
        return text
    why = "; Ray Client and dashboard addresses do not serve" if "://" in text else "; none is ever started"
    raise ValueError(
        f"expected auto, or a running Ray cluster's HOST:PORT such as head:6379, not {text!a}{why}"
    )


@dataclass(frozen=True)
class LoadOptions:
    ranks: Numbers | None = None
    steps: Numbers | None = None
    phases: frozenset[str] | None = None
    placement: Literal["colocated", "separate"] | None = None
    jobs: int | None = None
    use_cache: bool = True
    phase_rules: PhaseRules = ()
    kernel_classes: PhaseRules = ()
    timer_phases: tuple[tuple[str, str], ...] = ()
    align: bool = True
    run: int | None = None  # which of the runs in the paths, from 1 in order of start. None: the newest
    ray: str | None = None  # the address of a cluster whose nodes hold the paths
    searches: bool = False  # no path was given, so only what looks like a run's is read
    niceness: int = 0  # added to the workers' own, so that a screen stays ahead of them

    @property
    def filters(self) -> bool:
        return not (self.ranks is None and self.steps is None and self.phases is None)
