"""Secrets are planted in every kind of input, and every output and the cache are searched for them.

Each secret holds the word PLANT. For a new kind of input or text, add a function with `@planter`. For a
new way out, add a line to OUTPUTS.
"""

import base64
import json
import re
import shutil
from contextlib import suppress

import polars as pl
import pytest
import zstandard

from rl_insight_tui.base.privacy import plain_value, public_keys
from sample_traces import log_writers as logs
from sample_traces.dump_writers import Recorder, pickled
from tests import traces as t
from tests.formats.ascend.captures import capture as ascend_capture
from tests.formats.nsight.exports import worker as nsight_export

T0 = 1_800_000_000
DATA_KEYS = (
    "val-core//home/PLANTUSER/PLANTPROJECT/gsm8k/acc/mean@1",
    "val-aux//mnt/PLANTSHARE/math/acc/mean@1",
)
# RUN is the input. A command with no `-o` is searched in what it prints.
OUTPUTS = (
    "export RUN -o out.parquet",
    "export RUN -o out.json",
    "export RUN -o out.html",
    "export RUN -o out.svg",
    "export RUN -o metrics.csv --table metrics",
    "export RUN -o findings.csv --table findings",
    "export RUN -o events.csv --table events",
    "diff RUN RUN -o diff.html",
    "triage RUN --markdown",
)
PLANTERS = []


def planter(plant):
    """`plant` fills a folder, and returns a word that must come through, to prove the search."""
    PLANTERS.append(plant)
    return plant


def steps():
    """Generation slows down at step 21, and the data sets' keys move too, so a finding names them."""
    for step in range(1, 41):
        gen_s, score = (90, 9) if step > 20 else (60, 1)
        timers = {"timing_s/gen": gen_s + step % 3, "timing_s/step": gen_s + step % 3 + 30}
        yield step, timers | dict.fromkeys(DATA_KEYS, score + step % 2 / 100) | {"perf/throughput": 321.5}


def console_text():
    lines = [logs.verl_line(*each) for each in steps()]
    lines[4] = (
        lines[4][:-1] + "2026-01-01 09:00:00 - judge - INFO - calling with key PLANTKEY at 192.0.2.7:8000\n"
    )
    lines[5] = lines[5][:-1] + "INFO - PLANTHOST:8000 - models/PLANTMODEL:7\n"
    lines[7] += (
        "[response] My plan. step: 1 - Appearance up patient PLANTNAME, record number: 48213377 - then call\n"
    )
    lines[8] += "step:2 - PLANTWORD:48213377\nstep: 3 - patient/PLANTNAME: 4821\n"
    lines[9] += "step 3: {'the patient PLANTNAME a/b': 4}\n"
    lines[10] += '{"step": 3, "data": {"PLANTFIELD": 1}}\n'
    return "export HF_TOKEN=PLANTTOKEN\n" + "".join(lines)


@planter
def console(folder):
    t.write(folder / "train.log", console_text())
    return "~/gsm8k"


@planter
def errors(folder):
    text = (
        "Traceback (most recent call last):\n"
        '  File "/home/PLANTUSER/PLANTPROJECT/main.py", line 3, in <module>\n    ask("PLANTSOURCE")\n'
        '  File "/home/PLANTUSER/PLANTPROJECT/main.py", line 9, in ask_judge\n    go()\n'
        "KeyError: 'PLANTKEY at PLANTHOST'\n"
        "slurmstepd: error: *** JOB 1 ON PLANTHOST CANCELLED AT 2026-01-01T10:00:00 ***\n"
    )
    t.write(folder / "train.log", console_text() + text)
    return "KeyError in ask_judge"


@planter
def settings(folder):
    command = (
        "+ python -m verl.trainer.main_ppo trainer.nnodes=2 reward.api_key=PLANTKEY --wandb-key PLANTKEY "
        "actor_rollout_ref.model.path=models/PLANTUSER/tiny-7b\n"
    )
    printed = "{'data': {'token': 'PLANTTOKEN',\n          'train_batch_size': 'the PLANT words'}}\n"
    t.write(folder / "train.log", command + printed + console_text())
    t.write(folder / ".hydra/config.yaml", "trainer:\n  save_freq: 5\n  secret: PLANTSECRET\n")
    return "~/gsm8k"


