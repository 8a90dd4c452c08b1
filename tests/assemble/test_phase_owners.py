"""Which phase a kernel belongs to, and which ranges make one phase."""

import pytest

from tests import traces as t


def phases(tmp_path, events):
    return [row[1:] for row in t.phases_of(t.load(t.write_trace(tmp_path / "rank0.json", events)))]


def launched(at, start, end, link, tid=7, stream=7):
    return [t.launch(at, link, tid), t.kernel(start, end, stream=stream, correlation=link)]


def test_backward_from_the_autograd_thread_is_not_the_optimizer(tmp_path):
    events = [t.annotation("forward", 0, 10), *launched(1, 5, 100, 1), *launched(12, 100, 400, 2, tid=8)]
    events += [t.annotation("optimizer", 20, 30), *launched(21, 400, 450, 3)]
    assert phases(tmp_path, events) == [("forward", 0, 100), ("optimizer", 400, 450)]


@pytest.mark.parametrize("old_link", [{}, {"correlation": 3}, {"correlation": 900}])
def test_a_kernel_from_before_the_capture_belongs_to_no_phase(tmp_path, old_link):
    events = [t.kernel(0, 200, **old_link), t.annotation("forward", 0, 10), *launched(2, 200, 300, 50)]
    assert phases(tmp_path, events) == [("forward", 200, 300)]


def test_a_backlog_lasts_while_another_stream_starts_on_new_work(tmp_path):
    backlog = [t.kernel(0, 50, correlation=3), t.kernel(50, 200, correlation=4)]
    events = [t.annotation("forward", 0, 10), *launched(1, 5, 9, 50, stream=8), *launched(3, 200, 300, 51)]
    assert phases(tmp_path, backlog + events) == [("forward", 200, 300)]


def test_a_resident_kernel_from_before_the_capture_hides_no_phase(tmp_path):
    events = [t.kernel(0, 900, stream=8, correlation=3), t.annotation("forward", 10, 50)]
    assert phases(tmp_path, events + launched(11, 15, 60, 50)) == [("forward", 10, 60)]


def test_kernels_whose_launches_are_not_traced_stay_in_their_phase(tmp_path):
    events = [t.annotation("forward", 0, 300), t.kernel(5, 280), *launched(270, 280, 300, 50)]
    assert phases(tmp_path, events) == [("forward", 0, 300)]


def test_long_work_on_another_stream_hides_no_phase(tmp_path):
    events = [*launched(0, 2, 900, 1, stream=8), t.annotation("forward", 10, 50), *launched(11, 15, 60, 2)]
    assert phases(tmp_path, events) == [("forward", 10, 60)]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["decode bs=32", "prefill len=7", "decode bs=31"], {"decode bs=N", "prefill len=N"}),
        (["batch 8", "batch 9", "batch 10"], {"batch N"}),
        ([f"graph_bs{n}" for n in range(12)], {"graph_bsN"}),
        (["stage_0", "stage_1", "fc1", "fc2", "fc3"], {"stage_0", "stage_1", "fc1", "fc2", "fc3"}),
        (["step[EXTEND bs=2 toks=9]", "schedule", "step[DECODE bs=2]"], {"rollout_generate"}),
        (["execute_context_0(0)_generation_4(4)", "forward"], {"rollout_generate", "forward"}),
    ],
)
def test_counts_in_a_name_make_no_new_phase(tmp_path, names, expected):
    events = [t.annotation(name, 10 * n, 10 * n + 9) for n, name in enumerate(names)]
    assert {name for name, *_ in phases(tmp_path, events)} == expected


def test_iterations_are_one_rollout_and_hide_no_range_around_them(tmp_path):
    iterations = [t.annotation(f"step[DECODE bs={9 - n}]", 10 * n + 1, 10 * n + 9) for n in range(5)]
    assert phases(tmp_path / "a", iterations) == [("rollout_generate", 1, 49)]
    assert phases(tmp_path / "b", [t.annotation("warm up", 0, 60), *iterations]) == [("warm up", 0, 60)]
