"""`--follow`: files come, grow, and are replaced while we watch."""

import asyncio
import itertools
import shutil
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from rl_insight_tui.analysis.opening import build_run
from rl_insight_tui.cli.news import News
from rl_insight_tui.findings.rules import find
from rl_insight_tui.formats.logs.registry import GROWING
from rl_insight_tui.loader import follow
from rl_insight_tui.loader.cache import folder as cache
from rl_insight_tui.loader.options import LoadOptions
from sample_traces import log_writers as write
from tests import traces as t
from tests.screens import explore, open_table, press, screen_text, settle

FAULTS = t.SAMPLES / "verl_faults" / "profile"


def step_text(step, rank):
    at = step * 1000
    events = [
        t.annotation("update_actor", at, at + 900),
        t.kernel(at, at + 400),
        t.kernel(at + 500, at + 900),
    ]
    return t.trace_text(events, rank=rank, world=2)


def write_step(folder, step, ranks=(0, 1)):
    for rank in ranks:
        t.write(folder / t.verl_name(rank, step), step_text(step, rank))


def log_line(step):
    return f"step:{step} - timing_s/gen:6.0 - timing_s/update_actor:3.0 - timing_s/step:10.0\n"


def append(path, text):
    with path.open("a") as file:
        file.write(text)


class Watch:
    """Polls by hand, on a clock that moves only between polls."""

    def __init__(self, *paths):
        self.now_s = 0.0
        self.follower = follow.Follower(paths, LoadOptions(), clock=lambda: self.now_s)
        self.close = self.follower.close

    def poll(self, after_s=1):
        self.now_s += after_s
        if loaded := self.follower.poll():
            self.run = build_run("run", loaded, LoadOptions())
        return loaded is not None

    @property
    def steps(self):
        return sorted(self.run.spans["step"].drop_nulls().unique())


def test_a_log_that_is_replaced_by_a_larger_one_with_the_same_steps(tmp_path):
    log = t.write(tmp_path / "train.log", log_line(1) + log_line(2))
    with closing(Watch(log)) as watch:
        watch.poll()
        t.write(log, (log_line(1) + log_line(2)).replace("step:10.0", "step:170.0"))
        assert watch.poll(5) and watch.run.log.timers.whole.times_ns == [170e9, 170e9]


