"""`triage`, `diff`, gap causes and the summaries by operator, host and pool."""

from functools import partial

import pytest
from hypothesis import Phase, given, settings, strategies as st
from simulator import LongTail, Scenario, SlowStep, Stall, StarvedPool, simulate

from tests import traces as t
from tests.traces import SAMPLES, US, write_trace

FAULTS = SAMPLES / "verl_faults/profile"


def test_triage_is_one_screenful(cli):
    lines = cli("triage", SAMPLES / "verl_gpu/profile").out.splitlines()
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 100
    assert {"r4", "r7", "r11"} <= {line.split(" ")[0] for line in lines}  # the picture keeps the culprits
    for words in (
        "16 ranks",
        "× wait_rank",
        "1 long tail",
        "of the 25.6 s mean step",
        "hint:",
        "fixes together save",
    ):
        assert words in cli.out
    assert "lane-s" not in cli.out
    message = cli.json("triage", SAMPLES / "verl_gpu/profile")["verdict"]["message"]
    assert "rollout_generate" in message and message.replace("rollout_generate", "gen").startswith(lines[0])


def test_the_breakdown_adds_up_to_the_step(cli):
    document = cli.json("triage", FAULTS)
    steps_ns = [row["duration_ns"] for row in cli.rows("summary", FAULTS, "--by", "step")]
    assert document["step_ns"] == sum(steps_ns) // 3
    times_ns = {row["phase"]: row["time_ns"] for row in document["breakdown"]}
    assert sum(times_ns.values()) == document["step_ns"]
    assert times_ns["(unaccounted)"] == pytest.approx(150e6, rel=0.2)  # the planted wait after each rollout


def test_a_healthy_run_is_called_balanced(cli, tmp_path):
    simulate(Scenario(), tmp_path)
    assert "the run is balanced" in cli("triage", tmp_path).out


def test_markdown_keeps_names_as_text(cli, tmp_path):
    events = [t.annotation("a|b <i>[x](y)```", 10, 9000), t.kernel(10, 20), t.kernel(8990, 9000)]
    out = cli("triage", write_trace(tmp_path / "a.json", events), "--markdown").out
    assert r"Phases: a\|b \<i\>\[x\](y)\`\`\` 8.99 ms" in out
    assert "````text" in out
    assert "1. **bubble**" in out


def test_a_source_with_ranges_only(cli, tmp_path):
    for rank, end in enumerate((200_000, 200_000, 900_000)):
        write_trace(tmp_path / f"{rank}.json", [t.annotation("generate_sequences", 10, end)], rank=rank)
    (finding,) = cli.json("triage", tmp_path)["findings"]
    assert (finding["kind"], finding["ranks"], finding["lost_ns"]) == ("long_tail", [2], 1_400_000 * US)
    for command in (["triage"], ["gaps"], ["summary", "--by", "op"], ["diff", tmp_path]):
        assert cli(*command, tmp_path).status == 0


def test_gaps_name_the_rank_or_the_call_that_they_waited_for(cli, tmp_path):
    simulate(
        Scenario(faults=(LongTail(rank=2, steps=(1,), extra_share=1), Stall(rank=1, steps=(2,)))), tmp_path
    )
    rows = cli.rows("gaps", tmp_path, "--top", "4")
    assert all(row["cause"].startswith("waiting for r2,") for row in rows[:3])
    assert rows[3]["cause"].startswith("host in aten::_pin_memory")


def test_a_gap_names_the_pool_that_it_waited_for(cli, tmp_path):
    simulate(Scenario(placement="separate", faults=(StarvedPool(),)), tmp_path)
    assert "waiting for the rollout pool" in cli.rows("gaps", tmp_path)[0]["cause"]


def test_gap_causes_and_histogram(cli, tmp_path):
    events = [
        t.annotation("actor_update", 10, 9000),
        t.kernel(10, 100),
        t.span("python_function", "train.py(3): main", 50, 5000),
        t.span("python_function", "data.py(9): fetch", 200, 4000),
        t.operator(300, 400),
        t.kernel(5100, 5200),
        t.launch(5690, 1),
        t.kernel(5700, 5800, correlation=1),
        t.kernel(8800, 9000),
        t.kernel(11000, 11005),
        t.kernel(11010, 11020),
    ]
    path = write_trace(tmp_path / "a.json", events)
    document = cli.json("gaps", path, "--min", "100us")
    assert [row["cause"] for row in document["rows"]] == [
        "host in data.py(9): fetch (76% of the gap)",
        "unknown",
        "between phases",
        "launch delay: the next kernel was launched only during the gap",
    ]
    assert [row["count"] for row in document["histogram"]] == [1, 0, 1, 3, 0, 0, 0]
    idle_ns = cli.rows("summary", path, "--by", "lane")[0]["idle_ns"]
    assert sum(row["total_ns"] for row in document["histogram"]) == idle_ns


