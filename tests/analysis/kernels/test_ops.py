"""Nesting and self time, against plain loops."""

from hypothesis import given, strategies as st

from rl_insight_tui.analysis.events.nesting import parents, self_times
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.report.summaries import summary_table
from rl_insight_tui.store.events import read_events
from tests import traces as t


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 30), st.integers(0, 30)), max_size=25))
def test_parents_and_self_times(drawn):
    events = sorted(((track, a, a + b) for track, a, b in drawn), key=lambda e: (e[0], e[1], -e[2]))
    track, start, end = (ints([event[column] for event in events]) for column in range(3))
    rows = range(len(events))
    expected = [
        max((j for j in range(i) if track[j] == track[i] and end[j] >= end[i]), default=-1) for i in rows
    ]
    assert parents(track, end).tolist() == expected
    covered = [{time for j in rows if expected[j] == i for time in range(start[j], end[j])} for i in rows]
    assert self_times(start, end, ints(expected)).tolist() == [
        end[i] - start[i] - len(covered[i]) for i in rows
    ]


def test_totals(tmp_path):
    host = [t.operator(10, 110, "linear"), t.operator(20, 50), t.operator(60, 70), t.operator(30, 40, tid=8)]
    run = t.load(t.write_trace(tmp_path / "a.json", [*host, t.kernel(10, 40), t.kernel(20, 30)]))
    assert summary_table(run, "op").frame.drop("max_ns").rows() == [
        ("linear", "operator", 1, 100_000, 60_000, 100_000, 6 / 11),
        ("aten::mm", "operator", 3, 50_000, 50_000, 16_666, 5 / 11),
        ("gemm", "compute", 2, 40_000, 40_000, 20_000, 1.0),
    ]


def test_the_calls_of_one_ascend_collective_are_one_row():
    run = t.load(t.SAMPLES / "verl_ascend")
    calls = read_events(run).filter(kind="comm")["name"]
    rows = summary_table(run, "op").frame.filter(kind="comm")
    assert calls.n_unique() > 3 * len(rows) and rows["count"].sum() == len(calls)
    assert {"hcom_allGather", "hcom_reduceScatter"} <= set(rows["name"])


def test_small_captures_that_overlap_never_nest_into_each_other(cli, tmp_path):
    """They are read together. Both have a thread 7, and the second one's call lies within the first's."""
    t.write_trace(tmp_path / t.verl_name(0, step=1), [t.operator(0, 100, "outer"), t.kernel(0, 10)])
    t.write_trace(tmp_path / t.verl_name(0, step=2), [t.operator(90, 99, "inner"), t.kernel(190, 200)])
    assert len(cli.json("info", tmp_path)["lanes"]) == 1
    rows = cli.rows("summary", tmp_path, "--by", "op")
    found = {row["name"]: (row["count"], row["self_ns"] / 1000) for row in rows}
    assert found == {"outer": (1, 100), "inner": (1, 9), "gemm": (2, 20)}
