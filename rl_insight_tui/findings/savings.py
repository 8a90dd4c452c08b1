"""What repairing a finding would take off the step, in wall time."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.replay.result import can_replay, replay
from rl_insight_tui.findings.claim import Claim, Repair
from rl_insight_tui.findings.evidence import Evidence


class Saving(NamedTuple):
    step_ns: int | None = None
    estimated_step_ns: int | None = None
    saves_ns: int | None = None
    change: Change | None = None
    is_ceiling: bool = False


def saving_of(evidence: Evidence, claims: Sequence[Claim[object]], steps: Sequence[int]) -> Saving:
    """Prices the claims of one finding. `steps` are those that it struck."""
    worst = claims[0]
    if worst.repair is Repair.UNKNOWN or not evidence.run.is_one_run:
        return Saving()
    is_bound = False
    if change := _change(evidence, claims):
        result = replay(evidence.run, change)
        if not result.is_trusted:
            return Saving()
        is_bound = result.bound
        measured_ns = dict(result.steps.select("step", "measured_ns").rows())
        saved_ns = dict(result.steps.select("step", pl.col("replayed_ns") - pl.col("predicted_ns")).rows())
        struck = [step for step in steps if step in measured_ns] or list(measured_ns)
    else:
        measured_ns, saved_ns = evidence.steps_ns, Counter[int | None]()
        for claim in claims:
            saved_ns[claim.step] += claim.delay_ns
        struck = [step for step in steps if step in measured_ns]
    saves_ns = max(0, round(sum(saved_ns.values()) / max(1, len(measured_ns))))
    if not struck:
        return Saving(saves_ns=saves_ns)
    step_ns = sum(measured_ns[step] for step in struck) // len(struck)
    spared_ns = max(0, sum(saved_ns[step] for step in struck) // len(struck))
    return Saving(step_ns, max(0, step_ns - spared_ns), saves_ns, change, is_bound)


def _change(evidence: Evidence, claims: Sequence[Claim[object]]) -> Change | None:
    """Returns what the replay must do to repair the claims, or None if their delays are the saving."""
    if not can_replay(evidence.run):
        return None
    changes = []
    for claim in claims:
        if isinstance(claim.repair, Change):
            changes.append(claim.repair)
        elif claim.repair is not Repair.REMOVE_TIME:
            return None
        elif len(claim.time.lane):
            changes.append(Change(without=(claim.time,)))
    return Change.joined(changes) if changes else None