@planter
def engine_lines(folder):
    status = (
        "Avg generation throughput: 9.0 tokens/s, Running: 6 reqs, Waiting: 2 reqs, GPU KV cache usage: 99.8%"
    )
    lines = (
        f"(PLANTHOST) INFO 01-01 10:{n:02}:00 PLANTMODEL {status}\n{logs.verl_line(n, row)}"
        for n, row in steps()
    )
    t.write(folder / "train.log", "".join(lines))
    return "engine/waiting"


@planter
def trl(folder):
    rows = [{"loss": 0.5, "step_time": 9.5 + n, "note": "PLANTNOTE", "epoch": 0.1} for n in range(1, 9)]
    t.write(folder / "train.log", "".join(f"PLANTHOST {row} PLANTWORD\n" for row in rows))
    history = [row | {"step": n} for n, row in enumerate(rows, 1)]
    state = {"best_model_checkpoint": "/home/PLANTUSER/out", "log_history": history}
    t.write(folder / "checkpoint-8/trainer_state.json", json.dumps(state))
    arguments = json.dumps({"output_dir": "/home/PLANTUSER/out", "hub_token": "PLANTTOKEN", "save_steps": 4})
    text = logs.field(1, "args/text_summary") + logs.field(8, logs.field(1, 7) + logs.field(8, arguments))
    spelt = [
        (T0 + 20 * n, n, {f"train/{k}": row[k] for k in ("step_time", "epoch")})
        for n, row in enumerate(rows, 1)
    ]
    events = logs.event_file(spelt) + logs.event(T0, 0, logs.field(5, logs.field(1, text)))
    t.write(folder / f"runs/events.out.tfevents.{T0}.host.1.0", events)
    return "step_time"


@planter
def metrics_table(folder):
    rows = "".join(f"{n},9.5,4.5,PLANTPROMPT\n" for n in range(1, 9))
    t.write(folder / "metrics.csv", f"PLANTTITLE\nstep,step_time,gen_time,prompt\n{rows}")
    return "gen_time"


@planter
def counted_lines(folder):
    line = "2026-01-01 09:0{0}:00 PLANTHOST iteration {0} PLANTKEY=7 gen_time=4.5s, PLANTNAME time: 3\n"
    t.write(folder / "train.log", "".join(line.format(n) for n in range(1, 9)))
    return "gen_time"


@planter
def tensorboard(folder):
    text = logs.event(
        T0, 1, logs.field(5, logs.field(1, logs.field(1, "notes") + logs.field(3, "PLANTTEXT")))
    )
    rows = ((T0 + 100 * step, step, values) for step, values in steps())
    t.write(folder / f"events.out.tfevents.{T0}.host.1.0", logs.event_file(rows) + text)
    return "~/gsm8k"


@planter
def wandb(folder):
    run = folder / "wandb/run-20260101_090000-abc"
    records = [
        logs.run("abc", "PLANTNAME", {"api_key": "PLANTCONFIG"}),
        *(logs.history(T0 + 100 * step, step, values | {"note": "PLANTNOTE"}) for step, values in steps()),
        logs.printed(T0, console_text()),
        logs.stats(T0 + 5, {"gpu.0.gpu/l:PLANTHOST": 50, "disk./home/PLANTUSER.usageGB": 1}),
    ]
    t.write(run / "run-abc.wandb", logs.wandb_file(records))
    for name in ("wandb-metadata.json", "config.yaml", "diff.patch", "output.log", "../logs/debug.log"):
        t.write(run / "files" / name, '{"email": "PLANTMAIL@example.org"}\n')
    return "~/gsm8k"


