"""Small hand-made traces, and the way that tests load them. Times here are microseconds."""

import gzip
import json
from pathlib import Path

from rl_insight_tui.analysis.opening import Runs, build_run
from rl_insight_tui.loader.load import load_captures
from rl_insight_tui.loader.options import LoadOptions

SAMPLES = Path(__file__).parents[1] / "sample_traces"
BASE_NS = 1_790_857_026_000_000_000
US = 1000
STAMP = "20261225042647650"


def span(cat, name, start, end, pid=7, tid=7, **args):
    return {
        "ph": "X",
        "cat": cat,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": start,
        "dur": end - start,
        "args": args,
    }


def kernel(start, end, name="gemm", stream=7, device=0, **args):
    return span("kernel", name, start, end, device, stream, **args)


def nccl(start, end, **args):
    return kernel(start, end, "ncclDevKernel_AllReduce_Sum_bf16_RING_LL", stream=20, **args)


def memcpy(start, end):
    return span("gpu_memcpy", "Memcpy HtoD", start, end, 0, 9)


def operator(start, end, name="aten::mm", **args):
    return span("cpu_op", name, start, end, **args)


def launch(start, correlation, tid=7):
    return span("cuda_runtime", "cudaLaunchKernel", start, start + 1, tid=tid, correlation=correlation)


def annotation(name, start, end, tid=7):
    return span("user_annotation", name, start, end, tid=tid)


def profiler(start, end):
    return span("Trace", "PyTorch Profiler (0)", start, end, "Spans", "PyTorch Profiler")


def trace_text(events, rank=0, world=None, host=None, base_ns=BASE_NS):
    document = {"schemaVersion": 1}
    if rank is not None:
        document["distributedInfo"] = {"rank": rank, "world_size": world}
    if host:
        document["host_name"] = host
    if base_ns:
        document["baseTimeNanoseconds"] = base_ns
    return json.dumps({**document, "traceEvents": events}, indent=1)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content.encode() if isinstance(content, str) else content
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def write_trace(path, events, **metadata):
    return write(path, trace_text(events, **metadata))


def load(*paths, **options):
    chosen = LoadOptions(**options)
    return build_run("run", load_captures(paths, chosen), chosen)


def load_all(*paths):
    """Every run that the paths hold, the oldest first."""
    runs = Runs("run", load_captures(paths, LoadOptions()), LoadOptions())
    return [runs.build(files) for files in runs.found]


def phases_of(run, lane="r0"):
    """(step, phase, start, end) on the trace's own clock, without the time in no phase."""
    shift_ns = run.origin_ns - BASE_NS
    return [
        (row["step"], row["phase"], (row["start_ns"] + shift_ns) / US, (row["end_ns"] + shift_ns) / US)
        for row in run.spans.iter_rows(named=True)
        if row["lane"] == lane and row["phase"]
    ]


def problem_kinds(run):
    return {problem.kind: problem.count for problem in run.problems}


def verl_name(rank, step=1, worker="actor", pid=None, world=2):
    return f"{worker}_train_step{step}_rank{rank}-of-{world}_pid{pid or 100 + rank}_{STAMP}.json"


def lane_labels(run):
    return [lane.label for lane in run.lanes]
