"""Second thoughts on teams that only timing vouches for, since sister groups make the same calls.

Sisters a constant time apart look like one group on two clocks, and a stream that serves two groups looks
like one of them.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.matching import CALLS_TO_FIT_A_CLOCK, DRIFT_ONE_IN, SLACK_NS, Series, Team

_LEVEL_NS = 500_000  # ranks that keep leaving calls closer together than this have clocks that agree
_AGREEING_SHARE = 2 / 3
_TIMES_THE_SISTERS_TRANSFER, _MIN_HIDDEN_WAIT_NS = 2, 1_000_000


class _Lead(NamedTuple):
    """How much later a member leaves its calls than the first of its team."""

    ahead_ns: int
    error_ns: int
    at_ns: int
    is_level: bool

    @property
    def needs_offset(self) -> bool:
        return abs(self.ahead_ns) > self.error_ns

    def agrees(self, other: "_Lead") -> bool:
        drift_ns = abs(self.at_ns - other.at_ns) // DRIFT_ONE_IN
        return abs(self.ahead_ns - other.ahead_ns) <= self.error_ns + other.error_ns + drift_ns


def _leads(team: Team) -> Iterator[_Lead]:
    first, first_calls = team[0]
    for series, calls in team:
        _, here, there = np.intersect1d(first_calls, calls, assume_unique=True, return_indices=True)
        if not len(here):
            yield _Lead(0, 0, 0, False)
            continue
        ahead_ns, middle = np.sort(series.ends_ns[there] - first.ends_ns[here]), len(here) // 2
        took_ns = (first.ends_ns - first.starts_ns)[here], (series.ends_ns - series.starts_ns)[there]
        reach_ns = np.sort(np.maximum(*took_ns) if first.on_host else np.minimum(*took_ns))[middle]
        is_level = (
            len(here) >= CALLS_TO_FIT_A_CLOCK and np.mean(np.abs(ahead_ns) < _LEVEL_NS) > _AGREEING_SHARE
        )
        at_ns = int(first.ends_ns[here[middle]])
        yield _Lead(int(ahead_ns[middle]), max(_LEVEL_NS, int(reach_ns) + SLACK_NS), at_ns, bool(is_level))


class _Clocks:
    """Sets of lanes whose clocks are known to agree."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}

    def of(self, series: Series) -> str:
        name = f"host {series.host}" if series.host else f"lane {series.lane}"
        while (parent := self._parents.get(name, name)) != name:
            self._parents[name] = self._parents.get(parent, parent)
            name = parent
        return name

    def join(self, one: Series, other: Series) -> None:
        self._parents[self.of(other)] = self.of(one)


def without_false_offsets(teams: Sequence[Team], vouched: Sequence[bool]) -> list[list[Team]]:
    """Each team, in parts if it needs a clock offset that the other teams contradict."""
    leads = [
        [] if sure or len(team) < 2 else list(_leads(team)) for team, sure in zip(teams, vouched, strict=True)
    ]
    if not any(lead.needs_offset for own in leads for lead in own):
        return [[team] for team in teams]
    leads = [own or list(_leads(team)) for team, own in zip(teams, leads, strict=True)]
    clocks = _Clocks()
    for team, own in zip(teams, leads, strict=True):
        for (series, _), lead in zip(team, own, strict=True):
            if lead.is_level:
                clocks.join(team[0][0], series)
    claims: defaultdict[tuple[str, str], dict[tuple[int, int], _Lead]] = defaultdict(dict)
    for number, (team, own) in enumerate(zip(teams, leads, strict=True)):
        for place, ((series, _), lead) in enumerate(zip(team, own, strict=True)):
            one, other = clocks.of(team[0][0]), clocks.of(series)
            if lead.needs_offset:
                signed = lead if one < other else lead._replace(ahead_ns=-lead.ahead_ns)
                claims[min(one, other), max(one, other)][number, place] = signed
    false: defaultdict[int, set[int]] = defaultdict(set)
    for (one, other), claimed in claims.items():
        for number, place in claimed.keys() if one == other else _outvoted(claimed):
            false[number].add(place)
    return [
        _split(team, leads[number], false[number]) if false[number] and not vouched[number] else [team]
        for number, team in enumerate(teams)
    ]


def _outvoted(claimed: dict[tuple[int, int], _Lead]) -> list[tuple[int, int]]:
    """Two clocks have one offset. With no clear majority for it, no claim is believed."""
    usual = sorted(claimed.values())[len(claimed) // 2]
    against = [seat for seat, lead in claimed.items() if not lead.agrees(usual)]
    return against if len(claimed) - len(against) >= _AGREEING_SHARE * len(claimed) else list(claimed)


def _split(team: Team, leads: list[_Lead], false: set[int]) -> list[Team]:
    apart = sorted(false, key=leads.__getitem__)
    parts = [[member for place, member in enumerate(team) if place not in false], [team[apart[0]]]]
    for before, place in pairwise(apart):
        if leads[place].ahead_ns - leads[before].ahead_ns > leads[place].error_ns:
            parts.append([])
        parts[-1].append(team[place])
    return parts


class Families:
    """Gives sister teams one number: they are other lanes, with the same calls on the same stream."""

    def __init__(self) -> None:
        self._families: dict[Hashable, tuple[int, set[int]]] = {}

    def number(self, stretch: Hashable, team: Team) -> int:
        first, calls = team[0]
        key = stretch, first.channel, first.names.tobytes(), int(calls[0])
        number, lanes = self._families.setdefault(key, (len(self._families), set()))
        own = {series.lane for series, _ in team}
        if len(own) < 2 or not lanes.isdisjoint(own):
            return -1
        lanes |= own
        return number


def with_hidden_waits(frame: pl.DataFrame) -> pl.DataFrame:
    """A call that took all of a team far longer than a sister team was a wait for someone outside it.

    If it ended with the sister's, the two are one call. Otherwise it is `doubtful`.
    """
    took_ns, sisters = pl.col("took_ns"), ("family", "call")
    calls = (
        frame.filter(pl.col("family") >= 0)
        .with_columns(took_ns=pl.col("end_ns") - pl.col("start_ns"))
        .sort("took_ns", "match")
        .unique("match", keep="first", maintain_order=True)
        .with_columns(
            quickest=pl.col("match").first().over(sisters),
            is_slow=took_ns
            > _TIMES_THE_SISTERS_TRANSFER * took_ns.first().over(sisters) + _MIN_HIDDEN_WAIT_NS,
            ends_with_it=(pl.col("end_ns") - pl.col("end_ns").first().over(sisters)).abs()
            <= took_ns.first().over(sisters) + SLACK_NS,
        )
        .filter("is_slow")
    )
    joined = calls.filter("ends_with_it")
    match = pl.col("match")
    return frame.with_columns(
        match.replace(joined["match"], joined["quickest"]),
        doubtful=match.is_in(calls.filter(~pl.col("ends_with_it"))["match"].implode()),
    ).with_columns(
        # The joined calls are those of another group, which matters to a chain of waits.
        series=pl.when(match.is_in(joined["quickest"].implode()))
        .then(-2 - pl.col("family"))
        .otherwise("series")
    )
