"""Steps and phases of a Ray timeline. RLlib sends nearly all calls as `apply`, so phases are inferred."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median_low

import numpy as np

from rl_insight_tui.base.intervals import NO_TIME, Intervals, ints
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.model import RecordedRange
from rl_insight_tui.formats.ray.processes import WAITS, Call, Process, Role, Span
from rl_insight_tui.frameworks.phases import EVALUATION, LEARNING, SAMPLING, SHUT_DOWN, START_UP, WEIGHT_SYNC

_NAMED = {
    Role.RUNNER: dict.fromkeys(
        ("sample", "sample_with_count", "sample_get_state_and_metrics", "par_iter_next", "collect_data"),
        SAMPLING,
    )
    | dict.fromkeys(("set_weights", "set_state"), WEIGHT_SYNC),
    Role.LEARNER: dict.fromkeys(("update", "get_grads", "step"), LEARNING)
    | dict.fromkeys(("set_weights", "get_state"), WEIGHT_SYNC),
}
_MAIN_PHASE = {Role.RUNNER: SAMPLING, Role.LEARNER: LEARNING, Role.EVALUATOR: EVALUATION}
_ANSWER_NS = 1_000_000_000  # from a runner being built to the algorithm hearing of it
_LONG_SHARE = 0.2  # of a lane's usual longest `apply` in a step


@dataclass
class Trial:
    """An algorithm and the processes that work for it. With no algorithm, there are no steps."""

    algorithm: Process | None
    members: list[Process] = field(default_factory=list)


def is_run_by_tune(process: Process) -> bool:
    return bool(process.trains) and "get_auto_filled_metrics" in process.methods


def find_trials(processes: list[Process]) -> list[Trial]:
    """Also gives the algorithms their role."""
    algorithms = [process for process in processes if process.trains and process.role is Role.OTHER]
    if len(algorithms) > 1 and not any(process.role is Role.RUNNER for process in processes):
        algorithms = list(filter(is_run_by_tune, algorithms))  # or a plain pool with a method of that name
    for algorithm in algorithms:
        algorithm.role = Role.ALGORITHM
    trials = [Trial(algorithm) for algorithm in algorithms] or [Trial(None)]
    submits_ns = [
        np.sort(
            [
                span.start_ns
                for span in (*each.trains, *(s for s in each.spans if s.category == "submit_task"))
            ]
        )
        for each in (algorithms if len(algorithms) > 1 else ())
    ]
    for process in processes:
        if process.role is not Role.ALGORITHM:
            # No span names its caller, but a call starts just after its caller has submitted it.
            starts_ns = ints([call.span.start_ns for call in process.calls] or [process.start_ns])
            lags_ns = [
                np.quantile(
                    abs(starts_ns - sent_ns[(sent_ns.searchsorted(starts_ns, "right") - 1).clip(0)]), 0.25
                )
                for sent_ns in submits_ns
            ]
            trials[int(np.argmin(lags_ns)) if lags_ns else 0].members.append(process)
    for trial in trials:
        _mark_evaluators(trial)
    return trials


def _mark_evaluators(trial: Trial) -> None:
    """RLlib waits for its training runners before it builds those that evaluate, which do other work."""
    built = {
        process: process.calls[0].span
        for process in trial.members
        if process.role is Role.RUNNER and process.calls[0].method == "__init__"
    }
    if not trial.algorithm or not built:
        return
    first_ns = min(span.end_ns for span in built.values())
    waits = (span for span in trial.algorithm.spans if span.category in WAITS)
    heard_ns = next((span.end_ns for span in waits if span.start_ns <= first_ns <= span.end_ns), None)
    if heard_ns is None:
        return
    ready_ns = max(span.end_ns for span in built.values() if span.start_ns <= heard_ns)
    if 0 <= heard_ns - ready_ns <= _ANSWER_NS:  # or the wait timed out
        for process, span in built.items():
            if heard_ns < span.start_ns < trial.algorithm.trains[0].start_ns:
                process.role = Role.EVALUATOR


def label_calls(trial: Trial) -> dict[Process, list[RecordedRange]]:
    trains = trial.algorithm.trains if trial.algorithm else []
    recorded = {process: list(_member_phases(process, trains)) for process in trial.members}
    if trial.algorithm:
        recorded[trial.algorithm] = list(_algorithm_phases(trial.algorithm, recorded))
    for process, own in recorded.items():
        if trains:
            own.append(RecordedRange(START_UP, process.start_ns, trains[0].start_ns))
            own.append(RecordedRange(SHUT_DOWN, trains[-1].end_ns, process.end_ns))
            own += [RecordedRange(None, t.start_ns, t.end_ns, step) for step, t in enumerate(trains, 1)]
        else:  # so that no steps are read into the order of calls
            own.append(RecordedRange(None, process.start_ns, process.end_ns))
        own[:] = [each for each in own if each.end_ns > each.start_ns]
    return recorded


def _member_phases(process: Process, trains: list[Span]) -> Iterator[RecordedRange]:
    starts_ns = [train.start_ns for train in trains]
    by_step: defaultdict[int | None, list[Call]] = defaultdict(list)
    for call in process.calls:
        # By the middle, since another host's clock may put the start just before its step.
        middle_ns = (call.span.start_ns + call.span.end_ns) // 2
        if not trains:
            by_step[None].append(call)
        elif trains[0].start_ns <= middle_ns < trains[-1].end_ns:
            by_step[bisect_right(starts_ns, middle_ns)].append(call)
    applies_ns = {
        step: sorted(call.own_ns for call in calls if call.method == "apply")
        for step, calls in by_step.items()
    }
    # With no steps to take the longest from, about one call in five is the main one.
    longest_ns = [own[-1] if trains else own[len(own) * 9 // 10] for own in applies_ns.values() if own]
    long_ns = _LONG_SHARE * median_low(longest_ns or [0])
    named, main = _NAMED.get(process.role, {}), _MAIN_PHASE.get(process.role)
    hides_main = not any(named.get(method) == main for method in process.methods)
    for step, calls in by_step.items():
        for call in calls:
            name = START_UP if call.method == "__init__" else named.get(call.method)
            if main and call.method == "apply":
                name = main if hides_main and call.own_ns >= long_ns else WEIGHT_SYNC
            start_ns, end_ns = call.span.start_ns, call.span.end_ns
            if step:
                train = trains[step - 1]
                if start_ns >= train.end_ns:
                    continue  # between iterations
                start_ns, end_ns = max(start_ns, train.start_ns), min(end_ns, train.end_ns)
            yield RecordedRange(name or printable(call.method), start_ns, end_ns, step)


def _algorithm_phases(
    algorithm: Process, members: dict[Process, list[RecordedRange]]
) -> Iterator[RecordedRange]:
    """The algorithm is in the phase that it waits for, and does itself what no actor does."""
    by_step: defaultdict[int | None, list[RecordedRange]] = defaultdict(list)
    for process, own in members.items():
        for each in own if process.role in _MAIN_PHASE else ():
            by_step[each.step].append(each)
    has_learner = any(process.role is Role.LEARNER for process in members)
    for step, train in enumerate(algorithm.trains, 1):
        sampling, learning, sync, evaluation = (
            Intervals.of(
                *ints([(s.start_ns, s.end_ns) for s in by_step[step] if s.name == name]).reshape(-1, 2).T
            )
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
    """After each round of sampling, the longest stretch in which no runner has a call."""
    rests = Intervals.of(sampling.starts[:1], [end_ns]) - sampling - sync
    longest: dict[int, tuple[int, int]] = {}
    rounds = sampling.ends.searchsorted(rests.starts, "right").tolist()
    for number, start_ns, until_ns in zip(rounds, rests.starts.tolist(), rests.ends.tolist(), strict=True):
        longest[number] = max(longest.get(number, (0, 0)), (until_ns - start_ns, start_ns))
    lengths_ns, starts_ns = ints(list(longest.values())).reshape(-1, 2).T
    # A batch may take several rounds, with only a moment between them.
    keep = lengths_ns >= _LONG_SHARE * lengths_ns.max(initial=0)
    return Intervals.of(starts_ns[keep], (starts_ns + lengths_ns)[keep])
