"""Writes the simulated samples verl_nsight, areal and phase_table.

    python -m sample_traces.make_format_samples

All three describe four ranks. Rank 2's rollout takes 900 ms and the others' 400 ms. In verl_nsight, rank 1
also arrives 20 ms late at every all-reduce of the update, and the driver's file covers a step more.
"""

import csv
import json
import shutil
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

MS = 1_000_000
UTC_NS = 1_790_857_026_123_456_789
RANKS = range(4)
STEP_MS = 1600
SLOW_ROLLOUT_RANK, LATE_RANK = 2, 1
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL"


class NsightExport:
    """Rows in the schema of `nsys export`. Times are milliseconds from `utc_ns`."""

    def __init__(self, utc_ns: int = UTC_NS, host: str = "node-a", **environment: object) -> None:
        self.tables: defaultdict[str, list[dict[str, object]]] = defaultdict(list)
        self._strings: dict[str, int] = {}
        self.pid = 100
        self.add("TARGET_INFO_SESSION_START_TIME", utcEpochNs=utc_ns)
        self.add("ANALYSIS_DETAILS", startTime=5000 * MS)
        self.add("TARGET_INFO_SYSTEM_ENV", name="Hostname", value=host)
        for name, value in environment.items():
            self.add("META_DATA_CAPTURE", name="PROCESS_0:ENVIRONMENT_VARIABLE", value=f'{name}="{value}"')

    def add(self, table: str, **row: object) -> None:
        self.tables[table].append(row)

    def string(self, text: str) -> int:
        if text not in self._strings:
            self._strings[text] = len(self._strings)
            self.add("StringIds", id=self._strings[text], value=text)
        return self._strings[text]

    def nvtx(self, name: str, start: int, end: int | None, event_type: int = 60, domain: int = 0) -> None:
        self.add(
            "NVTX_EVENTS",
            start=start * MS,
            end=None if end is None else end * MS,
            eventType=event_type,
            globalTid=1 << 48 | self.pid << 24 | self.pid,
            domainId=domain,
            text=None if event_type == 60 else name,
            textId=self.string(name) if event_type == 60 else None,
        )

    def work(self, kind: str, start: int, end: int, launched: int | None = None, **columns: object) -> None:
        runtime, process = "CUPTI_ACTIVITY_KIND_RUNTIME", 1 << 48 | self.pid << 24
        link, launch_ns = len(self.tables[runtime]), (start if launched is None else launched) * MS
        calls = {"GRAPH_TRACE": "cudaGraphLaunch_v10000", "SYNCHRONIZATION": "cudaStreamSynchronize_v3020"}
        call = self.string(calls.get(kind, "cudaLaunchKernel_v7000"))
        self.add(
            runtime,
            start=launch_ns,
            end=launch_ns + 5000,
            globalTid=process | self.pid,
            correlationId=link,
            nameId=call,
        )
        place = {"globalPid": process, "correlationId": link, "deviceId": 0, "streamId": 7}
        self.add(f"CUPTI_ACTIVITY_KIND_{kind}", start=start * MS, end=end * MS, **place | columns)

    def kernel(self, name: str, start: int, end: int, launched: int | None = None) -> None:
        self.work("KERNEL", start, end, launched, demangledName=self.string(name))

    def write(self, path: Path) -> Path:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".jsonl":
            rows = ({**row, "table": table} for table, own in sorted(self.tables.items()) for row in own)
            path.write_text("".join(json.dumps(row, sort_keys=True) + "\n" for row in rows))
            return path
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("PRAGMA page_size = 512")
            for table, own in self.tables.items():
                db.execute(f"CREATE TABLE {table} ({', '.join(own[0])})")
                db.executemany(f"INSERT INTO {table} VALUES (:{', :'.join(own[0])})", own)
        return path


def _rollout_ms(rank: int) -> int:
    return 900 if rank == SLOW_ROLLOUT_RANK else 400


