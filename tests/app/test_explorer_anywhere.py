"""Snapshots, random keys, settings, shared views and a real terminal.

After a wanted change of the screen, RL_INSIGHT_TUI_UPDATE_SNAPSHOTS=1 rewrites tests/snapshots.
"""

import fcntl
import os
import pty
import random
import re
import select
import shlex
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from rl_insight_tui.analysis.live import LiveLoad, LoadState
from rl_insight_tui.app.explorer import Explorer
from rl_insight_tui.app.keymap import Keymap
from rl_insight_tui.base.bookmark import Bookmark
from rl_insight_tui.base.config import load_config
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.cli.arguments import same_run_command
from rl_insight_tui.cli.main import build_parser
from rl_insight_tui.loader.options import LoadOptions
from tests import traces as t
from tests.screens import ACTIONS, EVERY_SAMPLE, answer, explore, hammer, press, screen_text, settle

FAULTS, GPU = t.SAMPLES / "verl_faults", t.SAMPLES / "verl_gpu"
VIEWS = {
    **{
        f"first_{name}_{size[0]}": (name, size, "")
        for name in ("verl_faults", "verl_gpu", "verl_log", "ray_ppo")
        for size in ((80, 24), (160, 45))
    },
    "phases": ("verl_gpu/profile", (80, 24), "2"),
    "steps_and_groups": ("verl_gpu/profile", (80, 24), "C 2 2"),
    "tracks": ("verl_gpu/profile", (120, 36), "] . . . . f enter j . f s s"),
    "dense_ranks": ("verl_gpu/profile", (80, 24), "] ] D r"),
    "ops_in_a_mark": ("verl_gpu/profile", (120, 36), ". . M 4"),
    "help": ("verl_gpu/profile", (80, 90), "tab question_mark"),
}


@pytest.mark.parametrize("name", VIEWS)
async def test_snapshots(name):
    sample, size, keys = VIEWS[name]
    async with explore(t.SAMPLES / sample, size=size) as pilot:
        await press(pilot, *keys.split())
        lines = screen_text(pilot.app).splitlines()
    text = "".join(f"{line.rstrip()}\n" for line in lines)
    path = Path(__file__).parents[1] / "snapshots" / f"{name}.txt"
    if os.environ.get("RL_INSIGHT_TUI_UPDATE_SNAPSHOTS"):
        path.write_text(text, "utf-8")
    assert text == path.read_text("utf-8")


@pytest.mark.parametrize(("seed", "path"), list(enumerate(EVERY_SAMPLE)))
async def test_random_keys_and_sizes(seed, path):
    async with explore(path) as pilot:
        await hammer(pilot, seed, 150)


async def test_random_keys_while_the_run_grows():
    """Files arrive in any order, so the origin, the lanes and the steps all change under the view."""
    files = sorted((GPU / "profile").rglob("*.gz"))
    random.Random(0).shuffle(files)
    load = LiveLoad([GPU], LoadOptions())
    async with Explorer(load).run_test() as pilot:
        await press(pilot, "w", "enter", "5")
        for count in (1, 3, 10, 30, len(files)):
            load.state = LoadState(run=t.load(*files[:count]), finished=count == len(files))
            load.on_change()
            await pilot.pause()
            await hammer(pilot, count, 40)
        assert pilot.app.session.loading.progress is None and len(pilot.app.session.run.lanes) == 16


async def test_resizing_keeps_the_place():
    async with explore(GPU) as pilot:
        await press(pilot, "]", "]", "j", "j", ".")
        before = pilot.app.session.view
        for size in ((200, 50), (3, 2), (80, 24)):
            await pilot.resize_terminal(*size)
            await settle(pilot)
            view = pilot.app.session.view
            assert (view.start_ns, view.cursor_ns, view.lane) == (before.start_ns, before.cursor_ns, 2)
            assert abs(view.end_ns - before.end_ns) < 1000


async def test_help_the_palette_and_the_manual_have_every_action():
    manual = (t.SAMPLES.parent / "docs/reference/keys.md").read_text("utf-8")
    async with explore(FAULTS, size=(100, 130)) as pilot:
        app = pilot.app
        commands = " ".join(command.help for command in app.get_system_commands(app.screen))
        await press(pilot, "?")
        for action in ACTIONS:
            assert action.description in screen_text(app) and f"`{action.name}`" in manual
            assert f"({action.name})" in commands or action.name == "palette"
        await press(pilot, "escape", ":", *"dense")
        while "(dense)" not in screen_text(app) or "(zoom_in)" in screen_text(app):
            await pilot.pause(0.02)
        await pilot.press("enter")
        while not app.session.arrangement.dense:
            await pilot.pause(0.02)


async def test_a_shared_command_reopens_the_same_screen():
    async with explore(GPU, size=(120, 36)) as pilot:
        await press(pilot, "enter", "G", "p", "M", "z")
        await answer(pilot, "/", "re:Reduce.*&?")
        await press(pilot, "s", "2", "tab")
        pilot.app.session.search.index = -1
        await press(pilot, "j", "k")
        expected = screen_text(pilot.app)
        await press(pilot, "Y")
        command = pilot.app.clipboard
    args = build_parser()[1]["open"].parse_args(shlex.split(command)[1:])
    async with explore(*args.paths, size=(120, 36), app={"bookmark": args.view}) as pilot:
        assert screen_text(pilot.app) == expected


