"""Time whose records were lost is unknown, never idle, and its file is named."""

import json

import pytest

from rl_insight_tui.base.problems import Severity
from rl_insight_tui.loader import load as loading
from rl_insight_tui.store.collectives import read_collectives
from rl_insight_tui.store.events import read_events
from rl_insight_tui.store.idle_causes import idle_causes
from tests import traces as t

MS = 1000


def call(name, start, link, end=None, tid=7):
    return t.span("cuda_runtime", name, start, end or start + 5, tid=tid, correlation=link)


def ten_kernels(lost=(), name="cudaLaunchKernel"):
    """Kernel n runs for 9 ms from 10 n + 1 ms, and is launched as the one before it ends."""
    events = [t.profiler(0, 101 * MS), t.annotation("update_actor", 0, 101 * MS)]
    for n in range(10):
        events += [t.operator(10 * n * MS, 10 * n * MS + 9), call(name, 10 * n * MS, n + 1)]
        events += [] if n in lost else [t.kernel((10 * n + 1) * MS, (10 * n + 10) * MS, correlation=n + 1)]
    return events


def in_ms(run, time):
    shift_ns = run.origin_ns - t.BASE_NS
    return [((a + shift_ns) / 1e6, (b + shift_ns) / 1e6) for a, b in zip(time.starts, time.ends, strict=True)]


def load(tmp_path, events):
    return t.load(t.write_trace(tmp_path / "rank0.json", events))


def losses(run):
    return {p.kind: p.count for p in run.problems if p.severity is Severity.LOSS and "rank0.json" in p.path}


@pytest.mark.parametrize(
    "name", ["cudaLaunchKernel", "cuLaunchKernelEx", "hipExtModuleLaunchKernel", "hipGraphLaunch"]
)
@pytest.mark.parametrize(
    ("lost", "unknown"),
    [((0, 1, 2), [(0, 31)]), ((7, 8, 9), [(70, 101)]), ((2, 5, 6), [(20, 31), (50, 71)])],
)
def test_launches_without_kernels_leave_unknown_time(tmp_path, name, lost, unknown):
    run = load(tmp_path, ten_kernels(lost, name))
    timeline = run.lanes[0].timeline
    assert in_ms(run, timeline.unknown) == unknown and losses(run) == {"lost_kernels": 3}
    assert timeline.compute.total_ns == 63e6 and timeline.idle.lengths_ns.max() == 1e6
    assert timeline.captured.total_ns + timeline.unknown.total_ns == 101e6


def test_launches_and_no_kernel_at_all_give_phases_and_no_states(tmp_path):
    run = load(tmp_path, ten_kernels(range(10)))
    assert losses(run) == {"no_device_records": 10} and not run.has_states
    assert t.phases_of(run) == [(1, "actor_update", 0, 101 * MS)]


def test_one_such_capture_among_whole_ones_is_unknown(tmp_path):
    t.write_trace(tmp_path / t.verl_name(0, 1), ten_kernels())
    t.write_trace(tmp_path / t.verl_name(0, 2), ten_kernels(range(10)), base_ns=t.BASE_NS + 200_000_000)
    run = t.load(tmp_path)
    assert in_ms(run, run.lanes[0].timeline.unknown) == [(200, 301)]
    assert run.lanes[0].timeline.compute.total_ns == 90e6


@pytest.mark.parametrize(
    "calls",
    [
        [call("cudaStreamBeginCapture", 19 * MS, 50), call("cudaStreamEndCapture", 45 * MS, 51)],
        [call("hipStreamEndCapture", 45 * MS, 51)],  # begun before the profiler
    ],
)
def test_a_graph_capture_is_no_loss(tmp_path, calls):
    run = load(tmp_path, ten_kernels((2, 3, 4)) + calls)
    assert not run.problems and not len(run.lanes[0].timeline.unknown)
    found = idle_causes(run, run.lanes[0])
    assert (found.host & found.graph_capture).time_between(20_000_000, 45_000_000) == 25e6


def test_calls_that_need_no_kernel_of_their_own_are_no_loss(tmp_path):
    events = [e for e in ten_kernels((4,)) if e["args"].get("correlation") != 5]
    events += [call("cudaMemsetAsync", 41 * MS, 60), call("cudaLaunchHostFunc", 42 * MS, 61)]
    events += [call("cuLaunchKernel", 50 * MS + 1, 62, 50 * MS + 4)]  # inside the runtime's own call
    assert not load(tmp_path, events).problems


def test_an_event_after_the_profiler_stopped_adds_no_time(tmp_path):
    run = load(tmp_path, [*ten_kernels(), call("cudaEventQuery", 400 * MS, 70, tid=8)])
    assert in_ms(run, run.lanes[0].timeline.captured) == [(0, 101)]
    assert t.problem_kinds(run) == {"after_profiler_stop": 1} and not losses(run)


