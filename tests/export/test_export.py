"""Parquet and Perfetto exports reopen with the same numbers, and no export harms a file."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from simulator import Scenario, simulate

import rl_insight_tui
from rl_insight_tui.analysis.account.lane_causes import recorded
from rl_insight_tui.analysis.account.totals import account
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.export import rows
from rl_insight_tui.formats.exported import rows as exported
from rl_insight_tui.store.events import event_arguments
from tests import traces as t

VERSION_1 = Path(__file__).parents[1] / "exports"
REOPENED = pytest.mark.parametrize("name", ["run.parquet", "run.json.gz"])


def write_small_run(folder):
    """The run of the version 1 fixtures."""
    for rank, late in enumerate((0, 20)):
        events = [
            t.profiler(100, 1100),
            t.annotation("update_actor", 200, 900),
            t.launch(210, 5),
            t.kernel(300, 500 + late, correlation=5, grid=[1, 2, 3]),
            t.nccl(500 + late, 600, **{"Collective name": "allreduce", "Group size": 2}),
            t.memcpy(700, 750),
        ]
        t.write_trace(folder / t.verl_name(rank, step=4), events, rank=rank, world=2, host="node-a")
    return folder


@pytest.fixture
def small(tmp_path):
    return write_small_run(tmp_path / "profile")


def states(cli, *args):
    keys = ("captured_ns", "compute_ns", "comm_ns", "copy_ns", "idle_ns")
    return [[row[key] / t.US for key in keys] for row in cli.rows("summary", "--by", "lane", *args)]


def on_epoch(run):
    return run.phases().with_columns(pl.col("start_ns", "end_ns") + run.origin_ns)


@REOPENED
@pytest.mark.parametrize("sample", ["verl_gpu", "verl_ascend", "verl_faults", "verl_nsight", "ray_ppo"])
def test_a_run_reopens_the_same(cli, tmp_path, sample, name):
    assert cli("export", t.SAMPLES / sample, "-o", tmp_path / name).status == 0
    before, after = rl_insight_tui.load(t.SAMPLES / sample), rl_insight_tui.load(tmp_path / name)
    assert after.origin_ns == before.origin_ns
    assert len(before.phases()) and after.problems().is_empty()
    for table in ("phases", "events", "findings", "summary"):
        assert_frame_equal(getattr(after, table)(), getattr(before, table)())
    assert_frame_equal(after.summary("lane"), before.summary("lane"))


@REOPENED
def test_a_sleeping_replica_reopens_idle(cli, tmp_path, name):
    """On Ascend its capture has no device records, and its operators are no work."""
    trainer = dict(trainer="separate_async", placement="separate", rounds=2, discrete=True)
    truth = simulate(Scenario(platform="ascend", ranks=2, steps=1, **trainer), tmp_path / "run")
    assert cli("export", tmp_path / "run", "-o", tmp_path / name).status == 0
    before, after = t.load(tmp_path / "run"), t.load(tmp_path / name)
    assert_frame_equal(account(after), account(before))
    assert after.lane("r0").timeline.compute.total_ns == truth.lane(0).compute_ns
    assert not recorded(after, after.lane("r0")).times["not_captured"].total_ns


@REOPENED
@pytest.mark.parametrize("sample", ["verl_ascend", "verl_faults"])
def test_a_filtered_run_reopens_the_same(cli, tmp_path, sample, name):
    filters = {"ranks": "1-2", "steps": "2", "phases": "rollout_generate,actor_update"}
    flags = [f"--{key}={value}" for key, value in filters.items()]
    assert cli("export", t.SAMPLES / sample, *flags, "-o", tmp_path / name).status == 0
    before, after = rl_insight_tui.load(t.SAMPLES / sample, **filters), rl_insight_tui.load(tmp_path / name)
    assert_frame_equal(on_epoch(after), on_epoch(before))


@REOPENED
@pytest.mark.parametrize(
    ("window", "expected"),
    [
        (("300us", "620us"), [[320, 100, 100, 20, 100], [320, 120, 80, 20, 100]]),
        (("800us", "900us"), [[100, 0, 0, 0, 100]] * 2),  # no device event is left, and it is still idle
    ],
)
def test_a_window_cuts_events(cli, small, tmp_path, name, window, expected):
    assert cli("export", small, "--from", window[0], "--to", window[1], "-o", tmp_path / name).status == 0
    assert states(cli, tmp_path / name) == expected
    assert not rl_insight_tui.load(tmp_path / name).summary("lane")["host_only"].any()


@pytest.mark.parametrize("name", ["version1.parquet", "version1.json"])
def test_version_1_still_opens(cli, name):
    """Users keep such files. Never make these two again."""
    assert states(cli, VERSION_1 / name) == [[1000, 200, 100, 50, 650], [1000, 220, 80, 50, 650]]
    run = t.load(VERSION_1 / name)
    assert run.origin_ns == t.BASE_NS + 100 * t.US and not run.problems
    assert [(lane.label, lane.rank, lane.host) for lane in run.lanes] == [
        ("r0", 0, "node-a"),
        ("r1", 1, "node-a"),
    ]
    assert t.phases_of(run) == [(4, "actor_update", 200, 900)]
    assert event_arguments(run.captures[0], 3)["grid"] == [1, 2, 3]


def without_paths(value):
    if isinstance(value, dict):
        return {key: without_paths(each) for key, each in value.items() if key != "path"}
    return list(map(without_paths, value)) if isinstance(value, list) else value


def timers_and_findings(cli, *args):
    """With times from the first captured instant, which becomes an export's origin."""
    first_ns = min(row["start_ns"] for row in cli.rows("summary", "--by", "span", *args))
    report = cli.json("triage", *args)
    findings = [each | {"start_ns": each["start_ns"] - first_ns} for each in report["findings"]]
    return without_paths([report["timers"], findings, cli.json("info", *args)["resources"]["trials"]])


