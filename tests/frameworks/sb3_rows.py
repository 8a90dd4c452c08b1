"""Writes the rollouts of a Stable-Baselines3 run."""

from sample_traces import log_writers as write
from tests.logs import T0, S, put


def speed(run):
    return run.log.timers.covers.sum() * S / run.log.timers.total_ns


def rollouts(slow_from=99):
    """Rows of 2,000 steps, which take 20 s and then 50 s."""
    at_s = 0
    for row in range(1, 31):
        at_s += 50 if row >= slow_from else 20
        yield at_s, 2000 * row, int(2000 * row / at_s)


def events(folder, rows):
    timed = [(T0 + at_s, step, {"time/fps": fps}) for at_s, step, fps in rows]
    return put(folder / "PPO_1/events.out.tfevents.1.host", write.event_file(timed))
