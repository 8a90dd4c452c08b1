"""Ray timelines: lanes, states, steps, overhead and findings."""

import json
import shutil

import pytest

from tests.ray_timelines import MS, Timeline, ppo, worker_id
from tests.traces import SAMPLES

SAMPLE = SAMPLES / "ray_ppo"
EVEN = [[300, 300]] * 4


@pytest.fixture
def path(tmp_path):
    return tmp_path / "timeline.json"


def label(class_name, who):
    return f"{class_name}-{worker_id(who)[:6]}"


def slow_label(folder):
    truth = json.loads((folder / "truth.json").read_text())
    tid = next(each["tid"] for each in truth["env_runners"] if each["worker_index"] == truth["slow_runner"])
    return f"SingleAgentEnvRunner-{tid[7:13]}"


def blamed(cli, *paths):
    return [(each["kind"], each["lanes"]) for each in cli.json("triage", *paths)["findings"] if each["lanes"]]


def phase_times(cli, path, lane, step):
    rows = [r for r in cli.rows("summary", path, "--by", "span") if (r["lane"], r["step"]) == (lane, step)]
    return [(row["phase"], (row["end_ns"] - row["start_ns"]) / MS) for row in rows]


def test_actors_are_lanes_and_the_polling_driver_is_not(cli, path):
    info = cli.json("info", ppo(EVEN).write(path))
    assert {(lane["lane"], lane["pool"], lane["host"]) for lane in info["lanes"]} == {
        (label("PPO", "algorithm"), "PPO", "10.0.0.1"),
        (label("Learner", "learner"), "Learner", "10.0.0.1"),
        (label("SingleAgentEnvRunner", "runner0"), "EnvRunner", "10.0.0.1"),
        (label("SingleAgentEnvRunner", "runner1"), "EnvRunner", "10.0.0.1"),
    }
    assert any("4 events have no lane" in line for line in info["inferences"])
    assert any("Phases are inferred" in line for line in info["inferences"])


@pytest.mark.parametrize("remote", [True, False])
def test_the_algorithm_is_in_the_phase_that_it_waits_for(cli, path, remote):
    ppo(EVEN, remote=remote).write(path)
    algorithm = label("PPO", "algorithm")
    assert phase_times(cli, path, algorithm, 2) == [("sampling", 302), ("learning", 200), ("weight_sync", 10)]
    rows = [r for r in cli.rows("summary", path, "--by", "span") if (r["lane"], r["step"]) == (algorithm, 2)]
    assert [row["compute_ns"] / MS for row in rows] == [2, 0 if remote else 200, 10]


def test_overhead_leaves_start_up_out(cli, path):
    timeline = ppo(EVEN)
    timeline.span("algorithm", "ray.put", 100, 300)
    overhead = cli.json("info", timeline.write(path))["ray_overhead"]
    parts = {"unpack": 8 * 1, "store": 8 * 3, "submit": 4 * 2, "between_iterations": 3 * 20 * 4}
    assert overhead["parts_ns"] == {name: time * MS for name, time in parts.items()}
    # The learner's lane ends with its last call, 10 ms early.
    assert overhead["share"] == pytest.approx(sum(parts.values()) / (4 * (4 * 512 + 3 * 20) - 10))
    assert "Ray's overhead: 3.3%" in cli("triage", path).out


def test_gaps_leave_start_up_out_and_say_who_worked(cli, path):
    gaps = cli.rows("gaps", ppo([[100, 900]] * 3).write(path), "--top", "100")
    assert "start_up" not in {gap["phase"] for gap in gaps}
    cause = next(gap["cause"] for gap in gaps if gap["lane"].startswith("PPO"))
    runner = label("SingleAgentEnvRunner", "runner1")
    assert cause == f"blocked in PPO.train > ray.wait, while {runner} worked"


def test_a_slow_runner_is_charged_with_the_others_waits(cli, path):
    first = cli.json("triage", ppo([[300, 900, 310]] * 4).write(path))["findings"][0]
    assert (first["kind"], first["lanes"]) == ("straggler", [label("SingleAgentEnvRunner", "runner1")])
    assert first["lost_ns"] == 4 * 4 * 590 * MS  # iterations, waiting lanes, and the lead
    assert first["estimated_step_ns"] == (310 + 212) * MS


