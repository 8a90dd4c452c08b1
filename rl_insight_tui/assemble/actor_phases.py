"""Steps and phases of Ray actors, from their calls. A step is one of the algorithm's `train` calls."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median_low

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import NO_TIME, Intervals, ints
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.formats.model import RecordedRange
from rl_insight_tui.formats.ray.processes import ATTACHMENT, Facts, TimedCall
from rl_insight_tui.frameworks.phases import EVALUATION, LEARNING, SAMPLING, SHUT_DOWN, START_UP, WEIGHT_SYNC
from rl_insight_tui.frameworks.rllib.actors import APPLY, MAIN_PHASES, TRAIN_METHODS, Role, phase_of_method
from rl_insight_tui.loader.capture import Capture

Ranges = dict[Capture, list[RecordedRange]]


@memoize
def facts_of(capture: Capture) -> Facts:
    return capture.attachments.read(ATTACHMENT, Facts)[0]


def actor_ranges(captures: Sequence[Capture]) -> Ranges:
    """Returns the actors' phases, on each capture's own clock. An export has its phases already."""
    actors = [
        c for c in captures if ATTACHMENT in c.summary.attachments and not c.summary.identity.export_origin
    ]
    algorithms = {facts_of(c).trial: c for c in actors if facts_of(c).role is Role.ALGORITHM}
    found: Ranges = {}
    for (_, trial), own in grouped(actors, lambda c: (c.source, facts_of(c).trial)).items():
        # Of two forms of one timeline, the algorithm's may be the other file's.
        algorithm = next((c for c in own if facts_of(c).role is Role.ALGORITHM), algorithms.get(trial))
        trains = [c for c in facts_of(algorithm).calls if c.method in TRAIN_METHODS] if algorithm else []
        members = {c: list(_member_phases(facts_of(c), trains)) for c in own if c is not algorithm}
        if algorithm in own:
            members[algorithm] = list(_algorithm_phases(trains, members))
        for capture, phases in members.items():
            ranges = (*phases, *_steps(capture.summary.start_ns, capture.summary.end_ns, trains))
            found[capture] = [each for each in ranges if each.end_ns > each.start_ns]
    return found


def _steps(start_ns: int, end_ns: int, trains: list[TimedCall]) -> list[RecordedRange]:
    if not trains:  # so that no steps are read into the order of calls
        return [RecordedRange(None, start_ns, end_ns)]
    return [
        RecordedRange(START_UP, start_ns, trains[0].start_ns),
        RecordedRange(SHUT_DOWN, trains[-1].end_ns, end_ns),
        *(RecordedRange(None, train.start_ns, train.end_ns, step) for step, train in enumerate(trains, 1)),
    ]


def _member_phases(actor: Facts, trains: list[TimedCall]) -> Iterator[RecordedRange]:
    starts_ns = [train.start_ns for train in trains]
    by_step: defaultdict[int | None, list[TimedCall]] = defaultdict(list)
    for call in actor.calls:
        # By the middle, since another host's clock may put the start just before its step.
        middle_ns = (call.start_ns + call.end_ns) // 2
        if not trains:
            by_step[None].append(call)
        elif trains[0].start_ns <= middle_ns < trains[-1].end_ns:
            by_step[bisect_right(starts_ns, middle_ns)].append(call)
    applies_ns = (sorted(call.own_ns for call in own if call.method == APPLY) for own in by_step.values())
    # With no steps to take the longest from, about one call in five is the main one.
    longest_ns = [own[-1] if trains else own[len(own) * 9 // 10] for own in applies_ns if own]
    long_ns = thresholds.LONG_CALL_SHARE * median_low(longest_ns or [0])
    named = {method: phase_of_method(actor.role, method) for method in {call.method for call in actor.calls}}
    main = MAIN_PHASES.get(actor.role)
    for step, calls in by_step.items():
        for call in calls:
            name, start_ns, end_ns = named[call.method], call.start_ns, call.end_ns
            if main and call.method == APPLY:
                name = main if main not in named.values() and call.own_ns >= long_ns else WEIGHT_SYNC
            if step:
                train = trains[step - 1]
                if start_ns >= train.end_ns:
                    continue  # between iterations
                start_ns, end_ns = max(start_ns, train.start_ns), min(end_ns, train.end_ns)
            yield RecordedRange(name or call.method, start_ns, end_ns, step)


def _algorithm_phases(trains: list[TimedCall], members: Ranges) -> Iterator[RecordedRange]:
    """Yields the algorithm's phases.

    It is in the phase that it waits for, and does itself what no actor does.
    """
    working = (each for c, own in members.items() if facts_of(c).role in MAIN_PHASES for each in own)
    calls = grouped(working, lambda each: (each.step, each.name))
    has_learner = any(facts_of(capture).role is Role.LEARNER for capture in members)
    for step, train in enumerate(trains, 1):
        sampling, learning, sync, evaluation = (
            Intervals.covering(calls.get((step, name), ()))
            for name in (SAMPLING, LEARNING, WEIGHT_SYNC, EVALUATION)
        )
        if not len(sampling) and not len(learning):
            yield RecordedRange("train", train.start_ns, train.end_ns, step)
            continue
        # Evaluation that runs beside training is not what the algorithm waits for.
        alone = NO_TIME if len(evaluation & sampling) else evaluation
        if not has_learner:
            learning = _local_learning(sampling, Intervals.union([sync, alone]), train.end_ns)
        begins = sorted(
            [(start_ns, EVALUATION) for start_ns in (alone - learning).starts.tolist()]
            + [(start_ns, SAMPLING) for start_ns in (sampling - learning).starts.tolist()]
            + [(start_ns, LEARNING) for start_ns in learning.starts.tolist()]
            + [(start_ns, WEIGHT_SYNC) for start_ns in (sync - learning - sampling).starts.tolist()]
        )
        name, from_ns = SAMPLING, train.start_ns
        for start_ns, following in begins:
            if following != name and (following != WEIGHT_SYNC or name == LEARNING):
                yield RecordedRange(name, from_ns, start_ns, step)
                name, from_ns = following, start_ns
        yield RecordedRange(name, from_ns, train.end_ns, step)


def _local_learning(sampling: Intervals, sync: Intervals, end_ns: int) -> Intervals:
    """Returns the longest interval after each round of sampling in which no runner has a call."""
    rests = Intervals.of(sampling.starts[:1], [end_ns]) - sampling - sync
    longest: dict[int, tuple[int, int]] = {}
    rounds = sampling.ends.searchsorted(rests.starts, "right").tolist()
    for number, start_ns, until_ns in zip(rounds, rests.starts.tolist(), rests.ends.tolist(), strict=True):
        longest[number] = max(longest.get(number, (0, 0)), (until_ns - start_ns, start_ns))
    lengths_ns, starts_ns = ints(list(longest.values())).reshape(-1, 2).T
    # A batch may take several rounds, with only a moment between them.
    keep = lengths_ns >= thresholds.LONG_CALL_SHARE * lengths_ns.max(initial=0)
    return Intervals.of(starts_ns[keep], (starts_ns + lengths_ns)[keep])
