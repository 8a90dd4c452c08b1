"""Records that are parsed as columns, against what was planted and against the reading of single ones."""

import random

import pytest

from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.logs import wandb_history, wandb_samples
from rl_insight_tui.formats.logs.protobuf import fields
from rl_insight_tui.formats.model import Numbering
from sample_traces import log_writers as write


@pytest.fixture
def read(monkeypatch):
    monkeypatch.setattr(wandb_history, "_LEAST_RECORDS", 1)

    def numbers(records, together):
        monkeypatch.setattr(wandb_history, "_LEAST_BYTES", 0 if together else 10**9)
        found = wandb_history.record_numbers(records, keys := Numbering())
        names, rows = list(keys), [{} for _ in records]
        for record, key, value in zip(*(each.tolist() for each in found[:3]), strict=True):
            rows[record][names[key]] = repr(value)
        return rows, list(found.damaged)

    return numbers


def item(value, *key):
    return write.field(1, b"".join(write.field(2, part) for part in key) + write.field(16, value))


def test_keys_in_any_order_and_of_any_kind(read):
    rng, records, truth = random.Random(0), [], []
    kinds = [
        (item("-1.5e-3", "a"), {"a": "-0.0015"}),
        (item("7", "lr", "group"), {"lr.group": "7.0"}),
        (item("NaN", "b" * 120), {"b" * 120: "nan"}),
        (item("-Infinity", "c" * 300), {"c" * 300: "-inf"}),
        (item('"text"', "note") + item("true", "flag"), {}),
        (item('{"x": 2}', "d"), {"d.x": "2.0"}),
        (item('"image"', "media", "_type") + item("3", "media", "size"), {}),
    ]
    for _ in range(200):
        chosen = rng.sample(kinds, rng.randrange(4))
        records.append(
            b"".join(data for data, _ in chosen) + rng.choice([b"", write.field(2, write.field(1, 5))])
        )
        truth.append({key: value for _, row in chosen for key, value in row.items()})
    assert read(records, True) == read(records, False) == (truth, [])


def test_damaged_records_read_as_they_do_alone(read):
    rng = random.Random(1)
    whole = b"".join(item(f"{number}.25", f"key{number}") for number in range(5))
    for _ in range(30):
        records = []
        for _ in range(20):
            data = bytearray(whole[: rng.choice([None, rng.randrange(1, len(whole))])])
            data[rng.randrange(len(data))] = rng.choice([0, 1, 0x0A, 0x12, 0x7F, 0x82, ord("{")])
            records.append(bytes(data))
        assert read(records, True) == read(records, False)


@pytest.mark.parametrize("batch_bytes", [1, 20_000, 10**6])
def test_samples_are_the_planted_ones_in_batches_of_any_size(monkeypatch, batch_bytes):
    monkeypatch.setattr(wandb_samples, "BATCH_BYTES", batch_bytes)
    samples = wandb_samples.Samples(problems := ProblemLog(""))
    for at in range(200):
        values = {"cpu": 3, "gpu.0.temp": 60, "gpu.0.gpu": at % 100} | ({"gpu.1.gpu": 7} if at % 2 else {})
        # A quarter of 1,024 MiB is in use. Some samples say so by the process's own share.
        values |= {"proc.memory.availableMB": 768, "proc.memory.rssMB": 1}
        values |= {"memory_percent": 25} if at % 3 else {"proc.memory.percent": 100 / 1024}
        ((_, record),) = fields(write.stats(1e9 + at, values if at != 50 else {"cpu": 3}))
        samples.add(record + b"\xff" * (at == 70))
    found, kept = samples.series(), [at for at in range(200) if at not in (50, 70)]
    assert (found.times_s - 1e9).tolist() == kept
    assert {each.name: each.values.tolist() for each in found.columns} == {
        ":0/use": [at % 100 for at in kept],
        ":1/use": [7] * 100,
        ":host/total_bytes": [2**30] * 198,
        ":host/used_bytes": [2**28] * 198,
    }
    assert (found.times_s[found.column(":1/use").rows] % 2 == 1).all()
    assert [(each.kind, each.count) for each in problems] == [("bad_record", 1)]
