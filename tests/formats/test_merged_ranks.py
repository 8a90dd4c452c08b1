"""SGLang's merged file, simulated: its keys follow its events, and are the first rank's."""

import json

import pytest

from rl_insight_tui.formats.torch.merged import ranks_of
from tests.formats.reading import read
from tests.traces import BASE_NS, kernel, launch, load, nccl, problem_kinds, write, write_trace


def events_of(rank):
    return [launch(1, 1), kernel(10, 20 + rank, correlation=1), nccl(30, 40, **{"In msg nelems": rank})]


def write_merged(folder, tags):
    events = [
        event | {"pid": f"[{tag}] {event['pid']}"}
        for rank, tag in enumerate(tags)
        for event in events_of(rank)
    ]
    keys = {"distributedInfo": {"rank": 0, "world_size": 2}, "baseTimeNanoseconds": BASE_NS}
    return write(folder / "merged-17.5.trace.json.gz", json.dumps({"traceEvents": events, **keys}))


@pytest.mark.parametrize("tags", [["TP00", "TP01"], ["TP00-DP00", "TP01-DP00", "TP00-DP01", "TP01-DP01"]])
def test_each_rank_has_its_lane(tmp_path, tags):
    path = write_merged(tmp_path, tags)
    for run in (load(path), load(tmp_path)):
        assert run.origin_ns == BASE_NS + 1000
        assert [(lane.rank, lane.timeline.compute.total_ns) for lane in run.lanes] == [
            (rank, 1000 * (10 + rank)) for rank in range(len(tags))
        ]
    assert [each.elements for each in read(path).collectives] == list(range(len(tags)))


def test_it_gives_way_to_the_ranks_own_files(tmp_path):
    write_merged(tmp_path, ["TP00", "TP01"])
    for rank in range(2):
        write_trace(tmp_path / f"17.5-TP-{rank}.trace.json.gz", events_of(rank), rank=rank, world=2)
    for run in (load(tmp_path), load(*tmp_path.iterdir())):
        assert (len(run.captures), problem_kinds(run)) == (2, {"skipped_file": 1})


def test_ranks_count_across_whatever_repeats_tp():
    assert list(ranks_of(["TP08-DP01", "TP09-DP02"]).values()) == [8, 9]  # data-parallel attention
    tags = [f"TP{tp:02}-DP{dp:02}-PP{pp:02}" for dp in range(2) for pp in range(3) for tp in range(2)]
    assert list(ranks_of(tags).values()) == list(range(12))
