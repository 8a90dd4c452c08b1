"""What Ray leaves out of a timeline is unknown."""

import json

import pytest

from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.model import Recording
from rl_insight_tui.formats.ray import caps, timeline as timeline_format
from tests.ray_timelines import MS, Timeline, ppo
from tests.traces import load, problem_kinds, write


def waiting_call(rounds, kept):
    """One call that works for 1 ms in every 10. Ray keeps the events that ended last."""
    timeline = Timeline()
    timeline.call("a", "Trainer.fit", 0, 10 * rounds)
    for n in range(rounds):
        timeline.span("a", "ray.get", 10 * n + 1, 9)
    timeline.events = sorted(timeline.events, key=lambda event: event["ts"] + event["dur"])[-kept:]
    timeline.call("b", "Sampler.sample", 0, 10 * rounds)
    return timeline


@pytest.mark.parametrize(("rounds", "kept"), [(996, 1000), (1500, 1000), (900, 200), (1500, 9000)])
def test_a_call_that_lost_its_waits_is_not_busy(cli, tmp_path, rounds, kept):
    path = waiting_call(rounds, kept).write(tmp_path / "timeline.json")
    (row,) = (row for row in cli.rows("summary", path, "--by", "lane") if "Trainer" in row["lane"])
    assert row["compute_ns"] == pytest.approx(min(rounds, kept - 3) * MS, abs=MS)
    assert ("max_num_profile_events_per_task" in cli.err) == (rounds + 4 > kept)


@pytest.mark.parametrize(("calls", "is_capped"), [(9000, False), (10_000, True)])
def test_time_between_the_calls_of_a_full_download_is_not_idle(tmp_path, calls, is_capped):
    where = {"ph": "X", "pid": 0, "tid": 0}
    events = [where | {"cat": "task::A.f", "name": "f", "ts": 100 * n + 5, "dur": 50} for n in range(calls)]
    events.append(where | {"cat": "ray.get", "name": "ray.get", "ts": 10, "dur": 0})
    events.append(where | {"ph": "M", "name": "thread_name", "args": {"name": "worker:" + "a" * 56}})
    run = load(write(tmp_path / "timeline.json", json.dumps(events)))
    assert run.spans["idle_ns"].sum() == (0 if is_capped else 50_000 * (calls - 1))
    assert ("capped_tasks" in problem_kinds(run)) == is_capped


@pytest.mark.parametrize(("calls", "is_capped"), [(180, False), (199, True), (220, False)])
def test_a_full_timeline_is_unknown_only_where_calls_were_evicted(tmp_path, monkeypatch, calls, is_capped):
    monkeypatch.setattr(caps, "KEPT_TASKS", 200)
    where = {"ph": "X", "pid": "10.0.0.1", "tid": "worker:" + "a" * 56}
    events = [where | {"cat": "ray.get", "name": "ray.get", "ts": 10**6, "dur": 0}]
    events += [
        where | {"cat": "task::A.f", "name": "f", "ts": (100 + 4 * n) * 10**6, "dur": 10**6}
        for n in range(calls)
    ]
    problems = ProblemLog("")
    reading = timeline_format.FORMAT.read(write(tmp_path / "timeline.json", json.dumps(events)), problems)
    (recording,) = (each for each in reading if isinstance(each, Recording))
    assert list(recording.unknown) == [(10**9, 100 * 10**9), (101 * 10**9, 102 * 10**9)] * is_capped
    assert ("capped_tasks" in {each.kind for each in problems}) == is_capped


def test_with_no_waits_there_are_steps_but_no_states(cli, tmp_path):
    timeline = ppo([[100, 100, 400]] * 4)
    timeline.events = [event for event in timeline.events if not event["cat"].startswith("ray.")]
    path = timeline.write(tmp_path / "timeline.json")
    assert not any(row["compute_ns"] or row["idle_ns"] for row in cli.rows("summary", path, "--by", "lane"))
    assert "RAY_PROFILING=1" in cli.err
    assert [row["step"] for row in cli.rows("summary", path, "--by", "step") if row["step"]] == [1, 2, 3, 4]
    assert not {"bubble", "starved_pool", "stall"} & {
        each["kind"] for each in cli.json("triage", path)["findings"]
    }
