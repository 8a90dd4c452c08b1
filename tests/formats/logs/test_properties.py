"""Seeded properties of every reader of logs: pieces, cuts and damage never give a wrong number."""

import json
import random
from contextlib import suppress

import pytest

from rl_insight_tui.analysis.series.account import log_account, log_verdict
from rl_insight_tui.analysis.series.tree import as_json
from rl_insight_tui.analysis.series.usual import counted_rows
from rl_insight_tui.base.problems import InputError, ProblemLog
from rl_insight_tui.findings.rules import find
from rl_insight_tui.formats.logs.registry import GROWING
from rl_insight_tui.frameworks.series import ROWS
from rl_insight_tui.frameworks.slime import SLIME
from rl_insight_tui.frameworks.verl import VERL
from rl_insight_tui.render.charts.dashboard import Dashboard
from rl_insight_tui.report.styled import PhaseColours
from sample_traces import log_writers as write
from tests.traces import load

STEPS = range(1, 25)


def planted(rng):
    keys = [f"key/{'x' * rng.randrange(150)}{n}" for n in range(rng.randrange(1, 30))]
    timers = ["perf/train_time", "timing_s/gen", "timing_s/step"]
    return {step: {key: rng.randrange(1, 10**6) / 8 for key in (*keys, *timers)} for step in STEPS}


def trial_rows(rows):
    return [
        {"training_iteration": s, "time_this_iter_s": row["timing_s/step"]} | row for s, row in rows.items()
    ]


def csv_text(rows):
    return "".join(",".join(map(str, each)) + "\r\n" for each in (rows[0], *(row.values() for row in rows)))


FORMS = {
    "wandb": ("wandb", lambda rows: write.wandb_file(write.history(s, s, row) for s, row in rows.items())),
    "tensorboard": ("tensorboard", lambda rows: write.event_file((s, s, row) for s, row in rows.items())),
    "verl": ("verl-log", lambda rows: "".join(write.verl_line(*each) for each in rows.items())),
    "slime": ("verl-log", lambda rows: "".join(f"perf {s}: {row}\n" for s, row in rows.items())),
    "jsonl": (
        "verl-log",
        lambda rows: "".join(json.dumps({"step": s, "data": r}) + "\n" for s, r in rows.items()),
    ),
    "result": ("tune", lambda rows: "".join(json.dumps(row) + "\n" for row in trial_rows(rows))),
    "progress": ("tune", lambda rows: csv_text(trial_rows(rows))),
}


@pytest.fixture(params=FORMS)
def case(request, tmp_path):
    """For a seed: the planted numbers, their file, and what a reader makes of some bytes."""
    (name, written), path = FORMS[request.param], tmp_path / "log"

    def made(seed):
        rng = random.Random(seed)
        data = written(rows := planted(rng))
        path.write_bytes(data := data.encode() if isinstance(data, str) else data)

        def read(content):
            reader, problems, found, at = GROWING[name](path), ProblemLog(""), {}, 0
            with suppress(InputError):
                while at < len(content):
                    reader.feed(content[at : (at := at + rng.choice([1, 7, 500, 9000]))])
                for series in (each.value.series for each in reader.reading(problems) if each.kind == ROWS):
                    for column in (each for each in series.columns if "/" in each.name):
                        places = ((step, column.name) for step in series.steps[column.rows].tolist())
                        found |= dict(zip(places, column.values.tolist(), strict=True))
            return found, {each.kind for each in problems}

        return (
            rng,
            {(step, key): value for step, row in rows.items() for key, value in row.items()},
            data,
            read,
        )

    made.has_checksums = name in ("wandb", "tensorboard")
    return made


def test_any_pieces_give_what_was_written(case):
    for seed in range(4):
        _, truth, data, read = case(seed)
        assert read(data) == (truth, set())


