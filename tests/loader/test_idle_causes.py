"""What a lane's own records say about each of its gaps."""

import json

import pytest

from rl_insight_tui.base.intervals import NO_TIME, Intervals
from rl_insight_tui.store.idle_causes import idle_causes
from tests import traces as t

MS = 1000


def causes(tmp_path, events):
    """Microseconds by cause."""
    run = t.load(t.write_trace(tmp_path / "rank0.json", events))
    found = idle_causes(run, run.lanes[0])._asdict()
    return {cause: time.total_ns / t.US for cause, time in found.items() if len(time)}


def gap(length, is_late, *events):
    """Between two kernels, from 10 ms on."""
    end = 10 * MS + length
    launches = [t.launch(0, 1), t.launch(end - 3 if is_late else 2, 2)]
    return [*launches, t.kernel(0, 10 * MS, correlation=1), t.kernel(end, end + MS, correlation=2), *events]


def frame(start, end, tid):
    return t.span("python_function", "queue.py(171): get", start, end, tid=tid)


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (gap(300, True), {"launch": 300}),
        (gap(300, True, t.operator(9 * MS, 11 * MS)), {"launch": 300}),
        (gap(4, False), {"launch": 4, "queued": 4}),
        (gap(20 * MS, True, t.operator(5 * MS, 30 * MS)), {"host": 20 * MS}),
        (gap(20 * MS, True, frame(0, 30 * MS, tid=7)), {"host": 20 * MS}),
        (gap(20 * MS, True, t.annotation("load batch", 0, 30 * MS)), {"host": 20 * MS}),
        # A sleeping helper thread and the stage's own range cover every gap. They name nothing.
        (
            gap(20 * MS, True, frame(0, 30 * MS, tid=8), t.annotation("update_actor", 0, 30 * MS)),
            {"host": 1, "unlaunched": 20 * MS - 1},
        ),
        # The host waits for the device here, not the other way round.
        (gap(20 * MS, False, t.operator(5, 31 * MS, "aten::item")), {"unrecorded": 20 * MS}),
        (
            gap(
                20 * MS,
                True,
                t.operator(5 * MS, 30 * MS),
                t.span("overhead", "Activity Buffer Request", 12 * MS, 30 * MS, -1, 0),
            ),
            {"profiler": 18 * MS, "host": 2 * MS},
        ),
    ],
)
def test_a_gap_gets_the_cause_that_its_evidence_gives(tmp_path, events, expected):
    assert causes(tmp_path, events) == expected


def test_a_host_only_capture_is_busy_between_close_operators(tmp_path):
    operators = [t.operator(start, start + 100) for start in (5 * MS, 5 * MS + 400, 50 * MS)]
    assert causes(tmp_path, [t.profiler(0, 52 * MS), *operators]) == {"host": 300, "edges": 6900}


def test_a_long_silence_at_the_end_is_not_the_profiler(tmp_path):
    assert causes(tmp_path, [t.profiler(0, 2000 * MS), t.operator(0, MS)]) == {}


def test_little_of_a_real_step_is_left_without_a_cause(corpus):
    paths = [*json.loads((corpus / "expected.json").read_text()), "public/kineto/param-dlrm"]
    for path in [*paths, "public/nsys-sqlite/nsys-ai/mfu_2gpu_after.sqlite"]:
        run = t.load(corpus / path)
        for lane in run.lanes:
            spans = lane.spans.where(lane.spans.step >= 0) if lane.spans.step.max() >= 0 else lane.spans
            steps = Intervals.of(spans.starts, spans.ends)
            found = idle_causes(run, lane)
            found = found._replace(unlaunched=NO_TIME)
            explained = Intervals.union(found)
            assert explained.total_ns == sum(time.total_ns for time in found) - found.queued.total_ns
            assert not len(explained - lane.timeline.idle)
            assert ((lane.timeline.idle - explained) & steps).total_ns <= 0.05 * steps.total_ns, path
