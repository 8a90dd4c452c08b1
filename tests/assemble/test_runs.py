"""Containers give every launch the same process ids, so the clock must agree that a process went on."""

import pytest

from sample_traces.log_writers import event_file
from tests import traces as t

HOUR_S = 3600


@pytest.mark.parametrize(
    ("later_step", "pause_s", "is_named"),
    [
        (5, 7 * 24 * HOUR_S, False),
        (3, 5 * HOUR_S, True),
        (3, HOUR_S // 2, False),
        (9000, 7 * 24 * HOUR_S, False),
    ],
)
def test_a_pause_that_its_steps_cannot_fill_is_a_restart(tmp_path, later_step, pause_s, is_named):
    for step, at_s in ((1, 0), (2, 60), (later_step, pause_s)):
        events = [t.annotation("update_actor", 1, 50e6), t.kernel(1, 50e6)]
        t.write_trace(tmp_path / t.verl_name(0, step, world=1), events, base_ns=t.BASE_NS + at_s * 10**9)
    assert ("resumed_run" in t.problem_kinds(t.load(tmp_path))) == is_named


@pytest.mark.parametrize("later_pid", [100, 900])
def test_later_steps_a_week_on_are_another_run(tmp_path, later_pid):
    for step, at_s, pid in ((1, 0, 100), (2, 60, 100), (5, 7 * 24 * HOUR_S, later_pid)):
        events = [t.annotation("update_actor", 1, 50e6), t.kernel(1, 50e6)]
        name = t.verl_name(0, step, world=1, pid=pid)
        t.write_trace(tmp_path / name, events, base_ns=t.BASE_NS + at_s * 10**9)
    run = t.load(tmp_path)
    assert run.lane_steps["step"].to_list() == [5] and "unrelated_run" in t.problem_kinds(run)


def test_a_log_that_was_resumed_a_week_on_keeps_its_traces_together(tmp_path):
    row = {"timing_s/update_actor": 50, "timing_s/step": 60}
    for steps, at_s in (((1, 2), 0), ((3, 4), 7 * 24 * HOUR_S)):
        events, start_s = (
            [t.annotation("update_actor", 1, 50e6), t.kernel(1, 50e6)],
            t.BASE_NS // 10**9 + at_s,
        )
        t.write_trace(tmp_path / t.verl_name(0, steps[0], world=1), events, base_ns=start_s * 10**9)
        rows = [(start_s + 60 * count, step, row) for count, step in enumerate(steps, 1)]
        t.write(tmp_path / f"events.out.tfevents.{start_s}.host", event_file(rows))
    run = t.load(tmp_path)
    assert run.lane_steps["step"].to_list() == [1, 3] and len(run.job.launches) == 2


@pytest.mark.parametrize(("pause_s", "runs"), [(0, 1), (60, 3)], ids=["side by side", "one after another"])
def test_a_program_with_no_rank_that_is_started_again_is_another_run(tmp_path, pause_s, runs):
    for number in range(3):
        start = 1000 + number * pause_s * 10**6
        events = [t.span("cpu_op", "aten::mm", start, start + 500, pid=100 + number)]
        t.write_trace(tmp_path / f"batch_{2**number}.json", events, rank=None)
    assert [len(run.lanes) for run in t.load_all(tmp_path)] == [3 // runs] * runs
