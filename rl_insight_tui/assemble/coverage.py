"""What the captures leave out: a rank's step, a replica's rollout, or the rest of a step.

A job that crashed or is still running leaves such holes, and each would pass for idle time or a quick step.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TypeAlias

from rl_insight_tui.base.intervals import NO_TIME, Intervals
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import numbered, printable
from rl_insight_tui.frameworks.phases import MINI_BATCH_STAGES, ROLLOUT
from rl_insight_tui.frameworks.registry import known_stage, phases_named
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.lane_names import name_lanes
from rl_insight_tui.store.run import NONE, Lane, Run

PoolStep: TypeAlias = tuple[str, int]


def cut_short(run: Run, lane: Lane) -> Intervals:
    """The time of the lane's partial captures."""
    cut = [capture for capture in lane.captures if capture.digest.partial]
    return Intervals.of([c.start_ns for c in cut], [c.end_ns for c in cut]).shifted(-run.origin_ns)


def _pools(run: Run) -> dict[str, list[Lane]]:
    """A log's steps are whole, and an actor may well have no call in one."""
    pools = defaultdict(list)
    for lane in run.lanes:
        if not lane.reconstructed and not lane.is_actor:
            pools[lane.pool].append(lane)
    return pools


def _stages(run: Run, lane: Lane) -> dict[int, set[str]]:
    """The lane's steps, each with its RL stages. Other phases, such as validation, come and go."""
    stages: dict[int, set[str]] = {}
    for step, phase in set(zip(lane.spans.step.tolist(), lane.spans.phase.tolist(), strict=True)):
        if step != NONE:
            own, name = stages.setdefault(step, set()), run.phase_name(phase) or ""
            if known_stage(name) and name not in MINI_BATCH_STAGES:
                own.add(name)
    return stages


def unrecorded_rollouts(run: Run) -> dict[PoolStep, list[Lane]]:
    """Lanes with no capture of their engine in a step, in a pool whose engines were profiled.

    The engine is another process, so the trainer's own capture shows its work as idle.
    """
    found = defaultdict(list)
    for pool, lanes in _pools(run).items():
        if len({capture.facts.replica is None for lane in lanes for capture in lane.captures}) < 2:
            continue
        for lane in lanes:
            spans, engines = lane.spans, [c for c in lane.captures if c.facts.replica is not None]
            seen = Intervals.of([c.start_ns for c in engines], [c.end_ns for c in engines])
            overlaps = seen.shifted(-run.origin_ns).time_within(spans.starts, spans.ends) > 0
            is_rollout = (run.phase_names(spans.phase) == ROLLOUT).fill_null(False).to_numpy()
            for step in set(spans.step.tolist()) - {NONE, *spans.step[overlaps & is_rollout].tolist()}:
                found[pool, step].append(lane)
    return dict(sorted(found.items()))


def maybe_generating(run: Run) -> dict[Lane, Intervals]:
    """When those lanes' engines may have run: in the trainer's rollout range, or else outside all phases."""
    found: dict[Lane, Intervals] = {}
    rollout = run.phases.index(ROLLOUT) if ROLLOUT in run.phases else NONE
    for (_, step), lanes in unrecorded_rollouts(run).items():
        for lane in lanes:
            spans = lane.spans.where(lane.spans.step == step)
            spans = spans.where(spans.phase == (rollout if rollout in spans.phase else NONE))
            found[lane] = Intervals.union([found.get(lane, NO_TIME), Intervals.of(spans.starts, spans.ends)])
    return found


def incomplete_steps(run: Run) -> dict[PoolStep, str]:
    """The steps that would falsify a mean, each with the reason. A pool always keeps one."""
    found: dict[PoolStep, str] = {}
    for pool, lanes in _pools(run).items():
        stages: defaultdict[int, set[str]] = defaultdict(set)
        lanes_in, cut_in = Counter[int](), Counter[int]()
        for lane in lanes:
            for step, own in _stages(run, lane).items():
                stages[step] |= own
                lanes_in[step] += 1
            if lane.partial:
                spans = lane.spans
                is_cut = (
                    2 * cut_short(run, lane).time_within(spans.starts, spans.ends) > spans.ends - spans.starts
                )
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
    steps_of: defaultdict[tuple[Lane, ...], list[int]] = defaultdict(list)
    for (_, step), lanes in unrecorded.items():
        steps_of[tuple(lanes)].append(step)
    for group, steps in steps_of.items():
        message = (
            f"no rollout capture of {name_lanes(group)} in {numbered('step', steps)}, "
            "so what looks idle there may be generation"
        )
        yield Problem(_folder(group[0]), "missing_rollout", 1, message, Severity.WARNING)
    for lanes in _pools(run).values():
        yield from _missing_captures(run, lanes, unrecorded)


def _missing_captures(run: Run, lanes: list[Lane], told: dict[PoolStep, list[Lane]]) -> Iterator[Problem]:
    """What most lanes of a pool have, and some lack."""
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
        yield Problem(_folder(group[0]), "missing_capture", 1, message, Severity.NOTE)


def _unmatched_filters(run: Run, options: LoadOptions) -> Iterator[Problem]:
    """A misspelt name in a list would otherwise go unnoticed."""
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


def _folder(lane: Lane) -> str:
    trainer = next((c for c in lane.captures if c.facts.replica is None), lane.captures[0])
    return trainer.path.rpartition("/")[0] or trainer.path
