"""The status lines of vLLM and SGLang, in simulated logs whose requests are planted."""

from datetime import datetime, timedelta

import pytest

from sample_traces.log_writers import verl_line
from tests.traces import load, write

S, START = 10**9, datetime(2026, 3, 1, 10)
FORMS = {
    "vllm": "\x1b[36m(Server pid=7)\x1b[0m INFO {at:%m-%d %H:%M:%S} [loggers.py:118] Engine 000: "
    "Avg prompt throughput: 7.0 tokens/s, Avg generation throughput: {speed:.1f} tokens/s, "
    "Running: {running} reqs, Waiting: {waiting} reqs, Deferred: 1 reqs, GPU KV cache usage: {use:.1%}, "
    "Prefix cache hit rate: 3.0%",
    "early vllm": "INFO {at:%m-%d %H:%M:%S} metrics.py:467] Avg prompt throughput: 0.0 tokens/s, "
    "Avg generation throughput: {speed:.1f} tokens/s, Running: {running} reqs, Swapped: 0 reqs, "
    "Pending: {waiting} reqs, GPU KV cache usage: {use:.1%}, CPU KV cache usage: 0.0%.",
    "sglang": "[{at} DP0 TP0] Decode batch, #running-req: {running}, #token: 2385, token usage: {use:.2f}, "
    "cuda graph: True, gen throughput (token/s): {speed:.2f}, #queue-req: {waiting}",
}
# Six samples, 10 s apart, of a generation of 60 s: running, waiting, the cache's use, and tokens/s.
HEALTHY = [(200, 0, 0.5, 900)] * 5 + [(10, 0, 0.1, 90)]
CAPPED_BATCH = [(64, 500, 0.3, 900)] * 6
FULL = [(30, 90, 0.99, 300)] * 4 + [(30, 0, 0.6, 300)] * 2
TAIL = [(200, 0, 0.5, 900)] * 3 + [(4, 0, 0.1, 60)] * 3


def status(form, at_s, running, waiting, use, speed):
    at = START + timedelta(seconds=at_s)
    return FORMS[form].format(at=at, running=running, waiting=waiting, use=use, speed=speed) + "\n"


def run(folder, samples, form="vllm", server=None, more=""):
    console, engine = [], []
    for step in range(1, 7):
        (engine if server else console).extend(
            status(form, 100 * step + 10 * n, *sample) for n, sample in enumerate(samples, 1)
        )
        timers = {"timing_s/gen": 60, "timing_s/update_actor": 40, "timing_s/step": 100}
        console += [more, f"{START + timedelta(seconds=100 * step + 100)} {verl_line(step, timers)}"]
    if server:
        write(folder / server, "".join(engine))
    return write(folder / "train.log", "".join(console)).parent


def by_key(cli, path, step):
    return {
        row["name"]: row["value"]
        for row in cli.rows("metrics", path, "--name", "engine/*")
        if row["step"] == step
    }


@pytest.mark.parametrize(("form", "server"), [*((form, None) for form in FORMS), ("vllm", "vllm.log")])
def test_the_lines_lie_under_their_step(cli, tmp_path, form, server):
    assert by_key(cli, run(tmp_path, FULL, form, server), 3) == {
        "engine/running": 30,
        "engine/running/max": 30,
        "engine/waiting": 60,
        "engine/tokens_per_s": 300,
        "engine/kv_cache_usage": 0.99,
        "engine/cache_full_time_s": 40,
        "engine/queued_time_s": 30,
        "engine/tail_time_s": 0,
    }


@pytest.mark.parametrize(
    ("samples", "found"),
    [(HEALTHY, []), (CAPPED_BATCH, []), (FULL, [("cache_full", 30 * S)]), (TAIL, [("long_tail", 30 * S)])],
)
def test_what_the_lines_show(cli, tmp_path, samples, found):
    findings = cli.json("triage", run(tmp_path, samples))["findings"]
    assert [(each["kind"], each["saves_ns"]) for each in findings] == found


@pytest.mark.parametrize(
    ("lines", "count"),
    [
        (
            "Avg generation throughput: 1.0 tokens/s, Running: 1 reqs, Preemptions: 7\n",
            7,
        ),
        (
            "".join(
                f"[TP{n}] KV cache pool is full. #retracted_reqs: 3, #new\n".replace("[", "[0 ")
                for n in (0, 1)
            ),
            3,
        ),
        ("is preempted by PreemptionMode.RECOMPUTE mode. total_num_cumulative_preemption=101\n", 50),
    ],
)
def test_preemptions(cli, tmp_path, lines, count):
    assert by_key(cli, run(tmp_path, FULL, more=lines), 2)["engine/preemptions"] == count


def test_an_export_keeps_the_finding(cli, tmp_path):
    cli("export", run(tmp_path / "run", FULL), "-o", tmp_path / "run.parquet")
    assert [each["kind"] for each in cli.json("triage", tmp_path / "run.parquet")["findings"]] == [
        "cache_full"
    ]


def test_a_servers_log_with_no_steps(cli, tmp_path):
    samples = [(8, 0, 0.9, 240)] * 20 + [(6, 2, 0.998, 60)] * 40
    path = write(tmp_path / "a.log", "".join(status("vllm", 10 * n, *each) for n, each in enumerate(samples)))
    found = cli.json("triage", path)
    [finding] = found["findings"]
    assert (finding["kind"], finding["start_ns"], finding["duration_ns"]) == ("cache_full", 200 * S, 400 * S)
    for text in (found["verdict"]["message"], " ".join(cli("triage", path).out.split())):
        assert all(fact in text for fact in ("10:03:20", "99.8%", "2 requests", "240 to 60"))
    assert by_key(cli, path, 200)["engine/waiting"] == 2
    write(path, "".join(status("sglang", n, 8, 0, 0.5, 240) for n in range(9)))
    assert cli.json("triage", path)["findings"] == [] and "240" in cli.out


def test_a_benchmarks_bar_in_a_servers_log_counts_no_steps(tmp_path):
    status = "Decode batch, #running-req: 9, token usage: 0.2, gen throughput (token/s): 90.0, #queue-req: 0"
    lines = (f"[2026-03-02 09:00:{n:02}] {status}\n{n}%|#| {n}/100 [00:{n:02}<01:00]\n" for n in range(1, 50))
    assert load(write(tmp_path / "a.log", "".join(lines))).log is None
