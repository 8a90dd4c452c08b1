"""Containers give every launch the same process ids, so the clock must agree that a process went on."""

import pytest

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
