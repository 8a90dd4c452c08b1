"""What is particular to Ray lanes: their roles, the time that is worth judging, and Ray's own overhead."""

from collections import Counter

import msgspec
import numpy as np

from rl_insight_tui.assemble.actor_phases import facts_of
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import Intervals, ints
from rl_insight_tui.base.text import duration, plural
from rl_insight_tui.formats.ray.processes import ATTACHMENT, OVERHEAD, Facts
from rl_insight_tui.frameworks.phases import EVALUATION, LEARNING, SAMPLING, SHUT_DOWN, START_UP, WEIGHT_SYNC
from rl_insight_tui.frameworks.rllib.actors import Role
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.run import NONE, Lane, Run

BETWEEN_ITERATIONS = "between_iterations"


class Overhead(msgspec.Struct, frozen=True):
    """Ray's overhead as lane-time, without start-up and shut-down."""

    share: float
    total_ns: int
    of_ns: int
    parts_ns: dict[str, int]

    def describe(self) -> str:
        parts = ", ".join(
            f"{name.replace('_', ' ')} {duration(ns)}" for name, ns in self.parts_ns.items() if ns
        )
        return f"{self.share:.1%} of the actors' time" + (f" ({parts})" if parts else "")


def _facts_of(lane: Lane) -> dict[Capture, Facts]:
    own = [capture for capture in lane.captures if ATTACHMENT in capture.summary.attachments]
    return {capture: facts_of(capture) for capture in own}


def ray_facts(lane: Lane) -> Facts | None:
    return next(iter(_facts_of(lane).values()), None)


def is_inferred(lane: Lane, phase: str | None) -> bool:
    facts = ray_facts(lane) if phase in (SAMPLING, LEARNING, WEIGHT_SYNC, EVALUATION) else None
    return facts is not None and (facts.inferred_phases or facts.role is Role.ALGORITHM)


def ray_lanes(run: Run) -> dict[Lane, Facts]:
    return {lane: facts for lane in run.lanes if (facts := ray_facts(lane))}


def trials(run: Run) -> list[dict[Lane, Facts]]:
    """Returns the lanes that work for one algorithm, or all those of a plain program."""
    return [dict(own) for own in grouped(ray_lanes(run).items(), lambda item: item[1].trial).values()]


def steady_time(run: Run, lane: Lane) -> Intervals:
    """Returns the lane's captured time without start-up and shut-down."""
    aside = [number for number, name in enumerate(run.phases) if name in (START_UP, SHUT_DOWN)]
    spans = lane.spans.where(~np.isin(lane.spans.phase, aside))
    return spans.time - lane.timeline.unknown


def overhead(run: Run) -> Overhead | None:
    parts_ns = Counter(dict.fromkeys([*OVERHEAD.values(), BETWEEN_ITERATIONS], 0))
    of_ns = 0
    for trial in trials(run):
        pauses = Intervals.union(_pauses(run, lane) for lane, f in trial.items() if f.role is Role.ALGORITHM)
        for lane in (lane for lane in trial if lane.has_states):
            steady = steady_time(run, lane)
            of_ns += steady.total_ns
            parts_ns[BETWEEN_ITERATIONS] += lane.timeline.idle_in(pauses & steady).total_ns
            left = steady & lane.timeline.compute  # unpacking may hold a wait, and storing a put
            for name in dict.fromkeys(OVERHEAD.values()):
                time = left & Intervals.union(
                    Intervals.of(*ints(facts.overhead[name]).T).shifted(capture.offset_ns - run.origin_ns)
                    for capture, facts in _facts_of(lane).items()
                    if name in facts.overhead
                )
                parts_ns[name] += time.total_ns
                left -= time
    total_ns = parts_ns.total()
    return Overhead(total_ns / of_ns, total_ns, of_ns, dict(parts_ns)) if of_ns else None


def _pauses(run: Run, algorithm: Lane) -> Intervals:
    """Returns when the algorithm waited for its next `train` call. Saving a checkpoint is not that."""
    spans = algorithm.spans.where(algorithm.spans.step == NONE)
    return algorithm.timeline.idle_in(spans.time & steady_time(run, algorithm))


def start_up_ns(run: Run) -> int:
    """Returns the time from the first Ray lane's start until the last one is ready."""
    if START_UP not in run.phases:
        return 0
    parts = [lane.spans.where(lane.spans.phase == run.phases.index(START_UP)) for lane in ray_lanes(run)]
    return Intervals.union(part.time for part in parts).total_ns


def inferences(run: Run) -> list[str]:
    lanes = ray_lanes(run).values()
    found = []
    if any(facts.role is Role.ALGORITHM for facts in lanes):
        found.append("Steps are the `train` calls, counted from the first one recorded.")
    if any(facts.inferred_phases for facts in lanes):
        found.append(
            "Phases are inferred, since RLlib sends every call as `apply`: a runner's long calls are "
            "sampling, a learner's are learning, and the short ones are weight sync and metrics."
        )
    if any(facts.role is Role.EVALUATOR for facts in lanes):
        found.append("Runners that were built after the first set had answered are taken to evaluate.")
    if polls := max((facts.driver_polls for facts in lanes), default=0):
        found.append(f"Tune's driver only polls, so its {plural(polls, 'event')} have no lane.")
    return found


def notes(run: Run) -> list[str]:
    """Yields what the triage report notes about a Ray run."""
    if not (cost := overhead(run)):
        return []
    start_up = (
        f" Start-up took {duration(took_ns)}, and is not judged." if (took_ns := start_up_ns(run)) else ""
    )
    inferred = " Phases are inferred." if any(f.inferred_phases for f in ray_lanes(run).values()) else ""
    return [f"Ray's overhead: {cost.describe()}.{start_up}{inferred}"]
