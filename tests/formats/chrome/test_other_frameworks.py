"""slime, AReaL, Chrome traces from anywhere, and rl-insight's table."""

import json
import shutil

import polars as pl
import pytest

from rl_insight_tui.formats.registry import detect
from rl_insight_tui.store.events import read_events
from tests.traces import (
    SAMPLES,
    annotation,
    kernel,
    lane_labels,
    load,
    problem_kinds,
    span,
    write,
    write_trace,
)

MS = 10**6


def phases(run):
    return run.spans.drop_nulls("phase").select("lane", "step", "phase", "start_ns", "end_ns").rows()


def as_lines(events, end="\n"):
    return "".join(json.dumps(event) + end for event in events)


LAYOUTS = {
    "array": json.dumps,
    "object": lambda events: json.dumps({"displayTimeUnit": "ms", "traceEvents": events}, indent=2),
    "lines": as_lines,
    "windows": lambda events: "\ufeff" + as_lines(events, "\r\n\r\n"),
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


@every_layout
def test_begin_and_end_pairs_of_two_processes(tmp_path, layout):
    events = [{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "learner"}}]
    for ph, name, pid, ts in (
        ("B", "collect", 2, 0), ("B", "learn", 1, 10), ("B", "inner", 1, 11), ("E", None, 1, 12),
        ("b", "request", 2, 13), ("e", "request", 2, 14), ("E", None, 2, 20), ("E", None, 1, 30.5),
    ):  # fmt: skip
        events.append({"ph": ph, "name": name, "pid": pid, "tid": 1, "ts": ts, "args": {ph: ts}})
    run = load(write(tmp_path / "t.json", layout(events)))
    assert [row[:1] + row[2:] for row in phases(run)] == [
        ("learner", "learn", 10_000, 30_500),
        ("pid2", "collect", 0, 20_000),
    ]
    assert sorted(read_events(run)["name"]) == ["collect", "inner", "learn", "request"]
    assert not run.problems and not any(lane.has_states for lane in run.lanes)


@every_layout
@pytest.mark.parametrize("filler", [0, 20_000])
def test_a_torch_trace_stays_one_however_it_is_saved(tmp_path, layout, filler):
    events = [span("odd", "x", 1, 2)] * filler + [annotation("update_actor", 1, 50), kernel(10, 30)]
    run = load(write(tmp_path / "t.json", layout(events)))
    assert [(c.summary.format, c.summary.events) for c in run.captures] == [("kineto", filler + 2)]
    assert run.lanes[0].timeline.compute.total_ns == 20_000


def test_a_trimmed_torch_trace_is_not_even_tried(tmp_path):
    for layout in (LAYOUTS["array"], LAYOUTS["object"]):
        assert detect(write(tmp_path / "t.json", layout([kernel(10, 30)]))).name == "kineto"


def test_so_does_one_known_only_by_its_trailing_keys(tmp_path):
    text = json.dumps({"traceEvents": [span("odd", "x", 1, 2)] * 2000, "distributedInfo": {"rank": 3}})
    assert [
        (c.summary.format, c.summary.identity.rank) for c in load(write(tmp_path / "t.json", text)).captures
    ] == [("kineto", 3)]


def test_cut_lines_keep_their_whole_events(tmp_path):
    text = as_lines([span("app", "a", 0, 5), span("app", "b", 5, 9), span("app", "c", 9, 12)])
    run = load(write(tmp_path / "rank4.jsonl", text[:-30]))
    assert (lane_labels(run), run.phases, list(problem_kinds(run))) == (["r4"], ("a", "b"), ["truncated"])


def test_slime(tmp_path):
    for rank in (0, 1):
        for at, target in enumerate(["log_probs", "actor"] * 2):
            name = f"train_{target}_rank_{rank}.17908570260000000{at}.pt.trace.json.gz"
            write_trace(tmp_path / name, [kernel(100 * at + 1, 100 * at + 50 + rank)], rank=None)
    order = ("actor_compute_log_prob", "actor_update")
    assert [row[:3] for row in phases(load(tmp_path))] == [
        (lane, step, name) for lane in ("r0", "r1") for step in (1, 2) for name in order
    ]


