"""Write the simulated training log again: python sample_traces/make_verl_log.py"""

import json
import random
from pathlib import Path

STEPS, GPUS, SEQUENCES = 60, 16, 1024
SLOW_REWARD_STEP, SLOW_REWARD_S, GROWTH_FROM_STEP = 17, 150.0, 30
TEST_EVERY, SAVE_EVERY = 10, 20
PREFIX = "\x1b[36m(TaskRunner pid=4100)\x1b[0m "


def step_metrics(step: int, rng: random.Random) -> dict[str, float]:
    def about(value: float) -> float:
        return round(value * rng.uniform(0.98, 1.02), 3)

    length = about(400 + 14 * max(0, step - GROWTH_FROM_STEP))
    tokens = length + 120
    timers = {
        "gen": about(0.11 * length),
        "reward": about(2) + SLOW_REWARD_S * (step == SLOW_REWARD_STEP),
        "old_log_prob": about(0.018 * tokens),
        "ref": about(0.017 * tokens),
        "adv": about(0.2),
        "update_actor": about(0.07 * tokens),
        "update_weights": about(4),
    }
    if step % SAVE_EVERY == 0:
        timers["save_checkpoint"] = about(35)
    timers["step"] = round(sum(timers.values()) + about(0.3), 3)
    if step % TEST_EVERY == 0:  # as from verl 0.6.0, validation is outside the step
        timers["testing"] = about(90)
    timers["agent_loop/generate_sequences/mean"] = about(0.5 * timers["gen"])
    timers["agent_loop/generate_sequences/max"] = about(0.95 * timers["gen"])
    return {
        "response_length/mean": length,
        **{f"timing_s/{name}": value for name, value in timers.items()},
        "perf/throughput": round(SEQUENCES * tokens / timers["step"] / GPUS, 3),
    }


def main() -> None:
    rng, folder = random.Random(7), Path(__file__).parent / "verl_log"
    lines = ["This log is simulated.", f"{PREFIX}step:0 - val-core/gsm8k/reward/mean@1:np.float64(0.22)"]
    for step in range(1, STEPS + 1):
        fields = (f"{key}:{value}" for key, value in step_metrics(step, rng).items())
        lines.append(PREFIX + " - ".join([f"step:{step}", *fields]))
    folder.mkdir(exist_ok=True)
    (folder / "train.log").write_text("\n".join(lines) + "\n")
    truth = {
        "slow_step": {"step": SLOW_REWARD_STEP, "phase": "reward", "extra_s": SLOW_REWARD_S},
        "responses_grow_after_step": GROWTH_FROM_STEP,
        "validation_steps": list(range(TEST_EVERY, STEPS + 1, TEST_EVERY)),
    }
    (folder / "truth.json").write_text(json.dumps(truth, indent=2) + "\n")


if __name__ == "__main__":
    main()
