"""Coverage-guided fuzzing of the JSON readers. Not run by pytest.

pip install atheris
python -m tests.fuzz.fuzz_json CORPUS_FOLDER -max_total_time=300 -timeout=5
"""

import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["rl_insight_tui"]):
    from rl_insight_tui.base.problems import InputError
    from rl_insight_tui.loader.workers.indexing import write_shard
    from tests.fuzz.splitter import split

EVENT = {"ph": "X", "cat": "kernel", "name": "nccl_kernel", "pid": 0, "tid": 7, "ts": 10.5, "dur": 2}
EVENTS = [EVENT | {"ph": ph, "args": {"correlation": 1, "name": "n", "a": [[1], "b"]}} for ph in "XBEMX"]
INFO = {"rank": 0, "pg_config": [{"pg_name": "0", "ranks": [0]}]}
SEEDS = [
    {"schemaVersion": 1, "distributedInfo": INFO, "traceEvents": EVENTS, "baseTimeNanoseconds": 10**18},
    [event | {"ts": "1712195495505583.001"} for event in EVENTS],
]


def check(data, folder):
    """Bad input may raise InputError, and nothing else."""
    with suppress(InputError):
        split(data, 50 + len(data) % 200)
    (folder / "trace").write_bytes(data)
    write_shard("trace", [folder / "trace"], folder / "shard", lambda: None)


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(SEEDS):
        (corpus / f"seed{number}").write_text(json.dumps(seed))
    with tempfile.TemporaryDirectory() as scratch:
        atheris.Setup(sys.argv, lambda data: check(data, Path(scratch)))
        atheris.Fuzz()
