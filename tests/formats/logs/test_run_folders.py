"""wandb's and TensorBoard's files: their forms, their launches and writers, and what stays private."""

import gzip
import json
import struct

import pytest

from sample_traces import log_writers as write
from tests.logs import T0, S, events, lengths, put, timers, values
from tests.traces import load, load_all, problem_kinds

SECRET = "s3cr3t-jane@example.org"


def wandb(root, rows, run_id="abc", start_s=T0, name="", more=()):
    records = [
        write.history(start_s + 10 * n, step, values) for n, (step, values) in enumerate(rows.items(), 1)
    ]
    folder = root / f"run-20260101_{start_s % 10**6:06}-{run_id}"
    put(folder / f"run-{run_id}.wandb", write.wandb_file([write.run(run_id, name), *records, *more]))
    return folder


def test_every_form_gives_the_same_series_and_counts_once(cli, tmp_path):
    rows = {step: timers(10 + step) | {"actor/loss": -step / 4} for step in range(3)}
    forms = [wandb(tmp_path, rows), events(tmp_path / "tb", rows).parent]
    forms.append(put(tmp_path / "train.log", "".join(write.verl_line(*row) for row in rows.items())))
    expected = {(key, step): value for step, row in rows.items() for key, value in row.items()}
    for path in (*forms, tmp_path):
        assert values(cli, path) == expected, path
    assert [lane.label for lane in load(tmp_path).drawn_lanes] == ["~run-abc"]


def test_a_form_with_more_steps_adds_them(tmp_path):
    wandb(tmp_path, {step: timers(10 + step) for step in (1, 2)})
    put(tmp_path / "train.log", "".join(write.verl_line(step, timers(10 + step)) for step in (1, 2, 3)))
    assert lengths(tmp_path) == [{1: 11, 2: 12, 3: 13}]


def test_the_newest_step_is_taken_from_the_console_text(tmp_path):
    text = (
        write.verl_line(1, timers(10.001)) + write.verl_line(2, timers(12)) + write.verl_line(3, timers(135))
    )
    pieces = [
        write.printed(T0 + 20, text[at : min(at + 50, len(text) - 2)]) for at in range(0, len(text), 50)
    ]
    folder = wandb(tmp_path, {1: timers(10.0012)}, more=pieces)
    assert lengths(folder) == [{1: 10.001, 2: 12}] and not load(folder).problems


def test_a_resume_replaces_all_that_the_earlier_launch_did_from_its_first_step(tmp_path):
    events(tmp_path, {1: timers(), 2: timers(), 3: timers(testing=50), 4: timers(), 5: timers()})
    events(tmp_path, {}, T0 + 500)
    events(tmp_path, {3: timers(11), 4: timers(12)}, T0 + 1000)
    assert lengths(tmp_path) == [{1: 10, 2: 10, 3: 11, 4: 12}]
    run = load(tmp_path)
    assert [launch.steps.tolist() for launch in run.job.launches] == [[1, 2, 3, 4, 5], [3, 4]]
    assert list(problem_kinds(run)) == ["repeated_step"]


@pytest.mark.parametrize("form", ["console", "tensorboard", "wandb"])
def test_a_launch_that_starts_over_is_a_new_run_and_the_newest_is_shown(cli, tmp_path, form):
    launches = dict.fromkeys(range(1, 9), timers()), dict.fromkeys((1, 2), timers(15))
    if form == "console":
        put(tmp_path / "train.log", "".join(write.verl_line(*row) for own in launches for row in own.items()))
    for number, rows in enumerate(launches if form != "console" else ()):
        (events if form == "tensorboard" else wandb)(tmp_path, rows, start_s=T0 + 900 * number)
    assert lengths(tmp_path) == [dict.fromkeys(range(1, 9), 10), {1: 15, 2: 15}]
    assert [row["duration_ns"] for row in cli.rows("summary", tmp_path, "--by", "step")] == [15 * S] * 2
    assert list(problem_kinds(load(tmp_path))) == ["unrelated_run"]
    assert len(cli.rows("summary", tmp_path, "--by", "step", "--run", "1")) == 8


