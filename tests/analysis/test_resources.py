"""Resources and model: what was asked for, its use, and what had no effect."""

import pytest

from rl_insight_tui.frameworks.rllib.trial import describe_trial
from tests.ray_timelines import ppo
from tests.traces import SAMPLES

OLD, NEW = {"enable_rl_module_and_learner": False}, {"enable_rl_module_and_learner": True}


def without_effect(config):
    return {each.key for each in describe_trial("", config, {}).settings if each.no_effect}


def test_learner_settings_do_nothing_on_the_old_stack():
    learners = {"num_learners": 2, "num_cpus_per_learner": 4, "num_gpus_per_learner": 1}
    config = {"num_gpus": 1, "num_cpus_for_main_process": 2, **learners}
    assert without_effect(OLD | config) == set(learners)
    assert without_effect(NEW | config) == {"num_gpus"}
    assert without_effect(config) == set()  # a partial config does not tell the stack


def test_other_settings_with_no_effect():
    config = {"num_env_runners": 0, "num_gpus_per_env_runner": 0.5, "model": {"fcnet_hiddens": [32]}}
    assert without_effect(NEW | config) == {"num_gpus_per_env_runner", "model.fcnet_hiddens"}


def test_older_spellings_and_retired_options():
    config = {"num_env_runners": -1, "num_workers": 8, "num_cpus_for_driver": 2, "num_gpus_per_worker": 0.25}
    trial = describe_trial("", config, {})
    assert trial.api_stack == "old"
    assert {each.name: each.value for each in trial.settings} == {
        "num_env_runners": 8,
        "num_gpus_per_env_runner": 0.25,
        "num_cpus_for_main_process": 2,
    }


def test_a_model_config_written_as_its_repr():
    text = (
        "DefaultModelConfig(fcnet_hiddens=[32, 16], fcnet_activation='relu', fcnet_kernel_initializer="
        "<function f at 0x1>, conv_filters=[[16, [4, 4], 2], (32, 4, 2)], use_lstm=False, max_seq_len=20)"
    )
    assert describe_trial("", NEW | {"_model_config": text}, {}).model.layers == {
        "conv_filters": [[16, [4, 4], 2], [32, 4, 2]],
        "fcnet_hiddens": [32, 16],
        "fcnet_activation": "relu",
    }


def test_the_sample_has_the_parameters_of_its_layers(cli):
    (trial,) = cli.json("info", SAMPLES / "ray_ppo")["resources"]["trials"]
    assert trial["model"]["layers"] == {"fcnet_hiddens": [64, 64]}
    trunk = (4 + 1) * 64 + (64 + 1) * 64
    # A policy of 2 actions and a value function, each with its own trunk.
    assert trial["model"]["parameters"] == 2 * trunk + (64 + 1) * (2 + 1)
    out = cli("info", SAMPLES / "ray_ppo").out
    assert "9,155 trainable parameters" in out
    assert "num_learners=1" in out
    assert "train_batch_size=4000: train_batch_size_per_learner wins" in out


def test_busy_shares_leave_start_up_out(cli, tmp_path):
    path = ppo([[300, 100]] * 4).write(tmp_path / "timeline.json")
    busy = {pool["name"]: pool["busy_share"] for pool in cli.json("info", path)["resources"]["pools"]}
    whole = 4 * 512 + 3 * 20
    assert busy == pytest.approx(
        {"EnvRunner": 4 * 210 / whole, "Learner": 800 / (whole - 10), "PPO": 48 / whole}
    )


def test_hosts_devices_and_groups_of_a_torch_run(cli):
    info = cli.json("info", SAMPLES / "verl_gpu" / "profile")
    found = info["resources"]
    assert [(host["name"], host["ranks"], host["devices"]) for host in found["hosts"]] == [
        ("node-a", list(range(8)), {"Simulated GPU": 8}),
        ("node-b", list(range(8, 16)), {"Simulated GPU": 8}),
    ]
    assert found["world_size"] == 16
    assert [(len(group["ranks"]), group["in_replica"]) for group in found["groups"]] == [
        (16, False),
        (2, True),
    ]
    assert info["ray_overhead"] is None


def test_groups_of_an_ascend_run(cli):
    assert "1 × 4 ranks: 0-3" in cli("info", SAMPLES / "verl_ascend" / "profile").out


def test_with_no_timeline_the_timers_give_the_use(cli):
    (trial,) = cli.json("info", SAMPLES / "ray_ppo" / "trial")["resources"]["trials"]
    # The timeline beside it has 1.9 to 2.3 s of sampling in iterations of 2.0 to 2.4 s.
    assert trial["phase_shares"]["sampling"] == pytest.approx(0.94, abs=0.02)
