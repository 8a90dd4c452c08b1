"""Any cut or changed byte gives events or a named problem, never a fault in a reader."""

import json
import random

import polars as pl
import pytest

from rl_insight_tui.loader.cache.shard import ShardReader, open_shard
from rl_insight_tui.loader.workers.indexing import write_shard
from tests.formats.nsight.exports import worker
from tests.traces import SAMPLES, span

TABLE = SAMPLES / "phase_table/phases.csv"
PAIRS = [
    {"ph": ph, "name": "a", "pid": 1, "ts": at, "args": {"n": [at]}} for at, ph in enumerate("BbBEeE" * 3)
]
WRITERS = {
    "n.sqlite": lambda path: worker().write(path),
    "n.jsonl": lambda path: worker().write(path),
    "a.jsonl": lambda path: path.write_bytes(
        (SAMPLES / "areal/perf_tracer/actor/traces-r0.jsonl").read_bytes()
    ),
    "c.json": lambda path: path.write_text(json.dumps({"traceEvents": [span("app", "b", 1, 2), *PAIRS]})),
    "t.csv": lambda path: path.write_bytes(TABLE.read_bytes()),
    "t.json": lambda path: pl.read_csv(TABLE).head(6).write_json(path),
    "t.parquet": lambda path: pl.read_csv(TABLE).write_parquet(path),
}
ROUNDS = 60


@pytest.mark.parametrize("name", WRITERS)
def test_damage_never_breaks_a_reader(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    whole, chance = path.read_bytes(), random.Random(name)
    for _ in range(3 if name.endswith("parquet") else ROUNDS):
        data = bytearray(whole)
        for _ in range(chance.randint(1, 5)):
            data[chance.randrange(len(data))] = chance.choice([*b'"{}[],-9e.\n\0', chance.randrange(256)])
        path.write_bytes(data[: chance.randrange(len(data))] if chance.random() < 0.3 else data)
        write_shard(name, [path], tmp_path / "shard", lambda: None)
        with open_shard(tmp_path / "shard") as file:
            header = ShardReader(file).header()
        assert header.summaries or header.problems
