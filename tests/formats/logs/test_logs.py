"""verl's training logs, against their own numbers."""

import gzip
import io
import json
import re

import pytest

from tests.logs import S, tree
from tests.screens import explore, open_table, press, screen_text
from tests.traces import SAMPLES, load, load_all, problem_kinds

SAMPLE = SAMPLES / "verl_log"
USUAL = {"gen": 6, "update_actor": 3, "step": 10}


def line(number, timers=USUAL, length=100, prefix="timing_s"):
    fields = [f"{prefix}/{name}:{value}" for name, value in timers.items()]
    return " - ".join([f"step:{number}", f"response_length/mean:{length}", *fields, "perf/throughput:50"])


@pytest.fixture
def log(tmp_path):
    def write(lines, name="train.log"):
        (tmp_path / name).write_text("\n".join(lines) + "\n")
        return tmp_path / name

    return write


def steps(cli, path):
    return {r["step"]: (r["duration_ns"], r["phases"]) for r in cli.rows("summary", path, "--by", "step")}


def test_timers_nest_and_statistics_are_not_phases(cli, log):
    extra = {
        "generate_sequences": 4,
        "reshard": 1.5,
        "agent_loop/tool/max": 0.1,
        "generation_timing/min": 0.2,
    }
    path = log([line(1, extra | USUAL)])
    assert steps(cli, path) == {1: (10 * S, {"rollout_generate": 6 * S, "actor_update": 3 * S})}
    assert [(name, row["depth"], row["mean_ns"] / S) for name, row in tree(cli, path).items()] == [
        ("step", 0, 10),
        ("gen", 1, 6),
        ("generate_sequences", 2, 4),
        ("reshard", 2, 1.5),
        ("rest of timing_s/gen", 2, 0.5),
        ("update_actor", 1, 3),
        ("(unaccounted)", 1, 1),
    ]


def test_every_spelling_gives_the_same_steps(cli, log, tmp_path):
    plain = [line(n) for n in (4, 5)]
    data = {f"timing_s/{name}": value for name, value in USUAL.items()}
    (tmp_path / "log.gz").write_bytes(gzip.compress("\r\n".join(plain).encode()))
    (tmp_path / "utf16").write_text("\r\n".join(plain), "utf-16")
    forms = [
        log([f"\x1b[36m(main_task pid=1)\x1b[0m {each}\x1b[0m" for each in plain], "coloured"),
        log([f"[2026-01-01 10:00:00] Training: 4%|#| 4/99\r{each}" for each in plain], "progress"),
        log([line(n, {k: f"np.float64({v}.0)" for k, v in USUAL.items()}) for n in (4, 5)], "numpy"),
        log([line(n, prefix="timing") for n in (4, 5)], "early"),
        log(["start-up " * 20] * 1000 + ["step:0 - val/acc:0.2", *plain, "step:5 - val/acc:0.3"], "late"),
        log([json.dumps({"step": n, "data": data}) for n in (4, 5)], "file.jsonl"),
        log([plain[0], *plain], "echoed"),
        log(["a\0b", *plain], "zero"),
        log([line(4), "step:5 - timing_s/gen:6", line(5, {"update_actor": 3, "step": 10})], "split"),
        tmp_path / "log.gz",
        tmp_path / "utf16",
    ]
    expected = dict.fromkeys((4, 5), (10 * S, {"rollout_generate": 6 * S, "actor_update": 3 * S}))
    for path in forms:
        assert steps(cli, path) == expected, path
        assert set(problem_kinds(load(path))) == ({"open_line"} if path in forms[-2:] else set())


def test_standard_input(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(line(3).encode())))
    assert "\nstdin · step 3 · 10.0 s" in cli("triage", "-").out


def test_with_no_step_timer_a_step_is_its_phases(cli, log):
    assert steps(cli, log([line(1, {"gen": 6, "update_actor": 3}, prefix="timing")]))[1][0] == 9 * S


@pytest.mark.parametrize("step_s", [10, 30], ids=["outside", "inside"])
def test_validation_counts_once_wherever_verl_puts_it(cli, log, step_s):
    path = log([line(1), line(2, USUAL | {"testing": 20, "step": step_s}), line(3)])
    assert steps(cli, path)[2] == (30 * S, steps(cli, path)[1][1] | {"testing": 20 * S})
    assert [each["kind"] for each in cli.json("triage", path)["findings"]] == ["validation"]


def test_a_short_validation_outside_is_not_taken_for_unaccounted_time(cli, log):
    assert steps(cli, log([line(1), line(2, USUAL | {"testing": 0.5})]))[2][0] == 10.5 * S


def test_a_forks_timers_are_stacked_only_if_they_fit(cli, log):
    rows = tree(cli, log([line(1, USUAL | {"verify": 0.75, "whole_loop": 9.5, "generate_async": 0.1})]))
    assert [rows[name]["stacked"] for name in ("verify", "whole_loop", "generate_async")] == [
        True,
        False,
        False,
    ]
    assert rows["(unaccounted)"]["mean_ns"] == S // 4


