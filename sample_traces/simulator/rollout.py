"""Generation: one prefill, then decode iterations that thin out as sequences finish."""

from . import kernels
from .faults import ROLLOUT, LongTail
from .ledger import Ledger
from .scenario import Scenario
from .worker import Team, annotate

_SEQUENCES = 256
_PREFILL_SHARE = 0.08
# No sequence ends this early, so the batch is still full.
_FULL_BATCH_SHARE = 0.3
_FULL_BUSY_SHARE = 0.99
_ALL_REDUCE_SHARE = 0.002
_SAMPLE_SHARE = 0.05
# A replica's finishing time averages over many kernels, so it varies less than one kernel does.
_FINISH_JITTER_SCALE = 0.1


def generate(scenario: Scenario, ledger: Ledger, replica: Team, step: int, duration_ns: float) -> None:
    duration_ns = replica.members[0].jittered(duration_ns, _FINISH_JITTER_SCALE)
    iterations = scenario.detail.decode_iterations
    iteration_ns = int(duration_ns * (1 - _PREFILL_SHARE) / iterations)
    deadline_ns = max(worker.now_ns for worker in replica.members) + int(duration_ns * _PREFILL_SHARE)
    with annotate(replica.members, _range_name(scenario, _SEQUENCES, is_prefill=True)):
        _forward(replica, kernels.FORWARD, duration_ns * _PREFILL_SHARE * _FULL_BUSY_SHARE)

    for index in range(iterations):
        if index == iterations // 2:
            deadline_ns += ledger.stall(replica.members, step, ROLLOUT)
        deadline_ns += iteration_ns
        progress = (index + 1) / iterations
        running_share = min(1.0, (1 - progress) / (1 - _FULL_BATCH_SHARE))
        if scenario.keeps_batch_full:
            running_share = 1.0
        _decode(scenario, replica, running_share, iteration_ns, deadline_ns)

    for fault in ledger.due(LongTail, step):
        if any(worker.process.rank == fault.rank for worker in replica.members):
            tail_start_ns = deadline_ns
            extra_iterations = max(1, round(duration_ns * fault.extra_share / iteration_ns))
            extra_iteration_ns = int(duration_ns * fault.extra_share / extra_iterations)
            for _ in range(extra_iterations):
                deadline_ns += extra_iteration_ns
                _decode(scenario, replica, 0.0, extra_iteration_ns, deadline_ns)
            ledger.note(fault, replica.members, step, ROLLOUT, tail_start_ns, replica.members[0].done_ns)


def _decode(
    scenario: Scenario, replica: Team, running_share: float, iteration_ns: int, deadline_ns: int
) -> None:
    """Iterations keep their pace; with fewer sequences the scheduler takes more of each."""
    floor = scenario.final_decode_busy_share
    busy_ns = iteration_ns * (floor + (_FULL_BUSY_SHARE - floor) * running_share)
    for worker in replica.members:
        worker.wait_until(deadline_ns - int(busy_ns))
    sequences = max(1, round(_SEQUENCES * running_share))
    with annotate(replica.members, _range_name(scenario, sequences, is_prefill=False)):
        _forward(replica, kernels.DECODE, busy_ns)


def _forward(replica: Team, layer: kernels.Layer, busy_ns: float) -> None:
    layer_ns = busy_ns * (1 - _SAMPLE_SHARE - _ALL_REDUCE_SHARE)
    for worker in replica.members:
        for kernel, share in layer:
            # One simulated kernel stands for that kernel in every layer, which evens out the noise.
            worker.launch(kernel, worker.jittered(layer_ns * share, scale=0.25))
    replica.run(kernels.ALL_REDUCE, busy_ns * _ALL_REDUCE_SHARE)
    for worker in replica.members:
        worker.launch(kernels.SAMPLE, worker.jittered(busy_ns * _SAMPLE_SHARE))
        worker.synchronize("aten::_to_copy")


def _range_name(scenario: Scenario, sequences: int, is_prefill: bool) -> str | None:
    tokens = sequences * 512
    if scenario.rollout_engine == "worker":
        return None
    if scenario.rollout_engine == "sglang":
        return f"step[EXTEND bs={sequences} toks={tokens}]" if is_prefill else f"step[DECODE bs={sequences}]"
    if is_prefill:
        return f"execute_context_{sequences}({tokens})_generation_0(0)"
    return f"execute_context_0(0)_generation_{sequences}({sequences})"
