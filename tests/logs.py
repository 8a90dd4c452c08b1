"""Writes small logs, and reads back their steps."""

from pathlib import Path

from sample_traces import log_writers as write
from tests.traces import load, load_all

S, T0 = 10**9, 1_800_000_000
CASES = Path(__file__).parent / "cases/logs"


def timers(step_s=10, **more):
    return {
        f"timing_s/{name}": s for name, s in ({"gen": 6, "update_actor": 3} | more | {"step": step_s}).items()
    }


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def events(folder, rows, start_s=T0):
    timed = [(start_s + 10 * number, step, values) for number, (step, values) in enumerate(rows.items(), 1)]
    return put(folder / f"events.out.tfevents.{start_s}.host.1.0", write.event_file(timed))


def lengths(*paths):
    """For each log, the seconds of its steps."""
    logs = (run.log.timers for run in load_all(*paths))
    return [{s: round(ns / S, 3) for s, ns in zip(t.steps, t.whole.times_ns, strict=True)} for t in logs]


def values(cli, path, name="*"):
    return {(row["name"], row["step"]): row["value"] for row in cli.rows("metrics", path, "--name", name)}


def mean_s(path):
    log = load(path).log.timers
    return {timer.name: timer.spent.mean() / S for timer in (log.whole, *log.timers)}


def slow_steps(cli, path):
    return [each for each in cli.json("triage", path)["findings"] if each["kind"] == "slow_step"]


def bar(done, elapsed_s, total=100):
    return f"\r{done:3}%|#  | {done}/{total} [{elapsed_s // 60:02}:{elapsed_s % 60:02}<00:00, 1.00s/it]"


def tree(cli, *args):
    rows = cli.json("triage", *args)["timers"][0]["rows"]
    return {
        row["name"] if row["timer"] or row["depth"] == 1 else f"rest of {row['parent']}": row for row in rows
    }
