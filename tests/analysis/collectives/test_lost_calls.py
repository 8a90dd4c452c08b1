"""Calls are matched rightly, and no clock is moved, when a rank lost records or was not profiled."""

import random

import pytest

from rl_insight_tui.analysis.collectives.clocks import offsets_ns
from rl_insight_tui.analysis.collectives.matches import match_collectives
from tests import traces as t

MS = 1000


def record(folder, lost, ahead_us=0, host=None):
    """Four ranks leave 44 all-reduces together, 10 ms apart. r3 lacks the `lost` ones."""
    jitter = random.Random(1)
    ends = [10 * MS * (n + 1) + jitter.uniform(0, 30) for n in range(44)]
    for rank in range(4):
        shift = MS + (ahead_us if rank == 3 else 0)
        events = [t.profiler(shift, shift + 441 * MS)]
        for n, end in enumerate(ends):
            if rank < 3 or n not in lost:
                at = shift + end
                events += [t.kernel(at - 9900, at - 250), t.nccl(at - jitter.uniform(200, 240), at)]
        t.write_trace(folder / f"rank{rank}.json", events, rank=rank, world=4, host=host)
    return t.load(folder, align=False)


@pytest.mark.parametrize("host", [None, "node-a"])
@pytest.mark.parametrize("lost", [range(9, 38), range(3, 5), range(30), range(20, 44), {2, 9, 10, 30}])
def test_lost_calls_are_no_wrong_clock(tmp_path, lost, host):
    run = record(tmp_path, lost, host=host)
    calls = match_collectives(run)
    assert not offsets_ns(run) and len(calls.filter(lane="r3")) == 44 - len(lost)
    assert all(
        ends.max() - ends.min() < 1000 for (_, rows) in calls.group_by("match") for ends in [rows["end_ns"]]
    )


def test_a_wrong_clock_is_still_found_beside_lost_calls(tmp_path):
    run = record(tmp_path, range(9, 38), ahead_us=123 * MS)
    assert offsets_ns(run) == {"r3": pytest.approx(123e6, abs=1000)}
