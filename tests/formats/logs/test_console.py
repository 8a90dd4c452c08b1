"""The one pass over a console, against a plain reading of the same bytes."""

import json
import math
import random
import re
from datetime import UTC, datetime

import pytest

from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.logs.console import chunk, kinds, scan
from rl_insight_tui.formats.logs.console.line_kind import LineKind
from rl_insight_tui.formats.logs.console.reader import ConsoleReader
from rl_insight_tui.formats.model import Attachment
from rl_insight_tui.frameworks import series
from rl_insight_tui.frameworks.places import PLACES, PROGRESS
from sample_traces.log_writers import verl_line
from tests.traces import load, problem_kinds, write

ROW = {"timing_s/gen": 60.5, "timing_s/step": 105.25, "perf/throughput": 321.5}
BAR = "Training Progress:  50%|███▎ | {}/12 [{}<10:24, 312.22s/it]"


def lines(steps=range(1, 7)):
    return [verl_line(step, ROW) for step in steps]


def read(tmp_path, data, piece_bytes=1 << 20):
    data = data.encode() if isinstance(data, str) else data
    reader = ConsoleReader(write(tmp_path / "train.log", data))
    for at in range(0, len(data), piece_bytes):
        reader.feed(data[at : at + piece_bytes])
    return {each.kind: each.value for each in reader.reading(ProblemLog(""))}


def values(cli, path):
    rows = json.loads(cli("metrics", path, "--json", "--strict").out)["rows"]
    return {(row["step"], row["name"]): row["value"] for row in rows}


TRUTH = {(step, key): value for step in range(1, 7) for key, value in ROW.items()}


