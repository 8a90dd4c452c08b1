"""A pipeline waits while it fills and drains, however equal its stages are. No rank is to blame."""

from collections.abc import Iterator, Sequence
from functools import partial

from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.replay.pipelines import micro_batches, phase_window, pipeline_time
from rl_insight_tui.analysis.replay.stages import pipelines_of
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.findings.model import Claim, summed_counts

KIND = "pipeline_bubble"
_DOUBLED = Change(double_micro_batches=True)
_FACT = "The saving is for twice as many micro-batches."
_HINT = "Split the batch into more micro-batches, or use fewer or interleaved stages."


def claims_of(evidence: Evidence, earlier: Sequence[Claim]) -> Iterator[Claim]:
    bubbles, phases = pipeline_time(evidence.run), pipelines_of(evidence.run).phases
    for group in evidence.groups if bubbles else ():
        parts = [part for part in group.parts if part.lane in bubbles]
        if not parts or (group.pool, group.phase) not in phases:
            continue
        windows = phase_window(evidence, group, parts)
        waits = {lane: window & bubbles[lane] for lane, window in windows.items()}
        waited_ns, took_ns = (
            sum(t.total_ns for t in each.values()) // len(parts) for each in (waits, windows)
        )
        yield Claim(
            KIND,
            group.pool,
            lanes=list(waits),
            step=group.step,
            phase=group.phase,
            start_ns=parts[0].start_ns,
            end_ns=parts[0].start_ns + took_ns,
            time=evidence.lane_time(waits),
            delay_ns=waited_ns,
            explain=partial(_explain, evidence),
            counts=(waited_ns, took_ns),
            change=_DOUBLED,
            names_lanes=False,
        )


def _explain(evidence: Evidence, claims: Sequence[Claim]) -> tuple[str, str]:
    worst, stages = claims[0], pipelines_of(evidence.run).stages
    waited_ns, took_ns = summed_counts(claims)
    last = max(worst.lanes, key=lambda lane: stages[lane.label])
    count = micro_batches(evidence.run, last, worst.step, worst.phase)
    steps = len({claim.step for claim in claims})
    message = (
        f"each of {stages[last.label] + 1} stages waited {duration(waited_ns / steps)} a step "
        f"while the pipeline filled and drained: {percent(waited_ns, took_ns)} of its time, "
        f"with {count:,} micro-batch{'es' * (count != 1)} in {worst.phase or 'a step'}"
    )
    return message, f"{_FACT} {evidence.run.framework.hints.get(KIND, _HINT)}"