@REOPENED
@pytest.mark.parametrize(
    ("samples", "flags"),
    [
        (["verl_log"], []),
        (["verl_log"], ["--steps", "5-25"]),
        (["verl_log"], ["--phases", "rollout_generate"]),
        (["verl_log", "verl_ascend"], ["--steps", "2"]),
        (["ray_ppo"], ["--steps", "2,4-5"]),
        (["ray_ppo"], ["--phases", "sampling"]),
    ],
)
def test_timers_reopen(cli, tmp_path, name, samples, flags):
    args = [*(t.SAMPLES / sample for sample in samples), *flags]
    assert cli("export", *args, "-o", tmp_path / name).status == 0
    before = timers_and_findings(cli, *args)
    assert before[0] and timers_and_findings(cli, tmp_path / name) == before


@REOPENED
def test_each_of_several_logs_and_trials_reopens(cli, tmp_path, name):
    runs, trial = tmp_path / "runs", next((t.SAMPLES / "ray_ppo").rglob("result.json")).parent
    lines = (t.SAMPLES / "verl_log/train.log").read_text().splitlines(keepends=True)
    for number, folder in enumerate(("a/1/2/3/4/5/6", "b/1/2/3/4/5/6", "c"), 1):  # two paths end alike
        t.write(runs / folder / "train.log", "".join(lines[: -3 * number]))
    for number in (1, 2):
        result = shutil.copytree(trial, runs / f"trial{number}") / "result.json"
        result.write_text("".join(result.read_text().splitlines(keepends=True)[:-number]))
    first, second = tmp_path / name, tmp_path / f"again-{name}"
    for number in range(1, 6):
        assert cli("export", runs, "--run", number, "-o", first).status == 0
        assert cli("export", first, "-o", second).status == 0
        before = timers_and_findings(cli, runs, "--run", number)
        assert len(before[0]) == 1
        assert timers_and_findings(cli, first) == timers_and_findings(cli, second) == before


def test_a_released_export_of_several_logs_opens_each_as_a_run(cli):
    path = t.SAMPLES.parent / "tests/exports/version1-two_logs.parquet"
    for number, step_s in ((1, 10), (2, 12)):
        rows = cli.rows("summary", path, "--by", "step", "--run", number)
        assert [row["duration_ns"] for row in rows] == [step_s * 10**9] * 3


def test_a_window_keeps_the_timers_of_its_steps(cli, tmp_path):
    log = t.write(tmp_path / "train.log", "".join(f"step:{n} - timing_s/gen:{n}\n" for n in range(1, 6)))
    assert cli("export", log, "--from", "2s", "--to", "5s", "-o", tmp_path / "run.parquet").status == 0
    (timers,) = cli.json("triage", tmp_path / "run.parquet")["timers"]
    assert (timers["log"], timers["steps"]) == ("train", [2, 3])
    assert timers["rows"][0]["times_ns"] == [2 * 10**9, 3 * 10**9]


