"""Every layout, against the simulator's own account of what it wrote."""

import pytest
from simulator import LongTail, Scenario, Straggler, simulate

from rl_insight_tui.analysis.summary import by_lane, by_phase
from rl_insight_tui.loader.options import Numbers
from tests.traces import load

TOTALS = ("captured_ns", "compute_ns", "comm_ns", "copy_ns", "idle_ns", "overlap_ns", "work_span_ns")
LAYOUTS = [
    *(dict(version=version, engine="worker") for version in ("0.6.1", "0.7.0")),
    *(
        dict(version=v, discrete=d, replica_size=2)
        for v in ("0.8.0", "0.9.0", "0.9.1")
        for d in (False, True)
    ),
    *(dict(engine=engine, replica_size=2) for engine in ("vllm-instance", "vllm-host", "sglang", "worker")),
    dict(relocate_results=True, replica_size=2),
    dict(placement="separate", replica_size=2),
    dict(placement="separate", replica_size=2, discrete=True, version="0.9.0"),
    dict(placement="separate", replica_size=2, host_name_in_trace=False),
    dict(hosts=2, tensor_parallel=2, replica_size=2, clock_offsets_ns=(0, 3_000_000)),
    *(dict(platform="ascend", discrete=d, replica_size=2) for d in (False, True)),
    dict(platform="ascend", version="0.6.1", ascend_export="text", engine="worker"),
    dict(platform="ascend", version="0.7.0", ascend_export="db", engine="worker", discrete=True),
]


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: "-".join(map(str, layout.values())))
def test_totals_phases_and_steps_equal_the_truth(tmp_path, layout):
    truth = simulate(Scenario(steps=3, first_step=5, **layout), tmp_path)
    run = load(tmp_path)
    first_step = 5 if truth.paths_hold_steps else 1
    assert sorted((lane.pool, lane.rank) for lane in run.lanes) == sorted(
        (x.pool, x.rank) for x in truth.lanes
    )
    if truth.lanes[0].phases:
        assert sorted(run.spans["step"].unique()) == [first_step, first_step + 1, first_step + 2]
        assert run.spans["step_inferred"].any() != truth.paths_hold_steps
    else:  # one update with no ranges, in which nothing marks a step
        assert run.spans["step"].unique().to_list() == [None]
    for row in by_lane(run).iter_rows(named=True):
        expected = truth.lane(row["rank"], row["pool"])
        clock = run.lane(row["lane"]).clock
        shift_ns = clock.offset_ns if clock and clock.corrected else 0  # the truth is as recorded
        assert {key: row[key] for key in TOTALS} == {key: getattr(expected, key) for key in TOTALS}
        found = [
            (step - first_step + 5, phase, start_ns + run.origin_ns, end_ns + run.origin_ns)
            for lane, step, phase, start_ns, end_ns in run.spans[
                "lane", "step", "phase", "start_ns", "end_ns"
            ].rows()
            if lane == row["lane"] and phase
        ]
        found = [(s, p, a + shift_ns, b + shift_ns) for s, p, a, b in found]
        if expected.phases:
            assert found == [(p.step, p.phase, p.start_ns, p.end_ns) for p in expected.phases]
    assert not run.problems


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("version", ["0.8.0", "0.9.1"])
@pytest.mark.parametrize("placement", ["colocated", "separate"])
def test_a_filter_gives_the_rows_of_the_whole_run(tmp_path, version, discrete, placement):
    simulate(
        Scenario(steps=3, version=version, discrete=discrete, replica_size=2, placement=placement), tmp_path
    )

    def rows(run, keep=lambda row: True):
        return [
            (row["lane"], row["step"], row["phase"], row["start_ns"] + run.origin_ns, row["idle_ns"])
            for row in run.spans.iter_rows(named=True)
            if keep(row)
        ]

    whole = load(tmp_path)
    assert rows(load(tmp_path, ranks=Numbers.parse("1,3"))) == rows(whole, lambda row: row["rank"] in (1, 3))
    assert rows(load(tmp_path, steps=Numbers.parse("2"))) == rows(whole, lambda row: row["step"] == 2)
    for phase in ("rollout_generate", "actor_update"):
        assert rows(load(tmp_path, phases=frozenset([phase]))) == rows(
            whole, lambda row, p=phase: row["phase"] == p
        )


def test_the_slowest_rank_is_the_one_that_others_wait_for(tmp_path):
    faults = (Straggler(rank=2), LongTail(rank=1, steps=(2,)))
    simulate(Scenario(replica_size=1, faults=faults), tmp_path)
    rows = by_phase(load(tmp_path).spans).filter("slowest_stands_out")
    assert rows["phase", "slowest_lane"].rows() == [("rollout_generate", "r1"), ("actor_update", "r2")]
