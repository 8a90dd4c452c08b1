"""Collectives matched across ranks, split into waiting and transfer, and traced to the rank at the root.

Only durations are compared, so the hosts' clocks need not agree.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

import numpy as np
import polars as pl

from rl_insight_tui.analysis.collectives.gloo import IS_ROOTED, last_rows, with_thread_groups, with_true_ends
from rl_insight_tui.analysis.collectives.messages import IS_MESSAGE, MAY_BE_MESSAGE, pair_messages
from rl_insight_tui.analysis.collectives.peer_groups import Series, peer_groups
from rl_insight_tui.analysis.collectives.siblings import Families, with_hidden_waits, without_false_offsets
from rl_insight_tui.base.intervals import Intervals, Ints, concat, ints
from rl_insight_tui.base.machine import give_way
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.formats.model import Numbering
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.collectives import read_collectives
from rl_insight_tui.store.run import Lane, Run

MATCHES = pl.Schema(
    {
        "lane": pl.String(),
        "capture": pl.Int32(),
        "event": pl.Int64(),
        "name": pl.String(),
        "start_ns": pl.Int64(),
        "end_ns": pl.Int64(),
        "match": pl.Int64(),  # shared by the ranks that made this call together
        "members": pl.UInt32(),
        "wait_ns": pl.Int64(),
        "transfer_ns": pl.Int64(),  # the shortest member's duration
        "is_last": pl.Boolean(),
        "complete": pl.Boolean(),  # False: a member was not recorded, so `transfer_ns` may hold waiting
        "lost_ns": pl.Int64(),  # the part of the wait that no compute hid
        "root": pl.String(),  # the lane at the end of the chain of waits
        "root_ns": pl.Int64(),  # when that lane arrived late, on its own clock
        "point_to_point": pl.Boolean(),  # a send with its receive
        "direction": pl.String(),  # "send" or "recv", where the trace says
        "is_source": pl.Boolean(),  # of a message: the sender, or with no direction, the earlier stage
        "shows_clock": pl.Boolean(),  # its members leave together, whatever their clocks say
    }
)

_NO_EVENT = -1


def match_collectives(run: Run) -> pl.DataFrame:
    """Returns the MATCHES rows, by lane and start.

    A collective or message whose peers are unsure has no row.
    """
    rows = match_communication(run)
    return rows.filter(pl.col("event") != _NO_EVENT) if _NO_EVENT in rows["event"] else rows


@memoize
def match_communication(run: Run) -> pl.DataFrame:
    """Returns MATCHES rows, also for the communication of lanes that list no calls."""
    if len(run.lanes) < 2:
        return MATCHES.to_frame()
    owners = [(number, lane, capture) for number, lane in enumerate(run.lanes) for capture in lane.captures]
    events = _with_unlisted(run, read_collectives(run))
    if events.is_empty():
        return MATCHES.to_frame()
    rounds = list(_rounds(run))
    numbering: Numbering[Hashable] = Numbering()
    owner = events["capture"].to_numpy()
    events = events.with_columns(
        row=pl.int_range(pl.len()),
        number=ints([number for number, _, _ in owners])[owner],
        round=numbering.numbers(rounds, len(rounds))[owner],
    )
    messages, events = _split_off_messages(run, events)
    if len(events):
        events = _with_peers(run, with_thread_groups(run, events).drop("row"), owners, rounds)
    first_free = len(events) + 1
    messages = messages.with_columns(pl.col("match", "series") + first_free).drop("row")
    events = pl.concat([messages, events.drop("row", strict=False)], how="diagonal_relaxed")
    took_ns = pl.col("end_ns") - pl.col("start_ns")
    frame = (
        events.with_columns(
            members=pl.len().over("match"),
            transfer_ns=pl.min_horizontal(took_ns.min().over("match"), "met_ns"),
        )
        .filter(pl.col("members") > 1)
        .with_columns(
            wait_ns=pl.when("is_later").then(0).otherwise(took_ns - pl.col("transfer_ns")),
            complete=(pl.col("members") >= pl.coalesce("group_size", "size"))
            & ~pl.col("doubtful")
            & (pl.col("event") != _NO_EVENT),
        )
        .sort("number", "start_ns", maintain_order=True)
        .with_row_index("row")
    )
    if frame.is_empty():
        return MATCHES.to_frame()
    frame = frame.with_columns(last=last_rows(frame))
    # The members of a tree leave one by one, so it tells the clocks only where nothing else does.
    leaves_apart = IS_ROOTED & (pl.col("members") <= pl.col("members").filter(~IS_ROOTED).max().fill_null(0))
    lost_ns = _lost_ns(run, frame)
    root = _root_rows(frame.with_columns(lost_ns=lost_ns))
    return frame.with_columns(
        is_last=pl.col("row") == pl.col("last"),
        point_to_point=pl.col("is_source").is_not_null(),
        shows_clock=pl.col("is_source").is_null() & ~MAY_BE_MESSAGE & ~leaves_apart,
        lost_ns=lost_ns,
        root=frame["lane"].gather(root),
        root_ns=frame["start_ns"].gather(root),
    ).select(MATCHES.names())


def _split_off_messages(run: Run, events: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the matched sends and receives, and the events that may be collectives."""
    pairs = pair_messages(run, events)
    source, target = ints(pairs["source"]), ints(pairs["target"])
    lanes, both = ints(events["number"]), concat([source, target])
    edge = np.unique(lanes[source] * len(run.lanes) + lanes[target], return_inverse=True)[1]
    messages = events[both].with_columns(
        match=np.tile(np.arange(len(pairs)), 2),
        series=np.tile(edge, 2),
        is_source=np.arange(len(both)) < len(pairs),
        group_size=2,
        size=2,
        doubtful=False,
    )
    messages = with_true_ends(messages)
    if not len(pairs):
        return messages, events.filter(~IS_MESSAGE)
    # The few calls that are left on a stream of messages are messages too.
    is_paired = pl.col("row").is_in(pl.Series(both).implode())
    among_messages = MAY_BE_MESSAGE & (2 * is_paired.sum() > MAY_BE_MESSAGE.sum()).over("capture", "track")
    return messages, events.filter(~(IS_MESSAGE | is_paired | among_messages))


