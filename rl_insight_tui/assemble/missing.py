"""Says what a profile lacks, and which setting adds it."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median_low

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.assemble.coverage import cut_steps, folder_of, unrecorded_generation, unrecorded_rollouts
from rl_insight_tui.assemble.generation import engines_of
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import duration, numbered
from rl_insight_tui.formats.model import Kind, Label
from rl_insight_tui.formats.nsight.database import NAME as NSIGHT
from rl_insight_tui.frameworks.phases import ACTOR_UPDATE, ROLLOUT
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.frameworks.verl.paths import mini_batch_number
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.store.lane_names import name_lanes
from rl_insight_tui.store.run import Lane, Run

MISSING_ROLLOUT, PARTIAL_UPDATE = "missing_rollout", "partial_update"
_UPDATES = (ACTOR_UPDATE, "critic_update")


def missing_data(run: Run) -> Iterator[Problem]:
    yield from _missing_rollouts(run)
    yield from _missing_activities(run)
    yield from _late_captures(run)
    yield from _partial_updates(run)
    for (pool, step), share in cut_steps(run).items():
        message = (
            f"the profiler stopped in step {step}, after {share:.0%} of a step's usual kernels, "
            "so that step is left out of means and comparisons"
        )
        lane = next(lane for lane in run.lanes if lane.pool == pool)
        yield Problem(lane.captures[-1].path, "cut_step", 1, message, Severity.NOTE)


def _advised(run: Run, message: str, topic: str) -> str:
    return f"{message}. {advice}" if (advice := run.framework.hints.get(topic)) else message


def _missing_rollouts(run: Run) -> Iterator[Problem]:
    absent, windowed = unrecorded_rollouts(run), defaultdict[int, list[Lane]](list)
    unrecorded_ns: defaultdict[int, list[int]] = defaultdict(list)
    lacking = {(lane, step) for (_, step), lanes in absent.items() for lane in lanes}
    for lane, by_step in unrecorded_generation(run).items():
        for step, time_ns in by_step.items():
            unrecorded_ns[step].append(time_ns)
            if (lane, step) not in lacking:
                windowed[step].append(lane)
    steps_of: defaultdict[tuple[bool, tuple[Lane, ...]], list[int]] = defaultdict(list)
    for (_, step), lanes in absent.items():
        steps_of[False, tuple(lanes)].append(step)
    for step, lanes in windowed.items():
        steps_of[True, tuple(lanes)].append(step)
    has_engines = bool(engines_of(run.captures))
    # With one file for each stage, or trainers that never wait, no stretch of time shows what is missing.
    if not steps_of and ROLLOUT not in run.phases and ACTOR_UPDATE in run.phases and not run.options.filters:
        named = (c for c in run.captures if (c.facts.worker or c.facts.stage) and not c.summary.host_only)
        if not has_engines and (capture := next(named, None)):
            message = _advised(
                run, "only training was recorded, so nothing is known of rollout", "no_rollout"
            )
            yield Problem(
                capture.path.rpartition("/")[0] or capture.path, "no_rollout", 1, message, Severity.NOTE
            )
    for (is_window, group), steps in steps_of.items():
        where = f"{name_lanes(group)} in {numbered('step', steps)}"
        if is_window:
            message = (
                f"the rollout captures of {where} cover little of the wait for them, as with a token window"
            )
            topic = "token_window"
        else:
            message = f"no rollout capture of {where}"
            is_nsight = group[0].captures[0].summary.format.partition("-")[0] == NSIGHT.partition("-")[0]
            topic = "rollout_ranks" if has_engines else "no_rollout_nsight" if is_nsight else "no_rollout"
        if times_ns := [time_ns for step in steps for time_ns in unrecorded_ns[step]]:
            message += f", so {duration(median_low(times_ns))} of a step counts as not captured"
        yield Problem(
            folder_of(group[0]), MISSING_ROLLOUT, 1, _advised(run, message, topic), Severity.WARNING
        )


def _missing_activities(run: Run) -> Iterator[Problem]:
    """Names what is missing from workers whose framework chooses what the profiler records."""
    workers = [
        c for c in run.captures if c.facts.framework and c.facts.replica is None and c.summary.has_states
    ]
    if blind := [c for c in workers if c.summary.host_only and c.summary.identity.device_name]:
        message = "the device was not recorded, so the host's operators stand in for its work"
        message = _advised(run, message, "no_device")
        yield Problem(blind[0].path, "no_device_activity", len(blind), message, Severity.NOTE)
    bare = [c for c in workers if not (c.ranges.names or c.facts.stage or c.summary.host_only)]
    if bare and not _has_operators(bare[0]):
        message = "the host was not recorded, so there are no phases, and no gap has a cause"
        yield Problem(
            bare[0].path, "no_host_activity", len(bare), _advised(run, message, "no_host"), Severity.NOTE
        )


def _partial_updates(run: Run) -> Iterator[Problem]:
    if not (windows := [capture for capture in run.captures if _holds_part_of_an_update(capture)]):
        return
    numbers = {mini_batch_number(name) for capture in windows for name in set(capture.ranges.names)}
    known = {number for number in numbers if number is not None}
    which = f"only {len(known):,} of the mini-batches" if known else "only a part"
    message = (
        f"the profiler's schedule recorded {which} of the update, so the update and the step "
        "took at least as long as is shown, and every share is of the recorded part"
    )
    yield Problem(
        windows[0].path, PARTIAL_UPDATE, len(windows), _advised(run, message, "schedule"), Severity.WARNING
    )


def _holds_part_of_an_update(capture: Capture) -> bool:
    """Whether a capture holds only part of an update.

    A schedule leaves out the range of an update that began earlier, and cuts that of one that goes on. The
    torch profiler ends a range that is still open just after its own span.
    """
    if capture.facts.worker is None and not capture.facts.is_window:
        return False
    ranges, names = capture.ranges, set(capture.ranges.names)
    if updates := {name for name in names if known_stage(name) in _UPDATES}:
        ends_ns = (
            end_ns for name, end_ns in zip(ranges.names, ranges.ends_ns, strict=True) if name in updates
        )
        return max(ends_ns) > capture.summary.end_ns
    numbers = [number for number in map(mini_batch_number, names) if number is not None]
    return capture.facts.is_window or min(numbers, default=0) > 0


def _has_operators(capture: Capture) -> bool:
    with capture.stored() as shard:
        return any(label.kind is Kind.OPERATOR for label in shard.value(capture.summary.labels, list[Label]))


def _late_captures(run: Run) -> Iterator[Problem]:
    """Names a capture that opens while its peers wait. Under another clock it would also end later."""
    peers: defaultdict[tuple[object, ...], list[tuple[Lane, Capture]]] = defaultdict(list)
    for lane in run.lanes:
        workers = (c for c in lane.captures if c.facts.replica is None and len(lane.timeline.comm))
        for number, capture in enumerate(workers):
            peers[lane.pool, number, capture.facts.step, capture.facts.stage].append((lane, capture))
    for group in peers.values():
        start_ns, end_ns = median_low(c.start_ns for _, c in group), median_low(c.end_ns for _, c in group)
        capture = max((capture for _, capture in group), key=lambda capture: capture.start_ns)
        late_ns, ends_apart_ns = capture.start_ns - start_ns, abs(capture.end_ns - end_ns)
        if late_ns <= max(thresholds.LATE_CAPTURE_SHARE * (end_ns - start_ns), 2 * ends_apart_ns):
            continue
        waiting = sum(lane.timeline.comm.contains(capture.start_ns - run.origin_ns) for lane, _ in group)
        if 2 * waiting >= len(group):
            message = (
                f"it opens {duration(late_ns)} after the other ranks' captures, while they wait in a "
                "collective. Its profiler may have started slowly, so that wait is no proof of a slow rank"
            )
            yield Problem(capture.path, "late_capture", 1, message, Severity.NOTE)
