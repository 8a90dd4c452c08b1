"""Writes a simulated sweep of verl runs: python -m sample_traces.make_sweep FOLDER

Each run has a console log and a wandb folder. One setting makes `cuda-graphs` the quickest, `bigger-batch`
runs out of memory, and `half-batch` has the shortest step although it is no quicker for each token.
"""

import sys
from pathlib import Path
from pprint import pformat

import numpy as np

from sample_traces.log_writers import history, run, verl_line, wandb_file

START_S = 1_790_000_000
EAGER, BATCH = "actor_rollout_ref.rollout.enforce_eager", "data.train_batch_size"
OFFLOAD = "actor_rollout_ref.actor.fsdp_config.param_offload"
RATE, NODES, VALIDATES = "actor_rollout_ref.actor.optim.lr", "trainer.nnodes", "trainer.test_freq"
USUAL = {EAGER: True, BATCH: 512, OFFLOAD: False, RATE: 1e-6, NODES: 1, VALIDATES: -1}
USUAL |= {"actor_rollout_ref.model.path": "Qwen3-4B"}
USUAL |= {"trainer.n_gpus_per_node": 8, "trainer.total_training_steps": 60}
SWEEP = {
    "baseline": {},
    "lr-2e-6": {RATE: 2e-6},
    "offload": {OFFLOAD: True},
    "half-batch": {BATCH: 256},
    "cuda-graphs": {EAGER: False},
    "lr-5e-7": {RATE: 5e-7},
    "two-nodes": {NODES: 2},
    "bigger-batch": {BATCH: 1024},
    "validate-often": {VALIDATES: 2},
    "lr-5e-6": {RATE: 5e-6},
    "baseline-again": {},
}
DIES_IN_STEP = 23
OUT_OF_MEMORY = (
    "Traceback (most recent call last):\n"
    '  File "/verl/workers/fsdp_workers.py", line 702, in update_actor\n'
    "    metrics = self.actor.update_policy(data=data)\n"
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 12.00 GiB. GPU 0 has a total capacity of "
    "79.11 GiB of which 3.20 GiB is free.\n"
)


def _nested(settings):
    tree = {}
    for key, value in settings.items():
        *parents, name = key.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = value
    return tree


def _step(settings, step, chance):
    """Responses grow as the policy learns, and the more so with a high rate."""
    learnt = 1 - np.exp(-step * settings[RATE] / 40e-6)
    length = 900 * (1 + (step / 50 if settings[RATE] > 4e-6 else 0)) * chance.normal(1, 0.015)
    tokens, gpus = settings[BATCH] * 4 * length, 8 * settings[NODES]
    each_s = tokens / 1.84e6 * (8 / gpus) ** 0.8 * (1.04 if settings[BATCH] < 512 else 1)
    timers = {
        "gen": each_s * (62 if settings[EAGER] else 36),
        "old_log_prob": each_s * 9,
        "update_actor": each_s * (43 if settings[OFFLOAD] else 28),
    }
    timers = {name: time_s * chance.normal(1, 0.015) for name, time_s in timers.items()}
    timers["step"] = sum(timers.values()) + 0.3
    if settings[VALIDATES] > 0 and step % settings[VALIDATES] == 0:
        timers["testing"] = chance.normal(90, 1)
    values = {f"timing_s/{name}": time_s for name, time_s in timers.items()} | {
        "perf/total_num_tokens": tokens,
        "perf/throughput": tokens / timers["step"] / gpus,
        "response_length/mean": length,
        "critic/score/mean": 0.2 + 0.5 * learnt + chance.normal(0, 0.01),
    }
    return {key: round(float(value), 3) for key, value in values.items()}


def write_run(folder, changes, number=0):
    settings, chance, now_s = USUAL | changes, np.random.default_rng(number), START_S + 10_000 * number
    config, dies = _nested(settings), settings[BATCH] > 512
    lines, records = [pformat(config) + "\n"], [run(f"id{number}", folder.name, config)]
    for step in range(1, DIES_IN_STEP if dies else 61):
        values = _step(settings, step, chance)
        now_s += values["timing_s/step"] + values.get("timing_s/testing", 0)
        lines.append(verl_line(step, values))
        records.append(history(now_s, step, values))
    (own := folder / f"wandb/run-20260921_140000-id{number}").mkdir(parents=True)
    (own / f"run-id{number}.wandb").write_bytes(wandb_file(records))
    (folder / "train.log").write_text("".join(lines) + (OUT_OF_MEMORY if dies else ""))


def write_sweep(folder):
    for number, (name, changes) in enumerate(SWEEP.items()):
        write_run(folder / name, changes, number)


if __name__ == "__main__":
    write_sweep(Path(sys.argv[1]))
