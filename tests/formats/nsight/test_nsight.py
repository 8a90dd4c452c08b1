"""Nsight exports: simulated ones with planted values, and real ones against plain SQL."""

import gzip
import os
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest
import zstandard

from rl_insight_tui.store.events import read_events
from sample_traces.make_format_samples import MS, UTC_NS, NsightExport
from tests.formats.nsight.exports import SECRET, phases, worker
from tests.traces import SAMPLES, lane_labels, load, problem_kinds

STATES = ("compute_ns", "comm_ns", "copy_ns", "idle_ns")
both_forms = pytest.mark.parametrize("suffix", [".sqlite", ".jsonl"])


def everything_in(folder):
    """The cache's bytes, with its blocks inflated."""
    found = b""
    for path in (path for path in folder.rglob("*") if path.is_file()):
        found += (data := path.read_bytes())
        while data.startswith(b"\x28\xb5\x2f\xfd"):
            frame = zstandard.ZstdDecompressor().decompressobj()
            found, data = found + frame.decompress(data), frame.unused_data
    return found


@both_forms
def test_states_phases_rank_and_clock(cli, tmp_path, suffix):
    path = worker().write(tmp_path / f"anything{suffix}")
    (lane,) = cli.rows("summary", path, "--by", "lane")
    assert [lane[key] // MS for key in (*STATES, "overlap_ns")] == [40, 10, 6, 44, 5]
    run = load(path)
    assert (run.origin_ns, run.lanes[0].rank, run.lanes[0].host) == (UTC_NS, 3, "node-a")
    assert phases(run) == [(1, "actor_compute_log_prob", 0, 30), (1, "actor_update", 40, 100)]
    assert {"Memcpy DtoH", "cudaLaunchKernel", "CUDA graph"} <= set(read_events(run)["name"])


@both_forms
def test_the_environment_is_neither_shown_nor_cached(cli, tmp_path, cache_folder, suffix):
    path = worker().write(tmp_path / f"a{suffix}")
    assert SECRET not in cli("info", path, "--json").out + cli.err
    assert b"update_actor" in everything_in(cache_folder)
    assert SECRET.encode() not in everything_in(cache_folder)


@both_forms
def test_nor_is_it_cached_from_an_archive(tmp_path, cache_folder, suffix):
    worker().write(tmp_path / f"run/a{suffix}")
    shutil.make_archive(tmp_path / "packed", "gztar", tmp_path / "run")
    assert lane_labels(load(tmp_path / "packed.tar.gz")) == ["r3"]
    assert SECRET.encode() not in everything_in(cache_folder)


def test_hosts_are_aligned_by_utc(tmp_path):
    worker(RANK=0).write(tmp_path / "a.sqlite")
    worker(RANK=1, host="node-b", utc_ns=UTC_NS + 7 * MS).write(tmp_path / "b.sqlite")
    assert phases(load(tmp_path), "r1")[0] == (1, "actor_compute_log_prob", 7, 37)


def test_normalized_times_are_not_shifted_again(tmp_path):
    export = NsightExport()
    export.add("META_DATA_EXPORT", name="EXPORT_PARAM_TIME_NORMALIZE", value="true")
    export.nvtx("update_actor", UTC_NS // MS, UTC_NS // MS + 5)
    assert load(export.write(tmp_path / "a.sqlite")).origin_ns == UTC_NS // MS * MS


@pytest.mark.parametrize(
    ("name", "lanes"), [("job", ["pid100", "pid101"]), ("worker_process_101.1", ["r3", "pid100"])]
)
def test_a_launchers_rank_is_not_given_to_its_children(tmp_path, name, lanes):
    export = worker()
    export.pid = 101
    export.kernel("gemm", 0, 90)
    run = load(export.write(tmp_path / f"{name}.sqlite"))
    assert lane_labels(run) == lanes
    assert sorted(lane.timeline.compute.total_ns for lane in run.lanes) == [40 * MS, 90 * MS]


def test_processes_on_one_physical_gpu_share_a_lane(tmp_path):
    export = NsightExport()
    for pid, gpu, start in ((100, 4, 0), (101, 5, 0), (102, 4, 50)):
        export.pid = pid
        export.add("TARGET_INFO_CUDA_DEVICE", pid=pid, cudaId=0, gpuId=gpu)
        export.kernel("gemm", start, start + 40)
    run = load(export.write(tmp_path / "a.sqlite"))
    assert [(lane.label, lane.timeline.compute.total_ns // MS) for lane in run.lanes] == [
        ("pid100", 80),
        ("pid101", 40),
    ]


def test_torchs_and_libraries_ranges_are_no_phases(tmp_path):
    export = NsightExport(RANK=0)
    export.kernel("gemm", 0, 50)
    export.nvtx("NCCL", 0, None, event_type=75, domain=1)
    export.nvtx("CommInit", 0, 5, event_type=59, domain=1)
    export.nvtx("aten::mm, seq = 4, op_id = 9, sizes = [[2, 3]]", 5, 9, event_type=59)
    export.nvtx("forward", -3, 4, event_type=59)
    export.nvtx("here", 20, None, event_type=34)
    export.nvtx("never closed", 30, None, event_type=59)
    run = load(export.write(tmp_path / "a.sqlite"))
    kinds = dict(read_events(run).select("name", "kind").rows())
    assert [kinds[name] for name in ("CommInit", "aten::mm", "here")] == [
        "comm_annotation",
        "operator",
        "instant",
    ]
    assert (run.phases, run.origin_ns) == (("forward",), UTC_NS - 3 * MS)
    assert problem_kinds(run) == {"unmatched_event": 1}


def test_discrete_captures_make_steps(tmp_path):
    for number, name in enumerate(["compute_log_prob", "update_actor"] * 2):
        export = NsightExport(UTC_NS + number * 100 * MS, RANK=0)
        export.nvtx(name, 0, 50)
        export.write(tmp_path / f"worker_process_100.{number + 1}.jsonl")
    assert [step for step, *_ in phases(load(tmp_path))] == [1, 1, 2, 2]


def test_nemo_rl_names(tmp_path):
    policy, engine = NsightExport(RANK=0), NsightExport(RANK=0)
    engine.pid = 200
    for at in (0, 100):
        for export, name, start, end in (
            (engine, "vllm_internal_worker_extension/update_weights_via_ipc_zmq", 0, 10),
            (engine, "vllm_genertion_worker/generate", 10, 50),
            (policy, "megatron_policy_worker/get_logprobs", 50, 60),
            (policy, "megatron_policy_worker/train", 60, 95),
        ):
            export.nvtx(name, at + start, at + end, event_type=59)
            export.kernel("gemm", at + start, at + end)
    policy.write(tmp_path / "megatron_policy_worker_4:6_100.sqlite")
    engine.write(tmp_path / "vllm_generation_worker_4:6_200.sqlite")
    order = ["update_weights", "rollout_generate", "actor_compute_log_prob", "actor_update"]
    assert [row[:2] for row in phases(load(tmp_path), "r0")] == [(s, name) for s in (4, 5) for name in order]


def test_the_sample_has_its_planted_faults_and_the_drivers_steps(cli):
    findings = cli.json("triage", SAMPLES / "verl_nsight")["findings"]
    assert [(f["kind"], f["ranks"], f["steps"], f["lost_ns"]) for f in findings] == [
        ("long_tail", [2], [2, 3], 2 * 3 * 500 * MS),
        ("straggler", [1], [2, 3], 2 * 3 * 8 * 20 * MS),
    ]
    slowest = [
        row["slowest_lane"]
        for row in cli.rows("summary", SAMPLES / "verl_nsight")
        if row["slowest_stands_out"]
    ]
    assert slowest == ["r2", "r1"]


def test_both_exports_of_one_report_count_once(tmp_path):
    worker().write(tmp_path / "a.sqlite"), worker().write(tmp_path / "a.jsonl")
    assert len(load(tmp_path).captures) == 1


def test_damaged_lines_are_counted_and_never_quoted(cli, tmp_path):
    text = worker().write(tmp_path / "whole.jsonl").read_text().replace(SECRET, f'{SECRET}"')
    (path := tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(text.encode()[:-20]))
    run = load(path)
    assert (problem_kinds(run)["lost_event"], run.lanes[0].partial, len(phases(run))) == (2, True, 2)
    assert SECRET not in str(run.problems)


def test_a_cut_database_keeps_its_first_rows(tmp_path):
    export = NsightExport(RANK=0)
    for at in range(20_000):
        export.kernel("gemm", 2 * at, 2 * at + 1)
    path = export.write(tmp_path / "a.sqlite")
    os.truncate(path, path.stat().st_size * 9 // 10)
    run = load(path)
    assert "corrupt_table" in problem_kinds(run)
    assert 8000 * MS < run.lanes[0].timeline.compute.total_ns < 20_000 * MS


@pytest.fixture
def report(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir(), (tmp_path / "run").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    (path := tmp_path / "run/worker 1.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report\0\1")
    return path


def install_nsys(folder, body):
    (script := folder / "bin/nsys").write_text(f"#!{sys.executable}\nimport shutil, sys\n{body}\n")
    script.chmod(0o755)


def test_a_report_is_converted_once_and_its_export_removed(cli, tmp_path, cache_folder, report):
    assert cli("info", report).status == 1
    assert f"nsys export --type sqlite '{report}'" in " ".join(cli.err.split())
    install_nsys(tmp_path, "sys.exit('Version 9 is needed')")
    assert cli("info", report).status == 1
    assert "Version 9 is needed" in " ".join(cli.err.split())

    export, calls = worker().write(tmp_path / "export.sqlite"), tmp_path / "calls"
    body = f"""assert sys.argv[1:5] == ["export", "--type", "sqlite", "--output"]
assert sys.argv[6:] == [{str(report)!r}]
print("Processing", shutil.copy({str(export)!r}, sys.argv[5]))
print(sys.argv[5], file=open({str(calls)!r}, "a"))"""
    install_nsys(tmp_path, body)
    for _ in range(2):
        assert cli.rows("summary", report, "--by", "lane", "--jobs", 1)[0]["compute_ns"] == 40 * MS
    (converted,) = calls.read_text().splitlines()
    assert not os.path.exists(os.path.dirname(converted))
    assert SECRET.encode() not in everything_in(cache_folder)
    assert list(report.parent.iterdir()) == [report]


def test_a_report_beside_its_export_is_no_loss(cli, report):
    assert cli("info", report.parent).status == 1
    worker().write(report.with_suffix(".sqlite"))
    assert cli("info", report.parent, "--strict").status == 0


def by_sql(path, query):
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
        return db.execute(query).fetchall()


def union_ns(path, pid, *sources):
    rows = " UNION ALL ".join(f"SELECT start, end, globalPid FROM {source}" for source in sources)
    return by_sql(
        path,
        f"""SELECT SUM(MAX(0, end - MAX(start, IFNULL(reach, 0)))) FROM (
            SELECT *, MAX(end) OVER (ORDER BY start ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) reach
            FROM ({rows}) WHERE globalPid >> 24 & 0xFFFFFF = {pid})""",
    )[0][0]


KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL JOIN StringIds ON id = demangledName"


@pytest.mark.parametrize("name", ["before", "after"])
def test_real_states_equal_sql(cli, corpus, name):
    path = corpus / f"public/nsys-sqlite/nsys-ai/mfu_2gpu_{name}.sqlite"
    lanes = cli.rows("summary", path, "--by", "lane")
    assert len(lanes) == 2
    for lane in lanes:
        pid = int(lane["lane"].removeprefix("pid"))
        assert lane["compute_ns"] == union_ns(path, pid, f"{KERNELS} WHERE value NOT LIKE 'nccl%'")
        assert lane["compute_ns"] + lane["comm_ns"] == union_ns(path, pid, KERNELS)
        copies = ("CUPTI_ACTIVITY_KIND_MEMCPY", "CUPTI_ACTIVITY_KIND_MEMSET")
        assert lane["captured_ns"] - lane["idle_ns"] == union_ns(path, pid, KERNELS, *copies)


def test_real_diff_equals_sql(cli, corpus):
    paths = [corpus / f"public/nsys-sqlite/nsys-ai/mfu_2gpu_{name}.sqlite" for name in ("before", "after")]
    rows = {row["name"]: row for row in cli.rows("diff", *paths, "--by", "op")}
    for path, key in zip(paths, ("before_call_ns", "after_call_ns"), strict=True):
        for name, mean_ns in by_sql(path, f"SELECT value, AVG(end - start) FROM {KERNELS} GROUP BY 1"):
            assert rows[name][key] == pytest.approx(mean_ns, abs=1)


def test_rl_insights_sample_is_one_step(corpus):
    run = load(corpus / "public/nsys-jsonl")
    assert [row[:2] for row in phases(run, "r0")] == [
        (1, "actor_compute_log_prob"),
        (1, "compute_values"),
        (1, "critic_update"),
    ]
    assert int(run.lanes[0].spans.starts[0]) + run.origin_ns == 6589107243593703 + 20979323


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("a.sqlite.gz", gzip.compress),
        ("a.sqlite", lambda data: data[:100] + bytes(400) + data[500:]),
        ("a.sqlite-wal", lambda data: b"\x37\x7f\x06\x82" + data),
        ("a.nsys-rep", lambda data: b"NVIDIA Tegra Profiler Report\n\0" + data),
    ],
)
def test_nor_from_a_member_that_cannot_be_read(tmp_path, cache_folder, name, spoil):
    data = worker().write(tmp_path / "whole.sqlite").read_bytes()
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_bytes(spoil(data))
    shutil.copy(SAMPLES / "phase_table/phases.csv", tmp_path / "run")
    shutil.make_archive(tmp_path / "packed", "gztar", tmp_path / "run")
    assert load(tmp_path / "packed.tar.gz").lanes
    assert not list(cache_folder.rglob(name))


def test_a_report_in_an_archive_is_a_loss_unless_its_export_is_there(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/a.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report\n\0")
    shutil.make_archive(tmp_path / "packed", "gztar", tmp_path / "run")
    assert "needs_nsys" in problem_kinds(load(tmp_path / "packed.tar.gz"))
    worker().write(tmp_path / "run/a.sqlite")
    shutil.make_archive(tmp_path / "both", "gztar", tmp_path / "run")
    assert "needs_nsys" not in problem_kinds(load(tmp_path / "both.tar.gz"))


@pytest.mark.parametrize(
    ("damage", "states_ms"),
    [
        ("DROP TABLE StringIds", [None] * 4),
        ("DELETE FROM StringIds WHERE value LIKE 'nccl%'", [35, 0, 6, 44]),
    ],
)
def test_kernels_that_lost_their_names_are_not_taken_for_compute(cli, tmp_path, damage, states_ms):
    path = worker().write(tmp_path / "a.sqlite")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(damage)
    assert cli("summary", path, "--strict").status == 3 and "nameless_kernels" in problem_kinds(load(path))
    (lane,) = cli.rows("summary", path, "--by", "lane")
    assert [lane[key] and lane[key] // MS for key in STATES] == states_ms


@pytest.mark.parametrize("share", [0.02, 0.1, 0.3, 0.6, 0.9])
def test_a_cut_export_is_a_loss_under_any_name(cli, tmp_path, share):
    worker().write(tmp_path / "whole.sqlite")
    path = worker(RANK=4).write(tmp_path / "report2.sqlite")
    with closing(sqlite3.connect(path)) as db, db:
        for n in range(200):
            db.execute(f"CREATE TABLE ENUM_{n} (id INTEGER NOT NULL PRIMARY KEY, name TEXT, label TEXT)")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert cli("summary", tmp_path, "--strict").status == 3 and "report2.sqlite" in cli.err
