import os
import time

import pytest

from rl_insight_tui.cli import news
from tests import traces as t
from tests.analysis.job.consoles import DRIVER, from_ray, slurm, steps, traceback

HEALTH = 'INFO: 192.0.2.1:4000 - "GET /metrics HTTP/1.1" 200 OK\n'


def test_a_health_check_does_not_hide_a_stall_and_a_step_ends_it(tmp_path):
    log, fate, now_s = t.write(tmp_path / "train.log", steps(1, 5)), news.Fate(), time.time()
    os.utime(log, (now_s - 3 * 3600 - 5,) * 2)
    fate.update(t.load(log), now_s)
    fate.update(t.load(t.write(log, steps(1, 5) + HEALTH)), now_s)
    assert list(fate.lines(now_s)) == ["stalled: no step for 3 h"] and fate.status(now_s) == 5
    assert not list(fate.lines(now_s + 1))
    fate.update(t.load(t.write(log, steps(1, 6))), now_s)
    assert list(fate.lines(now_s + 170)) == ["running: the job goes on"] and fate.status(now_s + 170) is None
    assert list(fate.lines(now_s + 190)) == ["stalled: no step for 3 min"]


@pytest.mark.parametrize(("last", "status"), [(4, None), (3, 5), (9, 5)])
def test_a_first_validation_that_the_settings_announce_is_no_stall(tmp_path, last, status):
    command = "+ python3 -m verl.trainer.main_ppo trainer.test_freq=5 trainer.nnodes=1\n"
    fate, now_s = news.Fate(), time.time()
    fate.update(t.load(t.write(tmp_path / "train.log", command + steps(1, last))), now_s)
    for at_s, expected in ((now_s + 600, status), (now_s + 3000, 5)):
        list(fate.lines(at_s))
        assert fate.status(at_s) == expected


def test_the_error_of_one_rank_is_told_at_once_but_a_restart_is_waited_for(tmp_path):
    log = t.write(tmp_path / "train.log", steps(1, 5) + traceback("KeyError: 1", prefix="[rank1]: "))
    fate, now_s = news.Fate(), time.time()
    fate.update(t.load(log), now_s)
    assert next(fate.lines(now_s + 3)).startswith("failed: ")
    assert (fate.status(now_s + 3), fate.status(now_s + 200)) == (None, 4)


@pytest.mark.parametrize(
    ("end", "word", "status"),
    [
        (f"{DRIVER}Total training steps: 5\n", "finished", 0),
        (from_ray("KeyError: 1"), "failed", 4),
        (slurm(" DUE TO TIME LIMIT"), "stopped", 6),
    ],
)
def test_it_exits_with_the_ending_when_asked(cli, tmp_path, monkeypatch, end, word, status):
    monkeypatch.setattr(news, "_SETTLING_S", 0)
    assert cli(t.write(tmp_path / "train.log", steps(1, 5) + end), "--exit-at-end").status == status
    assert cli.out.splitlines()[-1].startswith(f"{word}: ")
