import re

from rl_insight_tui.analysis.summary import by_step
from rl_insight_tui.loader.options import Numbers
from tests import traces as t
from tests.traces import STAMP, load, phases_of, problem_kinds, write_trace

GEN, LOGP, UPDATE = "rollout_generate", "actor_compute_log_prob", "actor_update"


def test_a_phase_lasts_until_its_device_work_ends(tmp_path):
    events = [
        *(t.annotation("compute_log_prob", 10, 20), t.launch(15, 1, tid=8), t.kernel(18, 35, correlation=1)),
        *(t.annotation("update_actor", 22, 50), t.launch(23, 2), t.kernel(35, 40, correlation=2)),
        *(t.annotation("train_batch", 25, 45), t.launch(55, 3), t.kernel(56, 70, correlation=3)),
    ]
    run = load(write_trace(tmp_path / "a.json", events))
    assert phases_of(run) == [(1, LOGP, 10, 35), (1, UPDATE, 35, 50)]
    assert run.spans["phase"].to_list() == [LOGP, UPDATE, None]


def test_a_launch_where_two_ranges_overlap_belongs_to_the_later(tmp_path):
    events = [t.annotation(LOGP, 10, 21), t.annotation(UPDATE, 20, 50)]
    events += [t.launch(20, 1), t.kernel(22, 60, correlation=1)]
    run = load(write_trace(tmp_path / "a.json", events))
    assert phases_of(run) == [(1, LOGP, 10, 21), (1, UPDATE, 21, 60)]


def test_a_stage_in_the_path_beats_plain_annotations_and_spans_the_capture(tmp_path):
    write_trace(tmp_path / UPDATE / "prof_rank-0.json", [t.profiler(5, 60), t.annotation("forward", 10, 20)])
    assert phases_of(load(tmp_path)) == [(1, UPDATE, 5, 60)]


def test_top_level_annotations_and_profiler_steps_are_the_last_resort(tmp_path):
    events = [
        *(
            t.annotation("ProfilerStep#8", 10, 50),
            t.annotation("forward", 12, 30),
            t.annotation("layer", 14, 20),
        ),
        *(t.annotation("nccl:all_reduce", 32, 40), t.annotation("ProfilerStep#9", 50, 90)),
        t.annotation("forward", 52, 70),
    ]
    assert phases_of(load(write_trace(tmp_path / "a.json", events))) == [
        (8, "forward", 12, 30),
        (9, "forward", 52, 70),
    ]


def test_profiler_steps_do_not_count_beside_rl_phases(tmp_path):
    events = [t.annotation("ProfilerStep#8", 10, 50), t.annotation(UPDATE, 12, 30)]
    assert phases_of(load(write_trace(tmp_path / "a.json", events))) == [(1, UPDATE, 12, 30)]


def test_a_file_of_continuous_steps_counts_on_from_its_name(tmp_path):
    names = [GEN, LOGP, UPDATE, GEN, LOGP, UPDATE]
    events = [t.annotation(name, 10 * n + 10, 10 * n + 18) for n, name in enumerate(names)]
    write_trace(tmp_path / f"actor_train_step4_rank0-of-1_pid7_{STAMP}.json", events)
    assert by_step(load(tmp_path).spans)["step", "inferred"].rows() == [(4, False), (5, True)]
    assert [row[1] for row in phases_of(load(tmp_path, steps=Numbers.parse("5")))] == [GEN, LOGP, UPDATE]


def test_a_rank_that_lacks_the_first_step_keeps_the_others_numbers(tmp_path):
    for rank, step in [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3)]:
        for offset, stage in ((0, LOGP), (30, UPDATE)):
            start = 100 * step + offset
            path = tmp_path / stage / f"prof_rank-{rank}_{rank}_{start}.json"
            write_trace(path, [t.kernel(start, start + 20)], rank=rank)
    assert [row[0] for row in phases_of(load(tmp_path), "r1")] == [2, 2, 3, 3]


def test_mini_batches_begin_no_step(tmp_path):
    names = [LOGP, "train_batch", "train_batch", UPDATE, LOGP]
    events = [t.annotation(name, 10 * n + 10, 10 * n + 18) for n, name in enumerate(names)]
    assert [row[0] for row in phases_of(load(write_trace(tmp_path / "a.json", events)))] == [1, 1, 1, 1, 2]


def test_the_critics_profiled_batches_are_its_update_and_the_work_before_them_its_values(tmp_path):
    ranges = {LOGP: [(10, 20)], "train_batch": [(40, 50), (50, 60), (62, 78)], UPDATE: [(61, 80)]}
    events = [t.annotation(name, *bounds) for name, own in ranges.items() for bounds in own]
    assert [
        row[1:] for row in phases_of(load(write_trace(tmp_path / "a.json", [*events, t.kernel(22, 38)])))
    ] == [
        (LOGP, 10, 20),
        ("compute_values", 22, 38),
        ("critic_update", 40, 50),
        ("critic_update", 50, 60),
        (UPDATE, 61, 80),
    ]


def test_an_engine_and_the_range_around_it_are_one_phase(tmp_path):
    events = [
        t.annotation("generate_sequences", 10, 50),
        t.operator(10, 50),
        t.annotation("update_actor", 60, 80),
    ]
    write_trace(tmp_path / "e2e/prof_rank-0.json", events)
    write_trace(
        tmp_path / "agent_loop_rollout_replica_0/rank0.1.pt.trace.json", [t.profiler(8, 52), t.kernel(20, 30)]
    )
    run = load(tmp_path)
    assert phases_of(run) == [(1, GEN, 8, 52), (1, UPDATE, 60, 80)]
    assert run.spans["compute_ns"].sum() == 10 * t.US  # where the device was seen, operators are not work


def test_a_phase_that_another_covers_is_reported(tmp_path):
    for stage in (LOGP, UPDATE):
        write_trace(tmp_path / stage / "prof_rank-0.json", [t.profiler(10, 20)])
    assert problem_kinds(load(tmp_path)) == {"hidden_phase": 1}


def test_the_users_rules_outrank_the_phases_that_a_file_states(tmp_path):
    rows = "name,rank_id,start_time_ms,end_time_ms,step\nmy_gen,0,10,20,4\nmy_gen,0,30,40,5\n"
    run = t.load(
        t.write(tmp_path / "table.csv", rows), phase_rules=((re.compile("my_.*"), "rollout_generate"),)
    )
    found = run.spans.drop_nulls("phase").select("step", "phase").rows()
    assert found == [(4, "rollout_generate"), (5, "rollout_generate")]
