"""Findings against planted faults. Hand-made times are microseconds, and MS is a thousand of them."""

import gzip
import json
from itertools import accumulate

import pytest
from simulator import (
    Bubble,
    ClockSkew,
    Detail,
    ExposedComm,
    Imbalance,
    LaunchBound,
    LongTail,
    Scenario,
    SlowStep,
    Stall,
    Straggler,
    simulate,
)

from rl_insight_tui.analysis.account.breakdown import step_breakdown, step_time_ns
from rl_insight_tui.analysis.replay.change import Change
from rl_insight_tui.analysis.replay.result import replay
from rl_insight_tui.findings.rules import find
from tests import traces as t
from tests.sweep.scenarios import CASES, scenario_of
from tests.sweep.score import BLAMING, score
from tests.traces import SAMPLES, load, write_trace

MS, MS_NS = 1000, 10**6


def who(findings):
    return [(finding.kind, finding.ranks, finding.steps, finding.phase) for finding in findings]


def found_in(folder, **options):
    simulate(Scenario(**options), folder)
    return find(load(folder))


@pytest.mark.parametrize("seed", range(2 * len(CASES)))
def test_a_slice_of_the_sweep(tmp_path, seed):
    result = score(scenario_of(seed, max_ranks=8), tmp_path)
    assert result.named_first, result.found
    assert not result.blames_innocent, result.found


def test_the_four_faults_of_the_real_capture():
    run = load(SAMPLES / "verl_faults/profile")
    findings = find(run)
    assert who(findings) == [
        ("straggler", (1,), (1, 2, 3), "actor_update"),
        ("bubble", (0, 1, 2, 3), (1, 2, 3), None),
        ("long_tail", (2,), (2,), "rollout_generate"),
        ("stall", (3,), (3,), "actor_compute_log_prob"),
    ]
    planted = json.loads((SAMPLES / "verl_faults/truth.json").read_text())["faults"]
    for finding in findings:
        own = [fault for fault in planted if fault["kind"] == finding.kind]
        planted_ns = sum(fault["end_ns"] - fault["start_ns"] for fault in own)
        lanes_hit = {"bubble": 1, "stall": 4}.get(finding.kind, 3)  # the truth lists a bubble per rank
        assert finding.lost_ns == pytest.approx(lanes_hit * planted_ns, rel=0.15)
        start_ns = run.origin_ns + finding.start_ns
        assert any(f["start_ns"] < start_ns + finding.duration_ns and start_ns < f["end_ns"] for f in own)
    assert (
        sum(finding.lost_ns for finding in findings)
        <= run.spans["comm_ns"].sum() + run.spans["idle_ns"].sum()
    )


def test_the_simulated_sample_names_its_three_faults():
    assert who(find(load(SAMPLES / "verl_gpu/profile"))) == [
        ("long_tail", (4, 5), (2,), "rollout_generate"),
        ("straggler", (11,), (1, 2, 3), "actor_update"),
        ("stall", (7,), (3,), "ref_compute_log_prob"),
    ]


@pytest.mark.parametrize(
    "fault", [LongTail(rank=1), Straggler(rank=1, factor=1.6), Stall(rank=1)], ids=lambda fault: fault.kind
)
def test_the_estimate_is_the_step_time_of_the_same_run_without_the_fault(tmp_path, cli, fault):
    (finding,) = found_in(tmp_path / "faulty", faults=(fault,))
    simulate(Scenario(), tmp_path / "healthy")
    healthy_ns = cli.rows("summary", tmp_path / "healthy", "--by", "step")[0]["duration_ns"]
    assert finding.estimated_step_ns == pytest.approx(healthy_ns, rel=0.03)
    assert finding.step_ns > 1.15 * healthy_ns


@pytest.mark.parametrize("metadata", ["new", "old"])
def test_a_straggler_that_was_not_profiled_leaves_its_partner_unblamed(tmp_path, metadata):
    options = dict(ranks=8, tensor_parallel=2, nccl_metadata=metadata, profiled_ranks=(0, 1, 2, 4, 6))
    assert found_in(tmp_path, **options, faults=(Straggler(rank=3, factor=2),)) == []


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("kept", [0.3, 0.6, 0.9])
def test_a_cut_capture_blames_nobody(tmp_path, ranks, kept):
    simulate(Scenario(ranks=ranks, engine="worker"), tmp_path)
    path = next(tmp_path.glob("*step2_rank1-*"))
    text = gzip.decompress(path.read_bytes())
    t.write(path, text[: int(len(text) * kept)])
    run = load(tmp_path)
    assert run.lanes[1].partial
    assert find(run) == []


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("offset_ms", [-3000, 20, 400])
def test_a_skewed_clock_is_reported_and_changes_no_other_finding(tmp_path, offset_ms, named):
    faults = (LongTail(rank=0, steps=(2,)), Bubble())
    options = dict(ranks=6, hosts=3, host_name_in_trace=named)
    level = found_in(tmp_path / "level", **options, faults=faults)
    skew = ClockSkew(host=1, offset_ns=offset_ms * MS_NS)
    *findings, last = found_in(tmp_path / "skewed", **options, faults=(*faults, skew))
    assert who([last]) == [("clock_skew", (2, 3), (), None)]
    assert who(findings) == who(level)
    assert [each.lost_ns for each in findings] == pytest.approx([each.lost_ns for each in level], rel=0.01)


