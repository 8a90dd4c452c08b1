"""Large inputs, made by re-ranking and time-shifting real traces so that the event mix stays real."""

import gzip
import json
import re
import shutil
import sqlite3
import time
from contextlib import closing
from functools import cached_property
from itertools import chain, cycle, product

import numpy as np
from isal import igzip

from sample_traces.dump_writers import Recorder, pickled
from sample_traces.log_writers import history, run as wandb_run, verl_line, wandb_file
from sample_traces.make_expert_dumps import dump_name, write_dump
from sample_traces.make_sweep import SWEEP, write_run
from tests import traces as t
from tests.benchmarks.floors import ASCEND_TABLES

KINETO = "public/kineto/hta-negative_queue_length_values_check/rank0.json.gz"
ASCEND_TEXT = "public/ascend-text/msinsight-level1/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json"
ASCEND_DB = (
    "public/ascend-db/msinsight-level1/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT/ascend_pytorch_profiler_0.db"
)
NSIGHT = "public/nsys-sqlite/nsys-ai/mfu_2gpu_before.sqlite"
STAGES = ("actor_compute_log_prob", "actor_update")
START_S = 1_767_258_000
CONSOLE_LINES = {
    "chatter": "[async_llm.py:270] Added request chatcmpl-{0:032x} "
    "with {1} prompt tokens and {2} images to the queue",
    "engine": "[loggers.py:118] Engine 000: Avg prompt throughput: {1}.0 tokens/s, "
    "Avg generation throughput: {1}.5 tokens/s, Running: {2} reqs, Waiting: 0 reqs, "
    "GPU KV cache usage: {2}.0%, Prefix cache hit rate: 0.0%",
}
COPY_US = 2_000_000  # from one copy of the trace to the next; the trace lasts 1.24 s


class Template:
    """Text with some of its numbers cut out, to be put back shifted."""

    def __init__(self, text, pattern):
        self._pieces = re.split(pattern, text)
        self._numbers = np.array(self._pieces[1::2]).astype(np.int64)

    def shifted(self, by):
        self._pieces[1::2] = [b"%d" % number for number in (self._numbers + by).tolist()]
        return b"".join(self._pieces)


def _step_values(chance, keys, is_shuffled=False):
    """wandb writes the keys of each row in another order."""
    gen_s, update_s = chance.normal([65, 34], 0.3).tolist()
    others = {
        f"actor/metric_{number}": value for number, value in enumerate(chance.random(keys - 3).tolist())
    }
    values = others | {
        "timing_s/gen": gen_s,
        "timing_s/update_actor": update_s,
        "timing_s/step": gen_s + update_s,
    }
    return {key: values[key] for key in chance.permutation(list(values)).tolist()} if is_shuffled else values


def _repeat_rows(db, tables, strides, copies):
    for table in tables:
        columns = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
        values = ", ".join(f'"{c}" + :copy * {strides[c]}' if c in strides else f'"{c}"' for c in columns)
        db.execute(f"CREATE TEMP TABLE original AS SELECT * FROM {table}")
        for copy in range(1, copies):
            db.execute(f"INSERT INTO {table} SELECT {values} FROM original", {"copy": copy})
        db.execute("DROP TABLE original")


def _thinned(events, keep_every):
    """A launch goes or stays with its kernel, or the run would look as if it had lost records."""
    links = [event.get("args", {}).get("correlation", event.get("id")) for event in events]
    kept = set(sorted({link for link in links if isinstance(link, int)})[::keep_every])
    return [
        event
        for index, (event, link) in enumerate(zip(events, links, strict=True))
        if (index % keep_every == 0 if link is None else link in kept)
    ]