def test_a_shared_command_keeps_the_filters():
    parser = build_parser()[1]["open"]
    args = parser.parse_args(["/run", "--ranks", "0,4-7", "--phases", "b,a", "--no-align", "--jobs", "2"])
    assert same_run_command(args) == ["rl-insight-tui", "/run", "--ranks=0,4-7", "--phases=a,b", "--no-align"]


@pytest.mark.parametrize("view", ["nonsense", "v=2", "v=1&start=x", "v=1&start=0&end=1&at=0&lane=r0&what=1"])
def test_a_bad_view_is_wrong_usage(cli, view):
    assert cli(FAULTS, "--view", view).status == 2 and "--view" in cli.err


async def test_a_view_of_another_run_says_so():
    async with explore(
        FAULTS, app={"bookmark": Bookmark(1, 10**15, 10**16, 10**15, "r99", open=("r99",))}
    ) as pilot:
        assert "another run" in screen_text(pilot.app)


async def test_saving_an_svg_overwrites_nothing_and_fetches_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with explore(FAULTS) as pilot:
        await press(pilot, "S", "S")
    first, _ = sorted(tmp_path.iterdir())
    assert "verl_faults" in first.read_text("utf-8") and 'url("http' not in first.read_text("utf-8")


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("RL_INSIGHT_TUI_CONFIG", str(tmp_path / "config.toml"))
    return lambda text: (tmp_path / "config.toml").write_text(text)


async def test_the_config_sets_keys_and_theme(config):
    config('version = 1\ntheme = "light"\n[keys]\nzoom_in = ["d", "ctrl+f"]\n')
    async with explore(FAULTS, app={"config": load_config()}) as pilot:
        whole_ns = pilot.app.session.view.span_ns
        await press(pilot, "w", "d", "ctrl+f")
        assert round(whole_ns / pilot.app.session.view.span_ns) == 4
        assert "d/s zoom" in screen_text(pilot.app) and "#ffffff" in pilot.app.export_screenshot()


def test_the_config_names_phases(config, cli, tmp_path):
    config('[[phases]]\npattern = "my_gen_.*"\nphase = "rollout_generate"\n')
    path = t.write_trace(tmp_path / "a.json", [t.annotation("my_gen_7", 10, 90), t.kernel(10, 90)])
    assert [row["phase"] for row in cli.rows("summary", path)] == ["rollout_generate"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("theme = ", "Invalid value"),
        ('theme = "pink"', "pink"),
        ("version = 2", "version 1"),
        ("colour = 1", "colour"),
        ('[[phases]]\npattern = "("\nphase = "x"', "no regular expression"),
        ('[keys]\nzoom = "z"', "no action 'zoom'"),
        ('[keys]\nzoom_in = "big"', "'big' is no key"),
    ],
)
def test_a_bad_config_names_the_file_and_the_cause(config, text, cause):
    config(text)
    with pytest.raises(InputError, match=rf"config\.toml: .*{cause}"):
        Keymap(load_config().keys)


@pytest.mark.parametrize(
    ("environment", "colours"),
    [
        ({"LC_ALL": "C.UTF-8", "TERM": "xterm-256color"}, {"256"}),
        ({"LC_ALL": "C", "TERM": "xterm"}, {"16"}),
        ({"LC_ALL": "C.UTF-8", "TERM": "xterm-256color", "NO_COLOR": "1"}, set()),
    ],
)
def test_in_a_real_terminal(monkeypatch, environment, colours):
    monkeypatch.delenv("COLORTERM")
    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 200, 0, 0))
    command = [sys.executable, "-m", "rl_insight_tui", GPU]
    process = subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, env=os.environ | environment)

    def until(keys, text):
        os.write(master, keys)
        seen = b""
        while text not in seen:
            assert select.select([master], [], [], 60)[0], seen[-2000:]
            seen += os.read(master, 1 << 16)
        return seen

    try:
        output = until(b"", b"long tail") + until(b"\r\r", b"stream 7") + until(b"/nccl\r", b"on 16 lanes")
        output += until(b"q", b"\x1b[?1049l")  # the terminal is handed back
        assert process.wait(60) == 0
    finally:
        process.kill()
        os.close(master)
        os.close(slave)
    assert output.isascii() == (environment["LC_ALL"] == "C")
    codes = {
        "16": rb"\x1b\[(?:\d;)*[39][1-6](?:;\d+)*m",
        "256": rb"[34]8;5;\d+",
        "true": rb"[34]8;2;\d+;\d+;\d+",
    }
    assert {name for name, code in codes.items() if re.search(code, output)} == colours


def test_a_detached_explorer_ends_when_its_terminal_closes():
    master, slave = pty.openpty()
    command = [sys.executable, "-m", "rl_insight_tui", GPU]
    process = subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, start_new_session=True)
    os.close(slave)
    try:
        seen = b""
        while b"rollout" not in seen or select.select([master], [], [], 0.5)[0]:
            assert select.select([master], [], [], 60)[0], seen[-2000:]
            seen += os.read(master, 1 << 16)
        os.close(master)
        assert process.wait(60) != 0
    finally:
        process.kill()
