"""The causes among which a step is divided. docs/guides/triage.md describes each."""

import polars as pl

COMPUTE, COPY, TRANSFER, COMM = "compute", "copy", "transfer", "comm"
WAIT_RANK, PIPELINE, WAIT_POOL = "wait_rank", "pipeline", "wait_pool"
LAUNCH, HOST, DRIVER = "launch", "host", "driver"
PROFILER, NOT_CAPTURED, UNEXPLAINED = "profiler", "not_captured", "unexplained"

# In the order of the bar, each with what it means in a few words.
MEANINGS = {
    COMPUTE: "working",
    COPY: "copying memory",
    TRANSFER: "moving data that no compute hides",
    COMM: "waiting or transfer: peers unknown",
    WAIT_RANK: "waiting for a slower rank",
    PIPELINE: "the pipeline fills and drains",
    WAIT_POOL: "waiting for another pool",
    LAUNCH: "waiting for the next launch",
    HOST: "idle behind host work",
    DRIVER: "the whole pool waits for the driver",
    PROFILER: "held up by the profiler",
    NOT_CAPTURED: "not recorded",
    UNEXPLAINED: "idle, and nothing shows why",
}
# A log cannot see inside a phase.
LOG_MEANINGS = MEANINGS | {
    COMPUTE: "a model's phase, busy or not",
    DRIVER: "neither generating nor training",
    UNEXPLAINED: "no timer covers it",
}
CAUSES = tuple(MEANINGS)
OF_THE_JOB = CAUSES[:-3]  # the last three say more about the recording

ACCOUNT = pl.Schema(
    {
        "pool": pl.String(),
        "phase": pl.String(),  # null outside all phases
        "cause": pl.String(),
        "time_ns": pl.Int64(),  # of the pool's mean step, averaged over its lanes
        "share": pl.Float64(),
    }
)
