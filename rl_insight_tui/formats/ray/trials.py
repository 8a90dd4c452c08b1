"""Which processes of a Ray timeline work for which algorithm."""

from dataclasses import dataclass, field

import numpy as np

from rl_insight_tui.base.intervals import ints
from rl_insight_tui.formats.ray.processes import WAITS, Process
from rl_insight_tui.frameworks.rllib.actors import Role, evaluators, is_run_by_tune


@dataclass
class Trial:
    """An algorithm and the processes that work for it. With no algorithm, there are no steps."""

    algorithm: Process | None
    members: list[Process] = field(default_factory=list)


def find_trials(processes: list[Process]) -> list[Trial]:
    """Also gives the algorithms their role."""
    algorithms = [process for process in processes if process.trains and process.role is Role.OTHER]
    if len(algorithms) > 1 and not any(process.role is Role.RUNNER for process in processes):
        algorithms = [each for each in algorithms if is_run_by_tune(each.methods)]  # or it is a plain pool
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
        if trial.algorithm:
            _mark_evaluators(trial.algorithm, trial.members)
    return trials


def _mark_evaluators(algorithm: Process, members: list[Process]) -> None:
    firsts = {process: process.calls[0] for process in members if process.role is Role.RUNNER}
    built_ns = {p: (c.span.start_ns, c.span.end_ns) for p, c in firsts.items() if c.method == "__init__"}
    waits_ns = [(span.start_ns, span.end_ns) for span in algorithm.spans if span.category in WAITS]
    for process in evaluators(built_ns, waits_ns, algorithm.trains[0].start_ns):
        process.role = Role.EVALUATOR