@planter
def tune_trial_and_ray_timeline(folder):
    shutil.copytree(t.SAMPLES / "ray_ppo", folder)
    trial = next(folder.rglob("result.json")).parent
    own = {
        "env_config": {"api_key": "PLANTKEY"},
        "model": {"custom_model_config": {"token": "PLANTTOKEN"}, "fcnet_hiddens": [32]},
        "_rl_module_spec": "RLModuleSpec(module_class=<class 'my.Net'>, model_config={'key': 'PLANTKEY'})",
    }
    rows = [json.loads(line) for line in (trial / "result.json").read_text().splitlines()]
    t.write(
        trial / "result.json", "".join(json.dumps(r | {"config": r["config"] | own}) + "\n" for r in rows)
    )
    t.write(trial / "params.json", json.dumps(rows[0]["config"] | own))
    events = json.loads((folder / "timeline.json").read_text())
    for event in events:
        event["args"] |= {"runtime_env": {"env_vars": {"KEY": "PLANTKEY"}}, "value": "PLANTVALUE"}
    t.write(folder / "timeline.json", json.dumps(events))
    return "my.Net"


@planter
def dumps_and_stacks(folder):
    frames = [{"name": "train", "filename": "/home/PLANTUSER/PLANTPROJECT/main.py", "line": 3}]
    for rank in range(2):
        own = Recorder(rank, [("default_pg", [0, 1])], frames).call("default_pg")
        dump = (own if rank else own.call("default_pg", state="scheduled")).dump()
        t.write(folder / f"nccl_trace_rank_{rank}", pickled(dump | {"nccl_comm_state": {"a": "PLANTHOST"}}))
    t.write(
        folder / "rank1.txt",
        "Process 7: python main.py --key PLANTKEY\nPython v3.11.7 (/home/PLANTUSER/python)\n\n"
        'Thread 7 (idle): "PLANTTHREAD"\n    judge (/home/PLANTUSER/PLANTPROJECT/main.py:9)\n'
        '        Locals:\n            prompt: "PLANTPROMPT (a.py:1)"\n',
    )
    printed = 'Thread 0x7f (most recent call first):\n  File "/home/PLANTUSER/main.py", line 3 in train\n'
    t.write(folder / "train.log", console_text() + printed)
    return "judge (main.py:9)"


@planter
def nsight(folder):
    folder.mkdir(parents=True)
    nsight_export(HF_TOKEN="PLANTTOKEN").write(folder / "a.sqlite")
    return "actor_update"


@planter
def ascend(folder):
    ascend_capture(folder, secret="PLANTTOKEN")
    return "actor_update"


@planter
def torch_trace_with_a_loss(folder):
    trace = json.loads(t.trace_text([t.annotation("update_actor", 10, 90), t.kernel(20, 50)]))
    t.write(folder / t.verl_name(0), json.dumps({"traceName": "/home/PLANTUSER/a.json"} | trace))
    (folder / "lost_ascend_pt").mkdir()  # its problem quotes an absolute path
    return "lost_ascend_pt"


def content(path):
    """A file's text, with its compressed and base64 parts unpacked."""
    found = data = path.read_bytes()
    if path.suffix == ".parquet":
        found = (pl.read_parquet(path).write_json() + str(pl.read_parquet_metadata(path))).encode()
    for frame in re.finditer(rb"\x28\xb5\x2f\xfd", data):
        with suppress(zstandard.ZstdError):
            found += zstandard.ZstdDecompressor().decompressobj().decompress(data[frame.start() :])
    for packed in re.findall(rb"(?:[A-Za-z0-9+/]{4}){8,}", found):
        found += base64.b64decode(packed)
    return found.decode("latin-1")


def planted_in(text):
    return set(re.findall(r".{0,40}PLANT[A-Z]{3,}.{0,20}", text))


@pytest.mark.parametrize("plant", PLANTERS)
def test_no_output_holds_a_secret_or_a_folder_above_the_run(cli, tmp_path, monkeypatch, plant):
    control = plant(run := tmp_path / "PLANTFOLDER/run")
    monkeypatch.chdir(tmp_path)
    seen = ""
    for command in OUTPUTS:
        words = [run if word == "RUN" else word for word in command.split()]
        text = cli(*words).out
        assert cli.status == 0 or "--table" in words, (command, cli.err)
        if "-o" in words:
            text = content(tmp_path / words[words.index("-o") + 1]) if cli.status == 0 else ""
        assert not planted_in(text), command
        seen += text
    assert control in seen


