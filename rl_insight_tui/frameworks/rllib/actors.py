"""RLlib's actors in a Ray timeline: which class has which role, and which phase each call serves."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from enum import StrEnum
from typing import TypeVar

from rl_insight_tui.frameworks import thresholds
from rl_insight_tui.frameworks.phases import EVALUATION, LEARNING, SAMPLING, START_UP, WEIGHT_SYNC

_Actor = TypeVar("_Actor", bound=Hashable)


class Role(StrEnum):
    ALGORITHM = "algorithm"
    RUNNER = "runner"
    LEARNER = "learner"
    EVALUATOR = "evaluator"
    DRIVER = "driver"
    OTHER = "other"


TRAIN_METHODS = ("train", "train_buffered")  # each call is a step
APPLY = "apply"  # nearly every call is sent under this name, so its length has to tell its phase
MAIN_PHASES = {Role.RUNNER: SAMPLING, Role.LEARNER: LEARNING, Role.EVALUATOR: EVALUATION}
_SAMPLES = ("sample", "sample_with_count", "sample_get_state_and_metrics", "par_iter_next", "collect_data")
_METHOD_PHASES = {
    Role.RUNNER: dict.fromkeys(_SAMPLES, SAMPLING) | dict.fromkeys(("set_weights", "set_state"), WEIGHT_SYNC),
    Role.LEARNER: dict.fromkeys(("update", "get_grads", "step"), LEARNING)
    | dict.fromkeys(("set_weights", "get_state"), WEIGHT_SYNC),
}
_WRAPPER = "_WrappedExecutable"  # Ray Train's class around a learner, whose name no user knows
_POOLS = {
    "SingleAgentEnvRunner": "EnvRunner",
    "MultiAgentEnvRunner": "EnvRunner",
    "CWorker": "collection",
    "GWorker": "gradient",
}


def role_of(class_name: str, methods: Collection[str]) -> Role:
    if class_name.endswith(("EnvRunner", "RolloutWorker")) or class_name == "CWorker":
        return Role.RUNNER
    # Ray Train wraps any class this way, and RLlib's learners are those that it calls `apply` on.
    if class_name == "GWorker" or (class_name == _WRAPPER and APPLY in methods):
        return Role.LEARNER
    return Role.OTHER


def is_run_by_tune(methods: Collection[str]) -> bool:
    return "get_auto_filled_metrics" in methods and any(method in methods for method in TRAIN_METHODS)


def shown_class(class_name: str, role: Role) -> str:
    return "Learner" if role is Role.LEARNER and class_name == _WRAPPER else class_name


def pool_of(class_name: str, role: Role) -> str:
    return EVALUATION if role is Role.EVALUATOR else _POOLS.get(class_name, shown_class(class_name, role))


def phase_of_method(role: Role, method: str) -> str | None:
    return START_UP if method == "__init__" else _METHOD_PHASES.get(role, {}).get(method)


def evaluators(
    built_ns: Mapping[_Actor, tuple[int, int]], waits_ns: Sequence[tuple[int, int]], first_step_ns: int
) -> list[_Actor]:
    """The algorithm waits for its training runners before it builds those that evaluate.

    `built_ns` is each runner's `__init__` call, and `waits_ns` are the algorithm's waits.
    """
    first_ns = min((end_ns for _, end_ns in built_ns.values()), default=-1)
    heard_ns = next((end_ns for start_ns, end_ns in waits_ns if start_ns <= first_ns <= end_ns), None)
    if heard_ns is None:
        return []
    ready_ns = max(end_ns for start_ns, end_ns in built_ns.values() if start_ns <= heard_ns)
    if not 0 <= heard_ns - ready_ns <= thresholds.ANSWER_NS:  # the wait timed out
        return []
    return [runner for runner, (start_ns, _) in built_ns.items() if heard_ns < start_ns < first_step_ns]
