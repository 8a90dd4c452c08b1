"""With no option given, nothing leaks, and nothing of the user's is destroyed."""

import base64
import errno
import gzip
import json
import os
import shutil

import polars as pl
import pytest

import rl_insight_tui
from rl_insight_tui.loader.cache import folder as cache
from tests import traces as t

SECRET = "sk-not-for-export"


def everything_in(export):
    """The text of an export, with its base64 parts unpacked."""
    if export.suffix == ".parquet":
        rows = pl.read_parquet(export).to_dicts()
        packed = [json.loads(row["args"])["data"] for row in rows if row["kind"] == "extra"]
    elif export.suffix == ".json":
        rows = json.loads(export.read_text())["traceEvents"]
        packed = [row["args"]["data"] for row in rows if row.get("cat") == "extra"]
    else:
        return export.read_text()
    return repr(rows) + "".join(base64.b64decode(each).decode("latin-1") for each in packed)


@pytest.fixture
def trial(tmp_path):
    run = shutil.copytree(t.SAMPLES / "ray_ppo", tmp_path / "private-home" / "run")
    folder = next(run.rglob("result.json")).parent
    own = {
        "env_config": {"api_key": SECRET},
        "model": {"custom_model_config": {"token": SECRET}, "fcnet_hiddens": [32]},
        "_rl_module_spec": f"RLModuleSpec(module_class=<class 'my.Net'>, model_config={{'key': '{SECRET}'}})",
    }
    rows = [json.loads(line) for line in (folder / "result.json").read_text().splitlines()]
    t.write(
        folder / "result.json", "".join(json.dumps(r | {"config": r["config"] | own}) + "\n" for r in rows)
    )
    t.write(folder / "params.json", json.dumps(rows[0]["config"] | own))
    events = json.loads((run / "timeline.json").read_text())
    for event in events:
        event["args"] |= {"runtime_env": {"env_vars": {"KEY": SECRET}}, "value": SECRET}
    t.write(run / "timeline.json", json.dumps(events))
    (run / "lost_ascend_pt").mkdir()  # its problem quotes an absolute path
    return run


@pytest.mark.parametrize("name", ["out.parquet", "out.json", "out.html"])
def test_an_export_holds_no_secret_and_no_path_above_the_run(cli, trial, tmp_path, name):
    assert cli("export", trial, "-o", tmp_path / name).status == 0
    text = everything_in(tmp_path / name)
    assert "lost_ascend_pt" in text
    assert SECRET not in text and "private-home" not in text


def test_the_settings_that_we_show_survive(cli, trial, tmp_path):
    cli("export", trial, "-o", tmp_path / "out.parquet")
    [before], [after] = (
        cli.json("info", p)["resources"]["trials"] for p in (trial, tmp_path / "out.parquet")
    )
    assert before["settings"] == after["settings"] != [] and after["model"]["custom"] == "my.Net"


def test_exporting_an_early_export_again_drops_its_whole_config(cli, tmp_path):
    old = t.SAMPLES.parent / "tests/exports/version1-ray_ppo.parquet"
    cli("export", old, "-o", tmp_path / "new.parquet")
    assert "env_config" in everything_in(old) and "env_config" not in everything_in(tmp_path / "new.parquet")


@pytest.fixture
def profile(tmp_path):
    for rank in (0, 1):
        events = [t.annotation("update_actor", 10, 90), t.kernel(20, 50)]
        t.write_trace(tmp_path / "profile" / t.verl_name(rank), events, rank=rank)
    return tmp_path / "profile"


def test_a_forgotten_output_name_destroys_no_trace(cli, profile):
    first, second = sorted(profile.iterdir())
    content = first.read_bytes()
    assert cli("export", "-o", first, second).status == 1
    assert first.name in cli.err and first.read_bytes() == content


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("table.csv", "name,rank_id,start_time_ms,end_time_ms\nfwd,0,1,2\n"),
        ("table.json", '[{"name":"fwd","rank_id":0,"start_time_ms":1,"end_time_ms":2}]\n'),
        ("cut.json.gz", gzip.compress(b'{"traceEvents": [', mtime=0)[:12]),
        ("params.json", '{"lr": 0.1}'),
    ],
)
def test_no_other_input_is_replaced(cli, profile, tmp_path, name, content):
    (tmp_path / name).write_bytes(data := content if isinstance(content, bytes) else content.encode())
    assert cli("export", profile, "-o", tmp_path / name).status == 1
    assert (tmp_path / name).read_bytes() == data


