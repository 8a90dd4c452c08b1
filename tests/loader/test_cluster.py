"""`--ray` on a real two-node cluster. Nothing here imports Ray: only the sandbox may."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.cluster import sandbox
from tests.traces import SAMPLES, kernel, trace_text, write, write_trace


def trace(path, rank):
    write_trace(path, [kernel(0, 10 + rank)], rank=rank)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if reason := sandbox.obstacle():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("cluster")
    a, b = folder / "node-a", folder / "node-b"
    (folder / "own").mkdir()
    shutil.copytree(SAMPLES / "verl_ascend", folder / "shared")
    write(folder / "shared/notes.txt", "no profile")
    trace(folder / "packed/rank40.json", 40)
    shutil.make_archive(folder / "shared/more", "gztar", folder / "packed")

    shutil.copytree(SAMPLES / "verl_faults", folder / "whole/run")
    for number, file in enumerate(sorted(p for p in (folder / "whole").rglob("*") if p.is_file())):
        copy = (a, b)[number % 2] / file.relative_to(folder / "whole")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)

    trace(a / "faults/trace.json", 0)
    trace(b / "faults/trace.json", 1)
    trace(b / "faults/kills-once.json", 2)
    trace(b / "faults/kills-worker.json", 3)
    write(b / "faults/cut.json", trace_text([kernel(0, 5), kernel(6, 9)], rank=4)[:-40])
    trace(a / "live/first.json", 0)
    trace(b / "later/second.json", 1)
    trace(a / "fatal/fine.json", 0)
    trace(b / "fatal/kills-node.json", 1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RL_INSIGHT_TUI_CACHE", str(folder / "cache"))
        patch.setenv("RL_INSIGHT_TUI_CONFIG", str(folder / "no-config.toml"))
        done = sandbox.run("tests.cluster.scenes", folder, timeout_s=400)
    print(done.stdout)
    assert done.returncode == 0, done.stderr[-3000:]
    return folder


@pytest.fixture
def scenes(folder):
    return json.loads((folder / "results.json").read_text())


def ranks(scene):
    return sorted(lane["rank"] for lane in scene["json"]["lanes"])


def messages(scene, kind):
    return {p["path"]: p["message"] for p in scene["json"]["problems"] if p["kind"] == kind}


def test_a_shared_disk_is_read_once_and_equals_a_local_load(scenes, folder, cli, monkeypatch):
    monkeypatch.chdir(folder)
    local, scene = cli.json("info", "shared"), scenes["shared"]
    assert scene["json"] == local
    assert 40 in ranks(scene)
    assert len(scene["indexed_on"]) == cli.json("index", "shared", "--no-cache")["parsed"]
    assert set(scene["indexed_on"]) == {"node-a", "node-b"}


def test_files_on_the_nodes_own_disks_equal_a_local_load(scenes, folder, cli):
    local = cli.json("triage", folder / "whole/run")
    assert local["findings"]
    assert scenes["own"]["json"] == local
    assert set(scenes["own"]["indexed_on"]) == {"node-a", "node-b"}


def test_events_come_from_the_cache_the_second_time(scenes, folder, cli):
    assert scenes["cached"]["indexed_on"] == []
    assert scenes["cached"]["json"] == cli.json("summary", "--by", "op", folder / "whole/run")


def test_python_loads_from_the_cluster(scenes):
    assert scenes["python"] == scenes["own"]["json"]["findings"]


def test_a_killed_worker_costs_at_most_its_file(scenes):
    scene = scenes["faults"]
    assert (scene["status"], ranks(scene)) == (3, [0, 1, 2, 4])
    assert messages(scene, "load_failed") == {
        "own/faults/kills-worker.json": "not loaded: on node node-b, its Ray worker died"
    }


def test_namesakes_damage_and_missing_paths_are_told_by_node(scenes):
    scene = scenes["faults"]
    paths = {capture["path"] for capture in scene["json"]["captures"]}
    assert {"node-a:own/faults/trace.json", "node-b:own/faults/trace.json"} <= paths
    cut = [p["message"] for p in scene["json"]["problems"] if p["path"] == "own/faults/cut.json"]
    assert cut and all(message.endswith("(on node node-b)") for message in cut)
    assert list(messages(scene, "unreadable_file")) == ["own/nowhere"]


def test_following_sees_a_new_file_on_another_node(scenes):
    assert scenes["follow"] == ["1 capture on 1 lane, no steps\n", "2 captures on 2 lanes, no steps\n"]


def test_a_node_without_the_package_is_named_with_the_cure(scenes):
    assert scenes["bare"]["json"]["captures"]
    assert "install rl-insight-tui" in messages(scenes["bare"], "node_failed")["node node-b"]


def test_a_node_that_dies_is_named_and_the_rest_is_kept(scenes):
    scene = scenes["node dies"]
    assert (scene["status"], ranks(scene)) == (0, [0])
    assert "node-b" in messages(scene, "load_failed")["own/fatal/kills-node.json"]


@pytest.mark.parametrize("scene", ["refused", "no cluster"])
def test_no_cluster_is_started_when_none_answers(scenes, scene):
    assert scenes[scene]["status"] == 1
    assert scenes[scene]["err"].startswith("rl-insight-tui: cannot join the Ray cluster at")
    assert scenes[scene]["err"].count("\n") == 1


@pytest.fixture
def no_driver(monkeypatch):
    """Should a guard fail, there is still no Ray process outside the sandbox."""
    monkeypatch.setattr(
        "rl_insight_tui.loader.cluster.backend.Link", lambda *_: pytest.fail("a driver was started")
    )


@pytest.mark.parametrize("address", ["local", "", "localhost", "ray://127.0.0.1:10001", "127.0.0.1:99999"])
def test_an_address_that_joins_no_cluster_is_wrong_usage(cli, no_driver, address):
    assert cli("info", SAMPLES, "--ray", address).status == 2
    assert "HOST:PORT" in cli.err


def test_the_extra_is_named_when_ray_is_missing(cli, no_driver, monkeypatch):
    monkeypatch.setattr("rl_insight_tui.loader.cluster.backend.find_spec", lambda name: None)
    assert cli("info", SAMPLES, "--ray", "127.0.0.1:9").status == 1
    assert "pip install ray==" in cli.err


def test_a_plain_load_needs_no_ray():
    script = (
        "import sys; sys.modules['ray'] = None; from rl_insight_tui.cli.main import main;"
        "import rl_insight_tui.loader.cluster; sys.exit(main(sys.argv[1:]))"
    )
    subprocess.run(
        [sys.executable, "-c", script, "info", SAMPLES / "verl_ascend"], check=True, capture_output=True
    )
