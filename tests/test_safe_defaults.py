"""With no option given, nothing of the user's is destroyed."""

import errno
import gzip
import json
import os

import polars as pl
import pytest

import rl_insight_tui
from rl_insight_tui.loader.cache import folder as cache
from tests import traces as t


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