@pytest.mark.parametrize("name", ["out.parquet", "out.json", "out.csv"])
@pytest.mark.parametrize("flags", [[], ["--format", "rl-insight"]])
def test_our_own_file_is_replaced_and_keeps_its_mode(cli, profile, tmp_path, name, flags):
    assert cli("export", profile, *flags, "-o", tmp_path / name).status == 0
    (tmp_path / name).chmod(0o600)
    assert cli("export", profile, *flags, "-o", tmp_path / name).status == 0
    assert (tmp_path / name).stat().st_mode & 0o777 == 0o600


def test_an_export_that_is_the_only_copy_is_kept(cli, profile, tmp_path):
    export = tmp_path / "kept" / "run.parquet"
    cli("export", profile, "-o", export)
    content = export.read_bytes()
    assert cli("export", export.parent, "--ranks", "1", "-o", export).status == 1
    assert export.read_bytes() == content


def test_a_read_only_file_is_refused(cli, profile, tmp_path):
    report = t.write(tmp_path / "report.html", "mine")
    report.chmod(0o444)
    assert cli("export", profile, "-o", report).status == 1
    assert "read-only" in cli.err and report.read_text() == "mine"


@pytest.mark.parametrize("before", ["", " ; ", "-- select\n", "/* /* */ select */ "])
def test_a_query_writes_nothing(cli, profile, tmp_path, before):
    sql = f"{before}copy (SELECT lane FROM lanes) TO '{tmp_path}/out.csv'"
    assert cli("query", "--", sql, profile).status == 2
    with pytest.raises(pl.exceptions.PolarsError):
        rl_insight_tui.load(profile).query(sql)
    assert not (tmp_path / "out.csv").exists()
    assert cli.rows("query", "/* why */ (SELECT SUM(copy_ns) AS copy FROM lanes)", profile) == [{"copy": 0}]


def test_the_cap_follows_the_free_space(cli, profile, cache_folder, monkeypatch):
    first, second = sorted(profile.iterdir())
    cli("index", first)
    size_bytes = cli.json("cache")["size_bytes"]
    monkeypatch.setattr(cache, "free_bytes", lambda _: 5 * size_bytes)
    assert cli.json("cache")["limit_bytes"] == 6 * size_bytes // 4
    cli("index", second)
    assert cli.json("cache")["files"] == 1


def test_a_run_too_large_for_the_disk_stays_out_of_the_cache(cli, profile, cache_folder, monkeypatch):
    monkeypatch.setattr(cache, "free_bytes", lambda _: 1000)
    assert len(cli.rows("summary", profile, "--by", "lane")) == 2
    assert "too little room" in cli.err and not list(cache_folder.iterdir())


def test_a_failed_write_evicts(cli, profile, cache_folder, monkeypatch):
    def replace(source, target, original=os.replace):
        if target.parent == cache_folder and cache.entries(cache_folder)[0].path.suffix == ".shard":
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
        original(source, target)

    first, second = sorted(profile.iterdir())
    cli("index", first)
    monkeypatch.setattr(os, "replace", replace)
    assert [cli.json("index", second)["cached"] for _ in range(3)] == [0, 0, 1]


def test_an_edited_config_is_read_again(cli, tmp_path):
    rows = "".join(f"{step},10,9000,8,500\n" for step in range(1, 6))
    header = (
        "training_iteration,time_this_iter_s,timers/sample_time_ms,sampler_perf/mean_raw_obs_processing_ms"
    )
    table = t.write(tmp_path / "progress.csv", f"{header},num_env_steps_sampled_this_iter\n{rows}")
    kinds = []
    for config in ({"callbacks": "<class 'my.Slow'>"}, {}):
        t.write(tmp_path / "params.json", json.dumps(config | {"train_batch_size": 500}))
        kinds.append([finding["kind"] for finding in cli.json("triage", table)["findings"]])
    assert kinds == [["callbacks"], ["env_bound"]]