def overrun(end, n=3):
    events = ten_kernels((n,))
    return [*events, t.kernel((10 * n + 1) * MS, end, "ncclDevKernel_AllReduce", correlation=n + 1)]


@pytest.mark.parametrize(("n", "end"), [(3, 90 * MS), (3, 1500 * MS), (8, 1500 * MS)])
def test_a_kernel_that_outlasts_its_stream_is_left_out(tmp_path, n, end):
    run = load(tmp_path, overrun(end, n))
    timeline = run.lanes[0].timeline
    assert losses(run) == {"overrun_kernel": 1} and run.end_ns == 101e6
    assert in_ms(run, timeline.unknown) == [(10 * n + 1, 10 * n + 11)] and not len(timeline.comm)
    assert "comm" not in read_events(run)["kind"] and read_collectives(run).is_empty()


def test_the_last_kernel_of_a_stream_cannot_far_outlast_the_profiler(tmp_path):
    run = load(tmp_path, overrun(1500 * MS, 9))
    assert losses(run) == {"overrun_kernel": 1} and in_ms(run, run.lanes[0].timeline.unknown) == [(91, 101)]


def test_the_time_before_a_stray_kernel_is_not_idle(tmp_path):
    run = load(tmp_path, [*ten_kernels(), t.kernel(400 * MS, 401 * MS)])
    assert in_ms(run, run.lanes[0].timeline.unknown) == [(101, 400)] and not losses(run)


def test_operators_do_not_stand_in_for_kernels_that_were_cut_off(tmp_path):
    events = [e for e in ten_kernels() if e["cat"] in ("cpu_op", "user_annotation")]
    text = json.dumps({"deviceProperties": [{"name": "H100"}], "traceEvents": events})
    run = t.load(t.write(tmp_path / "rank0.json", text[:-30]))
    assert "no_device_records" in losses(run) and not run.has_states and run.phases == ("actor_update",)


def test_an_overlap_of_microseconds_stays(tmp_path):
    run = load(tmp_path, overrun(41 * MS + 20))
    assert not run.problems and run.lanes[0].timeline.overlap.total_ns == 20 * t.US


def test_a_cut_file_is_unknown_after_its_last_work(tmp_path):
    events = sorted(
        ten_kernels()[1:], key=lambda event: (event["cat"] in ("kernel", "cuda_runtime"), event["ts"])
    )
    text = t.trace_text(events)
    run = t.load(t.write(tmp_path / "rank0.json", text[: text.index('"ts": 60000,\n   "dur": 5')]))
    assert losses(run) and in_ms(run, run.lanes[0].timeline.unknown) == [(60, 101)]


def test_a_device_that_works_off_an_unrecorded_backlog_is_not_idle(tmp_path):
    run = load(tmp_path, [call("hipLaunchKernel", 0, 1), t.kernel(80 * MS, 90 * MS, correlation=1)])
    assert in_ms(run, run.lanes[0].timeline.unknown) == [(0, 80)]
    assert t.problem_kinds(run) == {"queued_before_capture": 1} and not losses(run)


BROKEN = {
    "holes": ten_kernels((0, 4, 9)),
    "no kernels": ten_kernels(range(10)),
    "overrun": overrun(1500 * MS),
    "stray": [*ten_kernels(), call("cudaEventQuery", 400 * MS, 70, tid=8)],
}


@pytest.mark.parametrize("name", ["run.parquet", "run.json"])
@pytest.mark.parametrize("fault", BROKEN)
def test_an_export_reopens_with_the_same_holes(cli, tmp_path, fault, name):
    t.write_trace(tmp_path / "in" / t.verl_name(0), BROKEN[fault])
    t.write_trace(tmp_path / "in" / t.verl_name(1), ten_kernels(), rank=1)
    assert cli("export", tmp_path / "in", "-o", tmp_path / name).status == 0
    before, after = t.load(tmp_path / "in"), t.load(tmp_path / name)
    assert after.spans.equals(before.spans) and after.lane_steps.equals(before.lane_steps)
    for old, new in zip(before.lanes, after.lanes, strict=True):
        assert in_ms(after, new.timeline.unknown) == in_ms(before, old.timeline.unknown)


def test_a_window_that_parts_a_launch_from_its_kernel_is_no_loss(cli, tmp_path):
    path = t.write_trace(tmp_path / "in" / "rank0.json", ten_kernels())
    assert cli("export", path, "--from", "19.5ms", "--to", "20.9ms", "-o", tmp_path / "a.parquet").status == 0
    run = t.load(tmp_path / "a.parquet")
    assert not run.problems and run.lanes[0].timeline.idle.total_ns == 900 * t.US


