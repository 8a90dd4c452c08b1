"""A small Nsight export of one worker."""

from sample_traces.make_format_samples import ALL_REDUCE, MS, NsightExport

SECRET = "hf_not_a_real_token"


def worker(**settings):
    export = NsightExport(**{"LOCAL_RANK": 5, "RANK": 3, "NODE_RANK": 1, "HF_TOKEN": SECRET} | settings)
    export.nvtx("compute_log_prob", 0, 20)
    export.kernel("gemm", 10, 30, launched=5)
    export.nvtx("update_actor", 40, 100, event_type=59)
    export.work("GRAPH_TRACE", 40, 60, graphId=1)
    export.kernel(ALL_REDUCE, 55, 70)
    export.work("MEMCPY", 68, 75, copyKind=2, bytes=64)
    export.work("MEMSET", 80, 81, bytes=4)
    export.work("SYNCHRONIZATION", 82, 99, syncType=3)
    return export


def phases(run, lane=None):
    rows = run.spans.select("lane", "step", "phase", "start_ns", "end_ns").rows()
    return [
        (step, phase, a // MS, b // MS) for own, step, phase, a, b in rows if phase and lane in (None, own)
    ]