def test_a_rotated_log_is_one_log(cli, log, tmp_path):
    lines = (SAMPLE / "train.log").read_text().splitlines()
    for name, part in (("train.log.2", lines[:9]), ("train.log.1", lines[9:40]), ("train.log", lines[40:])):
        log(part, name)
    export = tmp_path.parent / "rotated.parquet"
    assert cli("export", tmp_path, "-o", export).status == 0
    for path in (tmp_path, export):
        assert cli.rows("summary", path, "--by", "span") == cli.rows("summary", SAMPLE, "--by", "span")
        assert cli.json("triage", path)["findings"] == cli.json("triage", SAMPLE)["findings"]


def test_a_rotated_log_that_starts_again_is_two(log, tmp_path):
    log([line(1), line(2)], "train.log.1"), log([line(1)])
    assert [run.log.timers.steps for run in load_all(tmp_path)] == [[1, 2], [1]]


def test_a_phase_filter_drops_what_is_true_of_whole_steps_only(cli):
    assert None in [each["phase"] for each in cli.json("triage", SAMPLE)["findings"]]
    assert [each["phase"] for each in cli.json("triage", SAMPLE, "--phases", "reward")["findings"]] == [
        "reward"
    ]


def test_a_resumed_run_keeps_the_last_attempt(cli, log):
    path = log([line(1), line(2), line(3), line(2, USUAL | {"step": 11}), line(3), line(4)])
    assert [took_ns / S for took_ns, _ in steps(cli, path).values()] == [10, 11, 10, 10]
    assert "step 2 comes again" in cli.err


def test_damage_is_named_and_the_rest_is_read(cli, log):
    path = log([line(1), line(2, USUAL | {"gen": "nan", "ref": -1, "adv": "1e99"}), line(3)])
    path.write_text(path.read_text() + line(4, USUAL | {"step": 123})[:-22])
    assert list(steps(cli, path)) == [1, 2, 3]
    assert {"bad_time", "truncated"} <= set(problem_kinds(load(path)))
    assert cli("summary", path, "--strict").status == 3


def test_a_log_of_weeks_loses_no_step(cli, log):
    found = steps(cli, log([line(n, {"gen": 80_000, "step": 86_400}) for n in range(40)]))
    assert found == dict.fromkeys(range(40), (86_400 * S, {"rollout_generate": 80_000 * S}))
    assert not cli.err


@pytest.mark.parametrize(("length", "words"), [(200, "longer responses explain it"), (100, "did not grow")])
def test_a_slow_step_says_whether_responses_explain_it(cli, log, length, words):
    lines = [line(n, USUAL | {"gen": 12, "step": 16}, length) if n == 4 else line(n) for n in range(1, 8)]
    (found,) = cli.json("triage", log(lines))["findings"]
    assert (found["steps"], found["phase"], found["lost_ns"]) == ([4], "rollout_generate", 6 * S)
    assert words in found["message"]


def test_the_sample_has_its_planted_faults_and_no_others(cli):
    truth = json.loads((SAMPLE / "truth.json").read_text())
    drift, tail, validation, spike = cli.json("triage", SAMPLE)["findings"]
    text, key = (SAMPLE / "train.log").read_text(), "agent_loop/generate_sequences"
    slowest_s, mean_s = (sum(map(float, re.findall(rf"{key}/{k}:([\d.]+)", text))) for k in ("max", "mean"))
    shared_s = float(re.search(r"another ([\d.]+) s a step", tail["message"])[1]) * len(tail["steps"])
    assert tail["kind"] == "long_tail"
    assert tail["lost_ns"] / S + shared_s == pytest.approx(slowest_s - mean_s, rel=0.01)
    assert min(drift["steps"]) > truth["responses_grow_after_step"]
    assert "longer responses explain it" in drift["message"]
    assert validation["steps"] == truth["validation_steps"]
    assert (spike["steps"], spike["phase"]) == ([truth["slow_step"]["step"]], "reward")
    assert spike["lost_ns"] == pytest.approx(truth["slow_step"]["extra_s"] * S, rel=0.05)


def test_diff_of_two_logs_and_of_two_steps(cli, log):
    before = log([line(n, USUAL | {"reshard": 1}) for n in (1, 2)], "a.log")
    after = log(
        [line(1, USUAL | {"reshard": 1}), line(2, USUAL | {"gen": 10, "reshard": 5, "step": 14})], "b.log"
    )
    found = cli.json("diff", before, after)
    assert (found["rows"][0]["name"], found["rows"][0]["delta_ns"]) == ("rollout_generate", 2 * S)
    assert {row["name"]: row["delta_ns"] for row in found["timers"]}["reshard"] == 2 * S
    assert re.search(r"reshard \(\+4.00 s\)", cli("diff", after, "--steps", "1,2").out)
    assert cli("diff", before, after, "--fail-above", "10%").status == 3


