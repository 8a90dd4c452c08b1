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


@pytest.mark.parametrize("lost", [(), (3, 4, 5)])
@pytest.mark.parametrize("keeps_flows", [False, True])
def test_launches_whose_tasks_were_lost_leave_unknown_time(tmp_path, lost, keeps_flows):
    """Task n runs for 9 ms from 10 n + 1 ms. The vendor makes a flow only for a task that it has."""

    def row(name, pid, at_ms, took_ms, **more):
        at = f"{1736408883000000 + round(1000 * at_ms)}.000"
        return {"ph": "X", "name": name, "pid": pid, "tid": 1, "ts": at, "dur": 1000 * took_ms, **more}

    names = {1: "Python", 2: "CANN", 3: "Ascend Hardware"}
    rows = [{"ph": "M", "name": "process_name", "pid": pid, "args": {"name": names[pid]}} for pid in names]
    for n in range(10):
        task = row("MatMul", 3, 10 * n + 1, 9, args={"Task Type": "AI_CORE", "connection_id": n})
        rows.append(row("aten::mm", 1, 10 * n, 0.2, cat="cpu_op"))
        rows += [] if keeps_flows else [row("Node@launch", 2, 10 * n + 0.3, 0.1, args={"connection_id": n})]
        if keeps_flows or n not in lost:
            link = int(task["ts"].replace(".", ""))
            rows.append(row("torch_to_npu", 1, 10 * n, 0, ph="s", cat="async_npu", id=link))
        rows += [] if n in lost else [task]
    run = load(write(tmp_path / "trace_view.json", json.dumps(rows)))
    assert problem_kinds(run).get("lost_kernels", 0) == len(lost)
    assert run.lanes[0].timeline.unknown.total_ns == pytest.approx(31e6 if lost else 0, abs=4e5)
