"""Checks on peer groups that only timing vouches for, since sibling groups make the same calls.

Siblings a constant time apart look like one group on two clocks, and a stream that serves two groups looks
like one of them.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.collectives import thresholds
from rl_insight_tui.analysis.collectives.peer_groups import PeerGroup, Series
from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.machine import give_way


class _Lead(NamedTuple):
    """How much later a member leaves its calls than the first of its peers."""

    ahead_ns: int
    error_ns: int
    at_ns: int
    is_level: bool

    @property
    def needs_offset(self) -> bool:
        return abs(self.ahead_ns) > self.error_ns

    def may_have_drifted(self, level_ns: Ints) -> bool:
        """Whether two clocks that agreed at these times can have run this far apart."""
        drift_ns = int(np.abs(level_ns - self.at_ns).min()) // thresholds.DRIFT_ONE_IN
        return abs(self.ahead_ns) <= self.error_ns + drift_ns

    def agrees(self, other: "_Lead") -> bool:
        drift_ns = abs(self.at_ns - other.at_ns) // thresholds.DRIFT_ONE_IN
        return abs(self.ahead_ns - other.ahead_ns) <= self.error_ns + other.error_ns + drift_ns


def _share_a_host(one: Series, other: Series) -> bool:
    return one.host is not None and one.host == other.host


def _leads(peers: PeerGroup) -> Iterator[_Lead]:
    first, first_calls = peers[0]
    for series, calls in peers:
        give_way()
        _, here, there = np.intersect1d(first_calls, calls, assume_unique=True, return_indices=True)
        if not len(here):
            yield _Lead(0, 0, 0, False)
            continue
        ahead_ns, middle = np.sort(series.ends_ns[there] - first.ends_ns[here]), len(here) // 2
        took_ns = (first.ends_ns - first.starts_ns)[here], (series.ends_ns - series.starts_ns)[there]
        reach_ns = np.sort(np.maximum(*took_ns) if first.on_host else np.minimum(*took_ns))[middle]
        is_level = (
            len(here) >= thresholds.CALLS_TO_FIT_A_CLOCK
            and np.mean(np.abs(ahead_ns) < thresholds.LEVEL_NS) > thresholds.MAJORITY_SHARE
        )
        at_ns = int(first.ends_ns[here[middle]])
        yield _Lead(
            int(ahead_ns[middle]),
            max(thresholds.LEVEL_NS, int(reach_ns) + thresholds.SLACK_NS),
            at_ns,
            bool(is_level),
        )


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


def without_false_offsets(peer_groups: Sequence[PeerGroup], vouched: Sequence[bool]) -> list[list[PeerGroup]]:
    """Returns each group, split if it needs a clock offset that the other groups contradict."""
    leads = [
        [] if sure or len(peers) < 2 else list(_leads(peers))
        for peers, sure in zip(peer_groups, vouched, strict=True)
    ]
    if not any(lead.needs_offset for own in leads for lead in own):
        return [[peers] for peers in peer_groups]
    leads = [own or list(_leads(peers)) for peers, own in zip(peer_groups, leads, strict=True)]
    clocks = _Clocks()
    level_ns: list[tuple[Series, int]] = []  # when the clocks of two hosts were seen to agree
    for peers, own in zip(peer_groups, leads, strict=True):
        for (series, _), lead in zip(peers[1:], own[1:], strict=True):
            if lead.is_level:
                clocks.join(peers[0][0], series)
                if not _share_a_host(peers[0][0], series):
                    level_ns.append((series, lead.at_ns))
    seen_ns: defaultdict[str, list[int]] = defaultdict(list)
    for series, at_ns in level_ns:
        seen_ns[clocks.of(series)].append(at_ns)
    times_ns = {clock: np.unique(own) for clock, own in seen_ns.items()}
    claims: defaultdict[tuple[str, str], dict[tuple[int, int], _Lead]] = defaultdict(dict)
    for number, (peers, own) in enumerate(zip(peer_groups, leads, strict=True)):
        for place, ((series, _), lead) in enumerate(zip(peers, own, strict=True)):
            one, other = clocks.of(peers[0][0]), clocks.of(series)
            if not lead.needs_offset:
                continue
            is_drift = one == other and one in times_ns and not _share_a_host(peers[0][0], series)
            if not (is_drift and lead.may_have_drifted(times_ns[one])):
                signed = lead if one < other else lead._replace(ahead_ns=-lead.ahead_ns)
                claims[min(one, other), max(one, other)][number, place] = signed
    false: defaultdict[int, set[int]] = defaultdict(set)
    for (one, other), claimed in claims.items():
        for number, place in claimed.keys() if one == other else _outvoted(claimed):
            false[number].add(place)
    return [
        _split(peers, leads[number], false[number]) if false[number] and not vouched[number] else [peers]
        for number, peers in enumerate(peer_groups)
    ]


def _outvoted(claimed: dict[tuple[int, int], _Lead]) -> list[tuple[int, int]]:
    """Returns the claims of an offset that most others contradict.

    Two clocks have one offset. With no clear majority for it, no claim is believed.
    """
    usual = sorted(claimed.values())[len(claimed) // 2]
    against = [member for member, lead in claimed.items() if not lead.agrees(usual)]
    return (
        against if len(claimed) - len(against) >= thresholds.MAJORITY_SHARE * len(claimed) else list(claimed)
    )


def _split(peers: PeerGroup, leads: list[_Lead], false: set[int]) -> list[PeerGroup]:
    apart = sorted(false, key=leads.__getitem__)
    parts = [[member for place, member in enumerate(peers) if place not in false], [peers[apart[0]]]]
    for before, place in pairwise(apart):
        if leads[place].ahead_ns - leads[before].ahead_ns > leads[place].error_ns:
            parts.append([])
        parts[-1].append(peers[place])
    return parts


class Families:
    """Gives sibling groups one number: they are other lanes, with the same calls on the same stream."""

    def __init__(self) -> None:
        self._families: dict[Hashable, tuple[int, set[int]]] = {}

    def number(self, stretch: Hashable, peers: PeerGroup) -> int:
        first, calls = peers[0]
        key = stretch, first.channel, first.names.tobytes(), int(calls[0])
        number, lanes = self._families.setdefault(key, (len(self._families), set()))
        own = {series.lane for series, _ in peers}
        if len(own) < 2 or not lanes.isdisjoint(own):
            return -1
        lanes |= own
        return number


def with_hidden_waits(frame: pl.DataFrame) -> pl.DataFrame:
    """Marks the waits that sibling groups reveal.

    A call that took all of a peer group far longer than a sibling group was a wait for someone outside it. If
    it ended with the sibling's, the two are one call. Otherwise it is `doubtful`.
    """
    took_ns, siblings = pl.col("took_ns"), ("family", "call")
    calls = (
        frame.filter(pl.col("family") >= 0)
        .with_columns(took_ns=pl.col("end_ns") - pl.col("start_ns"))
        .sort("took_ns", "match")
        .unique("match", keep="first", maintain_order=True)
        .with_columns(
            quickest=pl.col("match").first().over(siblings),
            is_slow=took_ns
            > thresholds.HIDDEN_WAIT_FACTOR * took_ns.first().over(siblings) + thresholds.MIN_HIDDEN_WAIT_NS,
            ends_with_it=(pl.col("end_ns") - pl.col("end_ns").first().over(siblings)).abs()
            <= took_ns.first().over(siblings) + thresholds.SLACK_NS,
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
