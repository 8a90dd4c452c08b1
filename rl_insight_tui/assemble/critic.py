"""Names the critic's stages, from the loose batches that run before the actor's update."""

from collections.abc import Iterator
from dataclasses import replace

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.assemble.phases import PhaseRange, in_sequence, outermost
from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.frameworks.phases import ACTOR_UPDATE, MINI_BATCH_STAGES, ROLLOUT
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.frameworks.verl.critic import CRITIC_UPDATE, PROFILED_BATCH, VALUES, WORKER, stage_of_part
from rl_insight_tui.loader.capture import Capture


def with_critic(phases: list[PhaseRange], origin_ns: int) -> list[PhaseRange]:
    """Returns one lane's sorted phases with those of the critic told apart."""
    by_capture: dict[Capture, list[PhaseRange]] = {}
    for phase in phases:
        if phase.name in MINI_BATCH_STAGES:
            if phase.capture.facts.worker == WORKER:
                phase.name = CRITIC_UPDATE
        elif known_stage(phase.name) and not phase.spans_capture:
            by_capture.setdefault(phase.capture, []).append(phase)
    found = [each for capture, own in by_capture.items() for each in _stages(capture, own, origin_ns)]
    if not found:
        return phases
    taken = Intervals.covering(found)
    kept = [each for each in phases if not taken.contains(each.middle_ns)]
    return in_sequence(kept + found)


def _stages(capture: Capture, known: list[PhaseRange], origin_ns: int) -> Iterator[PhaseRange]:
    parts: list[PhaseRange] | None = None
    for before, after in zip(known, [*known[1:], None], strict=True):
        end_ns = after.start_ns if after else capture.end_ns - origin_ns
        has_room = end_ns - before.end_ns >= thresholds.MIN_CRITIC_SHARE * (before.end_ns - before.start_ns)
        if (
            not has_room
            or before.name in (ACTOR_UPDATE, CRITIC_UPDATE)
            or (after and after.name != ACTOR_UPDATE)
        ):
            continue
        parts = outermost(capture, origin_ns, stage_of_part) if parts is None else parts
        loose = [part for part in parts if before.end_ns <= part.middle_ns < end_ns]
        updates = [part for part in loose if part.name == CRITIC_UPDATE]
        if not updates and after:
            batches = outermost(
                capture, origin_ns, lambda name: CRITIC_UPDATE if name == PROFILED_BATCH else None
            )
            if batches := [each for each in batches if before.end_ns <= each.middle_ns < end_ns]:
                yield from _unmarked_values(before, batches[0].start_ns, origin_ns)
                yield from batches
        values = [part for part in loose if updates and part.start_ns < updates[0].start_ns]
        # While the critic warms up, no actor's update follows. But a cut file may also have lost that range.
        if not updates or not (after or values):
            continue
        if values:
            yield replace(values[0], end_ns=values[-1].end_ns)
        else:
            yield from _unmarked_values(before, updates[0].start_ns, origin_ns)
        yield replace(updates[0], end_ns=min(updates[-1].end_ns, end_ns))


def _unmarked_values(before: PhaseRange, end_ns: int, origin_ns: int) -> Iterator[PhaseRange]:
    """Yields the critic's forward pass where it has no range, as under Megatron.

    Nothing else computes just then.
    """
    if before.name in (VALUES, ROLLOUT):
        return
    capture, start_ns = before.capture, before.end_ns
    work = capture.work()[0].shifted(capture.offset_ns - origin_ns) & Intervals.between(start_ns, end_ns)
    if work.total_ns >= thresholds.MIN_VALUES_BUSY * (end_ns - start_ns) > 0:
        first_ns = int(work.starts[0])
        yield PhaseRange(VALUES, first_ns, int(work.ends[-1]), capture, first_ns)
