"""An export that is kept beside its run changes nothing."""

import shutil

import pytest
from simulator import ClockSkew, Detail, Scenario, simulate

from tests import traces as t
from tests.ray_timelines import ppo

CUTS = {
    "whole": ["-o", "run.parquet"],
    "perfetto": ["--format", "perfetto", "-o", "run.json.gz"],
    "step": ["--steps", "1", "-o", "run.parquet"],
    "ranks": ["--ranks", "2-3", "--phases", "gen", "-o", "run.parquet"],
    "window": ["--from", "300ms", "--to", "700ms", "-o", "run.parquet"],
    "phase table": ["--format", "rl-insight", "-o", "table.json"],
}


@pytest.fixture
def folder(tmp_path):
    skew = ClockSkew(host=1)
    simulate(Scenario(hosts=2, replica_size=2, detail=Detail(1, 2, 4), faults=(skew,)), tmp_path / "run")
    return tmp_path / "run"


def export(cli, source, folder, *args):
    assert cli("export", source, *args[:-1], folder / args[-1]).status == 0, cli.err


def spans(cli, *args):
    return cli.rows("summary", *args, "--by", "span")


@pytest.mark.parametrize("cut", CUTS)
def test_beside_its_traces(cli, folder, cut):
    before, filtered = spans(cli, folder), spans(cli, folder, "--steps", "2", "--ranks", "0")
    for _ in range(2):
        export(cli, folder, folder, *CUTS[cut])
        assert spans(cli, folder) == before
    assert [problem["kind"] for problem in cli.json("info", folder)["problems"]] == ["duplicate"]
    assert spans(cli, folder, "--steps", "2", "--ranks", "0") == filtered


def test_beside_a_fuller_export(cli, folder, tmp_path):
    (kept := tmp_path / "kept").mkdir()
    export(cli, folder, kept, "--steps", "2", "-o", "a.parquet")
    export(cli, folder, kept, "-o", "b.parquet")
    export(cli, folder, kept, *CUTS["perfetto"])
    assert spans(cli, kept) == spans(cli, folder)


def test_exports_of_different_steps_are_one_run(cli, folder, tmp_path):
    (kept := tmp_path / "kept").mkdir()
    for step in "12":
        export(cli, folder, kept, "--steps", step, "-o", f"{step}.parquet")
    assert spans(cli, kept) == spans(cli, folder)


def test_an_export_is_continued_by_the_traces_written_after_it(cli, folder):
    before = spans(cli, folder)
    export(cli, folder, folder, *CUTS["step"])
    replicas = (
        sorted(replica.iterdir(), key=lambda path: path.name.split(".")[1])
        for replica in folder.glob("agent_*")
    )
    for path in [*folder.glob("*_step1_*"), *(path for files in replicas for path in files[:2])]:
        path.unlink()
    assert spans(cli, folder) == before


def test_an_export_of_an_earlier_run_is_another_run(cli, tmp_path):
    for name, pid, start in (("old", 100, 10**6), ("new", 200, 10**9)):
        events = [t.annotation("update_actor", start, start + 900), t.kernel(start, start + 900)]
        t.write_trace(tmp_path / name / t.verl_name(0, pid=pid, world=1), events)
    export(cli, tmp_path / "old", tmp_path / "new", *CUTS["whole"])
    assert [capture.pid for capture in t.load(tmp_path / "new").captures] == [200]
    assert [capture.pid for capture in t.load(tmp_path / "new", run=1).captures] == [100]


@pytest.mark.parametrize("lacks_rollout", [True, False])
def test_an_export_tells_unrecorded_generation_from_lost_records(cli, tmp_path, lacks_rollout):
    events = [
        t.profiler(1000, 900_000),
        t.annotation("update_actor", 800_000, 900_000),
        t.kernel(800_000, 900_000),
    ]
    if not lacks_rollout:  # the worker generates, and the profiler loses most of those kernels
        events += [t.annotation("generate_sequences", 1000, 800_000), t.kernel(1100, 2000, correlation=1)]
        events += [t.launch(1000 + 10_000 * number, 1 + number) for number in range(80)]
    t.write_trace(path := tmp_path / t.verl_name(0, world=1), events)
    export(cli, path, tmp_path, *CUTS["whole"])
    for run in (t.load(path), t.load(tmp_path / "run.parquet")):
        assert run.lanes[0].timeline.unknown.total_ns > 700_000 * t.US
        assert ("missing_rollout" in t.problem_kinds(run)) == lacks_rollout


def test_an_export_that_holds_more_than_the_traces_left_says_so(cli, folder):
    export(cli, folder, folder, *CUTS["whole"])
    next(folder.glob("*step2_rank3*")).unlink()
    assert "only it has 1 capture" in cli("summary", folder).err


@pytest.mark.parametrize("cut", ["whole", "step"])
@pytest.mark.parametrize(
    ("sample", "command"),
    [
        ("verl_log", ["summary", "--by", "step"]),
        ("verl_wandb", ["summary", "--by", "step"]),
        ("ray_ppo", ["summary", "--by", "lane"]),
        ("moe_experts", ["experts"]),
    ],
)
def test_beside_a_log_a_trial_or_expert_dumps(cli, tmp_path, sample, command, cut):
    folder = shutil.copytree(t.SAMPLES / sample, tmp_path / sample)
    before = cli.json(*command, folder)
    for _ in range(2):
        export(cli, folder, folder, *CUTS[cut])
        assert cli.json(*command, folder) == before


def test_a_table_of_phases_beside_its_ray_timeline(cli, tmp_path):
    timeline = ppo([(100, 120)] * 3).write(tmp_path / "timeline.json")
    export(cli, timeline, tmp_path, *CUTS["phase table"])
    assert cli.rows("summary", tmp_path) == cli.rows("summary", timeline)
    assert [problem["kind"] for problem in cli.json("info", tmp_path)["problems"]] == ["duplicate"]
