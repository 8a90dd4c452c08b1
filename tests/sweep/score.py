"""Whether the findings of a simulated run name what was planted, and nobody else."""

from typing import NamedTuple

from simulator import simulate

from rl_insight_tui.findings.rules import find
from tests.traces import load

BLAMING = ("long_tail", "straggler", "stall")


class Score(NamedTuple):
    named_first: bool  # the planted causes are the top findings; for a healthy run, nothing is found
    blames_innocent: bool
    says_more: bool  # than one finding for each planted cause
    found: list


def score(scenario, folder):
    truth = simulate(scenario, folder)
    findings = find(load(folder))
    if scenario.clock_offsets_ns:  # true, but the backdrop and not the planted cause
        findings = [finding for finding in findings if finding.kind != "clock_skew"]
    if scenario.pipeline_stages > 1:  # likewise
        findings = [finding for finding in findings if finding.kind != "pipeline_bubble"]
    top = findings[: len(truth.faults)]
    named = all(any(names(finding, fault) for finding in top) for fault in truth.faults)
    guilty = {lane for fault in truth.faults if fault.kind in BLAMING for lane in lanes_of(fault)}
    accused = {lane for finding in findings if finding.kind in BLAMING for lane in finding.lanes}
    says_more = len(findings) > len(truth.faults)
    return Score(named and bool(truth.faults or not findings), not accused <= guilty, says_more, findings)


def lanes_of(fault):
    return {f"{'' if fault.pool == 'train' else 'rollout-'}r{rank}" for rank in fault.ranks}


def names(finding, fault):
    """The same kind, ranks and phase. Where a rank is blamed, also the same pool and steps."""
    if finding.kind != fault.kind or list(finding.ranks) != (
        [] if fault.kind == "imbalance" else fault.ranks
    ):
        return False
    if fault.kind in BLAMING and (set(finding.lanes), list(finding.steps)) != (lanes_of(fault), fault.steps):
        return False
    if fault.kind == "starved_pool" and set(finding.lanes) != lanes_of(fault):
        return False
    return fault.phase in (None, finding.phase)
