"""`whatif` on hand-made traces, whose right answers can be worked out on paper. Times are milliseconds."""

import pytest

from tests import traces as t
from tests.findings.ranks import at, call, phase, work
from tests.traces import SAMPLES, write_trace

MS = 10**6


def write_run(folder, events_of, ranks=4):
    for rank in range(ranks):
        write_trace(folder / f"{rank}.json", events_of(rank), rank=rank, world=ranks, host="a")
    return folder


@pytest.fixture
def run(tmp_path):
    """Rollout takes 200, but 600 on r1. Then twice 100 of work, but 150 on r2, and a transfer of 10."""

    def events_of(rank):
        events = [phase(0, 600, "rollout_generate"), work(0, 600 if rank == 1 else 200), phase(600, 920)]
        for start in (600, 760):
            done = start + (150 if rank == 2 else 100)
            events += [work(start, done), call(done, start + 160)]
        return events

    return write_run(tmp_path, events_of)


@pytest.mark.parametrize(
    ("flags", "predicted_ms"),
    [
        ("", 920),
        ("--fix-rank 0", 920),
        ("--fix-rank 1", 520),
        ("--fix-rank r2", 820),
        ("--fix-rank 1-2", 420),
        ("--balance rollout_generate", 620),
        ("--balance update", 845),
        ("--scale rollout_generate=0.5", 620),
        ("--scale actor_update=2", 1240),
        ("--free-comm", 900),
        ("--fix-rank 1 --fix-rank 2 --free-comm --scale gen=.5", 300),
        ("--overlap-rollout", 600),
        ("--overlap-rollout --fix-rank 1", 320),
    ],
)
def test_changes_alone_and_combined(cli, run, flags, predicted_ms):
    result = cli.json("whatif", run, *flags.split())
    assert result["measured_ns"] == 920 * MS
    assert result["replayed_ns"] == pytest.approx(920 * MS, abs=100)
    assert result["predicted_ns"] == pytest.approx(predicted_ms * MS, abs=100)
    assert result["bound"] == ("overlap" in flags)


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ("--fix-rank 9", "its ranks are 0-3"),
        ("--fix-rank 2-999999999", "its ranks are 0-3"),
        ("--fix-rank 0-3", "no peer"),
        ("--balance reward", "rollout_generate, actor_update"),
        ("--scale reward=2", "rollout_generate, actor_update"),
        ("--scale actor_update=-1", "such as"),
    ],
)
def test_a_wrong_change_is_a_usage_error_that_lists_the_choices(cli, run, flags, says):
    assert cli("whatif", run, *flags.split()).status == 2
    assert says in " ".join(cli.err.split())


def test_the_replayed_lanes_are_drawn_shorter_and_marked(cli, run):
    lines = cli("whatif", run, "--fix-rank", "1").out.splitlines()
    assert "would take 520 ms instead of 920 ms, which is 400 ms (43%) less" in lines[0]
    before, after = (line for line in lines if line.lstrip().startswith("r1"))
    assert len(after) / len(before) == pytest.approx(520 / 920, abs=0.07)
    assert any("replayed, not measured" in line for line in lines)


def test_a_replay_that_misses_the_step_gives_no_figure(cli, tmp_path):
    """The ranks take turns at leaving a call 40 ms late, which no transfer explains."""

    def events_of(rank):
        events, left = [phase(0, 600)], 0
        for number in range(4):
            named = {"Process Group Name": "0", "Process Group Ranks": "[0, 1]", "Seq": number}
            start, left = left, 150 * number + (150 if number % 2 == rank else 110)
            events += [work(start, start + 100), at(t.nccl, start + 100, left, **named)]
        return events

    result = cli.json("whatif", write_run(tmp_path, events_of, 2), "--free-comm")
    assert result["error"] < -0.05
    assert result["predicted_ns"] is None
    assert "No prediction" in cli("whatif", tmp_path, "--free-comm").out


def test_a_log_is_replayed_from_its_timers(cli):
    log = SAMPLES / "verl_log"
    result = cli.json("whatif", log, "--scale", "rollout_generate=0.5")
    assert 0.5 * result["measured_ns"] < result["predicted_ns"] < 0.95 * result["measured_ns"]
    assert "log's timers" in cli("whatif", log, "--scale", "gen=0.5").out
    assert cli("whatif", log, "--fix-rank", "0").status == 2
    assert cli("whatif", log, "--scale", "nothing=2").status == 2


def test_ray_actors_cannot_be_replayed(cli):
    assert cli("whatif", SAMPLES / "ray_ppo", "--free-comm").status == 1
    assert "cannot be replayed" in cli.err


def test_a_table_of_phases_has_barriers_too(cli):
    (finding,) = cli.json("triage", SAMPLES / "phase_table")["findings"]
    assert finding["step_ns"] - finding["estimated_step_ns"] == pytest.approx(500 * MS, rel=0.1)


def test_a_driver_that_only_watches_does_not_hold_the_step(cli):
    saved_ns = [each["saves_ns"] for each in cli.json("triage", SAMPLES / "verl_nsight")["findings"]]
    assert saved_ns == pytest.approx([500 * MS, 8 * 20 * MS], rel=0.02)
