"""What the captures leave out: a rank's step, a replica's rollout, or the rest of a step.

A job that crashed or is still running leaves such holes, and each would pass for idle time or a quick step.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.assemble.generation import engines_of, extent
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import Intervals, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import duration, printable
from rl_insight_tui.frameworks.phases import MINI_BATCH_STAGES, ROLLOUT
from rl_insight_tui.frameworks.registry import known_stage, phases_named
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.lane_names import name_lanes
from rl_insight_tui.store.run import NONE, Lane, Run

PoolStep: TypeAlias = tuple[str, int]


def cut_short(run: Run, lane: Lane) -> Intervals:
    """Returns the time of the lane's partial captures."""
    return extent((capture for capture in lane.captures if capture.summary.partial), run.origin_ns)


def _pools(run: Run) -> dict[str, list[Lane]]:
    """Returns the lanes of each pool, without Ray actors, which may well have no call in a step."""
    return grouped((a for a in run.lanes if not a.is_actor), lambda lane: lane.pool)


def _stages(run: Run, lane: Lane) -> dict[int, set[str]]:
    """Returns the lane's steps, each with its RL stages. Other phases, such as validation, come and go."""
    stages: dict[int, set[str]] = {}
    for spans in (lane.spans, lane.unknown_spans):
        for step, phase in set(zip(spans.step.tolist(), spans.phase.tolist(), strict=True)):
            if step != NONE:
                own, name = stages.setdefault(step, set()), run.phase_name(phase) or ""
                if known_stage(name) and name not in MINI_BATCH_STAGES:
                    own.add(name)
    return stages


@memoize
def unrecorded_generation(run: Run) -> dict[Lane, Counter[int]]:
    """Returns by step the time in which an engine had a lane's device and no capture of its own."""
    found: dict[Lane, Counter[int]] = {}
    if ROLLOUT in run.phases:
        for lane in run.lanes:
            if not len(spans := lane.unknown_spans):
                continue
            engines = engines_of(lane.captures)
            own = lane.spans.where(lane.spans.phase == run.phases.index(ROLLOUT))
            # A process that generates by itself waits for no engine.
            if len(engines) == len(lane.captures) or (
                not engines and lane.timeline.compute.time_within(own.starts, own.ends).any()
            ):
                continue
            # Records that were lost are unknown too, but they belong to a capture.
            lost = Intervals.union(
                c.unknown().shifted(c.offset_ns - run.origin_ns)
                for c in lane.captures
                if c.summary.unknown and c.summary.identity.export_origin is None
            )
            seen = Intervals.union([extent(engines, run.origin_ns), lost])
            unseen = spans.where(spans.phase == run.phases.index(ROLLOUT))
            times_ns = unseen.ends - unseen.starts - seen.time_within(unseen.starts, unseen.ends)
            for step, time_ns in zip(unseen.step.tolist(), times_ns.tolist(), strict=True):
                if time_ns and step != NONE:
                    found.setdefault(lane, Counter())[step] += time_ns
    return found


@memoize
def unrecorded_rollouts(run: Run) -> dict[PoolStep, list[Lane]]:
    """Returns the lanes with no capture of their engine in a step, though it ran or was
    profiled elsewhere.
    """
    found, unrecorded = defaultdict(list), unrecorded_generation(run)
    pools = _pools(run)
    for pool, lanes in pools.items():
        kinds = {capture.facts.replica is None for lane in lanes for capture in lane.captures}
        for lane in lanes:
            steps = set(unrecorded.get(lane, ()))
            if len(kinds) > 1:
                steps |= set(lane.spans.step.tolist()) - {NONE}
            if steps:
                spans, engines = lane.spans, extent(engines_of(lane.captures), run.origin_ns)
                steps -= set(spans.step[engines.time_within(spans.starts, spans.ends) > 0].tolist())
            for step in steps:
                found[pool, step].append(lane)
    return dict(sorted(found.items()))


@memoize
def cut_steps(run: Run) -> dict[PoolStep, float]:
    """Returns the last steps in which the profiler stopped, with their share of the usual work.

    RL steps vary too much for this; one that was cut lacks a stage.
    """
    found: dict[PoolStep, float] = {}
    for pool, lanes in ({} if any(map(known_stage, run.phases)) else _pools(run)).items():
        shares: defaultdict[int, list[float]] = defaultdict(list)
        for lane in lanes:
            spans = lane.spans.where(lane.spans.step != NONE)
            steps, position = np.unique(spans.step, return_inverse=True)
            if len(steps) < 2 or spans.step[-1] != steps[-1] or len(lane.unknown_spans):
                continue
            starts_ns = lane.timeline.compute.starts
            work = starts_ns.searchsorted(spans.ends) - starts_ns.searchsorted(spans.starts)
            counts, times_ns = (np.bincount(position, each) for each in (work, spans.ends - spans.starts))
            if all(each[-1] < thresholds.CUT_STEP_SHARE * each[:-1].min() for each in (counts, times_ns)):
                shares[int(steps[-1])].append(float(counts[-1] / np.median(counts[:-1])))
        found |= {(pool, step): max(own) for step, own in shares.items() if 2 * len(own) > len(lanes)}
    return found


