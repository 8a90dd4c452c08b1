"""What gloo's calls need beyond a device's: their true ends, and their groups.

Gloo's ranges are times on the host. That of a send or a receive stays open until the program waits for it,
and the members of a broadcast's tree are not all in it at once. A call names no group, but each group has
threads of its own.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_insight_tui.analysis.collectives import thresholds
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.formats.event_names import GLOO_PREFIX, GLOO_TREES
from rl_insight_tui.formats.model import Identity
from rl_insight_tui.store.run import Run

IS_GLOO = pl.col("name").str.starts_with(GLOO_PREFIX)
IS_ROOTED = pl.col("name").is_in(GLOO_TREES)

_START, _END = pl.col("start_ns"), pl.col("end_ns")
_THREADS_OF_A_GROUP = 2  # ProcessGroupGloo's default
_Ranks = tuple[int, ...]
_Fits = defaultdict[int, dict[_Ranks, float]]  # by thread and group, how long its calls take to close


def with_true_ends(messages: pl.DataFrame) -> pl.DataFrame:
    """Ends each send with its receive, and adds `met_ns`: for how long both were open, if they are gloo's.

    The first half of the rows are the sends, and the second half their receives.
    """
    is_open = IS_GLOO & pl.col("direction").is_not_null()
    count = len(messages) // 2
    sends, receives = messages[:count], messages[count:]
    if not messages.select(is_open.any()).item():
        return messages.with_columns(met_ns=pl.lit(None, pl.Int64), is_later=False)
    begun, ended = pl.col("begun_ns"), pl.col("ended_ns")
    # Neither can end before the other has begun. That bounds how far the receiver's clock is ahead.
    least_ns, most_ns = (begun - _END).median().over("series"), (ended - _START).median().over("series")
    ahead_ns = pl.min_horizontal(pl.max_horizontal(least_ns, 0), most_ns).cast(pl.Int64)
    sends = (
        sends.with_columns(begun_ns=receives["start_ns"], ended_ns=receives["end_ns"])
        .with_columns(begun - ahead_ns, ended - ahead_ns)
        .with_columns(met_ns=(pl.min_horizontal(_END, ended) - pl.max_horizontal(_START, begun)).clip(1))
        .with_columns(
            end_ns=pl.when(is_open & (ended + thresholds.WAKING_NS < _END))
            .then(pl.max_horizontal(ended, _START + 1))
            .otherwise(_END),
            met_ns=pl.when(is_open).then("met_ns"),
            is_later=is_open & (begun < _START),
        )
        .drop("begun_ns", "ended_ns")
    )
    is_later = sends["met_ns"].is_not_null() & ~sends["is_later"]
    return pl.concat([sends, receives.with_columns(met_ns=sends["met_ns"], is_later=is_later)])


def last_rows(frame: pl.DataFrame) -> pl.Series:
    """Returns the row of each match that came last. In a tree, that is the latest that did not wait."""
    wait_ns = pl.col("wait_ns")
    order = (
        pl.when(IS_ROOTED & (wait_ns <= thresholds.WAKING_NS)).then(_START.min() - _START).otherwise(wait_ns)
    )
    ordered = frame.select("row", "match", order=order)
    return ordered.select(pl.col("row").get(pl.col("order").arg_min()).over("match")).to_series()


class _Reading(NamedTuple):
    """Groups for a process's threads. The least is the likeliest."""

    ranks_missed: int  # whatever fits a group fits its parts too, so larger groups win
    surprises: int  # neighbours that share a group and no kind of call, or the reverse
    closing_ns: float  # ranks that only wait at the same time leave far apart
    places: tuple[int, ...]  # of each thread's group, in the order of creation; -1 for none


