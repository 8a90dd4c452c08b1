"""A run's listed settings are read from each place that states them, and survive an export."""

import pprint

import pytest

from rl_insight_tui.frameworks.settings import Meaning
from sample_traces import log_writers as logs
from tests.traces import load, write

CONFIG = {
    "actor_rollout_ref": {
        "actor": {"contents": ["model"] * 12, "fsdp_config": {"param_offload": False, "wrap": {"least": 0}}},
        "model": {"path": "/data/models/tiny-7b"},
        "ref": {"fsdp_config": {"param_offload": True, "zeal": "x" * 40}},
        "rollout": {"enforce_eager": True, "n": 5, "val_kwargs": {"n": 1}},
    },
    "critic": {"model": {"path": "/data/models/other"}, "ppo_epochs": 9},
    "trainer": {"nnodes": 2, "n_gpus_per_node": 4, "save_freq": -1, "total_training_steps": 300},
}
EXPECTED = {
    "actor_rollout_ref.actor.fsdp_config.param_offload": False,
    "actor_rollout_ref.model.path": "tiny-7b",
    "actor_rollout_ref.rollout.enforce_eager": True,
    "actor_rollout_ref.rollout.n": 5,
    **{f"trainer.{key}": value for key, value in CONFIG["trainer"].items()},
}
TIMERS = {"timing_s/gen": 6, "timing_s/step": 9}


def steps(numbers=range(1, 5), step_s=9):
    return "".join(logs.verl_line(step, TIMERS | {"timing_s/step": step_s}) for step in numbers)


def printed(prefix):
    lines = [prefix + line for line in pprint.pformat(CONFIG).splitlines()]
    lines[5:5] = [
        "(Worker pid=9) {'n': 3,",
        "(Worker pid=9)  'trainer': {'nnodes': 7}}",
        prefix + "{'a': 1}",
    ][0 if prefix else 2 :]
    return "\n".join(lines) + "\n"


def from_console(folder, prefix=""):
    write(folder / "train.log", printed(prefix) + steps())


def from_ray(folder):
    from_console(folder, "\x1b[36m(TaskRunner pid=41)\x1b[0m ")


def from_overrides(folder):
    pairs = " ".join(f"'+{key}={value}'" for key, value in EXPECTED.items())
    write(folder / "train.log", f"+ python3 -m verl.trainer.main_ppo {pairs} critic.ppo_epochs=9\n{steps()}")


def from_hydra(folder):
    import yaml

    write(folder / "main_ppo.log", steps())
    write(folder / ".hydra/config.yaml", yaml.safe_dump(CONFIG | {"data": {"train_batch_size": "${other}"}}))


def from_wandb(folder):
    rows = (logs.history(1.8e9 + 9 * step, step, TIMERS) for step in range(1, 5))
    write(folder / "run-a.wandb", logs.wandb_file([logs.run("a", "b", CONFIG), *rows]))


@pytest.mark.parametrize("plant", [from_console, from_ray, from_overrides, from_hydra, from_wandb])
def test_verls_settings_are_the_same_from_every_place(tmp_path, cli, plant):
    plant(tmp_path / "run")
    settings = load(tmp_path / "run").job.settings
    assert settings.values == EXPECTED and settings.gpus == 8
    assert (settings.count(Meaning.PLANNED_STEPS), settings.count(Meaning.CHECKPOINT_INTERVAL)) == (300, None)
    for name in ("out.parquet", "out.json"):
        assert cli("export", tmp_path / "run", "-o", tmp_path / name).status == 0
        assert load(tmp_path / name).job.settings.values == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "+ python3 train.py --actor-num-nodes 1 --actor-num-gpus-per-node=2 --balance-data "
        "--rollout-num-gpus 6\n",
        "  actor_num_nodes .......... 1\n  actor_num_gpus_per_node .... 2\n  balance_data ..... True\n"
        "  rollout_num_gpus ......... 6\n  wandb_key ........ secret\n",
    ],
)
def test_slimes_arguments(tmp_path, text):
    rows = "".join(f"perf {n}: {{'perf/rollout_time': 5.0, 'perf/step_time': 9.0}}\n" for n in range(4))
    settings = load(write(tmp_path / "train.log", text + rows)).job.settings
    assert (settings.training_gpus, settings.rollout_gpus, settings.gpus) == (2, 6, 8)
    assert settings.values["--balance-data"] is True and len(settings.values) == 4


def test_each_launch_of_one_file_has_its_own(tmp_path):
    text = f"trainer.nnodes=1\n{steps(range(1, 9))}trainer.nnodes=2\n{steps(range(6, 12), 7)}"
    launches = load(write(tmp_path / "train.log", text)).job.launches
    assert [each.settings.count(Meaning.NODES) for each in launches] == [1, 2]


def test_wandbs_count_of_gpus_is_the_hosts(tmp_path):
    rows = (logs.history(1.8e9 + 9 * step, step, TIMERS) for step in range(1, 5))
    path = write(tmp_path / "run-a.wandb", logs.wandb_file([logs.field(26, logs.field(19, 4)), *rows]))
    settings = load(path).job.settings
    assert (settings.host_gpus, settings.gpus) == (4, None)


def test_a_broken_config_is_named(tmp_path):
    write(tmp_path / "train.log", steps())
    write(tmp_path / ".hydra/config.yaml", "trainer: {nnodes: [")
    assert "bad_config" in {problem.kind for problem in load(tmp_path / "train.log").problems}


@pytest.mark.parametrize(("strategy", "interval"), [("steps", 500), ("epoch", None)])
def test_trls_interval_counts_only_under_its_strategy(tmp_path, strategy, interval):
    row = {"train/step_time": 9, "train/completions/mean_length": 50, "train/reward": 1}
    rows = (logs.history(1.8e9 + 9 * n, n, row | {"train/global_step": n}) for n in range(1, 5))
    run = logs.run("a", "b", {"save_strategy": strategy, "save_steps": 500, "hub_token": "secret"})
    settings = load(write(tmp_path / "run-a.wandb", logs.wandb_file([run, *rows]))).job.settings
    assert settings.count(Meaning.CHECKPOINT_INTERVAL) == interval and "hub_token" not in settings.values