@pytest.mark.parametrize("is_archive", [False, True])
@pytest.mark.parametrize("plant", PLANTERS)
def test_the_cache_holds_no_secret(cli, tmp_path, cache_folder, plant, is_archive):
    plant(run := tmp_path / "run")
    assert cli("triage", shutil.make_archive(run, "gztar", run) if is_archive else run).status == 0
    files = [path for path in cache_folder.rglob("*") if path.is_file()]
    kinds = {path.suffix for path in files}
    assert kinds - {".refused"} == ({".shard", ".members"} if is_archive else {".shard"})
    assert not planted_in(cli.out + cli.err + "".join(map(content, files)))


@pytest.mark.parametrize("plant", PLANTERS)
def test_the_list_of_runs_and_the_brief_form_hold_no_secret(cli, tmp_path, cache_folder, plant):
    """They name the paths that the user gave, as stderr does, so they are no `OUTPUTS`."""
    plant(run := tmp_path / "run")
    text = cli("runs", run, "--json").out + cli("triage", run, "--brief").out
    (kept,) = cache_folder.glob("*.runs")
    assert "verdict" in text and not planted_in(text + content(kept))


@pytest.mark.parametrize(
    ("key", "public"),
    [
        ("val-core//home/jane/work/gsm8k/acc/mean@1", "val-core/~/gsm8k/acc/mean@1"),
        ("val-core//mnt/share/math/acc/best@4/mean", "val-core/~/math/acc/best@4/mean"),
        ("val/test_score//data/jane/gsm8k", "val/test_score/~/gsm8k"),
        ("val//home/jane/acc/mean", "val/~/acc/mean"),
        ("val/home/jane/sets/a/acc/mean", "val/~/a/acc/mean"),
        ("val/~/secret/gsm8k/acc/mean", "val/~/gsm8k/acc/mean"),
        ("val/../secret/gsm8k/acc/mean", "val/~/gsm8k/acc/mean"),
        ("eval_/mnt/share/math", "eval_~/math"),
        ("val/s3://bucket/team/math/acc/mean", "val/s3:/~/math/acc/mean"),
        ("/mnt/share/math/acc/mean", "~/math/acc/mean"),
        ("/mnt/share/math", "~/math"),
        ("val-core/openai/gsm8k/acc/mean@1", None),
        ("profiling/Time taken: GRPOTrainer.judge", None),
        ("/train/loss", None),
        ("tokens / s / GPU", None),
    ],
)
def test_a_key_loses_only_its_folders(key, public):
    assert public_keys([key]) == public_keys([public or key]) == [public or key]


def test_keys_that_differ_only_in_folders_stay_apart_in_any_order():
    keys = ["val//a/test/acc/mean", "val//b/test/acc/mean", "x" * 300 + "a", "x" * 300 + "b"]
    names = public_keys(keys)
    assert len(set(names)) == 4 and public_keys(keys[::-1]) == names[::-1] and public_keys(names) == names


def test_a_data_set_may_have_spaces_in_its_name(cli, tmp_path):
    key = "val-core/MATH 500/acc/mean@1"
    log = t.write(
        tmp_path / "a.log", logs.verl_line(0, {key: 1}) + logs.verl_line(1, {"timing_s/step": 2, "lr": 3})
    )
    assert {row["name"] for row in cli.rows("metrics", log)} == {key, "timing_s/step", "lr"}


def test_a_setting_keeps_no_folders():
    assert plain_value(["/home/jane/models/qwen", 3, {"key": 1}]) == ["qwen", 3, None]


def test_the_settings_that_we_show_survive_an_export(cli, tmp_path):
    tune_trial_and_ray_timeline(run := tmp_path / "run")
    cli("export", run, "-o", tmp_path / "out.parquet")
    [before], [after] = (cli.json("info", p)["resources"]["trials"] for p in (run, tmp_path / "out.parquet"))
    assert before["settings"] == after["settings"] != [] and after["model"]["custom"] == "my.Net"


def test_exporting_an_early_export_again_drops_its_whole_config(cli, tmp_path):
    old = t.SAMPLES.parent / "tests/exports/version1-ray_ppo.parquet"
    cli("export", old, "-o", tmp_path / "new.parquet")
    assert "env_config" in content(old) and "env_config" not in content(tmp_path / "new.parquet")