@pytest.mark.parametrize(
    "sampling",
    [[[300, 390]] * 8, [[300, 300]] * 5 + [[300, 700]], [[300, 500], [500, 300]] * 4],
    ids=["1.3 times", "one noisy round", "taking turns"],
)
def test_noise_between_runners_blames_nobody(cli, path, sampling):
    assert blamed(cli, ppo(sampling).write(path)) == []


def test_one_very_long_round_is_a_tail(cli, path):
    ppo([*EVEN, [3000, 300]]).write(path)
    (finding,) = cli.json("triage", path)["findings"]
    runner = label("SingleAgentEnvRunner", "runner0")
    assert (finding["kind"], finding["lanes"], finding["steps"]) == ("long_tail", [runner], [5])


def test_an_iteration_that_is_slow_everywhere_blames_nobody(cli, path):
    (finding,) = cli.json("triage", ppo([*EVEN, [2000, 2000]]).write(path))["findings"]
    assert (finding["kind"], finding["lanes"], finding["steps"]) == ("slow_step", [], [5])


def test_an_evaluation_runner_is_not_a_slow_runner(cli, path):
    ppo(EVEN, evaluation=500).write(path)
    assert "evaluation" in {lane["pool"] for lane in cli.json("info", path)["lanes"]}
    assert blamed(cli, path) == []


@pytest.mark.parametrize(
    ("sampling", "learning", "idle", "busy"),
    [(100, 3000, "EnvRunner", "Learner"), (3000, 100, "Learner", "EnvRunner")],
)
def test_an_idle_pool(cli, path, sampling, learning, idle, busy):
    (finding,) = cli.json("triage", ppo([[sampling] * 2] * 4, learning).write(path))["findings"]
    assert (finding["kind"], finding["lanes"]) == ("starved_pool", [])
    assert finding["message"].startswith(f"the {idle} pool")
    assert finding["message"].endswith(f"while {busy} worked")


def test_two_trials_at_once_keep_their_own_runners(cli, path):
    ppo([[900, 900]] * 4, name="b", start=137, timeline=(timeline := ppo(EVEN * 2)))
    pools = {lane["lane"]: lane["pool"] for lane in cli.json("info", timeline.write(path))["lanes"]}
    assert pools[label("SingleAgentEnvRunner", "runner1")] == "EnvRunner"
    assert pools[label("SingleAgentEnvRunner", "runnerb0")] == "EnvRunner-2"
    assert blamed(cli, path) == []


def test_runners_that_never_wait_for_each_other(cli, path):
    timeline = Timeline()
    for who, length in (("a", 100), ("b", 110), ("c", 400)):
        for start in range(0, 4400, length):
            timeline.call(who, "RolloutWorker.sample", start, length)
    (finding,) = cli.json("triage", timeline.write(path))["findings"]
    assert (finding["lanes"], finding["lost_ns"]) == ([label("RolloutWorker", "c")], 11 * 290 * MS)


def test_pytorchrl_has_collection_and_gradient_pools_and_no_steps(cli, path):
    timeline = Timeline()
    for start in range(0, 5000, 1000):
        timeline.span("driver", "ray.get", start, 990)
        for index in range(2):
            timeline.call(
                f"c{index}", "CWorker.collect_data", start, 200 + 400 * index, host=f"10.0.0.{index}"
            )
            timeline.call(f"g{index}", "GWorker.get_grads", start + 600, 390)
    info = cli.json("info", timeline.write(path))
    assert {pool["name"]: pool["lanes"] for pool in info["resources"]["pools"]} == {
        "collection": 2,
        "gradient": 2,
        "driver": 1,
    }
    assert {row["step"] for row in cli.rows("summary", path, "--by", "span")} == {None}
    assert blamed(cli, path) == [("straggler", [label("CWorker", "c1")])]


def test_a_wait_in_one_call_does_not_hide_the_work_of_another(cli, path):
    timeline = Timeline()
    timeline.call("a", "Server.one", 0, 100)
    timeline.call("a", "Server.two", 50, 150)
    timeline.span("a", "ray.get", 60, 120)
    (lane,) = cli.rows("summary", timeline.write(path), "--by", "lane")
    assert (lane["compute_ns"], lane["idle_ns"]) == (120 * MS, 80 * MS)


