"""Where each version of verl, and each engine, puts a capture and what it calls its ranges."""

from datetime import UTC, datetime

from .events import Capture
from .faults import LOG_PROB, REF_LOG_PROB, ROLLOUT, UPDATE
from .scenario import Scenario

_METHOD_NAMES = {
    ROLLOUT: "generate_sequences",
    LOG_PROB: "compute_log_prob",
    REF_LOG_PROB: "compute_ref_log_prob",
    UPDATE: "update_actor",
}
_EXPORT_DELAY_NS = 1_500_000


def _worker(scenario: Scenario) -> str:
    if scenario.trainer in ("one_step_off", "fully_async"):
        return "actor"
    return "actor-rollout" if scenario.lora else "actor-rollout-ref"


def range_name(scenario: Scenario, phase: str) -> str:
    return phase if scenario.version == "0.9.1" else _METHOD_NAMES[phase]


def paths_hold_steps(scenario: Scenario) -> bool:
    if scenario.platform == "ascend":
        return scenario.is_before_0_8 and not scenario.discrete
    return scenario.version == "0.9.1"


def capture_path(scenario: Scenario, capture: Capture) -> str:
    """The capture's file, or its `*_ascend_pt` folder, relative to the profile root."""
    if scenario.platform == "ascend":
        process = capture.process
        name = f"{process.host}_{process.pid}_{_timestamp(capture.start_ns)}_ascend_pt"
        return f"{_ascend_parent(scenario, capture)}/{name}"
    if capture.process.replica is None:
        return _trainer_path(scenario, capture)
    return _engine_path(scenario, capture)


def _ascend_parent(scenario: Scenario, capture: Capture) -> str:
    if capture.process.replica is not None:
        return f"agent_loop_rollout_replica_{capture.process.replica}"
    if capture.phase:
        return capture.phase
    if scenario.is_before_0_8:
        return f"{capture.step}/e2e"
    return "train" if scenario.version == "0.9.1" else "e2e"


def _trainer_path(scenario: Scenario, capture: Capture) -> str:
    rank, pid, time = capture.process.rank, capture.process.pid, _timestamp(capture.start_ns)
    if scenario.version == "0.6.1":
        return f"prof_start_0_end_1_rank_{rank}.json"
    if scenario.version == "0.7.0":
        return f"prof_rank-{rank}.json.gz"
    scope = capture.phase or ("train" if scenario.version == "0.9.1" else "e2e")
    if scenario.version == "0.8.0":
        return f"{scope}/prof_rank-{rank}_{pid}_{time}.json.gz"
    size = scenario.tensor_parallel
    stage, place = divmod(rank, scenario.ranks // scenario.pipeline_stages)
    parallel = f"_tp{place % size}-pp{stage}-dp{place // size}" if size * scenario.pipeline_stages > 1 else ""
    who = f"rank{rank}-of-{scenario.ranks}{parallel}_pid{pid}_{time}"
    label = scope.replace("_", "-")
    if scenario.version == "0.9.0":
        return f"{scope}/{_worker(scenario)}_{label}_{who}.json.gz"
    return f"{_worker(scenario)}_{label}_step{capture.step}_{who}.json.gz"


def _engine_path(scenario: Scenario, capture: Capture) -> str:
    process = capture.process
    rank = process.own_rank
    suffix = f"{capture.end_ns + _EXPORT_DELAY_NS}.pt.trace.json.gz"
    name = {
        "vllm": f"dp0_pp0_tp{rank}_dcp0_ep0_rank{rank}.{suffix}",
        "vllm-instance": f"{0x5EED0 + (process.replica or 0):x}-rank-{rank}.{suffix}",
        "vllm-host": f"{process.host}_{process.pid}.{suffix}",
        "sglang": f"{capture.start_ns / 1e9:.6f}-TP-{rank}.trace.json.gz",
    }[scenario.rollout_engine]
    if not scenario.relocate_results:
        return f"agent_loop_rollout_replica_{process.replica}/{name}"
    # verl can work out the global rank only from a name that holds the local one.
    global_rank = "" if scenario.rollout_engine == "vllm-host" else f"-globalrank{process.rank}"
    return f"rollout-replica{process.replica}{global_rank}_{name}"


def _timestamp(time_ns: int) -> str:
    """The hosts' local time is UTC, so that the names do not depend on where the simulator runs."""
    seconds, rest_ns = divmod(time_ns, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y%m%d%H%M%S}{rest_ns // 10**6:03d}"
