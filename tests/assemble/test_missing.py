"""A profiler's schedule records only some of an update's mini-batches."""

import pytest

from rl_insight_tui.analysis.account.totals import account
from tests import traces as t

MS = 1000


def window(path, mini_batches, update_ends=None):
    """Mini-batch n takes the 100 ms from 100 n ms. The update ends this long after the profiler stops."""
    first, last = 100 * MS * mini_batches[0], 100 * MS * (mini_batches[-1] + 1)
    events = [t.profiler(first, last)]
    for n in mini_batches:
        at = 100 * MS * n
        events += [t.annotation(f"mini_batch{n}", at + 2, at + 99 * MS), t.kernel(at + 5, at + 99 * MS)]
    if update_ends is not None:
        events.append(t.annotation("actor_update", first + 1, last + update_ends))
    t.write_trace(path, events)


def name(scope, suffix=""):
    return f"actor_{scope}_step2_rank0-of-1_pid100_{t.STAMP}{suffix}.json"


@pytest.mark.parametrize(
    ("file", "mini_batches", "update_ends", "is_partial"),
    [
        (name("train"), [0, 1], 40, True),
        (name("train"), [2, 3], None, True),
        (name("actor-update", "_mb1-2"), [1, 2], None, True),
        (name("actor-update", "_mb0-1"), [0, 1], 40, True),
        (name("actor-update", "_mb0-1"), [0, 1], -40, False),
        (name("train"), [0, 1], -40, False),
    ],
)
def test_an_update_that_was_recorded_in_part_is_named(tmp_path, file, mini_batches, update_ends, is_partial):
    window(tmp_path / file, mini_batches, update_ends)
    assert ("partial_update" in t.problem_kinds(t.load(tmp_path))) == is_partial


def test_skipped_mini_batches_are_not_the_profilers_cost(tmp_path):
    for number in (1, 4):
        window(tmp_path / name("actor-update", f"_mb{number}"), [number])
    rows = account(t.load(tmp_path))
    assert rows.filter(cause="not_captured")["time_ns"].sum() == 200e6