def as_dashboard(events):
    tids = {tid: number for number, tid in enumerate({event["tid"] for event in events})}
    spans = [
        event | {"pid": 0, "tid": tids[event["tid"]], "dur": event["dur"] // 0.25 / 4} for event in events
    ]
    names = [("process_name", None, "Node 127.0.0.1"), *(("thread_name", n, tid) for tid, n in tids.items())]
    return spans + [
        {"name": what, "args": {"name": name}, "pid": 0, "tid": n, "ph": "M"} for what, n, name in names
    ]


def test_the_dashboards_copy_reads_the_same_and_counts_once(cli, path):
    copy = path.with_name("download.json")
    copy.write_text(json.dumps(as_dashboard(json.loads((SAMPLE / "timeline.json").read_text()))))
    shutil.copy(SAMPLE / "timeline.json", path)
    alone, both = cli.json("info", path), cli.json("info", path.parent)
    assert [(c["lane"], c["events"]) for c in both["captures"]] == [
        (c["lane"], c["events"]) for c in alone["captures"]
    ]
    assert [lane["lane"] for lane in cli.json("info", copy)["lanes"]] == [x["lane"] for x in alone["lanes"]]
    assert blamed(cli, copy) == blamed(cli, path)


@pytest.mark.parametrize("name", [".", "timeline.json"])
def test_the_samples_slow_runner_comes_first(cli, name):
    assert cli.json("triage", SAMPLE / name)["findings"][0]["lanes"] == [slow_label(SAMPLE)]


def test_the_samples_steps_are_tunes_iterations(cli):
    rows = map(json.loads, (SAMPLE / "trial" / "result.json").read_text().splitlines())
    steps = cli.rows("summary", SAMPLE / "timeline.json", "--by", "step")
    assert {step["step"]: step["duration_ns"] / 1e9 for step in steps} == pytest.approx(
        {row["training_iteration"]: row["time_this_iter_s"] for row in rows}, abs=0.01
    )


def test_a_cut_file_keeps_its_events_and_blames_nobody(cli, path):
    text = ppo([[300, 900]] * 6).write(path).read_text()
    path.write_text(text[: len(text) * 2 // 3])
    info = cli.json("info", path)
    assert "truncated" in {problem["kind"] for problem in info["problems"]}
    assert info["captures"] and all(capture["partial"] for capture in info["captures"])
    assert blamed(cli, path) == []


def test_bad_times_are_counted_and_names_stay_text(cli, path):
    timeline = ppo(EVEN)
    timeline.call("odd", "Odd.\x1b[31m", 6000, 10)
    timeline.events += [timeline.events[0] | change for change in ({"ts": 0}, {"dur": -5}, {"dur": 1e17})]
    info = cli.json("info", timeline.write(path))
    assert [(each["kind"], each["count"]) for each in info["problems"]] == [("bad_time", 3)]
    assert "\x1b" not in cli("info", path).out


def test_an_empty_timeline_says_how_to_record_one(cli, path):
    path.write_text("[]")
    assert cli("info", path).status == 1
    assert "RAY_PROFILING=1" in cli.err


@pytest.mark.parametrize("name", [".", "timeline.json"])
def test_captured_runs_blame_the_planted_runner_or_nobody(cli, corpus, name):
    folders = sorted((corpus / "captured").glob("ppo_*"))
    assert len(folders) == 6
    for folder in folders:
        if "slow_runner" in folder.name:
            assert cli.json("triage", folder / name)["findings"][0]["lanes"] == [slow_label(folder)]
        else:
            assert blamed(cli, folder / name) == [], folder.name


def test_the_2019_format(cli, corpus):
    path = corpus / "public/ray/ray0_d4pg_timeline/timeline.json"
    events = json.loads(path.read_text())
    lanes = cli.rows("summary", path, "--by", "lane")
    assert len(lanes) == len({event["tid"] for event in events})
    # This worker never waits, so its work is all that its calls hold.
    parts = [e for e in events if e["tid"].startswith("worker:45bfbf") and e["cat"].startswith("task:")]
    worker = next(lane for lane in lanes if lane["lane"] == "worker-45bfbf")
    assert worker["compute_ns"] == pytest.approx(sum(part["dur"] for part in parts) * 1000, rel=1e-3)
