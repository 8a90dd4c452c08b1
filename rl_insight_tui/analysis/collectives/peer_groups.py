"""Decides which communication events on different ranks are the same collective.

A series is one capture's collectives in one process group. Series that describe the same calls form a
peer group. Metadata proposes a peer group and timing confirms it: its members must leave each call together.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rl_insight_tui.analysis.collectives import thresholds
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.machine import give_way

_NO_PEER = -(2**40)  # as a call's number; below any that a shift gives


class Series(NamedTuple):
    rows: Ints  # in the frame of all collectives
    lane: int
    host: str | None
    on_host: bool
    channel: str | None  # the group, or what stands for it
    names: Ints
    starts_ns: Ints
    ends_ns: Ints
    sequence: Ints | None  # the group's own count of its calls
    captured_ns: tuple[int, int]  # when its capture began and ended

    def cut(self, first: int, count: int) -> "Series":
        part = slice(first, first + count)
        return self._replace(
            rows=self.rows[part],
            names=self.names[part],
            starts_ns=self.starts_ns[part],
            ends_ns=self.ends_ns[part],
        )


# Each member's rows, and the number of the call that each row is.
PeerGroup = list[tuple[Series, Ints]]


def peer_groups(candidates: Sequence[Series], is_one_group: bool) -> list[PeerGroup]:
    """Groups the series that are peers.

    With `is_one_group`, the trace vouches that all belong to one process group.
    """
    if is_one_group and all(series.sequence is not None for series in candidates):
        return [[(s, s.sequence) for s in candidates if s.sequence is not None]]
    alike = grouped(candidates, lambda series: series.names.tobytes())
    found = [peers for same in alike.values() for peers in _split_by_timing(same, is_one_group)]
    if not is_one_group:
        found = [part for peers in found for part in _split_siblings(peers)]
    found.sort(key=lambda peers: (-len(peers), -len(peers[0][0].rows)))
    result: list[PeerGroup] = []
    for peers in found:
        if not any(_absorb(larger, peers, is_one_group) for larger in result[: thresholds.GROUPS_TRIED]):
            result.append(peers)
    return result


def _split_by_timing(same: list[Series], is_one_group: bool) -> Iterator[PeerGroup]:
    """Members leave each call together, so sorting by the rhythm of their ends makes them neighbours."""

    def rhythm(series: Series) -> float:
        give_way()
        if len(series.rows) < thresholds.CALLS_TO_FIT_A_CLOCK:
            return float(series.ends_ns[-1])
        return float((series.ends_ns - series.ends_ns[0]).mean())

    peers: PeerGroup = []
    lanes: set[int] = set()
    calls = np.arange(len(same[0].rows))
    anchor = same[0]
    # In a perfectly regular run every group has the same rhythm.
    for series in sorted(same, key=lambda each: (rhythm(each), each.channel or "", each.ends_ns[-1])):
        give_way()
        if peers and (series.lane in lanes or not _together(anchor, series, is_one_group)):
            yield peers
            peers, lanes = [], set()
        # The anchor keeps each call's shortest duration, since a long wait would fit any stranger.
        anchor = anchor if peers else series
        if not series.on_host:
            took_ns = np.minimum(anchor.ends_ns - anchor.starts_ns, series.ends_ns - series.starts_ns)
            anchor = anchor._replace(starts_ns=anchor.ends_ns - took_ns)
        peers.append((series, calls))
        lanes.add(series.lane)
    yield peers


def _split_siblings(peers: PeerGroup) -> list[PeerGroup]:
    """Splits sibling groups that run in step.

    They show as equal clusters, each far tighter than the gaps between them.
    """
    if len(peers) < 4 or peers[0][0].on_host:
        return [peers]
    ahead_ns = np.diff([series.ends_ns for series, _ in peers], axis=0)
    apart_ns = np.abs(ahead_ns - np.median(ahead_ns, axis=1, keepdims=True)).mean(axis=1)
    usual_ns = np.sort(apart_ns)[(len(apart_ns) - 1) // 2]
    cuts = [
        0,
        *(np.flatnonzero(apart_ns > thresholds.SIBLINGS_APART * (usual_ns + 1000)) + 1).tolist(),
        len(peers),
    ]
    parts = [peers[first:last] for first, last in pairwise(cuts)]
    return parts if len(parts[0]) > 1 and len({len(part) for part in parts}) == 1 else [peers]


def _together(one: Series, other: Series, is_one_group: bool) -> bool:
    """Devices leave a call at most its transfer time apart. Host threads only overlap in it."""
    one_ns, other_ns = one.ends_ns - one.starts_ns, other.ends_ns - other.starts_ns
    ahead_ns = one.ends_ns - other.ends_ns

    def agree(apart_ns: Ints, slack_ns: Ints | int) -> bool:
        reach_ns = np.where(apart_ns > 0, one_ns, other_ns) if one.on_host else np.minimum(one_ns, other_ns)
        agreeing = int(np.count_nonzero(np.abs(apart_ns) <= reach_ns + slack_ns))
        return agreeing >= thresholds.AGREEING_SHARE * len(one.rows)

    if agree(ahead_ns, thresholds.SLACK_NS):
        return True
    share_a_clock = one.host is not None and one.host == other.host
    if share_a_clock or (len(one.rows) < thresholds.CALLS_TO_FIT_A_CLOCK and not is_one_group):
        return False
    middle = len(one.rows) // 2
    drift_ns = np.abs(one.ends_ns - one.ends_ns[middle]) // thresholds.DRIFT_ONE_IN
    return agree(ahead_ns - np.sort(ahead_ns)[middle], thresholds.SLACK_NS + drift_ns)


def _absorb(larger: PeerGroup, peers: PeerGroup, is_one_group: bool) -> bool:
    """Joins a peer group that lacks some of the larger one's calls, if exactly one alignment fits."""
    one, other = larger[0][0], peers[0][0]
    spare = len(one.rows) - len(other.rows)
    shorter, longer = (other, one) if spare > 0 else (one, other)
    if shorter.names[len(shorter.rows) // 2] not in longer.names:
        return False
    if spare == 0 and not is_one_group:  # a sibling group makes the same calls, and might fit by chance
        return False
    if not {s.lane for s, _ in larger}.isdisjoint(s.lane for s, _ in peers):
        return False
    # The clocks as recorded come first: in a regular run, some shift of the calls fits under some offset.
    numbers = _ending_with(one, other, 0) if spare else None
    if numbers is None and spare and (one.host is None or one.host != other.host):
        numbers = _between_the_ends(one, other)
    if numbers is None:
        numbers = _shifted(one, other)
    if numbers is None:
        return False
    # A call that the larger group's first member lacks gets a number of its own, and so no peer there.
    own = np.where(numbers == _NO_PEER, _NO_PEER - other.rows, numbers)
    larger += [(series, _renumbered(calls, own)) for series, calls in peers]
    return True


def _renumbered(calls: Ints, numbers: Ints) -> Ints:
    """Renumbers calls.

    `numbers` has the new number of each of the calls 0, 1, 2 and so on. Calls beyond those count on.
    """
    nearest = calls.clip(0, len(numbers) - 1)
    return ints(numbers[nearest] + calls - nearest)


def _may_be_ahead(one: Series, other: Series, offset_ns: int) -> bool:
    """Whether a series may be this far ahead of another.

    Captures that open and close together as they were recorded rule out a much larger offset.
    """
    apart_ns = max(
        abs(theirs - ours) for ours, theirs in zip(one.captured_ns, other.captured_ns, strict=True)
    )
    return abs(offset_ns) <= max(thresholds.LOOSE_NS, thresholds.OFFSET_TIMES_CAPTURES_APART * apart_ns)


def _ending_with(one: Series, other: Series, offset_ns: int) -> Ints | None:
    """Returns for each call of `other` the call of `one` that ends with it, if enough of them have one."""
    order, ends_ns = one.ends_ns.argsort(kind="stable"), other.ends_ns - offset_ns
    known_ns = one.ends_ns[order]
    if min(len(order), len(ends_ns)) < thresholds.CALLS_TO_FIT_A_CLOCK:
        return None
    place = ((known_ns[1:] + known_ns[:-1]) // 2).searchsorted(ends_ns)
    near, between_ns = order[place], np.diff(known_ns)
    took_ns = np.minimum((one.ends_ns - one.starts_ns)[near], other.ends_ns - other.starts_ns)
    spacing_ns = np.minimum(np.append(between_ns, between_ns[-1]), np.append(between_ns[0], between_ns))[
        place
    ]
    reach_ns = np.minimum(took_ns + thresholds.SLACK_NS, thresholds.SHARE_OF_SPACING * spacing_ns)
    fits = (np.abs(one.ends_ns[near] - ends_ns) <= reach_ns) & (one.names[near] == other.names)
    fits &= np.bincount(near[fits], minlength=len(order))[near] == 1
    if fits.sum() < thresholds.AGREEING_SHARE * min(len(order), len(ends_ns)):
        return None
    # A call that misses by more still lies between its neighbours.
    shifts = near - np.arange(len(near))
    known = np.flatnonzero(fits)
    after = known.searchsorted(np.arange(len(near)))
    shift_before, shift_after = (
        shifts[known[(after - 1).clip(0)]],
        shifts[known[after.clip(max=len(known) - 1)]],
    )
    implied = np.arange(len(near)) + shift_before
    is_implied = (shift_before == shift_after) & (implied >= 0) & (implied < len(order))
    is_implied &= one.names[implied.clip(0, len(order) - 1)] == other.names
    return ints(np.where(fits, near, np.where(is_implied, implied, _NO_PEER)))


def _between_the_ends(one: Series, other: Series) -> Ints | None:
    """Records were lost in mid-capture, on a clock that is off: the first and last calls must agree on it."""
    found = []
    for at in (0, -1):
        offset_ns = int(other.ends_ns[at] - one.ends_ns[at])
        if (
            not _may_be_ahead(one, other, offset_ns)
            or (numbers := _ending_with(one, other, offset_ns)) is None
        ):
            return None
        found.append(numbers)
    return found[0] if np.array_equal(found[0], found[1]) else None


def _shifted(one: Series, other: Series) -> Ints | None:
    """Returns the numbers of the calls of `other`, whose capture began or ended some calls apart."""
    spare = len(one.rows) - len(other.rows)
    shifts = {0, spare, *range(-thresholds.MAX_MISSING_CALLS, thresholds.MAX_MISSING_CALLS + 1)}
    fits = []
    for shift in shifts:
        count = min(len(one.rows) - max(shift, 0), len(other.rows) - max(-shift, 0))
        if count < max(1, min(len(one.rows), len(other.rows)) // 2) or (spare and count < 2):
            continue
        here, there = one.cut(max(shift, 0), count), other.cut(max(-shift, 0), count)
        if not (np.array_equal(here.names, there.names) and _together(here, there, False)):
            continue
        if _may_be_ahead(one, other, int(np.median(there.ends_ns - here.ends_ns))):
            fits.append(shift)
    return np.arange(len(other.rows)) + fits[0] if len(fits) == 1 else None
