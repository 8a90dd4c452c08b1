"""The Python API, SQL, format plugins and shell completion, as their documentation shows them."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest

import rl_insight_tui
from rl_insight_tui.cli.main import COMMANDS, build_parser
from rl_insight_tui.export import tables
from tests import traces as t

GPU = t.SAMPLES / "verl_gpu" / "profile"
DOCS = t.SAMPLES.parent / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", next(DOCS.rglob(page)).read_text(), re.S)


def python(*args, **options):
    return subprocess.run([sys.executable, *map(str, args)], capture_output=True, text=True, **options)


@pytest.fixture
def outputs(tmp_path, monkeypatch):
    (tmp_path / "outputs").symlink_to(GPU.parent)
    monkeypatch.chdir(tmp_path)


def test_importing_is_light():
    code = "import sys, rl_insight_tui; assert not {'polars', 'numpy', 'msgspec', 'rich'} & set(sys.modules)"
    assert python("-c", code).returncode == 0


def test_the_documented_script_runs_unguarded_with_workers(outputs, tmp_path, cache_folder):
    script = blocks("python.md", "python")[0].replace('steps="2-3"', 'steps="2-3", jobs=2')
    script += "import sys; assert 'textual' not in sys.modules; print('the end')"
    done = python(t.write(tmp_path / "script.py", script))
    assert done.returncode == 0, done.stderr
    assert "long_tail" in done.stdout and done.stdout.count("the end") == 1


def test_frames_equal_the_json(cli):
    run = rl_insight_tui.load(GPU, ranks=range(4, 12), steps=2)
    flags = (GPU, "--ranks", "4-11", "--steps", "2")
    for by in ("phase", "span", "lane", "op", "module", "host", "pool"):
        assert run.summary(by).to_dicts() == cli.rows("summary", "--by", by, *flags)
    assert run.gaps().head(20).to_dicts() == cli.rows("gaps", *flags)
    assert run.findings().to_dicts() == cli.json("triage", *flags)["findings"] != []
    assert set(run.events().filter(pl.col("duration_ns") > 0)["step"]) == {2}


def test_bad_input_raises_or_warns(tmp_path):
    with pytest.raises(rl_insight_tui.InputError, match="No such file"):
        rl_insight_tui.load(tmp_path / "absent")
    with pytest.raises(ValueError, match="0,4-7"):
        rl_insight_tui.load(GPU, ranks="x")
    good = t.write_trace(tmp_path / "good.json", [t.kernel(1, 2)])
    with pytest.warns(UserWarning, match="empty.json"):
        run = rl_insight_tui.load(good, t.write(tmp_path / "empty.json", ""))
    assert "empty_file" in run.problems()["kind"]


def test_sql_gives_planted_numbers(cli, tmp_path):
    events = [
        t.annotation("update_actor", 100, 500),
        t.kernel(100, 200),
        t.kernel(300, 450),
        t.nccl(600, 700),
    ]
    trace = t.write_trace(tmp_path / "trace.json", events, rank=3)
    sql = "SELECT rank, phase, SUM(duration_ns) AS ns FROM events WHERE kind LIKE 'com%' GROUP BY 1, 2"
    assert cli.rows("query", f"{sql} ORDER BY ns", trace) == [
        {"rank": 3, "phase": None, "ns": 100_000},
        {"rank": 3, "phase": "actor_update", "ns": 250_000},
    ]
    assert cli.rows("query", sql, trace, "--phases", "actor_update")[0]["ns"] == 250_000
    joined = "SELECT SUM(g.duration_ns) AS a, MAX(l.idle_ns) AS b FROM gaps g JOIN lanes l ON g.lane = l.lane"
    assert cli("query", joined, trace).out.split() == ["a", "b", "250000", "250000"]


def test_the_account_and_metrics_are_tables():
    run = rl_insight_tui.load(t.SAMPLES / "verl_log" / "train.log")
    assert run.query("SELECT * FROM account").equals(run.account())
    assert run.account()["share"].sum() == pytest.approx(1)
    logged = run.query("SELECT * FROM metrics WHERE name = 'timing_s/gen'")
    assert len(logged) and logged.equals(run.metrics("timing_s/gen"))


def test_sql_reads_only_the_tables_that_it_uses(cli, monkeypatch):
    for name in ("stored_frames", "find", "longest_gaps"):
        monkeypatch.setattr(tables, name, None)
    assert cli.rows("query", "SELECT COUNT(*) AS n FROM lanes", GPU) == [{"n": 16}]


@pytest.mark.parametrize("sql", ["SELEC", "SELECT nope FROM events", "SELECT * FROM nope", ""])
def test_a_wrong_query_is_explained(cli, sql):
    assert cli("query", sql, GPU).status == 2
    assert "The tables are" in cli.err


def test_the_tables_have_their_documented_columns(cli):
    found = re.findall(
        r"^\| `(\w+)` \| .* \| (`(?:lane|kind)`, .*) \|$", next(DOCS.rglob("export.md")).read_text(), re.M
    )
    assert len(found) == 6
    for table, columns in found[:5]:
        assert list(cli.rows("query", f"SELECT * FROM {table} LIMIT 1", GPU)[0]) == re.findall(
            r"\w+", columns
        )


@pytest.mark.parametrize("page", ["export.md", "rl-insight.md"])
def test_the_documented_commands_run(cli, outputs, page):
    lines = "".join(blocks(page, "sh")).splitlines()
    assert lines and [cli(*shlex.split(line)[1:]).status for line in lines] == [0] * len(lines)


@pytest.fixture
def with_plugin(tmp_path):
    """Runs a command with the documented plugin installed."""
    [(group, entries)] = tomllib.loads(blocks("python.md", "toml")[0])["project"]["entry-points"].items()
    site = tmp_path / "site"
    t.write(site / "ticks-1.0.dist-info" / "METADATA", "Name: ticks\nVersion: 1.0\n")
    t.write(site / "ticks-1.0.dist-info" / "entry_points.txt", f"[{group}]\nticks = {entries['ticks']}\n")
    t.write(site / "ticks_format.py", blocks("python.md", "python")[1])
    return lambda *args: python("-m", "rl_insight_tui", *args, env=os.environ | {"PYTHONPATH": str(site)})


def test_the_documented_plugin(with_plugin, tmp_path):
    lines = "#ticks\n0 phase actor_update 1.5 4.0\n0 compute gemm 2 3\n"
    lines += "1 phase actor_update 1.5 3.5\n1 comm sum 2 2.5\n"
    done = with_plugin(
        "summary", t.write(tmp_path / "run.txt", lines), "--by", "span", "--json", "--jobs", "1"
    )
    keys = ("rank", "step", "phase", "compute_ns", "comm_ns", "idle_ns")
    assert [tuple(row[key] for key in keys) for row in json.loads(done.stdout)["rows"]] == [
        (0, 1, "actor_update", 1e9, 0, 1.5e9),
        (1, 1, "actor_update", 0, 0.5e9, 1.5e9),
    ]
    done = with_plugin("summary", t.write(tmp_path / "cut.txt", lines + "1 comm"), "--strict")
    assert done.returncode == 3 and "the format plugin ticks failed (ValueError" in done.stderr


def test_a_file_that_a_plugin_reads_beside_its_input_outdates_the_cache(with_plugin, tmp_path):
    reader = 'def read(p): yield dict(rank=0, name=p.with_name("name").read_text(), start_ns=1, end_ns=9)'
    t.write(tmp_path / "site" / "ticks_format.py", f"{blocks('python.md', 'python')[1]}\n{reader}")
    run = t.write(tmp_path / "run.txt", "#ticks\n")
    for name in ("first", "second"):
        t.write(tmp_path / "name", name)
        assert [row["phase"] for row in json.loads(with_plugin("summary", run, "--json").stdout)["rows"]] == [
            name
        ]


def test_editing_a_plugin_outdates_the_cache(with_plugin, tmp_path):
    run = t.write(tmp_path / "run.txt", "#ticks\n")
    for name in ("first", "the second"):
        reader = f'def read(p): yield dict(rank=0, name="{name}", start_ns=1, end_ns=9)'
        t.write(tmp_path / "site" / "ticks_format.py", f"{blocks('python.md', 'python')[1]}\n{reader}")
        assert json.loads(with_plugin("summary", run, "--json").stdout)["rows"][0]["phase"] == name


def test_a_broken_plugin_costs_no_other_file(with_plugin, tmp_path):
    t.write(tmp_path / "site" / "ticks_format.py", "import absent_module")
    done = with_plugin("summary", GPU, t.write(tmp_path / "run.txt", "#ticks\n"))
    assert done.returncode == 0 and "absent_module" in done.stderr


@pytest.mark.parametrize("flags", [[], ["--jobs", "1"]])
def test_a_plugin_may_print(with_plugin, tmp_path, flags):
    noisy = re.sub(r"(def .*:\n)", r"\1    print('hello')\n", blocks("python.md", "python")[1])
    t.write(tmp_path / "site" / "ticks_format.py", f"print('imported')\n{noisy}")
    done = with_plugin(
        "summary", t.write(tmp_path / "run.txt", "#ticks\n0 phase fwd 1 2\n"), "--json", *flags
    )
    assert [row["phase"] for row in json.loads(done.stdout)["rows"]] == ["fwd"]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_every_help_has_an_example_that_parses(cli, command):
    assert f"rl-insight-tui {command.example}" in cli(command.name, "--help").out
    words = shlex.split(command.example.partition(" > ")[0])
    build_parser()[1][command.name].parse_intermixed_args(words[words[0] == command.name :])


def test_version(cli):
    assert cli("--version").out.split() == ["rl-insight-tui", rl_insight_tui.__version__]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("tri", "triage"), ("export --format pa", "parquet"), ("gaps --mi", "--min"), ("gaps outp", "outputs")],
)
def test_bash_completes(cli, outputs, typed, offered):
    if not shutil.which("bash"):
        pytest.skip("no bash on PATH")
    Path("script").write_text(cli("completion", "bash").out)
    words = f"COMP_WORDS=(rl-insight-tui {typed}); COMP_CWORD={len(typed.split())}"
    code = f'source ./script; {words}; _shtab_rl_insight_tui; echo "${{COMPREPLY[@]}}"'
    assert subprocess.run(["bash", "-c", code], capture_output=True, text=True).stdout.split() == [offered]


def test_every_sql_table_can_be_written_as_csv(cli, tmp_path):
    for name in sorted(set(tables.TABLES) - {"events", "gaps"}):
        assert cli("export", GPU, "--table", name, "-o", tmp_path / f"{name}.csv").status == 0
        [row] = cli.rows("query", f"SELECT COUNT(*) AS n FROM {name}", GPU)
        assert pl.read_csv(tmp_path / f"{name}.csv").height == row["n"]


def test_all_columns_of_a_logs_events_can_be_asked_for(cli, tmp_path):
    log = tmp_path / "train.log"
    log.write_text("".join(f"step:{n} - timing_s/gen:6 - timing_s/step:9\n" for n in (1, 2)))
    rows = cli.rows("query", "SELECT * FROM events WHERE name = 'gen'", log)
    assert [(row["step"], row["duration_ns"], row["stack"]) for row in rows] == [
        (n, 6e9, None) for n in (1, 2)
    ]