def _with_unlisted(run: Run, events: pl.DataFrame) -> pl.DataFrame:
    """Adds the communication that only a vendor's summary rows show.

    They say when a rank communicated, but not in which call.
    """
    listed = set(events["capture"].unique())
    parts = []
    for lane in run.lanes:
        numbers = [run.capture_numbers[capture] for capture in lane.captures]
        if not len(lane.timeline.comm) or not listed.isdisjoint(numbers):
            continue
        left = Intervals.union([lane.timeline.comm, lane.timeline.overlap])
        for number, capture in zip(numbers, lane.captures, strict=True):
            comm = left & Intervals.between(capture.start_ns, capture.end_ns).shifted(-run.origin_ns)
            if len(comm):
                left -= comm  # a lane's captures may nest
                known = {"lane": lane.label, "capture": number, "event": _NO_EVENT, "name": "communication"}
                parts.append(pl.DataFrame({"start_ns": comm.starts, "end_ns": comm.ends, **known}))
    if not parts:
        return events
    return pl.concat([events, *parts], how="diagonal_relaxed").cast(events.schema)


def _with_peers(
    run: Run, events: pl.DataFrame, owners: list[tuple[int, Lane, Capture]], rounds: list[Hashable]
) -> pl.DataFrame:
    """Adds each row's `match`, its group's `series` and `size`, and whether the group is `doubtful` there."""
    stretches, proposed, vouched = [], [], []
    for stretch, candidates in _candidates(run, events, owners, rounds).items():
        give_way()
        _, _, group, ranks = stretch
        for peers in peer_groups(candidates, is_one_group=bool(group and ranks)):
            stretches.append(stretch)
            proposed.append(peers)
            vouched.append(bool(group and ranks))
    match, size, series, family, call = (np.full(len(events), -1) for _ in range(5))
    worlds, families, matches = _whole_worlds(run), Families(), 0
    for stretch, sure, parts in zip(
        stretches, vouched, without_false_offsets(proposed, vouched), strict=True
    ):
        for peers in parts:
            rows = concat(member.rows for member, _ in peers)
            call[rows] = concat(calls for _, calls in peers)
            calls, numbers = np.unique(call[rows], return_inverse=True)
            match[rows] = matches + numbers
            series[rows] = matches
            size[rows] = len(peers) if worlds.get(stretch[0]) else len(run.lanes) + 1
            family[rows] = -1 if sure else families.number(stretch, peers)
            matches += len(calls)
    return with_hidden_waits(
        events.with_columns(match=match, size=size, series=series, family=family, call=call)
    )


@memoize
def _worlds(run: Run) -> dict[tuple[str, int | None], Hashable]:
    """Returns the world of each pool and rollout replica, which all name their groups alike.

    Pools are one world if they number their ranks as one: no rank is in two, and all give the same size.
    """
    worlds: dict[tuple[str, int | None], Hashable] = {}
    pools: defaultdict[int | None, set[str]] = defaultdict(set)
    sizes = set()
    for lane in run.lanes:
        for capture in lane.captures:
            key = lane.pool, capture.facts.replica
            worlds[key] = key
            if capture.facts.replica is None and capture.summary.identity.rank is not None:
                pools[capture.summary.identity.rank].add(lane.pool)
                sizes.add(capture.summary.identity.world_size)
    if len(sizes) == 1 and None not in sizes and all(len(own) == 1 for own in pools.values()):
        worlds |= {(pool, None): None for own in pools.values() for pool in own}
    return worlds


def _whole_worlds(run: Run) -> dict[Hashable, bool]:
    """Whether every rank of each world is known to have been recorded."""
    lanes: defaultdict[Hashable, set[str]] = defaultdict(set)
    sizes: defaultdict[Hashable, int] = defaultdict(int)
    for lane in run.lanes:
        for capture in lane.captures:
            world, identity = _worlds(run)[lane.pool, capture.facts.replica], capture.summary.identity
            lanes[world].add(lane.label)
            stated = capture.world_size
            size = stated or max(map(len, identity.groups.values()), default=0)
            sizes[world] = max(sizes[world], size)
    return {world: 0 < size <= len(lanes[world]) for world, size in sizes.items()}