def test_a_replica_that_stalls_as_one_is_charged_to_the_rank_whose_host_was_busy(tmp_path):
    stall = Stall(rank=3, steps=(1,), phase="rollout_generate")
    (finding,) = found_in(tmp_path, ranks=8, replica_size=2, faults=(stall,))
    assert (finding.kind, finding.ranks) == ("stall", (3,))
    assert stall.operator in finding.message


def test_a_slight_straggler_needs_many_late_arrivals(tmp_path):
    findings = found_in(
        tmp_path,
        ranks=16,
        tensor_parallel=16,
        detail=Detail(layers=6),
        jitter=0.01,
        faults=(Straggler(rank=9, factor=1.07),),
    )
    assert who(findings) == [("straggler", (9,), (1, 2), "actor_update")]


def test_a_rank_that_idles_while_it_waits_on_the_host_is_not_stalled(tmp_path):
    for rank, work_end in enumerate((20 * MS, 90 * MS)):
        work = [t.kernel(10, work_end), t.kernel(90 * MS, 100 * MS)]
        write_trace(tmp_path / f"{rank}.json", [t.annotation("actor_update", 10, 100 * MS), *work], rank=rank)
    assert [finding for finding in find(load(tmp_path)) if 0 in finding.ranks] == []


@pytest.mark.parametrize("host", ["a", None])
def test_an_engine_whose_profiler_started_early_is_not_blamed(tmp_path, host):
    for replica, opened in enumerate((10, 90 * MS, 90 * MS, 90 * MS)):
        path = tmp_path / f"agent_loop_rollout_replica_{replica}/1.5-TP-0.trace.json.gz"
        write_trace(path, [t.profiler(opened, 200 * MS), t.kernel(90 * MS, 200 * MS - replica)], host=host)
    assert find(load(tmp_path)) == []


@pytest.mark.parametrize(("queued", "kinds"), [(False, ["launch_bound"]), (True, [])])
def test_tiny_gaps_are_the_hosts_fault_only_if_it_launched_late(tmp_path, queued, kinds):
    events = [t.annotation("actor_update", 10, 31 * MS)]
    for number in range(300):
        start = 1000 + 100 * number
        events += [t.launch(20 + 2 * number if queued else start - 5, number + 1)]
        events += [t.kernel(start, start + 40, correlation=number + 1)]
    assert [each.kind for each in find(load(write_trace(tmp_path / "a.json", events)))] == kinds


def test_the_discrete_capture_gives_its_long_tail_first(corpus):
    assert who(find(load(corpus / "captured/verl-discrete"))) == [
        ("long_tail", (0,), (1,), "rollout_generate")
    ]


def test_real_traces_with_no_known_fault_blame_nobody(corpus):
    folders = [
        corpus / "captured/verl-stack-memory",
        *corpus.glob("public/kineto/*"),
        *corpus.glob("public/ascend*/*"),
    ]
    for folder in folders:
        # The Ascend runs are two ranks of eight, and their vendor calls most of the communication waiting.
        assert not {each.kind for each in find(load(folder))} & {*BLAMING, "exposed_comm"}, folder


@pytest.mark.parametrize(("ranks", "micro_batches", "factor"), [(4, 4, 1.5), (8, 3, 1.5), (16, 2, 2)])
def test_a_heavy_batch_that_moves_between_ranks_blames_nobody(tmp_path, ranks, micro_batches, factor):
    """The collectives are prefetched, as FSDP's are, so hardly any of them blocks on every rank."""

    def simulated(fault):
        scenario = Scenario(ranks=ranks, detail=Detail(micro_batches=micro_batches), faults=(fault,))
        simulate(scenario, tmp_path / fault.kind)
        return load(tmp_path / fault.kind)

    [found] = find(simulated(Imbalance(factor=factor)))
    assert (found.kind, found.ranks, found.phase) == ("imbalance", (), "actor_update")
    even = simulated(SlowStep(factor=1 + (factor - 1) / ranks, phase="actor_update"))
    assert found.estimated_step_ns == pytest.approx(step_time_ns(step_breakdown(even)), rel=0.02)


