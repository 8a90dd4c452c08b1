"""A pipeline waits while it fills and drains, however equal its stages are. No rank is to blame."""

from collections.abc import Iterator, Sequence

from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.replay.pipelines import micro_batches, pipeline_time
from rl_insight_tui.analysis.replay.stages import pipelines_of
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings.claim import Claim, Ledger, PhaseLoss, Rule
from rl_insight_tui.findings.evidence import Evidence
from rl_insight_tui.frameworks.advice import advice

KIND = "pipeline_bubble"
_MEANING = "A balanced pipeline waits while it fills and drains."
_DOUBLED = Change(double_micro_batches=True)
_FACT = "The saving is for twice as many micro-batches."


def _claims_of(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[PhaseLoss]]:
    bubbles, pipelines = pipeline_time(evidence.run), pipelines_of(evidence.run)
    if not bubbles:
        return
    for group in evidence.groups:
        ranks = [rank for rank in group.ranks if rank.lane in bubbles]
        if not ranks or (group.pool, group.phase) not in pipelines.phases:
            continue
        if any(rank.lane.label not in pipelines.stages for rank in group.ranks):
            continue  # Only a part of the pipeline was matched, so its depth is unknown.
        windows = evidence.phase_window(group, ranks)
        waits = {lane: window & bubbles[lane] for lane, window in windows.items()}
        waited_ns, took_ns = (
            sum(t.total_ns for t in each.values()) // len(ranks) for each in (waits, windows)
        )
        yield Claim(
            KIND,
            group.pool,
            PhaseLoss(waited_ns, took_ns),
            lanes=list(waits),
            step=group.step,
            phase=group.phase,
            start_ns=ranks[0].start_ns,
            end_ns=ranks[0].start_ns + took_ns,
            time=evidence.lane_time(waits),
            delay_ns=waited_ns,
            repair=_DOUBLED,
        )


def _explain(evidence: Evidence, claims: Sequence[Claim[PhaseLoss]]) -> tuple[str, str]:
    worst, stages = claims[0], pipelines_of(evidence.run).stages
    waited_ns, took_ns = PhaseLoss.summed(claim.facts for claim in claims)
    last = max(worst.lanes, key=lambda lane: stages[lane.label])
    count = micro_batches(evidence.run, last, worst.step, worst.phase)
    steps = len({claim.step for claim in claims})
    message = (
        f"each of {stages[last.label] + 1} stages waited {duration(waited_ns / steps)} a step "
        f"while the pipeline filled and drained: {percent(waited_ns, took_ns)} of its time, "
        f"with {count:,} {'micro-batch' if count == 1 else 'micro-batches'} in {worst.phase or 'a step'}"
    )
    return message, f"{_FACT} {advice(evidence.run.framework, KIND, evidence.run.job.settings)}"


RULE = Rule(_claims_of, _explain, {KIND: _MEANING}, names_lanes=False)
