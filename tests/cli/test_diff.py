"""`diff` and its gate, on runs whose times are planted. Hand-made times are milliseconds."""

import pytest

from rl_insight_tui.report.views import STEP_DIFFS, VIEW_TABLES
from tests import traces as t
from tests.cli.runs import MS, write_run


def write_log(folder, step_s):
    lines = (f"step:{step} - timing_s/gen:0.06 - timing_s/step:{step_s}\n" for step in range(1, 7))
    t.write(folder / "train.log", "".join(lines))


@pytest.fixture
def gate(cli, tmp_path):
    """Compares the folder `b` with a healthy `a`."""
    write_run(tmp_path / "a")

    def run():
        cli("diff", tmp_path / "a", tmp_path / "b", "--fail-above", "5%")
        return cli.status, cli.err

    return run


def test_an_equal_or_quicker_run_passes(gate, tmp_path):
    write_run(tmp_path / "b", slow=lambda step, rank: 0.9)
    assert gate()[0] == 0


def test_the_step_is_the_one_that_triage_shows(cli, gate, tmp_path):
    write_run(tmp_path / "b", slow=lambda step, rank: 1.3)
    step = cli.json("diff", tmp_path / "a", tmp_path / "b")["step"]
    assert [step["before_ns"], step["after_ns"]] == [105e6, 135e6]
    assert step["after_ns"] == cli.json("triage", tmp_path / "b")["step_ns"]
    assert gate()[0] == 3 and "B is slower" in cli.err


def test_a_missing_stage_takes_unknown_time(cli, gate, tmp_path):
    write_run(tmp_path / "b", {"update_actor": 52})
    status, message = gate()
    assert status == 3 and "no capture of rollout_generate" in message and "not comparable" in cli.out
    rows = {row["name"]: row for row in cli.rows("diff", tmp_path / "a", tmp_path / "b")}
    assert rows["rollout_generate"]["after_ns"] is rows["rollout_generate"]["delta_ns"] is None
    [kernel] = cli.rows("diff", tmp_path / "a", tmp_path / "b", "--by", "op")
    assert kernel["delta_ns"] == rows["actor_update"]["delta_ns"] == 12e6


@pytest.mark.parametrize("lose", [lambda file: file.unlink(), lambda file: file.write_text("")])
@pytest.mark.parametrize("pattern", ["*rank1*", "*update*step2_rank1*"])
def test_lost_files_leave_the_answer_open(gate, tmp_path, lose, pattern):
    for file in write_run(tmp_path / "b").glob(pattern):
        lose(file)
    status, message = gate()
    assert status == 3 and "cannot be shown" in message


def test_a_smaller_job_has_lost_nothing(gate, tmp_path):
    write_run(tmp_path / "b", world=1)
    assert gate()[0] == 0


@pytest.mark.parametrize("change", [{"pause": 30}, {"rest": 30}])
def test_time_that_grew_between_captures_is_settled_only_by_logs(gate, tmp_path, change):
    write_run(tmp_path / "b", **change)
    status, message = gate()
    assert status == 3 and "did not capture" in message
    for name in "ab":
        write_log(tmp_path / name, 0.2)
    assert gate()[0] == 0


def test_a_log_shows_what_the_traces_do_not(gate, tmp_path):
    write_run(tmp_path / "b")
    write_log(tmp_path / "a", 0.2)
    write_log(tmp_path / "b", 0.4)
    status, message = gate()
    assert status == 3 and "logged step time changed by +100.0%" in message


def test_parts_of_one_run(cli, tmp_path):
    write_run(tmp_path, steps=range(1, 7), slow=lambda step, rank: 2 if step > 3 and rank else 1)
    for before, after in (("steps=1-3", "steps=4-6"), ("ranks=0 steps=4-6", "ranks=1,steps=4-6")):
        rows = cli.rows("diff", tmp_path, "--before", before, "--after", after)
        assert ("rollout_generate", 60e6, False) in [(r["name"], r["delta_ns"], r["noise"]) for r in rows[:2]]
    assert cli("diff", tmp_path, "--before", "steps=1", "--after", "ranks=9").status == 1
    assert "no rank 9" in cli.err
    assert cli("diff", tmp_path, "--before", "phases=x", "--after", "steps=1").status == 2


def test_a_side_that_turned_erratic_does_not_hide_its_own_slowdown(cli, tmp_path):
    write_run(tmp_path, steps=range(1, 17), slow=lambda step, rank: 3 if step > 8 and step % 2 else 1)
    for parts in (("steps=1-8", "steps=9-16"), ("steps=9-16", "steps=1-8")):
        found = cli.json("diff", tmp_path, "--before", parts[0], "--after", parts[1])
        assert found["step"]["noise"] is False
        assert (abs(found["rows"][0]["delta_ns"]), found["rows"][0]["noise"]) == (60e6, False)


