"""The pauses in which a lane waits for a profiler to write its file and start the next."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from rl_insight_tui.assemble.generation import engines_of, extent
from rl_insight_tui.assemble.steps import LanePhases
from rl_insight_tui.base.intervals import NO_TIME, Intervals, ints
from rl_insight_tui.frameworks.phases import ROLLOUT, STAGES
from rl_insight_tui.loader.capture import Capture

_TRAINING_STAGES = STAGES.keys() - {ROLLOUT}


def pauses_between_captures(pool: Sequence[LanePhases], origin_ns: int) -> list[Intervals]:
    """Returns each lane's pauses inside a step, as in discrete mode, where a stage has its own capture."""
    found: defaultdict[tuple[object, ...], list[tuple[int, int, int]]] = defaultdict(list)
    lanes_in = Counter[int]()
    for number, lane in enumerate(pool):
        steps: dict[Capture, list[int]] = {}
        for phase in lane.phases:
            if phase.step is not None and (phase.capture.facts.stage or phase.name in _TRAINING_STAGES):
                steps.setdefault(phase.capture, []).append(phase.step)
        lanes_in.update({step for own in steps.values() for step in own})
        repeats, end_ns = Counter[tuple[object, ...]](), 0
        for before, after in pairwise(capture for capture in lane.captures if capture in steps):
            end_ns = max(end_ns, before.end_ns)
            # Between two windows of a schedule, the mini-batches that it skips may have run.
            may_skip = after.facts.continues_step
            if steps[before][-1] == steps[after][0] and after.start_ns > end_ns and not may_skip:
                repeats[key := (steps[after][0], before.facts.stage, after.facts.stage)] += 1
                found[*key, repeats[key]].append((number, end_ns - origin_ns, after.start_ns - origin_ns))
    pauses: list[list[Intervals]] = [[] for _ in pool]
    for (step, *_), own in found.items():
        # A pause that few lanes have holds a capture that they lack.
        if isinstance(step, int) and 2 * len(own) > lanes_in[step]:
            # A rank that ends a stage early first waits for the last one, whose pause is the shortest.
            length_ns = min(end_ns - start_ns for _, start_ns, end_ns in own)
            for number, _, end_ns in own:
                pauses[number].append(Intervals.between(end_ns - length_ns, end_ns))
    return [Intervals.union(each) for each in pauses]


def workers_export(lane: LanePhases, origin_ns: int) -> Intervals:
    """Returns the time in which a worker writes its file, and its engine's capture stays open."""
    engines = extent(engines_of(lane.captures), origin_ns)
    workers = extent((c for c in lane.captures if c.facts.replica is None), origin_ns)
    if not len(engines) or not len(workers):
        return NO_TIME
    beyond = engines - workers
    generating = Intervals.covering(lane.phases)
    return beyond.where(np.isin(beyond.starts, workers.ends)) - generating


def stored_pauses(captures: Sequence[Capture], origin_ns: int) -> Intervals | None:
    """Returns the pauses that an export holds, or None if the captures are no export or hold none."""
    parts = [
        Intervals.of(*ints(origin.profiler_time).reshape(-1, 2).T).shifted(capture.offset_ns - origin_ns)
        for capture in captures
        if (origin := capture.summary.identity.export_origin) and origin.profiler_time is not None
    ]
    return Intervals.union(parts) if parts else None