class Workloads:
    """Each method returns a folder, which it fills on first use."""

    def __init__(self, corpus, folder):
        self._corpus, self._folder = corpus, folder

    def _made(self, name, make):
        path = self._folder / name
        if not path.exists():
            print(f"making {name}", flush=True)
            unfinished = self._folder / "unfinished"
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            make(unfinished)
            unfinished.rename(path)
        return path

    def flight_dumps(self, ranks=1024, calls=2000, culprit=777):
        """These are simulated, with 30 frames a call. The culprit stays out of its last two calls."""

        def make(folder):
            groups = [("default_pg", range(ranks))]
            groups += [("tp", range(first, first + 8)) for first in range(0, ranks, 8)]
            groups += [("dp", range(first, ranks, 8)) for first in range(8)]
            frames = [{"name": f"f{n}", "filename": f"/workspace/m{n}.py", "line": n} for n in range(30)]
            texts = {}
            for rank in range(ranks):
                # Pickling in Python is slow, so ranks share a text and differ in their groups.
                kind = (rank == culprit, rank // 8 == culprit // 8)
                if kind not in texts:
                    own = Recorder(0, [groups[0], ("tp", [0]), ("dp", [0])], frames)
                    for number in range(calls - 2):
                        own.call("dp" if number % 10 == 9 else "tp" if number % 100 else "default_pg")
                    if rank != culprit:
                        own.call("tp", state="scheduled" if kind[1] else "completed").call(
                            "dp", state="scheduled"
                        )
                    whole = own.dump()
                    whole["pg_config"]["1"]["ranks"], whole["pg_config"]["2"]["ranks"] = "TP", "DP"
                    for entry in whole["entries"]:
                        name, description = entry["process_group"]
                        entry["process_group"] = f"G{name}", description
                    whole["pg_config"] = {f"G{name}": each for name, each in whole["pg_config"].items()}
                    texts[kind] = pickled(whole)
                tp, dp, text = 1 + rank // 8, 1 + ranks // 8 + rank % 8, texts[kind]
                own = {"G0": 0, "G1": tp, "G2": dp, "TP": list(groups[tp][1]), "DP": list(groups[dp][1])}
                for mark, value in own.items():
                    text = text.replace(pickled(mark)[2:-3], pickled(str(value))[2:-3], 1)
                (folder / f"nccl_trace_rank_{rank}").write_bytes(text)

        return self._made(f"dumps-{ranks}", make)

    @cached_property
    def _parts(self):
        text = gzip.decompress((self._corpus / KINETO).read_bytes())
        start, end = re.search(rb'"traceEvents": \[', text).end(), text.rindex(b"]")
        return text[:start], text[start:end].rstrip(), text[end:]

    def _head(self, rank, ranks):
        ranked = b'"rank": %d, "world_size": %d' % (rank, ranks)
        return re.sub(rb'"rank": \d+, "world_size": \d+', ranked, self._parts[0])

    def _events(self, keep_every=1):
        text = self._parts[1]
        if keep_every > 1:
            text = json.dumps(_thinned(json.loads(b"[%b]" % text), keep_every), indent=1)[1:-1].encode()
        return Template(text, rb'(?<="ts": )(\d+)')

    def the_run(self):
        """16 ranks x 2 stage folders, as plain gzip files that the peers can read too."""

        def make(folder):
            events = self._events()
            for index, stage in enumerate(STAGES):
                (folder / stage).mkdir()
                for rank in range(16):
                    text = self._head(rank, 16) + events.shifted(index * COPY_US + rank) + self._parts[2]
                    name = f"prof_rank-{rank}_{4000 + rank}_2026090112000{index}000.json.gz"
                    (folder / stage / name).write_bytes(gzip.compress(text, 6))

        return self._made("the-run", make)

    def ranks(self, ranks, steps, keep_every=1):
        """Two stages a step. Ranks share their compressed events, as a second gzip member."""

        def make(folder):
            events = self._events(keep_every)
            for index in range(2 * steps):
                body = gzip.compress(events.shifted(index * COPY_US) + self._parts[2], 6)
                labels = f"actor_{STAGES[index % 2].replace('_', '-')}_step{index // 2 + 1}"
                for rank in range(ranks):
                    name = f"{labels}_rank{rank}-of-{ranks}_pid{4000 + rank}_20260901120000000.json.gz"
                    (folder / name).write_bytes(gzip.compress(self._head(rank, ranks)) + body)

        return self._made(f"ranks-{ranks}-steps-{steps}-every-{keep_every}", make)

    def one_trace(self, copies, one_line=False):
        """84 copies are 2 GB, with or without their line breaks."""

        def make(folder):
            events, links = self._events(), rb'(?:(?<="correlation": )|(?<="id": ))(\d+)'
            with igzip.open(folder / "rank0.json.gz", "wb") as file:
                for copy in range(copies):
                    text = Template(events.shifted(copy * COPY_US), links).shifted(copy * 10**7)
                    text = (b"," if copy else self._head(0, 1)) + text
                    file.write(text.replace(b"\n", b"") if one_line else text)
                file.write(b"]}")

        return self._made(f"one-trace-{copies}{'-one-line' * one_line}", make)

    def small_run(self, ranks, steps, per_step_files):
        """Simulated: each step has a phase with 20 kernels and all-reduces, and rank 1 is slow."""

        def step_events(rank, step):
            start = step * 200_000
            events = [t.annotation("update_actor", start, start + 190_000)]
            for call in range(20):
                at, work, link = start + 9_000 * call, 8_000 if rank == 1 else 6_000, 20 * step + call
                events += [t.launch(at, link), t.kernel(at + 10, at + work, correlation=link)]
                events.append(t.nccl(at + work, at + 8_500))
            return [*events, t.span("user_annotation", f"ProfilerStep#{step}", start, start + 195_000)]

        def make(folder):
            for rank in range(ranks):
                files = [[step] for step in range(1, steps + 1)] if per_step_files else [range(1, steps + 1)]
                for own in files:
                    events = [event for step in own for event in step_events(rank, step)]
                    name = t.verl_name(rank, own[0], world=ranks)
                    t.write_trace(folder / name, events, rank=rank, world=ranks, host="node")

        return self._made(f"small-{ranks}-ranks-{steps}-steps{'-files' * per_step_files}", make)

    def detailed(self, iterations):
        """Simulated: engine iterations with stacks, shapes, memory records and a blocking call each."""

        def events_of(number):
            at, size = 1000 * number, 1 + number % 500
            shapes = {"Input Dims": [[size, 64], [64, 64]], "Input type": ["c10::BFloat16"] * 2}
            memory = {
                "Bytes": 512,
                "Total Allocated": 512 * (number + 1),
                "Addr": 512 * number,
                "Device Type": 1,
            }
            return [
                t.annotation(f"step[DECODE bs={size}]", at, at + 900),
                t.span("python_function", "model.py(9): forward", at + 1, at + 890),
                t.span("python_function", f"nn.Module: Linear_{number % 50}", at + 2, at + 100),
                t.operator(at + 5, at + 50, **shapes),
                {"ph": "i", "name": "[memory]", "pid": 7, "tid": 7, "ts": at + 6, "args": memory},
                t.launch(at + 10, number),
                t.kernel(at + 20, at + 600, correlation=number),
                t.operator(at + 200, at + 620, "aten::item"),
                t.span("cuda_runtime", "cudaStreamSynchronize", at + 210, at + 610),
            ]

        def make(folder):
            t.write_trace(folder / "rank0.json", [e for n in range(iterations) for e in events_of(n)])

        return self._made(f"detailed-{iterations}", make)

    def expert_dumps(self, steps):
        """Simulated: 8 ranks with 30 calls of 64 experts in each step."""

        def make(folder):
            chance = np.random.default_rng(0)
            for step, rank, call in product(range(steps), range(8), range(30)):
                path = folder / f"step_{step}/actor_compute_log_prob/rank{rank}/dump_tensor_data"
                write_dump(path / dump_name(call), chance.integers(0, 999, 64).tolist())

        return self._made(f"expert-dumps-{steps}", make)

    def log(self, steps):
        """Simulated, with eight values a line."""

        def make(folder):
            times = np.random.default_rng(0).normal([60, 2, 10, 30], [3, 0.1, 0.3, 1], (steps, 4))
            with (folder / "train.log").open("w") as file:
                for step, (gen, reward, logp, update) in enumerate(times.tolist(), 1):
                    whole = gen + reward + logp + update + 0.2
                    file.write(
                        f"step:{step} - response_length/mean:{5 * gen:.3f}"
                        f" - perf/throughput:{9e4 / whole:.3f}"
                        f" - timing_s/gen:{gen:.3f} - timing_s/reward:{reward:.3f}"
                        f" - timing_s/old_log_prob:{logp:.3f} - timing_s/update_actor:{update:.3f}"
                        f" - timing_s/step:{whole:.3f} - critic/score/mean:0.5\n"
                    )

        return self._made(f"log-{steps}", make)

    def console(self, megabytes, kind="chatter"):
        """Simulated. 200 steps lie among lines of `chatter`, which no reader wants, or of an `engine`."""

        def make(folder):
            chance, lines = np.random.default_rng(0), megabytes * 5000 // (len(CONSOLE_LINES[kind]) + 66)
            with (folder / "train.log").open("w") as file:
                for step in range(1, 201):
                    for at, number in enumerate(chance.integers(0, 10**15, lines).tolist()):
                        now = time.gmtime(START_S + 100 * (step + at / lines))
                        prefix = f"\x1b[36m(vLLMHttpServer pid={4000 + at % 8})\x1b[0m INFO"
                        message = CONSOLE_LINES[kind].format(number, number % 999, number % 97)
                        file.write(f"{prefix} {time.strftime('%m-%d %H:%M:%S', now)} {message}\n")
                    file.write(f"Training Progress: 9%|▉ | {step}/200 [{step * 100 // 3600}:")
                    file.write(f"{step * 100 // 60 % 60:02}:{step * 100 % 60:02}<1:00:00, 100.00s/it]\n")
                    file.write(verl_line(step, _step_values(chance, 100)))

        return self._made(f"console-{kind}-{megabytes}", make)

    def failed_console(self, copies):
        """The chatter of 400 MB several times over, and then an out-of-memory error."""
        chatter = self.console(400) / "train.log"

        def make(folder):
            with (folder / "train.log").open("wb") as file:
                for _ in range(copies):
                    with chatter.open("rb") as part:
                        shutil.copyfileobj(part, file)
                file.write(b'Traceback (most recent call last):\n  File "a.py", line 1, in update_actor\n')
                file.write(b"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 12.00 GiB.\n")

        return self._made(f"failed-console-{copies}", make)

    def wandb(self, runs, steps, keys=5, resumes=False):
        """Simulated runs of a day each. With `resumes`, each goes on from the one before."""

        def make(folder):
            chance = np.random.default_rng(0)
            for number in range(runs):
                first, start_s = 1 + number * steps * resumes, START_S + number * max(86_400, 200 * steps)
                rows = (
                    history(start_s + 100 * n, first + n, _step_values(chance, keys, True))
                    for n in range(steps)
                )
                records = chain([wandb_run(f"id{number}", "one" if resumes else f"run{number}")], rows)
                (own := folder / f"run-20260101_090000-id{number}").mkdir()
                (own / f"run-id{number}.wandb").write_bytes(wandb_file(records))

        return self._made(f"wandb-{runs}-{steps}-{keys}-{resumes}", make)

    def sweep(self, runs):
        """Simulated runs of 60 steps, each with a console log, a wandb folder and settings."""

        def make(folder):
            for number, changes in zip(range(runs), cycle(SWEEP.values())):
                write_run(folder / f"exp{number}", changes, number)

        return self._made(f"sweep-{runs}", make)

    def _ascend(self, name, write):
        info = json.loads(
            (self._corpus / ASCEND_TEXT).parents[1].joinpath("profiler_info_0.json").read_text()
        )

        def make(folder):
            for rank in range(8):
                capture = folder / "actor_update" / f"node_{4000 + rank}_20260901120000000_ascend_pt"
                (capture / "ASCEND_PROFILER_OUTPUT").mkdir(parents=True)
                (capture / f"profiler_info_{rank}.json").write_text(json.dumps(info | {"rank_id": rank}))
                (capture / "profiler_metadata.json").write_text("{}")
                write(capture / "ASCEND_PROFILER_OUTPUT", rank)

        return self._made(name, make)

    def ascend_text(self, copies=25):
        def write(output, rank):
            # The first ten digits are seconds, in a time and in the id of a launch flow.
            text = (self._corpus / ASCEND_TEXT).read_bytes().strip()[1:-1]
            events = Template(text, rb'(?:(?<="ts": ")|(?<="id": ))(17\d{8})(?=\d{6})')
            (output / "trace_view.json").write_bytes(b"[%b]" % b",".join(map(events.shifted, range(copies))))

        return self._ascend("ascend-text", write)

    def nsight_db(self, copies=60):
        def make(folder):
            for rank in range(4):
                path = shutil.copyfile(self._corpus / NSIGHT, folder / f"rank{rank}.sqlite")
                with closing(sqlite3.connect(path)) as db, db:
                    # Or the four files would count as copies of one.
                    db.execute(f"UPDATE TARGET_INFO_SESSION_START_TIME SET utcEpochNs=utcEpochNs+{rank}")
                    tables = [f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "RUNTIME")]
                    _repeat_rows(
                        db,
                        [*tables, "NVTX_EVENTS"],
                        {"start": 10**9, "end": 10**9, "correlationId": 10**8},
                        copies,
                    )

        return self._made("nsight-db", make)

    def ascend_db(self, copies=100):
        strides = {"startNs": 10**9, "endNs": 10**9} | dict.fromkeys(
            ("globalTaskId", "connectionId", "id", "opId"), 10**6
        )

        def write(output, rank):
            path = shutil.copyfile(self._corpus / ASCEND_DB, output / f"ascend_pytorch_profiler_{rank}.db")
            with closing(sqlite3.connect(path)) as db, db:
                _repeat_rows(db, ASCEND_TABLES, strides, copies)

        return self._ascend("ascend-db", write)
