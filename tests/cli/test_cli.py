import subprocess
import sys

import pytest

from tests import traces as t
from tests.traces import SAMPLES, write, write_trace

FAULTS = SAMPLES / "verl_faults"
STATES = {"compute_ns", "comm_ns", "copy_ns", "idle_ns"}
CONTRACT = [
    ("info", "lanes", {"lane", "rank", "pool", "host"}),
    ("info", "captures", {"path", "format", "lane", "events"}),
    ("info", "problems", {"path", "kind", "count", "message"}),
    ("summary --by span", "rows", {"lane", "rank", "step", "phase", "start_ns", "end_ns", *STATES}),
    (
        "summary --by lane",
        "rows",
        {"lane", "rank", "host_only", "captured_ns", "work_span_ns", "overlap_ns", *STATES},
    ),
    (
        "summary",
        "rows",
        {"phase", "count", "min_ns", "median_ns", "max_ns", "slowest_lane", "share", *STATES},
    ),
    ("summary --by step", "rows", {"step", "duration_ns", "phases"}),
    ("gaps", "rows", {"lane", "rank", "step", "phase", "start_ns", "duration_ns", "cause"}),
    ("summary --by op", "rows", {"name", "count", "total_ns", "self_ns"}),
    (
        "triage",
        "findings",
        {"kind", "ranks", "lanes", "steps", "phase", "start_ns", "duration_ns", "lost_ns", "message"},
    ),
    ("diff --steps 1,2", "rows", {"name", "before_ns", "after_ns", "delta_ns"}),
    ("diff --steps 1,2 --by op", "rows", {"name", "before_ns", "after_ns", "delta_ns"}),
]


@pytest.mark.parametrize(("command", "key", "fields"), CONTRACT)
def test_json_contract_and_text_form(cli, command, key, fields):
    document = cli.json(*command.split(), FAULTS)
    assert document["schema_version"] == 1
    assert document["origin_ns"] > 1.7e18
    assert document[key]
    for item in document[key]:
        assert fields <= item.keys()
        assert all(type(value) in (int, type(None)) for name, value in item.items() if name.endswith("_ns"))
    assert cli(*command.split(), FAULTS).status == 0
    assert len(cli.out.splitlines()) > 4


def test_phase_statistics(cli, tmp_path):
    for rank, end in enumerate((20, 30, 70)):
        events = [t.profiler(10, 110), t.annotation("actor_update", 10, end), t.kernel(10, end)]
        write_trace(tmp_path / f"{rank}.json", events, rank=rank)
    update, rest = cli.rows("summary", tmp_path)
    keys = ("count", "min_ns", "median_ns", "max_ns", "slowest_lane", "share")
    assert [update[key] for key in keys] == [3, 10_000, 20_000, 60_000, "r2", 0.3]
    assert (rest["phase"], rest["idle_ns"]) == (None, 210_000)


def test_gap_limits(cli, tmp_path):
    path = write_trace(tmp_path / "a.json", [t.kernel(start, start + 10) for start in (10, 25, 2035, 5045)])
    durations = [
        [row["duration_ns"] for row in cli.rows("gaps", path, *flags)]
        for flags in ([], ["--top", "1"], ["--min", "5us"])
    ]
    assert durations == [[3_000_000, 2_000_000], [3_000_000], [3_000_000, 2_000_000, 5000]]


def test_an_unreadable_file_is_named_and_the_others_load(cli, tmp_path):
    write_trace(tmp_path / "good.json", [t.kernel(10, 20)])
    (tmp_path / "bad.json.gz").write_bytes(b"\x1f\x8b not gzip at all")
    assert len(cli.rows("summary", tmp_path, "--by", "lane")) == 1
    assert "bad.json.gz" in cli.err
    assert cli("summary", tmp_path, "--strict").status == 3


def test_front_end_and_merged_files_are_skipped_and_listed(cli, tmp_path):
    folder = tmp_path / "agent_loop_rollout_replica_0"
    names = ["1.5-TP-0.trace.json.gz", "h_1.async_llm.17.pt.trace.json.gz", "merged-1.5.trace.json.gz"]
    for number, name in enumerate(names):
        write_trace(folder / name, [t.kernel(10, 20 + number)])
    document = cli.json("info", tmp_path, "--strict")
    assert [capture["path"] for capture in document["captures"]] == [str(folder / names[0])]
    assert [problem["path"] for problem in document["problems"]] == [str(folder / name) for name in names[1:]]


def test_nothing_readable_exits_with_1(cli, tmp_path):
    write(tmp_path / "notes.txt", "hello")
    for path, message in ((tmp_path, "no readable profile"), (tmp_path / "absent", "No such file")):
        assert (cli("summary", path).status, cli.out) == (1, "")
        assert message in cli.err
    assert cli("summary", FAULTS, "--steps", "0").status == 1
    assert "filters" in cli.err


@pytest.mark.parametrize("flags", ["--ranks 3-1", "--steps x", "--min 5", "--jobs 0", "--top -1"])
def test_a_wrong_value_gets_an_example(cli, flags):
    assert cli("gaps", FAULTS, *flags.split()).status == 2
    assert "such as" in cli.err


def test_a_misspelt_command_gets_a_suggestion(cli):
    assert cli("sumary", FAULTS).status == 2
    assert "Did you mean summary?" in cli.err


def test_with_no_command_and_no_terminal_it_prints(cli):
    assert "4 ranks" in cli(FAULTS).out


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "rl_insight_tui", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"polars", "textual", "numpy"}


@pytest.mark.parametrize("name", ["metrics", "whatif"])
def test_a_folder_that_is_named_like_a_newer_command_still_opens(cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert cli(name).status == 2
    (tmp_path / name).symlink_to(SAMPLES / "verl_log")
    assert cli(name).status == 0 and "train" in cli.out
