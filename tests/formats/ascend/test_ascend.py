import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from simulator import Scenario, simulate

from rl_insight_tui.findings.rules import find
from tests.traces import load, problem_kinds, write


@pytest.fixture
def text_run(tmp_path):
    simulate(
        Scenario(ranks=1, steps=1, platform="ascend", ascend_export="text", engine="worker"),
        tmp_path / "text",
    )
    return next((tmp_path / "text").rglob("*_ascend_pt"))


def test_an_unparsed_folder_gets_the_call_that_parses_it(tmp_path, cli):
    folder = tmp_path / "host_12_20260901120000123_ascend_pt"
    write(folder / "profiler_info_0.json", "{}")
    assert cli("info", tmp_path).status == 1
    assert f"torch_npu.profiler.profiler.analyse('{folder}')" in cli.err


def test_every_path_into_a_capture_gives_the_same_run(text_run):
    output = text_run / "ASCEND_PROFILER_OUTPUT"
    runs = [load(path) for path in (text_run, output, output / "trace_view.json")]
    assert runs[0].spans["phase"].drop_nulls().len() == 4
    assert all(run.spans.equals(runs[0].spans) for run in runs)


def test_a_corrupt_database_gives_way_to_the_text_beside_it(text_run):
    expected = load(text_run).spans
    write(
        text_run / "ASCEND_PROFILER_OUTPUT/ascend_pytorch_profiler_0.db", b"SQLite format 3\0" + b"\1" * 999
    )
    run = load(text_run)
    assert run.spans.equals(expected)
    assert "corrupt_database" in problem_kinds(run)


def test_a_rank_may_be_a_string_in_a_renamed_folder(text_run, tmp_path):
    folder = shutil.copytree(text_run, tmp_path / "mine_ascend_pt")
    next(folder.glob("profiler_info*")).unlink()
    write(folder / "profiler_info.json", json.dumps({"rank_id": "5"}))
    assert load(folder).lanes[0].rank == 5


def test_launches_whose_tasks_were_lost_are_not_idleness(tmp_path):
    simulate(Scenario(platform="ascend", ascend_export="db", engine="worker"), tmp_path)
    whole = load(tmp_path)
    assert not whole.problems
    with closing(sqlite3.connect(min(tmp_path.rglob("ascend_pytorch_profiler_2.db")))) as db, db:
        (cut_ns,) = db.execute("SELECT (MIN(startNs) + 2 * MAX(startNs)) / 3 FROM TASK").fetchone()
        for table in ("TASK", "COMMUNICATION_OP"):
            db.execute(f"DELETE FROM {table} WHERE startNs > ?", [cut_ns])
    run = load(tmp_path)
    assert list(problem_kinds(run)) == ["lost_kernels"]
    assert run.lane("r2").timeline.idle.total_ns <= whole.lane("r2").timeline.idle.total_ns
    assert not find(run)


def test_an_analysis_too_large_to_read_is_named(text_run):
    with next(text_run.rglob("trace_view.json*")).with_name("communication.json").open("wb") as file:
        file.truncate(256_000_001)
    assert problem_kinds(load(text_run))["no_transit_times"] == 1
