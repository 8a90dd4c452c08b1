"""Steady growth of logged memory is named, with the step at which it runs out. What settles is not."""

import numpy as np
import pytest

from sample_traces import log_writers as logs
from tests import traces as t

HOST, DEVICE, GIB, T0 = "perf/cpu_memory_used_gb", "perf/max_memory_allocated_gb", 2**30, 1_800_000_000
TIMERS = {"timing_s/gen": 40, "timing_s/update_actor": 20, "timing_s/step": 60}
STEPS = np.arange(1, 61)
NOISE = np.random.default_rng(0).normal(0, 1, len(STEPS))


def console(folder, key, values):
    rows = (logs.verl_line(int(n), TIMERS | {key: float(v)}) for n, v in zip(STEPS, values, strict=True))
    return t.write(folder / "train.log", "".join(rows))


def growth(cli, path):
    return [each for each in cli.json("triage", path)["findings"] if each["kind"] == "memory_growth"]


@pytest.mark.parametrize(
    ("key", "values", "rate"),
    [
        (HOST, 100 + 3 * STEPS + 4 * NOISE, 3),
        (HOST, 200 + 4 * (STEPS - 30).clip(0) + NOISE, 4),
        (HOST, 100 + 2 * STEPS + 30 * (STEPS % 5 == 0), 2),
        (DEVICE, np.maximum.accumulate(40 + 0.3 * STEPS + 0.3 * NOISE), 0.3),
    ],
)
def test_a_leak_has_its_rate(cli, tmp_path, key, values, rate):
    path = console(tmp_path, key, values)
    (row,) = cli.json("memory", path)["logged"]
    assert row["growth"] == pytest.approx(rate * GIB, rel=0.1)
    assert (row["limit"], row["full_step"]) == (None, None)
    assert row["values"] == pytest.approx(values * GIB, rel=1e-3)
    (found,) = growth(cli, path)
    assert found["lost_ns"] == 0 and "a step" in cli.json("triage", path)["verdict"]["message"]


@pytest.mark.parametrize(
    ("key", "values"),
    [
        (HOST, 300 + 20 * NOISE),
        (HOST, 200 + 100 * (STEPS > 30) + NOISE),  # a jump
        (HOST, 300 - 200 * np.exp(-STEPS / 10)),  # a cache that fills
        (HOST, 100 + 4 * STEPS.clip(max=50)),  # growth that has stopped
        (HOST, 100 + 10 * (STEPS % 15)),  # freed again and again
        (DEVICE, np.maximum.accumulate(40 + 6 * NOISE)),
        (DEVICE, 30 + 8 * (STEPS // 15)),  # a few long batches
    ],
)
def test_what_settles_is_no_leak(cli, tmp_path, key, values):
    assert not growth(cli, console(tmp_path, key, values))


def test_system_samples_give_the_limit_and_the_step(cli, tmp_path):
    records = []
    for step in range(1, 31):
        used_gib = 400 + 2 * step
        sample = {"memory_percent": used_gib / 5.12, "proc.memory.availableMB": (512 - used_gib) * 1024}
        records += [logs.stats(T0 + 60 * step - 20, sample), logs.history(T0 + 60 * step, step, TIMERS)]
    path = t.write(tmp_path / "run-a.wandb", logs.wandb_file([logs.run("a", "b", {}), *records]))
    (row,) = cli.json("memory", path)["logged"]
    assert row["limit"] == pytest.approx(512 * GIB)
    assert row["full_step"] == 44  # 400 + 2 * 44 is the first value over 95% of 512.
    assert "step 44" in growth(cli, path)[0]["message"]


def test_a_leak_that_ended_the_run(cli):
    (found,) = growth(cli, t.SAMPLES.parent / "tests/cases/logs/host-memory-leak")
    assert all(fact in found["message"] for fact in ("9.50 GiB a step", "109.5 GiB", "480.0 GiB", "step 41"))


def test_a_real_run_that_settles(cli, corpus):
    path = corpus / "public/runs/verl-wandb-agent"
    assert not growth(cli, path)
    rows = {row["name"]: row for row in cli.json("memory", path)["logged"]}
    assert rows["device peak"]["highest"] == pytest.approx(46.4 * GIB, rel=0.01)
    assert rows["device peak"]["growth"] is None
