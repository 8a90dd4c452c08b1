"""`runs`, the search under the current folder, `diff` within one folder, and `triage --brief`."""

import json
import pickle
import re
import shlex
import shutil

import pytest

from rl_insight_tui.findings import listing
from rl_insight_tui.loader.discovery import search
from rl_insight_tui.loader.workers import pool
from sample_traces import make_sweep as sweep
from tests import traces as t


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    sweep.write_sweep(root := tmp_path_factory.mktemp("sweep"))
    return root


def number_of(name):
    return list(sweep.SWEEP).index(name) + 1


def test_each_run_is_one_row_with_its_ending_its_step_and_the_settings_that_differ(folder, cli):
    rows = cli.rows("runs", folder)
    assert [(row["run"], row["name"]) for row in rows] == list(enumerate(sweep.SWEEP, 1))[::-1]
    by_name = {row["name"]: row for row in rows}
    varied = {key for changes in sweep.SWEEP.values() for key in changes}
    for name, changes in sweep.SWEEP.items():
        assert by_name[name]["settings"] == {key: (sweep.USUAL | changes)[key] for key in varied}
        assert by_name[name]["path"] == str(folder / name)
    died = by_name.pop("bigger-batch")
    assert (died["state"], died["cause"], died["last_step"]) == (
        "failed",
        "device_oom",
        sweep.DIES_IN_STEP - 1,
    )
    assert {(row["state"], row["launches"], row["framework"]) for row in by_name.values()} == {
        ("finished", 1, "verl")
    }
    assert by_name["baseline"]["step_ns"] == pytest.approx((62 + 9 + 28 + 0.3) * 1e9, rel=0.01)
    assert by_name["validate-often"]["step_ns"] == pytest.approx(99.3e9, rel=0.01)
    assert by_name["baseline"]["duration_ns"] == pytest.approx(60 * 99.3e9, rel=0.01)
    assert by_name["lr-2e-6"]["start_ns"] == pytest.approx(10_000e9, abs=1e9)


def test_the_text_names_the_run_that_died_and_the_quickest_with_its_setting(folder, cli):
    lines = cli("runs", folder).out.splitlines()
    assert "bigger-batch" in lines[1] and "memory" in lines[1] and "train_batch_size=1024" in lines[1]
    assert "cuda-graphs" in lines[2] and "enforce_eager=False" in lines[2]  # half-batch only does less.


def test_its_numbers_are_those_of_run_and_piped_triage_shows_the_newest(folder, cli):
    for name in ("baseline", "two-nodes"):
        assert cli.json("triage", folder, "--brief", "--run", number_of(name))["name"] == name
    newest = cli.json("triage", folder, "--brief")["usual_step_ns"]
    assert newest == cli.rows("runs", folder)[0]["step_ns"]
    assert cli(folder).out == cli("triage", folder).out


def test_what_cannot_be_read_is_a_row_that_says_so(tmp_path, cli, monkeypatch):
    for number, name in enumerate(("fine", "faulty")):
        sweep.write_run(tmp_path / name, {}, number)
    t.write(tmp_path / "broken/rank0.pt.trace.json", b"\1\2\3" * 99)
    t.write(tmp_path / "fine/profile/rank0.pt.trace.json", b"")
    summary_of = listing.summary_of
    monkeypatch.setattr(
        listing,
        "summary_of",
        lambda run, files: 1 / 0 if "faulty" in files.paths[0] else summary_of(run, files),
    )
    rows = [(row["run"], row["name"], row["state"]) for row in cli.rows("runs", tmp_path)]
    assert rows == [(2, "faulty", "unreadable"), (1, "fine", "finished"), (None, "broken", "unreadable")]
    lost = {problem["path"] for problem in cli.json("info", tmp_path, "--run", 2)["problems"]}
    assert not any("fine" in path or "broken" in path for path in lost)


def test_summaries_are_kept_until_a_runs_files_change(tmp_path, cli, cache_folder, monkeypatch):
    for number in range(2):
        sweep.write_run(tmp_path / str(number), {}, number)
    first, read, summary_of = cli.rows("runs", tmp_path), [], listing.summary_of
    monkeypatch.setattr(listing, "summary_of", lambda run, files: read.append(run) or summary_of(run, files))
    assert cli.rows("runs", tmp_path) == first and not read
    shutil.rmtree(tmp_path / "0")
    sweep.write_run(tmp_path / "0", {sweep.BATCH: 1024})
    assert cli.rows("runs", tmp_path)[1]["state"] == "failed" and len(read) == 1
    next(cache_folder.glob("*.runs")).write_bytes(b"\xc1 damaged")
    assert len(cli.rows("runs", tmp_path)) == 2
    cli("cache", "clear")
    assert not list(cache_folder.iterdir())


def test_with_no_path_it_looks_under_the_current_folder_past_environments_and_data(
    tmp_path, cli, monkeypatch
):
    for number, place in enumerate(
        ("work/deep/down/wanted", "env/lib/x", "data/x", ".cache/x", "node_modules/x")
    ):
        sweep.write_run(tmp_path / place, {}, number)
    t.write(tmp_path / "env/pyvenv.cfg", "")
    (tmp_path / "work/up").symlink_to(tmp_path)
    (tmp_path / "loop").symlink_to("loop")
    monkeypatch.chdir(tmp_path)
    (row,) = cli.rows("runs")
    assert row["path"] == "work/deep/down/wanted"
    assert cli.json("triage", "--brief", "--run", 1)["usual_step_ns"] == row["step_ns"]
    assert cli("triage").status == 2
    monkeypatch.setattr(search, "MAX_ENTRIES", 8)
    assert cli("runs").status == 1 and "limit of 8 names" in cli.err