@pytest.mark.parametrize("sample", ["areal", "phase_table"])
def test_the_samples_have_their_planted_tail(cli, sample):
    findings = cli.json("triage", SAMPLES / sample)["findings"]
    assert [(f["kind"], f["ranks"], f["lost_ns"]) for f in findings] == [("long_tail", [2], 3 * 3 * 500 * MS)]
    assert [row["max_ns"] for row in cli.rows("summary", SAMPLES / sample)][:3] == [
        900 * MS,
        200 * MS,
        480 * MS,
    ]
    assert {row["delta_ns"] for row in cli.rows("diff", SAMPLES / sample, SAMPLES / sample)} == {0}


def test_an_areal_rank_with_another_origin_and_torchs_events_changes_nothing(tmp_path):
    shutil.copytree(SAMPLES / "areal", tmp_path / "run")
    path = tmp_path / "run/perf_tracer/actor/traces-r1.jsonl"
    events = [json.loads(line) for line in path.read_text().splitlines()]
    events.append(kernel(5000, 6000, device=8001, stream=-1, rank=1, role="actor"))
    write(path, as_lines(event | {"ts": event.get("ts", 0) + 30_000_000} for event in events))
    run = load(tmp_path)
    assert phases(run) == phases(load(SAMPLES / "areal"))
    assert not any(lane.has_states for lane in run.lanes)


COLUMNS = ("name", "role", "rank_id", "start_time_ms", "end_time_ms")
ROWS = [
    ("generate_sequences", "generate_sequences", 0, 1790857026000.001, 1790857026100.5),
    ("my phase", "my phase", 0, 1790857026200.25, 1790857026300.0),
]
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]
CSV = "".join(",".join(map(str, row)) + "\n" for row in (COLUMNS, *ROWS))
TABLES = {
    "csv": CSV,
    "spreadsheet": "\ufeffMy run\r\n\r\n" + CSV.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
    "records": json.dumps(RECORDS, indent=1),
    "lines": as_lines(RECORDS),
    "columns": json.dumps({key: {n: row[key] for n, row in enumerate(RECORDS)} for key in COLUMNS}),
    "lists": json.dumps({key: [row[key] for row in RECORDS] for key in COLUMNS}),
    "split": json.dumps({"columns": COLUMNS, "data": ROWS}),
    "wrapped": json.dumps({"version": 1, "data": RECORDS}),
    "parquet": None,
}


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_every_form_of_the_table_is_exact(tmp_path, text):
    path = tmp_path / "table[1]"
    write(path, text) if text else pl.DataFrame(RECORDS).write_parquet(path)
    run = load(path)
    assert (run.origin_ns, run.problems) == (1790857026000_001000, ())
    assert phases(run) == [
        ("r0", 1, "rollout_generate", 0, 100_499_000),
        ("r0", 1, "my phase", 200_249_000, 299_999_000),
    ]


@pytest.mark.parametrize(("start", "lanes"), [(10, ["r0"]), (5, ["actor-r0", "rollout-r0"])])
def test_roles_share_a_lane_unless_they_run_at_once(tmp_path, start, lanes):
    text = f"{','.join(COLUMNS)}\ngen,rollout,0,0,10\nlearn,actor,0,{start},20\n"
    assert lane_labels(load(write(tmp_path / "t.csv", text))) == lanes


def test_bad_rows_are_named_and_the_rest_is_kept(tmp_path):
    run = load(write(tmp_path / "t.csv", CSV + "a,a,0,soon,5\nb,b,x,1,2\nc,c,0,9,1\n"))
    assert (problem_kinds(run), len(phases(run))) == ({"bad_row": 3}, 2)
    assert "row 3, whose start_time_ms is 'soon'" in run.problems[0].message
    run = load(write(tmp_path / "t.json", json.dumps(RECORDS)[:-10]))
    assert (problem_kinds(run), len(phases(run))) == ({"lost_event": 1}, 1)


def test_a_bad_row_spoils_only_its_own_rank(tmp_path):
    run = load(write(tmp_path / "t.csv", CSV + "a,a,1,1790857026000,1790857026001\nb,b,1,n/a,2\n"))
    assert [lane.partial for lane in run.lanes] == [False, True]


@pytest.mark.workers  # polars may abort
def test_a_damaged_parquet_file_is_named(tmp_path):
    pl.DataFrame(RECORDS).write_parquet(path := tmp_path / "t.parquet")
    path.write_bytes(b"PAR1" + b"\xff" * 60 + path.read_bytes()[64:])
    assert problem_kinds(load(path)) == {"corrupt_table": 1}


def test_a_missing_column_is_named(cli, tmp_path):
    assert cli("info", write(tmp_path / "t.csv", CSV.replace("rank_id", "gpu"))).status == 1
    assert "no column rank_id" in " ".join(cli.err.split())
