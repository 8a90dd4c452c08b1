"""Exports of awkward shapes, and to outputs that fail."""

import errno
import io
import random

import numpy as np
import pytest

from rl_insight_tui.export import frames, rows
from rl_insight_tui.export.frames import write_parquet
from rl_insight_tui.export.perfetto import Threads
from rl_insight_tui.formats.model import Kind, Label
from rl_insight_tui.store.events import Columns
from tests import traces as t


@pytest.mark.parametrize("reach", [3, 40, 5000])
def test_no_thread_has_two_ranges_that_partly_overlap(reach):
    rng, threads, placed = random.Random(reach), Threads("own"), []
    labels = [Label("range", Kind.ANNOTATION, track) for track in "ab"]
    for first in (0, 100, 20_000):  # captures of one lane, two of them at once
        starts = np.array([first + rng.randrange(300) for _ in range(200)])
        ends, label = starts + [rng.randrange(1, reach) for _ in starts], np.arange(200) % 2
        found = threads.of_events(Columns(labels, starts, ends, label, label, label))
        assert [threads.names[each] for each in found] == ["a", "b"] * 100
        placed.append([found, starts, ends])
    thread, start, end = np.concatenate(placed, axis=1)[:, None]
    assert not ((thread == thread.T) & (start < start.T) & (end > start.T) & (end < end.T)).any()


@pytest.mark.parametrize(("rows_at_once", "counts"), [(1000, [1]), (8, range(4, 20))])
def test_small_captures_share_frames(tmp_path, monkeypatch, rows_at_once, counts):
    for rank in range(12):
        events = [t.kernel(0, 5, f"gemm {rank}", n=rank), t.nccl(5, 9, **{"Group size": rank + 1})]
        t.write_trace(tmp_path / f"rank{rank}.json", events, rank=rank)
    run = t.load(tmp_path)
    monkeypatch.setattr(frames, "ROWS_AT_ONCE", rows_at_once)
    found = list(frames.frames(rows.stretches(run, run.options)))
    assert len(found) in counts
    events = [row for frame in found for row in frame.iter_rows(named=True) if row["track"]]
    for rank, (gemm, comm) in enumerate(zip(events[::2], events[1::2], strict=True)):
        assert (gemm["lane"], gemm["capture"], gemm["name"]) == (f"r{rank}", rank, f"gemm {rank}")
        assert gemm["args"].replace(" ", "") == f'{{"n":{rank}}}' and gemm["collective"] is None
        assert f'"group_size":{rank + 1},' in comm["collective"]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EPIPE])
def test_a_failing_output_keeps_its_own_error(tmp_path, code):
    class Failing(io.RawIOBase):
        def write(self, data):
            raise OSError(code, "no")

    run = t.load(t.write_trace(tmp_path / "rank0.json", [t.kernel(0, 5)]))
    with pytest.raises(OSError) as caught:
        write_parquet(run, run.options, Failing())
    assert caught.value.errno == code