@REOPENED
@pytest.mark.parametrize("flags", [[], ["--ranks", "1"]])
def test_expert_load_reopens(cli, tmp_path, name, flags):
    dumps = t.SAMPLES / "moe_experts"
    assert cli("export", dumps, *flags, "-o", tmp_path / name).status == 0
    assert cli.json("experts", tmp_path / name) == cli.json("experts", dumps, *flags)
    assert cli("export", dumps, "--steps", "99", "-o", tmp_path / name).status == 1


def test_memory_and_modules_reopen(cli, tmp_path):
    sample, output = t.SAMPLES / "verl_stack_memory", tmp_path / "run.parquet"
    cli("export", sample, "-o", output)
    for command in (["memory"], ["summary", "--by", "module"]):
        assert cli.json(*command, output) == cli.json(*command, sample)


@pytest.mark.parametrize(
    ("sample", "commands"),
    [
        ("verl_stack_memory", {"memory": "rows", "summary --by module": "rows"}),
        ("verl_log", {"triage": "findings"}),
        ("ray_ppo", {"triage": "findings", "info": "ray_overhead"}),
        ("moe_experts", {"experts": "rows"}),
    ],
)
def test_version_1_keeps_the_data_that_is_not_events(cli, sample, commands):
    """These fixtures too are never made again. If this fails, `exported._extra` needs a migration."""

    def result(path, command, key):
        value = cli.json(*command.split(), path)[key]
        if key != "findings":
            return value
        # A log's long tail comes from metrics that are not timers, which that release did not store.
        kept = (each for each in value if (sample, each["kind"]) != ("verl_log", "long_tail"))
        return [(each["kind"], each["lost_ns"]) for each in kept]

    for command, key in commands.items():
        expected = result(t.SAMPLES / sample, command, key)
        assert expected
        assert result(VERSION_1 / f"version1-{sample}.parquet", command, key) == expected


def test_version_1_keeps_a_joined_log_and_ascend_memory(cli):
    """An Ascend capture with a block of 1 MiB, a trace of step 1, and a log of steps that took 4 and 6 s."""
    path = VERSION_1 / "version1-joined.parquet"
    (timers,) = cli.json("triage", path, "--strict")["timers"]
    assert (timers["log"], timers["joined_steps"]) == ("train", [1])
    assert timers["rows"][0]["times_ns"] == [4 * 10**9, 6 * 10**9]
    holders = cli.json("memory", path)["holders"]
    assert [each["bytes"] for each in holders if each["name"] == "aten::mm"] == [2**20]


def test_a_newer_version_says_so(cli, tmp_path):
    newer = tmp_path / "newer.parquet"
    pl.DataFrame({"x": [1]}).write_parquet(newer, metadata={exported.KEY: '{"version": 2}'})
    assert cli("summary", newer).status == 1
    assert "version 2" in cli.err and "upgrade" in cli.err


def test_perfetto_is_a_plain_chrome_trace(cli, small, tmp_path):
    cli("export", small, "--format", "perfetto", "-o", tmp_path / "trace")
    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert [e["args"]["name"] for e in events if e["name"] == "process_name"] == [
        "r0 (node-a)",
        "r1 (node-a)",
    ]
    slices = {
        (names[e["tid"]], e["name"], e["ts"], e["dur"]) for e in events if e["ph"] == "X" and e["pid"] == 2
    }
    assert {("steps", "step 4", 0, 1000), ("phases", "actor_update", 100, 700)} <= slices
    assert [each[2:] for each in slices if each[1] == "gemm"] == [(200, 220)]


def test_perfetto_gets_no_slices_that_it_would_drop(cli, tmp_path):
    """Those that partly overlap on a thread: here kernels, host ranges, and two captures of a lane."""
    kernels = [t.kernel(10 * n, 10 * n + 15, correlation=n) for n in range(1, 6)]
    early = {"ph": "C", "name": "power", "pid": 7, "tid": 7, "ts": kernels[0]["ts"] - 20, "args": {"W": 1}}
    host = [t.launch(5, 1), t.operator(0, 30), t.annotation("mine", 20, 90)]
    t.write_trace(tmp_path / "run/a.json", [*kernels, *host, early])
    t.write_trace(tmp_path / "run/b.json", [t.operator(80, 200), t.kernel(150, 190)])
    output = tmp_path / "out.json"
    assert cli("export", tmp_path / "run", "-o", output).status == 0
    events = json.loads(output.read_text())["traceEvents"]
    slices = [(e["tid"], e["ts"], e["ts"] + e["dur"]) for e in events if e["ph"] == "X"]
    assert not [(a, b) for a in slices for b in slices if a[0] == b[0] and a[1] < b[1] < a[2] < b[2]]
    assert min(e.get("ts", 0) for e in events) == 0
    names = [e["args"]["name"] for e in events if e["name"] == "thread_name"]
    assert (names.count("stream 7"), names.count("captures")) == (2, 2)
    (arrow,) = (e["bind_id"] for e in events if e.get("flow_out"))
    assert [e["ts"] for e in events if e.get("flow_in") and e["bind_id"] == arrow] == [10]
    assert_frame_equal(rl_insight_tui.load(output).events(), rl_insight_tui.load(tmp_path / "run").events())