def test_two_logs_are_two_runs_and_one_log_in_two_forms_is_one(cli, log, tmp_path):
    log([line(1), line(2)], "a.log")
    log([line(n, USUAL | {"step": 12}) for n in (1, 2)], "b.log")
    log([json.dumps({"step": n, "data": {"timing_s/step": 10.0004}}) for n in (1, 2)], "c.jsonl")
    assert [run.log.name for run in load_all(tmp_path)] == ["b", "c"]
    assert [took_ns for took_ns, _ in steps(cli, tmp_path).values()] == [10_000_400_000] * 2
    assert "2 unrelated runs" in cli.err and "steps 1-2 · 24.0 s" in cli("triage", tmp_path, "--run", "1").out


def test_beside_traces_a_log_adds_what_they_cannot_see_and_changes_nothing(cli, log):
    traces = SAMPLES / "verl_faults/profile"
    path = log([line(n, {"gen": 0.2, "reward": 0.5, "update_actor": 0.6, "step": 1.3}) for n in range(2, 9)])
    alone, joined = cli.json("triage", traces), cli.json("triage", traces, path)
    for finding in (*alone["findings"], *joined["findings"]):
        finding["hint"] = finding["hint"].partition(" Load its log too")[0]
    assert all(joined[key] == alone[key] for key in ("origin_ns", "findings", "breakdown"))
    assert cli.rows("summary", traces, path, "--by", "lane") == cli.rows("summary", traces, "--by", "lane")
    assert joined["timers"][0]["joined_steps"] == [2, 3]
    assert any("in no trace: reward 500 ms a step" in note for note in joined["notes"])
    traced = [row["phases"]["actor_update"] for row in cli.rows("summary", traces, "--by", "step")[1:]]
    assert tree(cli, traces, path)["update_actor"]["traced_ns"] == sum(traced) // 2
    assert re.search("reward .* not seen", cli("triage", traces, path).out)
    assert "shares no numbered step" in cli("triage", traces, log([line(70)])).err


def test_filters_and_every_command_work_on_a_log(cli):
    assert cli.json("triage", SAMPLE, "--steps", "10-12")["timers"][0]["steps"] == [10, 11, 12]
    for args in (["info"], ["gaps"], ["triage", "--markdown"], ["triage", "--phases", "reward", "--align"]):
        assert cli(*args, SAMPLE).status == 0, cli.err
    assert "2.00 s of a usual step: reward 100%" in cli.out


async def test_the_explorer_explains_a_timer_and_leads_to_its_worst_step():
    async with explore(SAMPLE, size=(100, 36)) as pilot:
        await open_table(pilot, "Timers")
        await press(pilot, *([] if pilot.app.session.panes.in_tables else ["tab"]), "down", "down")
        assert "Scoring the responses" in screen_text(pilot.app)
        await press(pilot, "enter", "v")
        assert "step 17 · reward" in screen_text(pilot.app)


async def test_a_mark_narrows_the_timers(log):
    paths = SAMPLES / "verl_faults/profile", log([line(2)])
    async with explore(*paths, size=(100, 70)) as pilot:
        await open_table(pilot, "Timers")
        assert screen_text(pilot.app).count("(unaccounted)") == 1
        await press(pilot, "tab", "m", "l", "l", "m")  # in step 1, which the log lacks
        assert screen_text(pilot.app).count("(unaccounted)") == 0


def test_a_real_log_equals_its_own_numbers(cli, corpus):
    path = corpus / "public/verl-log/verldata/qwen2-7b_math.log"
    text, found = path.read_text(errors="replace"), steps(cli, path)

    def logged_ns(name):
        return [round(float(each) * S) for each in re.findall(rf"timing_s/{name}:([\d.]+)", text)]

    assert [took_ns for took_ns, _ in found.values()] == logged_ns("step")
    for name, phase in (
        ("gen", "rollout_generate"),
        ("testing", "testing"),
        ("update_actor", "actor_update"),
    ):
        assert [own[phase] for _, own in found.values() if phase in own] == logged_ns(name)
    drift, validation, shift, checkpoint, setting, _ = cli.json("triage", path)["findings"]
    assert checkpoint["saves_ns"] is None and "rollout.enforce_eager=True" in setting["message"]
    assert (checkpoint["steps"], checkpoint["phase"]) == ([160], "save_checkpoint")
    assert "longer responses explain it" in drift["message"]
    assert shift["phase"] == "rollout_generate" and "responses did not grow" in shift["message"]
    assert set(range(55, 112)) | set(range(121, 131)) <= set(shift["steps"]) <= set(range(48, 142))
    assert validation["lost_ns"] == sum(logged_ns("testing"))