@pytest.mark.parametrize(("first", "second", "runs"), [("run1", "run10", 2), ("run1", "run1-resume", 1)])
def test_a_name_that_merely_begins_alike_is_another_run(tmp_path, first, second, runs):
    events(tmp_path / first, dict.fromkeys((1, 2, 3), timers()))
    events(tmp_path / second, dict.fromkeys((4, 5), timers(11)), T0 + 900)
    assert len(lengths(tmp_path)) == runs


def test_the_logs_of_a_requeued_job_are_launches_of_one_run(tmp_path):
    for job, steps in ((998, range(1, 6)), (1002, range(4, 9)), (1010, range(1, 3))):
        put(tmp_path / f"slurm-{job}.out", "".join(write.verl_line(n, timers(job / 100)) for n in steps))
    assert lengths(tmp_path) == [
        dict.fromkeys((1, 2, 3), 9.98) | dict.fromkeys(range(4, 9), 10.02),
        {1: 10.1, 2: 10.1},
    ]


@pytest.mark.parametrize("folder", ["reward_{}", "reward/{}"])
def test_the_subfolders_of_add_scalars_are_series_of_their_run(cli, tmp_path, folder):
    events(tmp_path, {1: timers(), 2: timers()})
    for name, value in (("code", 0.25), ("math", 0.75)):
        events(tmp_path / folder.format(name), {step: {"reward": value} for step in (1, 2)})
    assert lengths(tmp_path) == [{1: 10, 2: 10}]
    found = values(cli, tmp_path, "reward*")
    assert (found[folder.format("code"), 2], found[folder.format("math"), 2]) == (0.25, 0.75)


@pytest.mark.parametrize(("name", "first", "logs"), [("a", 3, 1), ("a", 1, 2), ("b", 3, 2), ("a", 9, 2)])
def test_a_run_that_resumes_is_one_and_another_experiment_is_not(tmp_path, name, first, logs):
    before, after = dict.fromkeys((1, 2, 3), timers()), dict.fromkeys((first, first + 1), timers(11))
    (
        wandb(tmp_path / "wandb", before, "one", name="a"),
        wandb(tmp_path / "wandb", after, "two", T0 + 900, name),
    )
    events(tmp_path / "tb/a", before), events(tmp_path / f"tb/{name}-again", after, T0 + 900)
    for found in (lengths(tmp_path / "wandb"), lengths(tmp_path / "tb")):
        assert len(found) == logs and (logs == 2 or found == [{1: 10, 2: 10, 3: 11, 4: 11}])


def test_a_killed_run_whose_last_step_is_only_printed_resumes_too(tmp_path):
    killed = wandb(tmp_path, {1: timers(), 2: timers()}, "one", name="a")
    put(killed / "files/output.log", write.verl_line(3, timers()))
    wandb(tmp_path, {4: timers(11)}, "two", T0 + 900, "a")
    assert lengths(tmp_path) == [{1: 10, 2: 10, 3: 10, 4: 11}]


def test_the_writers_of_one_id_are_merged_by_their_own_step(cli, tmp_path):
    trainer = {
        "perf/train_wait_time": 7,
        "perf/train_time": 3,
        "perf/actor_train_time": 2,
        "perf/step_time": 10,
    }
    wandb(tmp_path, {n: {"rollout/step": n, "perf/rollout_time": 6} for n in range(2)})
    rows = [
        row
        for n in range(2)
        for row in ({"train/step": 2 * n, "train/loss": n}, trainer | {"rollout/step": n})
    ]
    wandb(tmp_path, dict(enumerate(rows)), start_s=T0 + 5)
    phases = {"rollout_generate": 6 * S, "actor_update": 2 * S}
    assert [(r["step"], r["phases"]) for r in cli.rows("summary", tmp_path, "--by", "step")] == [
        (0, phases),
        (1, phases),
    ]