@pytest.mark.parametrize("seed", range(6))
def test_any_chunks_give_the_lines_of_a_plain_reading(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    words = [b"a", b"Error", "é█".encode(), b"\xff", b"\x1b[36m", b"\n", b"\n", b"\r", b"\r\n"]
    data, before, after = b"".join(rng.choices(words, k=600)), rng.randrange(4), rng.randrange(4)
    plain = list(re.finditer(rb"[^\r\n]+", data))
    near = {
        n for at, each in enumerate(plain) if b"Error" in each[0] for n in range(at - before, at + after + 1)
    }
    expected = [
        (
            each.start(),
            data.count(b"\n", 0, each.start()) + 1,
            each[0].replace(b"\x1b[36m", b"").decode(errors="replace"),
            b"Error" in each[0],
        )
        for at, each in enumerate(plain)
        if at in near
    ]
    kind = LineKind(
        pattern="Error",
        before=before,
        after=after,
        finish=lambda rows, clock, problems: [Attachment("errors", rows.drop("is_redrawn").rows())],
        makes_log=True,
    )
    monkeypatch.setattr(kinds, "KINDS", (kind,))
    monkeypatch.setattr(chunk, "_BLOCK_LINES", rng.choice([1, 3, 32]))
    monkeypatch.setattr(scan, "CHUNK_BYTES", rng.choice([100, 300, 10_000]))
    assert read(tmp_path, data, rng.choice([1, 7, 500]))["errors"] == expected


def test_lines_that_are_parsed_as_columns_give_what_was_printed(cli, tmp_path):
    rng, text, truth = random.Random(0), [], {}
    for step in range(1, 301):
        row = {"a/x": rng.choice([0, -3, 1e-7, rng.random()]), "timing_s/step": rng.randrange(1, 99) / 8}
        row |= {"val/acc": 0.5} if step % 100 == 0 else {}
        text.append(f"[10:{step % 60:02}:07] {verl_line(step, row)}")
        truth |= {(step, key): value for key, value in row.items()}
    assert values(cli, write(tmp_path / "a.log", "".join(text))) == truth
    assert read(tmp_path, "".join(text))[PLACES].lines == list(range(1, 301))


def test_a_kind_keeps_its_first_and_last_rows(tmp_path, monkeypatch):
    def finish(rows, clock, problems):
        yield Attachment("errors", rows["line"].to_list())

    monkeypatch.setattr(
        kinds, "KINDS", (LineKind(pattern="Error", finish=finish, max_rows=4, makes_log=True),)
    )
    monkeypatch.setattr(scan, "CHUNK_BYTES", 20)
    assert read(tmp_path, "Error\n" * 50, 9)["errors"] == [1, 2, 49, 50]


@pytest.mark.parametrize(
    "form",
    [
        "2026-03-01 09:0{}:30,250 INFO",
        "\x1b[36m(Actor pid=7)\x1b[0m [2026/03/01 09:0{}:30.250]",
        "2026-03-01T09:0{}:30.250123Z",
        "INFO 03-01 09:0{}:30.250 [loggers.py:118]",
        "[rank0]:[E301 09:0{}:30.250123456 ProcessGroupNCCL.cpp:616]",
        "W0301 09:0{}:30.250000 7 torch/run.py:7]",
    ],
)
def test_each_step_knows_its_line_and_the_clocks_there(tmp_path, monkeypatch, form):
    monkeypatch.setattr(scan, "CHUNK_BYTES", 150)
    monkeypatch.setattr(chunk, "_BLOCK_LINES", 2)
    one, two, three = lines((1, 2, 3))
    text = f"{form.format(0)} a\n{form.format(1)} b\nc\n{one}"
    text += f"\r{BAR.format(1, '01:45')}\r{BAR.format(1, '01:59')}\n"
    text += f"\rProcessed prompts: 50%|#| 2/4 [00:07<00:07, 1it/s]\n{form.format(4)} {two}"
    text += f"{BAR.format(2, '1:03:30')}\n2026-03-01 09:07:30.250 d\n{three}"
    found, start_s = read(tmp_path, text, 40), datetime(2026, 3, 1, 9, 0, 30, 250_000, UTC).timestamp()
    places = found[PLACES]
    assert places.lines == [4, 7, 10]
    assert all(text.encode()[at:].split(b"\n")[0].endswith(b"321.5") for at in places.offsets)
    assert [each - start_s for each in places.before_s] == [60, 240, 420]
    assert [each - start_s for each in places.after_s[:2]] == [240, 240] and math.isnan(places.after_s[2])
    assert places.elapsed_s[:2] == found[PROGRESS].elapsed_s == [105, 3810] and found[PROGRESS].total == 12


@pytest.mark.parametrize("step", [1, 4])
@pytest.mark.parametrize(
    "intruder",
    [
        "2026-01-01 09:00:00 INFO flushing\n",
        "2026-01-01 09:00:00 - a - INFO - b:8\n",
        "\r" + BAR,
        "[rank 3] done ",
        "\r",
    ],
)
def test_a_number_that_another_writer_cut_is_a_loss_that_names_the_line(cli, tmp_path, intruder, step):
    text = lines()
    text[step - 1] = text[step - 1].replace("step:105", f"step:1{intruder}05")
    found = values(cli, write(tmp_path / "train.log", "".join(text)))
    assert cli.status == 3 and f"line {step}" in cli.err
    assert {item for item in TRUTH.items() if item[0][0] != step} <= found.items() <= TRUTH.items()


@pytest.mark.parametrize("steps", [[1], [4], range(1, 7)])
@pytest.mark.parametrize("glued", [BAR, "\r" + BAR, " " + BAR, "2026-01-01 09:00:00,123 - a - INFO - b"])
def test_text_glued_to_the_end_of_a_line_costs_nothing(cli, tmp_path, glued, steps):
    text = [f"{each[:-1]}{glued}\n" if step in steps else each for step, each in enumerate(lines(), 1)]
    assert values(cli, write(tmp_path / "train.log", "".join(text))) == TRUTH and cli.status == 0


@pytest.mark.parametrize("start", [bytes(700), bytes(600_000), b"starting up\n" * 1_500_000], ids=len)
def test_steps_are_found_after_any_start(cli, tmp_path, start):
    write(tmp_path / "train.log", start + "".join(lines()).encode())
    assert values(cli, tmp_path) == TRUTH and cli.status == 0


def test_a_line_over_the_limit_is_named_and_the_rest_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "MAX_LINE_BYTES", 1000)
    text = lines()[0] + "x" * 5000 + "\n" + lines()[1]
    places = read(tmp_path, text, 300)[PLACES]
    assert (places.lines, places.offsets) == ([1, 3], [0, text.rindex("step:2")])


def test_keys_over_the_limit_are_named_and_the_earlier_ones_kept(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(series, "MAX_KEYS", 2)
    found = values(cli, write(tmp_path / "train.log", "".join(lines())))
    assert found == {key: value for key, value in TRUTH.items() if "timing" in key[1]} and "limit" in cli.err


def test_timers_over_the_limit_are_named_and_the_longest_kept(cli, tmp_path):
    row = {f"timing_s/t{number}": 0.001 for number in range(200)} | ROW
    path = write(tmp_path / "train.log", verl_line(1, row))
    assert cli.rows("summary", path, "--by", "step")[0]["phases"]["rollout_generate"] == 60.5e9
    assert "limit of 200" in cli.err and len(values(cli, path)) == 203


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", '"Step","exp - reward"\n1,2\n', "wall time"),
        ("a.csv", "step,loss\n1,2\n", "neither a timer nor a clock"),
        ("a.log", "step:0 - val/acc:0.2\n", "no step has finished"),
        ("a.log", "Nothing that we know.\n", "progress bar"),
        ("a.log", "Nothing that we know.\n" * 9000, "progress bar"),
    ],
    ids=range(5),
)
def test_a_refusal_names_its_cause_and_is_a_loss_only_if_the_file_was_named(cli, tmp_path, name, text, cause):
    path = write(tmp_path / name, text)
    assert cli("triage", path).status == 1 and cause in cli.err
    write(tmp_path / "train.log", "".join(lines()))
    assert cli("triage", tmp_path, "--strict").status == 0 and len(problem_kinds(load(tmp_path))) == 1
