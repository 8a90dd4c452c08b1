"""How two pools share the GPUs, and the split at which a step is shortest."""

import math
from typing import NamedTuple


class Split(NamedTuple):
    """The GPUs of each pool."""

    rollout: int
    training: int

    def __str__(self) -> str:
        return f"{self.rollout}:{self.training}"

    def factors(self, now: "Split") -> tuple[float, float]:
        """On the times of rollout and of training, if each is inverse to its GPUs."""
        return now.rollout / self.rollout, now.training / self.training


def is_split_bound(now: Split, new: Split, rollout_ns: float, training_ns: float) -> bool:
    """Whether a pool that gains GPUs still sets the pace. It cannot gain more than in proportion."""
    factors = new.factors(now)
    return factors[int(training_ns * factors[1] > rollout_ns * factors[0])] < 1


def best_split(
    now: Split, rollout_ns: float, training_ns: float, engine_gpus: int = 1, in_turn: bool = False
) -> Split:
    """Of the same GPUs, in whole engines. The pools run side by side, unless they do so `in_turn`."""
    total, works = sum(now), (rollout_ns * now.rollout, training_ns * now.training)
    weights = [math.sqrt(each) for each in works] if in_turn else works
    engines = total * weights[0] / max(sum(weights), 1) / engine_gpus
    most = (total - 1) // engine_gpus
    near = (engine_gpus * min(max(count, 1), most) for count in (math.floor(engines), math.ceil(engines)))

    def step_ns(split: Split) -> float:
        times_ns = works[0] / split.rollout, works[1] / split.training
        return sum(times_ns) if in_turn else max(times_ns)

    return min([now, *(Split(gpus, total - gpus) for gpus in near if gpus)], key=step_ns)