def test_a_cut_anywhere_gives_the_start_and_no_stump_unannounced(case):
    rng, truth, data, read = case(10)
    earlier = set()
    for end in sorted(rng.sample(range(len(data) // 4, len(data)), 25)):
        found, kinds = read(data[:end])
        wrong = found.items() - truth.items()
        assert not wrong or (len(wrong) == 1 and "open_line" in kinds), end
        assert found.keys() >= earlier
        earlier = found.keys()
    assert len(earlier) > 0.75 * len(truth)


def test_damage_never_crashes_and_checksums_keep_it_out(case):
    rng, truth, data, read = case(20)
    for _ in range(20):
        at = rng.randrange(100, len(data) - 200)
        junk = rng.choice([rng.randbytes(rng.randrange(1, 40)), bytes(64), b"\xff" * 9, b'"{[', b"1e999"])
        found, kinds = read(data[:at] + junk + data[at + rng.choice([0, len(junk)]) :])
        if case.has_checksums:
            assert found.items() <= truth.items() and (found == truth or kinds)


def test_records_with_good_checksums_and_any_content_never_crash(tmp_path):
    rng = random.Random(30)

    def message(depth):
        contents = [
            rng.randbytes(rng.randrange(9)),
            b"1e999",
            b'{"a": [1]}',
            b"_step",
            b"-1",
            rng.randrange(2**64),
        ]
        numbers = rng.choices([1, 2, 3, 4, 5, 7, 8, 13, 16, 17], k=rng.randrange(4))
        return b"".join(
            write.field(n, message(depth - 1) if depth and rng.random() < 0.7 else rng.choice(contents))
            for n in numbers
        )

    records = [message(3) for _ in range(1500)]
    files = {"wandb": write.wandb_file([*records, write.history(1, 7, {"end": 1})])}
    files["tensorboard"] = b"".join(write.event(1, 1, each) for each in records) + write.scalar_events(
        1, 7, {"end": 1}
    )
    for name, data in files.items():
        reader = GROWING[name](tmp_path)
        reader.feed(data)
        assert "end" in next(reader.reading(ProblemLog(""))).value.series.names


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_numbers_under_known_keys_are_explained_and_add_up(tmp_path):
    for seed in range(20):
        rng = random.Random(seed)
        rules, form = rng.choice([(VERL.logs, "timing_s/{}"), (SLIME.logs, "perf/{}_time")])
        names = [*rules.phases, *rules.groups, *rules.parents, *rules.occasional, *rules.background, "own"]
        keys = [form.format(name) for name in (*rng.sample(names, 6), *rules.step, *(rules.profiler or ()))]
        keys += [own[0] for own in rules.keys.values() if rng.random() < 0.7] + ["eval/a", "train/b"]
        odd, records = [0, -1, 1e-12, 1e5, 1e308, float("nan"), float("inf")], []
        for step in range(rng.choice([1, 2, 15, 40])):
            row = {
                k: rng.choice(odd) if rng.random() < 0.1 else rng.uniform(0, 9)
                for k in keys
                if rng.random() < 0.9
            }
            row |= {form.format("step"): rng.uniform(20, 80)} if step == 0 or rng.random() < 0.8 else {}
            records.append(write.history(100 * step, step + rng.choice([0, 0, 0, 3]), row))
            records.append(write.stats(100 * step + 95, {"gpu.0.gpu": rng.choice([*odd, 50])}))
        (folder := tmp_path / f"run{seed}").mkdir()
        (folder / "run.wandb").write_bytes(write.wandb_file(records))
        run = load(folder)
        (log,) = [run.log]
        total_ns, counted_ns = int(log.timers.lengths_ns.sum()), log.timers.lengths_ns[counted_rows(log)]
        assert log_account(run, run.log)["time_ns"].sum() == int(counted_ns.sum()) // len(counted_ns), seed
        assert sum(each.lost_ns for each in find(run)) <= total_ns, seed
        words = " ".join([log_verdict(run, run.log)[2], *(each.message for each in find(run))])
        assert not {"nan", "inf", "nan%", "inf%"} & set(words.split()), seed
        board = Dashboard(log, PhaseColours.of(run.phases))
        assert len(board.lines(board.whole(), 80, 30, keys=("train/b",))) == 30 and as_json(run, log)
