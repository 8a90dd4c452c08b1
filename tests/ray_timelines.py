"""Writes Ray timelines with known contents. Times are in milliseconds."""

import json
import random
import zlib

EPOCH_US = 1_800_000_000_000_000
MS = 1_000_000


def worker_id(name):
    return f"{zlib.crc32(name.encode()):08x}" * 7


class Timeline:
    def __init__(self):
        self.events = []

    def span(self, who, category, start, length, name=None, host="10.0.0.1"):
        tid = f"{'driver' if who == 'driver' else 'worker'}:{worker_id(who)}"
        times = {"ts": EPOCH_US + start * 1000.0, "dur": length * 1000.0}
        self.events.append(
            {
                "cat": category,
                "name": name or category,
                "pid": host,
                "tid": tid,
                **times,
                "ph": "X",
                "args": {},
            }
        )

    def call(self, who, target, start, length, unpack=0, store=0, host="10.0.0.1"):
        self.span(who, f"task::{target}", start, length, target.rpartition(".")[2], host)
        self.span(who, "task:deserialize_arguments", start, unpack, host=host)
        self.span(who, "task:execute", start + unpack, length - unpack - store, host=host)
        self.span(who, "task:store_outputs", start + length - store, store, host=host)

    def write(self, path):
        events = list(self.events)
        random.Random(0).shuffle(events)
        path.write_text(json.dumps(events))
        return path


def ppo(sampling, learning=200, remote=True, name="", start=0, evaluation=0, timeline=None):
    """`sampling` has each runner's time in each iteration. Iterations are 20 ms apart."""
    t = timeline or Timeline()
    algorithm, learner, evaluator = f"algorithm{name}", f"learner{name}", f"evaluator{name}"
    runners = [f"runner{name}{index}" for index in range(len(sampling[0]))]
    t.call(algorithm, "PPO.__init__", start, 5000)
    t.span(algorithm, "ray.wait", start + 500, 1510)
    t.call(algorithm, "PPO.get_auto_filled_metrics", start + 5000, 1)
    for runner in runners:
        t.call(runner, "SingleAgentEnvRunner.__init__", start + 1000, 1000)
    if remote:
        t.call(learner, "_WrappedExecutable.__init__", start + 3000, 1000)
    if evaluation:
        t.call(evaluator, "SingleAgentEnvRunner.__init__", start + 3000, 1000)
    now = start + 5010
    for lengths in sampling:
        sampled = now + 2 + max(lengths)
        t.span(algorithm, "submit_task", now, 2)
        t.span(algorithm, "ray.wait", now + 2, max(lengths))
        for runner, length in zip(runners, lengths, strict=True):
            t.call(runner, "SingleAgentEnvRunner.apply", now + 2, length, store=3)
            t.call(runner, "SingleAgentEnvRunner.apply", sampled + learning, 10, unpack=1)
        if remote:
            t.call(learner, "_WrappedExecutable.apply", sampled, learning)
            t.span(algorithm, "ray.get", sampled, learning)
        if evaluation:  # in parallel
            t.call(evaluator, "SingleAgentEnvRunner.apply", now + 2, evaluation)
        t.call(algorithm, "PPO.train", now, sampled + learning + 10 - now)
        t.span("driver", "ray.wait", now, 50)
        now = sampled + learning + 30
    return t