def with_thread_groups(run: Run, events: pl.DataFrame) -> pl.DataFrame:
    """Names the group of each thread whose calls all recorded ranks of a listed group were in at once."""
    on_host = {n: c.summary.identity for n, c in enumerate(run.captures) if c.summary.host_only}
    groups = {tuple(ranks) for each in on_host.values() for ranks in each.groups.values() if len(ranks) > 1}
    if len(groups) < 2:
        return _in_the_only_group(events, on_host, *groups) if groups else events
    known = pl.DataFrame(
        [(n, each.rank, each.pid, each.host or "") for n, each in on_host.items() if each.rank is not None],
        {"capture": pl.Int32, "rank": pl.Int64, "pid": pl.Int64, "host": pl.String},
        orient="row",
    )
    tid = pl.col("track").str.extract(r"(\d{1,18})").cast(pl.Int64)
    calls = (
        events.filter(pl.col("group").is_null())
        .join(known, on="capture")
        .with_columns(
            thread=pl.struct("lane", "pid", tid).rank("dense"),
            kind=pl.struct(
                "name", pl.when(~pl.col("name").str.contains("(?i)gather|all_?to")).then("elements")
            ).rank("dense"),
            is_rooted=IS_ROOTED,
        )
        .sort("end_ns")
    )
    fits = _fits(calls, groups, thresholds.SLACK_NS)
    if calls["host"].n_unique() > 1:  # their clocks may be off, which only these calls can show
        fits = max(fits, _fits(_levelled(calls), groups, thresholds.WAKING_NS), key=_ranks_met)
    chosen = {}
    threads = calls.group_by("lane", "pid", "thread").agg(pl.max("capture"), pl.col("kind").unique())
    for own in threads.sort("thread").partition_by("lane", "pid"):
        listed = [tuple(ranks) for ranks in on_host[own["capture"][0]].groups.values()]
        places = _likeliest(
            listed, [(_closest(fits[n]), set(kinds)) for n, kinds in own.select("thread", "kind").rows()]
        )
        for thread, place in zip(own["thread"], places, strict=True):
            if place >= 0:
                chosen[thread] = str(list(listed[place]))
    found = pl.col("thread").replace_strict(chosen, default=None, return_dtype=pl.String)
    return _named(events.join(calls.select("row", found=found), on="row", how="left", maintain_order="left"))


def _fits(calls: pl.DataFrame, groups: set[_Ranks], slack_ns: int) -> _Fits:
    by_rank = {rank: rows for (rank,), rows in calls.partition_by("rank", as_dict=True).items()}
    fits: _Fits = defaultdict(dict)
    for ranks in sorted(groups):
        # A group that lacks a rank still fits. Otherwise a smaller one would be taken for it.
        if len(members := [by_rank[rank] for rank in ranks if rank in by_rank]) > 1:
            for thread, closing_ns in _fitting_threads(members, slack_ns):
                fits[thread][ranks] = closing_ns
    return fits


def _ranks_met(fits: _Fits) -> int:
    return sum(max(map(len, own)) for own in fits.values())


def _levelled(calls: pl.DataFrame) -> pl.DataFrame:
    """Puts the calls on the first host's clock, by the kind whose ends keep the steadiest distance."""
    own, ahead_ns = ("rank", "kind"), pl.col("end_ns") - pl.col("end_ns_right")
    counted = calls.with_columns(nth=pl.int_range(pl.len()).over(own), count=pl.len().over(own))
    first = counted.filter(pl.col("rank") == pl.col("rank").min()).select("kind", "nth", "count", "end_ns")
    leads = (
        counted.filter(pl.col("count") >= thresholds.CALLS_TO_FIT_A_CLOCK)
        .join(first, on=["kind", "nth", "count"])
        .group_by("host", "kind")
        .agg(lead_ns=ahead_ns.median().cast(pl.Int64), scatter_ns=(ahead_ns - ahead_ns.median()).abs().mean())
        .sort("scatter_ns", "kind")
        .unique("host", keep="first")
    )
    lead_ns = pl.col("host").replace_strict(leads["host"], leads["lead_ns"], default=0, return_dtype=pl.Int64)
    return calls.with_columns(pl.col("start_ns", "end_ns") - lead_ns).sort("end_ns")


def _in_the_only_group(events: pl.DataFrame, on_host: dict[int, Identity], ranks: _Ranks) -> pl.DataFrame:
    """Puts calls in a trace's only group.

    Timing still has to confirm the order, unless there are calls that ranks need not leave together.
    """
    listing = [number for number, each in on_host.items() if each.groups and each.rank in ranks]
    is_member = pl.col("capture").is_in(listing) & pl.col("group").is_null() & IS_GLOO
    named = _named(events.with_columns(found=pl.when(is_member).then(pl.lit(str(list(ranks))))))
    return named.with_columns(
        sequence=pl.when(IS_ROOTED.any().over("round")).then("sequence").otherwise(events["sequence"])
    )


def _closest(fits: dict[_Ranks, float]) -> dict[_Ranks, float]:
    """Keeps the groups whose ranks leave closest together.

    Ranks that wait at the same time in different groups fit a group too, but leave far apart.
    """
    limit_ns = thresholds.CLOSING_FACTOR * max(0, min(fits.values(), default=0)) + thresholds.HELD_UP_NS
    return {ranks: closing_ns for ranks, closing_ns in fits.items() if closing_ns <= limit_ns}