def test_operators_have_self_time_and_follow_the_filters(cli, tmp_path):
    events = [t.annotation("actor_update", 10, 200), t.operator(10, 110, "aten::linear"), t.operator(20, 90)]
    for rank in range(2):
        write_trace(tmp_path / f"{rank}.json", [*events, t.operator(300, 305)], rank=rank)

    def totals(*flags):
        rows = cli.rows("summary", tmp_path, "--by", "op", *flags)
        return [(row["name"], row["count"], row["total_ns"] // US, row["self_ns"] // US) for row in rows]

    assert totals() == [("aten::mm", 4, 150, 150), ("aten::linear", 2, 200, 60)]
    assert totals("--phases", "actor_update")[0] == ("aten::mm", 2, 140, 140)


@pytest.mark.parametrize("key", ["host", "pool"])
def test_totals_by_host_and_pool(cli, tmp_path, key):
    truth = simulate(Scenario(hosts=2, placement="separate"), tmp_path)
    rows = cli.rows("summary", tmp_path, "--by", key)
    assert {row["name"] for row in rows} == {getattr(lane, key) for lane in truth.lanes}
    for row in rows:
        assert row["idle_ns"] == sum(
            lane.idle_ns for lane in truth.lanes if getattr(lane, key) == row["name"]
        )


def test_diff_is_per_step_and_ranks_the_change_first(cli, tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    simulate(Scenario(steps=3), a)
    simulate(Scenario(ranks=8, faults=(SlowStep(phase="actor_update", factor=1.5),)), b)
    first, *rest = cli.rows("diff", a, b)
    assert first["name"] == "actor_update"
    assert first["after_ns"] == pytest.approx(1.5 * first["before_ns"], rel=0.03)
    assert all(abs(row["delta_ns"]) < 0.05 * first["delta_ns"] for row in rest)
    kernels = [row for row in cli.rows("diff", a, b, "--by", "op") if row["kind"] == "compute"]
    assert kernels[0]["phase"] == "actor_update"
    assert sum(row["delta_ns"] for row in kernels) == pytest.approx(first["delta_ns"], rel=0.05)
    gates = [(a, b, "5%"), (a, b, "25%"), (b, a, "5%"), (a, a, "0%")]
    assert [cli("diff", x, y, "--fail-above", limit).status for x, y, limit in gates] == [3, 0, 0, 0]


def test_diff_against_a_log_lists_no_operators(cli):
    assert cli.rows("diff", SAMPLES / "verl_log", SAMPLES / "verl_faults", "--by", "op") == []


def test_operator_totals_do_not_depend_on_how_much_is_read_at_once(cli, monkeypatch):
    command = ("summary", SAMPLES / "verl_stack_memory", "--by", "op")
    whole = cli.rows(*command)
    monkeypatch.setattr("rl_insight_tui.analysis.scope.EVENTS_AT_ONCE", 500)
    assert cli.rows(*command) == whole != []


def test_diff_of_two_steps(cli):
    first = cli.rows("diff", FAULTS, "--steps", "1,2")[0]
    assert (first["name"], first["delta_ns"]) == ("rollout_generate", pytest.approx(500e6, rel=0.1))
    assert cli.rows("diff", FAULTS, "--steps", "2,1")[0]["delta_ns"] == -first["delta_ns"]
    assert (cli("diff", FAULTS, "--steps", "1,9").status, "no step 9" in cli.err) == (1, True)
    for flags in ([], ["--steps", "1-999999999999"], [FAULTS, "--fail-above", "5"]):
        assert (cli("diff", FAULTS, *flags).status, "such as" in cli.err) == (2, True)


EVENT = st.builds(
    lambda make, start, length: make(10 + start * 3000, 10 + (start + length) * 3000),
    st.sampled_from(
        [t.kernel, t.nccl, t.operator, t.profiler]
        + [partial(t.annotation, name) for name in ("actor_update", "generate_sequences", "ProfilerStep#2")]
    ),
    st.integers(0, 40),
    st.integers(0, 40),
)


@settings(max_examples=40, phases=[Phase.generate])
@given(ranks=st.lists(st.lists(EVENT, min_size=1, max_size=8), min_size=1, max_size=3))
def test_any_run_gets_a_report(cli, tmp_path_factory, ranks):
    folder = tmp_path_factory.mktemp("any")
    for rank, events in enumerate(ranks):
        write_trace(folder / f"{rank}.json", events, rank=rank, world=len(ranks))
    has_time = any(event["dur"] for events in ranks for event in events)
    for command in (["triage", "--align"], ["gaps"], ["summary", "--by", "op"], ["diff", folder]):
        assert cli(*command, folder).status in ((0,) if has_time else (0, 1))
    if has_time:
        assert sum(finding["share"] for finding in cli.json("triage", folder)["findings"]) <= 1.000001


def test_triage_takes_ascii_and_the_width_of_a_pipe(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = cli("triage", SAMPLES / "verl_gpu", "--ascii").out
    assert text.isascii() and "long tail" in text and max(map(len, text.splitlines())) == 80
