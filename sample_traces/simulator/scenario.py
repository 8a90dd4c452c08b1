"""What to simulate: the cluster, verl's version and settings, and the faults."""

from dataclasses import dataclass
from typing import Literal, get_args

from .faults import (
    CRITIC_UPDATE,
    LOG_PROB,
    REF_LOG_PROB,
    ROLLOUT,
    TRAINING_PHASES,
    UPDATE,
    VALUES,
    Bubble,
    ClockSkew,
    ExposedComm,
    Fault,
    Imbalance,
    LaunchBound,
    LongTail,
    SlowStep,
    Stall,
    StarvedPool,
    Straggler,
)

Version = Literal["0.6.1", "0.7.0", "0.8.0", "0.9.0", "0.9.1"]
Platform = Literal["cuda", "ascend"]
AscendExport = Literal["mixed", "text", "db"]
Engine = Literal["vllm", "vllm-instance", "vllm-host", "sglang", "worker"]
Placement = Literal["colocated", "separate"]
Trainer = Literal["sync", "colocate_async", "separate_async", "one_step_off", "fully_async"]
EngineCapture = Literal["rollout", "none", "window", "step"]
NcclMetadata = Literal["new", "old"]


@dataclass(frozen=True)
class Detail:
    """How finely the work is cut. It sets the number of events, not the length of a step."""

    layers: int = 2
    micro_batches: int = 2
    decode_iterations: int = 12


