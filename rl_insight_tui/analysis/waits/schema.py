"""The columns of the table of waits, and the kinds of wait."""

from enum import IntEnum
from typing import NamedTuple

import polars as pl

from rl_insight_tui.analysis.collectives.clocks import lane_offsets_ns
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.store.run import NONE, Run


class Kind(IntEnum):
    """The kinds up to HANDOVER are sync points: dependencies that are sure enough to replay."""

    COLLECTIVE = 0
    MESSAGE = 1  # a send with its receive
    RELAY = 2  # a member of a broadcast tree waited for the one that feeds it
    BARRIER = 3  # after a phase, a lane did not go on before the pool's last lane had finished
    HOST_BARRIER = 4  # inside a phase, a lane idled until busier ones had caught up
    HANDOVER = 5  # a pool went on when another had finished its step's work
    # The rest show that a lane waited, but not that it would go on sooner if its peer were quicker.
    AFTER_PHASE = 6  # a lane had finished a phase, and some peer had not
    STARVED = 7  # a whole pool was idle while another worked
    TRANSIT = 8  # the vendor timed a call's transfer, so the rest of it was a wait for some peer


CALLS = (Kind.COLLECTIVE, Kind.MESSAGE)

# A row is one lane's part in one wait, on that lane's clock. It ends `lag_ns` after the last arrival.
WAITS = pl.Schema(
    {
        "kind": pl.Int64(),
        "sync": pl.Int64(),  # shared by the members of a sync point, and unique within its kind
        "number": pl.Int64(),  # of the lane
        "start_ns": pl.Int64(),  # when it arrived
        "end_ns": pl.Int64(),
        "wait_ns": pl.Int64(),  # counted back from the end, which it would have reached this much sooner
        "lag_ns": pl.Int64(),  # the transfer
        "arrives": pl.Boolean(),  # the others wait for it
        "waits": pl.Boolean(),  # it waits for the others
        "peer": pl.Int64(),  # the lane at the end of the chain of waits, or NONE if no one lane is
        "peer_ns": pl.Int64(),  # when that lane arrived, on its own clock
        "supplier": pl.String(),  # the pool that it waited for, if that is not its own
        "is_known": pl.Boolean(),  # False: `lag_ns` may hold a wait for a rank that was not recorded
    }
)
_DEFAULTS = {
    "sync": pl.lit(NONE),
    "wait_ns": (pl.col("end_ns") - pl.col("start_ns")).clip(0),
    "lag_ns": pl.lit(0),
    "arrives": pl.lit(False),
    "waits": pl.lit(True),
    "peer": pl.lit(NONE),
    "peer_ns": pl.lit(0),
    "supplier": pl.lit(None),
    "is_known": pl.lit(True),
}


class Member(NamedTuple):
    """A lane at a sync point that moves no data. It either waits there, or is waited for."""

    sync: int
    number: int
    start_ns: int
    end_ns: int
    waits: bool
    supplier: str | None = None

    @staticmethod
    def arriving(sync: int, number: int, at_ns: int) -> "Member":
        return Member(sync, number, at_ns, at_ns, False)


def completed(frame: pl.DataFrame, kind: Kind | pl.Expr) -> pl.DataFrame:
    """Returns WAITS rows. Where the frame does not say otherwise, a lane waits from start to end."""
    lacking = {name: value for name, value in _DEFAULTS.items() if name not in frame.columns}
    kinds = int(kind) if isinstance(kind, Kind) else kind
    return frame.with_columns(kind=kinds, **lacking).select(WAITS.names()).cast(WAITS)


def members_frame(members: list[Member], kind: Kind) -> pl.DataFrame:
    frame = pl.DataFrame(members, {name: WAITS[name] for name in Member._fields}, orient="row")
    return completed(frame.with_columns(arrives=~pl.col("waits")), kind)


def with_lanes(run: Run, frame: pl.DataFrame) -> pl.DataFrame:
    """Adds the `number` of each row's `lane`, and as `offset_ns` what its clock is ahead by."""
    number = frame["lane"].replace_strict(run.lane_numbers, return_dtype=pl.Int64)
    return frame.with_columns(number=number, offset_ns=lane_offsets_ns(run)[ints(number)])