def test_two_launches_of_two_writers_pair_up_by_time(tmp_path):
    for launch, start_s in enumerate((T0, T0 + 5000)):
        trainer = {"perf/train_wait_time": 7, "perf/step_time": 10 + launch}
        events(
            tmp_path / f"20260101_{launch}00000",
            {n: {"perf/rollout_time": 5 + launch} for n in (0, 1)},
            start_s,
        )
        events(tmp_path / f"20260101_{launch}00001", dict.fromkeys((0, 1), trainer), start_s + 3)
    found = [
        (log.timers.whole.times_ns[0], log.timers.timer("perf/rollout_time").times_ns[0])
        for log in (run.log for run in load_all(tmp_path))
    ]
    assert found == [(10 * S, 5 * S), (11 * S, 6 * S)]


def test_tensors_are_scalars_and_text_is_not(cli, tmp_path):
    def tensor(tag, dtype, content):
        value = write.field(1, tag) + write.field(8, write.field(1, dtype) + content)
        return write.event(T0 + 11, 1, write.field(5, write.field(1, value)))

    path = events(tmp_path, {1: timers()})
    more = [
        tensor("float", 1, write.field(5, struct.pack("<f", 1.5))),
        tensor("double", 2, write.field(4, struct.pack("<d", 0.1))),
        tensor("long", 9, write.field(10, write.varint(-3))),
        tensor("config/text_summary", 7, write.field(8, SECRET * 100)),
        tensor("histogram", 2, write.field(2, b"\x12\x02\x08\x02") + write.field(4, bytes(16))),
    ]
    put(path, gzip.compress(path.read_bytes() + b"".join(more)))
    found = {name: value for (name, _), value in values(cli, path).items() if "timing" not in name}
    assert found == {"float": 1.5, "double": 0.1, "long": -3} and not cli.err


def test_a_wandb_folder_is_quiet_and_nothing_private_leaves_it(cli, tmp_path, cache_folder):
    table = {"_type": "table-file", "path": SECRET, "size": 5}
    row = timers() | {
        "note": SECRET,
        "samples": table,
        "media._type": "image",
        "media.size": 3,
        "lr": {"a": 2},
    }
    private = [
        write.run("abc", SECRET, {"api_key": SECRET, "pin": 987654321}),
        write.field(26, write.field(1, SECRET)),
        write.printed(T0, f"logged in as {SECRET}\n"),
        write.stats(T0 + 5, {f"gpu.0.gpu/l:{SECRET}": 50, f"disk./home/{SECRET}.usageGB": 1}),
    ]
    folder = wandb(tmp_path / "wandb", {1: row}, more=private)
    for name in (
        "files/config.yaml",
        "files/wandb-metadata.json",
        "files/wandb-summary.json",
        "files/output.log",
    ):
        put(folder / name, json.dumps({"email": SECRET}) + "\n")
    for name in (
        "files/requirements.txt",
        "logs/debug.log",
        "files/media/table/a.json",
        "run-abc.wandb.synced",
    ):
        put(folder / name, "")
    (folder.parent / "latest-run").symlink_to(folder.name)
    (folder.parent / "debug.log").symlink_to(folder / "logs/debug.log")
    wandb(tmp_path / "wandb", {2: timers()}, start_s=T0 + 10)  # the run, resumed
    assert {name for name, _ in values(cli, folder.parent)} == {*timers(), "lr.a"}
    assert cli("triage", folder.parent, "--strict").status == 0 and not cli.err
    assert cli("export", folder.parent, "-o", tmp_path / "out.json").status == 0
    for each in (*load(folder.parent).attachments, *load(tmp_path / "out.json").attachments):
        held = repr([each.read(kind, object) for kind in each.blocks])
        assert "s3cr3t" not in held and "987654321" not in held
    assert "s3cr3t" not in (tmp_path / "out.json").read_text()


@pytest.mark.parametrize("suffix", ["parquet", "json"])
def test_an_export_reopens_with_the_same_series_and_no_home_folder(cli, tmp_path, suffix):
    rows = {step: timers() | {"val//home/jane/data/acc": step} for step in range(1, 5)}
    samples = [write.stats(T0 + at, {"gpu.0.gpu": at}) for at in range(1, 40)]
    folder, out = wandb(tmp_path, rows, more=samples), tmp_path / f"out.{suffix}"
    assert cli("export", folder, "-o", out, "--steps", "2-3").status == 0
    before, after = cli.json("triage", folder, "--steps", "2-3"), cli.json("triage", out)
    assert (
        before["account"] == after["account"]
        and before["timers"][0]["gpus"] == after["timers"][0]["gpus"] != []
    )
    assert values(cli, out, "val*") == {("val/~/acc", 2): 2, ("val/~/acc", 3): 3}