def _named(events: pl.DataFrame) -> pl.DataFrame:
    """Pairs the calls of named groups by order, where all members made as many."""
    own, size = ("capture", "found"), pl.col("found").str.count_matches(",") + 1
    is_whole = (pl.col("calls").n_unique() == 1).over("round", "found") & pl.col("found").is_not_null()
    return (
        events.with_columns(calls=pl.len().over(own), nth=pl.int_range(pl.len()).over(own))
        .with_columns(
            pl.coalesce("group", "found"),
            pl.coalesce("group_ranks", "found"),
            pl.coalesce("group_size", size),
            pl.coalesce("sequence", pl.when(is_whole).then("nth")),
        )
        .drop("found", "calls", "nth")
    )


def _fitting_threads(members: list[pl.DataFrame], slack_ns: int) -> Iterator[tuple[int, float]]:
    """Yields each thread that fits this group, with the mean time from the last arrival to the end."""
    ends_ns, kinds, is_rooted = (ints(members[0][name]) for name in ("end_ns", "kind", "is_rooted"))
    chosen = [_same_calls(rows, ends_ns, kinds, is_rooted) for rows in members]
    column = {
        name: np.array([ints(rows[name])[own] for rows, own in zip(members, chosen, strict=True)])
        for name in ("start_ns", "end_ns", "kind", "thread")
    }
    latest_ns = column["start_ns"].max(axis=0)
    # In a tree, each member only has to come before all the earlier ones have left.
    starts_ns, left_ns = np.sort(column["start_ns"], axis=0), np.sort(column["end_ns"], axis=0)
    is_chain = (starts_ns[1:] <= left_ns[:-1] + thresholds.HELD_UP_NS).all(axis=0)
    met = np.where(is_rooted, is_chain, latest_ns <= left_ns[0] + slack_ns)
    met &= (column["kind"] == kinds).all(axis=0)
    closing_ns = column["end_ns"].max(axis=0) - latest_ns
    for rows, threads in zip(members, column["thread"], strict=True):
        for thread, count in rows["thread"].value_counts().rows():
            own = met & (threads == thread)
            if own.sum() >= thresholds.FITTING_SHARE * count:
                yield thread, float(closing_ns[own].mean())


def _same_calls(rows: pl.DataFrame, ends_ns: Ints, kinds: Ints, is_rooted: Ints) -> Ints:
    """Returns the member's call of the same kind that ends closest to each, or in a tree the nth."""
    own_ends_ns, own_kinds = ints(rows["end_ns"]), ints(rows["kind"])
    found = np.zeros_like(ends_ns)
    for kind in np.intersect1d(kinds, own_kinds):
        same = np.flatnonzero(own_kinds == kind)
        between_ns = (own_ends_ns[same][1:] + own_ends_ns[same][:-1]) // 2
        chosen = np.flatnonzero(kinds == kind)
        by_order = is_rooted[chosen[0]] and len(chosen) == len(same)
        found[chosen] = same if by_order else same[between_ns.searchsorted(ends_ns[chosen])]
    return found


def _likeliest(listed: list[_Ranks], threads: list[tuple[dict[_Ranks, float], set[int]]]) -> tuple[int, ...]:
    """Returns the likeliest group of each thread.

    Threads are started group by group, so their numbers rise in the order in which groups are listed.
    """
    best = {(0, 0): _Reading(0, 0, 0, ())}  # by the latest group, and how many threads it has
    kinds_before: set[int] = set()
    for fits, kinds in threads:
        options: defaultdict[tuple[int, int], list[_Reading]] = defaultdict(list)
        for (latest, count), so_far in best.items():
            options[latest, count].append(so_far._replace(places=(*so_far.places, -1)))
            for place in range(latest + (count == _THREADS_OF_A_GROUP), len(listed)):
                if listed[place] in fits:
                    is_shared = place == latest and count > 0
                    options[place, count + 1 if is_shared else 1].append(
                        _Reading(
                            so_far.ranks_missed - len(listed[place]),
                            so_far.surprises + (is_shared == kinds.isdisjoint(kinds_before)),
                            so_far.closing_ns + fits[listed[place]],
                            (*so_far.places, place),
                        )
                    )
        best, kinds_before = {state: min(readings) for state, readings in options.items()}, kinds
    return min(best.values()).places
