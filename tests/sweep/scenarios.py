"""One scenario per seed. The seed picks the planted kinds in turn, and everything else at random."""

import random
from dataclasses import replace

import simulator as sim
from simulator.faults import ROLLOUT, TRAINING_PHASES

MS = 10**6
KINDS = (
    "long_tail",
    "straggler",
    "imbalance",
    "stall",
    "bubble",
    "launch_bound",
    "exposed_comm",
    "starved_pool",
    "slow_step",
    "clock_skew",
)
CASES = (*KINDS, "two faults", "healthy", "healthy", "pipeline", "trainers")
PAIRED = ("long_tail", "straggler", "stall", "bubble")
TRAINERS = (
    dict(trainer="colocate_async"),
    dict(trainer="separate_async", placement="separate", rounds=2),
    dict(trainer="one_step_off", placement="separate"),
    dict(trainer="fully_async", placement="separate"),
    dict(critic="profiled"),
    dict(lora=True),
    dict(engine_capture="window"),
    dict(engine_export_share=0.3),
)
SLIGHT_FACTORS = (1.05, 1.1, 1.15, 1.2)
# Large runs take long to write and read, so they come less often.
RANK_WEIGHTS = {2: 5, 4: 7, 8: 7, 16: 4, 32: 2, 64: 1, 128: 1}


def case_of(seed):
    return CASES[seed % len(CASES)]


def scenario_of(seed, max_ranks=128):
    dice, case = random.Random(seed), case_of(seed)
    if case in ("pipeline", "trainers"):
        return _other_layout(case, dice, seed, max_ranks)
    kinds = dice.sample(PAIRED, 2) if case == "two faults" else [case] if case in KINDS else []
    sizes = [size for size in RANK_WEIGHTS if size <= max_ranks]
    ranks = dice.choices(sizes, [RANK_WEIGHTS[size] for size in sizes])[0]
    hosts = max(ranks // 8, 2 if case == "clock_skew" else dice.choice((1, 2)))
    separate = case == "starved_pool" or dice.random() < 0.25
    engines = ("vllm", "sglang") if separate else ("vllm", "sglang", "worker")
    steps = dice.choice((3, 4)) if case == "slow_step" else dice.choice((2, 3)) if ranks <= 16 else 2
    skewed = case != "clock_skew" and dice.random() < 0.35
    options = dict(
        seed=seed,
        ranks=ranks,
        hosts=hosts,
        steps=steps,
        discrete=dice.random() < 0.4,
        platform="ascend" if dice.random() < 0.15 and ranks <= 16 else "cuda",
        placement="separate" if separate else "colocated",
        engine=dice.choice(engines),
        replica_size=dice.choice([size for size in (1, 2, 4) if size < ranks]),
        tensor_parallel=dice.choice([size for size in (1, 1, 2, 4) if size < ranks]),
        nccl_metadata=dice.choice(("new", "new", "old")),
        host_name_in_trace=dice.random() < 0.7,
        jitter=dice.choice((0.01, 0.02, 0.05)),
        clock_offsets_ns=tuple(dice.randint(-40 * MS, 40 * MS) for _ in range(2 * hosts * skewed)),
    )
    if case == "healthy" and ranks >= 8 and dice.random() < 0.3:
        options["profiled_ranks"] = tuple(sorted(dice.sample(range(ranks), ranks // 2)))
    if case == "imbalance":
        options |= dict(detail=sim.Detail(micro_batches=dice.choice((3, 4))))
    if case in ("imbalance", "exposed_comm", "healthy"):
        options["late_prefetch_share"] = dice.choice((0, 0.2))
    culprits = dice.sample(range(ranks), 2)
    faults = [_fault(kind, dice, rank, options) for kind, rank in zip(kinds, culprits, strict=False)]
    return sim.Scenario(**options, faults=tuple(faults))


def _other_layout(case, dice, seed, max_ranks):
    """A pipeline, or another of verl's trainers, with a straggler in two runs of three."""
    ranks = dice.choice([size for size in (4, 8, 16) if size <= max_ranks])
    if case == "pipeline":
        options = dict(pipeline_stages=dice.choice((2, 4)), detail=sim.Detail(1, 8, 4))
    else:
        options = dice.choice(TRAINERS)
    straggler = sim.Straggler(rank=dice.randrange(ranks), factor=dice.uniform(1.3, 2), phase="actor_update")
    faults = (straggler,) * (dice.random() < 2 / 3)
    return sim.Scenario(seed=seed, ranks=ranks, hosts=dice.choice((1, 2)), steps=3, **options, faults=faults)


def slight_scenario(seed, factor, max_ranks=128):
    """The straggler's runs, with that strength."""
    scenario = scenario_of(seed * len(CASES) + CASES.index("straggler"), max_ranks)
    return replace(scenario, faults=(replace(scenario.faults[0], factor=factor),))


def _fault(kind, dice, rank, options):
    steps, phase = options["steps"], dice.choice(TRAINING_PHASES)
    one_step = (dice.randint(1, steps),)
    some_steps = dice.choice((None, one_step))
    if kind == "long_tail":
        return sim.LongTail(rank=rank, steps=some_steps, extra_share=dice.uniform(0.4, 1.2))
    if kind == "straggler":
        return sim.Straggler(
            rank=rank, factor=dice.uniform(1.2, 2), phase=dice.choice(("actor_update", None))
        )
    if kind == "imbalance":
        return sim.Imbalance(factor=dice.uniform(1.5, 2.5))
    if kind == "stall":
        where = dice.choice((ROLLOUT, *TRAINING_PHASES))
        return sim.Stall(rank=rank, steps=one_step, phase=where, duration_ns=dice.randint(80, 300) * MS)
    if kind == "bubble":
        return sim.Bubble(
            steps=some_steps, before=dice.choice(TRAINING_PHASES[1:]), duration_ns=dice.randint(60, 200) * MS
        )
    if kind == "launch_bound":
        scale = max(1, options["ranks"] // 8) ** 0.5 * 2  # fewer events, for large runs
        times = dict(kernel_ns=int(min(50_000 * scale, 250_000)), gap_ns=int(80_000 * scale))
        return sim.LaunchBound(phase=phase, ranks=dice.choice((None, None, (rank,))), **times)
    if kind == "exposed_comm":
        return sim.ExposedComm(extra_share=dice.uniform(0.4, 1))
    if kind == "starved_pool":
        return sim.StarvedPool(waiting=dice.choice(("train", "rollout")), extra_share=dice.uniform(0.4, 1))
    if kind == "slow_step":
        drift, where = steps > 3 and dice.random() < 0.5, dice.choice((None, ROLLOUT, "actor_update"))
        return sim.SlowStep(
            steps=None if drift else one_step, drift=drift, phase=where, factor=dice.uniform(1.6, 3)
        )
    offset_ns = dice.choice((-1, 1)) * dice.randint(5, 100) * MS
    return sim.ClockSkew(host=dice.randrange(1, options["hosts"]), offset_ns=offset_ns)