@pytest.mark.parametrize(("ranks", "tensor_parallel"), [(4, 1), (8, 2)])
@pytest.mark.parametrize("factor", [1, 1.3])
def test_a_prefetch_that_is_late_on_one_rank_is_no_uneven_work(tmp_path, ranks, tensor_parallel, factor):
    """The transfers outlast their layers, so the others do wait for it. But balancing would not help."""

    def simulated(name, *faults):
        sizes = dict(ranks=ranks, tensor_parallel=tensor_parallel, steps=1, detail=Detail(3, 4, 4))
        scenario = Scenario(**sizes, late_prefetch_share=0.25, faults=(ExposedComm(), *faults))
        simulate(scenario, tmp_path / name)
        return load(tmp_path / name)

    run = even = simulated("run", *[Imbalance(factor=factor)] * (factor > 1))
    if factor > 1:
        even = simulated("even", *(Straggler(rank=n, factor=1 + (factor - 1) / ranks) for n in range(ranks)))
    else:
        assert [finding.kind for finding in find(run)] == ["exposed_comm"]
    balanced = replay(run, Change(balance=("actor_update",)))
    assert balanced.predicted_ns == pytest.approx(step_time_ns(step_breakdown(even)), rel=0.01)


@pytest.mark.parametrize(
    "options",
    [
        dict(
            ranks=2,
            hosts=2,
            host_name_in_trace=False,
            clock_offsets_ns=(20 * MS_NS, 0, -12 * MS_NS, -27 * MS_NS),
            faults=(LaunchBound(phase="ref_compute_log_prob", kernel_ns=100_000, gap_ns=160_000),),
        ),
        dict(
            discrete=True,
            faults=(
                Straggler(rank=2, factor=1.75, phase=None),
                Stall(rank=0, steps=(1,), duration_ns=111 * MS_NS, phase="ref_compute_log_prob"),
            ),
        ),
    ],
    ids=["clocks that do not compare", "two causes in one phase"],
)
def test_a_pool_that_waits_for_a_known_cause_is_not_starved(tmp_path, options):
    found = [finding.kind for finding in found_in(tmp_path, placement="separate", **options)]
    assert [kind for kind in found if kind != "clock_skew"] == [fault.kind for fault in options["faults"]]


def test_the_bubble_of_a_real_start_up_is_in_its_raw_events(corpus):
    (path,) = corpus.glob("public/kineto/hta-alexnet/*.json.gz")
    events = [
        event for event in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"] if "dur" in event
    ]
    work = sorted((e["ts"], e["ts"] + e["dur"]) for e in events if e["cat"].startswith(("kernel", "gpu_mem")))
    ends = [min(event["ts"] for event in events), *accumulate((end for _, end in work), max)]
    gaps_ns = [1000 * (start - end) for (start, _), end in zip(work, ends, strict=False)]
    [found] = find(load(path))
    assert found.kind == "bubble"
    assert found.lost_ns == pytest.approx(
        sum(gap_ns for gap_ns in gaps_ns if gap_ns > 435 * MS_NS), rel=0.005
    )
    assert "start-up" in found.hint


@pytest.mark.parametrize("micro_batches", [3, 4])
def test_a_heavy_batch_that_returns_to_a_rank_blames_nobody(tmp_path, micro_batches):
    detail, faults = Detail(micro_batches=micro_batches, decode_iterations=3), (Imbalance(factor=2),)
    assert who(found_in(tmp_path, ranks=8, steps=3, detail=detail, faults=faults)) == [
        ("imbalance", (), (1, 2, 3), "actor_update")
    ]


def test_a_phase_that_grows_in_every_step_is_a_drift(tmp_path):
    faults = (SlowStep(drift=True, factor=2, phase="actor_update"),)
    [found] = found_in(tmp_path, ranks=2, steps=4, faults=faults)
    assert (found.kind, found.steps, found.phase) == ("slow_step", (2, 3, 4), "actor_update")
    assert "grew steadily" in found.message


def test_ranks_that_are_slow_together_now_and_then_are_still_named(tmp_path):
    faults = tuple(Straggler(rank=rank, factor=1.6, steps=(2, 4)) for rank in (4, 5, 6))
    simulate(Scenario(ranks=8, steps=4, faults=faults), tmp_path)
    assert who(find(load(tmp_path)))[0] == ("straggler", (4, 5, 6), (2, 4), "actor_update")
