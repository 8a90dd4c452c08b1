"""Logs and Ray runs, where they meet the explorer, the exports and `explain`."""

import asyncio
import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import sys
import termios

from tests.screens import answer, explore, open_table, press, screen_text
from tests.traces import SAMPLES

RUNNERS = ("1c177b", "28c45f")  # the sample's worker ids
# Makes standard output the /dev/tty of its new session.
ON_ITS_TERMINAL = (
    "import fcntl, runpy, termios; fcntl.ioctl(1, termios.TIOCSCTTY, 0); "
    "runpy.run_module('rl_insight_tui', run_name='__main__')"
)


def test_the_explorer_opens_on_a_piped_log():
    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
    command = [sys.executable, "-c", ON_ITS_TERMINAL, "-"]
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=slave, stderr=slave, start_new_session=True
    )
    try:
        with process.stdin:
            process.stdin.write((SAMPLES / "verl_log/train.log").read_bytes())
        for keys, text in ((b"", b"steps 1-60"), (b"q", b"\x1b[?1049l")):
            os.write(master, keys)
            seen = b""
            while text not in seen:
                assert select.select([master], [], [], 60)[0], seen[-2000:]
                seen += os.read(master, 1 << 16)
        assert process.wait(60) == 0
    finally:
        process.kill()
        os.close(master)
        os.close(slave)


def test_a_narrow_explorer_tells_actors_apart():
    async def gutter():
        async with explore(SAMPLES / "ray_ppo") as pilot:
            return "".join(line[:21] for line in screen_text(pilot.app).splitlines())

    labels = asyncio.run(gutter())
    assert all(f"EnvRunner-{runner}" in labels for runner in RUNNERS) and "Learner-5ca18d" in labels


async def test_a_log_opens_on_its_charts_and_has_lanes_too():
    async with explore(SAMPLES / "verl_log", size=(120, 40)) as pilot:
        app = pilot.app
        assert re.search(r"\n step 60 +323 s", screen_text(app)) and "↔" not in screen_text(app)
        await answer(pilot, "g", "17")
        await press(pilot, "w", "w", "]", "[")
        assert "step 17 ·" in screen_text(app) and app.charts.dashboard.columns(app.charts.view).count == 15
        await answer(pilot, "/", "timing reward")
        assert "timing_s/reward" in screen_text(app)
        await press(pilot, "enter")
        assert "step:17 - " in next(line for line in screen_text(app).splitlines() if line.startswith("▶"))
        await press(pilot, "escape")
        assert "timing_s/reward" in screen_text(app)
        await press(pilot, "v")
        ruler = next(line for line in screen_text(app).splitlines() if re.search(r"│\d", line))
        assert re.search(r"│(\dh)?\d+m", ruler)  # It is in minutes.


async def test_enter_on_a_step_with_no_console_shows_its_timers():
    async with explore(SAMPLES / "slime_tensorboard", size=(120, 40)) as pilot:
        await answer(pilot, "g", "7")
        await press(pilot, "enter")
        assert pilot.app.tables.spec.title == "Timers" and "run › step 7" in screen_text(pilot.app)
        await press(pilot, "backspace")
        assert pilot.app.charts.is_shown and "run ›" not in screen_text(pilot.app)


async def test_marked_steps_of_a_chart_narrow_the_tables():
    async with explore(SAMPLES / "verl_log") as pilot:
        await press(pilot, "m", "[", "[", "m")
        await open_table(pilot, "Steps")
        assert pilot.app.tables.state.frame["step"].to_list() == [58, 59, 60]


async def test_sampled_gpus_lie_under_a_logs_phases():
    async with explore(SAMPLES / "verl_wandb", size=(120, 40)) as pilot:
        await press(pilot, "v", "j")
        assert "sampled GPU use" in screen_text(pilot.app)
        assert re.search(r"in use: \d+%, sampled every", screen_text(pilot.app))


def test_a_picture_tells_actors_apart(cli, tmp_path):
    timeline = (SAMPLES / "ray_ppo/timeline.json").read_text()
    (tmp_path / "a.json").write_text(timeline.replace("SingleAgent", "AVeryLongNameForThisKindOf"))
    cli("export", tmp_path / "a.json", "--format", "svg", "--output", tmp_path / "a.svg")
    assert all(f"EnvRunner-{runner}<" in (tmp_path / "a.svg").read_text() for runner in RUNNERS)


def test_a_run_with_no_phases_is_not_exported_as_an_empty_table(cli, tmp_path):
    (tmp_path / "a.log").write_text("step:1 - timing_s/step:5.0\n")
    output = tmp_path / "a.csv"
    assert cli("export", tmp_path / "a.log", "--format", "rl-insight", "--output", output).status == 1
    assert "has none" in cli.err
    assert not output.exists()


def test_one_step_has_no_trend(cli):
    assert "median" not in cli("triage", SAMPLES / "verl_log", "--steps", "2").out.split("throughput")[1][:20]


def test_a_misspelt_part_of_a_name_gets_a_suggestion(cli):
    assert cli("explain", "env_wiat").status == 1
    assert "mean_env_wait_ms" in cli.err


def test_an_idle_learner_is_not_unaccounted_time_in_a_diff(cli):
    rows = cli.rows("diff", SAMPLES / "ray_ppo", SAMPLES / "ray_ppo")
    assert sum(row["after_ns"] for row in rows) < 1.05 * 2.11e9  # the mean iteration in result.json


def test_a_log_does_not_claim_to_have_no_gaps(cli):
    assert "phases only" in cli("gaps", SAMPLES / "verl_log").out


async def test_a_logs_lane_opens_into_its_timers_which_search_finds():
    async with explore(SAMPLES / "verl_log", size=(120, 40)) as pilot:
        await press(pilot, "v")
        await answer(pilot, "/", "update_actor")
        session = pilot.app.session
        assert session.matches.count == 60 and session.event.name == "update_actor"
        await press(pilot, "enter")
        assert "update_actor" in screen_text(pilot.app) and "meaning" in screen_text(pilot.app)