def test_a_run_named_runs_still_opens(tmp_path, cli, monkeypatch):
    sweep.write_run(tmp_path / "runs", {})
    monkeypatch.chdir(tmp_path)
    assert cli("runs").out == cli("triage", "runs").out


def test_files_that_are_plainly_no_runs_earn_no_note(tmp_path, cli):
    shutil.copytree(t.SAMPLES / "verl_log", tmp_path, dirs_exist_ok=True)
    before = cli.json("info", tmp_path)["problems"]
    for name in (
        "README",
        "LICENSE",
        "run.sh",
        "hf/config.json",
        "hf/tokenizer.json",
        "global_step_5/actor/model.pt",
    ):
        t.write(tmp_path / name, b"PK\3\4\0\1\2" * 9 if name.endswith(".pt") else '{"some": "text"}\n')
    assert cli.json("info", tmp_path)["problems"] == before
    assert cli("info", tmp_path / "README").status == 1


def compared(cli, folder, name):
    return cli.json("diff", folder, "--before", "run=1", "--after", f"run={number_of(name)}")


def test_two_runs_of_one_folder_compare_with_their_settings(folder, cli):
    found = compared(cli, folder, "cuda-graphs")
    assert found["settings"] == [{"name": sweep.EAGER, "before": True, "after": False}]
    assert found["step"]["delta_ns"] == pytest.approx(-26e9, rel=0.03)
    assert found["verdict"].startswith("B is faster") and "gen" in found["verdict"]
    text = cli("diff", folder, "--before", "run=1", "--after", f"run={number_of('cuda-graphs')}").out
    assert text.startswith(found["verdict"][:40]) and text.count("of A's step") == 1


def test_settings_beyond_the_first_few_are_listed_after_them(folder, cli, monkeypatch):
    monkeypatch.setattr("rl_insight_tui.report.diff_verdict._SETTINGS_FIRST", 1)
    sides = "--before", f"run={number_of('two-nodes')}", "--after", f"run={number_of('cuda-graphs')}"
    first, _, rest = cli("diff", folder, *sides).out.partition(" and 1 more.")
    assert "nnodes 2 → 1" in first and "enforce_eager True → False" in rest


@pytest.mark.parametrize(
    ("name", "work"), [("half-batch", "0.50 times the tokens"), ("two-nodes", "16 GPUs")]
)
def test_a_shorter_step_is_not_called_faster_where_the_batch_or_the_gpus_differ(folder, cli, name, work):
    verdict = compared(cli, folder, name)["verdict"]
    assert work in verdict and "token and GPU it is slower" in verdict and "faster" not in verdict


def test_the_rollout_gpus_of_real_slime_runs_explain_a_longer_step(corpus, cli):
    found = cli.json(
        "diff", *(corpus / "public/runs" / name for name in ("slime-tb-colocated", "slime-tb-async"))
    )
    # Each has 128 samples a step. 128 x 6,448 tokens / 267 s / 362 is about 8, and
    # 128 x 7,212 tokens / 1,206 s / 353 is about 2.
    assert [found["work"][side]["rollout_gpus"] for side in ("before", "after")] == [8, 2]


@pytest.mark.parametrize("sample", ["pairs/two-slow/faulty", "verl_log", "died", "drifts"])
def test_the_brief_form_is_small_agrees_with_the_full_one_and_its_commands_work(folder, cli, sample):
    runs = {"died": "bigger-batch", "drifts": "lr-5e-6"}
    asked = [folder, "--run", number_of(runs[sample])] if sample in runs else [t.SAMPLES / sample]
    text, full = cli("triage", *asked, "--brief").out, cli.json("triage", *asked)
    brief = json.loads(text)
    assert len(text) < 6000 and brief["verdict"] == full["verdict"]
    assert brief["ending"]["state"] == full["ending"]["state"] and brief["finding_count"] == len(
        full["findings"]
    )
    assert [each["message"] for each in brief["findings"]] == [
        each["message"] for each in full["findings"][:5]
    ]
    for each in brief["next"]:
        assert cli(*shlex.split(each["command"])[1:]).status == 0, each


def test_workers_judge_runs_as_this_process_does(folder, cli, monkeypatch):
    alone = cli.rows("runs", folder, "--no-cache")
    results, run_jobs = [], listing.run_jobs

    def watched(calls, workers, *more, **named):
        assert workers == 1
        for index, outcome in run_jobs(calls, workers, *more, **named):
            results.append(outcome.result and pickle.loads(outcome.result))
            yield index, outcome

    monkeypatch.setattr(listing, "_RUNS_PER_WORKER", 2)
    monkeypatch.setattr(listing, "_SHARES_AHEAD", 2)
    monkeypatch.setattr(listing, "_GROUPING_S_PER_FILE", 10)
    monkeypatch.setattr(listing, "run_jobs", watched)
    assert cli.rows("runs", folder, "--no-cache", "--jobs", "2") == alone
    # One answer has the runs that were judged while all were still being found.
    (early,) = (each for each in results if isinstance(each, dict))
    later = [each for each in results if isinstance(each, listing.Summary)]
    assert early and len(alone) - len(early) <= len(later) < len(alone) and not pool._ready


@pytest.mark.parametrize(("sample", "ranks"), [("verl_gpu", "45"), ("verl_faults", "1")])
def test_a_row_blames_the_ranks_that_the_verdict_does(cli, sample, ranks):
    (row,) = cli.rows("runs", t.SAMPLES / sample / "profile")
    verdict = cli.json("triage", t.SAMPLES / sample / "profile")["verdict"]["message"]
    assert (
        re.findall(r"\d", row["verdict"]) == re.findall(r"\br(\d)", verdict.partition(".")[0]) == list(ranks)
    )
