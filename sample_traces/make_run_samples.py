"""Write the simulated wandb and TensorBoard runs again: python -m sample_traces.make_run_samples"""

import json
import random
from pathlib import Path

from sample_traces import log_writers as write

HERE, START_S = Path(__file__).parent, 1_767_258_000
STEPS, GPUS, SEQUENCES, SAMPLE_EVERY_S = 60, 2, 256, 15
SHIFT_STEPS, SHIFT_FACTOR = range(31, 61), 1.5  # the engine begins to preempt requests
SLOW_SAVE_STEP, SLOW_SAVE_S, SAVE_EVERY = 45, 900, 15
GPU_PERCENT = {"gen": 70, "reward": 2, "old_log_prob": 85, "ref": 88, "update_actor": 95}
SLIME_STEPS = 12


def verl_step(step: int, rng: random.Random) -> tuple[dict[str, float], dict[str, float]]:
    """Its timers, in order, and its other keys."""

    def about(value: float, spread: float = 0.03) -> float:
        return round(value * rng.uniform(1 - spread, 1 + spread), 3)

    length = about(600, 0.06)
    tokens = SEQUENCES * (length + 150)
    timers = {
        "gen": about(30 * SHIFT_FACTOR ** (step in SHIFT_STEPS), 0.07),
        "reward": about(6),
        "old_log_prob": about(tokens * 3.5e-5),
        "ref": about(tokens * 3.5e-5),
        "update_actor": about(tokens * 1.2e-4),
        "update_weights": about(2),
    }
    if step % SAVE_EVERY == 0:
        timers["save_checkpoint"] = SLOW_SAVE_S if step == SLOW_SAVE_STEP else about(20)
    step_s = round(sum(timers.values()) + about(0.2), 3)
    return timers, {
        **{f"timing_s/{name}": seconds for name, seconds in timers.items()},
        "timing_s/step": step_s,
        "timing_s/agent_loop/generate_sequences/mean": about(0.4 * timers["gen"]),
        "timing_s/agent_loop/generate_sequences/max": round(0.97 * timers["gen"], 3),
        "rollout/preempted_requests": round(about(40 if step in SHIFT_STEPS else 3, 0.3)),
        "response_length/mean": length,
        "response_length/max": round(about(3400, 0.1)),
        "response_length/clip_ratio": 0.0,
        "critic/score/mean": about(0.2 + 0.5 * step / (step + 25), 0.08),
        "perf/total_num_tokens": round(tokens),
        "perf/mfu/actor": about(0.36),
        "perf/throughput": round(tokens / step_s / GPUS, 3),
    }


def write_verl_wandb() -> None:
    rng, now_s, sampled_s = random.Random(11), float(START_S), START_S + 7.0
    records = [write.run("sim0verl", "simulated")]
    for step in range(1, STEPS + 1):
        timers, values = verl_step(step, rng)
        end_s = now_s + values["timing_s/step"]
        for name, seconds in timers.items():
            now_s += seconds
            while sampled_s < now_s:
                use = {
                    f"gpu.{n}.gpu": max(0, GPU_PERCENT.get(name, 0) + rng.randint(-4, 4)) for n in range(GPUS)
                }
                others = {"gpu.2.gpu": rng.randint(40, 100), "gpu.3.gpu": 0}  # another job, and nobody
                records.append(write.stats(sampled_s, use | others))
                sampled_s += SAMPLE_EVERY_S
        records.append(write.history(now_s := end_s, step, values))
    folder = HERE / "verl_wandb/run-20260101_090000-sim0verl"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run-sim0verl.wandb").write_bytes(write.wandb_file(records))
    truth = {
        "shift": {"first_step": SHIFT_STEPS[0], "factor": SHIFT_FACTOR, "with": "rollout/preempted_requests"},
        "slow_checkpoint_step": SLOW_SAVE_STEP,
        "gpus": [f"gpu{number}" for number in range(GPUS)],
        "gpu_percent": GPU_PERCENT,
    }
    (folder.parent / "truth.json").write_text(json.dumps(truth, indent=2) + "\n")


def write_slime_tensorboard() -> None:
    """Asynchronous: the rollout manager and the trainer each write a folder."""
    rng, now_s = random.Random(12), float(START_S)
    rollouts, trainings, previous_s = [], [], 0.0
    for step in range(SLIME_STEPS):
        rollout_s, log_probs_s, update_s = (rng.uniform(0.95, 1.05) * each for each in (200, 15, 60))
        train_s, wait_s = log_probs_s + update_s + 0.3, rollout_s - previous_s + 1.5
        lengths = {"rollout/response_len/mean": rng.uniform(2900, 3100), "rollout/response_len/max": 8192}
        scores = {"rollout/raw_reward": 0.3 + 0.02 * step, "rollout/truncated_ratio": 0.05}
        rollouts.append((now_s + wait_s, step, {"perf/rollout_time": rollout_s} | lengths | scores))
        timers = {"update_weights": 1.5, "train_wait": wait_s, "log_probs": log_probs_s}
        timers |= {"actor_train": update_s, "train": train_s, "step": wait_s + train_s}
        now_s, previous_s = now_s + wait_s + train_s, train_s
        trainings.append((now_s, step, {f"perf/{name}_time": seconds for name, seconds in timers.items()}))
    for number, rows in enumerate((rollouts, trainings)):
        folder = HERE / f"slime_tensorboard/20260101_09000{number}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"events.out.tfevents.{START_S + number}.simulated.{number}.0").write_bytes(
            write.event_file(rows)
        )


if __name__ == "__main__":
    write_verl_wandb()
    write_slime_tensorboard()
