import threading
from types import SimpleNamespace

from rl_insight_tui.base import machine


def test_only_other_threads_give_way_and_only_for_that_moment(monkeypatch):
    clock = SimpleNamespace(now_s=100.0, slept=[])
    monkeypatch.setattr(
        machine, "time", SimpleNamespace(monotonic=lambda: clock.now_s, sleep=clock.slept.append)
    )
    monkeypatch.setattr(machine, "_first_until_s", 0.0)
    machine.go_first(0.5)
    for clock.now_s in (100.25, 100.75):
        machine.give_way()
        thread = threading.Thread(target=machine.give_way)
        thread.start()
        thread.join()
    assert clock.slept == [0.25]