def _rounds(run: Run) -> Iterator[Hashable]:
    """Yields for each capture a key that it shares with the other ranks' captures of the same time."""
    for lane in run.lanes:
        seen: Counter[Hashable] = Counter()
        for capture in lane.captures:
            step = capture.facts.step
            if step is None:  # where it ends, since a lane's captures may nest
                index = int(lane.spans.starts.searchsorted(capture.end_ns - run.origin_ns)) - 1
                is_whole = capture.facts.stage is None and len(lane.captures) == 1
                step = None if is_whole or index < 0 else int(lane.spans.step[index])
            key = capture.facts.replica, step, capture.facts.stage
            seen[key] += 1
            yield key, seen[key]


def _candidates(
    run: Run, events: pl.DataFrame, owners: list[tuple[int, Lane, Capture]], rounds: list[Hashable]
) -> dict[tuple[Hashable, Hashable, str | None, str | None], list[Series]]:
    worlds = _worlds(run)
    on_host = pl.Series([capture.summary.host_only for _, _, capture in owners]).gather(events["capture"])
    # With no group name, a stream stands for a group. Gloo's threads take turns, so there a name does.
    channel = pl.coalesce("group", pl.when(on_host).then("name").otherwise("track"))
    grouped = (
        events.with_row_index("row")
        .group_by("capture", "group", "group_ranks", channel.alias("channel"), maintain_order=True)
        .agg("row", counted=pl.col("sequence").drop_nulls().n_unique() == pl.len())
    )
    names = events.select(pl.coalesce("op", "name").hash()).to_series().to_numpy().view(np.int64)
    starts_ns, ends_ns, sequence = (
        events[column].fill_null(0).to_numpy() for column in ("start_ns", "end_ns", "sequence")
    )
    all_rows = np.split(ints(grouped["row"].explode()), ints(grouped["row"].list.len()).cumsum()[:-1])
    found = defaultdict(list)
    for rows, (index, group, ranks, stream, counted) in zip(
        all_rows, grouped.drop("row").rows(), strict=True
    ):
        give_way()
        number, lane, capture = owners[index]
        own = sequence[rows] if counted else None
        calls = names[rows], starts_ns[rows], ends_ns[rows], own
        captured_ns = capture.start_ns - run.origin_ns, capture.end_ns - run.origin_ns
        series = Series(rows, number, lane.host, capture.summary.host_only, stream, *calls, captured_ns)
        found[worlds[lane.pool, capture.facts.replica], rounds[index], group, ranks].append(series)
    return found


def _lost_ns(run: Run, frame: pl.DataFrame) -> Ints:
    """Returns the time that each wait cost.

    Had nobody been late, a collective would have ended `wait_ns` sooner. Its end is what costs.
    """
    ends_ns, waits_ns = frame["end_ns"].to_numpy(), frame["wait_ns"].to_numpy()
    cuts = frame["number"].to_numpy().searchsorted(np.arange(len(run.lanes) + 1))
    return concat(
        lane.timeline.comm.time_within(ends_ns[first:last] - waits_ns[first:last], ends_ns[first:last])
        for lane, first, last in zip(run.lanes, cuts, cuts[1:], strict=False)
    )


def _root_rows(frame: pl.DataFrame) -> Ints:
    """Returns for each row the row of the late arrival that its wait goes back to.

    A last arriver passes the blame on if, since its previous call in this group, it waited in other
    groups for at least half as long as it then kept this one waiting.
    """
    frame = frame.with_columns(
        victim=pl.col("row").get(pl.col("lost_ns").arg_max()).over("match"),
        since=pl.coalesce(
            pl.col("row").shift().over("number", "series") + 1, pl.col("row").min().over("capture")
        ),
    )
    last, lost_ns, victim, since = (ints(frame[name]) for name in ("last", "lost_ns", "victim", "since"))
    before_ns = concat([ints([0]), lost_ns.cumsum()])
    rows = np.arange(len(frame))
    late_ns, waited_ns = lost_ns[victim], before_ns[rows] - before_ns[since]
    inherits = (last == rows) & (late_ns > 0) & (2 * waited_ns >= late_ns)
    heirs, parent = np.flatnonzero(inherits), last.copy()
    if len(heirs):
        by_loss = lost_ns.argsort()
        bounds = np.stack([since[heirs], heirs], axis=1).ravel()
        source = by_loss[np.maximum.reduceat(by_loss.argsort(), bounds)[::2]]
        # A call that both ranks made released them together, so it explains no lateness after it.
        member = ints(frame["match"]) * (frame["number"].n_unique() + 1)
        lane = ints(frame["number"].rank("dense"))
        apart = ~np.isin(member[source] + lane[victim[heirs]], member + lane)
        parent[heirs[apart]] = last[source[apart]]
    for _ in range(len(frame).bit_length()):  # each pass doubles the reach
        further = parent[parent]
        if np.array_equal(further, parent):
            break
        parent = further
    return parent