def test_one_long_step_does_not_make_noise_of_a_change_in_every_step(cli, tmp_path):
    for name, times_s in (("a", [150, 155, 480, 160, 150, 470]), ("b", [17, 18, 17, 16, 17, 17])):
        lines = (f"step:{at} - timing_s/gen:{s - 1} - timing_s/step:{s}\n" for at, s in enumerate(times_s, 1))
        t.write(tmp_path / name / "train.log", "".join(lines))
    for sides, word in (("ab", "faster"), ("ba", "slower")):
        found = cli.json("diff", *(tmp_path / name for name in sides))
        assert found["step"]["noise"] is False and found["verdict"].startswith(f"B is {word}")


def test_a_change_within_the_spread_is_noise(cli, tmp_path):
    write_run(tmp_path / "a", slow=lambda step, rank: 1 + step / 10)
    write_run(tmp_path / "b", slow=lambda step, rank: 1.05 + step / 10)
    found = cli.json("diff", tmp_path / "a", tmp_path / "b")
    assert found["step"]["noise"] and found["rows"][0]["noise"] and found["rows"][0]["spread_ns"] == 12e6
    assert "noise" in cli("diff", tmp_path / "a", tmp_path / "b").out


def test_windows_with_different_work_are_compared_by_the_call(cli, tmp_path):
    for name, calls, mm in (("a", 68, 1), ("b", 60, 1.5)):
        events = [t.kernel(5 * n * MS, (5 * n + 3) * MS, "attention") for n in range(1, calls + 1)]
        events += [t.kernel((5 * n + 3) * MS, (5 * n + 3 + mm) * MS, "mm") for n in range(1, calls + 1)]
        t.write_trace(tmp_path / f"{name}.json", events)
    paths = tmp_path / "a.json", tmp_path / "b.json"
    found = cli.json("diff", *paths, "--by", "op")
    assert found["unit"] == "call"
    assert [(row["name"], row["delta_ns"], row["after_call_ns"]) for row in found["rows"]] == [
        ("mm", 34e6, 1.5e6),
        ("attention", 0, 3e6),
    ]
    assert cli("diff", *paths, "--fail-above", "5%").status == 3
    assert cli("diff", paths[0], paths[0], "--fail-above", "5%").status == 0


def test_the_cause_that_grew(cli, tmp_path):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", slow=lambda step, rank: 1.5)
    first = cli.rows("diff", tmp_path / "a", tmp_path / "b", "--by", "cause")[0]
    assert (first["name"], first["phase"], first["delta_ns"]) == ("compute", "rollout_generate", 50e6)


def test_every_way_to_compare_has_a_table_and_finds_no_change_in_a_copy(cli):
    run = t.SAMPLES / "verl_ascend"
    for way in (*STEP_DIFFS, *VIEW_TABLES):
        assert cli("diff", run, run, "--by", way).status == 0
        deltas = {row["delta_ns"] for row in cli.rows("diff", run, run, "--by", way)}
        assert deltas == {0} or (not deltas and way in ("gemm", "sync", "rollout"))


def test_a_pools_wait_for_the_other_pools_phase_is_no_regression(cli, corpus):
    pair = corpus / "captured/pairs/disaggregated"
    rows = cli.rows("diff", pair / "faulty", pair / "fixed")
    assert rows[0]["name"] == "rollout_generate" and max(row["delta_ns"] for row in rows) < 20e6


def test_a_timer_that_changes_within_its_spread_is_noise(cli, tmp_path):
    for name, gen_s, update_s in (("a", 60, 30), ("b", 61, 40)):
        times = [(step, gen_s + 5 * (step % 3), update_s + step % 2) for step in range(1, 7)]
        lines = (
            f"step:{step} - timing_s/gen:{gen} - timing_s/update_actor:{update}"
            f" - timing_s/step:{gen + update}\n"
            for step, gen, update in times
        )
        t.write(tmp_path / name / "train.log", "".join(lines))
    timers = {row["timer"]: row for row in cli.json("diff", tmp_path / "a", tmp_path / "b")["timers"]}
    judged = [
        [timers[f"timing_s/{name}"][key] for key in ("delta_ns", "spread_ns", "noise")]
        for name in ("gen", "update_actor")
    ]
    assert judged == [[1e9, 10e9, True], [10e9, 1e9, False]]