@memoize
def warm_up_steps(run: Run) -> dict[PoolStep, int]:
    """Returns the first steps that hold a program's start-up, such as its compiling, each with its length.

    RL steps vary too much for this, and a profile that begins at a later step has no start-up.
    """
    found: dict[PoolStep, int] = {}
    for pool, lanes in ({} if any(map(known_stage, run.phases)) else _pools(run)).items():
        times_ns = Counter[int]()
        for lane in (lane for lane in lanes if lane.has_states):
            spans = lane.spans.where(lane.spans.step != NONE)
            steps, position = np.unique(spans.step, return_inverse=True)
            own_ns = ints(np.bincount(position, spans.ends - spans.starts))
            times_ns |= Counter(dict(zip(steps.tolist(), own_ns.tolist(), strict=True)))
        if len(times_ns) > thresholds.WARM_UP_STEPS and (first := min(times_ns)) <= 1:
            first_ns = times_ns.pop(first)
            del times_ns[max(times_ns)]  # The last step may hold the program's end.
            if first_ns >= thresholds.WARM_UP_FACTOR * max(times_ns.values()):
                found[pool, first] = first_ns
    return found


def incomplete_steps(run: Run) -> dict[PoolStep, str]:
    """Returns the steps that would falsify a mean, each with the reason. A pool always keeps one."""
    found = dict.fromkeys(cut_steps(run), "the profiler stopped in it")
    found |= {key: f"a warm-up of {duration(time_ns)}" for key, time_ns in warm_up_steps(run).items()}
    for pool, lanes in _pools(run).items():
        stages: defaultdict[int, set[str]] = defaultdict(set)
        lanes_in, cut_in = Counter[int](), Counter[int]()
        for lane in lanes:
            for step, own in _stages(run, lane).items():
                stages[step] |= own
                lanes_in[step] += 1
            if lane.partial:
                cut, spans = cut_short(run, lane), lane.spans
                is_cut = 2 * cut.time_within(spans.starts, spans.ends) > spans.ends - spans.starts
                cut_in.update(set(spans.step[is_cut].tolist()))
        steps_with = Counter(name for own in stages.values() for name in own)
        reasons = {}
        for step in sorted(stages):
            usual = [name for name in run.phases if 2 * steps_with[name] > len(stages) - 1 > 0]
            if lacks := [name for name in usual if name not in stages[step]]:
                reasons[pool, step] = f"no {lacks[-1]}"
            elif 2 * cut_in[step] > lanes_in[step]:
                reasons[pool, step] = "cut short on most ranks"
        if len(reasons) < len(stages):
            found |= reasons
    return found


def holes(run: Run, options: LoadOptions) -> Iterator[Problem]:
    yield from _unmatched_filters(run, options)
    unrecorded = unrecorded_rollouts(run)
    for lanes in _pools(run).values():
        yield from _missing_captures(run, lanes, unrecorded)


def _missing_captures(run: Run, lanes: list[Lane], told: dict[PoolStep, list[Lane]]) -> Iterator[Problem]:
    """Reports the captures that most lanes of a pool have, and some lack."""
    stages = {lane: _stages(run, lane) for lane in lanes}
    counts = Counter((step, name) for own in stages.values() for step in own for name in {"", *own[step]})
    lacking: defaultdict[tuple[int, str], list[Lane]] = defaultdict(list)
    for step, name in sorted(key for key, count in counts.items() if len(lanes) > count > len(lanes) / 2):
        if name == ROLLOUT and (lanes[0].pool, step) in told:
            continue
        for lane in lanes:
            has_step = step in stages[lane]
            if (has_step and name not in stages[lane][step]) if name else not has_step:
                lacking[step, name].append(lane)
    names_of: defaultdict[tuple[int, tuple[Lane, ...]], list[str]] = defaultdict(list)
    for (step, name), own in lacking.items():
        names_of[step, tuple(own)].append(name or "capture")
    for (step, group), names in names_of.items():
        message = f"step {step} has no {' or '.join(names)} of {name_lanes(group)}, unlike the other ranks"
        yield Problem(folder_of(group[0]), "missing_capture", 1, message, Severity.NOTE)


def _unmatched_filters(run: Run, options: LoadOptions) -> Iterator[Problem]:
    """Reports the filters' values that match nothing.

    A misspelt name in a list would otherwise go unnoticed.
    """
    if not run.lanes or not options.filters:
        return
    shown = {run.phase_name(phase) for lane in run.lanes for phase in set(lane.spans.phase.tolist())}
    present = {
        "--ranks": (options.ranks, {lane.rank for lane in run.lanes}),
        "--steps": (options.steps, {step for lane in run.lanes for step in lane.spans.step.tolist()}),
    }
    unmatched = {"--phases": [n for n in sorted(options.phases or ()) if shown.isdisjoint(phases_named([n]))]}
    for flag, (asked, numbers) in present.items():
        empty = [
            each for each in (asked.ranges if asked else ()) if not any(n in each for n in numbers - {None})
        ]
        unmatched[flag] = [f"{each[0]}-{each[-1]}" if each[0] < each[-1] else str(each[0]) for each in empty]
    for flag, words in unmatched.items():
        if words:
            message = printable(f"{','.join(words)} matches nothing that was loaded")
            yield Problem(flag, "unmatched_filter", 1, message, Severity.NOTE)


def folder_of(lane: Lane) -> str:
    trainer = next((c for c in lane.captures if c.facts.replica is None), lane.captures[0])
    return trainer.path.rpartition("/")[0] or trainer.path
