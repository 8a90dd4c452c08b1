"""Consoles of no framework that we know, which a progress bar or timestamps time."""

import pytest

from tests.formats.logs.test_run_folders import S, lengths, put
from tests.frameworks.test_trl import CASES, bar, slow_steps
from tests.traces import load


def test_a_bar_alone_times_the_steps(cli):
    path = CASES / "progress-bar-only"
    assert load(path).log.timers.total_ns == 2098 * S
    (finding,) = slow_steps(cli, path)
    assert finding["steps"] == list(range(21, 31))


@pytest.mark.parametrize("step_s", [0.3, 1.4, 2.5])
def test_a_bars_whole_seconds_make_no_slow_step(cli, tmp_path, step_s):
    path = put(tmp_path / "a.log", "".join(bar(n, int(n * step_s), 500) for n in range(401)))
    assert not slow_steps(cli, path)
    assert load(path).log.timers.total_ns == 400 * step_s * S


def test_a_bar_for_each_epoch_is_one_run(tmp_path):
    path = put(tmp_path / "a.log", "".join(bar(n, 30 * n, 4) for n in range(5)) * 3)
    assert lengths(path) == [dict.fromkeys(range(1, 13), 30)]


@pytest.mark.parametrize("title", ["Loading checkpoint shards:", "Processed prompts:", "Map (num_proc=8):"])
def test_a_bar_of_files_or_prompts_counts_no_steps(cli, tmp_path, title):
    path = put(tmp_path / "a.log", "".join(f"{title}{bar(n, 30 * n, 4)[1:]}\n" for n in range(5)))
    assert cli("summary", path).status == 1


def test_an_unknown_timer_is_no_bubble(cli):
    assert "bubble" not in [
        each["kind"] for each in cli.json("triage", CASES / "fork-rollout-timer")["findings"]
    ]