def test_no_real_trace_has_lost_records(corpus):
    paths = [*json.loads((corpus / "expected.json").read_text()), "public/kineto/param-dlrm"]
    paths += [f"public/nsys-sqlite/nsys-ai/mfu_2gpu_{each}.sqlite" for each in ("before", "after")]
    found = {problem.kind for path in paths for problem in t.load(corpus / path).problems}
    assert found.isdisjoint({"lost_kernels", "launch_without_kernel", "no_device_records", "overrun_kernel"})


def test_a_graph_capture_does_not_excuse_later_losses(tmp_path):
    calls = [call("cudaStreamBeginCapture", 19 * MS, 50), call("cudaStreamEndCapture", 25 * MS, 51)]
    run = load(tmp_path, ten_kernels((2, 6)) + calls)
    assert losses(run) == {"lost_kernels": 1} and in_ms(run, run.lanes[0].timeline.unknown) == [(60, 71)]


def meeting_ranks(folder, break_events):
    """Four equal ranks compute for 8 ms and then meet, 12 times in each of three steps."""
    for rank in range(4):
        events = [t.profiler(0, 360 * MS)]
        for n in range(36):
            at, details = 10 * n * MS, {"Collective name": "allreduce", "Group size": 4}
            events += [t.annotation(f"ProfilerStep#{n // 12}", at, at + 120 * MS)] * (n % 12 == 0)
            events += [t.annotation("forward", at, at + 120 * MS)] * (n % 12 == 0)
            events += [t.launch(at, 2 * n + 1), t.kernel(at + 5, at + 8 * MS, correlation=2 * n + 1)]
            events += [t.launch(at + 9, 2 * n + 2)]
            events += [t.nccl(at + 8 * MS, at + 10 * MS, correlation=2 * n + 2, **details)]
        events = break_events(events) if rank == 2 else events
        t.write_trace(folder / f"rank{rank}.json", events, rank=rank, world=4, host=f"node-{rank // 2}")
    return folder


def dropping(start, end):
    return lambda events: [e for e in events if e["cat"] != "kernel" or not start <= e["ts"] / MS < end]


def overrunning(events):
    return [e | {"dur": 2000 * MS} if e["ts"] == 58 * MS else e for e in events]


@pytest.mark.parametrize("fault", [dropping(0, 70), dropping(150, 220), dropping(100, 999), overrunning])
def test_lost_records_blame_no_rank_and_no_clock(cli, tmp_path, fault):
    folder = meeting_ranks(tmp_path, fault)
    assert {each["kind"] for each in cli.json("triage", folder)["findings"]} <= {"exposed_comm"}
    lost = [each["path"] for each in cli.json("info", folder)["problems"] if each["severity"] == "loss"]
    assert lost == [str(folder / "rank2.json")]
    assert [row["duration_ns"] for row in cli.rows("summary", "--by", "step", folder)] == [120e6] * 3


def test_past_the_limit_of_holes_they_are_joined_and_none_looks_idle(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "MAX_HOLES", 3)
    monkeypatch.setattr(loading, "MIN_HOLES", 1)
    for rank, lost in enumerate([(0, 2, 3, 7, 8), (4,)]):
        t.write_trace(tmp_path / f"rank{rank}.json", ten_kernels(lost), rank=rank)
    run = t.load(tmp_path)
    many, few = run.lanes
    assert in_ms(run, many.timeline.unknown) == [(0, 41), (70, 91)]
    assert not len(idle_causes(run, many).unrecorded)
    assert in_ms(run, few.timeline.unknown) == [(40, 51)] and t.problem_kinds(run)["many_holes"] == 1


def five_copies(lost, blocks):
    """Copy n runs for 15 ms from 20 n ms, and a kernel for the 5 ms after it."""
    events = [t.profiler(0, 100 * MS)]
    for n in range(5):
        at = 20 * n * MS
        events += [call("cudaMemcpyAsync", at, 2 * n + 1), call("cudaLaunchKernel", at + 15 * MS, 2 * n + 2)]
        events += [call("cudaStreamSynchronize", at + 10, 100 + n, at + 15 * MS)] if blocks else []
        events += [t.kernel(at + 15 * MS, at + 20 * MS, correlation=2 * n + 2)]
        if n not in lost:
            events.append(t.span("gpu_memcpy", "Memcpy HtoD", at, at + 15 * MS, 0, 7, correlation=2 * n + 1))
    return events


@pytest.mark.parametrize(
    ("lost", "blocks", "unknown_ms"),
    [((1, 2, 3), False, 45), (range(5), False, 75), ((2,), True, 15), ((2,), False, 0), ((), True, 0)],
)
def test_a_copy_without_a_record_is_lost_if_more_than_that_shows_it(tmp_path, lost, blocks, unknown_ms):
    run = load(tmp_path, five_copies(lost, blocks))
    assert round(run.lanes[0].timeline.unknown.total_ns / 1e6) == unknown_ms
    assert losses(run) == ({"lost_copies": len(lost)} if unknown_ms else {})
