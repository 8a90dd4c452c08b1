"""EasyR1, OpenRLHF without timers, and AReaL's ending, on lines in the forms that their sources print."""

import json

import pytest
import yaml

from rl_insight_tui.analysis.job.ending import ending
from sample_traces import log_writers as write
from tests import traces as t
from tests.analysis.job.consoles import traceback, write_old
from tests.logs import T0, events, lengths, mean_s, put, values


def easy_step(step):
    timers = {"adv": 1.5, "gen": 60.0 + step, "old": 10.0, "step": 100.0 + step, "update_actor": 28.0}
    return {
        "critic": {"score": {"max": 1.0, "mean": 0.4}},
        "prompt_length": {"mean": 90.0},
        "response_length": {"clip_ratio": 0.0, "max": 900.0, "mean": 300.0},
        "reward": {"overall": 0.4},
        "timing_per_token_ms": dict.fromkeys(timers, 0.01),
        "timing_s": timers,
        "tools": {"gen": 7.0},
    }


@pytest.mark.parametrize("prefix", ["", "\x1b[36m(Runner pid=7)\x1b[0m "])
def test_easyr1_prints_its_steps_as_yaml(cli, tmp_path, prefix):
    text = "".join(f"Step {n}\n{yaml.dump(easy_step(n), indent=2)}\n" for n in (1, 2, 3))
    path = put(tmp_path / "a.log", "".join(prefix + line for line in text.splitlines(True)))
    assert lengths(path) == [{1: 101, 2: 102, 3: 103}] and mean_s(path)["gen"] == 62
    assert values(cli, path)["response_length/mean", 2] == 300
    assert t.load(path).log.framework.name == "easyr1" and not t.load(path).problems


def test_easyr1s_file_logger_nests_its_keys(tmp_path):
    rows = (json.dumps({"step": n, **easy_step(n)}) for n in (1, 2, 3))
    path = put(tmp_path / "experiment_log.jsonl", "\n".join(rows) + "\n")
    assert lengths(path) == [{1: 101, 2: 102, 3: 103}] and t.load(path).log.framework.name == "easyr1"


def test_easyr1_is_advised_in_its_own_keys(cli, tmp_path):
    own = {"timing_s/gen": 4, "timing_s/old": 1, "timing_s/validation": 4, "timing_s/step": 10}
    events(tmp_path, dict.fromkeys(range(1, 9), own))
    assert "trainer.val_freq" in cli.json("triage", tmp_path)["findings"][0]["hint"]


def test_openrlhf_is_known_without_timers_so_its_collapse_is_seen(cli, tmp_path):
    def row(n):
        tokens, reward = (800 + n % 3, 0.6) if n < 20 else (9, 0.0)
        return {"train/actor_lr": 1e-6, "train/reward": reward, "train/response_length": tokens}

    timed = [(T0 + 60 * n, n, row(n)) for n in range(1, 31)]
    put(tmp_path / "events.out.tfevents.1.host.1.0", write.event_file(timed))
    assert [each["kind"] for each in cli.json("triage", tmp_path)["findings"]] == ["collapse"]


def test_areals_launcher_raises_an_error_when_its_trainer_is_done(tmp_path):
    table = "│ timeperf/rollout │ 2.0e+00 │ timeperf/train_step │ 3.0e+00 │\n╘═══╛\n"
    text = "".join(
        f"StatsLogger INFO: Epoch 1/1 Step {n}/4 Train step {n}/4 done.\n{table}" for n in range(1, 5)
    )
    text += traceback("areal.utils.launcher.JobException: Job a:trainer JobState.COMPLETED at node local")
    found = ending(t.load(write_old(tmp_path / "a.log", text)))
    assert (found.state, found.notes) == ("finished", ())


@pytest.mark.parametrize(
    ("text", "brief"),
    [
        (traceback("ModuleNotFoundError: No module named 'flash_attn'"), "import failed"),
        (
            "/bin/python3: Error while finding module specification for 'a.b' (ImportError: x)\n",
            "import failed",
        ),
        ("Could not override 'data.size'.\nTo append to your config use +data.size=3\n", "bad arguments"),
        ("train.py: error: unrecognized arguments: --fast\n", "bad arguments"),
        (traceback("FileNotFoundError: [Errno 2] No such file or directory: 'a.parquet'"), "file not found"),
    ],
)
def test_a_job_that_cannot_start_says_why(tmp_path, text, brief):
    found = ending(t.load(write_old(tmp_path / "a.log", text)))
    assert (found.state, found.brief) == ("failed", brief)