def cut_log(rows, cut_step, kept):
    """wandb's copy of the console, with one line cut just after `kept`."""
    lines = {step: write.verl_line(step, row) for step, row in rows.items()}
    padding = 4096 - lines[cut_step].index(kept) - len(kept) - len("val/:1 - ")
    lines[cut_step] = write.verl_line(cut_step, {"val/" + "x" * padding: 1} | rows[cut_step])[:4096] + "\n"
    return "".join(lines.values())


@pytest.mark.parametrize("kept", ["timing_s/ge", "update_actor:3", "timing_s/step:12"])
def test_a_cut_line_is_named_or_taken_from_the_wandb_file(cli, tmp_path, kept):
    rows = {1: timers(), 2: timers(125), 3: timers()}
    alone = put(tmp_path / "alone/output.log", cut_log(rows, 2, kept))
    assert lengths(alone) == [{1: 10, 3: 10}]
    assert cli("summary", alone, "--strict").status == 3 and "cut short in step 2," in cli.err
    folder = wandb(tmp_path, rows)
    beside = put(folder / "files/output.log", alone.read_text())
    for path in (folder, beside):
        assert lengths(path) == [{1: 10, 2: 125, 3: 10}] and not load(path).problems


def test_a_whole_line_of_that_length_is_no_cut(tmp_path):
    path = put(tmp_path / "train.log", cut_log({1: timers(), 2: timers(125)}, 2, "timing_s/step:125"))
    assert lengths(path) == [{1: 10, 2: 125}] and not load(path).problems


def test_a_step_that_is_half_in_an_event_file_waits(tmp_path):
    path = events(tmp_path, {1: timers(), 2: timers()})
    put(path, path.read_bytes()[:-9])
    assert lengths(path) == [{1: 10}] and set(problem_kinds(load(path))) == {"open_record", "open_step"}


def test_rows_with_no_step_are_counted(tmp_path):
    rows = [write.history(T0 + 10 * n, None, timers(10 + n)) for n in range(2)]
    assert lengths(wandb(tmp_path, {}, more=rows)) == [{0: 10, 1: 11}]


def test_a_trials_event_file_is_no_second_log(tmp_path):
    rows = ({"training_iteration": n, "time_this_iter_s": 2.0} for n in (1, 2))
    put(tmp_path / "result.json", "".join(json.dumps(row) + "\n" for row in rows))
    events(tmp_path, {4000 * n: {"ray/tune/time_this_iter_s": 2} for n in (1, 2)})
    assert lengths(tmp_path) == [{1: 2, 2: 2}]


def untimed_s(path):
    timers = (timer for run in load_all(path) for timer in run.log.timers.timers)
    return sum(timer.spent.sum() for timer in timers if timer.key.startswith("(untimed)")) / S


def test_real_runs_give_their_own_totals(cli, corpus):
    root = corpus / "public/runs"
    for name, expected in json.loads((root / "expected.json").read_text()).items():
        found = {}
        # The reference pools the five runs of one folder, and lets the later value of a step count.
        for own in (runs := lengths(root / name)):
            found |= own
        assert len(runs) == (5 if name == "verl-tb-restarts" else 1)
        assert (len(found), min(found), max(found)) == tuple(
            expected[k] for k in ("steps", "first_step", "last_step")
        )
        total_s = sum(found.values()) - untimed_s(root / name)
        if (
            name == "verl-tb-fully-async"
        ):  # Its last step is logged in two parts, and the reference keeps one.
            assert 0 < total_s - expected["step_s"] < max(found.values())
            continue
        assert total_s == pytest.approx(expected["step_s"] + expected["outside_step_s"], abs=0.05), name
        series, probe = load(root / name).log.series, expected["probe"]
        for key, value in probe["values"].items():
            assert series.at(series.column(key), probe["step"]) == pytest.approx(value), (name, key)