def test_a_run_that_arrives_file_by_file_ends_like_a_plain_load(tmp_path):
    folder = tmp_path / "not" / "yet"
    with closing(Watch(folder)) as watch:
        assert watch.poll() and not watch.run.lanes and not watch.run.problems
        assert not watch.poll()
        files = sorted(path for path in FAULTS.rglob("*") if path.is_file())
        for part in (files[::2], files[1::2]):
            for file in part:
                (copy := folder / file.relative_to(FAULTS)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
            assert not watch.poll() and watch.poll()
        assert not watch.poll()
        whole = t.load(folder)
        assert watch.run.spans.equals(whole.spans) and find(watch.run) == find(whole) != []


def test_a_half_written_trace_waits_and_leaves_no_shard(tmp_path, cache_folder):
    write_step(tmp_path, 1)
    text, file = step_text(2, 0), tmp_path / t.verl_name(0, 2)
    with closing(Watch(tmp_path)) as watch:
        for cut in (0, 30, -200, -60):
            file.write_text(text[:cut])
            watch.poll(), watch.poll()
            assert watch.steps == [1] and t.problem_kinds(watch.run) == {"being_written": 1, "no_rollout": 1}
        file.write_text(text)
        watch.poll(), watch.poll()
        assert watch.steps == [1, 2] and "being_written" not in t.problem_kinds(watch.run)
    assert len(cache.entries(cache_folder)) == 3


def test_a_trace_that_is_never_finished_is_shown_as_damaged(tmp_path):
    t.write(tmp_path / t.verl_name(0), step_text(1, 0)[:-60])
    with closing(Watch(tmp_path)) as watch:
        assert watch.poll() and not watch.run.lanes
        assert watch.poll(follow.PATIENCE_S) and watch.run.lanes[0].partial


def test_the_ranks_of_a_step_appear_together_but_do_not_wait_for_ever(tmp_path):
    with closing(Watch(tmp_path)) as watch:
        watch.poll()
        write_step(tmp_path, 1, [0])
        for size in range(1, 5):
            t.write(tmp_path / t.verl_name(1), step_text(1, 1)[:size])
            assert not watch.poll()
        append(tmp_path / t.verl_name(1), " ")
        assert watch.poll(60) and t.lane_labels(watch.run) == ["r0"]


def test_a_growing_log_keeps_a_few_shards_and_noise_is_no_news(tmp_path, cache_folder):
    before = set(cache.scratch_folder().iterdir())
    log = t.write(tmp_path / "train.log", log_line(1))
    with closing(Watch(log)) as watch:
        for step in range(2, 12):
            append(log, log_line(step))
            assert watch.poll() and watch.steps == list(range(1, step + 1))
            assert len(set(cache.scratch_folder().iterdir()) - before) <= 5
        append(log, "a line that is no step\n")
        assert not watch.poll()
        append(log, log_line(12)[:-20])
        watch.poll()
        assert watch.steps[-1] == 11 and not watch.run.problems
        append(log, log_line(12)[-20:])
        assert watch.poll() and watch.steps[-1] == 12 and not watch.run.problems
    assert not cache.entries(cache_folder)


def test_a_line_that_stops_inside_its_last_number_waits(tmp_path):
    log = t.write(tmp_path / "train.log", log_line(1))
    with closing(Watch(log)) as watch:
        watch.poll()
        append(log, log_line(2).removesuffix("0.0\n"))
        watch.poll()
        assert watch.steps == [1] and t.problem_kinds(watch.run) == {"being_written": 1}
        append(log, "0.0\n")
        assert watch.poll() and watch.run.end_ns == 20 * 10**9 and not watch.run.problems


@pytest.mark.parametrize("named", ["train.log", "."])
def test_a_rotated_log_keeps_its_steps_and_a_truncated_one_starts_again(tmp_path, named):
    log = t.write(tmp_path / "train.log", log_line(1) + log_line(2))
    with closing(Watch(tmp_path / named)) as watch:
        watch.poll()
        log.rename(tmp_path / "train.log.1")
        log.write_text(log_line(3) + log_line(4))
        assert watch.poll() and watch.steps == [1, 2, 3, 4]
        (tmp_path / "train.log.1").unlink()
        log.write_text(log_line(1))
        assert watch.poll() and watch.steps == [1]


def test_news_tells_each_thing_once_and_takes_findings_back(tmp_path):
    news, faults = News(), t.load(FAULTS)
    lines = list(news.lines(faults))
    assert sum(line.startswith("finding: ") for line in lines) == len(find(faults))
    assert list(news.lines(faults)) == []
    write_step(tmp_path, 1)
    lines = list(news.lines(t.load(tmp_path)))
    assert lines[0] == "step 1: 900 µs on 2 lanes, actor_update 900 µs"
    assert sum(line.startswith("withdrawn: ") for line in lines) == len(find(faults))


def test_piped_it_prints_steps_until_interrupted(tmp_path):
    command = [sys.executable, "-m", "rl_insight_tui", tmp_path / "run", "--follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr.readline().startswith("Following run")
            for step in (1, 2):
                write_step(tmp_path / "run", step)
                assert any(
                    line.startswith(f"step {step}: 900") for line in itertools.islice(process.stdout, 9)
                )
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait() == 128 + signal.SIGTERM and "Traceback" not in process.stderr.read()


async def until(pilot, condition):
    async with asyncio.timeout(60):
        while not condition():
            await pilot.pause(0.02)
    await settle(pilot)


async def test_the_explorer_waits_keeps_its_place_and_sticks_when_asked(tmp_path, monkeypatch):
    monkeypatch.setattr(follow, "POLL_S", 0.05)
    folder = tmp_path / "run"
    async with explore(folder, follow=True) as pilot:
        session = pilot.app.session

        async def add(step):
            write_step(folder, step)
            await until(pilot, lambda: len(session.run.captures) == 2 * step)

        await press(pilot, "w", "enter", "3")
        assert "waiting for profiles" in screen_text(pilot.app)
        await add(1)
        await add(2)
        await press(pilot, "]", "j", "w", "m")
        view, anchor_ns = session.view, session.anchor_ns
        await add(3)
        assert (session.view, session.anchor_ns) == (view, anchor_ns)

        await press(pilot, "escape", "L")
        await add(4)
        assert session.view.cursor_ns == session.steps[3].start_ns and " newest " in screen_text(pilot.app)
        await press(pilot, "[")
        view = session.view
        await add(5)
        assert session.view == view and " following " in screen_text(pilot.app)

        await press(pilot, "enter")
        shutil.rmtree(folder)
        await until(pilot, lambda: not session.run.lanes)
        assert "waiting for profiles" in screen_text(pilot.app)
        await add(1)
        await press(pilot, "backspace", "j")
        assert "r1" in screen_text(pilot.app)


async def test_expert_dumps_alone_keep_the_explorer_open(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with explore(t.SAMPLES / "moe_experts") as pilot:
        app = pilot.app
        assert not app.session.run.lanes and "no timeline" in screen_text(app)
        await press(pilot, "down")
        assert (app.tables.spec.title, app.tables.state.row) == ("Experts", 1)
        for action in app.keymap.actions.values():
            if action.name not in ("quit", "help", "palette", "read_report"):
                app.perform(action)
                await settle(pilot)
        await open_table(pilot, "Experts")
        assert app.is_running and "Experts" in screen_text(app)


@pytest.mark.parametrize("name", ["verl-log", "wandb", "tensorboard"])
def test_a_growing_log_is_read_once_and_a_new_one_from_its_start(tmp_path, monkeypatch, name):
    def content(steps):
        rows = {step: {"timing_s/gen": 1, "timing_s/step": 2} for step in steps}
        return {
            "verl-log": "".join(write.verl_line(*row) for row in rows.items()).encode(),
            "wandb": write.wandb_file(write.history(step, step, row) for step, row in rows.items()),
            "tensorboard": write.event_file((step, step, row) for step, row in rows.items()),
        }[name]

    path, fed = tmp_path / "log", []
    path.write_bytes(content([1, 2]))
    reader = type(GROWING[name](path))
    feed = reader.feed
    monkeypatch.setattr(reader, "feed", lambda self, data: (fed.append(data), feed(self, data)))
    with closing(Watch(path)) as watch:
        assert watch.poll() and watch.steps == [1, 2]
        with path.open("ab") as file:
            file.write(content([1, 2, 3])[path.stat().st_size :])
        assert watch.poll() and watch.steps == [1, 2, 3]
        assert b"".join(fed) == path.read_bytes()
        path.write_bytes(content([5, 6, 7, 8]))
        assert watch.poll() and watch.steps == [5, 6, 7, 8]
