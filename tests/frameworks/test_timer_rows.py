"""Each framework's timers, on rows written after its source."""

from statistics import median

import pytest

from sample_traces import log_writers as write
from tests.frameworks.timer_rows import CASES, GEN, SLIME, SYNC, UPDATE, steps
from tests.logs import S, events, lengths, put, timers, values
from tests.traces import SAMPLES, load, problem_kinds


def slime_row(**changes):
    return {f"perf/{name}_time": seconds for name, seconds in (SLIME | changes).items()}


@pytest.mark.parametrize("name", CASES)
def test_timers_become_phases(cli, tmp_path, name):
    key, seconds, phases = CASES[name]
    events(tmp_path, {n: {key.format(timer): s for timer, s in seconds.items()} for n in (1, 2)})
    assert load(tmp_path).framework.name == name
    assert steps(cli, tmp_path) == dict.fromkeys((1, 2), (10, phases))


def test_rolls_step_timer_comes_one_step_late(tmp_path):
    rows = {
        n: {"time/step_generate": 5 + n, "time/step_train": 3, "time/step_total": 8 + n} for n in (1, 2, 3)
    }
    assert lengths(events(tmp_path, rows)) == [{1: 10, 2: 11, 3: 11}]


def test_slimes_wait_holds_start_up_and_the_last_steps_evaluation(cli, tmp_path):
    rows = dict.fromkeys(range(6), slime_row()) | {0: slime_row(train_wait=56, step=60)}
    rows |= {2: slime_row() | {"eval/aime": 0.5}, 3: slime_row(train_wait=26, step=30)}
    found = steps(cli, events(tmp_path, rows))
    assert (found[0][1]["start_up"], found[3][1]["eval"]) == (50, 20)
    assert [each["kind"] for each in cli.json("triage", tmp_path)["findings"]] == ["validation"]


def test_async_slime_loses_only_its_wait(cli):
    report = cli.json("triage", SAMPLES / "slime_tensorboard")
    logged = values(cli, SAMPLES / "slime_tensorboard", "perf/*")
    wait_s = sum(logged["perf/train_wait_time", n] - logged["perf/update_weights_time", n] for n in range(12))
    (starved,) = report["findings"]
    # The first step waits for a whole rollout, and what exceeds the usual there is its warm-up.
    warm_up_s = logged["perf/step_time", 0] - median(logged["perf/step_time", n] for n in range(6))
    assert starved["kind"] == "starved_pool"
    assert starved["lost_ns"] == pytest.approx((wait_s - warm_up_s) * S, rel=0.01)
    assert report["verdict"]["cause"] == "wait_pool"


def test_slimes_console_lines(cli, tmp_path):
    row = slime_row()
    rollout = {"rollout/truncated_ratio": 0.25, "perf/rollout_time": row.pop("perf/rollout_time")}
    lines = [
        f"\x1b[36m(Actor pid=1)\x1b[0m [11:51:57] a.py:7 - perf {n}: {each}\n"
        for n in (0, 1, 2)
        for each in (rollout, row)
    ]
    lines[3] = lines[3].replace("}", "}\x1b[32m [repeated 3x across cluster]")
    path = put(tmp_path / "train.log", "".join(lines)[:-3])
    assert steps(cli, path) == dict.fromkeys((0, 1), (10, CASES["slime"][2]))
    assert list(problem_kinds(load(path))) == ["truncated", "open_step"]


def test_an_unknown_framework_has_its_series_and_the_users_map_gives_it_phases(cli, tmp_path, monkeypatch):
    folder = events(
        tmp_path / "run", {n: {"t/all": 9, "t/sample": 5, "loss": 1 / n} for n in (1, 2, 4)}
    ).parent
    assert steps(cli, folder) == {2: (10, {}), 4: (5, {})}  # The last row covers two steps.
    assert values(cli, folder, "loss") == {("loss", 1): 1, ("loss", 2): 0.5, ("loss", 4): 0.25}
    assert cli("triage", folder).status == 0
    config = put(tmp_path / "config.toml", '[timers]\n"t/all" = "step"\n"t/sample" = "rollout_generate"\n')
    monkeypatch.setenv("RL_INSIGHT_TUI_CONFIG", str(config))
    assert steps(cli, folder) == dict.fromkeys((1, 2, 4), (9, {GEN: 5}))


def test_the_users_map_outranks_the_frameworks(cli, tmp_path, monkeypatch):
    path = put(tmp_path / "train.log", write.verl_line(1, timers(verify=0.5) | {"perf/sync_s": 0.25}))
    config = '[timers]\n"timing_s/verify" = "reward"\n"perf/sync_s" = "update_weights"\n'
    monkeypatch.setenv("RL_INSIGHT_TUI_CONFIG", str(put(tmp_path / "config.toml", config)))
    assert steps(cli, path) == {1: (10, {GEN: 6, UPDATE: 3, "reward": 0.5, SYNC: 0.25})}