def _worker(rank: int, step: int) -> NsightExport:
    export = NsightExport(UTC_NS + (step - 1) * STEP_MS * MS, f"node-{'ab'[rank // 2]}", RANK=rank)
    export.pid = 7000 + rank
    export.nvtx("generate_sequences", 0, _rollout_ms(rank))
    for start in range(0, _rollout_ms(rank), 20):
        export.work("GRAPH_TRACE", start, start + 20, graphId=1)
    export.nvtx("compute_log_prob", 900, 1100)
    export.work("MEMCPY", 900, 905, copyKind=1, bytes=1 << 26)
    export.kernel("flash_fwd_kernel", 905, 1100)
    export.nvtx("update_actor", 1100, 1580)
    for start in range(1100, 1580, 60):
        arrival = start + (58 if rank == LATE_RANK else 38)
        export.kernel("sm90_xmma_gemm_bf16", start, arrival)
        export.kernel(ALL_REDUCE, arrival, start + 60, launched=start + 1)
    return export


def write_nsight(folder: Path) -> None:
    for rank in RANKS:
        for number, step in enumerate((2, 3), 1):
            _worker(rank, step).write(folder / f"worker_process_{7000 + rank}.{number}.sqlite")
    driver = NsightExport()
    driver.pid = 6900
    timers = (("step", 0, 1590), ("gen", 0, 900), ("old_log_prob", 900, 1100), ("update_actor", 1100, 1585))
    for offset in range(0, 3 * STEP_MS, STEP_MS):
        for name, start, end in timers:
            driver.nvtx(name, offset + start, offset + end)
    driver.write(folder / "worker_process_6900.sqlite")


def _phases(rank: int, names: tuple[str, str, str]) -> list[tuple[int, str, int, int]]:
    bounds = ((0, _rollout_ms(rank)), (900, 1100), (1100, 1580))
    return [
        (step, name, step * STEP_MS + start, step * STEP_MS + end)
        for step in range(3)
        for name, (start, end) in zip(names, bounds, strict=True)
    ]


def write_areal(folder: Path) -> None:
    (folder / "perf_tracer/actor").mkdir(parents=True)
    for rank in RANKS:
        thread, who = {"pid": 8000 + rank, "tid": 8000 + rank}, {"rank": rank, "role": "actor"}
        title = {"name": f"[actor] Rank {rank}, Process"}
        events: list[object] = [{"name": "process_name", "ph": "M", **thread, "args": title}]
        for step, name, start, end in _phases(
            rank, ("train.rollout", "train.recompute_logp", "train.ppo_update")
        ):
            span = {
                "ph": "X",
                "ts": (start + rank) * 1000,
                "dur": (end - start) * 1000,
                **thread,
                "cat": "compute",
            }
            if name == "train.ppo_update":
                events.append({"name": "fsdp_engine.train_batch", **span, "dur": 400_000, "args": who})
            events.append({"name": name, **span, "args": {"global_step": step, **who}})
        text = "".join(json.dumps(event) + "\n" for event in events)
        (folder / f"perf_tracer/actor/traces-r{rank}.jsonl").write_text(text)


def write_table(folder: Path) -> None:
    folder.mkdir(parents=True)
    epoch_ms = UTC_NS // MS
    with (folder / "phases.csv").open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["name", "role", "rank_id", "start_time_ms", "end_time_ms", "step"])
        for rank in RANKS:
            for step, name, start, end in _phases(
                rank, ("generate_sequences", "compute_log_prob", "update_actor")
            ):
                table.writerow(
                    [name, "actor", rank, f"{epoch_ms + start}.125", f"{epoch_ms + end}.125", step + 1]
                )


if __name__ == "__main__":
    for sample, write in (
        ("verl_nsight", write_nsight),
        ("areal", write_areal),
        ("phase_table", write_table),
    ):
        shutil.rmtree(Path(__file__).parent / sample, ignore_errors=True)
        write(Path(__file__).parent / sample)
