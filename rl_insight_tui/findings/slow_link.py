"""A group or host moves the same bytes far slower than its peers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from rl_insight_tui.analysis.collectives.transfers import common_host, slow_transfers
from rl_insight_tui.analysis.ranks.phase_groups import RankPhase
from rl_insight_tui.base.intervals import Intervals, ints
from rl_insight_tui.base.text import byte_size, duration
from rl_insight_tui.findings.claim import Claim, Ledger, Rule, lanes_of, phase_claim, with_waits, worst_of
from rl_insight_tui.findings.evidence import Evidence
from rl_insight_tui.store.lane_names import name_lanes
from rl_insight_tui.store.run import Lane

KIND = "slow_link"
_MEANING = "A group or host moves the same bytes far slower than its peers."
_EXCESS_NS = (pl.col("shortest_ns") - pl.col("usual_ns")).clip(lower_bound=0)


class _Transfers(NamedTuple):
    rows: pl.DataFrame  # of `slow_transfers`
    host: str | None  # the one that all the slow groups include


def _claims_of(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[_Transfers]]:
    run = evidence.run
    if evidence.matches.is_empty() or (slow := slow_transfers(run)).is_empty():
        return
    teams = slow["team"].unique(maintain_order=True).to_list()
    if host := common_host(run, [[run.lane(label) for label in team] for team in teams]):
        yield from _claims(evidence, slow, host)
    else:
        for rows in slow.partition_by("team"):
            yield from _claims(evidence, rows, None)


def _claims(evidence: Evidence, rows: pl.DataFrame, host: str | None) -> Iterator[Claim[_Transfers]]:
    """Yields the claims of slow transfers.

    The cost is the extra transfer that no compute hid, and the other ranks' waiting for it.
    """
    excess: dict[Lane, Intervals] = {}
    for (label,), own in rows.partition_by("lane", as_dict=True).items():
        lane = evidence.run.lane(label)
        # A call's waiting is counted from its end, so its transfer is its start.
        from_ns = ints(own["start_ns"] + own["usual_ns"])
        excess[lane] = (
            Intervals.of(from_ns, from_ns + ints(own.select(_EXCESS_NS).to_series())) & lane.timeline.comm
        )
    named = [lane for lane in excess if host in (None, lane.host)]
    for group in evidence.groups:
        times: dict[RankPhase, Intervals] = {}
        for rank in (rank for rank in group.ranks if rank.lane in excess):
            if len(time := excess[rank.lane] & rank.working):
                times[rank] = time
        if times:
            claim = phase_claim(KIND, evidence.run, group, times, _Transfers(rows, host))
            delay_ns = times[worst_of(times)].total_ns
            claim = with_waits(claim, evidence, group, list(times), delay_ns)
            yield replace(claim, cause=host or tuple(named), lanes=named, delay_ns=delay_ns)


def _explain(evidence: Evidence, claims: Sequence[Claim[_Transfers]]) -> tuple[str, str]:
    rows, host = claims[0].facts
    name, size, _, took_ns, usual_ns = (
        rows.group_by("name", "bytes")
        .agg(excess_ns=_EXCESS_NS.sum(), took_ns=pl.median("shortest_ns"), usual_ns=pl.median("usual_ns"))
        .sort("excess_ns", "name", "bytes")
        .row(-1)
    )
    who = f"groups that include {host}" if host else f"the group of {name_lanes(lanes_of(claims))}"
    message = (
        f"{who} took {duration(took_ns)} to transfer each {name} of {byte_size(size)} "
        f"({size / took_ns:.3g} GB/s), "
        f"where like groups took {duration(usual_ns)} ({size / max(usual_ns, 1):.3g} GB/s)"
    )
    return message, (
        f"The same bytes take {took_ns / max(usual_ns, 1):.1f} times as long there, with waiting left out. "
        f"Check the links of {'that host' if host else 'those devices'}."
    )


RULE = Rule(_claims_of, _explain, {KIND: _MEANING})
