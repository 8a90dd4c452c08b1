"""What repairing a finding would take off the step, in wall time."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.replay.graph import graph_of
from rl_insight_tui.analysis.replay.meetings import Meeting
from rl_insight_tui.analysis.replay.pace import pace_of
from rl_insight_tui.analysis.replay.result import can_replay, replay
from rl_insight_tui.findings import starved_pool
from rl_insight_tui.findings.model import Claim


class Saving(NamedTuple):
    step_ns: int | None = None
    estimated_step_ns: int | None = None
    saves_ns: int | None = None
    change: Change | None = None


def saving_of(evidence: Evidence, claims: Sequence[Claim], steps: Sequence[int]) -> Saving:
    """`claims` are those of one finding, and `steps` those that it struck."""
    if not (claims[0].can_estimate and evidence.run.is_one_run):
        return Saving()
    changes = [
        each.change or Change(without=(each.time,)) for each in claims if each.change or len(each.time.lane)
    ]
    is_stated = any(
        each.saves_ns is not None or each.logged_ns or any(lane.is_actor for lane in each.lanes)
        for each in claims
    )
    if is_stated or not changes or not can_replay(evidence.run) or _waits_unseen(evidence, claims):
        return _stated(evidence, claims, steps)
    change = Change.joined(changes)
    result = replay(evidence.run, change)
    if result.saves_ns is None:
        return Saving()
    struck = result.steps.filter(pl.col("step").is_in(steps))
    struck = struck if len(struck) else result.steps
    step_ns = int(struck["measured_ns"].sum()) // len(struck)
    saved_ns = max(0, int((struck["replayed_ns"] - struck["predicted_ns"]).sum()) // len(struck))
    return Saving(step_ns, max(0, step_ns - saved_ns), max(0, result.saves_ns), change)


def _waits_unseen(evidence: Evidence, claims: Sequence[Claim]) -> bool:
    """A pool that never pauses hands its work over at no visible moment, so the graph has no such meeting."""
    if claims[0].kind != starved_pool.KIND:
        return False
    is_unseen = pace_of(evidence.run).never_pausing or Meeting.HANDOVER not in graph_of(evidence.run).kind
    return bool(is_unseen)


def _stated(evidence: Evidence, claims: Sequence[Claim], steps: Sequence[int]) -> Saving:
    """The timers of a log, and the rounds of Ray actors, run one after another. So a delay is a saving."""
    count = max(1, len(evidence.steps_ns))
    saves_ns = round(
        sum(each.delay_ns / count if each.saves_ns is None else each.saves_ns for each in claims)
    )
    lengths_ns = [evidence.steps_ns[step] for step in steps if step in evidence.steps_ns]
    if not lengths_ns:
        return Saving(saves_ns=saves_ns)
    step_ns = sum(lengths_ns) // len(lengths_ns)
    delay_ns = sum(each.delay_ns for each in claims if each.step is not None or each.steps) // len(steps)
    return Saving(step_ns, max(0, step_ns - delay_ns), saves_ns)