def test_a_cut_perfetto_file_is_partial(cli, tmp_path):
    text = (VERSION_1 / "version1.json").read_text()
    cut = t.write(tmp_path / "cut.json", text[: text.rindex("Memcpy")])
    assert [lane["partial"] for lane in cli.json("info", cut)["lanes"]][-1]
    assert cli("summary", cut, "--strict").status == 3


@pytest.mark.parametrize("name", ["version1.parquet", "version1.json"])
@pytest.mark.workers  # polars may abort
def test_damage_gets_a_message(cli, tmp_path, name):
    whole = (VERSION_1 / name).read_bytes()
    for at in range(8, len(whole), len(whole) // 25):
        t.write(tmp_path / f"{at}-{name}", whole[:at] + b"9" * 12 + whole[at + 12 :])
    assert "the reader failed" not in cli("index", tmp_path).err  # one worker for all
    for path in tmp_path.iterdir():
        assert cli("summary", path).status in (0, 1)
        assert "the reader failed" not in cli.err


@REOPENED
def test_lost_data_is_reported_again(cli, small, tmp_path, name):
    t.write(small / t.verl_name(2, step=4), "")
    assert cli("export", small, "--strict", "-o", tmp_path / name).status == 3
    assert cli("summary", tmp_path / name, "--strict").status == 3
    assert "before the export" in cli.err and "rank2" in cli.err


def test_an_input_is_never_overwritten(cli, small, tmp_path):
    trace = next(small.iterdir())
    outside = Path(shutil.move(shutil.copy(trace, small / "x"), tmp_path / "outside.json"))
    (small / "linked.json").symlink_to(outside)
    (tmp_path / "alias.json").symlink_to(trace)
    content = trace.read_bytes()
    for paths, output in ((trace, trace), (small, trace), (small, outside), (small, tmp_path / "alias.json")):
        assert cli("export", paths, "--ranks", "1", "-o", output).status == 1
        assert "one of the inputs" in cli.err
    assert trace.read_bytes() == outside.read_bytes() == content


@pytest.mark.parametrize("name", ["report.html", "report.csv", "report.svg"])
def test_a_report_beside_the_profiles_is_replaced(cli, small, name):
    assert [cli("export", small, "-o", small / name).status for _ in range(2)] == [0, 0]


@REOPENED
def test_a_failure_leaves_the_old_file(cli, small, tmp_path, monkeypatch, name):
    def fail(*_):
        raise InputError("cache_lost", "its cached events are lost")

    output = tmp_path / "out" / name
    output.parent.mkdir()
    output.write_text("old")
    monkeypatch.setattr(rows, "_events", fail)
    assert cli("export", small, "-o", output).status == 1
    assert "cached events are lost" in cli.err
    assert list(output.parent.iterdir()) == [output] and output.read_text() == "old"


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["-o", "run.xyz"], 2, "add --format"),
        (["-o", "run.svg", "--table", "gaps"], 2, "--format csv"),
        (["-o", "run.svg", "--from", "2s", "--to", "1s"], 2, "later than"),
        (["-o", "run.svg", "--from", "2s"], 1, "lasts from 0 to 1.00 ms"),
        (["-o", ".", "--format", "svg"], 1, "not a file"),
    ],
)
def test_wrong_usage(cli, small, tmp_path, monkeypatch, flags, status, message):
    monkeypatch.chdir(tmp_path)
    assert cli("export", small, *flags).status == status
    assert message in cli.err


def test_a_dash_is_standard_output(cli, small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = cli("export", small, "--format", "csv", "--table", "lanes", "-o", "-").out.splitlines()
    assert [line.split(",")[0] for line in lines] == ['"lane"', '"r0"', '"r1"'] and not Path("-").exists()