@dataclass(frozen=True, kw_only=True)
class Scenario:
    seed: int = 0
    ranks: int = 4
    hosts: int = 1
    steps: int = 2
    first_step: int = 1
    # About the length of a healthy colocated step. Healthy runs stay healthy down to some 200 ms.
    step_ns: int = 500_000_000
    version: Version = "0.9.1"
    discrete: bool = False
    platform: Platform = "cuda"
    # "mixed" is what current verl writes: SQLite for trainers, text for rollout engines.
    ascend_export: AscendExport = "mixed"
    # vLLM's file names, newest first: "vllm", "vllm-instance", "vllm-host". "worker" generates inside
    # the trainer's process. None takes "vllm" where the version profiles engines, else "worker".
    engine: Engine | None = None
    replica_size: int = 1
    relocate_results: bool = False
    # A separate pool has as many ranks and hosts as the trainer, and generates one step ahead of it.
    placement: Placement = "colocated"
    # The last three need placement="separate". "one_step_off" never records its engines.
    trainer: Trainer = "sync"
    # The updates in a step of "separate_async", and in a parameter version of "fully_async".
    rounds: int = 4
    # What a colocated engine records: its rollout, nothing, a window of tokens, or the whole step.
    engine_capture: EngineCapture = "rollout"
    # The share of `step_ns` in which colocated engines write their files, while the trainers wait.
    engine_export_share: float = 0
    # PPO's critic, with its own profiler off or on.
    critic: Literal["unprofiled", "profiled"] | None = None
    # The reference pass is then the actor's log-prob pass again.
    lora: bool = False
    pipeline_stages: int = 1
    tensor_parallel: int = 1
    # "old" kernels name no group, and the file has no pg_config.
    nccl_metadata: NcclMetadata = "new"
    # Kineto writes `host_name` only from March 2026.
    host_name_in_trace: bool = True
    # An engine profiles a whole replica if any of its ranks is listed.
    profiled_ranks: tuple[int, ...] | None = None
    # Standard deviation of a kernel's duration, as a share of it.
    jitter: float = 0.02
    # The chance that a rank's prefetch of the next layer begins only half-way through this one.
    late_prefetch_share: float = 0
    # One offset per host, trainers first; missing ones are 0. These are not reported as faults.
    clock_offsets_ns: tuple[int, ...] = ()
    # Share of the last decode iterations that the device is busy.
    final_decode_busy_share: float = 0.7
    detail: Detail = Detail()
    faults: tuple[Fault, ...] = ()

    def __post_init__(self) -> None:
        self._check_choices()
        self._check_sizes()
        self._check_layout()
        self._check_trainer()
        for fault in self.faults:
            self._check_fault(fault)

    @property
    def step_numbers(self) -> range:
        return range(self.first_step, self.first_step + self.steps)

    @property
    def training_phases(self) -> tuple[str, ...]:
        log_probs = (
            () if self.trainer == "fully_async" else (LOG_PROB, LOG_PROB if self.lora else REF_LOG_PROB)
        )
        return *log_probs, *((VALUES, CRITIC_UPDATE) if self.critic else ()), UPDATE

    @property
    def keeps_batch_full(self) -> bool:
        """New requests take the place of those that finish."""
        return self.trainer in ("colocate_async", "separate_async", "fully_async")

    @property
    def is_before_0_8(self) -> bool:
        return self.version in ("0.6.1", "0.7.0")

    @property
    def captures_update_only(self) -> bool:
        """Early verl drives the torch profiler from the update loop: one file a rank, with no ranges."""
        return self.is_before_0_8 and self.platform == "cuda"

    @property
    def rollout_engine(self) -> Engine:
        return self.engine or ("worker" if self.is_before_0_8 else "vllm")

    def clock_offset_ns(self, host: int) -> int:
        usual_ns = self.clock_offsets_ns[host] if host < len(self.clock_offsets_ns) else 0
        return usual_ns + sum(f.offset_ns for f in self.faults if isinstance(f, ClockSkew) and f.host == host)

    def _check_choices(self) -> None:
        for value, choices in (
            (self.version, get_args(Version)),
            (self.platform, get_args(Platform)),
            (self.ascend_export, get_args(AscendExport)),
            (self.rollout_engine, get_args(Engine)),
            (self.placement, get_args(Placement)),
            (self.trainer, get_args(Trainer)),
            (self.engine_capture, get_args(EngineCapture)),
            (self.nccl_metadata, get_args(NcclMetadata)),
        ):
            _require(value in choices, f"{value!r} is not one of {choices}")

    def _check_sizes(self) -> None:
        _require(1 <= self.ranks <= 1024, "ranks must be 1 to 1024")
        _require(1 <= self.hosts <= self.ranks, "hosts must be 1 to ranks")
        _require(self.steps >= 1, "steps must be at least 1")
        _require(min(vars(self.detail).values()) >= 1, "every count in detail must be at least 1")
        for name, size in (("replica_size", self.replica_size), ("tensor_parallel", self.tensor_parallel)):
            _require(size >= 1 and self.ranks % size == 0, f"{name} must divide ranks")
        _require(all(0 <= r < self.ranks for r in self.profiled_ranks or ()), "no such profiled rank")

    def _check_layout(self) -> None:
        has_engine = self.rollout_engine != "worker"
        _require(not (has_engine and self.is_before_0_8), f"verl {self.version} profiles no engine")
        _require(
            not (self.discrete and self.captures_update_only),
            f"verl {self.version} has no discrete mode for the torch profiler",
        )
        _require(has_engine or self.placement == "colocated", "a separate pool needs a rollout engine")
        _require(
            not self.relocate_results or (self.version, self.platform) == ("0.9.1", "cuda"),
            "relocate_results needs verl 0.9.1 and the torch profiler",
        )

    def _check_trainer(self) -> None:
        has_pool = self.trainer in ("separate_async", "one_step_off", "fully_async")
        if self.trainer != "sync":
            _require(has_pool == (self.placement == "separate"), f"{self.trainer} has another placement")
            _require(self.rollout_engine != "worker", f"{self.trainer} needs a rollout engine")
        if self.engine_capture != "rollout" or self.engine_export_share:
            _require(self.rollout_engine != "worker", "no engine is profiled")
            _require(
                self.placement == "colocated" or self.engine_capture == "none", "needs colocated engines"
            )
        has_inner_ranges = (self.version, self.platform, self.discrete) == ("0.9.1", "cuda", False)
        _require(
            has_inner_ranges or not self.critic, "a critic shows only in a whole-step torch trace of 0.9.1"
        )
        if self.pipeline_stages > 1:
            _require(self.ranks % self.pipeline_stages == 0, "pipeline_stages must divide ranks")
            _require(self.tensor_parallel == 1, "a pipeline is simulated without tensor parallelism")
            _require(self.detail.micro_batches >= self.pipeline_stages, "a pipeline needs more micro-batches")

    def _check_fault(self, fault: Fault) -> None:
        phase = getattr(fault, "phase", getattr(fault, "before", None))
        _require(phase not in TRAINING_PHASES or phase in self.training_phases, f"{fault}: no such phase")
        if self.keeps_batch_full:
            _require(not isinstance(fault, LongTail) and phase != ROLLOUT, f"{fault}: no rollout drains")
            _require(getattr(fault, "waiting", "train") == "train", f"{fault}: the engines never wait")
        if self.pipeline_stages > 1:
            _require(
                not isinstance(fault, Stall | ExposedComm | Imbalance),
                f"{fault}: not simulated in a pipeline",
            )
        _require(set(fault.steps or ()) <= set(self.step_numbers), f"{fault}: no such step")
        if isinstance(fault, LongTail | Straggler | Stall):
            _require(0 <= fault.rank < self.ranks, f"{fault}: no such rank")
        if isinstance(fault, LaunchBound):
            _require(all(0 <= r < self.ranks for r in fault.ranks or ()), f"{fault}: no such rank")
        if isinstance(fault, Straggler | Imbalance | LaunchBound | ExposedComm):
            _require(fault.phase in (None, *TRAINING_PHASES), f"{fault}: not a training phase")
        if isinstance(fault, Stall | SlowStep):
            _require(fault.phase in (None, ROLLOUT, *TRAINING_PHASES), f"{fault}: no such phase")
        if isinstance(fault, Bubble):
            _require(fault.before in TRAINING_PHASES, f"{fault}: not a training phase")
        if isinstance(fault, LongTail):
            _require(self.ranks > self.replica_size, f"{fault}: needs two replicas")
        if isinstance(fault, ExposedComm):
            _require(self.ranks > self.tensor_parallel, f"{fault}: needs two data-parallel ranks")
        if isinstance(fault, StarvedPool):
            _require(self.placement == "separate", f"{fault}: needs placement='separate'")
        if isinstance(fault, ClockSkew):
            pools = 2 if self.placement == "separate" else 1
            _require(0 <= fault.host < self.hosts * pools, f"{fault}: no such host")


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)
